"""`bert_pretraining`'s BERT from its stock start, on short examples and then long ones, with 15% masked."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import BertForPreTraining

from benchmarks.notebook_cells import Notebook, run_until_training
from benchmarks.score.clock import Clock
from benchmarks.score.plain_loop import plain_loop
from trainbook.batches import IGNORED_LABEL, Batch, Batches, PhasedBatches, Row
from trainbook.workers.hardware import to_device

TOKENS_A_STEP = 4096


def padded(examples: list[Row]) -> Batch:
    fillers = {"input_ids": 0, "token_type_ids": 0, "labels": IGNORED_LABEL}
    batch = {
        name: pad_sequence([torch.from_numpy(each[name]) for each in examples], True, filler)
        for name, filler in fillers.items()
    }
    lengths = torch.tensor([len(each["input_ids"]) for each in examples])
    batch["attention_mask"] = torch.arange(int(lengths.max())) < lengths[:, None]
    return batch | {"pair_labels": torch.tensor([each["pair_label"] for each in examples])}


def loss_at_targets(bert: Any, batch: Batch) -> Tensor:
    """The stock loss, with the vocabulary scored at the targets alone."""
    labels, pair_labels = batch.pop("labels").flatten(), batch.pop("pair_labels")
    states, pooled = bert.bert(**batch)[:2]
    is_target = labels != IGNORED_LABEL
    # Rounding the count up, with rows that the loss ignores, lets a CPU reuse its bf16 kernels.
    places = is_target.argsort(descending=True)[: -(-int(is_target.sum()) // 16) * 16]
    word_logits, pair_logits = bert.cls(states.flatten(0, 1).index_select(0, places), pooled)
    return cross_entropy(word_logits, labels[places]) + cross_entropy(pair_logits, pair_labels).nan_to_num()


@dataclass(frozen=True)
class StockBert:
    steps: tuple[int, ...]  # for each of the notebook's phases
    learning_rate: float

    def prepare(self, parameters: dict[str, Any]) -> Notebook:
        return run_until_training("bert_pretraining", parameters)

    def train(self, notebook: Notebook, clock: Clock) -> None:
        run, random = notebook["run"], np.random.default_rng(notebook["settings"].seed)

        def batches_of(windows: Any, length: int) -> Batches:
            def collate(rows: list[Any]) -> Batch:
                return padded([notebook["make_example"](row, random, windows) for row in rows])

            return Batches(windows, collate, TOKENS_A_STEP // length, run.settings.seed)

        lengths = [phase.length for phase in run.settings.phases]
        batches = PhasedBatches(list(map(batches_of, notebook["windows_by_phase"], lengths)), self.steps, 1)
        steps = sum(self.steps)
        corners = [-1, 0.03 * steps, steps - self.steps[-1], steps]  # as ours: it falls only in the last phase
        rates = self.learning_rate * np.interp(range(steps), corners, [0, 1, 1, 0])
        scored = notebook["build_model"]().to(run.device)  # the notebook's form of it, which reads its validation

        def validate() -> dict[str, float]:
            scored.load_state_dict(bert.state_dict())
            return notebook["validate"](scored)

        def loss_at(step: int) -> Tensor:
            return loss_at_targets(bert, to_device(batches[step], run.device))

        torch.manual_seed(run.settings.seed)
        with clock.running():
            config = type(notebook["config"]).from_dict(notebook["config"].to_dict(), attn_implementation="sdpa")
            bert = torch.nn.Module.to(BertForPreTraining(config), run.device)
            adamw = torch.optim.AdamW(
                bert.parameters(), betas=(0.9, 0.98), eps=1e-6, weight_decay=0.01, fused=True
            )
            plain_loop(run, bert, [adamw], rates, loss_at, validate, clock)
