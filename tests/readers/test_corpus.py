import gzip
import json
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainbook.errors import TrainbookError
from trainbook.readers import documents, read_corpus, text_parts
from trainbook.readers.documents import Passage
from trainbook.readers.held_out_text import choose_held_out

pytestmark = pytest.mark.offline
DOCUMENTS = [[f"A avó {story} chegou à página {line}." for line in range(12)] for story in range(40)]
TEXT = "\n\n".join("\n".join(lines) for lines in DOCUMENTS) + "\n"


def documents_of(corpus):
    found = {"train": [], "validation": []}
    for split, (text, opens_document) in corpus.passages():
        if opens_document:
            found[split].append([])
        found[split][-1] += text.split("\n")
    return found


def written(name, content=TEXT):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def test_whole_documents_are_held_out_and_every_line_is_counted_once():
    corpus = read_corpus(written("corpus.txt"))
    found = documents_of(corpus)
    assert sorted(found["train"] + found["validation"]) == sorted(DOCUMENTS)
    assert 2 <= len(found["validation"]) <= 4
    assert corpus.rows == {split: 12 * len(found[split]) for split in found}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt.gz", gzip.compress(TEXT.encode())),
        ("windows.txt", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("western.txt", TEXT.replace("\n", "\r").encode("cp1252")),
        ("rows.csv", "ID;Body\n" + "".join(f'{n};"{chr(10).join(each)}"\n' for n, each in enumerate(DOCUMENTS))),
        ("list.json", json.dumps(["\n".join(each) for each in DOCUMENTS]).encode("utf-16")),
        ("wide.txt", TEXT.encode("utf-16")),
        ("decomposed.txt", unicodedata.normalize("NFD", TEXT)),
        ("airy.txt", "\n \n" + TEXT.replace("\n\n", "\n\t\n\n\n").rstrip()),
        ("rows.jsonl", "".join(json.dumps({"id": 1, "body": "\n".join(each)}) + "\n" for each in DOCUMENTS)),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_the_same_text_in_another_form_is_the_same_corpus(name, content):
    assert read_corpus(written(name, content)).fingerprint == read_corpus(written("plain.txt")).fingerprint


def test_a_folder_and_a_pattern_read_each_file_as_documents_and_skip_what_is_not_text():
    for number, lines in enumerate(DOCUMENTS):
        written(f"books/shelf{number // 20}/{number:02}.txt", "\n".join(lines))
    for name in ("books/README.md", "books/cover.png", "books/.hidden.txt"):
        written(name, "Not the corpus.")
    expected = read_corpus(written("plain.txt")).fingerprint
    assert read_corpus("books").fingerprint == read_corpus("books/shelf*/*.txt").fingerprint == expected


def test_a_validation_file_is_never_trained_on_even_inside_the_data_folder():
    written("books/all.txt")
    found = documents_of(read_corpus("books", written("books/extra.txt", "Only this.")))
    assert found == {"train": DOCUMENTS, "validation": [["Only this."]]}


def test_one_long_document_gives_its_end_to_validation_and_loses_no_word(monkeypatch):
    monkeypatch.setattr(text_parts, "LONGEST_LINE", 700)
    monkeypatch.setattr(documents, "PASSAGE_CHARACTERS", 1500)
    words = [f"word{number}" for number in range(3000)]
    found = documents_of(read_corpus(written("line.txt", " ".join(words))))
    (train,), (validation,) = found.values()
    assert " ".join(train + validation).split() == words
    assert 100 < len(" ".join(validation).split()) < 200


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=40))
def test_copies_of_a_document_stay_on_one_side(sizes):
    passages = [Passage(f"{number} " * size + "end", True) for number, size in enumerate(sizes)] * 2
    held_out = choose_held_out(passages)
    sides = [split for split, _ in held_out.assign(passages)]
    assert "train" in sides
    assert held_out.tail is not None or sides[: len(sizes)] == sides[len(sizes) :]


def test_wikitext_in_the_mirror_is_read_by_article(monkeypatch):
    def article(title):
        return ["", f" = {title} = \n", "", " An <unk> opening . \n", "", " = = Part = = \n", "", " More . \n"]

    Path("mirror/some/wiki").mkdir(parents=True)
    for split, titles in {"train": "AB", "validation": "C", "test": "D"}.items():
        rows = [row for title in titles for row in article(title)]
        pd.DataFrame({"text": rows}).to_parquet(f"mirror/some/wiki/{split}.parquet")
    monkeypatch.setenv("TRAINBOOK_MIRROR", "mirror")
    a, b, c = ([f"= {title} =", "An [UNK] opening .", "= = Part = =", "More ."] for title in "ABC")
    assert documents_of(read_corpus("some/wiki")) == {"train": [a, b], "validation": [c]}


def test_a_data_set_with_several_configs_is_read_in_its_usual_one_unless_another_is_given(monkeypatch):
    folder, configs = Path("mirror/Salesforce/wikitext"), ["wikitext-103-v1", "wikitext-2-v1"]
    for config in configs:
        (folder / config).mkdir(parents=True)
        for split in ("train", "validation"):
            pd.DataFrame({"text": [f"{split} of {config}"]}).to_parquet(folder / config / f"{split}.parquet")
    listed = "".join(f"- config_name: {config}\n  data_dir: {config}\n" for config in configs)
    (folder / "README.md").write_text(f"---\nconfigs:\n{listed}---\n")
    monkeypatch.setenv("TRAINBOOK_MIRROR", "mirror")
    for config, read in {None: "wikitext-2-v1", "wikitext-103-v1": "wikitext-103-v1"}.items():
        assert documents_of(read_corpus("Salesforce/wikitext", config=config))["train"] == [[f"train of {read}"]]


def test_an_edit_of_the_same_size_is_noticed():
    before = read_corpus(written("corpus.txt")).fingerprint
    assert read_corpus(written("corpus.txt", TEXT.replace("avó", "avô"))).fingerprint != before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.txt", "", "empty.txt is empty"),
        ("blank.txt", "\n  \n\n", "has blank lines only"),
        ("short.txt", "One.\n\nTwo.\n", "too small to split.*or a separate validation_data"),
        ("old.txt", "plain\nЖизнь".encode("cp1251"), "old.txt, line 2, is not UTF-8"),
        ("cut.txt.gz", gzip.compress(TEXT.encode())[:200], "Cannot read .*cut.txt.gz.*copy it again"),
        ("binary.txt", b"\0\1\2" * 900, "is not plain text"),
        ("paper.pdf", TEXT, "Give plain text"),
        ("two.jsonl", '{"a": "x", "b": "y"}\n', "'a', 'b'. Set text_column"),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_bad_text_is_refused_with_the_fix(name, content, message):
    with pytest.raises(TrainbookError, match=message):
        read_corpus(written(name, content))


def test_validation_text_that_is_missing_empty_or_the_training_text_is_refused():
    for validation, message in {
        "absent.txt": "absent.txt does not exist",
        written("empty.txt", ""): "validation text in empty.txt is empty",
        written("copy.txt"): "the same as data corpus.txt",
    }.items():
        with pytest.raises(TrainbookError, match=message):
            read_corpus(written("corpus.txt"), validation)
