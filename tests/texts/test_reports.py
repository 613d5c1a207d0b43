from types import SimpleNamespace

import numpy as np
import pytest
from datasets import Dataset
from scipy import stats
from sklearn.metrics import f1_score, mean_absolute_error
from sklearn.svm import LinearSVC

from trainbook import plots, texts
from trainbook.intervals import Interval

pytestmark = pytest.mark.offline


def test_the_metrics_agree_with_scikit_learn_and_scipy():
    random = np.random.default_rng(0)
    truth = random.random((200, 4)) < [0.5, 0.1, 0.02, 0]
    predicted = truth ^ (random.random(truth.shape) < 0.1)
    found = texts.tag_metrics(predicted, truth)
    assert found["micro_f1"] == pytest.approx(f1_score(truth, predicted, average="micro"))
    assert found["macro_f1"] == pytest.approx(f1_score(truth, predicted, labels=[0, 1, 2], average="macro"))

    scores = random.integers(5, size=200).astype(float)
    guesses = scores + random.normal(size=200)
    found = texts.regression_metrics(guesses, scores)
    assert found["spearman"] == pytest.approx(stats.spearmanr(guesses, scores).statistic)
    assert found["pearson"] == pytest.approx(stats.pearsonr(guesses, scores).statistic)
    assert found["mean_absolute_error"] == pytest.approx(mean_absolute_error(scores, guesses))
    assert texts.regression_metrics(np.ones(200), scores)["spearman"] == 0


def test_the_threshold_comes_from_validation_and_its_score_from_test():
    confidence = np.linspace(1, 0.01, 100)
    is_right = {"validation": np.arange(100) < 45, "test": np.arange(100) < 25}
    found = texts.automation({"validation": confidence, "test": confidence}, is_right, target=0.9)
    assert (found["threshold"], found["share_answered"], found["accuracy"]) == (confidence[49], 0.5, 0.5)


@pytest.mark.parametrize(("confidence", "right"), [(np.linspace(1, 0, 100), 10), (np.full(100, 0.7), 50)])
def test_a_few_lucky_rows_or_part_of_a_tie_set_no_threshold(confidence, right):
    both = [dict.fromkeys(["validation", "test"], each) for each in (confidence, np.arange(100) < right)]
    assert texts.automation(*both, target=0.9)["threshold"] is None


@pytest.mark.parametrize(("gain", "words"), [(0.1, "is ahead"), (0.01, "NOT clearly ahead"), (-0.1, "BEHIND")])
def test_the_verdict_follows_the_interval(gain, words):
    sentence = texts.verdict(Interval(gain, 0.05), "accuracy", "TF-IDF", unused_rows=5)["verdict"]
    assert words in sentence and ("max_train_examples all" in sentence) == (gain < 0.05)


def test_of_many_classes_the_confused_ones_are_drawn_and_listed():
    truth = np.concatenate([np.arange(40).repeat(10), np.arange(40, 50).repeat(3)])
    predicted, names = np.where(truth == 47, 42, truth), [f"c{n}" for n in range(50)]
    assert {42, 47} <= set(plots._most_confused(truth, predicted, np.bincount(truth)))
    assert texts.confused_pairs(predicted, truth, names).to_numpy().tolist() == [["c47", "c42", 3]]
    worst = texts.scores_by_label(predicted, truth, names).head(2)
    assert list(worst.index) == ["c47", "c42"] and worst.loc["c42", ["precision", "recall"]].tolist() == [0.5, 1]


def test_tfidf_reads_a_script_without_spaces_and_compares_pairs():
    def accuracy(columns, labels):
        rows = Dataset.from_dict(columns)
        features = texts.tfidf_features({"test": rows.select(range(100, 140)), "train": rows.select(range(100))})
        return LinearSVC().fit(features["train"], labels[:100]).score(features["test"], labels[100:])

    labels, filler = np.arange(140) % 2, [chr(0x4E00 + n) + chr(0x5E00 + n) for n in range(141)]
    assert accuracy({"text": [filler[n] + ["难吃", "美味"][n % 2] for n in range(140)]}, labels) == 1
    words = [f"w{n % 7}" for n in range(141)]
    assert accuracy({"text": words[:140], "text_pair": [words[n + n % 2] for n in range(140)]}, labels) == 1


@pytest.mark.parametrize(
    ("rows", "length", "classes", "plan"),
    [
        (100, 10, 2, (16, 6)),
        (9000, 15, 2, (32, 2)),
        (9000, 15, 77, (32, 4)),
        (9000, 50, 77, (32, 2)),
        (9000, 190, 2, (16, 1)),
    ],
)
def test_the_plan_follows_the_rows_the_classes_and_the_budget(rows, length, classes, plan):
    settings, lengths = SimpleNamespace(batch_size="auto", token_budget=1_000_000), [length] * rows
    settings.batch_size = texts.plan_batch_size(settings, lengths)
    assert (settings.batch_size, texts.plan_epochs(settings, lengths, classes)) == plan
