"""Round a packed row up with tokens that nothing reads, so that the rows' lengths recur.

In bf16 a CPU compiles and keeps matrix kernels for each new length. That takes time, and as the kernels pile up
between the tensors, the memory that those free can no longer be used again.
"""

from typing import Any

import torch
from torch import nn


def needs_filler(device: torch.device) -> bool:
    return device.type == "cpu" and torch.is_autocast_enabled("cpu")


def add_filler(inputs: dict[str, Any], names: list[str], step: int) -> int:
    """Lengthen these rows of `inputs` to the next multiple of `step`, and return the tokens added."""
    extra = -inputs[names[0]].shape[1] % step
    inputs |= {name: nn.functional.pad(inputs[name], (0, extra)) for name in names if inputs.get(name) is not None}
    return extra


def drop_filler(stack: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
    """A forward hook for a stack of layers that was told of its `filler`."""
    if kwargs.get("filler"):
        output.last_hidden_state = output.last_hidden_state[:, : -kwargs["filler"]]
