import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks.notebook_cells import run_cells, run_until_training
from tests.entities.test_labelled import write_lines
from tests.support.edits import scored_rows
from tests.support.forks import without_trainbook
from tests.support.helpers import results_of
from trainbook.entities.decoding import best_tags
from trainbook.errors import TrainbookError
from trainbook.predicting import commands

pytestmark = pytest.mark.offline
PHRASES = {"great food": "DISH", "service": "STAFF", "the": None, "was": None, "and": None, "🦉": None}
WITHOUT_TRAINBOOK = """
import json, sys
from transformers import AutoModelForTokenClassification, AutoTokenizer, pipeline
folder, texts = json.load(sys.stdin)
sys.path.insert(0, folder)
from decoding import find_entities
model, tokenizer = AutoModelForTokenClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
stock = pipeline("token-classification", model=folder, aggregation_strategy="simple")
grouped = [[int(e["start"]), int(e["end"]), e["entity_group"]] for e in stock("the great food was service")]
print(json.dumps([[find_entities(model, tokenizer, text) for text in texts], grouped]))
"""


def document(random, phrases):
    text, spans = "", []
    for phrase in random.choice(list(PHRASES), phrases):
        if PHRASES[phrase]:
            spans.append({"start": len(text), "end": len(text) + len(phrase), "label": PHRASES[phrase]})
        text += phrase + random.choice([" ", "  ", "\r\n"])
    return {"text": text, "spans": spans}


def triples(spans):
    return [(each["start"], each["end"], each.get("type") or each["label"]) for each in spans]


@pytest.fixture(scope="module")
def taught(tiny_bert, tmp_path_factory):
    """On documents of several windows."""
    folder, random = tmp_path_factory.mktemp("taught"), np.random.default_rng(0)
    data = write_lines([document(random, 40) for _ in range(40)], str(folder / "data.jsonl"))
    parameters = {"data": data, "model": tiny_bert, "max_length": 16, "learning_rate": 3e-3, "max_steps": 50}
    run_cells("entity_tagger", parameters | {"head_learning_rate": 0.02, "output_dir": folder / "run"})
    return folder / "run"


@pytest.fixture(scope="module")
def cells(tiny_bert, tmp_path_factory):
    parameters = {
        "model": tiny_bert,
        "max_length": 16,
        "dropout": 0,
        "output_dir": tmp_path_factory.mktemp("cells"),
    }
    return run_until_training("entity_tagger", parameters)


def test_the_saved_decoding_gives_the_scored_entities_without_trainbook(taught):
    rows = scored_rows(taught)
    assert results_of(taught)["metrics"]["f1"] == 1
    found, grouped = json.loads(
        without_trainbook(WITHOUT_TRAINBOOK, [f"{taught}/model", [r["text"] for r in rows]])
    )
    assert list(map(triples, found)) == [triples(row["spans"]) for row in rows]
    assert found[0][0]["confidence"] == pytest.approx(rows[0]["found"][0]["confidence"], abs=1e-4)
    assert grouped == [[4, 14, "DISH"], [19, 26, "STAFF"]]


def test_a_long_document_loses_no_entity_and_is_not_repeated_for_each(taught):
    long = document(np.random.default_rng(1), 3000)
    rows = [{"id": "a", "text": long["text"]}, {"id": "b", "text": "the"}, {"id": "c", "text": "\u200b"}]
    commands.predict(taught, write_lines(rows), Path("out.csv"))
    found = pd.read_csv("out.csv")
    assert list(found) == ["line", "id", "start", "end", "text", "type", "confidence"]
    assert triples(found[found["id"] == "a"].to_dict("records")) == triples(long["spans"])
    assert found["id"][found["type"].isna()].tolist() == ["b", "c"]


def test_a_text_files_offsets_count_from_each_lines_very_start(taught):
    Path("new.txt").write_text("   the service\n\nwas great food and\n")
    found = commands.predict(taught, "new.txt", Path("out.csv"))
    assert found[["line", "start", "text"]].to_numpy().tolist() == [[1, 7, "service"], [3, 4, "great food"]]


def test_scoring_takes_another_format_and_spelling_but_not_other_types(taught):
    Path("new.conll").write_text("the O\ngreat B-dish\nfood I-dish\n\nservice B-staff\nwas O\n")
    commands.evaluate(taught, "new.conll", Path("out.json"), {})
    assert json.loads(Path("out.json").read_text())["metrics"]["f1"] == 1
    Path("other.conll").write_text("the O\nwren B-BIRD\n")
    with pytest.raises(TrainbookError, match="no entity of the model's types: DISH, STAFF"):
        commands.evaluate(taught, "other.conll", None, {})


def test_every_training_entity_is_learnt_once_though_the_windows_overlap(cells):
    labels = np.concatenate(cells["examples"]["labels"][:])
    begun = [cells["all_tags"][label][2:] for label in labels if label > 0 and label % 2]
    assert len(cells["examples"]) > len(cells["train_rows"])
    assert begun == [span["type"] for spans in cells["train_rows"]["spans"] for span in spans]


def test_the_packed_loss_is_the_stock_models_on_a_padded_batch(cells):
    examples, model = [cells["examples"][index] for index in range(6)], cells["build_model"]()
    packed = cells["collate"](examples)
    stock = cells["load_model"](cells["AutoModelForTokenClassification"], cells["settings"].model, cells["config"])
    stock.load_state_dict(model.state_dict())
    padded = cells["tokenizer"].pad({"input_ids": [each["input_ids"] for each in examples]}, return_tensors="pt")
    labels = cells["pad_sequence"]([torch.tensor(each["labels"]) for each in examples], True, -100)
    expected = stock(**padded, labels=labels).loss * (labels >= 0).sum()
    assert packed["input_ids"].shape == (1, sum(each["length"] for each in examples))
    assert cells["summed_loss"](model, packed).item() == pytest.approx(expected.item(), rel=1e-5)


def test_the_lessons_viterbi_is_the_helpers(cells):
    tags = cells["toy_tags"]
    for seed in range(20):
        probabilities = np.random.default_rng(seed).dirichlet(np.ones(5), size=8)
        expected = best_tags(np.log(probabilities), tags, [False] * 8)
        assert cells["viterbi"](probabilities, tags) == [tags[number] for number in expected]
