"""A saved Whisper in use: score it on other clips, or have it transcribe recordings as a table or as subtitles."""

import tempfile
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from trainbook.errors import TrainbookError
from trainbook.predicting import Evaluation, Predictions, Task
from trainbook.predicting.output import ROWS_SHOWN
from trainbook.predicting.tables import existing_path
from trainbook.pretrained import load_speech_processor
from trainbook.progress import Progress, say
from trainbook.readers.class_folders import files_under, printable
from trainbook.readers.rows import nothing_to_score
from trainbook.speech.audio import RATE, RECORDINGS, StoredAudio, UnreadableAudio, store_audio
from trainbook.speech.recordings import ClipLayout, decode_clips
from trainbook.speech.scores import count_errors, error_rates
from trainbook.speech.whisper import transcribe, transcribe_pieces
from trainbook.storage.files import writing_whole
from trainbook.storage.full_disk import writing

_SECONDS_AT_ONCE = 600  # of short recordings, so that they share batches
_PIECE = ["start", "end", "text"]
# A player reads these as a subtitle's styling or timing, so they become signs that only look the same.
_AS_PLAIN_TEXT = str.maketrans("<>{}\\", "\u2039\u203a()\uff3c")


class Transcriber(Task):
    @cached_property
    def processor(self) -> Any:
        return load_speech_processor(str(self.folder.model))

    def evaluate(self, data: str) -> Evaluation:
        layout = ClipLayout()
        layout.is_for_scoring = True
        new = self.rows_to_score(data, layout)
        clips = decode_clips(new.rows)
        left_out = {**new.left_out, "broken_or_silent": len(new.rows) - len(clips)}
        if not len(clips):
            raise nothing_to_score(data, left_out)
        errors = count_errors(clips.texts, transcribe(self.model, self.processor, clips))
        return Evaluation(error_rates(errors), len(clips), left_out, new.history, unit="clips")

    def predict(self, data: str) -> Predictions:
        """A recording with no speech, or that cannot be read, keeps a row with no text."""

        def rows(files: list[Path]) -> Iterator[list[Any]]:
            for file, pieces, problem in self._transcripts(files):
                for piece in pieces.round(2).to_numpy().tolist() or [[None, None, ""]]:
                    yield [printable(str(file)), *piece, problem]

        return Predictions(["file"], [*_PIECE, "problem"], rows(_recordings_in(data)))

    def write_predictions(self, data: str, out: Path | None) -> pd.DataFrame:
        """As subtitles, if `out` ends in .srt. For a folder of recordings it is a folder too."""
        if out is None or out.suffix.lower() != ".srt":
            return super().write_predictions(data, out)
        files, root, shown = _recordings_in(data), existing_path(data), list[Any]()
        if root.is_dir() and out.is_file():
            raise TrainbookError(
                f"--out {out} is a file, and a folder of recordings needs a folder. Name another."
            )
        targets = {
            file: out / file.relative_to(root).with_suffix(".srt") if root.is_dir() else out for file in files
        }
        if len(set(targets.values())) < len(files):  # as with talk.wav and talk.mp3
            targets = {file: target.with_name(f"{file.name}.srt") for file, target in targets.items()}
        for file, pieces, problem in self._transcripts(files):
            if not problem:
                targets[file].parent.mkdir(parents=True, exist_ok=True)
                with writing_whole(targets[file], keep_earlier=True) as subtitles:
                    subtitles.write(as_srt(pieces))
                shown = [*shown, *pieces.to_numpy().tolist()][:ROWS_SHOWN]
        say(f"Wrote subtitles to {out}")
        return pd.DataFrame(shown, columns=_PIECE)

    def _transcripts(self, files: list[Path]) -> Iterator[tuple[Path, pd.DataFrame, str]]:
        """Each file with its pieces, and what is wrong with it. Its samples wait on disk, and not in memory."""
        progress, done = Progress("transcribing recording", len(files), keep=False), 0
        while done < len(files):
            with tempfile.NamedTemporaryFile() as store:
                decoded: list[tuple[Path, StoredAudio, str]] = []
                while done < len(files) and store.tell() < 4 * RATE * _SECONDS_AT_ONCE:
                    try:
                        with writing("a temporary copy of a recording"):
                            decoded.append((files[done], store_audio(files[done], store), ""))
                    except UnreadableAudio as error:
                        if len(files) == 1:
                            raise TrainbookError(f"{error} Give a whole WAV, FLAC, Ogg or MP3 file.") from None
                        say(str(error))
                        decoded.append((files[done], StoredAudio(files[done], 0, 0), error.problem))
                    done += 1
                pieces = transcribe_pieces(self.model, self.processor, [audio for _, audio, _ in decoded])
            for number, (file, _, problem) in enumerate(decoded):
                yield file, pieces.loc[pieces["recording"] == number, _PIECE], problem
            progress.update(done)


def as_srt(pieces: pd.DataFrame) -> str:
    """SubRip subtitles, with a caption for each piece."""

    def clock(seconds: float) -> str:
        whole, milliseconds = divmod(round(1000 * seconds), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02},{milliseconds:03}"

    captions = []
    for number, (start, end, text) in enumerate(pieces[_PIECE].to_numpy(), start=1):
        lines = textwrap.fill(text.translate(_AS_PLAIN_TEXT), 42, break_long_words=False, break_on_hyphens=False)
        captions.append(f"{number}\n{clock(start)} --> {clock(end)}\n{lines}\n\n")
    return "".join(captions)


def _recordings_in(data: str) -> list[Path]:
    path = existing_path(data)
    if not (files := files_under(path, RECORDINGS) if path.is_dir() else [path]):
        raise TrainbookError(f"predict {data} has no recordings. Give an audio file, or a folder of them.")
    return files
