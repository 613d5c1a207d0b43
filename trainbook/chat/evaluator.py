"""A chat model on held-out rows: its replies and its loss, in batches of bounded size, over all the workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch.nn.functional import cross_entropy

from trainbook.batches import Row, Rows
from trainbook.chat.formats import ChatFormat, context_of
from trainbook.chat.turns import Turns, as_content
from trainbook.inference import map_by_length
from trainbook.packing import can_pack_causal, pack_causal, packed_losses
from trainbook.packing.causal import shared_length
from trainbook.packing.generation import continue_greedily
from trainbook.workers.hardware import to_device

_MOST_AT_ONCE = 128
_CACHED_PER_TRAINED = 20  # a token's keys and values take far less memory than its activations do in training


@dataclass(frozen=True)
class Evaluator:
    chat_format: ChatFormat
    max_length: int
    max_new_tokens: int
    tokens_at_once: int

    def replies(self, model: Any, prompts: Sequence[Turns]) -> pd.DataFrame:
        """Each prompt's greedy `reply`, and whether the model `stopped` by itself.

        A prompt is read whole, whatever `max_length` is, unless the model has too few positions for it.
        """
        stops, room = self.chat_format.stops, max(context_of(model.config) - self.max_new_tokens, 2)
        sequences = [self.chat_format.prompt(turns, at_most=room) for turns in prompts]
        sizes = [length + self.max_new_tokens for length in _own_lengths(model, sequences)]

        def write(model: Any, few: list[list[int]]) -> list[list[int]]:
            return continue_greedily(model, few, self.max_new_tokens, stops)

        written = map_by_length(
            model, sequences, sizes, _CACHED_PER_TRAINED * self.tokens_at_once, write, _MOST_AT_ONCE
        )
        texts = [[token for token in tokens if token not in stops] for tokens in written]
        replies = [
            as_content(self.chat_format.tokenizer.decode(tokens, skip_special_tokens=True)) for tokens in texts
        ]
        return pd.DataFrame({"reply": replies, "stopped": [tokens[-1] in stops for tokens in written]})

    def losses(self, model: Any, rows: Rows) -> pd.DataFrame:
        """The summed `loss` of each row's answer, and its count of `tokens`."""
        examples = [self.chat_format.last_answer(rows[place], self.max_length) for place in range(len(rows))]
        counts = [each["answer_length"] for each in examples]
        if can_pack_causal(model.config):
            sizes = _own_lengths(model, [each["input_ids"] for each in examples])
            sums = map_by_length(model, examples, sizes, self.tokens_at_once, _packed_sums, _MOST_AT_ONCE)
        else:
            sums = map_by_length(model, examples, [1] * len(examples), 1, _lone_sum)
        return pd.DataFrame({"loss": sums, "tokens": counts})


def _own_lengths(model: Any, sequences: list[list[int]]) -> list[int]:
    shared = shared_length(sequences) if can_pack_causal(model.config) else 0
    return [len(each) - shared for each in sequences]


def _packed_sums(model: Any, examples: list[Row]) -> list[float]:
    batch = pack_causal([each["input_ids"] for each in examples], [each["labels"] for each in examples])
    batch = to_device(batch, model.device)
    counts = [each["answer_length"] for each in examples]
    return [losses.sum().item() for losses in packed_losses(model, batch).cpu().split(counts)]


def _lone_sum(model: Any, examples: list[Row]) -> list[float]:
    tokens, labels = (torch.tensor(examples[0][name], device=model.device) for name in ("input_ids", "labels"))
    logits = model(input_ids=tokens[None], use_cache=False).logits[0, :-1]
    return [cross_entropy(logits.float(), labels[1:], reduction="sum").item()]
