"""Audio files as what Whisper hears: one channel of 16,000 samples a second."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from trainbook.errors import TrainbookError
from trainbook.readers.class_folders import FileKind, printable

Samples = NDArray[np.float32]
RATE = 16_000
_READABLE = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".sph")
# These count as recordings too, so that each is named as unreadable and none goes missing unnoticed.
_UNSUPPORTED = (".m4a", ".mp4", ".aac", ".wma", ".webm", ".amr")
RECORDINGS = FileKind("recordings", (*_READABLE, *_UNSUPPORTED))
_LOWEST_RATE = 2000  # a header that says less is damaged, and would make hours of a short file
_BLOCK = 2**18
_LOST_BYTES = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN_SIZE = 0x7F000000  # a WAV that was written to a pipe claims at least this


class UnreadableAudio(TrainbookError):
    """`problem` completes "the clip is", as "missing" does."""

    def __init__(self, file: Path | str, problem: str) -> None:
        super().__init__(file, problem)
        self.file, self.problem = printable(str(file)), problem

    def __str__(self) -> str:
        return f"{self.file} is {self.problem}."


@dataclass(frozen=True)
class StoredAudio:
    """A stretch of a file of raw samples. Only the slice that is asked for is read."""

    file: Path
    start: int
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, part: slice) -> Samples:
        first, last, _ = part.indices(self.length)
        return np.fromfile(self.file, np.float32, last - first, offset=4 * (self.start + first))


Audio = Samples | StoredAudio


class _ForwardOnly(soundfile.SoundFile):
    """The library seeks after each block that it reads, and in an MP3 that garbles the next few frames."""

    def seekable(self) -> bool:
        return False


def read_audio(file: Path | str) -> Samples:
    """A whole recording, as the stock pipeline takes it."""
    return np.concatenate(list(_blocks(Path(file).expanduser())))


def store_audio(file: Path, store: IO[bytes]) -> StoredAudio:
    """Add a recording to the end of an open file, a block at a time, so that its length takes no memory."""
    start = store.tell()
    for block in _blocks(file):
        store.write(block.tobytes())
    store.flush()
    return StoredAudio(Path(store.name), start // 4, (store.tell() - start) // 4)


def check_header(file: Path) -> None:
    """Most faults show without decoding."""
    with _opened(file):
        pass


def _blocks(file: Path) -> Iterator[Samples]:
    with _opened(file) as sound:
        resampler, frames = soxr.ResampleStream(sound.samplerate, RATE, num_channels=1), 0
        while len(block := sound.read(_BLOCK, "float32", always_2d=True)):  # (frames, channels)
            if not np.isfinite(block).all():
                raise UnreadableAudio(file, "broken: some samples are not numbers")
            frames += len(block)
            yield resampler.resample_chunk(_one_channel(block))
        if frames < 0.9 * sound.frames:  # an MP3's header may only estimate its length
            raise UnreadableAudio(file, "cut short, or wrong about its length")
        if sound.format in ("MP3", "OGG") and os.lseek(sound.name, 0, os.SEEK_CUR) < 0.9 * file.stat().st_size:
            raise UnreadableAudio(file, "only partly readable, as when two files are joined. Convert it to FLAC")
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _one_channel(block: Samples) -> Samples:
    """The channels' mean, unless they cancel out, as when one is wired the wrong way round."""
    mean, loudness = block.mean(axis=1), np.abs(block).sum(axis=0)
    return mean if np.abs(mean).sum() >= 0.1 * loudness.mean() else block[:, loudness.argmax()].copy()


@contextmanager
def _opened(file: Path) -> Iterator[soundfile.SoundFile]:
    try:
        if not os.path.isfile(file):  # noqa: PTH113, never raises
            raise UnreadableAudio(file, "missing")
        if not file.stat().st_size:
            raise UnreadableAudio(file, "empty")
        # Given no name, the library goes by what the file holds.
        with file.open("rb") as raw, _ForwardOnly(raw.fileno(), closefd=False) as sound:
            if sound.samplerate < _LOWEST_RATE:
                raise UnreadableAudio(file, f"broken: it claims {sound.samplerate} samples a second")
            if not sound.frames:
                raise UnreadableAudio(file, "empty")
            if _is_cut_short(sound.extra_info):
                raise UnreadableAudio(file, "cut short")
            yield sound
    except soundfile.SoundFileError:
        raise UnreadableAudio(file, "broken, or not WAV, FLAC, Ogg or MP3") from None
    except OSError as error:
        raise UnreadableAudio(file, f"not readable: {error.strerror}") from None


def _is_cut_short(log: str) -> bool:
    """libsndfile reads what is left of half a WAV or Ogg file, and only its log says so."""
    if sizes := _LOST_BYTES.search(log):
        claimed, found = map(int, sizes.groups())
        return found < 0.98 * claimed and claimed < _UNKNOWN_SIZE
    return "lacks an end-of-stream bit" in log and "Junk after the last page" in log
