"""The ways to hand a job over. Each checks all that it can before anything is created."""

import json
import sys
from pathlib import Path

import yaml

from trainbook.clusters import experiment, manifests
from trainbook.clusters.connections import CONNECTIONS, explained
from trainbook.clusters.jobs import Job
from trainbook.clusters.kubernetes_jobs import KubernetesJob, volume_warnings
from trainbook.clusters.local_jobs import LocalJob
from trainbook.clusters.order import Order
from trainbook.clusters.planning import plan, warnings_about
from trainbook.clusters.spec import JobSpec
from trainbook.errors import TrainbookError, unknown_name
from trainbook.launchers import gallery

_BUILDERS = {"kubeflow": manifests.train_job, "pytorchjob": manifests.pytorch_job, "determined": experiment.config}
_BUILD_AN_IMAGE = "Build one from trainbook's Dockerfile, push it, and give its address with --image."


def describe(spec: JobSpec) -> str:
    """The YAML of what `submit` would create, or of a Determined experiment. It needs no cluster and no extra."""
    if spec.to == "local":
        raise TrainbookError("A local job has no manifest. Set `to` to the cluster that you want to see it for.")
    return _as_yaml(spec, plan(spec))


def submit(spec: JobSpec) -> Job:
    if spec.to == "determined":
        raise TrainbookError("Determined takes a folder: call write_experiment, and hand the folder to `det`.")
    order = plan(spec)
    if spec.to == "local":
        return LocalJob(spec, order)
    manifest = _BUILDERS[spec.to](spec, order)
    if not spec.image:
        raise TrainbookError(f"The job has no image to run in. {_BUILD_AN_IMAGE}")
    connection = CONNECTIONS[spec.to](spec.namespace)
    _warn(warnings_about(spec, order))
    if volume := spec.mounted:
        _warn(volume_warnings(connection, volume.source, spec.nodes))
    failure = f"Cannot create {connection.kind} {spec.name} in {connection.namespace}"
    with explained(failure, "Check --namespace.", connection):
        connection.create(manifest)
    return KubernetesJob(connection, str(spec.name), manifest)


def attach(name: str, *, to: str, namespace: str | None = None) -> Job:
    """A job that was submitted earlier, from any process or machine."""
    if to not in CONNECTIONS:
        raise unknown_name("target", to, CONNECTIONS)
    return KubernetesJob(CONNECTIONS[to](namespace), name)


def write_experiment(spec: JobSpec, folder: str | Path | None = None) -> Path:
    """Write the folder that `det experiment create -f const.yaml .` takes. By default it has the job's name."""
    if spec.to != "determined":
        raise TrainbookError(f"Only Determined takes a folder, and this job goes to {spec.to}. Submit it instead.")
    path, order = Path(folder or str(spec.name)).expanduser(), plan(spec)
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise TrainbookError(f"{path} already exists. Move it, or choose another folder with --out.")
    config = _as_yaml(spec, order)
    try:
        path.mkdir(parents=True, exist_ok=True)
        notebook = gallery.read_standalone(gallery.find(str(spec.notebook)))
        (path / experiment.NOTEBOOK).write_text(json.dumps(notebook, indent=1))
        (path / experiment.CONFIG).write_text(config, encoding="utf-8")
        (path / ".detignore").write_text(f"{experiment.RUN}/\n")  # or a run made here would pass for the trial's
    except OSError as error:
        raise TrainbookError(f"Cannot write to {path}: {error.strerror}. Choose another folder.") from None
    return path


def _as_yaml(spec: JobSpec, order: Order) -> str:
    unshared = json.loads(json.dumps(_BUILDERS[spec.to](spec, order)))  # YAML would write aliases
    text = yaml.safe_dump(unshared, sort_keys=False, width=float("inf"))
    _warn(warnings_about(spec, order))
    if spec.image:
        return text
    _warn([f"{manifests.PLACEHOLDER_IMAGE} stands in for an image. {_BUILD_AN_IMAGE}"])
    line = f"image: {manifests.PLACEHOLDER_IMAGE}"
    return text.replace(f"{line}\n", f"{line}  # a placeholder: no such image exists\n")


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
