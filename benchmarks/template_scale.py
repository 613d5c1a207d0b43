"""Peak memory of a whole `t0_multitask` command on one large data set, at two numbers of templates.

The model is tiny, so that any growth stands out. Both sizes train the same few steps.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import yaml
from transformers import T5Config

from benchmarks.memory_growth import compare_sizes
from benchmarks.untrained_models import save_t5
from trainbook.progress import quiet_libraries
from trainbook.readers.sources import SAMPLES

ROWS = 50_000


def write_mixture(scratch: Path, templates: int) -> dict[str, Any]:
    reviews = [json.loads(line) for line in (SAMPLES / "reviews" / "train.jsonl").read_text().splitlines()]
    with (scratch / "rows.jsonl").open("w") as file:
        for number in range(ROWS):
            review = reviews[number % len(reviews)]
            print(json.dumps(review | {"text": f"{number}: " + review["text"] * 3}), file=file)
    asked = {f"way {way}": f"{{{{ text }}}} Rate it in way {way}. ||| {{{{ stars }}}}" for way in range(templates)}
    mixture = {"extends": "sample:tasks", "train": {"large": {"data": "rows.jsonl", "templates": asked}}}
    (scratch / "mixture.yaml").write_text(yaml.safe_dump(mixture))
    config = T5Config(vocab_size=1000, d_model=32, d_kv=16, d_ff=64, num_layers=2, num_heads=2)
    model = save_t5(scratch / "model", config, [review["text"] for review in reviews])
    return {"data": "mixture.yaml", "model": model, "cap": "all", "max_steps": 10}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--templates", type=int, nargs=2, default=[2, 40])
    quiet_libraries()
    compare_sizes("t0_multitask", parser.parse_args().templates, "templates", write_mixture)


if __name__ == "__main__":
    main()
