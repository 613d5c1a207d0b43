import io
import json
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from benchmarks.notebook_cells import run_cells, run_until_training
from tests.support.forks import without_trainbook
from tests.support.helpers import TRAINBOOK, call, contents_of, flags, log_of, outputs_of, results_of, succeed
from trainbook.cli import main
from trainbook.launchers import gallery

pytestmark = pytest.mark.offline
NOTEBOOK = gallery.find("bert_yelp")
TEAMS = {"billing $": "price", "café <b>": "coffee", "repairs": "car"}
WITHOUT_TRAINBOOK = """
import json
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
    theirs = json.loads(without_trainbook(WITHOUT_TRAINBOOK))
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
    assert results["data_report"]["no_text"] == 1 and results["data_report"]["truncated"] > 100

    Path("tickets.csv").unlink()
    pd.DataFrame(ours)[["text"]].to_csv("inbox.csv", index=False)
    before = contents_of("run")
    assert main(["run", "bert_yelp", *flags({"output_dir": "run", "predict": "inbox.csv"})]) == 0
    assert pd.read_csv("run/predictions.csv")["label"].tolist() == [row["predicted"] for row in ours]
    assert before.items() <= contents_of("run").items()


def test_another_encoder_learns_on_the_padded_path(tickets, tiny_encoder):
    parameters = tickets | {"model": tiny_encoder("electra"), "training_args": {"weight_decay": 0}}
    run_cells("bert_yelp", parameters, output=(printed := io.StringIO()))
    assert "electra takes the length-grouped padded path" in printed.getvalue()
    assert results_of("run")["metrics"]["accuracy"] >= 0.9


@pytest.mark.slow
def test_plain_papermill_cannot_slip_an_unknown_parameter_past():
    done = call(sys.executable, "-m", "papermill", NOTEBOOK, "out.ipynb", "-p", "epoch", "3")
    assert done.returncode != 0
    assert "Unknown parameter 'epoch'. Did you mean 'epochs'?" in done.stderr
    assert not Path("runs").exists()


def test_training_keeps_both_ends_of_a_long_text(tiny_bert):
    notebook = run_until_training("bert_yelp", {"model": tiny_bert, "max_length": 9})
    tokenizer = notebook["tokenizer"]
    for keep_ending, kept in {True: "ablmnop", False: "abcdefg"}.items():
        rows = {"text": [" ".join("abcdefghijklmnop")], "label": [0]}
        (ids,) = notebook["tokenize"](rows, 9, keep_ending)["input_ids"]
        assert tokenizer.convert_ids_to_tokens(ids) == ["[CLS]", *kept, "[SEP]"]


def test_class_weights_give_each_class_an_equal_say_and_pick_the_epoch_by_balanced_accuracy(tiny_bert):
    rows = [(f"text number {n}", "rare" if n % 10 == 0 else "usual") for n in range(100)]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("skewed.csv", index=False)
    notebook = run_until_training("bert_yelp", {"data": "skewed.csv", "model": tiny_bert, "class_weights": True})

    def undecided(**inputs):
        return SimpleNamespace(logits=torch.zeros(len(inputs["lengths"]), 2))

    for label in (0, 1):
        batch = notebook["collate"]([row for row in notebook["tokens"]["train"] if row["label"] == label])
        assert notebook["summed_loss"](undecided, batch).item() == pytest.approx(40 * math.log(2))


def test_pairs_train_predict_and_agree_with_the_plain_pipeline(tiny_bert):
    """The label depends on which of the two texts holds the word, and nothing else tells the classes apart."""
    rows = [(f"the food was {n}", f"the service was {n}")[:: 1 if n % 2 else -1] for n in range(200)]
    table = pd.DataFrame(rows, columns=["Premise", "Hypothesis"])
    table.assign(gold_label=["second", "first"] * 100).to_csv("pairs.tsv", sep="\t", index=False)
    table.head(6).iloc[:, ::-1].to_excel("new.xlsx", index=False)
    parameters = {"data": "pairs.tsv", "model": tiny_bert, "learning_rate": 0.003, "predict": "new.xlsx"}
    notebook = run_cells("bert_yelp", parameters | {"output_dir": "run"})
    assert set(notebook["batches"][0]["token_type_ids"].flatten().tolist()) == {0, 1}
    assert results_of("run")["metrics"]["accuracy"] >= 0.9
    theirs = notebook["rate"]([{"text": first, "text_pair": second} for first, second in rows[:6]])
    ours = pd.read_csv("run/predictions.csv")
    assert ours["label"].tolist() == [row["label"] for row in theirs] == ["second", "first"] * 3
    assert ours["confidence"].tolist() == pytest.approx([row["score"] for row in theirs], abs=1e-4)
