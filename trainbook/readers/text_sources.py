"""Which files or Hub splits a corpus consists of, and which split each belongs to."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import datasets
import pyarrow as pa

from trainbook.errors import TrainbookError, unknown_name
from trainbook.progress import say
from trainbook.readers.checked_rows import in_batches
from trainbook.readers.columns import choose_text
from trainbook.readers.hub import is_data_set, load_splits, refuse_config
from trainbook.readers.sources import checksum_of
from trainbook.readers.splits import SPLITS, split_in
from trainbook.readers.tables import ENDINGS, Table, dataset_table, open_table
from trainbook.readers.text_parts import Part, PythonDocs, TextColumn, TextFile
from trainbook.storage.cache import cached_folder
from trainbook.storage.text_files import ending

PYTHON_DOCS = "sample:python-docs"
# What is read of these when no config is given.
USUAL_CONFIGS = {"Salesforce/wikitext": "wikitext-2-v1", "wikimedia/wikipedia": "20231101.en"}
# What a folder's corpus is taken from. Dumps and `split` leave files without an ending, or with a number.
_CORPUS_ENDING = re.compile(r"|\.(txt|text|tokens|raw|\d+|jsonl|parquet)")
_NOT_CORPUS = re.compile(r"(readme|licen[cs]e|copying)(\.\w+)?", re.IGNORECASE)
_REFUSED_ENDINGS = (".xls", ".doc", ".docx", ".pdf", ".rtf", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst")


def find_parts(data: str | Sequence[str], config: str | None, text_column: str | None) -> dict[str, list[Part]]:
    """The parts by split. Files are all `train`, unless each is named for a split and one of them for that one."""
    if isinstance(data, str) and data.startswith("sample:"):
        if data != PYTHON_DOCS:
            raise unknown_name("sample", data, [PYTHON_DOCS])
        return {"train": [PythonDocs()]}
    if isinstance(data, str) and is_data_set(data) and (Path(data).expanduser().exists() or not _matches(data)):
        splits = load_splits(data, config or USUAL_CONFIGS.get(data))
        return {name: [_column_of(rows, data, text_column)] for name, rows in splits.items() if name in SPLITS}
    found = [each for name in ([data] if isinstance(data, str) else data) for each in _files(name)]
    names = {path: split_in(name) for path, name in found}
    by_name = "train" in names.values() and None not in names.values()
    parts: dict[str, list[Part]] = {}
    for path, split in names.items():
        parts.setdefault(str(split) if by_name else "train", []).append(_part_of(path, config, text_column))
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
        path: bool(_CORPUS_ENDING.fullmatch(ending(path))) and not _NOT_CORPUS.fullmatch(path.name)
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


def _part_of(path: Path, sheet: str | None, text_column: str | None) -> Part:
    if ending(path) in _REFUSED_ENDINGS:
        raise TrainbookError(f"Cannot read {path} as a corpus. Give plain text, or a table; .gz is fine.")
    if ending(path) == ".txt" or ending(path) not in ENDINGS:
        refuse_config(path, sheet)
        return TextFile(path)

    def store(folder: Path) -> None:
        table = open_table(path, [text_column] if text_column else [], config=sheet)
        column = choose_text(table, text_column)
        say("\n".join([*table.notes, f"The text of {path.name} is its column {column!r}."]))
        schema = pa.schema([("text", pa.string())])
        with pa.ipc.new_stream(str(folder / "text.arrow"), schema) as writer:
            for batch in in_batches(_texts_in(table, column)):
                writer.write_batch(pa.record_batch([[text for (text,) in batch]], schema=schema))

    folder = cached_folder("column-1", [checksum_of(path), ending(path), sheet, text_column], store)
    return TextColumn(datasets.Dataset.from_file(str(folder / "text.arrow")), "text")


def _texts_in(table: Table, column: str) -> Iterator[list[str]]:
    for place, row in table.rows(with_blank=True):  # blank rows may separate documents
        if table.is_untyped and not row:
            continue
        if isinstance(text := row.get(column), list | dict | bytes):
            raise TrainbookError(f"{table.where(place)}: {column!r} is not text. Set text_column to one that is.")
        yield ["" if text is None else str(text).encode(errors="replace").decode()]


def _column_of(rows: datasets.Dataset, source: str, given: str | None) -> TextColumn:
    texts = [name for name, kind in rows.features.items() if getattr(kind, "dtype", "").endswith("string")]
    if not texts:
        raise TrainbookError(f"{source} has no column of text. Choose other data.")
    if given is None and "text" in texts:
        return TextColumn(rows, "text")
    return TextColumn(rows, choose_text(dataset_table(source, rows.select_columns(texts)), given))
