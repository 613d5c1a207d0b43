"""Writes that a kill or a full disk cannot leave half done, and checksums to tell if anything else did."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import xxhash

# Of run.json, results.json, predictions.json, published.json, a checkpoint's manifest and a job's arguments.
FORMAT_VERSION = 1


@contextmanager
def writing_whole(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("w", encoding=encoding, newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    with writing_whole(path) as file:
        file.write(text)


def write_json(path: Path, content: dict[str, Any]) -> None:
    versioned = {"format_version": FORMAT_VERSION, **content}
    write_whole(path, json.dumps(versioned, indent=2, ensure_ascii=False) + "\n")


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
