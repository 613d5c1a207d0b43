"""From `data` to clips with their transcripts: checked, split, and decoded once into the cache."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import datasets
import numpy as np
import pandas as pd
import soundfile
import xxhash
from numpy.typing import ArrayLike, NDArray

from trainbook.errors import TrainbookError
from trainbook.history import History, history_of
from trainbook.progress import Progress, say
from trainbook.readers import Field, Layout, SkipRow, as_text, read_rows
from trainbook.readers.checked_rows import CheckedRows, Example, Report
from trainbook.readers.columns import holds_prose
from trainbook.readers.hub import is_data_set
from trainbook.readers.layout import Columns, hash_of
from trainbook.readers.listed_files import ListedFiles, split_named
from trainbook.readers.sources import Source, checksum_of, sample_folder
from trainbook.readers.tables import Table, open_table
from trainbook.readers.tables.table import Row, is_blank, value_in
from trainbook.settings.reading import MOST_SKIPPED_SHARE, RowOptions, TableOptions, are_too_many
from trainbook.speech.audio import RATE, RECORDINGS, StoredAudio, UnreadableAudio, check_header, store_audio
from trainbook.speech.listings import divided, tables_by_split
from trainbook.speech.scores import words_in
from trainbook.storage.cache import cached_folder
from trainbook.storage.code_version import version_of_code
from trainbook.storage.files import read_json, write_json, writing_whole

_CLIPS = ["file_name", "path", "file", "audio_path", "audio_file", "audio_filepath", "wav_filename", "wav", "clip"]
_TEXTS = ["transcription", "sentence", "transcript"]
_SPEAKERS = ["speaker_id", "client_id", "speaker_name"]
_CONTROL_TOKEN = re.compile(r"<\|[^|\s]+\|>")
_MOST_NAMED = 20
_LARGEST_SPARED_SHARE, _FEWEST_SPARE_SPEAKERS = 0.2, 4


@dataclass(frozen=True)
class Clips:
    """`clips[n]` has a clip's `audio`, `text` and `file`. The samples stay on disk until they are asked for."""

    table: pd.DataFrame  # each clip's file, text and speaker, and its start and length in the store
    store: Path

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> Row:
        file, text = self.table["file"].iat[index], self.table["text"].iat[index]
        return {"audio": self.stored(index)[:], "text": text, "file": file}

    @property
    def seconds(self) -> NDArray[np.float64]:
        return self.table["length"].to_numpy() / RATE

    @property
    def texts(self) -> list[str]:
        return self.table["text"].tolist()

    def stored(self, index: int) -> StoredAudio:
        return StoredAudio(self.store, int(self.table["start"].iat[index]), int(self.table["length"].iat[index]))

    def select(self, chosen: ArrayLike) -> "Clips":
        """By their numbers, or by a flag for each clip."""
        return replace(self, table=self.table.iloc[np.asarray(chosen)].reset_index(drop=True))


@dataclass(frozen=True)
class Recordings:
    """`splits` has train, validation and test, and `rows` counts them and the clips that are in none."""

    splits: dict[str, Clips]
    rows: dict[str, int]
    fingerprint: str
    history: History


class ClipLayout(Layout):
    noun = "recording"
    is_for_scoring = False  # a test split alone is then enough

    def __init__(self, audio: str | None = None, text: str | None = None, speaker: str | None = None) -> None:
        super().__init__([
            Field("audio", _CLIPS, column=audio, holds=Path),
            Field("text", _TEXTS, column=text, role="target", convert=_as_transcript),
            Field("speaker", _SPEAKERS, column=speaker, role="extra", required=False, keeps_together=True),
        ])  # fmt: skip
        self._listed: dict[Path, ListedFiles] = {}
        self._unreadable: list[str] = []

    def history(self, model: str | None) -> History:
        return history_of(model, "recordings")

    def source(self, data: str, options: TableOptions, names: Sequence[str]) -> Source:
        if is_data_set(data):
            return super().source(data, options, names)
        path = sample_folder(data) if data.startswith("sample:") else Path(data).expanduser()
        if path.suffix.lower() in RECORDINGS.endings:
            raise TrainbookError(f"data {data} is one recording. Give a folder of clips with their transcripts.")
        if path.is_dir():
            tables = tables_by_split(path, options, names)
        else:
            tables = {"train": [open_table(path, names, **options)]}
        if list(tables) == ["train"] and len(tables["train"]) == 1:
            (table,) = tables["train"]
            column = self.choose_columns(table, ())["audio"]
            tables = divided(table, lambda row: self._named_file(value_in(row, column), table))
        if "train" not in tables and not self.is_for_scoring:
            raise TrainbookError(
                f"data {data} has clips for {' and '.join(tables)}, and none for train. Put the training clips "
                "in a folder or a table called train."
            )
        tables = tables if "train" in tables else {"train": [table for each in tables.values() for table in each]}
        return Source(str(path.absolute()), lambda: tables)

    def choose_columns(self, table: Table, trained_on: Sequence[str]) -> Columns:
        """A clip is known again by its bytes, whichever column names it."""
        return super().choose_columns(table, ())

    def examples(self, split: str, tables: list[Table], columns: Columns, report: Report) -> Iterator[Example]:
        for table in tables:  # each split's folder may have a layout of its own
            yield from super().examples(split, [table], self._own(table, columns), report)
        for line in self._unreadable[:_MOST_NAMED]:
            report.tell(line)

    def checked_values(self, record: Row, columns: Columns, table: Table, place: int | str) -> Row:
        if is_blank(clip := value_in(record, columns["audio"])):
            raise SkipRow("no clip")
        file = self._file_of(clip, table)
        try:
            check_header(file)
        except UnreadableAudio as error:
            self._unreadable.append(f"  {error} It is listed in {table.where(place)}.")
            raise SkipRow("an unreadable clip") from None
        return super().checked_values(record | {columns["audio"]: file}, columns, table, place)

    def marks(self, row: Row) -> dict[str, Any]:
        speaker = hash_of(row["speaker"].casefold()) if row["speaker"] else 0
        recording, words = checksum_of(Path(row["audio"])), " ".join(words_in(row["text"]))
        return {"hash": hash_of(recording), "label": "", "group": speaker, "words": hash_of(words)}

    def check_new(self, data: str, rows: CheckedRows) -> None:
        """Such rows are usually stretches of one recording, and each has only some of its words."""
        if len(rows.index):
            is_disputed = rows.index.groupby("hash")["words"].transform("nunique") > 1
            rows.skip("other words than another row for the same recording", is_disputed)
            if is_disputed.any():
                rows.report.tell(
                    "Start and end times are not read: cut a long recording into a file for each row."
                )

    def check_all(self, data: str, rows: CheckedRows) -> None:
        self.check_new(data, rows)
        super().check_all(data, rows)

    def groups(self, index: pd.DataFrame) -> pd.Series | None:
        """Speakers stay apart if enough small ones can be spared. The large ones then all stay in train."""
        if (speakers := super().groups(index)) is None:
            return None
        is_small = speakers.map(speakers.value_counts(normalize=True)) <= _LARGEST_SPARED_SHARE
        sizes = speakers[is_small].value_counts()
        # The largest of them is not counted, since it alone could make up the share.
        if len(sizes) < _FEWEST_SPARE_SPEAKERS or sizes.iloc[1:].sum() < _LARGEST_SPARED_SHARE * len(speakers):
            return None
        return speakers.where(is_small, 0)

    def check_splits(self, rows: CheckedRows, splits: Any) -> None:
        speakers = splits["test"]["group"]
        if shared := int((speakers.isin(splits["train"]["group"]) & (speakers != 0)).sum()):
            rows.report.tell(
                f"Test clips whose speaker is in train too: {shared:,}. Expect more errors on new voices."
            )

    def _own(self, table: Table, columns: Columns) -> Columns:
        try:
            return self.choose_columns(table, ())
        except TrainbookError:
            if any(holds_prose(table, name) for name in table.columns if name != table.find(columns["audio"])):
                raise
            return columns  # a held-out split may keep its transcripts secret

    def _named_file(self, clip: Any, table: Table) -> Path | None:
        """None where the table holds the clip itself, or has a fault that reading its row will name."""
        with suppress(ValueError):
            if isinstance(clip, str | int | float) and not is_blank(clip):
                return self._file_of(clip, table)
        return None

    def _file_of(self, clip: Any, table: Table) -> Path:
        if isinstance(clip, dict):
            if clip.get("bytes") or clip.get("array"):
                return _unpacked(clip)
            clip = clip.get("path") or ""
        if isinstance(clip, Path | bytes):
            return clip if isinstance(clip, Path) else _unpacked({"bytes": clip})
        name, source = str(clip).strip(), Path(table.source).absolute()
        folder = source.parent
        for file in (folder / name, folder / "clips" / name):  # the second is Common Voice's
            if os.path.isfile(file):  # noqa: PTH113, never raises
                return file
        if not source.is_file():
            return Path(name).absolute()
        if folder not in self._listed:
            self._listed[folder] = ListedFiles(folder, RECORDINGS)
        found = self._listed[folder].named(name, folder, split_named(source.name))
        if len(found) > 1:
            raise ValueError(
                f"{name!r} may be {found[0]} or {found[1]}. Give its whole path from the table's folder."
            )
        return found[0] if found else folder / name


def read_recordings(
    data: str,
    *,
    seed: int,
    model: str | None = None,
    config: str | None = None,
    audio_column: str | None = None,
    text_column: str | None = None,
    speaker_column: str | None = None,
    max_train_examples: int | str = "all",
    max_eval_examples: int | str = "all",
    **options: Unpack[RowOptions],
) -> Recordings:
    """`read_rows` for speech. Only the clips that fall within the limits are decoded."""
    layout = ClipLayout(audio_column, text_column, speaker_column)
    limits: Any = {"max_train_examples": max_train_examples, "max_eval_examples": max_eval_examples}
    read = read_rows(data, layout, seed=seed, model=model, config=config, **limits, **options)
    splits, rows = {name: decode_clips(split) for name, split in read.splits.items()}, dict(read.rows)
    for name, clips in splits.items():
        lost = rows[name] - len(clips)
        if not len(clips) or are_too_many(lost, rows[name], options.get("max_skipped_share", MOST_SKIPPED_SHARE)):
            raise TrainbookError(
                f"{lost:,} of the {rows[name]:,} {name} clips of {data} cannot be used, as listed above. "
                "Replace them, or raise max_skipped_share to go without them."
            )
        rows[name], rows["skipped"] = len(clips), rows["skipped"] + lost
    say(
        "Minutes of audio: " + ", ".join(f"{c.seconds.sum() / 60:,.1f} {name}" for name, c in splits.items()) + "."
    )
    return Recordings(splits, rows, read.fingerprint, read.history.learning_only_in_steps())


def decode_clips(rows: datasets.Dataset) -> Clips:
    """Those that turn out to be broken or silent are named, and left out."""
    table = pd.DataFrame(rows[:]).rename(columns={"audio": "file"})
    files = list(map(Path, table["file"]))

    def fill(folder: Path) -> None:
        progress, found = Progress("decoding clip", len(files), keep=False), []
        with (folder / "samples").open("wb") as store:
            for done, file in enumerate(files, start=1):
                try:
                    audio = store_audio(file, store)
                    has_sound = any(audio[start : start + RATE].any() for start in range(0, len(audio), RATE))
                    found.append([audio.start, audio.length, "" if has_sound else "silent"])
                except UnreadableAudio as error:
                    found.append([0, 0, error.problem])
                progress.update(done)
        write_json(folder / "clips.json", {"clips": found})

    folder = cached_folder("audio", [version_of_code(store_audio), *map(checksum_of, files)], fill)
    found = pd.DataFrame(read_json(folder / "clips.json")["clips"], columns=["start", "length", "problem"])
    clips, is_usable = Clips(table.join(found), folder / "samples"), found["problem"] == ""
    for file, problem in clips.table.loc[~is_usable, ["file", "problem"]].to_numpy()[:_MOST_NAMED]:
        say(f"Skipping a clip: {UnreadableAudio(file, problem)}")
    return clips.select(is_usable)


def _as_transcript(value: Any) -> str:
    text = " ".join(as_text(value).split())
    if _CONTROL_TOKEN.search(text):
        raise SkipRow("one of Whisper's own markers in the transcript")
    if not words_in(text):
        raise SkipRow("no words in the transcript")
    return text


def _unpacked(clip: Row) -> Path:
    """A Hub data set holds each clip's file, or else its samples. It becomes a file in the cache."""
    if not (content := clip.get("bytes")):
        soundfile.write(
            buffer := io.BytesIO(), np.array(clip["array"]), clip["sampling_rate"], "PCM_24", format="WAV"
        )
        content = buffer.getvalue()
    file = Path(datasets.config.HF_DATASETS_CACHE, "trainbook", "clips", xxhash.xxh3_128_hexdigest(content))
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with writing_whole(file, encoding=None) as draft:
            draft.write(content)
    return file
