"""Windows a second in `bert_squad`'s training, beside stock `Trainer` on padded batches."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from transformers import AutoModelForQuestionAnswering, DataCollatorWithPadding

from benchmarks.notebook_cells import run_until_training
from benchmarks.speed.rounds import race
from benchmarks.speed.stock import StockTraining, contenders, grouped_rows, trainer_options
from benchmarks.speed.timing import OwnTraining
from benchmarks.untrained_models import encoder_config, save_encoder
from trainbook.squad import read_questions

# The presets' models: family, vocabulary, width, layers and heads.
SHAPES = {"laptop": ("distilbert", 28996, 768, 6, 12), "full": ("bert", 30522, 768, 12, 12)}
PADDED_LENGTH = 384


def measure(arguments: Namespace, scratch: Path) -> dict[str, float]:
    data = "rajpurkar/squad_v2" if os.environ.get("TRAINBOOK_MIRROR") else "sample:questions"
    parameters = {"preset": arguments.preset, "data": data, "max_train_examples": 3000, "max_eval_examples": 100}
    parameters |= {"max_length": PADDED_LENGTH, "training_args": arguments.training_args}
    parameters["frozen_share"] = 0.0  # so that a step is the same work on both sides
    if arguments.offline:
        passages = read_questions(data, seed=0, max_train_examples=3000).splits["train"]["passage"]
        parameters["model"] = save_encoder(scratch / "model", encoder_config(*SHAPES[arguments.preset]), passages)
    notebook = run_until_training("bert_squad", parameters | {"output_dir": scratch / "run"})
    run, batch_size = notebook["run"], notebook["settings"].batch_size
    print(f"{data}, {notebook['lengths'].mean():.0f} tokens a window, {run.precision}; windows a second:")
    on_cpu = run.device.type == "cpu"
    rows = grouped_rows(notebook["windows"]["train"], batch_size, steps=4 if on_cpu else 40)
    spans = rows.map(lambda row: {"start_positions": row["label"][0], "end_positions": row["label"][1]})
    grouped = StockTraining(
        trainer_options(run, notebook["schedule"]),
        AutoModelForQuestionAnswering,
        notebook["settings"].model,
        notebook["config"],
        DataCollatorWithPadding(notebook["tokenizer"]),
        list(spans.select_columns([*notebook["input_names"], "start_positions", "end_positions"])),
    )
    to_384 = DataCollatorWithPadding(notebook["tokenizer"], "max_length", PADDED_LENGTH)
    common = replace(grouped, collator=to_384, rows=grouped.rows[: batch_size if on_cpu else None])
    return race(OwnTraining.on_rows(notebook, rows), common, contenders(grouped, run), arguments.repeats)
