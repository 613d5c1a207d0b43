"""`trainbook submit`."""

import argparse
import shlex

from trainbook.cli.parameter_flags import given_parameters
from trainbook.clusters import submitting
from trainbook.clusters.experiment import CONFIG
from trainbook.clusters.kubernetes_jobs import KubernetesJob
from trainbook.clusters.spec import JobSpec
from trainbook.errors import TrainbookError

_AS_GIVEN = ("to", "nodes", "workers", "cpu", "memory", "gpus", "image", "namespace", "volume", "runtime", "name")


def submit(arguments: argparse.Namespace) -> None:
    if not all("=" in entry for entry in arguments.env):
        raise TrainbookError("--env takes NAME=VALUE.")
    if arguments.out and arguments.to != "determined":
        raise TrainbookError("--out is for --to determined. To keep a job's YAML, redirect --dry-run to a file.")
    spec = JobSpec(
        arguments.notebook,
        parameters=given_parameters(arguments),
        secrets=arguments.secret,
        env=dict(entry.split("=", 1) for entry in arguments.env),
        **{name: getattr(arguments, name) for name in _AS_GIVEN},
    )
    if arguments.dry_run:
        print(submitting.describe(spec), end="")
    elif spec.to == "determined":
        folder = submitting.write_experiment(spec, arguments.out)
        print(f"Wrote {folder}. Start it with:")
        print(f"  cd {shlex.quote(str(folder))} && det experiment create -f {CONFIG} .")
    else:
        job = submitting.submit(spec)
        assert isinstance(job, KubernetesJob)
        print(job.directions())
