"""Words and their ids."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trainbook.errors import TrainbookError
from trainbook.storage.files import read_json, write_json

END, UNKNOWN = "<eos>", "<unk>"
END_ID, UNKNOWN_ID = 0, 1
AT_SPACES = r"\S+"
_PUNCTUATION = r"""\s.,;:!?()\[\]{}"'*_/\\\u2010-\u2027\u3001\u3002«»¿¡।،؟"""
# A word may hold apostrophes, and a number its separators.
AT_PUNCTUATION = rf"[^{_PUNCTUATION}]+(?:(?:['\u2019_]|(?<=\d)[.,](?=\d))[^{_PUNCTUATION}]+)*|\S"


def pattern_for(text: str) -> str:
    """Text that was tokenized before, like WikiText, has a space before its commas and full stops."""
    apart, attached = (len(re.findall(rf"{before}[.,](?!\S)", text)) for before in (" ", r"\S"))
    return AT_SPACES if apart > attached else AT_PUNCTUATION


@dataclass(frozen=True)
class Vocabulary:
    """`words` by id: `<eos>`, `<unk>`, and then the commonest first. `pattern` finds the words of a line."""

    words: Sequence[str]
    pattern: str

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    def encode(self, text: str, name: str = "The text") -> list[int]:
        """The ids of a line, after the `<eos>` that comes before every line. Unknown words are refused."""
        words = re.findall(self.pattern, unicodedata.normalize("NFC", text))
        if unknown := dict.fromkeys(word for word in words if word not in self._ids):
            raise TrainbookError(
                f"{name} has words that are not in the vocabulary: {', '.join(map(repr, unknown))}. "
                f"Replace them with words that the training text uses, in the same case, or with {UNKNOWN}."
            )
        return [END_ID, *(self._ids[word] for word in words)]

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.words[index] for index in ids)

    def save_pretrained(self, folder: Path) -> None:
        write_json(folder / "vocabulary.json", {"pattern": self.pattern, "words": list(self.words)})

    @classmethod
    def from_pretrained(cls, folder: str | Path) -> "Vocabulary":
        stored = read_json(Path(folder, "vocabulary.json"))
        return cls(stored["words"], stored["pattern"])
