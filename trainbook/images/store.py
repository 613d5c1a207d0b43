"""Each image is decoded once, at the model's size, into one file of raw pixels in the cache."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from PIL import Image

from trainbook.errors import TrainbookError
from trainbook.images.decoding import UnreadableImage, decode, quiet_decoders
from trainbook.images.sources import Source
from trainbook.progress import Progress
from trainbook.storage.cache import cached_folder
from trainbook.storage.files import read_json, write_json

T = TypeVar("T")
# From an RGB image of any size to 8-bit pixels of one shape: (channels, height, width).
ToPixels = Callable[[Image.Image], torch.Tensor]
# A photo is decoded this much larger than the model's input, which leaves room for a crop and a smooth resize.
DECODING_MARGIN = 1.5
_MOST_THREADS = 8  # each may hold a whole photo
_CHUNK = 64


@dataclass(frozen=True)
class PixelStore:
    """`digests` has a hash of each row's file, and `problems` the reason for each row that has no pixels."""

    path: Path
    shape: tuple[int, ...]
    digests: list[str]
    problems: dict[int, str]

    def read(self, rows: Sequence[int]) -> torch.Tensor:
        """Read and not mapped, so that the process holds no more than a batch."""
        pixels = np.empty((len(rows), *self.shape), np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for image, row in zip(pixels, rows, strict=True):
                file.seek(row * image.size)
                if file.readinto(image) != image.size:
                    raise TrainbookError(f"{self.path} was cut short while in use. Run again to remake it.")
        return torch.from_numpy(pixels)


def store_pixels(source: Source, rows: Sequence[int], to_pixels: ToPixels) -> PixelStore:
    """The store's row n is the source's `rows[n]`. It is found again by the files' contents, wherever they are."""
    quiet_decoders()
    shape, treatment = _try_out(to_pixels)
    digests, problems = [], {}
    for place, outcome in enumerate(_in_threads("reading image", lambda row: digest_of(source.read(row)), rows)):
        digests.append("" if isinstance(outcome, UnreadableImage) else outcome)
        if isinstance(outcome, UnreadableImage):
            problems[place] = outcome.reason

    def pixels_of(row: int) -> NDArray[np.uint8]:
        return to_pixels(decode(source.read(row), math.ceil(max(shape[1:]) * DECODING_MARGIN))).numpy()

    def fill(folder: Path) -> None:
        undecodable = []
        with (folder / "pixels").open("wb") as file:
            for place, outcome in enumerate(_in_threads("decoding image", pixels_of, rows)):
                if isinstance(outcome, UnreadableImage):
                    undecodable.append((place, outcome.reason))
                    outcome = np.zeros(shape, np.uint8)
                file.write(outcome.tobytes())
        write_json(folder / "problems.json", {"problems": undecodable})

    folder = cached_folder("pixels-1", [treatment, Image.__version__, digests], fill)
    return PixelStore(
        folder / "pixels", shape, digests, dict(read_json(folder / "problems.json")["problems"]) | problems
    )


def _try_out(to_pixels: ToPixels) -> tuple[tuple[int, ...], list[str]]:
    """The shape that it gives, and a signature that changes when the function is edited."""
    random = np.random.default_rng(0)
    noise = (
        Image.fromarray(random.integers(256, size=(*size, 3), dtype=np.uint8)) for size in [(90, 400), (300, 200)]
    )
    wide, tall = map(to_pixels, noise)
    if wide.shape != tall.shape or wide.dtype != torch.uint8 or wide.ndim != 3 or len(wide) not in (1, 3):
        raise TrainbookError(
            f"Two trial images came out as {tuple(wide.shape)} and {tuple(tall.shape)}, in {wide.dtype}. Each "
            "must be uint8 of one shape, with 1 or 3 channels first. Check to_pixels, or the model's processor."
        )
    return tuple(wide.shape), [digest_of(each.numpy().tobytes()) for each in (wide, tall)]


def _in_threads(title: str, work: Callable[[int], T], rows: Sequence[int]) -> Iterator[T | UnreadableImage]:
    """In order, and a chunk at a time, so that results never pile up."""

    def attempt(row: int) -> T | UnreadableImage:
        try:
            return work(row)
        except UnreadableImage as error:
            return UnreadableImage(error.reason)  # a new one, whose traceback does not keep the file in memory

    progress = Progress(title, len(rows), keep=False)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
        for start in range(0, len(rows), _CHUNK):
            yield from threads.map(attempt, rows[start : start + _CHUNK])
            progress.update(min(start + _CHUNK, len(rows)))


def digest_of(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)
