"""Which files or Hub splits a corpus consists of, and which split each belongs to."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

import datasets

from trainbook.errors import TrainbookError, first_line, unknown_name
from trainbook.progress import say
from trainbook.readers.sources import SPLITS, load_from_hub, split_in
from trainbook.readers.text_parts import Part, PythonDocs, TextColumn, TextFile

PYTHON_DOCS = "sample:python-docs"
_TABLE_FORMATS = {".jsonl": "json", ".parquet": "parquet"}
# What a folder's corpus is taken from. Dumps and `split` leave files without an ending, or with a number.
_CORPUS_ENDING = re.compile(r"|\.(txt|text|tokens|raw|\d+|jsonl|parquet)")
_NOT_CORPUS = re.compile(r"(readme|licen[cs]e|copying)(\.\w+)?", re.IGNORECASE)
_REFUSED_ENDINGS = (
    ".csv",
    ".tsv",
    ".json",
    ".xlsx",
    ".docx",
    ".pdf",
    ".zip",
    ".tar",
    ".tgz",
    ".bz2",
    ".xz",
    ".zst",
)


def find_parts(data: str | Sequence[str], config: str | None, text_column: str | None) -> dict[str, list[Part]]:
    """The parts by split. Files are all `train`, unless each is named for a split and one of them for that one."""
    if isinstance(data, str) and data.startswith("sample:"):
        if data != PYTHON_DOCS:
            raise unknown_name("sample", data, [PYTHON_DOCS])
        return {"train": [PythonDocs()]}
    if isinstance(data, str) and not _matches(data):
        splits = load_from_hub(data, config)
        return {name: [_column_of(rows, data, text_column)] for name, rows in splits.items() if name in SPLITS}
    found = [each for name in ([data] if isinstance(data, str) else data) for each in _files(name)]
    names = {path: split_in(name) for path, name in found}
    by_name = "train" in names.values() and None not in names.values()
    parts: dict[str, list[Part]] = {}
    for path, split in names.items():
        parts.setdefault(str(split) if by_name else "train", []).append(_part_of(path, text_column))
    return parts


def _matches(name: str) -> list[Path]:
    path = Path(name).expanduser()
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207


def _files(name: str) -> list[tuple[Path, str]]:
    """Each file, with its name within what was asked for."""
    if not (matches := _matches(name)):
        raise TrainbookError(f"{name} does not exist (looked for {Path(name).absolute()}). Check the path.")
    files = []
    for match in matches:
        inside = _corpus_files(match) if match.is_dir() else [match]
        files += [
            (path.resolve(), str(path.relative_to(match if match.is_dir() else match.parent))) for path in inside
        ]
    return files


def _corpus_files(folder: Path) -> list[Path]:
    def is_visible(path: Path) -> bool:
        return not any(part.startswith(".") or part == "__MACOSX" for part in path.relative_to(folder).parts)

    files = [path for path in sorted(folder.rglob("*")) if path.is_file() and is_visible(path)]
    kept = {
        path: bool(_CORPUS_ENDING.fullmatch(_ending(path))) and not _NOT_CORPUS.fullmatch(path.name)
        for path in files
    }
    if not any(kept.values()):
        raise TrainbookError(
            f"{folder} has no .txt, .jsonl or .parquet files, gzipped or not. For text with another "
            f"ending, give a pattern, such as '{folder / '**/*.md'}'."
        )
    if others := [path for path in files if not kept[path]]:
        say(f"Not taken for text: {len(others):,} of the files in {folder}, such as {others[0].name}.")
    return [path for path in files if kept[path]]


def _ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _part_of(path: Path, text_column: str | None) -> Part:
    ending = _ending(path)
    if ending in _REFUSED_ENDINGS:
        raise TrainbookError(
            f"Cannot read {path} as a corpus. Give plain text, JSON Lines or Parquet; .gz is fine."
        )
    if ending not in _TABLE_FORMATS:
        return TextFile(path)
    try:
        rows = datasets.load_dataset(_TABLE_FORMATS[ending], data_files=glob.escape(str(path)), split="train")
    except Exception as error:  # each format's parser has its own errors
        cause = first_line(error.__cause__ or error)
        raise TrainbookError(f"Cannot read {path}: {cause}. Check it, or export it again.") from error
    return _column_of(rows, str(path), text_column)


def _column_of(rows: datasets.Dataset, source: str, given: str | None) -> TextColumn:
    texts = [name for name, kind in rows.features.items() if getattr(kind, "dtype", "").endswith("string")]
    column = given or ("text" if "text" in texts or len(texts) != 1 else texts[0])
    if column not in texts:
        listed = ", ".join(map(repr, texts)) or "none"
        raise TrainbookError(f"{source} has no text column {column!r}. Set text_column to one of: {listed}.")
    return TextColumn(rows, column)
