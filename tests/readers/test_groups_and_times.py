from pathlib import Path

import pandas as pd
import pytest

from tests.support.tables import pairs, read, table_of
from trainbook.errors import TrainbookError

pytestmark = pytest.mark.offline
DAYS = pd.date_range("2023-11-01", periods=100)


def numbers_by_split(data):
    return {split: sorted(int(text.split()[1]) for text, _ in pairs(data, split)) for split in data.splits}


def saved(name="a.csv", **columns):
    table_of(100).assign(**columns).sample(frac=1, random_state=0).to_csv(name, index=False)
    return name


@pytest.mark.parametrize("seed", range(3))
def test_a_groups_rows_stay_in_one_split_however_it_is_spelt(seed):
    authors = [(f"writer {n // 5}", f"Writer {n // 5} ")[n % 2] for n in range(100)]
    splits = numbers_by_split(read(saved(Author=authors), seed, group_column="author"))
    assert [len(numbers) for numbers in splits.values()] == [80, 10, 10]
    assert sum(len({n // 5 for n in numbers}) for numbers in splits.values()) == 20


def test_rows_without_a_group_are_not_one_group():
    assert read(saved(author=""), group_column="author").rows["test"] == 10


@pytest.mark.parametrize(
    "times",
    [
        range(100),
        [n / 8 for n in range(100)],
        *(DAYS.strftime(form) for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y %I:%M %p", "%d.%m.%Y", "%d %B %Y")),
        *(DAYS.strftime(form) for form in ("%a %d/%m/%Y", "%H:%M %d/%m/%Y", "%d-%m-%y")),
        pd.date_range("2010-01-01", periods=100, freq="MS").strftime("%m.%Y"),
        DAYS.strftime("%a %b %d %H:%M:%S PDT %Y"),
        DAYS.strftime("%Y-%m-%dT%H:%M:%S+02:00"),
    ],
)
def test_the_latest_rows_are_the_test_and_those_before_them_the_validation(times):
    splits = numbers_by_split(read(saved(sent=times), time_column="sent"))
    assert splits == {"train": [*range(80)], "validation": [*range(80, 90)], "test": [*range(90, 100)]}


def test_the_report_gives_each_splits_first_and_last_time(capsys):
    read(saved(sent=DAYS.strftime("%d/%m/%Y")), time_column="sent")
    assert "The test rows run from 30/01/2024 to 08/02/2024." in capsys.readouterr().out


def test_rows_of_one_time_stay_together_and_one_without_a_time_is_counted():
    data = read(saved(sent=["", *(str(n // 25) for n in range(1, 100))]), time_column="sent")
    assert numbers_by_split(data) == {
        "train": [*range(1, 50)],
        "validation": [*range(50, 75)],
        "test": [*range(75, 100)],
    }
    assert data.report["no_time"] == 1


def test_with_both_the_groups_that_began_last_are_held_out():
    data = read(
        saved(sent=range(100), author=[n % 20 for n in range(100)]), time_column="sent", group_column="author"
    )
    assert {n % 20 for n in numbers_by_split(data)["test"]} == {18, 19}


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ([f"{n % 12 + 1}/{n // 12 + 1}/2024" for n in range(100)], {"time_column": "x"}, "which part is the day"),
        (["13/01/2024", "01/13/2024"] * 50, {"time_column": "x"}, "which part is the day"),
        (["soon", *DAYS[1:].astype(str)], {"time_column": "x"}, r"line \d+: 'soon' in time_column is not a date"),
        (pd.date_range("2023-06-01", periods=100).strftime("%y-%m-%d"), {"time_column": "x"}, "which part is"),
        ([2022, 2023] * 3 + [2024] * 94, {"time_column": "x"}, "too few different times"),
        (2024, {"time_column": "x"}, "too few different times"),
        ("me", {"group_column": "x"}, "too few different groups"),
        ("me", {"group_column": "y"}, "no column 'y'.*Set group_column"),
    ],
)
def test_what_cannot_be_split_so_is_explained(column, options, message):
    with pytest.raises(TrainbookError, match=message):
        read(saved(x=column), **options)


def test_given_splits_that_share_a_group_are_reported():
    Path("data").mkdir()
    saved("data/train.csv", author=[n // 5 for n in range(100)])
    pd.DataFrame({"text": ["a", "b", "c"], "label": "bad", "Author": [0, 50, 51]}).to_csv("data/test.csv")
    assert read("data", group_column="author").report["group_overlap"] == 1
