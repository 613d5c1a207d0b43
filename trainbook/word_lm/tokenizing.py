"""Where a line is cut into tokens. Each way is a regular expression, which is saved with the vocabulary."""

import math
import re
from collections.abc import Sequence
from itertools import islice
from typing import Literal

from trainbook.errors import TrainbookError
from trainbook.readers.text_parts import Part

Tokenizer = Literal["auto", "spaces", "punctuation", "characters", "by_commas"]
_PUNCTUATION = r"""\s.,;:!?()\[\]{}"'*_/\\\u2010-\u2027\u3001\u3002«»¿¡।،؟"""
PATTERNS = {
    "spaces": r"\S+",
    # A word may hold apostrophes, and a number its separators.
    "punctuation": rf"[^{_PUNCTUATION}]+(?:(?:['\u2019_]|(?<=\d)[.,](?=\d))[^{_PUNCTUATION}]+)*|\S",
    "characters": r"<unk>|\S",
}
# Thai, Lao, Tibetan, Burmese, Khmer, the Japanese kana and the Chinese characters.
_UNSPACED = (
    r"[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f\U00020000-\U0003ffff]"
)
_CLITIC = r"(?:n't|'(?:s|re|ve|ll|d|m))(?!\S)"
# The Penn Treebank has no commas, and is known by its "did n't" and its <unk>. A row of dots is no sign.
_SIGN_OF_TOKENS = rf"(?<=[^\s.]) [.,\uff0c\u3002](?!\S| \.)|(?<=\w) {_CLITIC}|(?<!\S)<unk>(?!\S)"
# A full stop is a sign only where it ends a sentence, since a tokenizer leaves "mr." whole.
_SIGN_OF_PROSE = r"(?<=\w)[,;!?](?!\S)|(?<=[^\W\d]{4})\.(?= [A-Z]| *$)|(?<=\S)[\uff0c\u3002]"
_FILES_SAMPLED, _LINES_SAMPLED, _LONGEST_SAMPLED, _CHARACTERS_SAMPLED = 20, 1000, 10_000, 200_000


def choose_tokenizer(data: str, parts: Sequence[Part], tokenizer: Tokenizer) -> str:
    """A key of `PATTERNS`. `by_commas` only asks whether most commas and full stops have a space before them."""
    if tokenizer == "by_commas":
        text = "\n".join(islice(parts[0].lines(), _LINES_SAMPLED))
        apart, attached = (_count(rf"{before}[.,](?!\S)", text) for before in (" ", r"\S"))
        return "spaces" if apart > attached else "punctuation"
    if tokenizer != "auto":
        return tokenizer
    sampled = parts[:: math.ceil(len(parts) / _FILES_SAMPLED)]
    text = "\n".join(map(_opening, sampled))

    # Once such a script is segmented, a space follows every few of its characters.
    unspaced = _count(_UNSPACED, text)
    share = unspaced / (unspaced + _count(rf"(?!{_UNSPACED})[^\W\d_]", text) or 1)
    if share > 0.05 and _count(f"{_UNSPACED} ", text) < unspaced / 8:
        if share > 0.5:
            return "characters"
        problem = f"{share:.0%} of its letters are of a script without spaces"
        raise _question(data, text, problem, "characters, or to punctuation to keep each run of those whole")

    tokenized, prose = _count(_SIGN_OF_TOKENS, text), _count(_SIGN_OF_PROSE, text)
    if tokenized <= prose / 2:
        return "punctuation"
    if prose <= tokenized / 2:
        return "spaces"
    problem = "its punctuation is sometimes apart from the words, and sometimes not"
    raise _question(data, text, problem, "spaces if it is tokenized already, and otherwise to punctuation")


def _opening(part: Part) -> str:
    lines = islice(filter(str.strip, part.lines()), _LINES_SAMPLED)
    return "\n".join(line[:_LONGEST_SAMPLED] for line in lines)[:_CHARACTERS_SAMPLED]


def _count(pattern: str, text: str) -> int:
    return sum(1 for _ in re.finditer(pattern, text, re.MULTILINE))


def _question(data: str, text: str, problem: str, choices: str) -> TrainbookError:
    shown = "\n".join(f"  {line[:100]}" for line in text.strip().splitlines()[:3])
    return TrainbookError(
        f"Cannot tell what a token of {data} is: {problem}. Set tokenizer to {choices}. It begins:\n{shown}"
    )
