"""Labelled texts as public data sets and labelling tools lay them out."""

import json
from pathlib import Path

import pytest

from tests.support.tables import pairs, read
from trainbook.errors import TrainbookError

pytestmark = pytest.mark.offline
ROWS = [(f"the bus was {n} minutes off, as on most days", ("early", "late")[n % 2]) for n in range(24)]


def write(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def texts_of(wanted, rows=ROWS):
    return [text for text, label in rows if label == wanted]


@pytest.mark.parametrize("line", ["__label__{1} {0}", "__label__{1} , {0}"])
def test_fasttext_lines(line):
    assert pairs(read(write("buses.train", (line.format(*row) for row in ROWS)))) == sorted(ROWS)


def test_fasttext_lines_with_two_labels_are_tags():
    with pytest.raises(TrainbookError, match="line 2: 'label' holds a list of tags"):
        read(write("a.txt", ["__label__a one text", "__label__a __label__b another text"]))


def test_columns_into_which_a_few_texts_spill_are_no_candidates():
    lines = [
        f'{label},"{text}",{"and so it goes on,on" if n < 2 else ","}' for n, (text, label) in enumerate(ROWS)
    ]
    assert pairs(read(write("a.csv", ["kind,said,,", *lines]))) == sorted(ROWS)


@pytest.mark.parametrize("name", ["{}.txt", "buses.{}", "bus_{}_2020.txt"])
def test_a_file_for_each_class(name):
    for label in ("early", "late"):
        write(f"data/{name.format(label)}", texts_of(label))
    write("data/buses.README.txt", ["These were written by a model."])
    assert pairs(read("data")) == sorted(ROWS)


def test_a_file_for_each_class_and_split():
    for label in ("early", "late"):
        write(f"data/train_{label}.txt", texts_of(label, ROWS[:16]))
        write(f"data/test_{label}.txt", texts_of(label, ROWS[16:]))
    assert pairs(read("data"), "test") == sorted(ROWS[16:])


def test_a_class_may_be_named_as_the_lack_of_another():
    write("data/late.txt", texts_of("late"))
    write("data/not_late.txt", texts_of("early"))
    assert read("data").label_names == ["late", "not late"]


def test_folders_of_class_folders_are_splits_if_they_are_named_so_and_are_asked_about_if_not():
    for n, (text, label) in enumerate(ROWS):
        write(f"data/buses-{'train' if n < 16 else 'test'}/{label}/{n}", [text])
    assert pairs(read("data"), "test") == sorted(ROWS[16:])
    Path("data/buses-train").rename("data/north")
    with pytest.raises(TrainbookError, match=r"each hold the same folders.*set label_column to 'folder name'"):
        read("data")
    assert read("data", label_column="folder name").label_names == ["buses-test", "north"]


def test_a_label_that_was_rejected_in_prodigy_is_no_label():
    tasks = [{"text": text, "label": label, "_task_hash": 1, "answer": "accept"} for text, label in ROWS]
    tasks.append({"text": "a tram", "label": "late", "_task_hash": 2, "answer": "reject"})
    assert pairs(read(write("a.jsonl", map(json.dumps, tasks)))) == sorted(ROWS)


def test_a_table_for_each_class_needs_the_users_word():
    for label in ("early", "late"):
        write(f"data/{label}.tsv", ["text\troute", *(f"{text}\t7" for text in texts_of(label))])
    with pytest.raises(TrainbookError, match="set label_column to 'file name'"):
        read("data")
    assert pairs(read("data", label_column="file name")) == sorted(ROWS)


@pytest.mark.parametrize(
    "files",
    [
        {"texts.txt": [text for text, _ in ROWS], "labels.txt": [label for _, label in ROWS]},
        {"north.txt": map("\t".join, ROWS[:12]), "south.txt": map("\t".join, ROWS[12:])},
        {"north.txt": map(";".join, ROWS[:12]), "south.txt": map(";".join, ROWS[12:])},
        {name: [f"{n % 2} {text}" for n, (text, _) in enumerate(ROWS)] for name in ("north.txt", "south.txt")},
        {"part-1.txt": texts_of("early"), "part-2.txt": texts_of("late")},
    ],
)
def test_files_that_are_not_classes_are_not_taken_for_them(files):
    for name, lines in files.items():
        write(f"data/{name}", lines)
    with pytest.raises(TrainbookError, match=r"(?s)side by side in one table.*first rows"):
        read("data")


@pytest.mark.parametrize("name", ["{}", "{}.eml", "{0:05}.a{0}f"])
def test_class_folders_whose_files_have_any_ending(name):
    for n, (text, label) in enumerate(ROWS):
        write(f"data/{label}/{name.format(n)}", [text])
    assert pairs(read("data")) == sorted(ROWS)


def test_label_studio_gives_the_choice_of_each_labeller_who_did_not_skip():
    def annotation(label, is_skipped=False):
        return {"was_cancelled": is_skipped, "result": [{"from_name": "when", "value": {"choices": [label]}}]}

    tasks = [
        {"id": n, "project": 3, "total_annotations": n % 2 + 1, "data": {"report": text},
         "annotations": [annotation("other", is_skipped=True), *[annotation(label)] * (n % 2 + 1)]}
        for n, (text, label) in enumerate(ROWS)
    ]  # fmt: skip
    tasks.append({"id": 99, "data": {"report": "nobody has seen this one"}, "annotations": []})
    data = read(write("export.json", [json.dumps(tasks)]))
    assert (pairs(data), data.report["no_label"]) == (sorted(ROWS), 1)


@pytest.mark.parametrize(
    ("name", "lines", "way"),
    [
        ("a.label", [f"{label} {text.replace(',', '')}" for text, label in ROWS], "or to 'first space'"),
        ("a.json", [json.dumps({"train": ROWS[:12], "test": ROWS[12:]})], "Save each as a file of its own"),
    ],
)
def test_a_rare_layout_is_shown_with_the_way_through(name, lines, way):
    with pytest.raises(TrainbookError, match=rf"(?s){way}.*the bus was 0 minutes"):
        read(write(name, lines))
