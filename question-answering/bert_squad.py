# ---
# jupyter:
#   jupytext:
#     cell_metadata_filter: tags,-all
#     formats: ipynb,py:percent
#     notebook_metadata_filter: -jupytext.text_representation.jupytext_version
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---
# %% [markdown]
# # Answer questions from a passage, or say that it does not
#
# Given a question and a text, the model marks the words that answer it. In SQuAD 2.0 many questions have no answer
# in their text, so it must also learn when to abstain. You will write the four parts that make this hard: windows
# over long passages, labels from character offsets, the best span across windows, and the threshold. You end with
# a model, and the code to run it on your own documents.
#
# | preset | trains | on 2 CPU cores | test F1 (95% interval) | always abstaining |
# |:--|:--|:--|:--|:--|
# | `sample`, default | DistilBERT on model-written questions | 40 s, 2.9 GB | 77 (63 to 91) | 43 |
# | `laptop` | the same on 3,000 of SQuAD 2.0's | 24 min, 6.8 GB | **61.9** (59.9 to 64.0) | 47.9 |
# | `full` | BERT-base on all of them | needs a GPU | not measured here | |
#
# The times are from a CPU with native bf16. Here is how the `laptop` run chose when to abstain, on real questions
# that it had not trained on.
#
# ![The model's doubt on each kind of question, and F1 by threshold](figures/bert_squad_laptop.png)

# %% [markdown]
# ## Parameters
#
# Edit them here, or from a terminal: `trainbook run bert_squad -p preset laptop`. `None` means the preset's
# value, from the table below.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a Hub id; SQuAD's nested JSON or a table of questions; or a folder of train and dev files
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
question_column = None  # None looks for question; a nested field is named as in data.question
context_column = None  # the passage's column; None looks for context or passage
answer_column = None  # None looks for answers or answer
encoding = None  # of a text file, such as cp1250; None detects it
separator = None  # between a text file's columns; None detects it
header = None  # True, False or the number of the row that names the columns; None detects it
group_column = None  # questions that agree in it stay in one split; None goes by article or passage
time_column = None  # the latest questions by it are held out
max_skipped_share = None  # reading stops if more of the questions than this are unusable; None is 0.05
model = None  # a Hub id or a folder, such as the model of a bert_pretraining run
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data
seed = 0  # decides the splits, the order of the windows, any new weights and dropout
batch_size = None  # windows per step, over all the workers together
learning_rate = None  # the peak of the schedule
epochs = None  # a number, or auto for more epochs on fewer questions
max_steps = None  # replaces epochs; 0 scores the model without training it
save_steps = None  # steps between checkpoints
dropout = None  # None keeps the model's rates; 0 turns all of it off
max_length = None  # tokens in a window, with the question
stride = None  # tokens of the passage that a window shares with the next
max_answer_length = None  # tokens in the longest answer that the model may give
max_train_examples = None  # a seeded subset of this many questions, or all
max_eval_examples = None  # the same, for validation and for test
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

# %% [markdown]
# To find answers from nothing takes a hundred thousand examples and a GPU. So the two small presets start from a
# DistilBERT that has learnt that on SQuAD 1.1, where every question has one, and teach it to abstain. `full`
# starts from plain BERT. It is the recipe by which pretrained models are compared.

# %%
SQUAD, READER = "rajpurkar/squad_v2", "distilbert/distilbert-base-cased-distilled-squad"
# fmt: off
PRESETS = {
    #                      sample              laptop  full
    "data":               ("sample:questions", SQUAD,  SQUAD),
    "model":              (READER,             READER, "google-bert/bert-base-uncased"),
    "max_train_examples": ("all",              3000,   "all"),
    "max_eval_examples":  ("all",              2000,   "all"),
    "max_length":         (128,                384,    512),
    "stride":             (32,                 128,    128),
    "max_answer_length":  (30,                 30,     30),
    "batch_size":         (8,                  16,     48),
    "epochs":             (1,                  "auto", 3),
    "learning_rate":      (5e-5,               5e-5,   3e-5),
    "save_steps":         (100,                50,     1000),
}
# fmt: on

# %% [markdown]
# ## Setting up
#
# The method is in the cells below. The `trainbook` package does the chores: it reads files, saves checkpoints and
# draws. On Colab, or wherever it is missing, first run `%pip install git+URL` with this repository's URL.

# %%
import math
import re
import runpy
from functools import lru_cache
from itertools import chain, groupby
from pathlib import Path
from typing import Any
from unicodedata import category

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForQuestionAnswering, AutoTokenizer, PreTrainedModel

# %%
from trainbook import plots
from trainbook.batches import Batch, Batches, Row
from trainbook.inference import map_batches
from trainbook.packing import accept_packed, can_pack, pack
from trainbook.pretrained import load_config, load_model, load_tokenizer
from trainbook.progress import format_duration, say
from trainbook.run import OfficialForm, Run
from trainbook.settings import at_least
from trainbook.squad import (
    QuestionAnswerer,
    TokenizerAndCode,
    compare,
    describe_windows,
    map_questions,
    read_questions,
    squad_scores,
    window_sizes,
)  # fmt: skip
from trainbook.squad import plots as squad_plots
from trainbook.training import train

# %% [markdown]
# Starting a run fills in the preset and opens the folder that the results will go to. It also checks every
# parameter, so that a slip fails now and not an hour in.

# %%
run = Run.from_notebook("bert_squad", globals(), PRESETS, allowed={"stride": at_least(0)})
settings = run.settings
tokenizer, config = load_tokenizer(settings.model), load_config(settings.model, settings.dropout, num_labels=2)
sizes = window_sizes(settings, tokenizer)

# %% [markdown]
# ## The questions
#
# Questions on one passage give each other away, so splits that your data lacks are cut by article or by passage.
# SQuAD's own test set is secret, so its dev set is our `test`, and `validation` comes out of `train`. The `sample`
# passages and questions are **model-written**, and plainer than SQuAD's.

# %%
questions = run.read(read_questions)  # if `model` is an earlier run, no question that it trained on is held out
splits = dict(questions.splits)
if len(questions.test_copies):  # test questions that are training questions too, and so are scored apart
    splits["copies"] = questions.test_copies
has_answer = np.array(splits["train"]["answer_start"][:]) >= 0
for row in splits["train"].select(np.unique(~has_answer, return_index=True)[1]).to_list():
    note = "" if row["answers"] else "The passage does not say."
    squad_plots.passage(row["passage"], row["question"], (row["answer_start"], row["answer_end"]), note=note)

# %% [markdown]
# ## Scoring, and a baseline
#
# Case, punctuation and articles aside, *exact* asks whether the answer is one of those accepted, and *F1* gives
# credit for the words that the two share. On a question with no answer, abstaining scores 100 and anything else
# 0. So a model that never answers has a score, and on SQuAD 2.0's dev set it is about 50.

# %%
for guess in ["the Cordouan tower", "a tower in France", ""]:
    print("{!r:<22} exact {:3.0f}, F1 {:3.0f}".format(guess, *compare(guess, ["Cordouan tower"])))
say(f"On the training questions, always abstaining scores {100 * np.mean(~has_answer):.1f}.")

# %% [markdown]
# ## Windows over a long passage
#
# The model reads `[CLS] question [SEP] passage [SEP]`, up to a fixed length. Cutting a passage short would lose
# answers, so a long one is read in windows, each behind the same question. Neighbours overlap by `stride` tokens,
# so an answer that one window cuts in two is whole in the next.
#
# The tokenizer also gives each token's *offsets*: the characters that it came from. They are the only safe way
# between tokens and text. Decoding tokens would lose case, accents and spacing.


# %%
@lru_cache(maxsize=1)  # the next question is usually on the same passage
def tokenize_passage(tokenizer: Any, passage: str) -> tuple[list[int], list[int], list[int]]:
    """Each token's id, start and end. A book goes in pieces, cut between words, which takes less memory."""
    ids, starts, ends = [], [], []
    for piece in re.finditer(r".{1,100000}(?:\Z|(?<=\S)(?= \S))|.{100000}", passage, re.DOTALL):
        tokens = tokenizer(piece[0], add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ids += tokens["input_ids"]
        starts += [piece.start() + start for start, _ in tokens["offset_mapping"]]
        ends += [piece.start() + end for _, end in tokens["offset_mapping"]]
    return ids, starts, ends


def cut_windows(tokenizer: Any, question: str, passage: str, sizes: dict[str, int]) -> list[dict[str, Any]]:
    ids, starts, ends = tokenize_passage(tokenizer, passage)
    # With a one-word stand-in for the passage, the tokenizer shows which special tokens go around it.
    frame = tokenizer(question, "a", return_token_type_ids=True, verbose=False)
    asked, stand_in = ([at for at, part in enumerate(frame.sequence_ids()) if part == wanted] for wanted in (0, 1))
    dropped = set(asked[sizes["question"] :])
    before = [place for place in range(stand_in[0]) if place not in dropped]
    after = range(stand_in[-1] + 1, len(frame["input_ids"]))
    room = sizes["window"] - len(before) - len(after)

    def framed(name: str, middle: list[int]) -> list[int]:
        return [frame[name][place] for place in before] + middle + [frame[name][place] for place in after]

    windows = []
    for first in range(0, max(len(ids) - sizes["stride"], 1), room - sizes["stride"]):
        end = min(first + room, len(ids))
        windows.append({
            "input_ids": framed("input_ids", ids[first:end]),
            "token_type_ids": framed("token_type_ids", [frame["token_type_ids"][stand_in[0]]] * (end - first)),
            "passage_at": len(before),  # where in the window the passage begins
            "starts": starts[first:end],
            "ends": ends[first:end],
            # The characters between the tokens that are left out on either side.
            "covers": [ends[first - 1] if first else 0, starts[end] if end < len(ids) else len(passage)],
            "question_was_cut": bool(dropped),
        })  # fmt: skip
    return windows


# %% [markdown]
# ## From characters to labels
#
# A window's label is two positions: the answer's first token and its last. If the window does not hold the whole
# answer, both point at `[CLS]`, in position 0. That is how the model says "not here", and a question with no
# answer is one for which every window says so. Here is a passage in windows made small, to show several.


# %%
def label_window(window: Row, answer_start: int, answer_end: int) -> list[int]:
    if answer_start < window["covers"][0] or window["covers"][1] < answer_end:
        return [0, 0]
    offsets = enumerate(zip(window["starts"], window["ends"], strict=True), start=window["passage_at"])
    inside = [place for place, (start, end) in offsets if start < answer_end and answer_start < end]
    return [inside[0], inside[-1]] if inside else [0, 0]


row = splits["train"][int(has_answer.argmax())]
skipped = max(row["answer_start"] - 2000, 0)  # of a long passage, only the part around the answer is drawn
span = (row["answer_start"] - skipped, row["answer_end"] - skipped)
excerpt = row["passage"][skipped : max(row["answer_end"] + 200, 600)]
small = cut_windows(tokenizer, row["question"], excerpt, {"window": 52, "stride": 12, "question": 12})[-8:]
labels = [label_window(window, *span) for window in small]
squad_plots.windows(small, labels, span)
for window, (first, last) in zip(small, labels, strict=True):
    print(f"tokens {first:2} to {last:2}:", tokenizer.decode(window["input_ids"][first : last + 1]))

# %% [markdown]
# Now every question. One whose answer fits in no window would teach the model that it has none, so training leaves
# it out. Validation and test keep all of theirs.


# %%
def to_windows(rows: Batch, indices: list[int], for_training: bool) -> Batch:
    made: list[Row] = []
    for n, index in enumerate(indices):
        start, end = rows["answer_start"][n], rows["answer_end"][n]
        own = cut_windows(tokenizer, rows["question"][n], rows["passage"][n], sizes)
        for window in own:
            window |= {"question": index, "label": label_window(window, start, end)}
            window["length"] = len(window["input_ids"])
        if not for_training or start < 0 or any(window["label"][0] for window in own):
            made += own
    return {name: [window[name] for window in made] for name in own[0]}


windows = {
    name: map_questions(f"cutting {name}", split, to_windows, for_training=name == "train")
    for name, split in splits.items()
}
left_out = describe_windows(splits, windows, sizes)

# %% [markdown]
# ## Batches without padding
#
# The usual recipe pads every window to 384 tokens, though SQuAD's average fewer than half that. `pack` lays a
# batch's windows end to end instead, and `accept_packed` keeps each from attending to the others; `bert_yelp`
# shows how. An encoder that it does not know gets padded batches of like lengths.

# %%
packed = can_pack(config)
input_names = ["input_ids", "token_type_ids"] if getattr(config, "type_vocab_size", 0) > 1 else ["input_ids"]


def collate(rows: list[Row]) -> Batch:
    columns = {name: [row[name] for row in rows] for name in input_names}
    if packed:
        inputs = pack(columns["input_ids"], columns.get("token_type_ids"))
    else:
        inputs = dict(tokenizer.pad(columns, padding_side="right", return_tensors="pt", verbose=False))
    return inputs | {"labels": torch.tensor([row["label"] for row in rows])}


for_training = windows["train"].select_columns([*input_names, "label"])
lengths = np.array(windows["train"]["length"][:])
batches = Batches(for_training, collate, settings.batch_size, settings.seed, None if packed else lengths)
say(f"{config.model_type} takes the {'padding-free' if packed else 'length-grouped padded'} path.")

# %% [markdown]
# ## The model and its loss
#
# The model is an encoder with a tiny head, which gives each token two logits: one for being the answer's start,
# and one for being its end. So each window is two classifications, whose classes are its own tokens. The softmax
# must run over one window and not over the packed row, so the logits go back into a row each.


# %%
def build_model() -> PreTrainedModel:
    reader = load_model(AutoModelForQuestionAnswering, settings.model, config)
    if packed:
        accept_packed(reader)
    return reader


def window_logits(reader: PreTrainedModel, batch: Batch) -> Tensor:
    """(windows, tokens, 2), and minus infinity past each window's end."""
    output = reader(**{name: value for name, value in batch.items() if name not in ("labels", "rows")})
    logits = torch.stack([output.start_logits, output.end_logits], dim=-1).float()
    if packed:
        return pad_sequence(list(logits[0].split(batch["lengths"])), batch_first=True, padding_value=-math.inf)
    return logits.masked_fill(batch["attention_mask"][..., None] == 0, -math.inf)


def summed_loss(reader: PreTrainedModel, batch: Batch) -> Tensor:
    return torch.nn.functional.cross_entropy(window_logits(reader, batch), batch["labels"], reduction="sum")


# %% [markdown]
# ## The best span
#
# A span's score is its first token's start logit plus its last token's end logit. Taking the best of each apart
# can give an end before the start, or half the passage. So score every pair that is in the passage, in order and
# not too long. The same sum at `[CLS]` is the window's score for "not here".


# %%
def best_span(logits: Tensor, window: dict[str, Any], longest: int) -> dict[str, Any]:
    not_here = logits[0].sum().item()
    start, end = logits[window["passage_at"] :][: len(window["starts"])].T
    if not len(start):
        return {"not_here": not_here, "score": -math.inf, "start": 0, "end": 0}
    scores = start[:, None] + end[None, :]
    allowed = torch.ones_like(scores, dtype=torch.bool).triu().tril(longest - 1)
    first, last = divmod(int(scores.masked_fill(~allowed, -math.inf).argmax()), len(end))
    characters = {"start": window["starts"][first], "end": window["ends"][last]}
    return {"not_here": not_here, "score": scores[first, last].item(), **characters}


made_up = torch.tensor([[0.0, 0], [0, 4], [3, 1], [5, 0], [0, 2]])  # start and end logits of five tokens
print("Apart, the best start is token {} and the best end is token {}.".format(*made_up.argmax(0).tolist()))
together = best_span(made_up, {"passage_at": 1, "starts": [1, 2, 3, 4], "ends": [1, 2, 3, 4]}, longest=30)
print("Together, they are tokens {start} to {end}, with a score of {score:.0f}.".format(**together))

# %% [markdown]
# A question's answer is the best span of all its windows. Most windows of a long text rightly say "not here", so
# the one to listen to is the one that says it least. The model's *doubt* is how far that exceeds the span's score.


# %%
def across_windows(spans: list[dict[str, Any]], passage: str) -> dict[str, Any]:
    best = max(spans, key=lambda span: span["score"])
    start, end = best["start"], best["end"]
    while start < end < len(passage) and category(passage[end]).startswith("M"):
        end += 1  # an accent that is stored apart from its letter, and that the tokenizer dropped
    doubt = min(span["not_here"] for span in spans) - best["score"]
    return {"text": passage[start:end], "start": start, "end": end, "doubt": doubt}


# %% [markdown]
# `read_split` does that for a whole split, and gives a row for each question, with its windows' mean loss. Each
# batch's logits are boiled down at once, so that they never pile up.


# %%
def read_split(reader: PreTrainedModel, name: str) -> pd.DataFrame:
    def spans_of(reader: PreTrainedModel, batch: Batch) -> list[tuple[int, dict[str, Any]]]:
        logits = window_logits(reader, batch).cpu()
        losses = torch.nn.functional.cross_entropy(logits, batch["labels"].cpu(), reduction="none").mean(1)
        return [
            (row["question"], best_span(logits[n], row, sizes["answer"]) | {"loss": losses[n].item()})
            for n, row in enumerate(batch["rows"])
        ]

    found = map_batches(
        reader, windows[name], lambda rows: collate(rows) | {"rows": rows}, settings.batch_size, spans_of
    )
    table, best = splits[name].to_pandas(), []
    for index, pairs in groupby(chain.from_iterable(found), key=lambda pair: pair[0]):
        spans = [span for _, span in pairs]
        loss = np.mean([span["loss"] for span in spans])
        best.append(across_windows(spans, table["passage"][index]) | {"loss": loss})
    return table.join(pd.DataFrame(best))


# %% [markdown]
# ## When to abstain
#
# The model answers when its doubt is under a *threshold*. Zero is natural, and seldom best: a wrong answer costs
# more than silence wherever many questions have no answer. Sort the questions by doubt, and raising the threshold
# answers them one at a time, so a running sum gives the F1 at every threshold.

# %%
NEVER, ALWAYS = -1e9, 1e9  # thresholds at which it never answers, and always does


def f1_by_threshold(table: pd.DataFrame) -> pd.Series:
    silent = np.array([compare("", answers)[1] for answers in table["answers"]])
    spoken = np.array([compare(*pair)[1] for pair in zip(table["text"], table["answers"], strict=True)])
    gains = pd.Series(spoken - silent).groupby(table["doubt"].clip(upper=ALWAYS).to_numpy()).sum()
    between = (gains.index[:-1] + gains.index[1:]) / 2
    return pd.Series(silent.sum() + np.cumsum([0, *gains]), index=[NEVER, *between, ALWAYS]) / len(table)


# %% [markdown]
# The last piece puts these together for one question. It uses nothing from trainbook, and is saved beside the
# weights, with the functions that it calls.


# %%
class Answerer:
    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForQuestionAnswering.from_pretrained(folder).to(device)

    @torch.no_grad()
    def __call__(self, question: str, passage: str) -> dict[str, Any]:
        """`answer` is empty if the model abstains. `text`, from `start` to `end`, is its best guess even so."""
        config, spans = self.model.config, []
        names = ["input_ids", "token_type_ids"] if getattr(config, "type_vocab_size", 0) > 1 else ["input_ids"]
        for window in cut_windows(self.tokenizer, question, passage, config.window_sizes):
            output = self.model(**{name: torch.tensor([window[name]], device=self.model.device) for name in names})
            logits = torch.stack([output.start_logits[0], output.end_logits[0]], dim=-1)
            spans.append(best_span(logits, window, config.window_sizes["answer"]))
        best = across_windows(spans, passage)
        return {"answer": best["text"] if best["doubt"] < config.abstain_threshold else "", **best}


tokenizer_and_code = TokenizerAndCode(tokenizer, Answerer)
run.record_task(QuestionAnswerer)  # trainbook evaluate and trainbook predict will call it too

# %% [markdown]
# ## Training
#
# After each epoch the model is scored on validation, at its best threshold, and the best weights are the ones
# you get back.


# %%
def validate(reader: PreTrainedModel) -> dict[str, float]:
    table = read_split(reader, "validation")
    return {"f1": f1_by_threshold(table).max(), "loss": table["loss"].mean()}


schedule = {"lr_scheduler_type": "linear", "warmup_steps": 0.1, "weight_decay": 0.01}
auto_epochs = min(math.ceil(150 / batches.steps_per_epoch), 4)  # a small file needs more passes

# %% [markdown]
# You can interrupt the next cell: it saves a checkpoint, and running it again carries on from there.

# %%
reader = train(
    run, build_model, batches, summed_loss,
    validate=validate, schedule=schedule, auto_epochs=auto_epochs,
)  # fmt: skip

# %% [markdown]
# The small presets' reader has never seen a question without an answer, so its first losses are high. They fall as
# it learns to point at `[CLS]`.

# %%
plots.training_curves(run.log())
if questions.unused_training_rows and run.seconds_per_step:
    every_row = questions.rows["train"] + questions.unused_training_rows
    epoch = format_duration(every_row / questions.rows["train"] * batches.steps_per_epoch * run.seconds_per_step)
    say(f"With max_train_examples set to all, an epoch of {every_row:,} questions would take about {epoch} here.")

# %% [markdown]
# ## Choose the threshold
#
# It is chosen on validation. On training questions the model is too sure of itself, and on the test questions we
# would be tuning to the very score that we report. The further apart the two humps on the left, the better the
# model knows what it does not know.

# %%
validation = read_split(reader, "validation")
curve = f1_by_threshold(validation)
threshold = float(curve[::-1].idxmax())  # of equals, the one that answers most
squad_plots.threshold(validation["doubt"], validation["answer_start"] >= 0, curve, threshold)
rule = {NEVER: "never", ALWAYS: "always"}.get(threshold, f"when its doubt is under {threshold:.2f}")
say(f"The model will answer {rule}, for a validation F1 of {curve.max():.1f}.")

# %% [markdown]
# ## The score
#
# Now, and only now, the test questions. `f1_low` to `f1_high` is a 95% interval. Read `answerable_f1` beside `f1`:
# a timid model can look respectable overall and answer almost nothing. The last column shows what abstaining costs
# on the questions that have an answer.

# %%
test = read_split(reader, "test")
test["prediction"] = test["text"].where(test["doubt"] < threshold, "")
ways = {"the model": test["prediction"], "always abstaining": [""] * len(test), "never abstaining": test["text"]}
scores = {name: squad_scores(texts, test["answers"], test["passage"]) for name, texts in ways.items()}
plots.table(pd.DataFrame(scores).map("{:.1f}".format))

# %% [markdown]
# Test questions that copy a training question were left out of that score. Papers score a benchmark's whole test
# split, so if yours has such copies, here is that figure too.

# %%
other_scores, whole = {}, test
if "copies" in splits:
    whole = pd.concat([test, read_split(reader, "copies")], ignore_index=True)
    whole["prediction"] = whole["text"].where(whole["doubt"] < threshold, "")
    other_scores["test_split_as_given"] = squad_scores(whole["prediction"], whole["answers"], whole["passage"])
    plots.table(pd.DataFrame(other_scores).map("{:.1f}".format))

# %% [markdown]
# ## Answers in their passages
#
# The label is underlined, and the model's answer is highlighted. First, two that it was surest of and got right.

# %%
test["f1"] = [compare(*pair)[1] for pair in zip(test["prediction"], test["answers"], strict=True)]
answered, wrong = test["prediction"] != "", test["f1"] == 0
squad_plots.answers(test[answered & (test["f1"] == 100)].nsmallest(2, "doubt"))

# %% [markdown]
# Then the worst mistakes: the surest wrong answers, and the firmest refusals of a fair question. A question with
# no answer is often one word away from a question that has one, and the model matches the rest.

# %%
surest, firmest = test[wrong & answered].nsmallest(3, "doubt"), test[wrong & ~answered].nlargest(2, "doubt")
squad_plots.answers(pd.concat([surest, firmest]))

# %% [markdown]
# ## Save it, reload it, ask it
#
# The saved model is an ordinary `transformers` model. Its config holds the threshold and the windows' sizes, and
# `answering.py` beside it holds `Answerer`. `predictions.json` is in the form that the official scorer reads.

# %%
reader.config.update({"abstain_threshold": threshold, "window_sizes": sizes})
run.finish(
    reader,
    tokenizer_and_code,
    metrics=scores["the model"],
    baseline=scores["always abstaining"],
    predictions=OfficialForm(zip(whole["id"], whole["prediction"], strict=True)),
    other_baselines={"never_abstaining": scores["never abstaining"]},
    other_scores=other_scores,
    abstain_threshold=threshold,
    repairs=questions.repairs | left_out,
)

# %% [markdown]
# Put your own text here, of any length, such as `Path("report.txt").read_text()`, and your own questions. This
# text does not answer the third. `sample`'s model may try anyway: compare its doubt there with the other two.

# %%
my_text = """
The Panama Canal crosses about 80 kilometres of land between the Atlantic and the Pacific. A French company began
digging in 1881, but gave up after eight years, defeated by landslides, debt and disease. Thousands of its workers
died of malaria and yellow fever, which nobody yet knew were carried by mosquitoes.

The United States took over in 1904. Its engineers drained swamps, dropped the plan of a channel at sea level, and
dammed the Chagres River to make Gatun Lake. Locks lift each ship 26 metres to that lake, and lower it again on the
far side. The canal opened in August 1914, and passed to Panama on the last day of 1999.

A third, wider lane of locks opened in 2016. Every crossing spends fresh water from the lake, so in a drought the
canal must let fewer ships through.
"""
my_questions = ["When did the wider locks open?", "Which river was dammed?", "How much does a ship pay to cross?"]
if run.is_main:  # with several workers, only the first has written the model
    ask = runpy.run_path(f"{run.model_dir}/answering.py")["Answerer"](run.model_dir)
    replies = pd.DataFrame([{"question": question} | ask(question, my_text) for question in my_questions])
    plots.table(replies[["question", "answer", "doubt"]].replace({"answer": {"": "(abstains)"}}))

# %% [markdown]
# ## Make it yours
#
# **Your own questions.** Write one a line, with `question`, `context` and `answers`. Include some that have no
# answer, or the model will never abstain.
#
# ```
# trainbook run bert_squad -p data questions.jsonl -p output_dir runs/mine
# trainbook evaluate runs/mine more-questions.jsonl
# trainbook predict runs/mine unanswered.csv
# ```
#
# **Judge a BERT that you pretrained,** by the published recipe:
#
# ```
# trainbook run bert_squad -p preset full -p model runs/my-bert/model --workers 8
# ```
#
# **Things to try.** Judge each by validation F1, and leave the test score for the winner.
#
# 1. Set `max_steps` to 0. How far apart are the two humps before the model has seen a question with no answer?
# 2. Set `max_length` to 64 and `stride` to 0. How many answers now fit in no window?
# 3. In `across_windows`, take the `max` of `not_here`. What becomes of the doubt on your long text?
