"""What a notebook says of how its saved model is scored and used. `Run.record_task` saves it with the run."""

import copy
import pkgutil
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from trainbook.batches import Batch
from trainbook.errors import TrainbookError, first_line
from trainbook.history import History, kind_of
from trainbook.predicting.output import Predictions, write_predictions
from trainbook.predicting.tables import Answer, answer_each_row, open_inputs
from trainbook.progress import quiet_libraries
from trainbook.readers import Field, Layout, NewRows
from trainbook.readers.layout import as_layout
from trainbook.readers.rows import read_new_rows
from trainbook.run import training_args
from trainbook.run.saving.edited_model import import_file
from trainbook.run.saving.models import load_saved_model
from trainbook.settings.reading import TableOptions, table_options
from trainbook.storage.files import FORMAT_VERSION, read_json
from trainbook.storage.full_disk import writing
from trainbook.storage.run_folder import RunFolder
from trainbook.workers.hardware import to_device

# Format 1 has no task.py, so there the results tell which task a run was. By name, since each imports this module.
_TASKS_OF_FORMAT_1 = {
    "labelled texts": "trainbook.predicting.texts:TextClassifier",
    "images": "trainbook.predicting.images:ImageClassifier",
    "questions": "trainbook.squad:QuestionAnswerer",
    "lines of words": "trainbook.word_lm:WordPredictor",
    "lines": "trainbook.pretraining:MaskedWordPredictor",
    "prompted rows": "trainbook.t0:PromptFollower",
}
_READING = ("data_config", "encoding", "separator", "header")
# The gallery's, which a run may be older than.
_COLUMNS = [f"{name}_column" for name in ("text", "label", "image", "question", "context", "answer")]


@dataclass(frozen=True)
class Evaluation:
    """`metrics` has the names that `results.json` does. `left_out` counts the other rows, by the reason."""

    metrics: Mapping[str, Any]
    rows: int
    left_out: Mapping[str, int]
    history: History
    unit: str = "rows"


class Task:
    """A finished run in use. A subclass defines `evaluate`, `predict` or both."""

    def __init__(self, folder: RunFolder, code: Mapping[str, Any], reading: Mapping[str, Any]) -> None:
        self.folder, self.reading = folder, reading
        self.results = read_json(folder.results)
        self.settings = self.results["settings"]
        self.code = code  # the notebook's functions that `record_task` was given, by name
        self.only_test_rows = False  # whether `evaluate` keeps to the run's own, where the run recorded them

    def evaluate(self, data: str) -> Evaluation:
        raise TrainbookError(f"A run of {self.results['notebook']} has no way to score other data.")

    def predict(self, data: str) -> Predictions:
        raise TrainbookError(
            f"A run of {self.results['notebook']} has nothing to predict. Try trainbook evaluate."
        )

    def write_predictions(self, data: str, out: Path | None) -> pd.DataFrame:
        """As CSV, and returns the first few rows. A task that has another format too chooses it here."""
        return write_predictions(self.folder, self.predict(data), out)

    def rows_to_score(self, data: str, fields: Sequence[Field] | Layout) -> NewRows:
        """The rows of `data` that the model has not trained on, checked as `read_rows` checks them."""
        layout = self._layout(fields)
        with writing("a temporary copy of the rows"):
            history, options = layout.history(str(self.folder.path)), self.options_for(data)
            return read_new_rows(data, layout, history, options, self.scratch_folder(), self.only_test_rows)

    def scratch_folder(self) -> Path:
        """A new one, which lasts as long as this task."""
        folder = Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def predict_rows(
        self, data: str, fields: Sequence[Field] | Layout, answers: Sequence[str], answer: Answer
    ) -> Predictions:
        """`answer(rows)` gets a few rows' input fields, and returns for each row a value for each of `answers`."""
        layout = self._layout(fields)
        layout.fields = layout.inputs
        first, *others = layout.fields
        may_be_lines = not others and first.holds is str and not first.column and not layout.unnest
        trained_on = layout.history(str(self.folder.path)).columns
        names = [*trained_on, *layout.header_names()]
        table = layout.unnested(open_inputs(data, self.options_for(data), names, may_be_lines))
        is_plain_text = may_be_lines and set(table.columns) - {"file"} == {"text"}
        columns = {first.name: "text"} if is_plain_text else layout.choose_columns(table, trained_on)
        return answer_each_row(table, layout, columns, answers, answer)

    @cached_property
    def device(self) -> torch.device:
        on_cpu = training_args.uses_cpu(self.settings["training_args"]) or not torch.cuda.is_available()
        return torch.device("cpu" if on_cpu else "cuda")

    @cached_property
    def model(self) -> Any:
        try:
            return load_saved_model(self.folder.model).to(self.device)
        except Exception as error:  # each file of a model fails in its own way
            raise TrainbookError(
                f"Cannot load the model in {self.folder.model}: {first_line(error)}. Restore it, or train again."
            ) from error

    def on_device(self, batch: Batch) -> Batch:
        return to_device(batch, self.device)

    def parameters_for(self, data: str) -> dict[str, Any]:
        """The command's. The run's own sheet, encoding and so on hold for the run's own data alone."""
        own = self.settings if data == self.settings["data"] else {}
        return {**own, **self.reading}

    def options_for(self, data: str) -> TableOptions:
        return table_options(self.parameters_for(data))

    def saved_function(self, name: str) -> Any:
        if name not in self.code:
            raise TrainbookError(
                f"{self.folder.path} was saved without its notebook's `{name}`, which scoring needs. To add it, "
                "run today's notebook with that output_dir and the run's own parameters. Nothing will be trained. "
                "If it used the laptop preset, CHANGELOG.md has the earlier values to give too."
            )
        return self.code[name]

    def _layout(self, fields: Sequence[Field] | Layout) -> Layout:
        """With the columns that the command names, and else with the run's own as the first choice."""
        layout = copy.copy(as_layout(fields))
        layout.fields = [
            replace(field, column=self.reading.get(f"{field.name}_column", field.column))
            for field in layout.fields
        ]
        layout.first_choices = {field.name: self.settings.get(f"{field.name}_column") for field in layout.fields}
        return layout


def open_task(run_dir: str | Path, reading: Mapping[str, Any] | None = None) -> Task:
    """This runs the code that was saved with the run."""
    quiet_libraries()
    folder, reading = RunFolder(run_dir), reading or {}
    if not folder.finished_settings():
        raise TrainbookError(f"{folder.path} holds no finished run. Check the path, or resume the run.")
    results = read_json(folder.results)
    if results["format_version"] > FORMAT_VERSION:
        raise TrainbookError(f"{folder.path} was written by a newer trainbook. Upgrade to open it.")
    own = [name for name in results["settings"] if name.endswith(("_column", "_separator"))]
    own += ["top_labels"] * (kind_of(results) == "labelled texts" and "label_kind" not in results["settings"])
    own += ["passages", "top_passages", "texts_are"] * ("passages" in results["settings"])
    known = sorted({*_READING, *_COLUMNS, *own})
    if unknown := [name for name in reading if name not in known]:
        raise TrainbookError(f"Unknown parameter {unknown[0]!r}. Choose from: {', '.join(known)}.")
    if type(top := reading.get("top_labels", 1)) is not int or top < 1:
        raise TrainbookError(f"Parameter top_labels cannot be {top!r}: it should be a whole number from 1 up.")
    if folder.task.exists():
        try:
            code = vars(import_file(folder.task.absolute()))
        except Exception as error:  # it is the user's code, and reads the model's tokenizer
            raise TrainbookError(f"Cannot run {folder.task}: {first_line(error)}. Restore the run.") from error
        return code["TASK"](folder, code, reading)
    if (name := _TASKS_OF_FORMAT_1.get(kind_of(results))) is None:
        raise TrainbookError(
            f"The notebook that made {folder.path} did not say how its model is used. Call run.record_task there, "
            "and run it again with that output_dir. Nothing will be trained."
        )
    return pkgutil.resolve_name(name)(folder, {}, reading)
