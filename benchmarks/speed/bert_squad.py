"""Windows a second in `bert_squad`'s training, beside stock `Trainer` on padded batches.

All three share the model, windows, batch size, dropout, precision and optimizer.
"""

import os
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import AutoModelForQuestionAnswering, DataCollatorWithPadding

from benchmarks.notebook_cells import Notebook, run_until_training
from benchmarks.speed.timing import grouped_rows, median_speeds, time_stock, trainbook_rows_a_second
from benchmarks.untrained_models import encoder_config, save_encoder
from trainbook.pretrained import load_model
from trainbook.squad import read_questions

# The presets' models: family, vocabulary, width, layers and heads.
SHAPES = {"laptop": ("distilbert", 28996, 768, 6, 12), "full": ("bert", 30522, 768, 12, 12)}
PADDED_LENGTH = 384


def stock_speed(notebook: Notebook, rows: Dataset, brief: bool, **padding: Any) -> float:
    settings = notebook["settings"]
    rows = rows.take(settings.batch_size) if brief else rows
    rows = rows.map(lambda row: {"start_positions": row["label"][0], "end_positions": row["label"][1]})
    rows = rows.select_columns([*notebook["input_names"], "start_positions", "end_positions"])
    model = load_model(AutoModelForQuestionAnswering, settings.model, notebook["config"])
    collator = DataCollatorWithPadding(notebook["tokenizer"], **padding)
    return len(rows) / time_stock(notebook["run"], model, collator, rows, **notebook["schedule"])


def measure(arguments: Namespace, scratch: Path) -> dict[str, float]:
    data = "rajpurkar/squad_v2" if os.environ.get("TRAINBOOK_MIRROR") else "sample:questions"
    parameters = {"preset": arguments.preset, "data": data, "max_train_examples": 3000, "max_eval_examples": 100}
    parameters |= {"max_length": PADDED_LENGTH, "training_args": arguments.training_args}
    if arguments.offline:
        passages = read_questions(data, seed=0, max_train_examples=3000).splits["train"]["passage"]
        parameters["model"] = save_encoder(scratch / "model", encoder_config(*SHAPES[arguments.preset]), passages)
    notebook = run_until_training("bert_squad", parameters | {"output_dir": scratch / "run"})
    run, batch_size = notebook["run"], notebook["settings"].batch_size
    print(f"{data}, {notebook['lengths'].mean():.0f} tokens a window, {run.precision}; windows a second:")
    on_cpu = run.device.type == "cpu"
    rows = grouped_rows(notebook["windows"]["train"], batch_size, steps=8 if on_cpu else 25)
    few_rows = rows.take(3 * batch_size) if on_cpu else rows  # padded alike, every batch costs the same
    ways = {
        "trainbook": partial(trainbook_rows_a_second, notebook, rows),
        "length_sorted": partial(stock_speed, notebook, rows),
        "padded_to_384": partial(stock_speed, notebook, few_rows, padding="max_length", max_length=PADDED_LENGTH),
    }
    return median_speeds(ways, arguments.repeats)
