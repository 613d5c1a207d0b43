"""A model as an ONNX graph, and that graph with 8-bit weights."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

from trainbook.exporting.plans import Plan


def write_graph(model: nn.Module, plan: Plan, file: Path) -> None:
    """It takes any number of rows, and texts of any length."""

    class Served(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, inputs: dict[str, Tensor]) -> Tensor:
            return plan.forward(self.model, **inputs)

    axes = {name: {0: "rows"} if name == "pixels" else {0: "rows", 1: "tokens"} for name in plan.example}
    with _quietly():
        program: Any = torch.onnx.export(
            Served().eval(),
            kwargs={"inputs": plan.example},
            input_names=list(plan.example),
            output_names=[plan.output],
            dynamic_shapes={"inputs": axes},
            verbose=False,
        )
    graph = program.model_proto
    for part in [graph.graph, *graph.graph.node, *graph.graph.value_info]:
        del part.metadata_props[:]  # tracebacks, with the paths of this machine
    onnx.save(graph, file)


def quantize(source: Path, file: Path) -> None:
    """The weights of matrix products become 8-bit numbers, and their inputs do as the model runs."""
    graph = onnx.load(source)
    del graph.graph.value_info[:]  # the quantizer transposes some weights, and would then find these wrong
    with _quietly():
        # With the full range, sums overflow on CPUs that lack the VNNI instructions.
        quantize_dynamic(graph, file, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)


@contextmanager
def _quietly() -> Iterator[None]:
    """Both libraries report much that a user cannot act on. What they make is checked afterwards."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
