"""The ways in which people list their clips and transcripts, each as tables by split."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trainbook.errors import TrainbookError
from trainbook.progress import say
from trainbook.readers.class_folders import entries, files_under
from trainbook.readers.listed_files import split_named
from trainbook.readers.splits import SPLITS, split_in
from trainbook.readers.tables import ENDINGS, Table, open_table
from trainbook.readers.tables.table import Rows
from trainbook.settings.reading import TableOptions
from trainbook.speech.audio import RECORDINGS
from trainbook.storage.limits import LONGEST_ROW
from trainbook.storage.text_files import Watch, encodings_of, ending, note_on, read_text

_TRANSCRIPTS = (".txt", ".lab")
_MAIN_TABLES = ("metadata", "validated")  # a small release of Common Voice has no train.tsv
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
    if named["train"] or (named["test"] and not main and len(files) == 1):
        return {split: opened(files) for split, files in named.items() if files}
    if len(main) == 1:
        return {"train": opened(main)}

    by_split: dict[str, list[Table]] = {}
    for split, inner in ((split_named(inner.name), inner) for inner in folders):
        if split and (not files or _table_files(inner)):
            tables = tables_by_split(inner, options, names).values()
            by_split.setdefault(split, []).extend(table for each in tables for table in each)
    if by_split:
        if others := [inner.name for inner in folders if not split_named(inner.name)]:
            say(f"Leaving unread the folders that are named for no split: {', '.join(others[:10])}.")
        return {split: by_split[split] for split in SPLITS if split in by_split}
    if not files and len(folders) == 1 and _table_files(folders[0]):  # as an archive unpacks
        return tables_by_split(folders[0], options, names)

    clips = files_under(folder, RECORDINGS)
    if beside := _transcripts_beside(folder, clips, options.get("encoding")):
        return {"train": [beside]}
    if len(files) == 1 or (files and all(ending(file) == ".parquet" for file in files)):
        return {"train": opened(files)}
    if files:
        listed = ", ".join(file.name for file in files[:10])
        raise TrainbookError(
            f"data {folder} has several tables: {listed}. Set data to the one of the transcripts."
        )
    raise TrainbookError(f"data {folder} has no {'transcripts' if clips else 'recordings'}. {_LAYOUTS}")


def divided_by_folder(table: Table, audio_column: str) -> dict[str, list[Table]]:
    """One table may list the clips of a train and of a test folder."""

    def split_of(clip: object) -> str | None:
        *folders, _ = str(clip).replace("\\", "/").split("/")
        return next(filter(None, map(split_named, folders[::-1])), None) if isinstance(clip, str) else None

    def part(split: str) -> Table:
        def stream(watch: Watch) -> Rows:
            rows = table.stream(watch)
            return ((place, row) for place, row in rows if (split_of(row.get(audio_column)) or "train") == split)

        return replace(table, stream=stream)

    parts = {split: part(split) for split in SPLITS}
    return {split: [each] for split, each in parts.items() if each.opening} if parts["train"].opening else {}


def _table_files(folder: Path) -> list[Path]:
    files = [entry for entry in entries(folder) if entry.is_file()]
    clips = {file.stem.lower() for file in files if ending(file) in RECORDINGS.endings}
    tables = [file for file in files if ending(file) in ENDINGS and file.stem.lower() not in {*clips, *_NO_TABLES}]
    return [file for file in tables if ending(file) != ".txt"] or tables


def _transcripts_beside(folder: Path, clips: list[Path], encoding: str | None) -> Table | None:
    """A row for each clip, if most of them have a transcript of the same name."""
    texts = {
        (file.parent, file.stem.lower()): file
        for parent in {clip.parent for clip in clips}
        for file in entries(parent)
        if ending(file) in _TRANSCRIPTS
    }
    found = [texts.get((c.parent, c.stem.lower())) or texts.get((c.parent, c.name.lower())) for c in clips]
    files = [file for file in found if file]
    if 2 * len(files) <= len(clips):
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
