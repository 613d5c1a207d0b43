"""Examples a second in `t0_multitask`'s training, beside stock `Trainer` on padded batches.

All three share the model, examples, batch size, dropout, precision and optimizer.
"""

import os
from argparse import Namespace
from functools import partial
from pathlib import Path

from datasets import Dataset
from transformers import AutoModelForSeq2SeqLM, DataCollatorForSeq2Seq, T5Config

from benchmarks.notebook_cells import Notebook, run_cells
from benchmarks.speed.timing import grouped_rows, median_speeds, time_stock, trainbook_rows_a_second
from benchmarks.untrained_models import save_t5
from trainbook.pretrained import load_model
from trainbook.readers.python_docs import python_docs


def stock_speed(notebook: Notebook, rows: Dataset, brief: bool) -> float:
    settings = notebook["settings"]
    rows = rows.take(settings.batch_size) if brief else rows
    rows = Dataset.from_list([{"input_ids": row["input"], "labels": row["targets"][0]} for row in rows])
    model = load_model(AutoModelForSeq2SeqLM, settings.model, notebook["config"])
    collator = DataCollatorForSeq2Seq(notebook["tokenizer"], model)
    return len(rows) / time_stock(notebook["run"], model, collator, rows, **notebook["schedule"])


def measure(arguments: Namespace, scratch: Path) -> dict[str, float]:
    """Always at `laptop`'s size: stock `Trainer` cannot hold one of `full`'s batches."""
    data = "mixture:laptop" if os.environ.get("TRAINBOOK_MIRROR") else "sample:tasks"
    parameters = {"preset": "laptop", "data": data, "max_eval_examples": 1, "output_dir": scratch / "run"}
    if arguments.offline:
        parameters["model"] = save_t5(scratch / "model", T5Config(), python_docs())  # t5-small's shape
    notebook = run_cells("t0_multitask", parameters | {"training_args": arguments.training_args}, "= train(")
    run, batches = notebook["run"], notebook["batches"]
    drawn = [example for step in range(min(batches.steps, 200)) for example in batches.examples(step)]
    examples = Dataset.from_list([example | {"length": len(example["input"])} for example in drawn])
    lengths = [sum(len(example["input"]) for example in drawn), sum(len(each["targets"][0]) for each in drawn)]
    sizes = "{:.0f} tokens in and {:.0f} out".format(*(total / len(drawn) for total in lengths))
    print(f"{data}, {sizes}, {run.precision}; examples a second:")
    rows = grouped_rows(examples, batches.batch_size, steps=10 if run.device.type == "cpu" else 50)
    ways = {
        "trainbook": partial(trainbook_rows_a_second, notebook, rows),
        "length_sorted": partial(stock_speed, notebook, rows),
        "random_batches": partial(stock_speed, notebook, rows.shuffle(seed=0).take(len(rows) // 2)),
    }
    return median_speeds(ways, arguments.repeats)
