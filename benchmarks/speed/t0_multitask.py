"""Examples a second in `t0_multitask`'s training, beside stock `Trainer` on padded batches."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np
from datasets import Dataset
from transformers import AutoModelForSeq2SeqLM, DataCollatorForSeq2Seq, T5Config

from benchmarks.notebook_cells import run_cells
from benchmarks.speed.rounds import race
from benchmarks.speed.stock import StockTraining, contenders, grouped_rows, trainer_options
from benchmarks.speed.timing import OwnTraining
from benchmarks.untrained_models import save_t5
from trainbook.batches import Row
from trainbook.readers.python_docs import python_docs


def measure(arguments: Namespace, scratch: Path) -> dict[str, float]:
    """Always at `laptop`'s size: stock `Trainer` cannot hold one of `full`'s batches."""
    data = "mixture:laptop" if os.environ.get("TRAINBOOK_MIRROR") else "sample:tasks"
    parameters = {"preset": "laptop", "data": data, "max_eval_examples": 1, "output_dir": scratch / "run"}
    if arguments.offline:
        parameters["model"] = save_t5(scratch / "model", T5Config(), python_docs())  # t5-small's shape
    notebook = run_cells("t0_multitask", parameters | {"training_args": arguments.training_args}, "= train(")
    run, batches = notebook["run"], notebook["batches"]
    steps = range(min(batches.steps, 200))
    places = [(step, int(number)) for step in steps for number in batches.indices(step)]
    drawn = [example for step in steps for example in batches.examples(step)]
    examples = Dataset.from_list(
        [
            {
                "input_ids": each["input"],
                "labels": each["targets"][0],
                "length": len(each["input"]),
                "place": place,
            }
            for each, place in zip(drawn, places, strict=True)
        ]
    )
    lengths = [np.mean(list(map(len, examples[name]))) for name in ("input_ids", "labels")]
    print(f"{data}, {lengths[0]:.0f} tokens in and {lengths[1]:.0f} out, {run.precision}; examples a second:")
    rows = grouped_rows(examples, batches.batch_size, steps=8 if run.device.type == "cpu" else 40)

    def draw_again(place: list[int], random: np.random.Generator) -> Row:
        """The notebook renders and tokenizes its prompts as it trains. The stock recipes get them ready."""
        return batches.prepared(place[0], np.array(place[1:]))[0]

    padded = rows.select_columns(["input_ids", "labels"])
    grouped = StockTraining(
        trainer_options(run, notebook["schedule"]),
        AutoModelForSeq2SeqLM,
        notebook["settings"].model,
        notebook["config"],
        DataCollatorForSeq2Seq(notebook["tokenizer"]),
        list(padded),
    )
    own = OwnTraining.on_rows(notebook, rows["place"][:], prepare=draw_again)
    common = replace(grouped, rows=list(padded.shuffle(seed=0)))
    return race(own, common, contenders(grouped, run), arguments.repeats)
