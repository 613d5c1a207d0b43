"""`word_lm`'s LSTM under PyTorch's fastest parts: an adaptive softmax, sparse embeddings and fused AdamW."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.notebook_cells import Notebook, run_until_training
from benchmarks.score.clock import Clock
from benchmarks.score.plain_loop import plain_loop
from trainbook import word_lm


class AdaptiveLstm(nn.Module):
    """An adaptive softmax has weights of its own, so they cannot be tied to the embeddings."""

    def __init__(self, counts: Any, backbone: nn.Module, width: int) -> None:
        super().__init__()
        self.rank = nn.Buffer(torch.tensor(counts).argsort(descending=True).argsort())  # 0 is the commonest word
        self.read, self.backbone = nn.Embedding(len(counts), width, sparse=True), backbone
        nn.init.normal_(self.read.weight, std=0.05)
        cutoffs = [cutoff for cutoff in (len(counts) // 32, len(counts) // 4) if cutoff]
        self.softmax = nn.AdaptiveLogSoftmaxWithLoss(width, len(counts), cutoffs, div_value=2, head_bias=True)

    def forward(self, words: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.backbone(self.read(words), state)

    def losses(self, features: Tensor, labels: Tensor) -> Tensor:
        return -self.softmax(features, self.rank[labels]).output

    def exact_losses(self, features: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):  # bf16 would round each loss
            return self.losses(features.float(), labels)


@dataclass(frozen=True)
class StockLstm:
    epochs: float
    learning_rate: float
    dropout: float
    batch_size: int = 64

    def prepare(self, parameters: dict[str, Any]) -> Notebook:
        return run_until_training("word_lm", parameters)

    def train(self, notebook: Notebook, clock: Clock) -> None:
        run, settings, text = notebook["run"], notebook["settings"], notebook["text"]
        streams = word_lm.Streams(text.ids["train"], self.batch_size, settings.bptt, settings.seed)
        steps = round(self.epochs * streams.steps_per_epoch)
        rates = self.learning_rate * np.interp(range(steps), [-1, 0.05 * steps, 0.3 * steps, steps], [0, 1, 1, 0])
        state = None

        def loss_at(step: int) -> Tensor:
            nonlocal state
            batch = streams[step]
            features, state = lm(batch["words"].to(run.device), state if batch["continues"] else None)
            state = state.detach()
            return lm.losses(features.flatten(0, 1), batch["labels"].flatten().to(run.device)).mean()

        def validate() -> dict[str, float]:
            ids, most = text.ids["validation"], settings.max_eval_examples
            losses = notebook["measure"](lm, ids, AdaptiveLstm.exact_losses, most_passages=most)
            return {"perplexity": np.exp(losses.mean())}

        torch.manual_seed(settings.seed)
        with clock.running():
            sizes = notebook["backbone_options"] | {"dropout": self.dropout, "weight_dropout": 0}
            lm = AdaptiveLstm(text.counts, notebook["Recurrent"]("LSTM", **sizes), sizes["width"]).to(run.device)
            dense = [weight for weight in lm.parameters() if weight is not lm.read.weight]
            optimizers = [
                torch.optim.AdamW(dense, betas=(0.9, 0.99), weight_decay=0.1, fused=True),
                torch.optim.SparseAdam([lm.read.weight], betas=(0.9, 0.99)),
            ]
            plain_loop(run, lm, optimizers, rates, loss_at, validate, clock)
