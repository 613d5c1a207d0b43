import contextlib
import json
import math
import random
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

from benchmarks.notebook_cells import run_cells
from tests.squad.test_squad_reader import flat_rows, one_answer_each, write_lines
from tests.support.edits import evaluation_of, predictions_of
from tests.support.forks import without_trainbook
from tests.support.helpers import largest_gap, results_of
from trainbook.cli import main
from trainbook.errors import TrainbookError
from trainbook.squad import compare, map_questions, squad_scores
from trainbook.storage import run_folder

NAME = "bert_squad"
WITHOUT_TRAINBOOK = """
import json, runpy, sys
ask = runpy.run_path("run/model/answering.py")["Answerer"]("run/model")
print(json.dumps([ask(*pair) for pair in json.load(sys.stdin)]))
"""
WORDS = [
    "the",
    "Zürich",
    "cafe\u0301",
    "İstanbul",
    "ﬁne",
    "😀",
    "👍🏽",
    "東京",
    "don't",
    "3.5%",
    "xylophonist",
    "(a)",
]
SPACES = [" ", "  ", "\n", "\r\n", "\t", "\u00a0", "\u2009", "\u3000", " \u200b "]


@pytest.fixture(scope="module")
def notebook(tiny_bert, tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("squad")):
        return run_cells(NAME, {"model": tiny_bert}, stop_at="= train(")


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(None, marks=pytest.mark.offline, id="tiny"),
        "distilbert/distilbert-base-cased-distilled-squad",
        "FacebookAI/roberta-base",
    ],
)
def tokenizer(request, tiny_bert):
    return AutoTokenizer.from_pretrained(request.param or tiny_bert)


@settings(max_examples=150)
@given(
    pieces=st.lists(st.tuples(st.sampled_from(SPACES), st.sampled_from(WORDS)), min_size=1, max_size=60),
    place=st.floats(0, 0.999),
    words=st.integers(1, 2),
    question=st.integers(1, 40),
)
def test_labelled_spans_decode_back_to_their_answers(notebook, tokenizer, pieces, place, words, question):
    first = int(place * len(pieces))
    passage = "".join(map("".join, pieces))
    start = len("".join(map("".join, pieces[:first])) + pieces[first][0])
    end = len("".join(map("".join, pieces[: first + words])))
    sizes = {"window": 64, "stride": 32, "question": 12}
    windows, found = notebook["cut_windows"](tokenizer, "why " * question, passage, sizes), []
    for window in windows:
        assert len(window["input_ids"]) <= 64
        label, logits = notebook["label_window"](window, start, end), torch.zeros(len(window["input_ids"]), 2)
        logits[label, [0, 1]] = 9
        found.append(notebook["best_span"](logits, window, 64))
        if label != [0, 0]:
            assert notebook["across_windows"](found[-1:], passage)["text"] == passage[start:end]
    best = notebook["across_windows"](found, passage)
    assert (best["start"], best["end"], best["no_answer_score"]) == (start, end, -18)


def test_a_single_window_is_the_tokenizers_own_pair_and_several_miss_nothing(notebook, tokenizer):
    question, passage = "Who came?", "The cat and the dog came, and then the others did too. " * 5
    cut = notebook["cut_windows"]
    (whole,) = cut(tokenizer, question, passage, {"window": 512, "stride": 8, "question": 64})
    assert whole["input_ids"] == tokenizer(question, passage)["input_ids"]
    first, *rest = cut(tokenizer, question, passage, {"window": 32, "stride": 8, "question": 64})
    assert first["starts"] + [start for window in rest for start in window["starts"][8:]] == whole["starts"]
    assert all(len(window["starts"]) > 8 for window in rest)


@pytest.mark.offline
@given(seed=st.integers(0, 10**6), longest=st.integers(1, 9))
def test_the_best_span_is_the_one_that_a_loop_finds(notebook, seed, longest):
    logits = torch.randn(15, 2, generator=torch.Generator().manual_seed(seed))
    window = {"passage_at": 4, "starts": list(range(4, 14)), "ends": list(range(4, 14))}
    spans = [(first, last) for first in range(4, 14) for last in range(first, min(first + longest, 14))]
    found = notebook["best_span"](logits, window, longest)
    assert (found["start"], found["end"]) == max(spans, key=lambda span: logits[span[0], 0] + logits[span[1], 1])


@pytest.mark.offline
@given(
    rows=st.lists(
        st.tuples(st.sampled_from([-2, 0, 1, 5, math.inf]), st.sampled_from([[], ["a b"], ["b"]])), min_size=1
    )
)
def test_the_curve_is_the_score_at_each_threshold(notebook, rows):
    table = pd.DataFrame(rows, columns=["no_answer_score", "answers"])
    table["text"] = ["b" if math.isfinite(score) else "" for score in table["no_answer_score"]]
    for threshold, f1 in notebook["f1_by_threshold"](table).items():
        assert f1 == pytest.approx(
            squad_scores(table["text"].where(table["no_answer_score"] < threshold, ""), table["answers"])["f1"]
        )


@pytest.mark.offline
@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "electra"])
def test_the_loss_and_gradients_are_the_stock_models_on_each_window(family, tiny_encoder, device):
    notebook = run_cells(NAME, {"model": tiny_encoder(family), "dropout": 0}, stop_at="= train(")
    assert notebook["packed"] == (family != "electra")
    ours, rows = notebook["build_model"]().to(device), notebook["for_training"].select(range(0, 60, 10)).to_list()
    stock = AutoModelForQuestionAnswering.from_config(notebook["load_config"](notebook["settings"].model, 0))
    stock.to(device).load_state_dict(ours.state_dict())
    batch = {
        name: each.to(device) if torch.is_tensor(each) else each
        for name, each in notebook["collate"](rows).items()
    }
    loss, expected = notebook["summed_loss"](ours, batch) / batch["labels"].numel(), 0
    for row in rows:
        start, end = torch.tensor(row.pop("label"), device=device)[:, None]
        inputs = {name: torch.tensor([ids], device=device) for name, ids in row.items()}
        expected += stock(**inputs, start_positions=start, end_positions=end).loss / len(rows)
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5)
    (loss + expected).backward()
    assert largest_gap(*({name: w.grad for name, w in each.named_parameters()} for each in (ours, stock))) < 1e-5


@pytest.mark.offline
@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "electra"])
def test_the_steps_by_hand_are_what_training_and_answering_do(family, tiny_encoder):
    parameters = {"model": tiny_encoder(family, initializer_range=0.3), "max_answer_length": 3}
    lesson = SimpleNamespace(**run_cells(NAME, parameters, stop_at="= train("))
    (window,) = lesson.cut_windows(lesson.tokenizer, lesson.tea_question, lesson.tea_passage, lesson.sizes)
    assert lesson.label_window(window, lesson.tea_start, lesson.tea_end) == lesson.tea_label

    torch.manual_seed(lesson.settings.seed)
    reader, batch = lesson.build_model().eval(), lesson.collate([window | {"label": lesson.tea_label}])
    for loss in (lesson.loss_by_pytorch, lesson.summed_loss(reader, batch) / 2):
        assert loss.item() == pytest.approx(lesson.loss_by_hand.item(), abs=1e-4)

    span = lesson.best_span(lesson.tea_logits, window, 3)
    assert (span["start"], span["end"]) == (lesson.first_character, lesson.end_character)
    assert span["score"] == lesson.before_training[0]["its score"] == lesson.span_scores.max().item()


@pytest.mark.offline
def test_the_worked_scores_are_the_real_ones(notebook):
    assert notebook["f1_by_hand"] == pytest.approx(compare("in the hills", [notebook["tea_answer"]])[1])
    curve = notebook["f1_by_threshold"](notebook["five"])
    assert curve.tolist() == pytest.approx(list(notebook["f1_at"].values()))


@pytest.mark.offline
def test_own_questions_give_a_model_that_answers_alike_without_trainbook(tiny_bert):
    rows = flat_rows(articles=30)
    for number, row in enumerate(rows):
        row["context"] = "and then " * (number // 2 % 30) + row["context"]  # so that each start is wrong, but one
    whole = {"text": [rows[58]["context"]], "answer_start": [0]}
    extra = [rows[58] | {"id": "all of it", "answers": whole}, rows[1] | {"id": "wordy", "question": "no " * 99}]
    write_lines([*rows[:100], *extra], "own/train.jsonl")
    write_lines(flat_rows(first=90), "own/validation.jsonl")
    write_lines(rows[100:], "own/test.jsonl")
    parameters = {"data": "own", "model": tiny_bert, "max_length": 56, "stride": 16, "learning_rate": 0.005}
    notebook = run_cells(NAME, parameters | {"epochs": 12, "output_dir": "run"})
    results = results_of("run")
    assert results["repairs"] == {
        "answers_moved": 58, "answers_skipped": 0, "questions_cut": 1, "answers_in_no_window": 1,
    }  # fmt: skip
    assert results["metrics"]["answerable_f1"] > 90 and results["baseline"]["f1"] == 50
    predictions = json.loads(Path("run/predictions.json").read_text())
    assert list(predictions) == [row["id"] for row in rows[100:]]
    config = AutoModelForQuestionAnswering.from_pretrained("run/model").config
    assert config.abstain_threshold == results["abstain_threshold"]
    pairs = [(row["question"], row["context"]) for row in rows[100:]]
    *replies, blank = json.loads(without_trainbook(WITHOUT_TRAINBOOK, [*pairs, ("yes?", " ")]))
    assert [reply["answer"] for reply in replies] == list(predictions.values())
    assert list(blank) == ["answer", "text", "start", "end", "doubt"]
    no_answer_scores = notebook["test"]["no_answer_score"].tolist()
    assert [reply["doubt"] for reply in replies] == pytest.approx(no_answer_scores, abs=1e-3)
    assert blank["answer"] == ""


@pytest.mark.offline
def test_where_every_question_has_an_answer_the_model_never_abstains(tiny_bert):
    write_lines([row for row in flat_rows(10) if row["answers"]["text"]])
    run_cells(NAME, {"data": "questions.jsonl", "model": tiny_bert, "max_steps": 0, "output_dir": "run"})
    assert all(json.loads(Path("run/predictions.json").read_text()).values())
    assert "unanswerable_f1" not in results_of("run")["metrics"]


@pytest.mark.offline
def test_a_pretraining_runs_model_goes_through():
    tiny = {
        "architecture": {"hidden_size": 32, "intermediate_size": 64},
        "vocab_size": 300,
        "max_eval_examples": 7,
    }
    run_cells("bert_pretraining", tiny | {"max_steps": 2, "output_dir": "pretrained"})
    run_folder.release()
    run_cells(NAME, {"model": "pretrained/model", "max_steps": 2, "output_dir": "run"})
    assert results_of("run")["steps"] == 2


@pytest.mark.offline
def test_a_stride_that_leaves_no_room_is_refused(tiny_bert):
    with pytest.raises(TrainbookError, match="stride of 120 leaves no room in a window of 128"):
        run_cells(NAME, {"model": tiny_bert, "stride": 120})


def test_a_long_passage_gets_the_tokenizers_own_tokens_and_is_tokenized_once(notebook, tokenizer):
    draw = random.Random(0)
    passage = "".join(draw.choice(WORDS) + draw.choice(SPACES) for _ in range(40_000))
    sizes, cut = {"window": 64, "stride": 0, "question": 12}, notebook["cut_windows"]
    windows = cut(tokenizer, "Who?", passage, sizes)
    pair = tokenizer("Who?", passage, return_offsets_mapping=True, return_token_type_ids=True, verbose=False)
    tokens = zip(pair["input_ids"], pair["token_type_ids"], pair["offset_mapping"], strict=True)
    assert len(passage) > 200_000
    assert [token for token, part in zip(tokens, pair.sequence_ids(), strict=True) if part == 1] == [
        (window["input_ids"][place], window["token_type_ids"][place], span)
        for window in windows
        for place, span in enumerate(zip(window["starts"], window["ends"], strict=True), window["passage_at"])
    ]
    misses = notebook["tokenize_passage"].cache_info().misses
    cut(tokenizer, "Why?", passage, sizes)
    assert notebook["tokenize_passage"].cache_info().misses == misses


@pytest.mark.offline
def test_a_long_passage_without_spaces_loses_nothing(notebook):
    assert notebook["tokenize_passage"](notebook["tokenizer"], "東" * 200_001)[1] == list(range(200_001))


@pytest.mark.offline
def test_long_passages_are_cut_a_few_at_a_time_into_the_same_windows(notebook, monkeypatch):
    passages = [f"the {number} cats " * (1 if number % 3 else 40) for number in range(12)]
    rows = {"question": ["Who?"] * 12, "passage": passages, "answer_start": [0] * 12}
    rows["answer_end"] = [len(passages[n]) if n in (0, 6) else 3 for n in range(12)]  # two fit in no window
    monkeypatch.setattr("trainbook.squad.windows._LONG_PASSAGE", 100)
    monkeypatch.setattr("trainbook.squad.windows._TEXT_AT_ONCE", 100)
    batches = []

    def to_windows(batch, indices):
        batches.append(indices)
        return notebook["to_windows"](batch, indices, for_training=True)

    questions = Dataset.from_dict(rows)
    found = map_questions("cutting", questions, to_windows)
    assert batches == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]]
    assert found.to_dict() == notebook["to_windows"](rows, list(range(12)), for_training=True)
    assert set(found["question"]) == set(range(12)) - {0, 6}
    assert set(map_questions("cutting", questions.select([0, 3, 6]), to_windows)["question"]) == {1}


@pytest.mark.offline
def test_named_columns_serve_training_scoring_and_predicting(tiny_bert):
    def write(path, first, names, **options):
        table = one_answer_each(flat_rows(first=first))[["question", "context", "answer"]]
        table.set_axis(names, axis=1).to_csv(path, index=False, **options)

    named = {"question_column": "query", "context_column": "review", "answer_column": "span"}
    write("own.csv", 0, list(named.values()), sep="#")
    parameters = {"data": "own.csv", "separator": "#", "model": tiny_bert, "max_steps": 1, "output_dir": "run"}
    run_cells(NAME, parameters | named)
    assert evaluation_of("run", "own.csv")["left_out"] == {"trained_on": 12}

    write("usual.csv", 9, ["question", "context", "answer"])
    write("alike.csv", 9, list(named.values()))
    write("other.csv", 9, ["ask", "story", "gold"], encoding="utf-16-le")
    others = ["-p", "question_column", "ask", "-p", "context_column", "story", "-p", "answer_column", "gold"]
    scores, no_answer_scores = (
        evaluation_of("run", "usual.csv"),
        [row["doubt"] for row in predictions_of("run", "usual.csv")],
    )
    assert (scores["rows"], len(no_answer_scores)) == (16, 16)
    for arguments in (["alike.csv"], ["other.csv", *others, "-p", "encoding", "utf-16-le"]):
        found = evaluation_of("run", *arguments)
        assert (found["metrics"], found["is_held_out"]) == (scores["metrics"], True)
        assert main(["predict", "run", *arguments, "--out", "again.csv"]) == 0
        assert pd.read_csv("again.csv", dtype=str)["doubt"].tolist() == no_answer_scores


@pytest.mark.offline
def test_the_baseline_before_training_is_the_score_of_a_run_with_no_steps(tiny_encoder):
    own = {"model": tiny_encoder("bert", initializer_range=0.3), "training_args": {"bf16": False}}
    write_lines([row for row in flat_rows(30) if row["answers"]["text"]])
    own |= {"data": "questions.jsonl", "learning_rate": 0.005}
    for steps in (0, 30):
        run_cells(NAME, own | {"max_steps": steps, "output_dir": f"after-{steps}"})
    untrained, trained = results_of("after-0"), results_of("after-30")
    assert trained["other_baselines"]["before_training"] == untrained["metrics"]
    assert trained["gain"]["gain"] == pytest.approx(trained["metrics"]["f1"] - untrained["metrics"]["f1"])
    assert untrained["gain"]["gain"] == 0 < trained["gain"]["gain"]


@pytest.mark.offline
@pytest.mark.parametrize("family", ["bert", "distilbert"])
@pytest.mark.parametrize(("share", "trained"), [(0.0, "embeddings 0 1"), (0.5, "1"), (1.0, "")])
def test_the_lower_layers_are_frozen_and_the_head_never(family, share, trained, tiny_encoder):
    notebook = run_cells(NAME, {"model": tiny_encoder(family), "frozen_share": share}, stop_at="= train(")
    names = [name for name, weight in notebook["build_model"]().named_parameters() if weight.requires_grad]
    parts = {part for name in names for part in name.split(".")} & {"embeddings", "0", "1", "qa_outputs"}
    assert parts == {*trained.split(), "qa_outputs"}
