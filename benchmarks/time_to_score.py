"""The training time that the classifier's and the word model's `laptop` presets need to reach a fixed score."""

import contextlib
import io
import tempfile
from typing import Any, NamedTuple

from benchmarks.notebook_cells import run_until_training
from benchmarks.speed.rounds import new_process
from benchmarks.speed.timing import now, recipe_of
from trainbook.training import train


class Goal(NamedTuple):
    score: float
    lower_is_better: bool
    check_every: int
    batches: str


GOALS = {"bert_yelp": Goal(0.55, False, 50, "batches"), "word_lm": Goal(150, True, 250, "streams")}


class _Reached(Exception):
    pass


def measure(name: str, goal: Goal, parameters: dict[str, Any]) -> str:
    """The clock runs from the call of `train`, and stops during validation."""
    steps, seconds, started = 0, 0.0, 0.0

    def validate(model: Any) -> dict[str, float]:
        nonlocal steps, seconds, started
        steps, seconds = min(steps + goal.check_every, notebook["run"].steps), seconds + now() - started
        metric, score = next(iter(notebook["validate"](model).items()))
        if score <= goal.score if goal.lower_is_better else score >= goal.score:
            raise _Reached(f"validation {metric} of {score:.3f} after {steps:,} steps and {seconds:.0f} s")
        started = now()
        return {metric: score}

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        notebook = run_until_training(name, parameters | {"output_dir": folder, "save_steps": 10**9})
        run, batches = notebook["run"], notebook[goal.batches]
        batches.validates_after = lambda step: step % goal.check_every == 0
        options = recipe_of(notebook)
        options.update(steps=notebook.get("steps"), lower_is_better=goal.lower_is_better)
        started = now()
        try:
            train(run, notebook["build_model"], batches, notebook["summed_loss"], validate=validate, **options)
        except _Reached as reached:
            return f"{name} passes {goal.score}: {reached}"
    return f"{name} does not reach {goal.score} in its {steps:,} steps and {seconds:.0f} s"


if __name__ == "__main__":
    for name, goal in GOALS.items():
        with new_process() as process:
            print(process.submit(measure, name, goal, {"preset": "laptop"}).result(), flush=True)
