"""Examples a second in `bert_yelp`'s training, beside stock `Trainer` on padded batches.

All three share the model, rows, batch size, dropout, precision and optimizer.
"""

import os
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import AutoModelForSequenceClassification, DataCollatorWithPadding

from benchmarks.notebook_cells import Notebook, run_until_training
from benchmarks.speed.timing import grouped_rows, median_speeds, time_stock, trainbook_rows_a_second
from benchmarks.untrained_models import encoder_config, save_encoder
from trainbook.pretrained import load_model
from trainbook.readers import read_labelled_texts

# The presets' models: vocabulary, width, layers and heads.
SHAPES = {"laptop": (30522, 384, 12, 12), "full": (28996, 768, 12, 12)}


def stock_speed(notebook: Notebook, rows: Dataset, brief: bool, **padding: Any) -> float:
    settings = notebook["settings"]
    rows = (rows.take(settings.batch_size) if brief else rows).select_columns(["input_ids", "label"])
    model = load_model(AutoModelForSequenceClassification, settings.model, notebook["config"])
    collator = DataCollatorWithPadding(notebook["tokenizer"], **padding)
    return len(rows) / time_stock(notebook["run"], model, collator, rows, **notebook["schedule"])


def measure(arguments: Namespace, scratch: Path) -> dict[str, float]:
    data = "Yelp/yelp_review_full" if os.environ.get("TRAINBOOK_MIRROR") else "sample:reviews"
    parameters = {"preset": arguments.preset, "data": data, "max_train_examples": 4000}
    parameters["training_args"] = arguments.training_args
    if arguments.offline:
        config = encoder_config("bert", *SHAPES[arguments.preset])
        texts = read_labelled_texts(data, seed=0, max_train_examples=10_000).splits["train"]["text"][:]
        parameters["model"] = save_encoder(scratch / "model", config, texts)
    notebook = run_until_training("bert_yelp", parameters | {"output_dir": scratch / "run"})
    run, batch_size = notebook["run"], notebook["settings"].batch_size
    print(f"{data}, {notebook['lengths'].mean():.0f} tokens a row, {run.precision}; examples a second:")
    on_cpu = run.device.type == "cpu"
    rows = grouped_rows(notebook["tokens"]["train"], batch_size, steps=10 if on_cpu else 25)
    # Padded to 512, every batch costs the same, and on a CPU two of them take as long as ten of ours.
    few_rows = rows.take(2 * batch_size) if on_cpu else rows
    ways = {
        "trainbook": partial(trainbook_rows_a_second, notebook, rows),
        "length_sorted": partial(stock_speed, notebook, rows),
        "padded_to_512": partial(stock_speed, notebook, few_rows, padding="max_length", max_length=512),
    }
    return median_speeds(ways, arguments.repeats)
