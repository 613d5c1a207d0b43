"""A reader's edited copy of a notebook, and the commands that use its run."""

import csv
import json
from pathlib import Path

from trainbook.cli import main
from trainbook.launchers import gallery

BUILD = "    classifier = load_model(AutoModelForSequenceClassification, settings.model, config)\n"
BEFORE_BUILD = "def load_classifier() -> PreTrainedModel:\n"


def edited_copy(name, *replacements, source=None):
    text = (source or gallery.find(name).with_suffix(".py")).read_text()
    for old, new in replacements:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    Path("mine.py").write_text(text)
    return "mine.py"


def evaluation_of(run, data, *options):
    assert main(["evaluate", str(run), str(data), "--out", "scores.json", *options]) == 0
    return json.loads(Path("scores.json").read_text())


def predictions_of(run, data):
    assert main(["predict", str(run), str(data), "--out", "answers.csv"]) == 0
    with Path("answers.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def scored_rows(run):
    return json.loads(Path(run, "predictions.json").read_text())["test"]
