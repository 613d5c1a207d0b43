"""Against the textbook's formulas, which hold for a mean."""

import math

import numpy as np
import pytest
from scipy import stats

from trainbook.intervals import interval, interval_of_mean

pytestmark = pytest.mark.offline
VALUES = np.random.default_rng(0).normal(size=400)


def margin_of(result):
    return (result.confidence_interval().high - result.confidence_interval().low) / 2


@pytest.mark.parametrize("rows", [5, 400])
def test_a_means_interval_is_students(rows):
    found = interval(np.mean, VALUES[:rows])
    assert found.value == VALUES[:rows].mean()
    assert found.margin == pytest.approx(margin_of(stats.ttest_1samp(VALUES[:rows], 0)), rel=0.06)


def test_ten_copies_of_each_row_in_its_group_tell_no_more_than_one():
    copies, groups = np.tile(VALUES[:40], 10), np.tile([f"passage {n}" for n in range(40)], 10)
    expected = margin_of(stats.ttest_1samp(VALUES[:40], 0))
    assert interval(np.mean, copies, groups=groups).margin == pytest.approx(expected, rel=0.06)
    assert interval(np.mean, copies).margin < expected / 3


def test_the_quick_form_for_a_mean_agrees_on_groups_of_unequal_size():
    groups = np.random.default_rng(1).geometric(0.1, len(VALUES))
    assert interval_of_mean(VALUES, groups) == pytest.approx(interval(np.mean, VALUES, groups=groups))


def test_a_gain_is_judged_on_the_same_rows():
    def mean_error(answers, truth):
        return np.mean(answers - truth)

    better, truth = VALUES + np.random.default_rng(1).normal(0.02, 0.05, len(VALUES)), np.arange(len(VALUES))
    gain = interval(mean_error, better, truth, against=VALUES)
    assert gain.value == pytest.approx(np.mean(better - VALUES))
    assert gain.margin == pytest.approx(margin_of(stats.ttest_rel(better, VALUES)), rel=0.06)


def test_one_group_is_drawn_by_rows_and_one_row_rules_nothing_out():
    assert interval_of_mean(VALUES, np.zeros(len(VALUES))) == interval(np.mean, VALUES)
    assert interval(np.mean, [0.5]).margin == math.inf
    assert interval(np.mean, [0.5]).named("f1", 0, 1) == {"f1": 0.5, "f1_low": 0, "f1_high": 1}


def test_rows_may_be_ragged_but_not_missing():
    tags = [["a"], ["a", "b"], ["b", "c", "a"]]
    assert interval(lambda rows: np.mean([len(row) for row in rows]), tags).value == 2
    assert math.isnan(interval_of_mean([1, 2, 3, math.nan], [0, 0, 1, 1]).value)
    with pytest.raises(ValueError, match=r"lengths are \[2, 3\]"):
        interval(np.mean, [1, 2], against=[1, 2, 3])
