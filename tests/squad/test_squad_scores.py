import pytest

from trainbook.squad import compare, squad_scores

pytestmark = pytest.mark.offline


@pytest.mark.parametrize(
    ("prediction", "answers", "exact", "f1"),
    [
        ("The  Eiffel Tower!", ["eiffel tower"], 100, 100),
        ("tower in Paris", ["the Eiffel Tower"], 0, 40),  # precision 1/3, recall 1/2
        ("tower in Paris", ["Eiffel Tower", "in Paris"], 0, 80),
        ("very very very", ["very good"], 0, 40),  # a repeated word is shared once
        ("well-known", ["well known"], 0, 0),  # a hyphen joins
        ("theatre", ["atre"], 0, 0),
        ("café", ["cafe"], 0, 0),
        ("", ["Paris"], 0, 0),
        ("Paris", [], 0, 0),
        ("", [], 100, 100),
        ("the", [], 100, 100),
        ("", ["."], 100, 100),
        ("", [".", "Paris"], 0, 0),
    ],
)
def test_one_answer(prediction, answers, exact, f1):
    assert compare(prediction, answers) == pytest.approx((exact, f1))


def test_the_averages_by_kind():
    scores = squad_scores(["Paris", "in Rome", "", "Oslo", ""], [["Paris"], ["Rome"], [], [], []])
    expected = {"f1": (100 + 200 / 3 + 200) / 5, "exact": 60, "answerable_f1": 250 / 3, "answerable_exact": 50}
    assert scores == pytest.approx(expected | {"unanswerable_f1": 200 / 3, "unanswerable_exact": 200 / 3})
    assert "unanswerable_f1" not in squad_scores(["Paris"], [["Paris"]])


def test_the_interval_counts_passages_and_not_questions():
    # Fifty passages score 100 and fifty 0: a standard error of 5.025, and Student's t for 99 is 1.984.
    # A thousand resamples estimate that error to about 2%.
    for copies in (1, 10):
        scores = squad_scores(["", "x"] * 50 * copies, [[]] * 100 * copies, list(range(100)) * copies)
        assert (scores["f1_low"], scores["f1_high"]) == pytest.approx((40.03, 59.97), abs=0.5)
