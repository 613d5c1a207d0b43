"""Words and their ids."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainbook.errors import TrainbookError
from trainbook.storage.files import read_json, write_json

Ids = NDArray[np.int32]
END, UNKNOWN = "<eos>", "<unk>"
END_ID, UNKNOWN_ID = 0, 1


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
