"""Windows a second in `entity_tagger`'s training, beside stock `Trainer` on padded batches."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from transformers import AutoModelForTokenClassification, DataCollatorForTokenClassification

from benchmarks.notebook_cells import run_until_training
from benchmarks.speed.rounds import Entrants, race
from benchmarks.speed.stock import StockTraining, contenders, grouped_rows, trainer_options
from benchmarks.speed.timing import OwnTraining
from benchmarks.untrained_models import encoder_config, save_encoder
from trainbook.entities import read_entities

# The presets' models: vocabulary, width, layers and heads. The first is only for a rehearsal.
SHAPES = {"sample": (1000, 64, 2, 2), "laptop": (50265, 768, 12, 12), "full": (50265, 1024, 24, 16)}


def measure(arguments: Namespace, scratch: Path) -> dict[str, float]:
    return race(*entrants(arguments, scratch), arguments.repeats)


def entrants(arguments: Namespace, scratch: Path) -> Entrants:
    mirror = os.environ.get("TRAINBOOK_MIRROR")
    data = str(Path(mirror, "files", "wnut17")) if mirror else "sample:birds"
    parameters = {"preset": arguments.preset, "data": data, "training_args": arguments.training_args}
    if arguments.offline:
        texts = read_entities(data, seed=0).splits["train"]["text"][:]
        parameters["model"] = save_encoder(
            scratch / "model", encoder_config("bert", *SHAPES[arguments.preset]), texts
        )
    notebook = run_until_training("entity_tagger", parameters | {"output_dir": scratch / "run"})
    run, settings = notebook["run"], notebook["settings"]
    notebook["settings"] = settings.model_copy(update={"training_args": run.options})  # with its accumulation
    print(f"{data}, {notebook['lengths'].mean():.0f} tokens a window, {run.precision}; windows a second:")
    rows = grouped_rows(notebook["examples"], settings.batch_size, steps=12 if run.device.type == "cpu" else 40)
    grouped = StockTraining(
        trainer_options(run, notebook["schedule"]),
        AutoModelForTokenClassification,
        settings.model,
        notebook["config"],
        DataCollatorForTokenClassification(notebook["tokenizer"]),
        list(rows.select_columns(["input_ids", "labels"])),
        trains_word_vectors=False,  # as in the notebook
    )
    # The usual example pads each batch of a shuffle to its longest, and trains every weight.
    shuffled = list(rows.shuffle(seed=0).select_columns(["input_ids", "labels"]))
    common = replace(grouped, rows=shuffled, trains_word_vectors=True)
    return Entrants(OwnTraining.on_rows(notebook, rows), common, contenders(grouped, run))
