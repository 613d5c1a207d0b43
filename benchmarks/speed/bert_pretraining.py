"""Examples a second in masked language modelling on a line per example, beside stock `Trainer`."""

import os
import re
import statistics
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor
from transformers import BertForMaskedLM, DataCollatorForLanguageModeling

from benchmarks.notebook_cells import run_until_training
from benchmarks.speed.rounds import Entrants, new_process, race
from benchmarks.speed.stock import StockTraining, contenders, grouped_rows, trainer_options
from benchmarks.speed.timing import OwnTraining
from trainbook.batches import Row
from trainbook.readers import read_corpus

BATCH_SIZE, LENGTH = 32, 384
STEPS = {"sample": 2, "laptop": 24, "full": 4}
_SENTENCE_BREAK = re.compile(r"(?<=[.!?]) (?=[A-Z])")


class SparsePrediction(BertForMaskedLM):
    """BERT has no switch for it, but it takes only these lines to score the vocabulary at the targets alone."""

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Any:
        states, is_target = self.bert(input_ids, attention_mask).last_hidden_state, labels != -100
        # Rounding the count up, with rows that the loss ignores, lets a CPU reuse its bf16 kernels.
        places = is_target.flatten().argsort(descending=True)[: -(-int(is_target.sum()) // 16) * 16]
        logits = self.cls(states.flatten(0, 1).index_select(0, places))
        return {"loss": torch.nn.functional.cross_entropy(logits, labels.flatten()[places])}


def entrants(arguments: Namespace, scratch: Path, kind: str = "paragraphs") -> Entrants:
    lines = scratch / f"{kind}.txt"
    lines.write_text(_text_with_a_line_for(kind), encoding="utf-8")
    parameters = {"preset": arguments.preset, "data": lines, "output_dir": scratch / kind}
    parameters |= {"objective": "mlm", "line_by_line": True, "phases": [{"length": LENGTH}]}
    # So that a step is the same work on both sides. `make bench-score` measures the preset's own choices.
    parameters |= {"optimizer": "adamw", "mlm_probability": 0.15}
    if arguments.preset == "laptop":
        parameters["architecture"] = {"num_hidden_layers": 2}
    parameters["training_args"] = arguments.training_args
    notebook = run_until_training(
        "bert_pretraining", parameters | {"batch_size": BATCH_SIZE, "learning_rate": 1e-4}
    )
    (windows,) = notebook["windows_by_phase"]
    ids = [[notebook["CLS"], *windows[index].ids.tolist(), notebook["SEP"]] for index in range(len(windows))]
    every_row = Dataset.from_dict({"index": range(len(ids)), "input_ids": ids, "length": list(map(len, ids))})
    on_cpu = notebook["run"].device.type == "cpu"
    rows = grouped_rows(every_row, BATCH_SIZE, STEPS[arguments.preset] if on_cpu else 40)
    tokens, pieces = np.mean(rows["length"][:]), len(notebook["tokenizer"])
    print(f"{lines.stem}, {tokens:.0f} tokens each, {pieces:,} pieces, {notebook['run'].precision}; a second:")

    def prepare(index: int, random: np.random.Generator) -> Row:
        return notebook["make_example"](windows[index], random, windows)

    run, padded = notebook["run"], rows.select_columns("input_ids")
    common = StockTraining(
        trainer_options(run, notebook["schedule"]),
        BertForMaskedLM,
        None,
        notebook["config"],
        DataCollatorForLanguageModeling(notebook["tokenizer"]),
        list(padded.shuffle(seed=0)),
    )
    grouped = replace(common, model_class=SparsePrediction, rows=list(padded))
    own = OwnTraining.on_rows(notebook, rows["index"][:], prepare=prepare)
    return Entrants(own, common, contenders(grouped, run))


def _text_with_a_line_for(kind: str) -> str:
    if os.environ.get("TRAINBOOK_MIRROR"):
        corpus = read_corpus("Salesforce/wikitext", config="wikitext-2-v1")
    else:
        corpus = read_corpus("sample:python-docs")
    lines = (line for _, passage in corpus.passages() for line in passage.text.split("\n"))
    paragraphs = "\n".join(line for line in lines if not line.startswith("="))  # WikiText's headings are neither
    return _SENTENCE_BREAK.sub("\n", paragraphs) if kind == "sentences" else paragraphs


def measure_lines(arguments: Namespace, scratch: Path, kind: str) -> dict[str, float]:
    return race(*entrants(arguments, scratch, kind), arguments.repeats)


def measure(arguments: Namespace, scratch: Path) -> dict[str, float]:
    """The geometric mean over the two kinds of line."""
    speeds = []
    for kind in ("sentences", "paragraphs"):
        with new_process() as process:
            speeds.append(process.submit(measure_lines, arguments, scratch, kind).result())
    return {way: statistics.geometric_mean(each[way] for each in speeds) for way in speeds[0]}
