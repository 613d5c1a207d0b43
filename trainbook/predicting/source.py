"""The `predict` parameter as a path."""

from pathlib import Path

from trainbook.errors import TrainbookError


def existing_path(source: str) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise TrainbookError(f"predict {source} does not exist (looked for {path.absolute()}). Check the path.")
    return path
