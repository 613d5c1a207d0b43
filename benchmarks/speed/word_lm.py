"""Tokens a second for an LSTM of the classic size: `word_lm`'s recipe beside a plain fp32 loop."""

import os
from argparse import Namespace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.notebook_cells import Notebook, run_until_training
from benchmarks.speed.timing import Stopwatch, median_speeds, time_trainbook

WIDTH, LAYERS, DROPOUT, BATCH_SIZE, BPTT = 200, 2, 0.2, 20, 35
State = tuple[Tensor, ...] | None


class ClassicModel(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.read, self.predict = nn.Embedding(words, WIDTH), nn.Linear(WIDTH, words)
        self.lstm, self.dropout = nn.LSTM(WIDTH, WIDTH, LAYERS, dropout=DROPOUT), nn.Dropout(DROPOUT)

    def forward(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        features, state = self.lstm(self.dropout(self.read(words)), state)
        return self.predict(self.dropout(features)), state


def classic_speed(notebook: Notebook, brief: bool) -> float:
    steps, device, state = 2 if brief else 20, notebook["run"].device, None
    batches = [notebook["streams"][step] for step in range(steps)]
    stopwatch = Stopwatch(steps)
    model = stopwatch.watch(ClassicModel(len(notebook["vocabulary"])).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=20)
    for batch in batches:
        optimizer.zero_grad()
        logits, state = model(batch["words"].T.to(device), state)
        nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"].T.flatten().to(device)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
        state = tuple(part.detach() for part in state)
    return steps * BATCH_SIZE * BPTT / stopwatch.stop()


def trainbook_speed(notebook: Notebook, brief: bool) -> float:
    steps = 2 if brief else 100
    options = {name: notebook[name] for name in ("schedule", "rate_at")}
    return steps * BATCH_SIZE * BPTT / time_trainbook(notebook, notebook["streams"], steps, **options)


def measure(arguments: Namespace, scratch: Path) -> dict[str, float]:
    data = "Salesforce/wikitext" if os.environ.get("TRAINBOOK_MIRROR") else "sample:python-docs"
    parameters = {"data": data, "output_dir": scratch, "embedding_size": WIDTH, "hidden_size": WIDTH}
    parameters |= {
        "layers": LAYERS,
        "dropout": DROPOUT,
        "batch_size": BATCH_SIZE,
        "bptt": BPTT,
        "extra_dropout": False,
    }
    parameters["training_args"] = arguments.training_args
    notebook = run_until_training("word_lm", parameters)
    print(f"{data}, {len(notebook['vocabulary']):,} words, {notebook['run'].precision}; tokens a second:")
    ways = {"trainbook": partial(trainbook_speed, notebook), "classic": partial(classic_speed, notebook)}
    return median_speeds(ways, arguments.repeats)
