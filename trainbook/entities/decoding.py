"""From a raw text to its entities. A copy of this file is saved with each model, and needs no trainbook.

model = AutoModelForTokenClassification.from_pretrained(folder)
find_entities(model, AutoTokenizer.from_pretrained(folder), "A wren at Cley.")
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import regex
from numpy.typing import ArrayLike, NDArray

Entity = dict[str, Any]
Offsets = Sequence[tuple[int, int]]
# A letter or digit of a script that puts spaces between its words.
_LETTER = r"[[\p{L}\p{N}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]]"
_WITHIN_WORD = regex.compile(rf"(?V1)(?<={_LETTER}){_LETTER}")
_MARKS = regex.compile(r"([^\w\s])\1*([.,;:!?\"'()\[\]-]*)")


class Window(NamedTuple):
    """The model reads `input_ids`. Its answers at the places `own` are those for the text's `tokens`."""

    input_ids: list[int]
    own: slice
    tokens: slice


def find_entities(model: Any, tokenizer: Any, text: str) -> list[Entity]:
    """Each has its `start`, `end`, `text`, `type` and `confidence`. The text may be of any length."""
    offsets, logits = token_logits(model, tokenizer, text)
    return decode(text, offsets, logits, model.config) if offsets else []


def token_logits(model: Any, tokenizer: Any, text: str) -> tuple[Offsets, NDArray[np.float32]]:
    """Where the text's tokens lie, and their logits as (tokens, tags)."""
    import torch  # only here, since an exported model uses the rest of this file without it

    offsets, windows = cut_into_windows(tokenizer, text)
    logits = [np.zeros((0, len(model.config.id2label)), np.float32)]
    for window in windows:
        with torch.no_grad():
            output = model(input_ids=torch.tensor([window.input_ids], device=model.device))
        logits.append(output.logits[0, window.own].float().cpu().numpy())
    return offsets, np.concatenate(logits)


def cut_into_windows(tokenizer: Any, text: str) -> tuple[Offsets, list[Window]]:
    """Each token's first and last character, and windows that overlap by a quarter.

    Every token is the own of exactly one window, in which it has some context on both sides.
    """
    encoded = tokenizer(text, split_special_tokens=True, verbose=False)
    return windows_of(encoded.encodings[0], tokenizer.model_max_length)


def windows_of(encoded: Any, max_length: int) -> tuple[Offsets, list[Window]]:
    """The same, from an `Encoding` of the tokenizers library."""
    places = [place for place, sequence in enumerate(encoded.sequence_ids) if sequence is not None]
    if not places:
        return [], []
    ids, in_text = encoded.ids, slice(places[0], places[-1] + 1)
    opening, tokens, closing = ids[: in_text.start], ids[in_text], ids[in_text.stop :]
    room = max_length - len(opening) - len(closing)
    margin, windows, first = room // 8, [], 0
    while first < len(tokens):
        start = max(first - margin, 0)
        last = len(tokens) if start + room >= len(tokens) else start + room - margin
        own = slice(len(opening) + first - start, len(opening) + last - start)
        windows.append(Window(opening + tokens[start : start + room] + closing, own, slice(first, last)))
        first = last
    return encoded.offsets[in_text], windows


def is_within_word(text: str, place: int) -> bool:
    return bool(_WITHIN_WORD.match(text, place))


def decode(text: str, offsets: Offsets, logits: ArrayLike, config: Any) -> list[Entity]:
    """The entities of the likeliest valid tags. `logits` is (tokens, tags)."""
    logits = np.asarray(logits, np.float32)
    names = [config.id2label[number] for number in range(logits.shape[1])]
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    whole_words = getattr(config, "whole_words", True)
    is_bound = [  # to the token before it, as are the several tokens of one emoji
        place > 0 and (start < offsets[place - 1][1] or (whole_words and is_within_word(text, start)))
        for place, (start, _) in enumerate(offsets)
    ]
    tags = best_tags(log_probabilities, names, is_bound)
    runs: list[list[int]] = []
    for place, tag in enumerate(tags):
        if names[tag].startswith("B-"):
            runs.append([place])
        elif names[tag] != "O":
            runs[-1].append(place)
    entities = []
    for run in runs:
        start, end = offsets[run[0]][0], offsets[run[-1]][1]
        if len(run) > 1:  # one token may hold the entity's own mark and the sentence's, as "Inc.," does
            start += _other_marks(text[start : offsets[run[0]][1]][::-1])
            end -= _other_marks(text[offsets[run[-1]][0] : end])
        if words := text[start:end].strip():  # some tokens hold the space before them
            start = text.index(words, start)
            confidence = float(np.exp(log_probabilities[run, tags[run]]).mean())
            where = {"start": start, "end": start + len(words), "text": words}
            entities.append(where | {"type": names[tags[run[0]]][2:], "confidence": confidence})
    return entities


def _other_marks(token: str) -> int:
    """If a token is all punctuation, how many characters follow its first mark and any repeats of that."""
    return len(marks[2]) if (marks := _MARKS.fullmatch(token)) else 0


def best_tags(log_probabilities: NDArray[Any], names: Sequence[str], is_bound: Sequence[bool]) -> NDArray[np.intp]:
    """The Viterbi algorithm. I-X must follow B-X or I-X, and no entity has an edge just before a bound token."""
    is_inside = np.array([name.startswith("I-") for name in names])
    types = np.array([name[2:] for name in names])
    is_same_type = types[:, None] == types  # (tag before, tag)
    free = np.where(is_same_type | ~is_inside, 0, -np.inf)
    bound = np.where(is_same_type & (is_inside | (types == "")), 0, -np.inf)

    totals = np.where(is_inside, -np.inf, log_probabilities[0])
    came_from = np.zeros(log_probabilities.shape, np.int16)
    for place in range(1, len(log_probabilities)):
        paths = totals[:, None] + (bound if is_bound[place] else free)
        came_from[place], totals = paths.argmax(axis=0), paths.max(axis=0) + log_probabilities[place]
    tags = np.full(len(log_probabilities), totals.argmax())
    for place in range(len(tags) - 1, 0, -1):
        tags[place - 1] = came_from[place, tags[place]]
    return tags
