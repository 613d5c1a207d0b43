"""Pass what a run writes in its folder on to Determined's Core API, so that no notebook needs to know of it."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainbook.clusters.experiment import SEARCHER_METRIC
from trainbook.storage.files import read_json
from trainbook.storage.full_disk import writing
from trainbook.storage.public_copy import Content, public_copy
from trainbook.storage.run_folder import RunFolder


class Reporter:
    """A stored checkpoint is a run folder: with the newest whole checkpoint, or at the end its public copy."""

    def __init__(self, core: Any, folder: RunFolder) -> None:
        self.core, self.folder = core, folder
        self.preempted = False
        # What a restored folder holds was reported by an earlier attempt.
        self._stored_step = max(self._whole_checkpoints(), default=0)
        self._log_bytes = folder.log.stat().st_size if folder.log.exists() else 0

    def poll(self) -> bool:
        """Report what is new. True once the trial should stop."""
        self._report_news()
        self.preempted = self.preempted or self.core.preempt.should_preempt()
        return self.preempted

    def finish(self, outputs: bool, predictions: bool) -> None:
        self._report_news()
        if self.folder.is_finished:
            results = read_json(self.folder.results)
            scores = {name: value for name, value in results["metrics"].items() if isinstance(value, int | float)}
            self.core.train.report_metrics("results", results["steps"], scores)
            self._store_finished(results["steps"], public_copy(self.folder, outputs, predictions))
            self.core.train.report_progress(1.0)

    def _report_news(self) -> None:
        checkpoints = self._whole_checkpoints()  # first, so that their steps' metrics go before them
        self._report_log()
        if (step := max(checkpoints, default=0)) > self._stored_step:
            fitted = self.folder.path.glob(self.folder.fitted("*").name)
            self._store(step, [self.folder.record, self.folder.log, *fitted, checkpoints[step]])

    def _report_log(self) -> None:
        if not self.folder.log.exists():
            return
        with self.folder.log.open("rb") as log:
            log.seek(self._log_bytes)
            while (text := log.readline()).endswith(b"\n"):
                self._log_bytes = log.tell()
                line = json.loads(text)
                step = line.pop("step")
                scores = {name: line.pop(name) for name in list(line) if name.startswith("validation_")}
                self.core.train.report_training_metrics(step, line)
                if scores:
                    self.core.train.report_validation_metrics(
                        step, {SEARCHER_METRIC: next(iter(scores.values()))} | scores
                    )

    def _store(self, step: int, paths: list[Path]) -> None:
        with self._scratch() as scratch:
            try:
                for path in paths:
                    self._snapshot(path, Path(scratch, path.name), step)
            except (FileNotFoundError, shutil.Error):  # training has moved on, and the next poll has a newer one
                return
            self.core.checkpoint.upload(scratch, metadata={"steps_completed": step})
            for state in Path(scratch).glob("checkpoint-*/trainer_state.json"):
                self.core.train.report_progress(step / read_json(state)["max_steps"])
        self._stored_step = step

    def _store_finished(self, step: int, files: dict[str, Content]) -> None:
        with self._scratch() as scratch:
            for name, content in files.items():
                copy = Path(scratch, name)
                copy.parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, bytes):
                    copy.write_bytes(content)
                else:
                    copy.hardlink_to(content)
            self.core.checkpoint.upload(scratch, metadata={"steps_completed": step})

    @contextmanager
    def _scratch(self) -> Iterator[str]:
        """Beside the run folder, since a link cannot cross to another disk."""
        with (
            writing("the copy to store with Determined"),
            tempfile.TemporaryDirectory(prefix=".upload-", dir=self.folder.path.parent) as scratch,
        ):
            yield scratch

    def _snapshot(self, path: Path, copy: Path, step: int) -> None:
        """Links cost nothing, and outlive the checkpoint's deletion during a slow upload."""
        if path == self.folder.log:
            lines = path.read_bytes().splitlines(keepends=True)
            copy.write_bytes(
                b"".join(line for line in lines if line.endswith(b"\n") and json.loads(line)["step"] <= step)
            )
        elif path.is_dir():
            shutil.copytree(path, copy, copy_function=os.link)
            (path / "manifest.json").stat()  # it is deleted first: if it is still there, the copy is whole
        else:
            shutil.copyfile(path, copy)

    def _whole_checkpoints(self) -> dict[int, Path]:
        return {int(path.name.removeprefix("checkpoint-")): path for path in self.folder.sealed_checkpoints()}
