"""The ways in which people list their clips and transcripts, each as tables by split."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from trainbook.errors import TrainbookError
from trainbook.progress import say
from trainbook.readers.class_folders import entries, files_under
from trainbook.readers.listed_files import split_named
from trainbook.readers.splits import SPLITS, split_in
from trainbook.readers.tables import ENDINGS, Table, open_table
from trainbook.readers.tables.table import Row, Rows
from trainbook.settings.reading import TableOptions
from trainbook.speech.audio import RECORDINGS
from trainbook.storage.limits import LONGEST_ROW
from trainbook.storage.text_files import Watch, encodings_of, ending, note_on, read_text

_TRANSCRIPTS = (".txt", ".lab")
_MAIN_TABLES = ("metadata", "validated")  # a small release of Common Voice has no train.tsv
_SPLIT_COLUMNS = ("split", "subset", "set")
_NO_TABLES = ("readme", "license", "licence")
_LAYOUTS = (
    "Give a folder of recordings with a metadata.csv that has the columns file_name and transcription, or with a "
    ".txt file beside each recording. It may be divided into train, validation and test folders."
)


def tables_by_split(folder: Path, options: TableOptions, names: Sequence[str]) -> dict[str, list[Table]]:
    def opened(files: list[Path]) -> list[Table]:
        return [open_table(file, names, **options) for file in files]

    files, folders = _table_files(folder), [entry for entry in entries(folder) if entry.is_dir()]
    named = {split: [file for file in files if split_in(file.name) == split] for split in SPLITS}
    main = [file for file in files if file.name.lower().partition(".")[0] in _MAIN_TABLES]
    if len(main) == 1 and not named["train"]:
        is_whole = main[0].name.lower().startswith("validated")  # it holds the other tables' rows too
        named = {"train": main} if is_whole else named | {"train": main}
    if named["train"] or (named["test"] and len(files) == 1):
        return {split: opened(files) for split, files in named.items() if files}

    by_split: dict[str, list[Table]] = {}
    has_table = any(ending(file) != ".txt" for file in files)
    for split, inner in ((split_named(inner.name), inner) for inner in folders):
        if split and (not has_table or _table_files(inner)):
            tables = tables_by_split(inner, options, names).values()
            by_split.setdefault(split, []).extend(table for each in tables for table in each)
    if by_split:
        if others := [inner.name for inner in folders if not split_named(inner.name)]:
            say(f"Leaving unread the folders that are named for no split: {', '.join(others[:10])}.")
        return {split: by_split[split] for split in SPLITS if split in by_split}
    if not files and len(folders) == 1 and _table_files(folders[0]):  # as an archive unpacks
        return tables_by_split(folders[0], options, names)

    clips = files_under(folder, RECORDINGS)
    if beside := _transcripts_beside(folder, clips, 0.5 if files else 0, options.get("encoding")):
        return {"train": [beside]}
    if len(files) == 1 or (files and all(ending(file) == ".parquet" for file in files)):
        return {"train": opened(files)}
    if files:
        listed = ", ".join(file.name for file in files[:10])
        raise TrainbookError(
            f"data {folder} has several tables: {listed}. Set data to the one of the transcripts."
        )
    raise TrainbookError(f"data {folder} has no {'transcripts' if clips else 'recordings'}. {_LAYOUTS}")


def divided(table: Table, file_of: Callable[[Row], Path | None]) -> dict[str, list[Table]]:
    """One table may list several splits, which a column names, or else the folders that its clips lie in."""
    column = next(filter(None, map(table.find, _SPLIT_COLUMNS)), None)
    root = Path(table.source).absolute().parent

    def split_of(row: Row) -> str:
        if column and (split := split_named(str(row.get(column)))):
            return split
        file = file_of(row)
        folders = file.relative_to(root).parts[:-1] if file and file.is_relative_to(root) else ()
        return next(filter(None, map(split_named, folders)), "train")

    def part(split: str) -> Table:
        def stream(watch: Watch) -> Rows:
            return ((place, row) for place, row in table.stream(watch) if split_of(row) == split)

        return replace(table, stream=stream)

    found = {split_of(row) for _, row in table.rows("listing")}
    return {"train": [table]} if found == {"train"} else {each: [part(each)] for each in SPLITS if each in found}


def _table_files(folder: Path) -> list[Path]:
    files = [entry for entry in entries(folder) if entry.is_file()]
    clips = {file.stem.lower() for file in files if ending(file) in RECORDINGS.endings}
    tables = [file for file in files if ending(file) in ENDINGS and file.stem.lower() not in {*clips, *_NO_TABLES}]
    return [file for file in tables if ending(file) != ".txt"] or tables


def _transcripts_beside(folder: Path, clips: list[Path], share: float, encoding: str | None) -> Table | None:
    """A row for each clip, if more than this share of them have a transcript of the same name."""
    texts = {
        (file.parent, file.stem.lower()): file
        for parent in {clip.parent for clip in clips}
        for file in entries(parent)
        if ending(file) in _TRANSCRIPTS
    }
    found = [texts.get((c.parent, c.stem.lower())) or texts.get((c.parent, c.name.lower())) for c in clips]
    files = [file for file in found if file]
    if len(files) <= share * len(clips):
        return None
    encodings = dict(zip(files, [encoding] * len(files) if encoding else encodings_of(files), strict=True))

    def stream(watch: Watch) -> Rows:
        for done, (clip, file) in enumerate(zip(clips, found, strict=True)):
            watch(done / len(clips))
            text = file and read_text(file, LONGEST_ROW, "Give one clip's words.", encodings[file])
            yield str(clip.relative_to(folder)), {"audio": clip.absolute(), "text": text}

    return Table(
        str(folder), stream, unit="file", notes=note_on(folder, [] if encoding else [*encodings.values()])
    )
