"""`make bench-score` at a tiny size. Its clock is given a count for the time, so nothing here is timed."""

import itertools
import math
from dataclasses import replace

import pytest
import torch
from transformers import BertForPreTraining

from benchmarks.notebook_cells import run_until_training
from benchmarks.score import clock as clock_module
from benchmarks.score.clock import Clock, Goal, Reached
from benchmarks.score.stock_bert import loss_at_targets, padded
from benchmarks.time_to_score import ROWS, summary, train_one_side
from trainbook.run import Run

pytestmark = pytest.mark.offline
NEVER = Goal(math.inf)
BRIEF = {
    "bert_yelp": {"epochs": 1, "batch_size": 8, "checks": 2},
    "bert_pretraining": {"steps": (1, 1)},
    "word_lm": {"epochs": 1, "batch_size": 4},
    "cnn_fashion_mnist": {"epochs": 2, "batch_size": 8},
}


@pytest.fixture
def spend(monkeypatch):
    seconds = []
    monkeypatch.setattr(clock_module, "now", lambda: sum(seconds))
    return seconds.append


def test_the_clock_counts_the_work_and_neither_validation_nor_what_lies_between(spend):
    def validate():
        spend(1000)
        return {"loss": next(losses), "accuracy": 0}

    clock, losses = Clock(Goal(2, lower_is_better=True)), itertools.count(3, -1)
    with clock.running():
        spend(5)
    spend(100)
    with pytest.raises(Reached), clock.running():
        for _ in range(9):
            spend(10)
            clock.check(validate)
    assert clock.checks == [(15, 3), (25, 2)] and clock.reached


def test_the_probe_is_on_the_notebooks_clock_and_may_pass_before_any_step(tiny_bert, spend, monkeypatch):
    def slow_fit(run, function, fit=Run.fit_once):
        spend(7)
        return fit(run, function)

    monkeypatch.setattr(Run, "fit_once", slow_fit)
    clock = train_one_side(ROWS["bert_yelp"]._replace(goal=Goal(0)), False, {"model": tiny_bert})
    assert (len(clock.checks), clock.seconds, clock.reached) == (1, 7, True)


def test_a_notebook_that_misses_the_goal_is_checked_to_its_last_step(tiny):
    row = ROWS["word_lm"]._replace(goal=NEVER, check_every=2)
    clock = train_one_side(row, False, tiny("word_lm").parameters | {"max_steps": 5, "batch_size": 4})
    assert len(clock.checks) == 3 and not clock.reached


@pytest.mark.parametrize("name", BRIEF)
def test_each_stock_recipe_trains_and_is_scored(name, tiny, monkeypatch):
    monkeypatch.setattr("benchmarks.score.plain_loop.CHECKS", 2)
    row = ROWS[name]._replace(goal=NEVER, stock=replace(ROWS[name].stock, **BRIEF[name]))
    scores = [score for _, score in train_one_side(row, True, tiny(name).parameters | {"batch_size": 4}).checks]
    assert len(scores) >= 2 and all(map(math.isfinite, scores))


def test_the_stock_pretraining_loss_is_the_librarys(tiny):
    notebook = run_until_training("bert_pretraining", tiny("bert_pretraining").parameters)
    batch, bert = padded(notebook["shown"]), BertForPreTraining(notebook["config"]).eval()
    inputs = {name.replace("pair_labels", "next_sentence_label"): value for name, value in batch.items()}
    assert torch.allclose(loss_at_targets(bert, batch), bert(**inputs).loss, atol=1e-5)


def test_a_ratio_needs_the_notebook_to_reach_the_goal_and_a_stock_miss_is_marked():
    def clocks(*ends):
        return [Clock(Goal(0.9), [end]) for end in ends]

    found = summary(Goal(0.9), clocks((10, 0.9), (20, 0.95), (90, 0.9)), clocks((50, 0.9), (60, 0.8), (70, 0.9)))
    assert [found[key] for key in ("trainbook", "best_stock", "times_sooner", "reached")] == [20, 60, 3, False]
    assert summary(Goal(0.9), clocks((10, 0.8)), clocks((50, 0.9)))["times_sooner"] is None
