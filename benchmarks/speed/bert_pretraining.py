"""Examples a second in masked language modelling on a line per example, beside stock `Trainer`.

All three share the architecture, lines, batch size, masking rate, dropout, precision and optimizer.
"""

import os
import re
import statistics
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
from datasets import Dataset
from transformers import BertConfig, BertForMaskedLM, DataCollatorForLanguageModeling

from benchmarks.notebook_cells import Notebook, run_until_training
from benchmarks.speed.timing import grouped_rows, median_speeds, time_stock, time_trainbook
from trainbook.batches import Batches, Row
from trainbook.readers import read_corpus

BATCH_SIZE, LENGTH = 32, 384
STEPS = {"laptop": 12, "full": 4}
_SENTENCE_BREAK = re.compile(r"(?<=[.!?]) (?=[A-Z])")


def trainbook_speed(notebook: Notebook, rows: Dataset, brief: bool) -> float:
    (windows,) = notebook["windows_by_phase"]

    def prepare(index: int, random: np.random.Generator) -> Row:
        return notebook["make_example"](windows[index], random, windows)

    indices = rows["index"][: BATCH_SIZE if brief else None]
    batches = Batches(indices, notebook["collate"], BATCH_SIZE, seed=0, prepare=prepare)
    options = {"schedule": notebook["optimizer_options"], "rate_at": notebook["rate_at"]}
    return len(indices) / time_trainbook(notebook, batches, batches.steps_per_epoch, **options)


def stock_speed(notebook: Notebook, rows: Dataset, brief: bool) -> float:
    rows = (rows.take(BATCH_SIZE) if brief else rows).select_columns("input_ids")
    model = BertForMaskedLM(BertConfig.from_dict(notebook["config"].to_dict()))
    assert model.config._attn_implementation == "sdpa"
    collator = DataCollatorForLanguageModeling(notebook["tokenizer"])
    return len(rows) / time_stock(notebook["run"], model, collator, rows, **notebook["optimizer_options"])


def measure_lines(lines: Path, arguments: Namespace) -> dict[str, float]:
    parameters = {"preset": arguments.preset, "data": lines, "output_dir": lines.with_suffix("")}
    parameters |= {"objective": "mlm", "line_by_line": True, "phases": [{"length": LENGTH}]}
    parameters["training_args"] = arguments.training_args
    notebook = run_until_training(
        "bert_pretraining", parameters | {"batch_size": BATCH_SIZE, "learning_rate": 1e-4}
    )
    (windows,) = notebook["windows_by_phase"]
    ids = [[notebook["CLS"], *windows[index].ids.tolist(), notebook["SEP"]] for index in range(len(windows))]
    every_row = Dataset.from_dict({"index": range(len(ids)), "input_ids": ids, "length": list(map(len, ids))})
    rows = grouped_rows(every_row, BATCH_SIZE, STEPS[arguments.preset])
    tokens, pieces = np.mean(rows["length"][:]), len(notebook["tokenizer"])
    print(f"{lines.stem}, {tokens:.0f} tokens each, {pieces:,} pieces, {notebook['run'].precision}; a second:")
    ways = {
        "trainbook": partial(trainbook_speed, notebook, rows),
        "length_sorted": partial(stock_speed, notebook, rows),
        "random_batches": partial(stock_speed, notebook, rows.shuffle(seed=0)),
    }
    return median_speeds(ways, arguments.repeats)


def measure(arguments: Namespace, scratch: Path) -> dict[str, float]:
    """The geometric mean over the two kinds of line."""
    if os.environ.get("TRAINBOOK_MIRROR"):
        corpus = read_corpus("Salesforce/wikitext", config="wikitext-2-v1")
    else:
        corpus = read_corpus("sample:python-docs")
    lines = (line for _, passage in corpus.passages() for line in passage.text.split("\n"))
    paragraphs = "\n".join(line for line in lines if not line.startswith("="))  # WikiText's headings are neither
    speeds = []
    for name, text in {"sentences": _SENTENCE_BREAK.sub("\n", paragraphs), "paragraphs": paragraphs}.items():
        (scratch / f"{name}.txt").write_text(text, encoding="utf-8")
        speeds.append(measure_lines(scratch / f"{name}.txt", arguments))
    return {way: statistics.geometric_mean(each[way] for each in speeds) for way in speeds[0]}
