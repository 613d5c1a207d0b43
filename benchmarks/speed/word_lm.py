"""Tokens a second for an LSTM of the classic size, under a sampled, a full and an adaptive softmax."""

import os
from argparse import Namespace
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.notebook_cells import run_until_training
from benchmarks.speed.rounds import race
from benchmarks.speed.timing import OwnTraining, time_steps
from trainbook.workers.hardware import reuse_freed_memory

WIDTH, LAYERS, DROPOUT, BATCH_SIZE, BPTT = 200, 2, 0.2, 20, 35
State = tuple[Tensor, ...] | None


class ClassicModel(nn.Module):
    """With tied weights, as the notebook's, except that an adaptive softmax must have weights of its own."""

    def __init__(self, words: int, adaptive: bool, sparse: bool) -> None:
        super().__init__()
        self.read, self.bias = nn.Embedding(words, WIDTH, sparse=sparse), nn.Parameter(torch.zeros(words))
        nn.init.normal_(self.read.weight, std=0.05)
        self.lstm, self.dropout = nn.LSTM(WIDTH, WIDTH, LAYERS, dropout=DROPOUT), nn.Dropout(DROPOUT)
        # Its first level is as large as the notebook's sample, which is half the usual size and faster.
        cutoffs = [cutoff for cutoff in (1024, 8192) if cutoff < words]
        self.adaptive = nn.AdaptiveLogSoftmaxWithLoss(WIDTH, words, cutoffs) if adaptive else None

    def forward(self, words: Tensor, labels: Tensor, state: State) -> tuple[Tensor, State]:
        features, state = self.lstm(self.dropout(self.read(words)), state)
        features, labels = self.dropout(features).flatten(0, 1), labels.flatten()
        if self.adaptive is None:
            logits = nn.functional.linear(features, self.read.weight, self.bias)
            return nn.functional.cross_entropy(logits, labels), state
        return self.adaptive(features, labels).loss, state


@dataclass
class PlainLoop:
    """The classic recipe, unless `adaptive` gives it that softmax, fused AdamW and the notebook's allocator."""

    words: int
    texts: Tensor  # (steps, words or labels, time, streams)
    device: torch.device
    adaptive: bool = False
    bf16: bool = False
    sparse: bool = False

    def __call__(self, seed: int, brief: bool = False) -> float:
        steps = (len(self.texts) - 1) // (4 if brief else 1)
        return steps * BATCH_SIZE * BPTT / time_steps(self.train, steps)

    def train(self) -> None:
        model, state = ClassicModel(self.words, self.adaptive, self.sparse).to(self.device), None
        dense = [weight for weight in model.parameters() if not (self.sparse and weight is model.read.weight)]
        optimizers: list[torch.optim.Optimizer] = [torch.optim.SGD(dense, lr=20)]
        if self.adaptive:
            reuse_freed_memory()
            optimizers = [torch.optim.AdamW(dense, fused=True)]
        if self.sparse:
            optimizers.append(torch.optim.SparseAdam([model.read.weight]))
        for words, labels in self.texts.to(self.device):
            model.zero_grad()
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
                loss, state = model(words, labels, state)
            loss.backward()
            nn.utils.clip_grad_norm_(dense, 0.25)
            for optimizer in optimizers:
                optimizer.step()
            state = tuple(part.detach() for part in state)


def measure(arguments: Namespace, scratch: Path) -> dict[str, float]:
    data = "Salesforce/wikitext" if os.environ.get("TRAINBOOK_MIRROR") else "sample:python-docs"
    sizes = {
        "embedding_size": WIDTH,
        "hidden_size": WIDTH,
        "layers": LAYERS,
        "batch_size": BATCH_SIZE,
        "bptt": BPTT,
    }
    parameters = {"data": data, "output_dir": scratch, "dropout": DROPOUT, "extra_dropout": False}
    parameters["weight_averaging"] = 0  # so that a step is the same work on both sides
    notebook = run_until_training("word_lm", parameters | sizes | {"training_args": arguments.training_args})
    run, streams, words = notebook["run"], notebook["streams"], len(notebook["vocabulary"])
    print(f"{data}, {words:,} words, {run.precision}; tokens a second:")
    steps = min(100, streams.steps_per_epoch - 2)
    batches = [streams[step] for step in range(steps + 1)]
    # An adaptive softmax needs the words numbered from the commonest.
    rank = torch.tensor(notebook["text"].counts).argsort(descending=True).argsort()
    texts = rank[torch.stack([torch.stack([batch["words"].T, batch["labels"].T]) for batch in batches])]
    classic = PlainLoop(words, texts, run.device)
    contenders = {
        f"{'bf16' if bf16 else 'fp32'}, {'sparse' if sparse else 'dense'} embeddings": replace(
            classic, adaptive=True, bf16=bf16, sparse=sparse
        )
        for bf16, sparse in product({False, run.precision == "bf16"}, (False, True))
    }
    own = OwnTraining(notebook, lambda seed: streams, steps, steps * BATCH_SIZE * BPTT)
    common = replace(classic, texts=texts[:16]) if run.device.type == "cpu" else classic
    return race(own, common, contenders, 3 * arguments.repeats)  # its rounds are short, and so noisy
