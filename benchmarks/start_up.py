"""The time of commands and tiny runs, as ratios to `import torch`. They take turns, so noise hits all alike."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.untrained_models import encoder_config, save_encoder
from trainbook.progress import quiet_libraries
from trainbook.readers.sources import SAMPLES

YARDSTICK = "import torch"


def commands(model: Path, run: Path) -> dict[str, list[object]]:
    """Python's arguments, by name. Each run replaces the one before, and `evaluate` and `predict` use the last."""
    trainbook: list[object] = ["-m", "trainbook"]
    parameters = {"model": model, "max_steps": 1, "max_eval_examples": 16, "output_dir": run}
    one_step = [*trainbook, "run", "bert_yelp"]
    for name, value in parameters.items():
        one_step += ["-p", name, value]
    reviews = SAMPLES / "reviews" / "test.jsonl"
    return {
        YARDSTICK: ["-c", "import torch"],
        "import Trainer": ["-c", "from transformers import Trainer"],
        "trainbook --help": [*trainbook, "--help"],
        "trainbook list": [*trainbook, "list"],
        "run, one step": one_step,
        "run, two workers": [*one_step, "--workers", 2],
        "trainbook evaluate": [*trainbook, "evaluate", run, reviews],
        "trainbook predict": [*trainbook, "predict", run, reviews],
    }


def seconds_for(arguments: list[object], cache: Path) -> float:
    environment = os.environ | {"HF_DATASETS_CACHE": str(cache), "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the median is reported (default: %(default)s)")
    rounds = parser.parse_args().rounds
    quiet_libraries()
    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        config = encoder_config("bert", vocab_size=200, width=32, layers=2, heads=2)
        model = save_encoder(scratch / "model", config, [])
        for _ in range(rounds):
            for name, arguments in commands(Path(model), scratch / "run").items():
                if "run" in arguments:
                    shutil.rmtree(scratch / "run", ignore_errors=True)
                times.setdefault(name, []).append(seconds_for(arguments, scratch / "cache"))
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in medians.items():
        print(f"{name:<20} {seconds:6.2f} s  {seconds / medians[YARDSTICK]:5.2f} times `{YARDSTICK}`")


if __name__ == "__main__":
    main()
