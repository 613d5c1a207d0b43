"""The share of a training step that the image notebooks spend on their input.

The input is everything before the model: choosing and reading the batch, moving it to the device, augmenting
it and normalizing it. The step is timed through `train`, and includes all that.
"""

import os
import statistics
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import Dinov2Config

from benchmarks.notebook_cells import Notebook, run_until_training
from benchmarks.speed.timing import OwnTraining, now
from benchmarks.untrained_models import save_backbone

# The presets' backbones: width and heads.
SHAPES = {"laptop": (384, 6), "full": (768, 12)}


def measure_cnn(arguments: Namespace, scratch: Path) -> None:
    notebook = _open("cnn_fashion_mnist", "sample:digits", {}, arguments, scratch)
    _measure(notebook, lambda pixels: pixels, 50, arguments.repeats)  # this network normalizes for itself


def measure_photos(arguments: Namespace, scratch: Path) -> None:
    parameters = {}
    if arguments.offline:
        width, heads = SHAPES[arguments.preset]
        config = Dinov2Config(hidden_size=width, num_attention_heads=heads)
        parameters["model"] = save_backbone(scratch / "model", config, side=224)
    notebook = _open("fine_tune_photos", "sample:leaves", parameters, arguments, scratch)
    _measure(notebook, notebook["preprocessing"].normalize, 4, arguments.repeats)


def _open(name: str, sample: str, parameters: dict[str, Any], arguments: Namespace, scratch: Path) -> Notebook:
    common = {"preset": arguments.preset, "training_args": arguments.training_args, "output_dir": scratch / "run"}
    data = {} if os.environ.get("TRAINBOOK_MIRROR") else {"data": sample}
    return run_until_training(name, common | data | parameters)


def _measure(
    notebook: Notebook, normalize: Callable[[torch.Tensor], torch.Tensor], steps: int, repeats: int
) -> None:
    batches, run = notebook["batches"], notebook["run"]
    print(f"{run.settings.data}, batches of {batches.batch_size}, {run.precision}; milliseconds a step:")
    steps_a_second = OwnTraining(notebook, lambda seed: batches, steps, items=steps)
    rounds = []
    for repeat in range(repeats + 1):
        started = now()
        for step in range(steps):
            batch = {name: value.to(run.device) for name, value in batches[step].items()}
            normalize(notebook["augment"](batch["pixels"], batch["dice"]))
        for_input = 1000 * (now() - started) / steps
        whole = 1000 / steps_a_second(repeat)
        print(f"round {repeat}: " + (f"input {for_input:.2f}, whole step {whole:.1f}" if repeat else "warmed up"))
        rounds.append((for_input, whole))
    for_input, whole = map(statistics.median, zip(*rounds[1:], strict=True))
    images = sum(len(batches.indices(step)) for step in range(steps))
    speed = images / (whole * steps / 1000)
    print(f"{speed:,.1f} images a second; the input takes {for_input / whole:.1%} of a step")
