import csv
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from transformers import pipeline

from benchmarks.notebook_cells import run_cells
from tests.support.helpers import contents_of, results_of
from tests.support.tables import table_of
from trainbook.cli import main
from trainbook.errors import TrainbookError
from trainbook.predicting.tables import open_texts
from trainbook.run.model_card import model_card
from trainbook.storage import run_folder

pytestmark = pytest.mark.offline
TEXTS = ["Cold soup, slow service", '=HYPERLINK("x")', "NA", "café, " * 600 + "end"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_bert):
    folder = tmp_path_factory.mktemp("trained")
    table_of(40, ["@home", "-1 away"]).rename(columns={"text": "note"}).to_csv(folder / "notes.csv", index=False)
    parameters = {"data": folder / "notes.csv", "model": tiny_bert, "max_steps": 2, "learning_rate": 0.01}
    run_cells("bert_yelp", parameters | {"output_dir": folder / "run"})
    run_folder.release()
    return folder / "run"


@pytest.fixture
def run(trained):
    return shutil.copytree(trained, "run")


def predict(source, notebook="bert_yelp", output_dir="run"):
    return main(["run", notebook, "-p", "output_dir", output_dir, "-p", "predict", source])


def written_rows():
    with Path("run/predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_each_row_comes_back_in_order_with_its_columns_and_no_formula(run):
    table = pd.DataFrame({"id": range(-2, 3), "NOTE": [*TEXTS[:2], " ", *TEXTS[2:]], "label": "", "=sum": "+a"})
    table.to_csv("new.csv", index=False, sep=";")
    assert predict("new.csv") == 0
    rows = written_rows()
    assert list(rows[0]) == ["id", "NOTE", "given label", "'=sum", "label", "confidence", "needs_review"]
    assert [row["id"] for row in rows] == ["-2", "-1", "0", "1", "2"]
    assert (rows[1]["NOTE"], rows[1]["'=sum"]) == ("'" + TEXTS[1], "'+a")
    assert (rows[2]["label"], rows.pop(2)["confidence"]) == ("", "")
    theirs = pipeline("text-classification", "run/model", device="cpu")(TEXTS, truncation=True)
    assert [row["label"] for row in rows] == ["'" + row["label"] for row in theirs]
    assert [float(row["confidence"]) for row in rows] == pytest.approx([row["score"] for row in theirs], abs=1e-4)


def test_lines_files_and_lists_of_texts_give_the_same_answers(run):
    Path("lines.txt").write_text("\n\n".join(TEXTS), encoding="utf-16")
    Path("list.json").write_text(json.dumps(TEXTS))
    pd.Series(TEXTS).to_csv("bare.csv", index=False, header=False)
    pd.Series(TEXTS, name="note").to_csv("headed.txt", index=False)
    Path("files").mkdir()
    for number, text in enumerate(TEXTS):
        Path(f"files/{number}.txt").write_text(text, encoding="utf-8")
    answers = set()
    for source in ("lines.txt", "list.json", "bare.csv", "headed.txt", "files"):
        assert predict(source) == 0
        answers.add(tuple((row["label"], row["confidence"]) for row in written_rows() if row["label"]))
    assert [len(each) for each in answers] == [len(TEXTS)]
    assert written_rows()[0]["file"] == "0.txt"


@pytest.mark.parametrize(("header", "line"), [("id,review\n", "{0},{1}"), ("review\n", "{1}"), ("", "{1};fear")])
def test_a_text_file_that_is_a_table_is_read_as_one(header, line):
    texts = [f"the soup was cold for {n} days" for n in range(8)]
    Path("new.txt").write_text(header + "\n".join(line.format(*each) for each in enumerate(texts)))
    table, _, columns = open_texts("new.txt", ["note"])
    assert [row[columns["text"]] for _, row in table.rows()] == texts


def test_a_fault_late_in_the_file_leaves_the_earlier_predictions(run, capsys):
    Path("new.csv").write_text("note\nfine\n")
    assert predict("new.csv") == 0
    before = contents_of("run")
    Path("new.csv").write_text("note\n" + "fine\n" * 1100 + '"cut')
    assert predict("new.csv") == 2
    assert "new.csv, line 1102" in capsys.readouterr().err
    assert contents_of("run") == before


def test_a_wrong_path_run_or_column_is_explained(run, capsys):
    pd.DataFrame({name: ["some words are here", "and some more here"] for name in "abc"}).to_csv("wide.csv")
    for arguments, message in {
        ("gone.csv",): "predict gone.csv does not exist",
        ("wide.csv",): "The model reads 'note'",
        ("wide.csv", "bert_yelp", "rum"): "rum holds no finished run",
        ("wide.csv", "fine_tune_photos"): "holds a run of bert_yelp",
    }.items():
        assert predict(*arguments) == 2
        assert message in capsys.readouterr().err


def test_a_bad_file_to_predict_stops_the_notebook_before_training(tiny_bert):
    Path("new.csv").write_text('text\nfine\n"cut')
    with pytest.raises(TrainbookError, match=r"new\.csv, line 3"):
        run_cells("bert_yelp", {"model": tiny_bert, "predict": "new.csv", "output_dir": "run"})
    assert not Path("run/log.jsonl").exists()


def test_the_notebook_takes_a_finished_runs_settings_and_trains_nothing(run, monkeypatch):
    Path("new.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    monkeypatch.delattr("trainbook.training.loop.SharedBatchTrainer")
    run_cells("bert_yelp", {"output_dir": "run", "predict": "new.txt"})
    assert len(written_rows()) == len(TEXTS)


@pytest.mark.parametrize("name", ["fine_tune_photos", "cnn_fashion_mnist"])
def test_images_get_the_answers_of_the_test_split_and_a_broken_one_gets_its_problem(name, few_pictures, tiny_dino):
    shutil.copytree(few_pictures / "test", "new")
    Path("new/a broken.jpg").write_text("not an image")
    own = {"model": tiny_dino} if name == "fine_tune_photos" else {"image_size": 8}
    run_cells(name, own | {"data": few_pictures, "max_steps": 2, "output_dir": "run", "predict": "new"})
    broken, *rows = written_rows()
    assert (broken["image"], broken["label"], broken["problem"][:14]) == ("new/a broken.jpg", "", "it is not JPEG")
    scored = json.loads(Path("run/predictions.json").read_text())["test"]
    assert [row["label"] for row in rows] == [row["predicted"] for row in scored]
    assert [float(row["confidence"]) for row in rows] == pytest.approx(
        [row["confidence"] for row in scored], abs=1e-4
    )
    if name == "fine_tune_photos":
        assert predict(rows[3]["image"], name) == 0
        assert written_rows() == [rows[3]]


def test_a_pattern_keeps_only_its_last_part_in_the_model_card(trained):
    results = results_of(trained)
    results["settings"]["data"] = "/private/notes/*.txt"
    assert r"trained on \*.txt" + "\n" in model_card(results, True)


def test_a_files_name_stays_text_in_the_model_card(trained):
    results = results_of(trained)
    results["settings"]["data"] = "__a__ <b> $5 ~~c~~ [d](e)\n# f_g"
    assert r"on \_\_a\_\_ &lt;b&gt; \$5 \~\~c\~\~ \[d\](e) # f_g" + "\n" in model_card(results, True)


def test_a_model_of_joined_columns_reads_them_so_in_new_files(tiny_bert, capsys):
    table = table_of(40).rename(columns={"text": "body"}).assign(subject=["Late", ""] * 20)
    table.assign(label=[0, 1, 2, -1] * 10).to_csv("mails.csv", index=False)
    parameters = {"data": "mails.csv", "model": tiny_bert, "max_steps": 2, "output_dir": "run"}
    run_cells("bert_yelp", parameters | {"join_columns": "[subject, body]", "missing_labels": -1})
    run_folder.release()
    Path("new.csv").write_text("Body,Subject,label\nit broke,Kettle,1\n,Lamp,0\nno idea,,-1\n")
    assert predict("new.csv") == 0
    theirs = pipeline("text-classification", "run/model", device="cpu")(["Kettle\nit broke", "Lamp", "no idea"])
    ours = [float(row["confidence"]) for row in written_rows()]
    assert ours == pytest.approx([row["score"] for row in theirs], abs=1e-4)
    assert main(["evaluate", "run", "new.csv"]) == 0
    assert "Scored 2 rows" in capsys.readouterr().out


def test_the_parameters_that_settle_a_reading_reach_both_ways_to_predict(run, capsys):
    Path("new.csv").write_bytes("Şikâyet\nışık çok soğuk ve loş\nkapı hiç iyi açılmıyor\n".encode("cp1254"))
    assert predict("new.csv") == 2
    assert "Set encoding" in capsys.readouterr().err
    flags = ["-p", "header", "1", "-p", "encoding", "cp1254"]
    shortcut = ["run", "bert_yelp", "-p", "output_dir", "run", "-p", "predict", "new.csv"]
    for command in (shortcut, ["predict", "run", "new.csv"]):
        assert main([*command, *flags]) == 0
        assert [row["Şikâyet"] for row in written_rows()] == ["ışık çok soğuk ve loş", "kapı hiç iyi açılmıyor"]
