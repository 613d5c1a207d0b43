"""The corpus as token ids on disk: tokenized once, on all cores, and mapped into memory by each worker."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer
from transformers import PreTrainedTokenizerBase

from trainbook.errors import TrainbookError
from trainbook.progress import say
from trainbook.readers import Corpus
from trainbook.readers.documents import Passage
from trainbook.storage.cache import cached_folder

# The largest unit that a token starts. Each implies those before it.
PIECE, WORD, SENTENCE, LINE, DOCUMENT = range(5)
SENTENCE_ENDS = set(".!?…。！？؟।")  # noqa: RUF001
_CHUNK_CHARACTERS = 500_000


def mapped(path: Path, dtype: Any) -> NDArray[Any]:
    return np.asarray(np.memmap(path, dtype, mode="r"))  # a plain array is quicker to slice


@dataclass
class Tokens:
    """One split. `starts` says of each of `ids` which unit it starts, and `counts` is by id."""

    stem: Path
    id_type: str

    @cached_property
    def ids(self) -> NDArray[np.integer]:
        return mapped(self.stem.with_suffix(".ids"), self.id_type)

    @cached_property
    def starts(self) -> NDArray[np.uint8]:
        return mapped(self.stem.with_suffix(".starts"), np.uint8)

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        return np.load(self.stem.with_suffix(".npy"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokens, (self.stem, self.id_type)  # another process maps the files for itself


def tokenize_corpus(corpus: Corpus, tokenizer: PreTrainedTokenizerBase) -> dict[str, Tokens]:
    """The tokens of each split, from the cache if this text has met this tokenizer before."""
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_truncation()
    backend.no_padding()
    kinds = _TokenKinds(tokenizer)
    key = [
        corpus.fingerprint,
        xxhash.xxh3_64_hexdigest(corpus.copies.tobytes()),
        xxhash.xxh3_128_hexdigest(backend.to_str().encode()),
        sorted(tokenizer.all_special_ids),
    ]
    folder = cached_folder("tokens-1", key, lambda draft: _write_tokens(corpus, backend, kinds, draft))
    splits = {
        split: Tokens(folder / split, kinds.id_type) for split, size in corpus.sizes.items() if size["lines"]
    }
    for split, tokens in splits.items():
        total, unknown = tokens.counts.sum(), tokens.counts[tokenizer.unk_token_id]
        if total == unknown:
            raise TrainbookError(
                f"The tokenizer knows no word in the {split} text. Check it, or choose a model of its language."
            )
        say(f"{split.capitalize()}: {total:,} tokens, {unknown / total:.2%} of them unknown.")
    return splits


class _TokenKinds:
    """Tables by token id."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        pieces = [piece or " " for piece in tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))]
        self.id_type = "uint16" if len(pieces) <= 2**16 else "uint32"
        # A "[SEP]" in the text is no separator.
        self.as_text = np.arange(len(pieces), dtype=self.id_type)
        self.as_text[tokenizer.all_special_ids] = tokenizer.unk_token_id
        self.starts = np.array([PIECE if piece.startswith("##") else WORD for piece in pieces], np.uint8)
        self.ends_sentence = np.array([piece in SENTENCE_ENDS for piece in pieces])
        is_cased = any(piece[0].isupper() for piece in pieces)
        self.opens_sentence = np.array([p[0].isalpha() and not (is_cased and p[0].islower()) for p in pieces])


class _SplitWriter:
    def __init__(self, stem: Path, kinds: _TokenKinds) -> None:
        self.stem, self.kinds = stem, kinds
        self.counts = np.zeros(len(kinds.starts), np.int64)
        self.document_is_due = True  # a document's first lines may hold no token

    def write(self, lines: list[Encoding], first_lines: list[int]) -> None:
        ids = self.kinds.as_text[np.fromiter(chain.from_iterable(line.ids for line in lines), np.int64)]
        offsets = np.cumsum([0, *map(len, lines)])
        starts = np.append(self.kinds.starts[ids], np.uint8(LINE))  # with a place for what starts after the end
        starts[1:-1][self.kinds.ends_sentence[ids[:-1]] & self.kinds.opens_sentence[ids[1:]]] = SENTENCE
        starts[offsets] = LINE
        starts[offsets[first_lines + [0] * self.document_is_due]] = DOCUMENT
        self.document_is_due = bool(starts[-1] == DOCUMENT)
        self.counts += np.bincount(ids, minlength=len(self.counts))
        for suffix, values in ((".ids", ids), (".starts", starts[:-1])):
            with self.stem.with_suffix(suffix).open("ab") as file:
                file.write(values.tobytes())


def _write_tokens(corpus: Corpus, backend: Tokenizer, kinds: _TokenKinds, folder: Path) -> None:
    writers = {split: _SplitWriter(folder / split, kinds) for split in corpus.sizes}
    # One chunk is written while the tokenizer's own threads work on the next.
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: None)
        for split, lines, first_lines in _chunks(corpus.passages("tokenizing")):
            encodings = backend.encode_batch_fast(lines, add_special_tokens=False)
            writing.result()
            writing = pool.submit(writers[split].write, encodings, first_lines)
        writing.result()
    for writer in writers.values():
        np.save(writer.stem.with_suffix(".npy"), writer.counts)


def _chunks(passages: Iterator[tuple[str, Passage]]) -> Iterator[tuple[str, list[str], list[int]]]:
    """A split's name, some of its lines, and which of those open a document."""
    held: dict[str, tuple[list[str], list[int]]] = {}
    characters = 0
    for split, (text, opens_document) in passages:
        lines, first_lines = held.setdefault(split, ([], []))
        first_lines += [len(lines)] * opens_document
        lines += text.split("\n")
        characters += len(text)
        if characters >= _CHUNK_CHARACTERS:
            yield from ((name, *chunk) for name, chunk in held.items())
            held, characters = {}, 0
    yield from ((name, *chunk) for name, chunk in held.items())
