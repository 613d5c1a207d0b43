import pytest

from trainbook.errors import TrainbookError
from trainbook.metrics import ClassificationMetrics

pytestmark = pytest.mark.offline
SCRIPT = """
import datasets
import evaluate

class Misses(evaluate.Metric):
    def _info(self):
        features = datasets.Features(dict.fromkeys(["predictions", "references"], datasets.Value("int64")))
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, predictions, references, weight):
        return {"misses": weight * sum(p != r for p, r in zip(predictions, references)), "accuracy": -1}
"""


def test_scores_match_a_calculation_by_hand():
    truth = [0, 0, 0, 0, 1, 1, 1, 2, 2, 2]
    guess = [0, 0, 0, 0, 1, 1, 0, 2, 2, 0]
    scores = ClassificationMetrics(["1 star", "2 stars", "3 stars"])(guess, truth)
    # Wilson for 8 of 10: (0.8 + z²/20 ± z sqrt(0.016 + z²/400)) / (1 + z²/10). Each class has an F1 of 0.8.
    expected = {
        "accuracy": 0.8,
        "accuracy_low": 0.4902,
        "accuracy_high": 0.9433,
        "macro_f1": 0.8,
        "within_one": 0.9,
    }
    assert scores == pytest.approx(expected, abs=1e-4)


def test_macro_f1_counts_a_class_that_is_never_predicted():
    assert ClassificationMetrics(["no", "yes"])([0, 0, 0, 0], [0, 0, 0, 1])["macro_f1"] == pytest.approx(3 / 7)


def test_within_one_follows_the_labels_scale_and_needs_one():
    assert ClassificationMetrics(["1", "2", "5"])([0, 1], [1, 2])["within_one"] == 0.5
    assert "within_one" not in ClassificationMetrics(["billing", "bug", "other"])([0], [1])
    assert "within_one" not in ClassificationMetrics(["0", "1"])([0], [1])


def test_an_extra_metric_is_loaded_from_a_path_with_its_arguments(tmp_path):
    (tmp_path / "misses.py").write_text(SCRIPT)
    scores = ClassificationMetrics(["a", "b"], {"misses.py": {"weight": 10}})([0, 0, 1], [0, 1, 0])
    assert (scores["misses"], scores["accuracy"], scores["misses_accuracy"]) == (20, pytest.approx(1 / 3), -1)


@pytest.mark.parametrize(("name", "cause"), [("misses.py", "weight"), ("absent.py", "absent")])
def test_an_extra_metric_that_cannot_work_fails_at_once(name, cause, tmp_path):
    (tmp_path / "misses.py").write_text(SCRIPT)
    with pytest.raises(TrainbookError, match=f"Cannot use {name} from extra_metrics.*{cause}"):
        ClassificationMetrics(["a", "b"], [name])
