"""Errors that the user can fix. Each message names the cause and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class TrainbookError(Exception):
    """Bad input, or a run that cannot go on."""


class RunFolderError(TrainbookError):
    """This run may not write to `output_dir`, and has left it as it was."""


class RunStopped(TrainbookError):
    """Training was asked to stop, and saved a checkpoint first."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> TrainbookError:
    """Refuse a misspelt name, suggesting the nearest known one or else listing them all."""
    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
    return TrainbookError(f"Unknown {kind} {name!r}. {hint}")


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
