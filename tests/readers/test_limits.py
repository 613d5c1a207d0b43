"""Past a limit an input is refused, and no more of it is read than the limit needs."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pytest
from PIL import Image

from tests.support.tables import read, table_of
from trainbook.cli.parameter_flags import read_parameter_file
from trainbook.errors import TrainbookError
from trainbook.images import open_image
from trainbook.storage import limits
from trainbook.t0.mixture_files import read_entries

pytestmark = pytest.mark.offline


@pytest.mark.parametrize(
    ("name", "opening", "piece"),
    [
        ("a.csv.gz", b"text,label\n", b"x"),
        ("quote.csv.gz", b'text,label\n"', b"x" * 999 + b"\n"),
        ("a.jsonl.gz", b'{"text": "a"}\n{"text": "', b"x"),
    ],
    ids=["line", "quote", "json"],
)
def test_an_endless_row_is_refused_in_bounded_memory(name, opening, piece):
    Path(name).write_bytes(gzip.compress(opening) + gzip.compress(piece * (10**7 // len(piece))) * 30)
    tracemalloc.start()
    try:
        with pytest.raises(TrainbookError, match=f"{name}, line 2: the row has over 10,000,000 characters"):
            read(name)
        assert tracemalloc.get_traced_memory()[1] < 15 * limits.LONGEST_ROW  # half of the row
    finally:
        tracemalloc.stop()


def test_a_long_row_of_parquet_and_a_table_on_its_side_are_refused():
    table_of(1).assign(text="x" * (limits.LONGEST_ROW + 1)).to_parquet("a.parquet")
    with pytest.raises(TrainbookError, match=r"a\.parquet, row 1: the row has over"):
        read("a.parquet")
    table_of(limits.MOST_COLUMNS + 1).T.to_csv("a.csv")
    with pytest.raises(TrainbookError, match="line 1: there are over 5,000 columns"):
        read("a.csv")


def test_a_workbook_that_unpacks_too_far_is_refused(monkeypatch):
    table_of(30).to_excel("a.xlsx")
    monkeypatch.setattr("trainbook.readers.tables.workbooks.LARGEST_WORKBOOK", 1000)
    with pytest.raises(TrainbookError, match=r"unpacks to over .* Save it as CSV"):
        read("a.xlsx")


def test_a_column_of_ids_stops_the_reading_before_a_later_fault():
    Path("a.csv").write_text(table_of(6000, range(6000)).to_csv(index=False) + '"never closed')
    with pytest.raises(TrainbookError, match="line 5002: column 'label' has over 5,000 different values"):
        read("a.csv")


@pytest.mark.parametrize("depth", [limits.DEEPEST_NESTING, 100_000])
def test_deep_nesting_is_refused_in_every_kind_of_file(depth):
    nested = "[" * depth + "]" * depth
    for name, content, reader in [
        ("a.jsonl", f'{{"text": {nested}}}', read),
        ("a.json", f'[{{"text": {nested}}}]', read),
        ("a.yaml", f"phases: {nested}", lambda name: read_parameter_file(Path(name))),
        ("a.yaml", f"train: {nested}", read_entries),
    ]:
        Path(name).write_text(content)
        with pytest.raises(TrainbookError, match=f"{name}.*nested over 100 levels"):
            reader(name)


def test_nesting_at_the_limit_is_read():
    nested = "[" * (limits.DEEPEST_NESTING - 1) + "]" * (limits.DEEPEST_NESTING - 1)
    for content in (f"a: {nested}\nb: []", f'{{"a": {nested}, "b": []}}'):
        Path("a.yaml").write_text(content)
        assert read_parameter_file(Path("a.yaml")) == {"a": json.loads(nested), "b": []}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "k0: &k0 [a]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(50)),
            "over 1,000,000 values",
        ),
        ("a: &a [*a]", "over 1,000,000 values"),
        ("a: !!python/object/apply:os.mkdir [made]", "line 1: could not determine a constructor"),
        ("seed: 1\nseed: 2", "line 2: seed is there twice"),
        ("a:\n\tb: 1", "line 2: YAML does not allow a tab here"),
    ],
    ids=["aliases", "loop", "code", "twice", "tab"],
)
def test_yaml_that_is_more_than_plain_values_is_refused(content, message):
    Path("a.yaml").write_text(content)
    with pytest.raises(TrainbookError, match=message):
        read_parameter_file(Path("a.yaml"))
    assert not Path("made").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_parameter_file_may_be_saved_in_any_usual_way(encoding):
    Path("a.yaml").write_bytes("data: café.csv\r\noutput_dir: 2026-05-01\r\n".encode(encoding))
    assert read_parameter_file(Path("a.yaml")) == {"data": "café.csv", "output_dir": "2026-05-01"}


def test_an_image_of_too_many_pixels_is_refused_from_its_header():
    Image.new("1", (14_000, 14_000)).save("vast.png")
    Path("vast.png").write_bytes(Path("vast.png").read_bytes()[:100])  # so there is nothing to decode
    with pytest.raises(TrainbookError, match=r"vast\.png.*196000000 pixels"):
        open_image("vast.png")
