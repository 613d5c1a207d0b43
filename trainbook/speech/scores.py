"""Word and character error rates, and the alignments behind them."""

import unicodedata
from collections.abc import Sequence

import pandas as pd
import regex
from numpy.typing import ArrayLike
from rapidfuzz.distance import Levenshtein

from trainbook.intervals import Interval, interval
from trainbook.writing_systems import UNSPACED

# Accents and vowel signs stay in their words, as does an apostrophe between two letters.
_LETTER = rf"(?:(?!{UNSPACED})[\p{{L}}\p{{M}}\p{{N}}])"
_WORD = regex.compile(rf"(?={UNSPACED})\X|{_LETTER}+(?:'{_LETTER}+)*")
_SPACE_IN_UNSPACED = regex.compile(rf"(?<={UNSPACED}\p{{M}}*) | (?={UNSPACED})")
_UNSEEN = regex.compile(r"(?!\u200b)\p{Cf}|(?<=i)\u0307")  # joiners, and the dot that lowering a Turkish İ leaves


def words_in(text: str) -> list[str]:
    """In lower case, without punctuation. In a script that has no spaces, each character counts as a word."""
    plain = _UNSEEN.sub("", text.lower().replace("\u2019", "'"))
    return _WORD.findall(unicodedata.normalize("NFC", plain))


def normalize(text: str) -> str:
    """The words with one space between them, in scripts that use spaces."""
    return _SPACE_IN_UNSPACED.sub("", " ".join(words_in(text)))


def align(transcript: str, heard: str) -> list[tuple[str, str]]:
    """Pairs of a transcript's word and the word that was heard, with the fewest errors. A gap is empty."""
    right, found = words_in(transcript), words_in(heard)
    pairs: list[tuple[str, str]] = []
    for edit in Levenshtein.opcodes(right, found):
        above, below = right[edit.src_start : edit.src_end], found[edit.dest_start : edit.dest_end]
        pairs += zip(above or [""] * len(below), below or [""] * len(above), strict=True)
    return pairs


def count_errors(transcripts: Sequence[str], heard: Sequence[str]) -> pd.DataFrame:
    """A row for each clip: its `words` and `characters`, and the `word_errors` and `character_errors` in them."""
    rows = [
        {
            "text": right,
            "heard": found,
            "words": len(words_in(right)),
            "word_errors": Levenshtein.distance(words_in(right), words_in(found)),
            "characters": len(normalize(right)),
            "character_errors": Levenshtein.distance(normalize(right), normalize(found)),
        }
        for right, found in zip(transcripts, heard, strict=True)
    ]
    return pd.DataFrame(rows)


def error_rate(errors: ArrayLike, lengths: ArrayLike, against: ArrayLike | None = None) -> Interval:
    """All the errors over all the lengths. With another system's errors in `against`, how much higher it is."""
    return interval(lambda errors, lengths: errors.sum() / lengths.sum(), errors, lengths, against=against)


def error_rates(counts: pd.DataFrame) -> dict[str, float]:
    """Both rates, with their 95% intervals, from the table that `count_errors` gives."""
    scores: dict[str, float] = {}
    for unit in ("word", "character"):
        name, lengths = f"{unit}_error_rate", counts[f"{unit}s"]
        scores |= error_rate(counts[f"{unit}_errors"], lengths).named(name, lowest=0)
        # Resampling cannot draw an error that never happened. The rule of three bounds the rate of those.
        scores[f"{name}_high"] = max(scores[f"{name}_high"], scores[name] + 3 / float(lengths.sum()))
    return scores


def substitutions(counts: pd.DataFrame) -> pd.DataFrame:
    """Each word that was `heard` in place of one that was `said`, and how many `times`, commonest first."""
    pairs = (pair for texts in zip(counts["text"], counts["heard"], strict=True) for pair in align(*texts))
    wrong = pd.DataFrame([pair for pair in pairs if all(pair) and pair[0] != pair[1]], columns=["said", "heard"])
    return wrong.value_counts().reset_index(name="times")
