import gzip
import json
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trainbook.errors import TrainbookError
from trainbook.readers import documents, held_out_text, read_corpus, text_parts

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
        ("old-mac.txt", TEXT.replace("\n", "\r")),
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


def test_an_encoding_that_is_in_doubt_is_asked_for():
    written("western.txt", TEXT.encode("cp1252"))
    with pytest.raises(TrainbookError, match=r"encoding of .*western\.txt.*Set encoding"):
        read_corpus("western.txt")
    assert read_corpus("western.txt", encoding="cp1252").fingerprint == read_corpus(written("a.txt")).fingerprint


def test_a_folder_and_a_pattern_read_each_file_as_documents_and_skip_what_is_not_text():
    for number, lines in enumerate(DOCUMENTS):
        written(f"books/shelf{number // 20}/{number:02}.txt", "\n".join(lines))
    for name in ("books/README.md", "books/cover.png", "books/.hidden.txt"):
        written(name, "Not the corpus.")
    expected = read_corpus(written("plain.txt")).fingerprint
    assert read_corpus("books").fingerprint == read_corpus("books/shelf*/*.txt").fingerprint == expected


@pytest.mark.parametrize(("name", "content"), [("extra.txt", "Only this."), ("a.jsonl", '{"text": "Only this."}')])
def test_a_validation_file_is_never_trained_on_even_inside_the_data_folder(name, content):
    written("books/all.txt")
    found = documents_of(read_corpus("books", written(f"books/{name}", content)))
    assert found == {"train": DOCUMENTS, "validation": [["Only this."]]}


def test_one_long_document_gives_its_end_to_validation_and_loses_no_word(monkeypatch):
    monkeypatch.setattr(text_parts, "LONGEST_LINE", 700)
    monkeypatch.setattr(documents, "PASSAGE_CHARACTERS", 1500)
    words = [f"word{number}" for number in range(3000)]
    found = documents_of(read_corpus(written("line.txt", " ".join(words))))
    (train,), (validation,) = found.values()
    assert " ".join(train + validation).split() == words
    assert 100 < len(" ".join(validation).split()) < 200


@pytest.mark.parametrize("joint", ["\n", " ", ""], ids=["lines", "one line", "no spaces"])
def test_one_long_document_is_held_out_from_throughout_and_loses_nothing(joint):
    text = joint.join(f"<{number:05}>" for number in range(30_000))
    corpus = read_corpus(written("book.txt", text), hold_out="throughout")
    assert "".join(word for _, passage in corpus.passages() for word in passage.text.split()) == "".join(
        text.split()
    )
    blocks = [joint.join(lines) for lines in documents_of(corpus)["validation"]]
    places = [text.index(block) / len(text) for block in blocks]
    assert places == pytest.approx([number / (len(blocks) + 1) for number in range(1, len(blocks) + 1)], abs=0.02)
    assert len(blocks) >= 5 and sum(map(len, blocks)) == pytest.approx(0.05 * len(text), rel=0.02)
    assert corpus.sizes["train"]["documents"] == 1
    assert not joint or all(block[0] + block[-1] == "<>" for block in blocks)


def test_a_licence_in_short_paragraphs_does_not_stand_for_a_long_book():
    story = [f"On day {day} the ferry crossed the sound." for day in range(2000)]
    licence = [f"Term {number}: this edition may be passed on to others." for number in range(100)]
    written("book.txt", "\n\n".join(["\n".join(story), *licence]))
    for hold_out, source in {"throughout": story, "end": licence}.items():
        held_out = documents_of(read_corpus("book.txt", hold_out=hold_out))["validation"]
        assert {line for lines in held_out for line in lines} <= set(source)


def test_a_text_of_many_documents_is_split_alike_under_either_hold_out():
    assert read_corpus(written("a.txt"), hold_out="throughout").fingerprint == read_corpus("a.txt").fingerprint


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.lists(st.integers(400, 3000), min_size=1, max_size=40), st.sampled_from(["throughout", "end"]))
def test_copies_of_a_document_stay_on_one_side(sizes, hold_out):
    texts = [f"{number} " * size + "end" for number, size in enumerate(sizes)] * 2
    corpus = read_corpus(written("twice.txt", "\n\n".join(texts)), hold_out=hold_out)
    sides = [split for split, _ in corpus.passages()]
    assert set(sides) == {"train", "validation"}
    assert corpus.held_out.stretches or sides[: len(sizes)] == sides[len(sizes) :]


def test_a_sample_of_the_documents_holds_out_what_all_of_them_would(monkeypatch):
    text = "\n\n".join(f"Note {number % 900:03} is short." for number in range(1200))
    whole = read_corpus(written("notes.txt", text))
    monkeypatch.setattr(held_out_text, "_CANDIDATES", 80)
    assert read_corpus(written("again.txt", text + "\n")).fingerprint == whole.fingerprint


def test_encoding_separator_and_header_overrule_what_is_found():
    expected = read_corpus(written("plain.txt")).fingerprint
    written("dos.txt", TEXT.encode("cp850"))
    assert read_corpus("dos.txt", encoding="cp850").fingerprint == expected
    assert read_corpus("dos.txt", encoding="cp866").fingerprint != expected
    rows = "".join(f'{number}@"{chr(10).join(lines)}"\n' for number, lines in enumerate(DOCUMENTS))
    written("export.txt", f"Stories@2020\nid@story\n{rows}".encode("cp850"))
    options = {"encoding": "cp850", "separator": "@", "header": 2}
    assert read_corpus("export.txt", text_column="story", **options).fingerprint == expected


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


def test_a_nested_field_is_read_and_an_error_cell_is_not_taken_for_text():
    rows = "".join(json.dumps({"data": {"story": "\n".join(lines)}}) + "\n" for lines in DOCUMENTS)
    nested = read_corpus(written("export.jsonl", rows), text_column="data.story")
    assert nested.fingerprint == read_corpus(written("plain.txt")).fingerprint
    pd.DataFrame({"text": [*DOCUMENTS[0], "#REF!"]}).to_excel("sheet.xlsx", index=False)
    with pytest.raises(TrainbookError, match="row 14: 'text' holds an error cell"):
        read_corpus("sheet.xlsx")


def test_an_edit_of_the_same_size_is_noticed():
    before = read_corpus(written("corpus.txt")).fingerprint
    assert read_corpus(written("corpus.txt", TEXT.replace("avó", "avô"))).fingerprint != before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.txt", "", "empty.txt is empty"),
        ("blank.txt", "\n  \n\n", "has blank lines only"),
        ("short.txt", "One.\n\nTwo.\n", "too small to split.*1,500 characters, or validation_data"),
        ("mixed.txt", b"plain\nav\xf3\n" + TEXT.encode(), "mixed.txt, line 2, is not UTF-8"),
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
