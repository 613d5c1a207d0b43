"""Finished runs side by side: the settings that differ, the scores and the curves."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from trainbook import plots
from trainbook.errors import TrainbookError
from trainbook.progress import format_duration
from trainbook.storage.files import FORMAT_VERSION, read_json
from trainbook.storage.run_folder import RunFolder

_LOWER_IS_BETTER = re.compile("loss|perplexity|error")
# These differ between any two runs, and change no result.
_PLACES = {"output_dir", "publish", "publish_outputs", "predict"}


@dataclass(frozen=True)
class _Run:
    name: str
    results: dict[str, Any]
    log: pd.DataFrame

    @property
    def settings(self) -> dict[str, Any]:
        settings = {"notebook": self.results["notebook"], "workers": self.results["workers"]}
        for name, value in self.results["settings"].items():
            if isinstance(value, dict):
                settings |= {f"{name}.{key}": each for key, each in value.items()}
            elif name not in _PLACES:
                settings[name] = value
        return settings

    @property
    def validation(self) -> "pd.Series[float]":
        """The score that picked its weights, by step. Empty for a run of no steps."""
        columns = [column for column in self.log if column.startswith("validation_")]
        return self.log.set_index("step")[columns[0]].dropna() if columns else pd.Series(dtype=float)

    @property
    def sign(self) -> int:
        return -1 if _LOWER_IS_BETTER.search(str(self.validation.name)) else 1

    @property
    def best(self) -> float:
        if kept := self.results.get("kept"):  # which may be the model as it started, and then is not in the log
            return float(kept["score"])
        return self.sign * (self.sign * self.validation).max()


def compare(paths: Sequence[Path], picture: Path) -> None:
    runs = _finished_runs(paths)
    print(_table(runs).to_string(), end="\n\n")
    print(_verdict(runs))
    if trained := [run for run in runs if not run.log.empty]:
        _draw(trained, picture)
        print(f"Curves: {picture}")


def _finished_runs(paths: Sequence[Path]) -> list[_Run]:
    """A pattern such as sweep/* also matches papermill's notebooks, and runs that have not ended."""
    runs = []
    for folder in map(RunFolder, dict.fromkeys(paths)):
        if not folder.path.exists():
            raise TrainbookError(f"{folder.path} does not exist. Give the folders of finished runs.")
        if folder.is_finished:
            runs.append(_read(folder))
        elif folder.path.is_dir():
            print(f"{folder.path} holds no finished run, and is left out.")
    if not runs:
        raise TrainbookError("None of these is a finished run. Give folders that hold a results.json.")
    return runs


def _read(folder: RunFolder) -> _Run:
    try:
        results = read_json(folder.results)
        if results["format_version"] > FORMAT_VERSION:
            raise TrainbookError(f"{folder.path} was written by a newer trainbook. Upgrade to open it.")
        lines = folder.log.read_text(encoding="utf-8").splitlines() if folder.log.exists() else []
        return _Run(str(folder.path), results, pd.DataFrame(map(json.loads, lines)))
    except (OSError, ValueError, KeyError, TypeError):
        raise TrainbookError(f"Cannot read the results and log in {folder.path}. Leave that folder out.") from None


def _table(runs: Sequence[_Run]) -> pd.DataFrame:
    names = dict.fromkeys(name for run in runs for name in run.settings)
    differing = [name for name in names if len({repr(run.settings.get(name)) for run in runs}) > 1]
    rows = []
    for run in runs:
        row = {name: str(run.settings.get(name, "-")) for name in differing}
        row |= {"steps": f"{run.results['steps']:,}", "time": format_duration(run.results["seconds"])}
        if not run.validation.empty:
            row[f"best {run.validation.name}"] = f"{run.best:.3f}"
        scores = run.results["metrics"]
        name = next(iter(scores))
        row[name] = f"{scores[name]:.3f}"
        if f"{name}_low" in scores:
            row["95% interval"] = f"{scores[f'{name}_low']:.3f} to {scores[f'{name}_high']:.3f}"
        rows.append(row | {"baseline": f"{run.results['baseline'][name]:.3f}"})
    return pd.DataFrame(rows, index=[run.name for run in runs]).fillna("-")


def _verdict(runs: Sequence[_Run]) -> str:
    """By validation: a test score that picks among runs is no longer a fair one."""
    validated = [run for run in runs if not run.validation.empty]
    if len({(run.results["notebook"], run.validation.name) for run in validated}) != 1:
        return "These runs have no validation score in common, so none is picked."
    top = max(run.sign * run.best for run in validated)
    verdict = f"Best on validation: {' and '.join(run.name for run in validated if run.sign * run.best == top)}."
    if len({run.results["data"].get("fingerprint") for run in validated}) > 1:
        verdict += " The runs read different rows, so their scores may not compare."
    return verdict


def _draw(runs: Sequence[_Run], picture: Path) -> None:
    with plots.figure("Training loss and validation score of each run", 2, (10, 3.6)) as (loss, score):
        for run in runs:
            (line,) = loss.plot(run.log["step"], plots.smoothed(run.log["loss"]))
            score.plot(run.validation, "o-", color=line.get_color(), label=run.name)
        titles = dict.fromkeys(str(run.validation.name).replace("_", " ") for run in runs)
        loss.set(title="Training loss, smoothed", xlabel="step")
        score.set(title=", ".join(titles).capitalize(), xlabel="step")
        score.legend(loc="upper left", bbox_to_anchor=(1, 1))
        try:
            score.figure.figure.savefig(picture)
        except (OSError, ValueError) as error:
            raise TrainbookError(f"Cannot write {picture}: {error}. Choose another --plot.") from None
