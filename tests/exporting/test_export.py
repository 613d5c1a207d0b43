import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.notebook_cells import run_cells
from tests.entities.test_labelled import write_csv
from tests.support.edits import evaluation_of, predictions_of
from tests.support.helpers import results_of, succeed
from trainbook.cli import main
from trainbook.errors import TrainbookError
from trainbook.exporting.command import export
from trainbook.readers.sources import SAMPLES

pytest.importorskip("onnxscript")
pytestmark = pytest.mark.offline
TEXTS = ["The food was GREAT!", "a wren at Cley on 3 May " * 150, "  slow service, café"]
WITHOUT_TORCH = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "trainbook", "transformers"]))
sys.path.insert(0, "out")
import serve
print(json.dumps(serve.load(file="model.onnx", threads=1).predict(json.loads(sys.argv[1]))))
"""


def exported(run, inputs):
    """The served answers, from a process that cannot import torch. The int8 model is made and scored too."""
    assert main(["export", str(run), "out", "--to", "onnx", "--int8"]) == 0
    checks, results = json.loads(Path("out/checks.json").read_text()), results_of(run)
    headline = next(iter(results["metrics"]))
    assert checks["rows"] == results["data"]["rows"]["test"]
    assert checks["metrics"]["model.onnx"][headline] == pytest.approx(results["metrics"][headline], abs=0.03)
    assert checks["metrics"]["model_int8.onnx"].keys() == checks["metrics"]["model.onnx"].keys()
    assert sys.prefix.encode() not in Path("out/model.onnx").read_bytes()
    return json.loads(succeed(sys.executable, "-c", WITHOUT_TORCH, json.dumps(inputs)).stdout)


def predicted(run, texts=TEXTS, column="text"):
    return predictions_of(run, write_csv([column], ([text] for text in texts)))


def test_a_classifier_serves_what_predict_writes(tiny):
    run = tiny("bert_yelp").finished[0]
    served, expected = pd.DataFrame(exported(run, TEXTS)), pd.DataFrame(predicted(run))
    assert served["label"].tolist() == expected["label"].astype(str).tolist()
    assert served["confidence"].tolist() == pytest.approx(expected["confidence"].astype(float).tolist(), abs=2e-4)
    assert served["needs_review"].tolist() == (expected["needs_review"] == "yes").tolist()


def test_a_classifier_of_pairs_is_served_and_scored_on_a_given_file(lively_bert):
    rows = ([f"the food {n}", f"great service {n % 7}", "ab"[n % 2]] for n in range(60))
    data = write_csv(["premise", "hypothesis", "label"], rows)
    parameters = {"data": data, "model": lively_bert, "max_steps": 1, "training_args": {"bf16": False}}
    run_cells("bert_yelp", parameters | {"output_dir": "run"})
    export("run", Path("out"), int8=True, data=data)
    checks, scored = json.loads(Path("out/checks.json").read_text()), evaluation_of("run", data)
    assert (checks["rows"], checks["metrics"]["model.onnx"]) == (scored["rows"], scored["metrics"])
    answer = json.loads(succeed(sys.executable, "out/serve.py", "the food", "great service").stdout)
    assert answer["label"] in "ab"


def test_tags_are_served_as_predict_writes_them(tiny):
    run = tiny("tags_and_scores").finished[0]
    for served, expected in zip(exported(run, TEXTS), predicted(run), strict=True):
        assert ", ".join(served["tags"]) == expected["tags"]
        assert served["scores"] == pytest.approx(
            {t: float(expected[f"score: {t}"]) for t in served["scores"]}, abs=2e-4
        )


def test_scores_are_served_as_predict_writes_them(tiny):
    run = tiny("tags_and_scores:scores").finished[0]
    expected = [float(row["score"]) for row in predicted(run)]
    assert [each["score"] for each in exported(run, TEXTS)] == pytest.approx(expected, abs=1e-3)


def test_entities_are_served_as_predict_writes_them(tiny):
    run = tiny("entity_tagger").finished[0]
    served = [(each["start"], each["end"], each["type"]) for own in exported(run, [*TEXTS, ""]) for each in own]
    assert served
    assert served == [(int(row["start"]), int(row["end"]), row["type"]) for row in predicted(run) if row["type"]]


def test_embeddings_are_served_as_predict_writes_them(tiny):
    run = tiny("text_embeddings").finished[0]
    for served, expected in zip(exported(run, TEXTS), predicted(run, column="query"), strict=True):
        assert served["embedding"] == pytest.approx(json.loads(expected["embedding"]), abs=1e-2)  # it may be bf16


@pytest.mark.parametrize("name", ["cnn_fashion_mnist", "fine_tune_photos", "fine_tune_photos:ResNet"])
def test_images_are_served_as_predict_writes_them(tiny, name, few_pictures):
    run = tiny(name).finished[0]
    expected = predictions_of(run, few_pictures / "test")
    served = exported(run, [row["image"] for row in expected])
    assert [each["label"] for each in served] == [row["label"] for row in expected]
    assert [each["confidence"] for each in served] == pytest.approx(
        [float(r["confidence"]) for r in expected], abs=2e-4
    )


def test_a_notebook_that_prepares_its_texts_otherwise_is_refused_and_leaves_nothing(tiny):
    shutil.copytree(tiny("bert_yelp").finished[0], "run")
    with Path("run/task.py").open("a") as file:
        file.write(
            "\nusual = to_inputs\nto_inputs = lambda rows: usual(rows | {'text': [t[:9] for t in rows['text']]})\n"
        )
    with pytest.raises(TrainbookError, match="answers otherwise than the saved one"):
        export("run", Path("out"))
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_other_tasks_and_a_folder_in_use_are_refused(tiny):
    with pytest.raises(TrainbookError, match="A run of word_lm cannot be exported"):
        export(tiny("word_lm").finished[0], Path("out"))
    with pytest.raises(TrainbookError, match="already in use"):
        export(tiny("word_lm").finished[0], SAMPLES)
