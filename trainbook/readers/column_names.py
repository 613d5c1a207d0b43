"""What people call their columns. Names are compared without their case, spacing and punctuation."""

import re
import unicodedata
from collections.abc import Iterable

_TEXTS = "text review sentence content comment body message tweet question answer response remark feedback"
TEXT_NAMES = {name + plural for name in _TEXTS.split() for plural in ("", "s")}
LABEL_NAMES = ("label", "labels", "stars", "rating", "class", "category", "sentiment", "target")
PAIR_NAMES = (
    *((f"{name}1", f"{name}2") for name in ("sentence", "question", "text")),
    *((f"{name}a", f"{name}b") for name in ("sentence", "text")),
    ("text", "textpair"),
    ("1string", "2string"),
    ("premise", "hypothesis"),
    ("text", "hypothesis"),
    ("question", "sentence"),
    ("question", "passage"),
)
USUAL_NAMES = {*TEXT_NAMES, *LABEL_NAMES, *(name for pair in PAIR_NAMES for name in pair), "context"}


def words_of(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", spaced.casefold())


def plain_name(name: str) -> str:
    return "".join(words_of(name))


def is_nameless(column: str) -> bool:
    """As trainbook, or pandas, calls a column that has no header."""
    return column.startswith(("column ", "Unnamed: "))


def word_count(text: str) -> float:
    """Chinese, Japanese and Thai have no spaces, so there a character counts for half a word."""
    return len(text.split()) + sum(each >= "\u3000" or "\u0e00" <= each < "\u0f00" for each in text[:50]) / 2


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column of that very name, or else the only one spelt like it. A number is a nameless column's."""
    columns = list(columns)
    alike = [column for column in columns if plain_name(column) in (plain_name(name), f"column{name}")]
    return name if name in columns else alike[0] if len(alike) == 1 else None
