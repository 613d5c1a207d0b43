"""The three splits, and what people call them."""

import re

SPLITS = ("train", "validation", "test")
_ALIASES = {
    "training": "train",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "testing": "test",
}


def split_name(name: str) -> str:
    return _ALIASES.get(name.lower(), name.lower())


def split_in(name: str) -> str | None:
    """The one split that a file's name mentions, as dev-v2.0 does."""
    splits = {split_name(word) for word in re.findall("[a-z]+", name.lower())} & set(SPLITS)
    return splits.pop() if len(splits) == 1 else None
