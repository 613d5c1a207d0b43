"""A job as a Determined experiment: a folder with its configuration and the notebook."""

import re
from typing import Any

from trainbook.clusters import manifests
from trainbook.clusters.order import Order
from trainbook.clusters.spec import JobSpec
from trainbook.errors import TrainbookError

CONFIG, NOTEBOOK, RUN = "const.yaml", "notebook.ipynb", "run"
# Each notebook names its own validation score, so a trial reports it under this name too.
SEARCHER_METRIC = "score"


def config(spec: JobSpec, order: Order) -> dict[str, Any]:
    if spec.namespace:
        raise TrainbookError("Determined chooses the namespace by workspace. Leave namespace out.")
    code = "\n".join(cell.source for cell in order.notebook.cells if cell.cell_type == "code")
    experiment: dict[str, Any] = {
        "name": spec.name,
        "entrypoint": "python3 -m trainbook.clusters.trial",
        # A bare dict would be read as a group of hyperparameters.
        "hyperparameters": {
            name: {"type": "const", "val": value} if isinstance(value, dict) else value
            for name, value in order.parameters.items()
        },
        "searcher": {
            "name": "single",
            "metric": SEARCHER_METRIC,
            "smaller_is_better": bool(re.search(r"lower_is_better\s*=\s*True", code)),
        },
        "resources": {"slots_per_trial": spec.nodes * order.workers},
        "environment": _environment(spec),
    }
    if (volume := spec.mounted) and volume.is_host_folder:
        experiment["bind_mounts"] = [{"host_path": volume.source, "container_path": str(volume.mount)}]
    return experiment


def parameters_in(experiment: dict[str, Any]) -> dict[str, Any]:
    """As a master would hand them to a trial."""
    return {
        name: value["val"] if isinstance(value, dict) and value.get("type") == "const" else value
        for name, value in (experiment.get("hyperparameters") or {}).items()
    }


def _environment(spec: JobSpec) -> dict[str, Any]:
    volumes, mounts = manifests.claim(spec)
    container = _without_empty(
        env=manifests.secret_references(spec),
        resources=manifests.resources(spec, with_gpus=False),  # slots stand for those
        volumeMounts=mounts,
    )
    pod = _without_empty(volumes=volumes, containers=container and [{"name": "determined-container", **container}])
    return _without_empty(
        image=spec.image or manifests.PLACEHOLDER_IMAGE,
        environment_variables=[f"{name}={value}" for name, value in manifests.variables(spec).items()],
        pod_spec=pod and {"apiVersion": "v1", "kind": "Pod", "spec": pod},
    )


def _without_empty(**entries: Any) -> dict[str, Any]:
    return {name: value for name, value in entries.items() if value}
