"""Send a notebook to a cluster, follow it, and bring the result back. docs/clusters.md is the manual."""

from trainbook.clusters.jobs import Job, Status
from trainbook.clusters.spec import JobSpec
from trainbook.clusters.submitting import attach, describe, submit, write_experiment

__all__ = ["Job", "JobSpec", "Status", "attach", "describe", "submit", "write_experiment"]
