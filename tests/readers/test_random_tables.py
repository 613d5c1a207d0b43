"""Random tables come back whole or get a question, and damaged files get an error of our own."""

import csv
import gzip
import io
import json
import random
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.tables import read, table_of
from tests.support.workbooks import WRITERS
from trainbook.errors import TrainbookError
from trainbook.readers.tables import open_table

pytestmark = pytest.mark.offline
TEXTS = st.lists(
    st.text("abcé€NA09 ,;|\"'\\#=\n", min_size=1, max_size=12).map(str.strip).filter(bool), min_size=4, max_size=12
)


def values_of(path, **options):
    return [list(row.values()) for _, row in open_table(path, **options).rows()]


@settings(max_examples=400)
@given(
    texts=TEXTS,
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    opening=st.sampled_from(["header", "title", "sep", "none"]),
    order=st.permutations(range(3)),
    zipped=st.booleans(),
)
def test_delimited_text_in_any_dialect(
    tmp_path_factory, texts, separator, quoting, line_end, encoding, opening, order, zipped
):
    rows = [[(n + 10, text, n % 2)[at] for at in order] for n, text in enumerate(texts)]
    header = [[("id", "text", "label")[at] for at in order]] * (opening != "none")
    file = io.StringIO()
    file.write({"title": "Our table\n\n", "sep": f"sep={separator}\n"}.get(opening, ""))
    csv.writer(file, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(header + rows)
    content = file.getvalue().replace("\n", line_end).encode(encoding)
    path = tmp_path_factory.getbasetemp() / ("random.csv.gz" if zipped else "random.csv")
    path.write_bytes(gzip.compress(content) if zipped else content)
    # A quoted text whose lines are whole rows is just what two stray quotes look like.
    assume(separator == "," or not any(separator in text and "\n" in text for text in texts))
    options = {"encoding": encoding} if encoding == "cp1252" else {}  # random letters are of no language
    try:
        found = values_of(path, **options)
    except TrainbookError as error:
        assert not header and ("Set header" in str(error) or "Set separator" in str(error))
        found = values_of(path, **options, header=False, separator=separator)
    assert found == [list(map(str, row)) for row in rows]


@settings(max_examples=25)
@given(texts=TEXTS)
@pytest.mark.parametrize("ending", WRITERS)
def test_workbooks(tmp_path_factory, ending, texts):
    rows, path = (
        [[text, str(n % 2)] for n, text in enumerate(texts)],
        tmp_path_factory.getbasetemp() / f"a.{ending}",
    )
    WRITERS[ending](path, {"rows": [["text", "label"], *rows]})
    assert values_of(path) == rows


@given(
    texts=st.lists(st.text(min_size=1).filter(str.strip), min_size=1, max_size=6),
    form=st.sampled_from(["lines", "list", "indented", "parquet"]),
)
def test_json_and_parquet(tmp_path_factory, texts, form):
    rows = [{"text": text, "label": n} for n, text in enumerate(texts)]
    path = tmp_path_factory.getbasetemp() / ("random.parquet" if form == "parquet" else "random.json")
    if form == "parquet":
        pd.DataFrame(rows).to_parquet(path)
    elif form == "lines":
        path.write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in rows), encoding="utf-8")
    else:
        path.write_text(json.dumps(rows, indent=2 if form == "indented" else None))
    assert [row for _, row in open_table(path).rows()] == rows


TABLE = table_of(12).assign(sent=[f"{n + 10}/01/2024" for n in range(12)])
TASK = {
    "id": 1,
    "data": {"text": "a b c"},
    "annotations": [{"result": [{"from_name": "x", "value": {"choices": ["a"]}}]}],
}
WHOLE_FILES = {
    "a.csv": "Title\n\n" + TABLE.to_csv(quoting=csv.QUOTE_NONNUMERIC),
    "a.tsv": TABLE.to_csv(sep="\t", header=False, index=False),
    "a.txt": "".join(f"__label__{n % 2} text {n}\n" for n in range(12)),
    "a.jsonl": TABLE.to_json(orient="records", lines=True),
    "a.json": TABLE.to_json(),
    "split.json": TABLE.to_json(orient="split"),
    "tasks.json": json.dumps([TASK] * 3),
}
SPLINTERS = [
    b"",
    b"\n",
    b'"',
    b"'",
    b",",
    b"\t",
    b"[]",
    b"{}",
    b"null",
    b"-1",
    b"1e999",
    b"\0",
    b"\xff",
    b".",
    b" + ",
]


@pytest.mark.parametrize("name", WHOLE_FILES)
def test_a_damaged_file_is_read_or_refused_and_nothing_else_is_raised(name):
    chance, outcomes = random.Random(name), 0
    for _ in range(60):
        content = bytearray(WHOLE_FILES[name].encode())
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(content) + 1)
            content[start : start + chance.choice([0, 1, 3, 400])] = chance.choice(SPLINTERS)
        Path(name).write_bytes(content)
        with suppress(TrainbookError):
            assert sum(read(name, time_column=chance.choice([None, "sent"])).rows.values()) > 0
            continue
        outcomes += 1
    assert outcomes > 0
