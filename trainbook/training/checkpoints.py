"""Checkpoints count only once they are whole: a manifest, written last, lists each file's checksum."""

import os
import re
from pathlib import Path
from typing import Any

from trainbook.storage.files import checksum, matches_listing, write_json
from trainbook.storage.run_folder import MANIFEST


def path_for(run_dir: Path, step: int) -> Path:
    return run_dir / f"checkpoint-{step}"


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def list_all(run_dir: Path) -> list[Path]:
    """Oldest first, whole or not."""
    return sorted((path for path in run_dir.iterdir() if re.fullmatch(r"checkpoint-\d+", path.name)), key=step_of)


def seal(checkpoint: Path, **facts: Any) -> None:
    """Flush the files to disk, then vouch for them."""
    checksums = {}
    for path in sorted(filter(Path.is_file, checkpoint.rglob("*"))):
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        checksums[path.relative_to(checkpoint).as_posix()] = checksum(path)
    write_json(checkpoint / MANIFEST, {**facts, "files": checksums})


def newest_whole(run_dir: Path) -> tuple[Path | None, list[Path]]:
    """The checkpoint to resume from, and the broken ones after it."""
    broken: list[Path] = []
    for checkpoint in reversed(list_all(run_dir)):
        if matches_listing(checkpoint / MANIFEST):
            return checkpoint, broken
        broken.append(checkpoint)
    return None, broken
