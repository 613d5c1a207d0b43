"""A saved language model's perplexity on other text."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainbook.errors import TrainbookError
from trainbook.predicting.task import Evaluation, Task
from trainbook.progress import say
from trainbook.word_lm.held_out import FEWEST_HELD_OUT
from trainbook.word_lm.scores import measure_tokens, perplexities
from trainbook.word_lm.text import new_tokens, numbered, text_parts, word_history
from trainbook.word_lm.vocabulary import END_ID, UNKNOWN_ID, Vocabulary


class WordPredictor(Task):
    def evaluate(self, data: str) -> Evaluation:
        history, vocabulary = word_history(str(self.folder.path)), Vocabulary.from_pretrained(self.folder.model)
        column = self.reading.get("text_column", self.settings.get("text_column"))
        parts = [part for each in text_parts(data, column, self.options_for(data)).values() for part in each]
        id_of = defaultdict(lambda: UNKNOWN_ID, {word: index for index, word in enumerate(vocabulary.words)})
        ids = np.insert(numbered(parts, re.compile(vocabulary.pattern), id_of), 0, END_ID)
        is_new = new_tokens(ids, history)
        left_out = {"trained_on": int(np.sum(~is_new))}
        if np.sum(is_new & (ids[1:] != END_ID)) < FEWEST_HELD_OUT / 2:
            raise TrainbookError(
                f"{data} has too little text to score: fewer than {FEWEST_HELD_OUT // 2} words in lines that the "
                "model has not trained on. Give more."
            )
        say(f"{np.mean(ids[1:][is_new] == UNKNOWN_ID):.1%} of the tokens are unknown, and so easy to predict.")
        losses = measure_tokens(self.model, ids, _exact_losses, self.settings["bptt"])[is_new]
        return Evaluation(perplexities({"test": losses}), len(losses), left_out, history, unit="tokens")


def _exact_losses(model: Any, features: Tensor, labels: Tensor) -> Tensor:
    pieces = zip(features.split(128), labels.split(128), strict=True)
    return torch.cat([torch.nn.functional.cross_entropy(model.logits(x), y, reduction="none") for x, y in pieces])
