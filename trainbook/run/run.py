"""One run of a notebook: its settings, its workers, its folder and its results."""

import inspect
import json
import platform
import shutil
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
import torch

import trainbook
from trainbook import workers
from trainbook.errors import RunFolderError
from trainbook.history import History, started_from_same_kind
from trainbook.progress import quiet_libraries, say
from trainbook.run import training_args
from trainbook.run.cells import Cells
from trainbook.run.model_card import model_card
from trainbook.run.saving.models import Trial, has_weights, save_model, saved_weights
from trainbook.run.saving.source import snapshot_source
from trainbook.settings import Settings
from trainbook.storage import publishing, run_folder
from trainbook.storage.files import read_json, write_json, write_whole
from trainbook.storage.full_disk import writing
from trainbook.storage.run_folder import ANOTHER_FOLDER, RunFolder
from trainbook.workers.hardware import device_name

Metrics = Mapping[str, Any]
Recipe = Mapping[str, Any]


class Processor(Protocol):
    """A tokenizer, a vocabulary, or whatever else prepares a model's input."""

    def save_pretrained(self, folder: Path, /) -> Any: ...


class OfficialForm(dict[str, Any]):
    """Predictions in a format that others define. They are written as they are, with no `format_version`."""


class Run:
    """Starting one checks `training_args`, connects the workers and claims `output_dir` and `publish`."""

    def __init__(self, notebook: str, settings: Settings) -> None:
        quiet_libraries()
        self.notebook, self.settings = notebook, settings
        self.cells = Cells(inspect.stack(0)[1].frame.f_globals, settings.model_dump(mode="json"))
        self.is_main = workers.is_main()
        self.options = training_args.check(settings.training_args)
        workers.connect(training_args.uses_cpu(self.options))
        arguments = training_args.build(self.options)
        self.device = arguments.device
        self.precision = "bf16" if arguments.bf16 else "fp16" if arguments.fp16 else "fp32"
        self.steps = 0
        self.seconds_per_step: float | None = None  # known once this process has trained
        self.trial: Trial | None = None  # what a saved model is checked on, known once `train` is called
        self._started, self._earlier_seconds = time.monotonic(), 0.0
        self._history: History | None = None
        self._task: dict[str, Any] = {}
        self._task_source: str | None = None
        self._data: dict[str, Any] = {}
        self.folder = RunFolder(workers.on_main(self._claim_folder, settings.output_dir))
        if settings.publish and self.is_main:
            publishing.reserve(self.folder, settings.publish)
        where = f"{workers.count()} x " * (workers.count() > 1) + self.device.type
        say(f"{notebook}, preset {settings.preset}: training on {where} in {self.precision}.")
        if self.device.type == "cuda" and workers.count() == 1 and (gpus := torch.cuda.device_count()) > 1:
            say(f"This uses one of {gpus} GPUs. For all of them: trainbook run {notebook} --workers {gpus}")

    @property
    def output_dir(self) -> str:
        return str(self.folder.path)

    @property
    def model_dir(self) -> str:
        return str(self.folder.model)

    @property
    def seconds(self) -> float:
        """Time spent so far, including what earlier attempts spent up to the checkpoint that was resumed."""
        return self._earlier_seconds + time.monotonic() - self._started

    def count_earlier_time(self, seconds: float) -> None:
        self._started, self._earlier_seconds = time.monotonic(), seconds

    def record_data(
        self, source: str, rows: Mapping[str, int], fingerprint: str, history: History | None = None
    ) -> None:
        """Note what was read. A folder that holds training on other rows is refused.

        The reader's `history` is saved with the model, so that no later score uses a row that it trained on.
        """
        self._data = {"source": source, "rows": dict(rows), "fingerprint": fingerprint}
        self._history = history
        if self.is_main and self.settings.output_dir is not None and self.folder.holds_training:
            self._refuse_other_data()

    def record_task(self, task: type, **functions: Callable[..., Any]) -> None:
        """Say which `Task` serves `trainbook evaluate` and `trainbook predict`, and which functions it calls.

        Their code is saved with the run. Call this before training, so that what cannot be saved is refused then.
        """
        self._task = {"TASK": task, **functions}
        self._capture_task()

    def log(self) -> pd.DataFrame:
        """The lines of `log.jsonl`."""
        text = workers.on_main(lambda: self.folder.log.read_text(encoding="utf-8"))
        lines = [json.loads(line) for line in text.splitlines()]
        return pd.DataFrame(lines) if lines else pd.DataFrame(columns=["step", "loss", "learning_rate"])

    def finish(
        self,
        model: torch.nn.Module,
        processor: Processor | None,
        metrics: Metrics,
        baseline: Metrics,
        predictions: dict[str, Any] | None = None,
        **extra_results: Any,
    ) -> None:
        """Write `model/`, `predictions.json` and, last, `results.json`. The first metric is the headline.

        The saved model is loaded again, and must give the outputs that `model` does.
        """
        if not self.is_main:
            return
        with self.folder.claimed(), writing(f"the model in {self.folder.path}"):
            was_finished = self.folder.is_finished
            results = self._results() | {"metrics": dict(metrics), "baseline": dict(baseline), **extra_results}
            results["is_held_out"] = self._is_held_out(results)
            if not was_finished:
                self._save_model(model, processor)
                write_whole(self.folder.code, self.cells.code())
            elif not has_weights(model, saved_weights(model, self.folder.model)):
                raise RunFolderError(
                    f"{self.folder.path} is finished, and these scores are not its model's. {ANOTHER_FOLDER}"
                )
            self._save_for_later_use(results, was_finished)
            if isinstance(predictions, OfficialForm):
                write_whole(self.folder.predictions, json.dumps(predictions, indent=2) + "\n")
            elif predictions is not None:
                write_json(self.folder.predictions, predictions)
            write_json(self.folder.results, results)
            if not was_finished and "save_total_limit" not in self.options:
                self.folder.remove_checkpoints()
        print(f"Saved the model and results in {self.folder.path}")
        if url := self.settings.publish:
            has_labelled = bool(getattr(self.settings, "predict", None))
            publishing.publish(self.folder, url, outputs=self.settings.publish_outputs, predictions=has_labelled)
            print(f"Published them to {url}")

    def try_saving(self, model: torch.nn.Module) -> None:
        """Refuse a model that `finish` could not save. For `train`, on worker 0, before the first step."""
        try:
            self._save_draft(model)
        finally:
            shutil.rmtree(self.folder.draft_model, ignore_errors=True)

    def bind(self, recipe: Recipe, describe_change: Callable[[Recipe, Recipe], str | None]) -> Path:
        """Tie the folder to the training that is about to start. For `train`, on worker 0."""
        self.folder.claim()
        if self._task:
            self._capture_task()  # again, since a cell that it calls may have been edited and run
        recorded = self.folder.recorded().get("recipe")
        difference = describe_change(recorded, recipe) if recorded else None
        if self.folder.holds_training and self.settings.output_dir is None:
            # The reader ran the cell again. Only an unfinished, unchanged training continues.
            if difference or self.folder.is_finished or self._data_differs():
                self.folder = RunFolder(self._claim_folder(None))
                self.count_earlier_time(0.0)
        elif self.folder.holds_training:
            self._refuse_other_data()
            if difference:
                raise RunFolderError(f"{self.folder.path} holds a run with {difference}. {self.folder.way_out}")
        if not self.folder.holds_training:
            self.folder.remember(
                notebook=self.notebook, settings=self._binding_settings(), data=self._data, recipe=recipe
            )
            write_whole(self.folder.code, self.cells.code())
        return self.folder.path

    def _capture_task(self) -> None:
        latest = {
            name: self.cells.variables.get(getattr(each, "__name__", ""), each)
            for name, each in self._task.items()
        }
        self._task_source = snapshot_source(latest, model_folder=self.folder.model.name)

    def _claim_folder(self, output_dir: str | None) -> Path:
        folder = RunFolder.create(self.notebook) if output_dir is None else RunFolder(output_dir)
        folder.claim()
        if output_dir is None:
            say(f"New run folder. To resume it after a stop, run again with: -p output_dir {folder.path}")
        elif folder.holds_training:
            try:
                folder.refuse_other_settings(self.notebook, self._binding_settings())
            except RunFolderError:
                run_folder.release()
                raise
        return folder.path

    def _binding_settings(self) -> dict[str, Any]:
        settings = self.settings.model_dump(mode="json", exclude=self.settings.FREE_ON_RESUME)
        added = self.cells.added_parameters
        settings |= {name: value for name, value in added.items() if name not in self.settings.FREE_ON_RESUME}
        options = training_args.affecting_result(self.options)
        return settings | {f"training_args.{name}": value for name, value in options.items()}

    def _data_differs(self) -> bool:
        return self.folder.recorded()["data"].get("fingerprint") != self._data.get("fingerprint")

    def _refuse_other_data(self) -> None:
        if self._data_differs():
            before = self.folder.recorded()["data"].get("source")
            raise RunFolderError(
                f"{self.folder.path} holds a run on other data: the rows of {self._data.get('source')} "
                f"are not those that it read from {before}. {self.folder.way_out}"
            )

    def _results(self) -> dict[str, Any]:
        if self.folder.is_finished:
            results = read_json(self.folder.results)  # the workers, time and versions that did the training
            return results | {"data": results["data"] | {"rows": self._data.get("rows", {})}}
        libraries = {name: version(name) for name in ("torch", "transformers", "datasets", "accelerate")}
        settings = self.settings.model_dump(mode="json") | self.cells.added_parameters
        return {
            "notebook": self.notebook,
            "settings": settings | {"training_args": self.options},
            "data": self._data,
            "last_validation": self._last_validation(),
            "workers": workers.count(),
            "device": {"type": self.device.type, "name": device_name(self.device)},
            "precision": self.precision,
            "steps": self.steps,
            "seconds": round(self.seconds, 1),
            "versions": {
                "python": platform.python_version(),
                "trainbook": trainbook.__version__,
                **libraries,
            },
        }

    def _last_validation(self) -> dict[str, float]:
        lines = self.folder.log.read_text(encoding="utf-8").splitlines() if self.folder.log.exists() else []
        last = json.loads(lines[-1]) if lines else {}  # the last step always validates
        return {name.removeprefix("validation_"): last[name] for name in last if name.startswith("validation_")}

    def _is_held_out(self, results: Mapping[str, Any]) -> bool:
        if self._history is not None:
            return self._history.is_held_out
        if not started_from_same_kind(self.settings.model, results):
            return True
        say(
            f"{self.settings.model} may have trained on these test rows, so the scores are NOT known to be "
            "held-out. To leave such rows out, give the reader `model` and record_data its `history`."
        )
        return False

    def _save_draft(self, model: torch.nn.Module) -> None:
        names = self.cells.variables.get("label_names")
        save_model(model, self.folder.draft_model, self.trial, names if isinstance(names, list) else [])

    def _save_model(self, model: torch.nn.Module, processor: Processor | None) -> None:
        draft = self.folder.draft_model
        try:
            self._save_draft(model)
            if processor is not None:
                processor.save_pretrained(draft)
            for weights in draft.glob("*.safetensors"):  # written for their owner alone, whatever the umask
                shutil.copymode(draft / "config.json", weights)
            shutil.rmtree(self.folder.model, ignore_errors=True)  # left by a kill just before results.json
            draft.rename(self.folder.model)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _save_for_later_use(self, results: Mapping[str, Any], was_finished: bool) -> None:
        """The model card, the history and the task. A finished run gains only those that it lacks."""
        model = self.folder.model
        write_whole(model / "README.md", model_card(results, "model_type" in read_json(model / "config.json")))
        if self._history and not (was_finished and self.folder.history.exists()):
            self._history.after(results["steps"]).save(self.folder.history)
        if self._task_source and not (was_finished and self.folder.task.exists()):
            write_whole(self.folder.task, self._task_source)
        if not was_finished:
            files = (path.relative_to(model).as_posix() for path in model.rglob("*") if path.is_file())
            self.folder.remember(model_files=sorted(files))
