"""Writes that a kill or a full disk cannot leave half done, and checksums to tell if anything else did."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import xxhash

from trainbook.storage.full_disk import writing

# Of run.json, results.json, predictions.json, published.json, a checkpoint's manifest and a job's arguments.
FORMAT_VERSION = 5


@contextmanager
def writing_whole(path: Path, encoding: str | None = "utf-8", keep_earlier: bool = False) -> Iterator[IO[Any]]:
    """With no `encoding` the file takes bytes. `keep_earlier` gives a file that is there a numbered name."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        with writing(path):
            with draft.open("w", encoding=encoding, newline="") if encoding else draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if keep_earlier and path.exists():
                names = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(1))
                earlier = path.rename(next(name for name in names if not name.exists()))
                print(f"The earlier {path.name} is now {earlier}")
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    with writing_whole(path) as file:
        file.write(text)


def append_whole(path: Path, text: str) -> None:
    size = path.stat().st_size if path.exists() else 0
    with writing(path):
        try:
            with path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError:
            os.truncate(path, size)
            raise


def write_json(path: Path, content: dict[str, Any], keep_earlier: bool = False) -> None:
    versioned = {"format_version": FORMAT_VERSION, **content}
    with writing_whole(path, keep_earlier=keep_earlier) as file:
        file.write(json.dumps(versioned, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))


def matches_listing(listing: Path) -> bool:
    """Whether the files beside this JSON file have the checksums that it lists under `files`."""
    try:
        return all(checksum(listing.parent / name) == value for name, value in read_json(listing)["files"].items())
    except (FileNotFoundError, ValueError, KeyError):
        return False


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
