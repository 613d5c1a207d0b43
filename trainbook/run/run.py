"""One run of a notebook: its settings, its workers, its folder and its results."""

import inspect
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from trainbook import workers
from trainbook.errors import RunFolderError
from trainbook.history import History
from trainbook.progress import quiet_libraries, say
from trainbook.run import training_args
from trainbook.run.cells import Cells
from trainbook.run.finishing import Processor, write_everything
from trainbook.run.saving.models import Trial
from trainbook.run.saving.source import snapshot_source
from trainbook.settings import Settings
from trainbook.settings.inferred import settings_class
from trainbook.settings.reading import settings_for
from trainbook.storage import publishing, run_folder
from trainbook.storage.files import write_whole, writing_whole
from trainbook.storage.full_disk import writing
from trainbook.storage.run_folder import RunFolder
from trainbook.workers.gpus import require_gpu

T = TypeVar("T")
Metrics = Mapping[str, Any]
Recipe = Mapping[str, Any]
Arrays = dict[str, NDArray[Any]]


class Run:
    """Starting one checks `training_args`, connects the workers and claims `output_dir` and `publish`."""

    def __init__(self, notebook: str, settings: Settings) -> None:
        quiet_libraries()
        self.notebook = notebook
        self.settings: Any = settings  # each notebook's has fields of its own
        self.cells = Cells(_notebook_variables(), settings.model_dump(mode="json"))
        self.is_main = workers.is_main()
        self.options = training_args.check(settings.training_args)
        if os.environ.get(workers.NEEDS_GPUS) == "1" and not self.options.get("use_cpu"):
            require_gpu(workers.local_rank())
        workers.connect(training_args.uses_cpu(self.options))
        arguments = training_args.build(self.options)
        self.device = arguments.device
        self.precision = "bf16" if arguments.bf16 else "fp16" if arguments.fp16 else "fp32"
        self.steps = 0
        self.kept: dict[str, Any] | None = None  # the step whose weights `train` kept, with its validation score
        self.seconds_per_step: float | None = None  # known once this process has trained
        self.trial: Trial | None = None  # what a saved model is checked on, known once `train` is called
        self.adapter_weights: dict[str, torch.Tensor] = {}  # of a PEFT model, known once it is trained
        self._started, self._earlier_seconds = time.monotonic(), 0.0
        self.history: History | None = None
        self._task: dict[str, Any] = {}
        self.task_source: str | None = None
        self.data: dict[str, Any] = {}
        self._settled: list[str] = []
        self._fitted: dict[str, Arrays] = {}
        self.folder = RunFolder(workers.on_main(self._claim_folder, settings.output_dir))
        # Then `train` loads the saved model, which has all that the notebook did to it after training.
        self.was_finished = workers.on_main(lambda: self.folder.is_finished)
        self._was_resumed = self.is_main and self._continues
        if settings.publish and self.is_main:
            publishing.reserve(self.folder, settings.publish)
        where = f"{workers.count()} x " * (workers.count() > 1) + self.device.type
        say(f"{notebook}, preset {settings.preset}: training on {where} in {self.precision}.")
        if self.device.type == "cuda" and workers.count() == 1 and (gpus := torch.cuda.device_count()) > 1:
            say(f"This uses one of {gpus} GPUs. For all of them: trainbook run {notebook} --workers {gpus}")

    @classmethod
    def from_notebook(
        cls,
        notebook: str,
        variables: Mapping[str, Any],
        presets: Mapping[str, Sequence[Any]],
        allowed: Mapping[str, Any] | None = None,
        checks: type[Settings] = Settings,
    ) -> "Run":
        """Start a run from the parameters in `variables`, the notebook's `globals()`, and from its presets.

        A parameter takes its type from its row of `presets`, or else from its value in the parameters cell.
        `allowed` narrows that to a type, a list of choices, `at_least(n)` or `between(a, b)`. `checks` is a task's
        own `Settings`, where its parameters depend on each other.
        """
        kind = settings_class(variables, presets, allowed or {}, base=checks)
        return cls(notebook, kind.from_notebook(variables, presets))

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

    def read(self, reader: Callable[..., T], /, **arguments: Any) -> T:
        """Call `reader` once on each machine, and record what it read. All workers must call it.

        It is given each setting that it has a parameter for, unless `arguments` has one of that name.
        """
        data: Any = self.compute_once(reader, **(settings_for(reader, dict(self.settings)) | arguments))
        source = getattr(data, "source", self.settings.data)
        self.record_data(source, data.rows, data.fingerprint, getattr(data, "history", None))
        return data

    def compute_once(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """For slow work, such as a baseline, that a machine's workers should not each repeat. All must call it."""
        return workers.once_per_machine(function, *args, **kwargs)

    def settle(self, **chosen: Any) -> Any:
        """Replace settings that only the data can decide, such as the model for its language. Returns them all."""
        self.settings = self.settings.model_copy(update=chosen)
        self._settled = sorted({*self._settled, *chosen})
        if self.is_main and self._continues:
            self.folder.refuse_other_settings(self.notebook, self._binding_settings(), self._settled)
        return self.settings

    def fit_once(self, function: Callable[[], Mapping[str, Any]]) -> Arrays:
        """For arrays that are fitted to the training rows before the first step. All workers must call it.

        They are kept with the run, so that a resumed run starts from the very same ones, on any machine.
        """
        name = function.__name__
        arrays = workers.on_main(self._fitted_before, name)
        if arrays is None:
            arrays = workers.gather({key: np.asarray(value) for key, value in function().items()})[0]
        self._fitted[name] = arrays
        if self.history:
            self.history = replace(self.history, needs_steps=False)
        return arrays

    def record_data(
        self, source: str, rows: Mapping[str, int], fingerprint: str, history: History | None = None
    ) -> None:
        """Note what was read. A folder that holds training on other rows is refused.

        The reader's `history` is saved with the model, so that no later score uses a row that it trained on.
        """
        self.data = {"source": source, "rows": dict(rows), "fingerprint": fingerprint}
        self.history = history
        if self.is_main and self._continues:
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
        scores = {"metrics": dict(metrics), "baseline": dict(baseline), **extra_results}
        with self.folder.claimed(), writing(f"the model in {self.folder.path}"):
            write_everything(self, model, processor, scores, predictions)
        print(f"Saved the model and results in {self.folder.path}")
        if url := self.settings.publish:
            has_labelled = bool(getattr(self.settings, "predict", None))
            publishing.publish(self.folder, url, outputs=self.settings.publish_outputs, predictions=has_labelled)
            print(f"Published them to {url}")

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
            if self.folder.recorded().get("settled"):  # in case the cell that settles them is gone
                self.folder.refuse_other_settings(self.notebook, self._binding_settings(), settled=None)
            if difference:
                raise RunFolderError(f"{self.folder.path} holds a run with {difference}. {self.folder.way_out}")
        if not self.folder.holds_training:
            facts = {"notebook": self.notebook, "settings": self._binding_settings(), "settled": self._settled}
            self.folder.remember(**facts, data=self.data, recipe=recipe)
            write_whole(self.folder.code, self.cells.code())
            for name, arrays in self._fitted.items():
                with writing_whole(self.folder.fitted(name), encoding=None) as file:
                    np.savez(file, allow_pickle=False, **arrays)
        return self.folder.path

    @property
    def _continues(self) -> bool:
        return self.settings.output_dir is not None and self.folder.holds_training

    def _fitted_before(self, name: str) -> Arrays | None:
        if self._was_resumed:
            with suppress(OSError, EOFError, ValueError, BadZipFile), np.load(self.folder.fitted(name)) as stored:
                return dict(stored)
        return None

    def _capture_task(self) -> None:
        latest = {
            name: self.cells.variables.get(getattr(each, "__name__", ""), each)
            for name, each in self._task.items()
        }
        self.task_source = snapshot_source(latest, model_folder=self.folder.model.name)

    def _claim_folder(self, output_dir: str | None) -> Path:
        folder = RunFolder.create(self.notebook) if output_dir is None else RunFolder(output_dir)
        folder.claim()
        if output_dir is None:
            say(f"New run folder. To resume it after a stop, run again with: -p output_dir {folder.path}")
        elif folder.holds_training:
            try:
                folder.refuse_other_settings(self.notebook, self._binding_settings(), settled=())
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
        return self.folder.recorded()["data"].get("fingerprint") != self.data.get("fingerprint")

    def _refuse_other_data(self) -> None:
        if self._data_differs():
            before = self.folder.recorded()["data"].get("source")
            raise RunFolderError(
                f"{self.folder.path} holds a run on other data: the rows of {self.data.get('source')} "
                f"are not those that it read from {before}. {self.folder.way_out}"
            )


def _notebook_variables() -> dict[str, Any]:
    """The `globals()` of whoever is starting the run."""
    frames = (each.frame for each in inspect.stack(0))
    return next(frame.f_globals for frame in frames if frame.f_globals is not globals())
