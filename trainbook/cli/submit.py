"""`trainbook submit`."""

import argparse
import shlex

from trainbook.cli.parameter_flags import add_notebook_arguments, given_parameters
from trainbook.clusters import submitting
from trainbook.clusters.connections import CONNECTIONS
from trainbook.clusters.experiment import CONFIG
from trainbook.clusters.kubernetes_jobs import KubernetesJob
from trainbook.clusters.spec import DEFAULT_MOUNT, JobSpec
from trainbook.errors import TrainbookError

_AS_GIVEN = ("to", "nodes", "workers", "cpu", "memory", "gpus", "image", "namespace", "volume", "runtime", "name")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_notebook_arguments(parser)
    add = parser.add_argument
    add("--to", required=True, choices=[*CONNECTIONS, "determined"], help="a TrainJob, a PyTorchJob or a folder")
    add("--dry-run", action="store_true", help="print the YAML and create nothing")
    add("--image", help="an image built from trainbook's Dockerfile")
    add("--nodes", type=int, default=1, metavar="N", help="pods (default: 1)")
    add("--gpus", type=int, default=0, metavar="N", help="for each node")
    add("--workers", type=int, metavar="N", help="processes on each node (default: one for each GPU, or 1)")
    add("--cpu", metavar="CORES", help="for each node, such as 4 or 500m")
    add("--memory", metavar="SIZE", help="for each node, such as 8Gi")
    add(
        "--volume",
        metavar="CLAIM[:MOUNT]",
        help=f"for data, checkpoints and results (default mount: {DEFAULT_MOUNT})",
    )
    add("--secret", action="append", default=[], metavar="[VARIABLE=]SECRET:KEY", help="a variable from a Secret")
    add("--env", action="append", default=[], metavar="NAME=VALUE", help="a variable that is no secret")
    add("--namespace", help="default: that of kubectl's context")
    add("--name", help="default: the notebook's, with a random ending")
    add("--runtime", default=JobSpec.runtime, help="of a TrainJob (default: %(default)s)")
    add("--out", metavar="DIR", help="for Determined, the folder to write (default: the job's name)")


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
