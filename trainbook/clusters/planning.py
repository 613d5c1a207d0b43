"""From a spec to an order that pods can carry out: they see the volume and the network, and not this machine."""

import json
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from trainbook.clusters.order import Order, as_json
from trainbook.clusters.spec import DEFAULT_MOUNT, USE_A_SECRET, JobSpec
from trainbook.errors import TrainbookError
from trainbook.launchers import gallery
from trainbook.launchers.parameters import checked_values
from trainbook.storage.credentials import refuse_credentials

_INPUTS = re.compile(r"\w*data|model|predict|extra_metrics")
# A Hub id has at most one slash, and none of these endings.
_PATH = re.compile(r"^[/.~]|[*\\]|/.*/|/$|\.([ct]sv|jsonl?|txt|md|gz|zip|parquet|xlsx?|ya?ml|png|jpe?g|py)$", re.I)


def plan(spec: JobSpec) -> Order:
    notebook = gallery.read_without_outputs(gallery.find(str(spec.notebook)))
    parameters = as_json(dict(spec.parameters))
    values = checked_values(notebook, parameters)
    if spec.to != "local":
        for number, cell in enumerate(notebook.cells, start=1):
            refuse_credentials(cell.source, f"Cell {number} of {spec.notebook}", USE_A_SECRET)
        for name, value in values.items():
            refuse_credentials(json.dumps(value), f"Parameter {name}", USE_A_SECRET)
            if name == "training_args" and "hub_token" in str(value):
                raise TrainbookError(f"training_args sets hub_token, in place of HF_TOKEN. {USE_A_SECRET}")
            _refuse_unreachable(spec, name, value)
    folder = _run_folder(spec, values.get("output_dir"))
    if "output_dir" in values and spec.to != "determined":
        parameters["output_dir"] = folder
    return Order(notebook, parameters, folder, spec.workers_per_node)


def warnings_about(spec: JobSpec, order: Order) -> list[str]:
    if spec.volume or spec.to in ("local", "determined"):  # Determined keeps checkpoints itself
        return []
    if order.publish:
        return ["Without a volume, a restarted pod trains again from the first step. Add --volume CLAIM."]
    return [
        "This job has nowhere lasting to write: its model, results and checkpoints vanish with its pods. "
        "Add --volume CLAIM, or at least -p publish URL."
    ]


def _run_folder(spec: JobSpec, output_dir: Any) -> str:
    if spec.to == "determined" and output_dir is not None:
        raise TrainbookError("Determined stores a trial's checkpoints and model itself. Leave output_dir out.")
    folder = f"runs/{spec.name}" if output_dir is None else str(output_dir)
    if "://" in folder:
        raise TrainbookError("output_dir should be a folder. To copy the result to a URL, set publish.")
    if spec.to == "local" or not (volume := spec.mounted):
        return folder
    if not _is_on_volume(spec, str(volume.mount / folder)):
        raise TrainbookError(f"output_dir {folder} is not on the volume. Give a path under {volume.mount}.")
    return str(volume.mount / folder)


def _refuse_unreachable(spec: JobSpec, name: str, value: Any) -> None:
    if not _INPUTS.fullmatch(name) and name != "publish":
        return
    for item in value if isinstance(value, list | dict) else [value]:
        if not isinstance(item, str) or re.match(r"\w+::|(?!file)[\w+]+://|sample:|mixture:", item):
            continue
        path = item.removeprefix("file://")
        is_path = name == "publish" or _PATH.search(path) or (len(path) < 256 and Path(path).exists())
        if is_path and not _is_on_volume(spec, path):
            volume = spec.mounted
            place = f"under {volume.mount}" if volume else f"under {DEFAULT_MOUNT}, with --volume CLAIM"
            fix = "Give a URL, or a folder" if name == "publish" else "Copy it to the volume, and give its path"
            raise TrainbookError(f"Parameter {name} is {item}, a local path that pods cannot see. {fix} {place}.")


def _is_on_volume(spec: JobSpec, path: str) -> bool:
    volume = spec.mounted
    return volume is not None and PurePosixPath(os.path.normpath(path)).is_relative_to(volume.mount)
