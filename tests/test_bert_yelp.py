import json
import sys
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.notebook_cells import run_until_training
from tests.helpers import TRAINBOOK, call, flags, log_of, outputs_of, results_of, succeed
from trainbook import gallery

pytestmark = pytest.mark.offline
NOTEBOOK = gallery.find("bert_yelp")
TEAMS = {"billing $": "price", "café <b>": "coffee", "repairs": "car"}
WITHOUT_TRAINBOOK = """
import json, sys
sys.modules["trainbook"] = None
from transformers import pipeline
texts = [row["text"] for row in json.load(open("run/predictions.json"))["test"]]
print(json.dumps(pipeline("text-classification", "run/model", device="cpu")(texts, truncation=True)))
"""


@pytest.fixture
def tickets(sample_reviews):
    """Each text opens with a word that gives its class away, and some are longer than the model reads."""
    teams = [list(TEAMS)[n % 3] for n in range(300)]
    texts = [row["text"] * (1 if n % 5 else 30) for n, row in enumerate(sample_reviews["train"][:300])]
    messages = [f"{TEAMS[team]} " * 6 + text for team, text in zip(teams, texts, strict=True)]
    pd.DataFrame({"team": [*teams, "repairs"], "message": [*messages, ""]}).to_csv("tickets.csv", index=False)
    return {
        "data": "tickets.csv",
        "text_column": "message",
        "max_length": 24,
        "learning_rate": 0.003,
        "output_dir": "run",
    }


def test_own_data_gives_a_model_that_plain_transformers_runs_alike(tickets, tiny_bert):
    done = succeed(
        *TRAINBOOK, "run", "bert_yelp", *flags(tickets | {"model": tiny_bert, "max_train_examples": 200})
    )
    results = results_of("run")
    assert results["data"]["rows"] == {"train": 200, "validation": 30, "test": 30, "unused": 40, "skipped": 1}
    assert (results["settings"]["preset"], results["steps"]) == (
        "laptop",
        130,
    )  # ten epochs, for a small file
    assert results["metrics"]["accuracy"] >= 0.9
    assert {"step", "loss", "learning_rate"} <= log_of("run")[0].keys()
    assert "bert takes the padding-free path" in done.stdout
    assert "an epoch of 240 rows would take" in done.stdout
    assert f"Score:  accuracy {results['metrics']['accuracy']:.3f}" in done.stdout

    ours = json.loads(Path("run/predictions.json").read_text())["test"]
    theirs = json.loads(succeed(sys.executable, "-c", WITHOUT_TRAINBOOK).stdout)
    assert max(len(row["text"].split()) for row in ours) > 512
    assert [row["label"] for row in theirs] == [row["predicted"] for row in ours]
    assert [row["score"] for row in theirs] == pytest.approx([row["confidence"] for row in ours], abs=1e-4)
    assert {row["label"] for row in theirs} == set(TEAMS)
    assert results["metrics"]["accuracy"] == sum(row["label"] == row["predicted"] for row in ours) / len(ours)

    card = Path("run/model/README.md").read_text()
    assert f"| accuracy | {results['metrics']['accuracy']:.4f} | {results['baseline']['accuracy']:.4f} |" in card
    assert str(tiny_bert.parent) not in card
    markup = "".join(output.get("data", {}).get("text/html", "") for output in outputs_of("run/report.ipynb"))
    assert "café &lt;b&gt;" in markup and "<b>" not in markup


def test_another_encoder_learns_on_the_padded_path_under_plain_papermill(tickets, tiny_encoder):
    parameters = tickets | {"model": tiny_encoder("electra"), "training_args": {"weight_decay": 0}}
    done = succeed(sys.executable, "-m", "papermill", NOTEBOOK, "out.ipynb", *flags(parameters))
    assert "electra takes the length-grouped padded path" in done.stdout
    assert results_of("run")["metrics"]["accuracy"] >= 0.9
    assert not [output for output in outputs_of("out.ipynb") if output.get("name") == "stderr"]


@pytest.mark.slow
def test_plain_papermill_cannot_slip_an_unknown_parameter_past():
    done = call(sys.executable, "-m", "papermill", NOTEBOOK, "out.ipynb", "-p", "epoch", "3")
    assert done.returncode != 0
    assert "Unknown parameter 'epoch'. Did you mean 'epochs'?" in done.stderr
    assert not Path("runs").exists()


@pytest.mark.slow
def test_the_twin_runs_as_a_script(tiny_bert):
    source = NOTEBOOK.with_suffix(".py").read_text().replace("\nmodel = None", f"\nmodel = {str(tiny_bert)!r}")
    Path("twin.py").write_text(source)
    done = succeed(sys.executable, "twin.py")
    (folder,) = Path("runs").iterdir()
    assert results_of(folder)["settings"]["model"] == str(tiny_bert)
    assert "majority class" in done.stdout


def test_training_keeps_both_ends_of_a_long_text(tiny_bert):
    notebook = run_until_training("bert_yelp", {"model": tiny_bert, "max_length": 9})
    tokenizer = notebook["tokenizer"]
    (ids,) = notebook["tokenize"]([" ".join("abcdefghijklmnop")], 9)["input_ids"]
    assert tokenizer.convert_ids_to_tokens(ids) == ["[CLS]", "a", "b", "l", "m", "n", "o", "p", "[SEP]"]
