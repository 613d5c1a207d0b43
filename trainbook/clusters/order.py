"""What travels with a job: the notebook and its parameters, as two arguments that nothing on the way rewrites."""

import base64
import gzip
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trainbook.errors import TrainbookError
from trainbook.launchers import gallery
from trainbook.storage.files import FORMAT_VERSION

if TYPE_CHECKING:
    from nbformat import NotebookNode

COMMAND = ["python", "-m", "trainbook.clusters.node"]
# Linux allows one argument 131,072 bytes. `kubectl apply` allows a job twice that, and a PyTorchJob has two.
LONGEST_ARGUMENTS = 120_000


@dataclass(frozen=True)
class Order:
    notebook: "NotebookNode"
    parameters: dict[str, Any]
    folder: str
    workers: int

    @property
    def values(self) -> dict[str, Any]:
        """Of all the notebook's parameters, given or not."""
        return gallery.parameter_values(self.notebook) | self.parameters

    @property
    def publish(self) -> str | None:
        return self.values.get("publish")

    def arguments(self) -> list[str]:
        facts = {"format_version": FORMAT_VERSION, "folder": self.folder, "workers": self.workers}
        # Kubernetes rewrites $(NAME) and $$ in arguments, but not JSON's other spelling of the sign.
        readable = json.dumps(facts | {"parameters": self.parameters}).replace("$", r"\u0024")
        packed = base64.b64encode(gzip.compress(json.dumps(self.notebook).encode(), mtime=0)).decode()
        if (size := len(readable) + len(packed)) > LONGEST_ARGUMENTS:
            raise TrainbookError(
                f"Compressed, the notebook and its parameters take {size:,} bytes, and a job carries "
                f"{LONGEST_ARGUMENTS:,}. Remove pasted pictures from its cells, and move data to the volume."
            )
        return [readable, packed]

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> "Order":
        import nbformat  # after `start_up.hasten`, which a pod calls only once this package is loaded

        try:
            readable, packed = arguments
            facts = json.loads(readable)
            if facts["format_version"] > FORMAT_VERSION:
                raise TrainbookError(
                    "This job comes from a newer trainbook. Upgrade it here, or rebuild the image."
                )
            notebook = nbformat.from_dict(json.loads(gzip.decompress(base64.b64decode(packed))))
            return cls(notebook, facts["parameters"], facts["folder"], facts["workers"])
        except (ValueError, KeyError, TypeError, OSError, EOFError):
            raise TrainbookError("The job's arguments are not as `trainbook submit` writes them.") from None


def as_json(parameters: dict[str, Any]) -> dict[str, Any]:
    plain = {}
    for name, value in parameters.items():
        try:
            plain[name] = json.loads(json.dumps(value, default=os.fspath, allow_nan=False))
        except (TypeError, ValueError):
            raise TrainbookError(
                f"Parameter {name} cannot travel with a job. Use text, finite numbers, lists and dicts."
            ) from None
    return plain
