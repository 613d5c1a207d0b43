import csv
import gzip
import json
from pathlib import Path

import datasets
import pytest

from trainbook.entities import read_entities
from trainbook.entities.spans import from_offsets, from_tags
from trainbook.errors import TrainbookError

pytestmark = pytest.mark.offline
NUMBERS = range(20)
SCHEMES = {
    "IOB2": "O B-BIRD I-BIRD B-BIRD O B-PLACE O O",
    "IOB1": "O I-BIRD I-BIRD B-BIRD O I-PLACE O O",
    "BIOES": "O B-BIRD E-BIRD S-BIRD O S-PLACE O O",
    "BILOU": "O B-BIRD L-BIRD U-BIRD O U-PLACE O O",
}
TAGS = SCHEMES["IOB2"].split()
SPANS = [(2, 10, "BIRD"), (11, 15, "BIRD"), (19, 23, "PLACE")]


def words(n):
    return ["A", "barn", "owl", "wren", "at", "Cléy", ",", f"#{n}"]


def text(n):
    return f"A barn owl wren at Cléy, #{n}"


EXPECTED = {text(n): SPANS for n in NUMBERS}


def read(data, **options):
    splits = read_entities(str(data), seed=0, **options).splits
    return {
        row["text"]: [tuple(span.values()) for span in row["spans"]] for rows in splits.values() for row in rows
    }


def write_lines(rows, name="data.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def write_json(content):
    Path("data.json").write_text(json.dumps(content, indent=1))
    return "data.json"


def write_csv(header, rows):
    with Path("data.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return "data.csv"


def conll(line="{word}\t{tag}", tags=TAGS, opening="", numbers=NUMBERS):
    return "".join(
        opening.format(n=n)
        + "".join(
            line.format(word=w, tag=t, i=i) + "\n" for i, (w, t) in enumerate(zip(words(n), tags, strict=True), 1)
        )
        + "\n"
        for n in numbers
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("data.conll", conll(tags=tags.split())) for tags in SCHEMES.values()),
        ("data.txt", conll("{word} NN B-NP {tag}").replace("A NN B-NP", "A DT B-VP")),
        ("data.csv", conll("{word}  {tag}").replace("\n", "\r\n").rstrip()),
        ("data", conll("{tag}\t{word}").replace("\n\n", "\n\t\n\n")),
        ("data.iob2", conll("{i}\t{word}\t{tag}\t-", opening="# sent_id = {n}\n# text = Oh O\n# a remark\n")),
        ("data.tsv", "\ufeffword\ttag\n" + conll()),
        ("data.tab", conll("s1\t1-{i}\t{word}\t{tag}")),
        ("data.wiki", conll("en:{word}\t{tag}")),
        ("data.naver", conll(tags=["O", "BIRD-B", "BIRD-I", "BIRD-B", "O", "PLACE-B", "O", "O"])),
        ("data.bio", conll().replace("I-BIRD", "i-bird").replace("\tO\n", "\to\n")),
        ("data.conll.gz", conll("{word} -X- _ {tag}", opening="-DOCSTART- -X- O\n\n")),
    ],
    ids=lambda value: value[:14],
)
def test_every_kind_of_conll_file_gives_the_same_spans(name, content):
    Path(name).write_bytes(gzip.compress(content.encode()) if name.endswith(".gz") else content.encode())
    assert read(name) == EXPECTED


def objects(start="start", end="end", label="label"):
    return [{start: first, end: last, label: kind} for first, last, kind in SPANS]


def label_studio_values(n):
    return [
        {"start": start, "end": end, "text": text(n)[start:end], "labels": [kind]} for start, end, kind in SPANS
    ]


def label_studio(n, **changes):
    result = [{"from_name": "label", "type": "labels", "value": value} for value in label_studio_values(n)]
    result += [{"type": "relation", "from_id": "a"}, {"from_name": "mood", "value": {"choices": ["calm"]}}]
    return {
        "id": n,
        "data": {"text": text(n)},
        "annotations": [{"result": result, "was_cancelled": False}],
    } | changes


def prodigy(n, **changes):
    tokens = [{"text": word} for word in words(n)]
    return {"text": text(n), "tokens": tokens, "spans": objects(), "_task_hash": n, "answer": "accept"} | changes


def hub_style():
    names = ["O", "B-PLACE", "B-BIRD", "I-BIRD"]
    rows = {"tokens": [words(n) for n in NUMBERS], "pos_tags": [[1] * 8] * 20}
    table = datasets.Dataset.from_dict(rows | {"ner_tags": [list(map(names.index, TAGS))] * 20})
    table.cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=names))).to_parquet("data.parquet")
    return "data.parquet"


def older_spacy(n):
    tokens = [{"orth": word, "ner": tag} for word, tag in zip(words(n), SCHEMES["BILOU"].split(), strict=True)]
    return {"id": n, "paragraphs": [{"sentences": [{"tokens": tokens}]}]}


EXPORTS = {
    "Prodigy": lambda: write_lines(map(prodigy, NUMBERS)),
    "doccano": lambda: write_lines({"id": n, "text": text(n), "label": SPANS} for n in NUMBERS),
    "doccano with relations": lambda: write_lines(
        {"text": text(n), "entities": objects("start_offset", "end_offset"), "relations": []} for n in NUMBERS
    ),
    "Label Studio": lambda: write_json(list(map(label_studio, NUMBERS))),
    "Label Studio's CSV": lambda: write_csv(
        ["annotation_id", "label", "text"], ([n, json.dumps(label_studio_values(n)), text(n)] for n in NUMBERS)
    ),
    "spaCy's Doc": lambda: write_json([{"text": text(n), "ents": objects(), "sents": []} for n in NUMBERS]),
    "spaCy's pairs": lambda: write_json([[text(n), {"entities": SPANS}] for n in NUMBERS]),
    "spaCy's pairs by line": lambda: write_lines([text(n), {"entities": SPANS}] for n in NUMBERS),
    "pairs with classes": lambda: write_json(
        {"classes": ["BIRD"], "annotations": [[text(n), {"entities": SPANS}] for n in NUMBERS]}
    ),
    "spaCy's older JSON": lambda: write_json(list(map(older_spacy, NUMBERS))),
    "the Hub's": hub_style,
    "words and tags": lambda: write_lines({"text": "?", "tokens": words(n), "tags": TAGS} for n in NUMBERS),
    "pandas' lists": lambda: write_csv(["Tokens", "NER Tags"], ([words(n), TAGS] for n in NUMBERS)),
    "WikiANN": lambda: write_lines(
        {"tokens": words(n), "spans": ["BIRD: wren"], "ner_tags": TAGS} for n in NUMBERS
    ),
    "a row for each word": lambda: write_csv(
        ["Sentence #", "Word", "POS", "Tag"],
        ([f"Sentence: {n}" * (i == 0), word, "NN", TAGS[i]] for n in NUMBERS for i, word in enumerate(words(n))),
    ),
    "a list for each key": lambda: write_lines(
        {"text": text(n), "spans": dict(zip(["start", "end", "label"], zip(*SPANS, strict=True), strict=True))}
        for n in NUMBERS
    ),
    "a rejected span": lambda: write_lines(
        prodigy(n, spans=[*objects(), {"start": 0, "end": 1, "label": "X", "answer": "reject"}]) for n in NUMBERS
    ),
    "spaced tags": lambda: write_csv(["text", "labels"], ([" ".join(words(n)), " ".join(TAGS)] for n in NUMBERS)),
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_every_export_gives_the_same_spans(tool):
    assert read(EXPORTS[tool]()) == EXPECTED


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            lambda n: {"text": text(n), "spans": [[s, e - 1, kind] for s, e, kind in SPANS]},
            "one past the span's last",
        ),
        (lambda n: {"text": text(n), "spans": [[s + 1, e, kind] for s, e, kind in SPANS]}, "Count from 0"),
        (lambda n: {"tokens": words(n), "ner": [[1, 2, "BIRD"]]}, "offsets need a running text"),
        (lambda n: {"text": f"word{n}", "label": TAGS[n % 8]}, "is one word"),
    ],
)
def test_what_would_teach_the_wrong_spans_is_refused(row, message):
    with pytest.raises(TrainbookError, match=message):
        read(write_lines(map(row, NUMBERS)))


@pytest.mark.parametrize(("tags", "kind"), [("O B I B O O O O", "ENTITY"), ("O BIRD BIRD O O O O BIRD", "BIRD")])
def test_tags_without_a_type_or_without_a_prefix(tags, kind):
    Path("data.tsv").write_text("word\tentity\n" + conll(tags=tags.split()))
    last = (11, 15, kind) if kind == "ENTITY" else (25, 27, kind)
    assert (found := read("data.tsv"))[text(3)] == [(2, 10, kind), last]
    assert found.keys() == EXPECTED.keys()


def test_a_csv_file_keeps_the_spaces_that_its_offsets_count():
    data = write_csv(["text", "spans"], ([f"  kestrel number {n}", '[[2, 9, "BIRD"]]'] for n in NUMBERS))
    assert read(data)["  kestrel number 3"] == [(2, 9, "BIRD")]


def test_a_file_for_each_document_keeps_each_in_one_split():
    Path("data/train").mkdir(parents=True)
    for start in range(0, 50, 5):
        Path(f"data/train/{start}.conll").write_text(conll(numbers=range(start, start + 5)))
    splits = read_entities("data", seed=0).splits.values()
    assert sum(len(set(rows["document"])) for rows in splits) == 10


def test_numbered_tags_need_their_names():
    data = write_lines({"tokens": words(n), "ner_tags": [0, 1, 2, 1, 0, 3, 0, 0]} for n in NUMBERS)
    with pytest.raises(TrainbookError, match=r"line 1: the tags are numbers. Set tag_names"):
        read(data)
    assert read(data, tag_names=["O", "B-BIRD", "I-BIRD", "B-PLACE"]) == EXPECTED


def test_a_folders_files_are_its_splits_whatever_their_endings():
    Path("data").mkdir()
    Path("data/labels.txt").write_text("O\nB-BIRD\n")
    for name, numbers in {"train": range(12), "testa": range(12, 15), "testb": range(15, 20)}.items():
        Path(f"data/eng.{name}").write_text(conll(numbers=numbers))
    splits = read_entities("data", seed=0).splits
    assert (len(splits["validation"]), splits["test"]["text"][:]) == (3, list(map(text, range(15, 20))))


def test_a_document_stays_in_one_split():
    documents = ("-DOCSTART-\tO\n\n" + conll(numbers=range(start, start + 5)) for start in range(0, 50, 5))
    Path("data.conll").write_text("".join(documents))
    splits = read_entities("data.conll", seed=0).splits.values()
    found = [each for rows in splits for each in {int(text.split("#")[1]) // 5 for text in rows["text"]}]
    assert sorted(found) == list(range(10))


def test_two_columns_of_entity_tags_are_asked_about():
    Path("data.conll").write_text(conll("{word}\t{tag}\tO").replace("B-PLACE\tO", "B-PLACE\tB-TOWN"))
    with pytest.raises(TrainbookError, match=r"may be in column 2 or 3\. Set spans_column"):
        read("data.conll")
    assert read("data.conll", spans_column="2") == EXPECTED


def test_a_line_without_its_tag_is_named():
    Path("data.conll").write_text(conll().replace("#3\tO", "three"))
    with pytest.raises(TrainbookError, match=r"data\.conll, line 35: 'three' should have 2 columns"):
        read("data.conll")


@pytest.mark.parametrize(
    ("row", "passed_over", "empty"),
    [
        (prodigy, [{"answer": "reject"}, {"answer": "ignore", "spans": []}], {"spans": None}),
        (
            label_studio,
            [{"annotations": []}, {"annotations": [{"result": [], "was_cancelled": True}]}],
            {"annotations": [{"result": []}]},
        ),
    ],
)
def test_a_rejected_or_skipped_example_is_no_negative_and_an_accepted_empty_one_is(row, passed_over, empty):
    rows = [*map(row, NUMBERS), row(99, **empty), *(row(n, **passed_over[n % 2]) for n in range(20, 40))]
    assert read(write_lines(rows)) == EXPECTED | {text(99): []}


@pytest.mark.parametrize(
    ("spans", "reason"),
    [
        ([[2, 10, "BIRD"], [7, 15, "BIRD"]], "spans that overlap"),
        ([[2, 99, "BIRD"]], "a span outside the text"),
        ([[10, 2, "BIRD"]], "a span outside the text"),
        ([{"start": 2, "end": 6, "label": "BIRD", "text": "wren"}], "a span that disagrees with its quoted words"),
        (None, "a blank in place of a list of spans"),
    ],
)
def test_a_faulty_row_is_counted_and_named_and_many_stop_the_run(spans, reason, capsys):
    good = [{"text": text(n), "spans": SPANS} for n in NUMBERS]
    assert read(write_lines([*good, {"text": text(50), "spans": spans}])) == EXPECTED
    assert f"{reason}: 1, such as data.jsonl, line 21" in capsys.readouterr().out
    with pytest.raises(TrainbookError, match=reason):
        read(write_lines([*good, *({"text": text(n), "spans": spans} for n in range(50, 55))]))


@pytest.mark.parametrize("is_quoted", [False, True])
@pytest.mark.parametrize(
    ("before", "counted"),
    [
        ("  🦉🦉 cafe\u0301\r\n", 12),  # as Python counts
        ("🦉🦉 café ", 10),  # as JavaScript does
        ("one\r\ntwo\r\n", 8),  # as a browser does
        ("🦉\r\n🦉\r\n🦉 ", 9),
        ("one\ntwo\n", 10),  # the tool saw Windows line ends
        ("e\u0301te\u0301 ", 4),
    ],
)
def test_offsets_are_right_after_accents_emoji_and_line_ends(before, counted, is_quoted):
    whole = f"{before}kestrel hovering overhead"
    span = {"start": counted, "end": counted + 7, "label": "BIRD"} | ({"text": "kestrel"} if is_quoted else {})
    assert [whole[start:end] for start, end, _ in from_offsets(whole, [span])] == ["kestrel"]


def test_a_shift_by_an_emoji_shows_in_the_spaces_too():
    assert from_offsets("🦉 saw @bob here", [[7, 11, "USER"]]) == [(6, 10, "USER")]


def test_a_text_is_kept_as_written_and_a_span_loses_the_space_around_it():
    rows = ({"text": f" e\u0301\r\n owl {n}", "spans": [[5, 10, "BIRD"]]} for n in NUMBERS)
    assert read(write_lines(rows))[" e\u0301\r\n owl 3"] == [(6, 9, "BIRD")]


def test_words_become_running_text_in_any_script():
    assert from_tags(["我", "在", "北", "京", "。"], ["O", "O", "B-LOC", "I-LOC", "O"]) == (
        "我在北京。",
        [(2, 4, "LOC")],
    )
    assert from_tags(["(", "Ely", "'s", "U.S.", ",", "?"], ["O", "LOC", "O", "LOC", "O", "O"]) == (
        "(Ely's U.S. , ?",
        [(1, 4, "LOC"), (7, 11, "LOC")],
    )
