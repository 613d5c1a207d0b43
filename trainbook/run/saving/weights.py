"""The weights of any PyTorch model, as one safetensors file."""

from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor, nn

WEIGHTS = "model.safetensors"


def copy_weights(model: nn.Module) -> dict[str, Tensor]:
    """On the host, and apart: safetensors refuses weights that share memory, as tied ones and cuDNN's do."""

    def whole(weight: Any) -> Tensor:
        return weight.full_tensor() if hasattr(weight, "full_tensor") else weight  # FSDP holds shards

    return {name: whole(weight).to("cpu", copy=True).contiguous() for name, weight in model.state_dict().items()}


def save_weights(model: nn.Module, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file(copy_weights(model), folder / WEIGHTS, metadata={"format": "pt"})
