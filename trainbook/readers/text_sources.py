"""Which files or Hub splits a corpus consists of, and which split each belongs to."""

import glob
import os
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
from trainbook.readers.python_docs import python_docs
from trainbook.readers.sources import checksum_of
from trainbook.readers.splits import SPLITS, split_in
from trainbook.readers.tables import ENDINGS, Table, dataset_table, open_table
from trainbook.readers.tables.table import Unreadable, value_in
from trainbook.readers.text_parts import Part, Parts, TextColumn, TextFile
from trainbook.settings.reading import TableOptions, table_options
from trainbook.storage.cache import cached_folder
from trainbook.storage.text_files import encodings_of, ending, note_on

PYTHON_DOCS = "sample:python-docs"
# What is read of these when no config is given.
USUAL_CONFIGS = {"Salesforce/wikitext": "wikitext-2-v1", "wikimedia/wikipedia": "20231101.en"}
# What a folder's corpus is taken from. Dumps and `split` leave files without an ending, or with a number.
_TEXT_ENDING = re.compile(r"|\.(txt|text|tokens|raw|\d+|jsonl|parquet)")
_NOT_TEXT = re.compile(r"(readme|licen[cs]e|copying)(\.\w+)?", re.IGNORECASE)
_HIDDEN = re.compile(r"\.|__MACOSX$")
_REFUSED_ENDINGS = (".doc", ".docx", ".pdf", ".rtf", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst")


def find_parts(data: str | Sequence[str], text_column: str | None, options: TableOptions) -> Parts:
    """The parts by split. Files are all `train`, unless each is named for a split and one of them for that one."""
    if isinstance(data, str) and data.startswith("sample:"):
        if data != PYTHON_DOCS:
            raise unknown_name("sample", data, [PYTHON_DOCS])
        topics = [f"{topic}\n\n" for topic in python_docs()]
        return {"train": [TextColumn(datasets.Dataset.from_dict({"text": topics}), version="".join(topics))]}
    if isinstance(data, str) and is_data_set(data) and (Path(data).exists() or glob.escape(data) == data):
        splits = load_splits(data, options.get("config") or USUAL_CONFIGS.get(data))
        return {name: [_column_of(rows, data, text_column)] for name, rows in splits.items() if name in SPLITS}
    names = dict(each for name in ([data] if isinstance(data, str) else data) for each in _files(name))
    by_name = "train" in names.values() and None not in names.values()
    plain = [] if options.get("encoding") else [path for path in names if _is_plain_text(path, options)]
    encodings, parts = dict(zip(plain, encodings_of(plain), strict=True)), Parts()
    for note in note_on(Path(os.path.commonpath(list(names))), encodings.values()):
        say(note)
    for path, split in names.items():
        own = options | {"encoding": encodings.get(path, options.get("encoding"))}
        parts.setdefault(str(split) if by_name else "train", []).append(_part_of(path, text_column, own))
    return parts


def _files(name: str) -> Iterator[tuple[Path, str | None]]:
    """Each file, with the split that it is named for within what was asked for."""
    path = Path(name).expanduser()
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise TrainbookError(f"{name} does not exist (looked for {path.absolute()}). Check the path.")
    for match in matches:
        folder, inside = (match, _corpus_files(match)) if match.is_dir() else (match.parent, [match])
        yield from ((file.resolve(), split_in(str(file.relative_to(folder)))) for file in inside)


def _corpus_files(folder: Path) -> list[Path]:
    visible = (path for path in folder.rglob("*") if not any(map(_HIDDEN.match, path.relative_to(folder).parts)))
    files = sorted(filter(Path.is_file, visible))
    kept = [path for path in files if _TEXT_ENDING.fullmatch(ending(path)) and not _NOT_TEXT.fullmatch(path.name)]
    if not kept:
        raise TrainbookError(
            f"{folder} has no .txt, .jsonl or .parquet files, gzipped or not. For text with another "
            f"ending, give a pattern, such as '{folder / '**/*.md'}'."
        )
    if others := set(files) - set(kept):
        say(f"Not taken for text: {len(others):,} of the files in {folder}, such as {min(others).name}.")
    return kept


def _is_plain_text(path: Path, options: TableOptions) -> bool:
    if ending(path) in _REFUSED_ENDINGS:
        raise TrainbookError(f"Cannot read {path} as a corpus. Give plain text, or a table; .gz is fine.")
    return (ending(path) == ".txt" or ending(path) not in ENDINGS) and not options.get("separator")


def _part_of(path: Path, text_column: str | None, options: TableOptions) -> Part:
    if _is_plain_text(path, options):
        refuse_config(path, options.get("config"))
        return TextFile(path, options.get("encoding"), f"{checksum_of(path)} {options.get('encoding')}")

    def store(folder: Path) -> None:
        table = open_table(path, [text_column] if text_column else [], **options)
        column = choose_text(table, text_column)
        say("\n".join([*table.notes, f"The text of {path.name} is its column {column!r}."]))
        with pa.ipc.new_stream(str(folder / "text.arrow"), pa.schema({"text": pa.string()})) as writer:
            for batch in in_batches(_texts_in(table, column)):
                writer.write_batch(pa.record_batch({"text": [text for (text,) in batch]}))

    key = [checksum_of(path), ending(path), text_column, table_options(options)]
    folder = cached_folder("column-2", key, store)
    return TextColumn(datasets.Dataset.from_file(str(folder / "text.arrow")), folder.name)


def _texts_in(table: Table, column: str) -> Iterator[list[str]]:
    for place, row in table.rows(with_blank=True):  # blank rows may separate documents
        if isinstance(text := value_in(row, column), list | dict | bytes | Unreadable):
            held = text.reason if isinstance(text, Unreadable) else "no text"
            raise table.ask(f"{table.where(place)}: {column!r} holds {held}.", "Correct it, or set text_column.")
        if row or not table.is_untyped:
            yield ["" if text is None else str(text).encode(errors="replace").decode()]


def _column_of(rows: datasets.Dataset, source: str, given: str | None) -> TextColumn:
    texts = [name for name, kind in rows.features.items() if getattr(kind, "dtype", "").endswith("string")]
    if (column := given or "text") not in texts and texts:
        column = choose_text(dataset_table(source, rows.select_columns(texts)), given)
    if column not in texts:
        raise TrainbookError(f"{source} has no column of text named {column!r}. Choose other data or text_column.")
    checksums = [checksum_of(Path(file["filename"])) for file in rows.cache_files]
    return TextColumn(rows.select_columns(column), f"{column} {checksums}")
