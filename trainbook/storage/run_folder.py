"""A run's folder: who may write to it, and which run it holds. The launcher uses it too, so no torch."""

import itertools
import os
import shutil
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from trainbook.errors import RunFolderError, TrainbookError
from trainbook.storage.files import FORMAT_VERSION, read_json, write_json

ANOTHER_FOLDER = "Choose another output_dir, or leave it out for a new folder under runs/."
MANIFEST = "manifest.json"
HISTORY = "trained_on.npz"
# What a file manager, a fresh volume or a kill during `claim` leaves in an otherwise empty folder.
_LITTER = {".DS_Store", "Thumbs.db", "lost+found", ".lock", ".run.json.partial"}
# A kernel has one run at a time: running the cells again lets go of the folder before.
_held: list[BaseFileLock] = []


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.record = self.path / "run.json"
        self.results = self.path / "results.json"
        self.predictions = self.path / "predictions.json"
        self.predictions_csv = self.path / "predictions.csv"
        self.suspect_labels = self.path / "suspect_labels.csv"
        self.log = self.path / "log.jsonl"
        self.model = self.path / "model"
        self.draft_model = self.path / ".model.partial"
        self.history = self.model / HISTORY
        self.task = self.path / "task.py"
        self.code = self.path / "notebook_code.py"
        self.report = self.path / "report.ipynb"

    @classmethod
    def create(cls, notebook: str) -> "RunFolder":
        """A new folder under `runs/`. Making it reserves the name against a run started in the same second."""
        stem = f"{notebook}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in itertools.count(1):
            folder = cls(Path("runs") / (stem if attempt == 1 else f"{stem}-{attempt}"))
            try:
                folder.path.parent.mkdir(exist_ok=True)
                folder.path.mkdir()
            except OSError as error:
                if isinstance(error, FileExistsError) and folder.path.exists():
                    continue
                raise folder._unwritable(error) from None
            return folder
        raise AssertionError("unreachable")

    def fitted(self, name: str) -> Path:
        """Where `Run.fit_once` keeps what the function of this name returned."""
        return self.path / f"{name}.npz"

    @property
    def is_finished(self) -> bool:
        return self.results.exists()

    @property
    def holds_training(self) -> bool:
        """Whether there is anything to lose. Until then, a folder takes corrected settings."""
        return self.is_finished or self.model.exists() or bool(self.sealed_checkpoints())

    def sealed_checkpoints(self) -> set[Path]:
        """Those that have a manifest. Their checksums are not read."""
        return {manifest.parent for manifest in self.path.glob(f"checkpoint-*/{MANIFEST}")}

    def remove_checkpoints(self) -> None:
        for checkpoint in self.sealed_checkpoints():
            remove_checkpoint(checkpoint)

    @property
    def way_out(self) -> str:
        """What to do when this folder's run is not the one that the notebook describes."""
        if not self._is_from_earlier_release:
            return ANOTHER_FOLDER
        if self.is_finished:
            return (
                "An earlier release made it. trainbook predict and trainbook evaluate take it as it is, and "
                f"CHANGELOG.md shows how to run that release's notebook on it. {ANOTHER_FOLDER}"
            )
        return (
            "An earlier release began it. To finish it, give `trainbook run` the path of that release's notebook, "
            f"or set the parameter that reads its data as before. CHANGELOG.md shows both. {ANOTHER_FOLDER}"
        )

    @property
    def _is_from_earlier_release(self) -> bool:
        return bool(self.recorded()["format_version"] < FORMAT_VERSION)

    def claim(self) -> None:
        """Take the folder for this process, until `release` or the process ends."""
        lock_file = (self.path / ".lock").absolute()
        try:
            self._refuse_foreign()
            if _held and Path(_held[0].lock_file) == lock_file and self.record.exists():
                return
            release()
            self.path.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path, os.W_OK | os.X_OK):
                raise PermissionError(13, "Permission denied")
            lock = FileLock(lock_file, thread_local=False)
            lock.acquire(blocking=False)
            _held.append(lock)
            if not self.record.exists():
                write_json(self.record, {})
        except Timeout:
            raise RunFolderError(
                f"output_dir {self.path} is in use by a live run. Wait for it, stop it (in Jupyter, shut "
                "down its kernel), or choose another output_dir."
            ) from None
        except OSError as error:
            raise self._unwritable(error) from None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.claim()
        try:
            yield
        finally:
            release()

    def recorded(self) -> dict[str, Any]:
        return read_json(self.record)

    def finished_settings(self) -> dict[str, Any]:
        """Empty unless it holds a finished run."""
        try:
            return dict(read_json(self.results)["settings"])
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    def remember(self, **entries: Any) -> None:
        write_json(self.record, self.recorded() | entries)

    def refuse_other_settings(
        self, notebook: str, settings: Mapping[str, Any], settled: Collection[str] | None
    ) -> None:
        """One that the run chose from its data is compared once it is `settled` again. None stands for all."""
        recorded = self.recorded()
        if recorded.get("notebook") != notebook:
            raise RunFolderError(f"{self.path} holds a run of {recorded.get('notebook')}. {ANOTHER_FOLDER}")
        open_names = set() if settled is None else set(recorded.get("settled", [])) - set(settled)
        before = {name: value for name, value in recorded["settings"].items() if name not in open_names}
        # A later release may add or free a parameter, and old folders must still open. The dotted names
        # are training_args keys, where absence is itself a value.
        names = [name for name in before | dict(settings) if "." in name or (name in before and name in settings)]
        changes = [
            f"{name} was {before.get(name)!r} and is now {settings.get(name)!r}"
            for name in names
            if before.get(name) != settings.get(name)
        ]
        if changes:
            fix = "Restore them to continue that run, or choose another output_dir."
            fix = f"If you changed them, restore them. {self.way_out}" if self._is_from_earlier_release else fix
            raise RunFolderError(f"{self.path} holds a run with other settings: {'; '.join(changes)}. {fix}")

    def _refuse_foreign(self) -> None:
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise RunFolderError(f"output_dir {self.path} is a file. {ANOTHER_FOLDER}")
        if {entry.name for entry in self.path.iterdir()} <= _LITTER:
            return
        try:
            is_newer = self.recorded()["format_version"] > FORMAT_VERSION
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise RunFolderError(
                f"output_dir {self.path} is not empty and is not a trainbook run. {ANOTHER_FOLDER}"
            ) from None
        if is_newer:
            raise RunFolderError(f"{self.path} was written by a newer trainbook. Upgrade to open it.")

    def _unwritable(self, error: OSError) -> RunFolderError:
        return RunFolderError(
            f"Cannot write to output_dir {self.path}: {error.strerror}. Set output_dir to a writable folder."
        )


def remove_checkpoint(checkpoint: Path) -> None:
    (checkpoint / MANIFEST).unlink(missing_ok=True)  # first, so that a kill here leaves nothing trusted
    shutil.rmtree(checkpoint, ignore_errors=True)


def check_output_dir(output_dir: object) -> None:
    if not isinstance(output_dir, str | int | float | None) or output_dir == "":
        raise TrainbookError(f"Parameter output_dir cannot be {output_dir!r}: it should be a folder's path.")


def release() -> None:
    while _held:
        _held.pop().release()
