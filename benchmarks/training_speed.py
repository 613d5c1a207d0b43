"""Training speed of each notebook's own cells, beside the stock recipes. docs/results.md has the methods."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.speed import (
    bert_pretraining,
    bert_squad,
    bert_yelp,
    entity_tagger,
    images,
    lora_chat,
    t0_multitask,
    text_embeddings,
    whisper_speech,
    word_lm,
)
from benchmarks.speed.rounds import new_process
from trainbook.workers.hardware import device_name

BENCHMARKS: dict[str, Callable[[argparse.Namespace, Path], dict[str, float] | None]] = {
    "bert_yelp": bert_yelp.measure,
    "bert_pretraining": bert_pretraining.measure,
    "t0_multitask": t0_multitask.measure,
    "word_lm": word_lm.measure,
    "bert_squad": bert_squad.measure,
    "lora_chat": lora_chat.measure,
    "whisper_speech": whisper_speech.measure,
    "entity_tagger": entity_tagger.measure,
    "text_embeddings": text_embeddings.measure,
    # These waste nothing on padding, and have no rival: they print what their input costs.
    "cnn_fashion_mnist": images.measure_cnn,
    "fine_tune_photos": images.measure_photos,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BENCHMARKS, help="one notebook")
    parser.add_argument("--preset", choices=["laptop", "full"], default="laptop", help="the size of the models")
    parser.add_argument("--offline", action="store_true", help="build the models from configs")
    parser.add_argument(
        "--fp32", dest="training_args", action="store_const", const={"bf16": False}, help="no mixed precision"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, help="write the medians here, as JSON")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")
    if arguments.out:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
    medians, started = {}, time.monotonic()
    for name in [arguments.only] if arguments.only else BENCHMARKS:
        print(
            f"\n{name} on {device_name(torch.device('cuda' if torch.cuda.is_available() else 'cpu'))}", flush=True
        )
        with tempfile.TemporaryDirectory() as scratch, new_process() as process:
            if speeds := process.submit(BENCHMARKS[name], arguments, Path(scratch)).result():
                medians[name] = speeds
        print(f"{(time.monotonic() - started) / 60:.1f} minutes so far", flush=True)
        if arguments.out:
            arguments.out.write_text(json.dumps(medians, indent=2) + "\n")


if __name__ == "__main__":
    main()
