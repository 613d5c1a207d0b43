"""Write the exported folder, and keep it only if its model answers as the saved one does."""

import copy
import shutil
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from trainbook.errors import TrainbookError, first_line
from trainbook.exporting.plans import Plan, plan_for
from trainbook.predicting.task import Task, open_task
from trainbook.progress import say
from trainbook.run.saving.models import TOLERANCE
from trainbook.storage.files import write_json, write_whole
from trainbook.storage.full_disk import lack_of_room, writing

FULL, INT8 = "model.onnx", "model_int8.onnx"
_MOST_BYTES = 2 * 10**9  # of one ONNX file
_README = """\
# An exported model

`{file}` runs on ONNX Runtime. `settings.json` has its labels and thresholds, and says how its input is prepared.
`serve.py` goes from raw input to answers:

```
pip install numpy onnxruntime {needs}
```

```python
import serve

model = serve.load()
print(model.{call})
```
"""
_NEEDS = {"images": "pillow", "entities": "tokenizers regex"}
_CALLS = {"images": 'predict(["photo.jpg"])', "embeddings": 'embed(["a query"], "query")'}


def export(
    run_dir: str | Path,
    directory: Path,
    int8: bool = False,
    data: str | None = None,
    reading: Mapping[str, Any] | None = None,
) -> None:
    """With `int8`, both models are scored on `data`, or else on the run's test rows."""
    if not all(map(find_spec, ["onnx", "onnxruntime", "onnxscript"])):
        raise TrainbookError("Export needs three more packages: pip install onnx onnxruntime onnxscript")
    if data and not int8:
        raise TrainbookError("--data is for scoring the int8 model. Add --int8, or use trainbook evaluate.")
    directory, task = directory.expanduser(), open_task(run_dir, reading)
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise TrainbookError(f"{directory} is already in use. Name a new folder, or an empty one.")
    with writing(directory):
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=directory.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            _fill(draft, task, int8, data)
            directory.mkdir(exist_ok=True)
            for file in draft.iterdir():
                shutil.move(file, directory)
    say(f"Wrote {directory}. Its README.md shows how to run the model.")


def _fill(folder: Path, task: Task, int8: bool, data: str | None) -> None:
    from trainbook.exporting import graphs, serve  # only now that their packages are known to be there

    plan = plan_for(task, folder)
    if sum(weight.nbytes for weight in task.model.parameters()) > _MOST_BYTES:
        raise TrainbookError("This model has over 2 GB of weights, which is the limit of an ONNX file.")
    file, kind = INT8 if int8 else FULL, plan.settings["kind"]
    write_json(folder / "settings.json", {"file": file} | plan.settings)
    shutil.copyfile(serve.__file__, folder / "serve.py")
    text = '["a text", "its partner"]' if plan.settings.get("texts_in_a_row") == 2 else '"a text"'
    call = _CALLS.get(kind, f"predict([{text}])")
    write_whole(folder / "README.md", _README.format(file=file, needs=_NEEDS.get(kind, "tokenizers"), call=call))

    say("Exporting the model.")
    try:
        graphs.write_graph(copy.deepcopy(task.model).cpu().float(), plan, folder / FULL)
        model = serve.load(folder, FULL)
    except Exception as error:  # the model may be the user's code
        if lack_of_room(error):
            raise
        raise TrainbookError(
            f"This model cannot be written as ONNX: {first_line(error.__cause__ or error)}. An edited model must "
            "take a padded batch with its attention_mask, or else pixels."
        ) from error
    report: dict[str, Any] = {"largest_difference": _compare(plan, model)}
    say(f"On inputs of several sizes, it is within {report['largest_difference']:.0e} of the saved model.")
    if int8:
        task.only_test_rows = data is None
        before = _score(task, plan, model, data)
        graphs.quantize(folder / FULL, folder / INT8)
        after = _score(task, plan, serve.load(folder, INT8), data)
        report |= {"rows": after.rows, "metrics": {FULL: before.metrics, INT8: after.metrics}}
        headline = next(iter(after.metrics))
        say(f"On {after.rows:,} {'test ' * (data is None)}{after.unit}:")
        for name, metrics in report["metrics"].items():
            say(
                f"  {name:<16} {(folder / name).stat().st_size / 1e6:6.0f} MB   {headline} {metrics[headline]:.4f}"
            )
    write_json(folder / "checks.json", report)


def _compare(plan: Plan, model: Any) -> float:
    """The largest difference from the saved model's outputs, with the trials taken 1, 3 and all at a time."""
    expected, largest = [np.asarray(each) for each in plan.saved(plan.trials)], 0.0
    for size in (1, 3, len(plan.trials)):
        batches = [plan.trials[start : start + size] for start in range(0, len(plan.trials), size)]
        found = [np.asarray(each) for batch in batches for each in plan.served(model, batch)]
        for one, other in zip(found, expected, strict=True):
            if one.shape != other.shape or not np.allclose(one, other, TOLERANCE, TOLERANCE):
                raise TrainbookError(
                    "The exported model answers otherwise than the saved one, so nothing was written. That "
                    "happens where a notebook prepares its input in its own way. Use trainbook predict instead."
                )
            largest = max(largest, float(np.abs(one - other).max(initial=0)))
    return largest


def _score(task: Task, plan: Plan, model: Any, data: str | None) -> Any:
    served = copy.copy(task)
    vars(served).update(plan.stand_ins(model))
    try:
        return served.evaluate(data or task.settings["data"])
    except TrainbookError as error:
        advice = "" if data else "\nThat is the run's own data. To score the int8 model on a file, give --data."
        raise TrainbookError(f"{error}{advice}") from None
