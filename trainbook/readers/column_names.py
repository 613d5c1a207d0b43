"""What people call their columns. Names are compared without their case, spacing and punctuation."""

import re
import unicodedata
from collections.abc import Iterable

TEXT_NAMES = ("text", "review", "sentence", "content", "comment", "body", "message", "tweet", "question")
LABEL_NAMES = ("label", "labels", "stars", "rating", "class", "category", "sentiment", "target")
PAIR_NAMES = (
    *((f"{name}1", f"{name}2") for name in ("sentence", "question", "text")),
    *((f"{name}a", f"{name}b") for name in ("sentence", "text")),
    ("text", "textpair"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("question", "passage"),
)
USUAL_NAMES = {*TEXT_NAMES, *LABEL_NAMES, *(name for pair in PAIR_NAMES for name in pair), "context", "answer"}


def words_of(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", spaced.casefold())


def plain_name(name: str) -> str:
    return "".join(words_of(name))


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column of that very name, or else the only one spelt like it. A number is a nameless column's."""
    columns = list(columns)
    alike = [column for column in columns if plain_name(column) in (plain_name(name), f"column{name}")]
    return name if name in columns else alike[0] if len(alike) == 1 else None
