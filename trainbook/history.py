"""Which rows a model has trained on, in its own run and in those that it started from. No score may use them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from trainbook.errors import TrainbookError, first_line
from trainbook.progress import say
from trainbook.settings.reading import settings_for
from trainbook.storage.files import read_json, writing_whole
from trainbook.storage.run_folder import HISTORY, RunFolder

Hashes = NDArray[np.uint64]
# From a run's settings to the fingerprint and the history that its reader gave.
ReadAgain = Callable[[Mapping[str, Any]], tuple[str, "History"]]
ANY_KIND = "any"
# A run of format 1 kept no record, and is known by an entry of its results.
_KIND_BY_RESULT = {
    "text_columns": "labelled texts",
    "skipped_images": "images",
    "abstain_threshold": "questions",
    "steps_by_phase": "lines",
    "unknown_rate": "lines of words",
    "mixture": "prompted rows",
}
# What it assumed where today's readers ask. A wrong answer is harmless, since the fingerprint then differs.
_GUESSES_OF_FORMAT_1 = {"encoding": "cp1252", "header": True, "missing_labels": "-1", "labels_are_classes": True}


def as_hashes(numbers: Iterable[int] = ()) -> Hashes:
    return np.fromiter(numbers, np.uint64)


@dataclass(frozen=True)
class History:
    """`earlier` is what the starting model has trained on, and `own` is what this run is about to.

    Each `kind` of row has hashes of its own: a text that was read without its label, in pretraining, is still new
    to a classifier. `unknown` has the kinds of which some earlier run left no record. `validation` and `test` are
    the latest run's, which keep their places when its data grows.
    """

    kind: str
    earlier: Hashes = field(default_factory=as_hashes)
    own: Hashes = field(default_factory=as_hashes)
    validation: Hashes = field(default_factory=as_hashes)
    test: Hashes = field(default_factory=as_hashes)
    unknown: frozenset[str] = frozenset()
    columns: tuple[str, ...] = ()  # of a table: those that the hashes were made from
    scores_copies: bool = False  # for want of any other held-out text
    needs_steps: bool = False  # or else a probe or a vocabulary may be fitted to `own` in a run of no steps

    @property
    def is_held_out(self) -> bool:
        """Whether a score that leaves out what this `includes` is known to be on new rows."""
        return not self.unknown & {self.kind, ANY_KIND} and not self.scores_copies

    @property
    def digest(self) -> list[str]:
        """For the key of a cache."""
        return [xxhash.xxh3_64_hexdigest(each.tobytes()) for each in (self.earlier, self.validation, self.test)]

    def includes(self, hashes: ArrayLike) -> NDArray[np.bool_]:
        """Whether each of these rows is trained on."""
        return np.isin(np.asarray(hashes, np.uint64), np.concatenate([self.earlier, self.own]))

    def split_of(self, hashes: ArrayLike) -> NDArray[np.str_]:
        """Where each of these rows has been. It is empty for a row that is new."""
        held_out = [np.isin(np.asarray(hashes, np.uint64), each) for each in (self.validation, self.test)]
        return np.select([self.includes(hashes), *held_out], ["train", "validation", "test"], "")

    def with_splits(self, train: ArrayLike, validation: ArrayLike = (), test: ArrayLike = ()) -> "History":
        own, validation, test = (np.unique(np.asarray(each, np.uint64)) for each in (train, validation, test))
        return replace(self, own=own, validation=validation, test=test)

    def learning_only_in_steps(self) -> "History":
        return replace(self, needs_steps=True)

    def reading(self, columns: Sequence[str], table_columns: Sequence[str]) -> "History":
        """Rows that are read from other columns get other hashes, and cannot be known again. New names can."""
        if not columns:
            return self
        pairs = zip(self.columns, columns, strict=False)
        has_moved = any(before != now and before in table_columns for before, now in pairs)
        is_lost = len(self.earlier) and self.columns and (has_moved or len(columns) != len(self.columns))
        if is_lost:
            named = " and ".join(map(repr, self.columns))
            say(f"The model trained on {named}, so scores on other columns are NOT known to be held-out.")
        return replace(self, columns=tuple(columns), unknown=self.unknown | ({self.kind} if is_lost else set()))

    def after(self, steps: int) -> "History":
        """The history of the model that a run of this many steps leaves."""
        learnt = self.own if steps or not self.needs_steps else as_hashes()
        return replace(self, earlier=np.union1d(self.earlier, learnt), own=as_hashes())

    def save(self, path: Path) -> None:
        names: dict[str, Any] = {
            "unknown": np.array(sorted(self.unknown), str),
            "columns": np.array(self.columns, str),
        }
        with writing_whole(path, encoding=None) as file:
            np.savez(file, train=self.earlier, validation=self.validation, test=self.test, **names)


def kind_of(results: Mapping[str, Any]) -> str:
    return next((kind for entry, kind in _KIND_BY_RESULT.items() if entry in results), ANY_KIND)


def model_folder_of(model: str | None) -> Path | None:
    """Where the weights lie, if `model` is a run or a model that a run made."""
    if model is None:
        return None
    folder = Path(model).expanduser()
    folder = RunFolder(folder).model if RunFolder(folder).is_finished else folder
    card = folder / "README.md"
    is_in_run = folder.resolve().name == "model" and RunFolder(folder.resolve().parent).is_finished
    has_card = card.is_file() and "tags: [trainbook]" in card.read_text(encoding="utf-8", errors="replace")
    return folder if is_in_run or has_card or (folder / HISTORY).exists() else None


def started_from_same_kind(model: str | None, results: Mapping[str, Any]) -> bool:
    """Whether `model` is from a run that may have trained on rows like those of the run with these `results`."""
    if (folder := model_folder_of(model)) is None:
        return False
    run = RunFolder(folder.resolve().parent)
    kinds = {kind_of(results), kind_of(read_json(run.results)) if run.is_finished else ANY_KIND}
    return len(kinds) == 1 or ANY_KIND in kinds


def history_of(model: str | None, kind: str, read_again: ReadAgain | None = None) -> History:
    """What `model` has trained on. For a run with no record, `read_again` works that out from its data."""
    history = _history_of(model, kind, read_again, visited=())
    if not history.is_held_out:
        say(
            f"{model} comes from a run that kept no record of its training rows, and whose data has moved, "
            "changed or is now read otherwise. It may have trained on any of these rows, so the scores are NOT "
            "known to be held-out."
        )
    return history


def reading_again(reader: Callable[..., Any], **fixed: Any) -> ReadAgain:
    """Calls `reader` with a run's own settings, as if the run had started from no other."""

    def read_again(settings: Mapping[str, Any]) -> tuple[str, History]:
        try:
            read = reader(**settings_for(reader, {**settings, "model": None, "max_skipped_share": 1, **fixed}))
        except TrainbookError as question:
            asked = [name for name in _GUESSES_OF_FORMAT_1 if name in str(question) and not settings.get(name)]
            if not asked:
                raise
            return read_again({**settings, asked[0]: _GUESSES_OF_FORMAT_1[asked[0]]})
        return read.fingerprint, read.history

    return read_again


def _history_of(model: str | None, kind: str, read_again: ReadAgain | None, visited: tuple[Path, ...]) -> History:
    if (folder := model_folder_of(model)) is None:
        return History(kind)
    if (folder / HISTORY).exists():
        return _stored_history(folder / HISTORY, kind)
    run = RunFolder(folder.resolve().parent)
    if not run.is_finished or run.path in visited:
        return History(kind, unknown=frozenset([ANY_KIND]))
    results = read_json(run.results)
    settings = {name: _located(name, value, run) for name, value in results["settings"].items()}
    settings["text_column"] = results.get("text_columns", settings.get("text_column"))  # as the run chose them
    history = _history_of(settings["model"], kind, read_again, (*visited, run.path))
    if _is_lost(settings["model"]):
        history = replace(history, unknown=history.unknown | {ANY_KIND})
    if read_again and kind_of(results) in (kind, ANY_KIND):
        say(f"Reading the data of {run.path.name} again, to tell which rows it trained on.")
        try:
            fingerprint, read = read_again(settings)
            if fingerprint == results["data"].get("fingerprint"):
                history = replace(history.reading(read.columns, read.columns), needs_steps=read.needs_steps)
                return history.with_splits(read.own, read.validation, read.test).after(results["steps"])
        except (TrainbookError, KeyError, TypeError):  # the data is gone, or an edited notebook read it otherwise
            pass
    return replace(history, unknown=history.unknown | {kind_of(results)})


def _stored_history(path: Path, kind: str) -> History:
    try:
        with np.load(path) as stored:
            unknown, columns = frozenset(stored["unknown"].tolist()), tuple(stored["columns"].tolist())
            return History(
                kind, stored["train"], as_hashes(), stored["validation"], stored["test"], unknown, columns
            )
    except (OSError, EOFError, ValueError, KeyError, BadZipFile) as error:
        raise TrainbookError(f"Cannot read {path}: {first_line(error)}. Copy it again, or delete it.") from None


def _located(name: str, value: Any, run: RunFolder) -> Any:
    """A relative path was seen from where the run was started, which is usually a folder above it."""
    if isinstance(value, list):
        return [_located(name, each, run) for each in value]
    if not isinstance(value, str) or not name.endswith(("data", "model")):
        return value
    for path in (folder / value for folder in run.path.parents):
        is_run = RunFolder(path).record.exists()  # which is often named after its data or its architecture
        if path.exists() and (not is_run or (name == "model" and path != run.path)):
            return str(path)
    return value


def _is_lost(model: str | None) -> bool:
    """Whether it names a folder that is gone, which may have been a run. A Hub id has one slash at most."""
    if model is None or Path(model).expanduser().exists():
        return False
    return model.startswith((".", "/", "~", "runs/")) or model.count("/") > 1 or model.endswith("/model")
