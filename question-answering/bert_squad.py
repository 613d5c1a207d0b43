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
# **What you will build.** A model that is given a question and a passage of text, and marks the words that answer
# the question. This is *extractive question answering*: the answer is copied from the passage. If the passage has
# no answer, the model should *abstain*, which means to give none. You end with a saved model that you can ask
# about your own documents.
#
# **What you should know first.** Python. Terms are explained as they come, and are also in the
# [glossary](../docs/glossary.md). The earlier lesson, [bert_yelp](../text-classification/bert_yelp.ipynb), says
# more about BERT, the kind of model that reads the text here.
#
# **What it costs.** About a minute without a GPU, after one download of the model. A *preset* is a ready-made
# choice of data, model and settings. The score, *F1*, runs from 0 to 100 and measures how many words the model's
# answers share with the right ones. The last two columns are *baselines*, scores to beat: that of the same model
# before we train it, and that of never answering. The *95% interval* allows for luck in the choice of test
# questions. SQuAD 2.0 is a public set of questions that crowdworkers wrote about Wikipedia articles.
#
# | preset | trains | time | test F1 (95% interval) | before training | always abstaining |
# |:--|:--|:--|:--|:--|:--|
# | `sample`, default | DistilBERT on model-written questions | a minute or two | 77 (63 to 91) | 78 | 43 |
# | `laptop` | the same on 5,270 of SQuAD 2.0's | 19 min on 2 cores | **63.8** (61.8 to 65.8) | 56.3 | 47.9 |
# | `full` | BERT-base on all of them | needs a GPU | not measured here | | |
#
# The rows do not compare with each other, since the sample's made-up questions are much easier. The times are
# from a CPU with native bf16, a fast but less precise format for numbers.

# %% tags=["install", "hide-input"]
# Install trainbook where it is missing, as on Colab. Anywhere else, this cell does nothing.
import subprocess
import sys
from importlib.util import find_spec

REPOSITORY = "https://repository.invalid/trainbook"
package = find_spec("trainbook")
if package is None or package.origin is None:  # a folder that only has the name is not the package
    subprocess.run([sys.executable, "-m", "pip", "install", f"git+{REPOSITORY}"], check=True)

# %% [markdown]
# ## Parameters
#
# Leave these as they are for a first run, and most of their terms will become clear as you go. The *Hub* is
# Hugging Face's public store of models and data sets. Later, edit them here or set them from a terminal, as in
# `trainbook run bert_squad -p preset laptop`. `None` means the preset's value, unless the comment says otherwise.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a Hub id; SQuAD's nested JSON or a table of questions; or a folder of train and dev files
model = None  # a Hub id or a folder, such as the model of a bert_pretraining run
epochs = None  # passes over the training questions, or auto for more passes on fewer questions
learning_rate = None  # the size of the updates to the weights, at its peak
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it

# A first reading can skip the rest.
# Windows and answers
max_length = None  # tokens in a window, with the question
stride = None  # tokens of the passage that a window shares with the next
max_answer_length = None  # tokens in the longest answer that the model may give
# Reading your own data
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
question_column = None  # None looks for question; a nested field is named as in data.question
context_column = None  # the passage's column; None looks for context or passage
answer_column = None  # None looks for answers or answer
encoding = None  # of a text file, such as cp1250; None detects it
separator = None  # between a text file's columns; None detects it
header = None  # True, False or the number of the row that names the columns; None detects it
max_skipped_share = None  # reading stops if more of the questions than this are unusable; None is 0.05
# Splitting it
group_column = None  # questions that agree in it stay in one split; None goes by article or passage
time_column = None  # the latest questions by it are held out
max_train_examples = None  # a seeded subset of this many questions, or all
max_eval_examples = None  # the same, for validation and for test
# Training
seed = 0  # decides the splits, the order of the windows, any new weights and dropout
batch_size = None  # windows per step, over all the workers together
max_steps = None  # replaces epochs; 0 scores the model without training it
save_steps = None  # steps between checkpoints
frozen_share = None  # of the encoder's layers, from the bottom, that training leaves as they are
dropout = None  # None keeps the model's rates; 0 turns all of it off
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}
# Publishing
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data

# %% [markdown]
# The two small presets start from DistilBERT, a small BERT, in a version that has already learnt to find answers
# but has never seen a question without one. `full` starts from plain BERT, which must learn both.

# %% tags=["hide-input"]
# The presets: what each one sets the parameters to.
SQUAD, READER = "rajpurkar/squad_v2", "distilbert/distilbert-base-cased-distilled-squad"
# fmt: off
PRESETS = {
    #                      sample              laptop  full
    "data":               ("sample:questions", SQUAD,  SQUAD),
    "model":              (READER,             READER, "google-bert/bert-base-uncased"),
    "max_train_examples": ("all",              8000,   "all"),
    "max_eval_examples":  ("all",              2000,   "all"),
    "max_length":         (128,                384,    512),
    "stride":             (32,                 128,    128),
    "max_answer_length":  (30,                 30,     30),
    "batch_size":         (8,                  16,     48),
    "epochs":             (1,                  "auto", 3),
    "learning_rate":      (5e-5,               1e-4,   3e-5),
    "frozen_share":       (0.0,                0.5,    0.0),
    "save_steps":         (100,                100,    1000),
}
# fmt: on

# %% [markdown]
# ## The data
#
# We start a run, which checks the parameters and opens a folder for the results, and read the questions.

# %% tags=["hide-input"]
# Import the libraries, check the parameters and start the run.
import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from trainbook import plots
from trainbook.pretrained import load_config, load_model, load_tokenizer
from trainbook.progress import format_duration, say
from trainbook.run import Run
from trainbook.settings import at_least, between
from trainbook.squad import plots as squad_plots
from trainbook.squad import read_questions, window_sizes
from trainbook.workers.hardware import limit_kernel_caches

allowed = {"stride": at_least(0), "frozen_share": between(0.0, 1.0)}
run = Run.from_notebook("bert_squad", globals(), PRESETS, allowed)
settings = run.settings
limit_kernel_caches()  # on a CPU, this saves memory
tokenizer = load_tokenizer(settings.model)
config = load_config(settings.model, settings.dropout, num_labels=2)  # two outputs a token: start and end
sizes = window_sizes(settings, tokenizer)  # the limits on lengths

# %%
questions = run.read(read_questions)
splits = dict(questions.splits)
has_answer = np.array(splits["train"]["answer_start"][:]) >= 0
_, one_of_each_kind = np.unique(~has_answer, return_index=True)  # the first with an answer, and without
for row in splits["train"].select(one_of_each_kind).to_list():
    note = "" if row["answers"] else "The passage does not say."
    squad_plots.passage(row["passage"], row["question"], (row["answer_start"], row["answer_end"]), note=note)

# %% [markdown]
# The underlined answer is stored as two positions among the passage's characters, so that it is
# `passage[answer_start:answer_end]`. Both are -1 for an *unanswerable* question. Such questions are written to
# look answerable, so matching their words to the passage is not enough. The `sample` passages, questions and
# answers are **model-written**: a large language model made them up, and they are plainer than SQuAD's. Where the
# text says "in the saved run", it describes the outputs that came with this notebook.
#
# The questions come in three *splits*. The model learns from `train`, we make our choices on `validation`, and
# `test` is kept for the final score. If your data has no validation or test questions, some are taken out of
# `train`. Questions on one passage give each other away, so they all go to the same split. SQuAD's own test
# questions are secret, so we test on its public validation questions.
#
# ## A baseline
#
# Abstaining earns 100 on an unanswerable question, and 0 on any other. So a program that reads nothing and always
# abstains scores the percentage of questions that are unanswerable. A useful model must beat that.

# %%
say(f"On the training questions, always abstaining scores {100 * np.mean(~has_answer):.1f}.")

# %% [markdown]
# ## One question, from tokens to an answer
#
# The model does not write its answer. It points at where the answer starts and where it ends, and we copy out what
# lies between. Such a stretch of the passage is a *span*. We follow one short question through four steps.
#
# ![Tokens go through the encoder and the head, whose logits mark a span](figures/bert_squad_span.svg)
#
# ### Step 1: text to tokens
#
# A *tokenizer* cuts text into *tokens*, which are words or pieces of words, and gives each its number, or *id*, in
# a fixed vocabulary. The question and the passage go in as one sequence, so that the model can read each in the
# light of the other. We also ask for each token's *offsets*: the range of characters that it came from.

# %%
tea_question = "Where does tea grow?"
tea_passage = "Tea grows in the hills of Darjeeling."
encoded = tokenizer(tea_question, tea_passage, return_offsets_mapping=True)
tokens, offsets = encoded.tokens(), encoded["offset_mapping"]
parts = [{0: "question", 1: "passage", None: "special"}[part] for part in encoded.sequence_ids()]
columns = {"position": range(len(tokens)), "token": tokens, "id": encoded["input_ids"], "part": parts}
plots.table(pd.DataFrame(columns | {"offsets": offsets}))

# %% [markdown]
# In the saved run, the rare word "Darjeeling" is cut into pieces, and `##` marks a piece that continues a word.
# The tokenizer has also added *special tokens*, which come from no text: `[CLS]` opens the sequence, and `[SEP]`
# closes each part. The offsets count from 0 again where the passage begins.
#
# ### Step 2: tokens to start and end logits
#
# The model has two parts. The *encoder* turns each token into a *vector*, a list of several hundred numbers that
# describes the token in its context. It does so in several rounds, or *layers*, and in each every token takes in
# information from all the others. The *head* is a last, small layer that turns each vector into just two numbers.
# The *start logit* says how much the token looks like the first of the answer, and the *end logit* how much it
# looks like the last. A *logit* is a raw score: it can be any number, and higher means more likely.
#
# Both parts compute with *weights*, the numbers that training adjusts. Ours are *pretrained*: someone has already
# trained them on other text. The `transformers` library loads such models, and PyTorch runs them. It holds
# numbers in arrays called *tensors*. The comments give their *shapes*: `(tokens, 2)` is a table with a row for
# each token and two columns.

# %%
from transformers import AutoModelForQuestionAnswering, PreTrainedModel

# Some models also take token types, which tell the question's tokens from the passage's.
input_names = ["input_ids", "token_type_ids"] if getattr(config, "type_vocab_size", 0) > 1 else ["input_ids"]


@torch.no_grad()  # we are only looking, so PyTorch need not prepare for training
def logits_before_training(question: str, passage: str) -> Tensor:
    torch.manual_seed(settings.seed)  # a model that has no head yet gets a random one
    pretrained = load_model(AutoModelForQuestionAnswering, settings.model, config)
    pair = tokenizer(question, passage, return_token_type_ids=True, return_tensors="pt")
    output = pretrained(**{name: pair[name] for name in input_names})  # each input is (1, tokens)
    return torch.stack([output.start_logits[0], output.end_logits[0]], dim=-1)  # (tokens, 2)


tea_logits = logits_before_training(tea_question, tea_passage)
start_logits, end_logits = tea_logits[:, 0], tea_logits[:, 1]  # (tokens,) each
plots.bars({"Start logits": start_logits, "End logits": end_logits}, tokens)

# %% [markdown]
# The highest bar of each row is orange. In the saved run, several tokens are plausible starts, since "in the hills
# of Darjeeling" and "Darjeeling" would both do, but one end stands out. With plain BERT the bars mean nothing yet,
# because its head starts at random.
#
# ### Step 3: logits to a span
#
# We could take the highest bar of each row, but that end might come before that start, or lie in the question. So
# we choose the two together. A *span's score* is its first token's start logit plus its last token's end logit.
# We work it out for every pair of the passage's tokens, and rule out the pairs that run backwards or are longer
# than `max_answer_length`. In an index, `None` adds a dimension: `x[:, None]` stands a list on end as a column,
# and `x[None, :]` lays it out as a row.

# %%
in_passage = [position for position, part in enumerate(parts) if part == "passage"]
# A column plus a row makes a grid of all the sums.
span_scores = start_logits[in_passage, None] + end_logits[None, in_passage]  # (first token, last token)
positions = torch.tensor(in_passage)
span_lengths = positions[None, :] - positions[:, None] + 1  # (first token, last token)
is_allowed = (span_lengths >= 1) & (span_lengths <= sizes["answer"])
span_scores = span_scores.masked_fill(~is_allowed, -math.inf)  # minus infinity can never be the highest

passage_tokens = [tokens[position] for position in in_passage]
plots.heatmaps({"Span scores": span_scores}, passage_tokens, passage_tokens, "last token", "first token")

# %% [markdown]
# Each square is one possible answer, from its row's token to its column's. The diagonal holds the answers of one
# token, and the grey squares are ruled out. The highest score is the model's answer.
#
# ### Step 4: the span to text
#
# Gluing tokens back together can lose capitals, accents and spacing: "2,000" comes back as "2, 000". So we use the
# offsets, and cut the passage itself from the start of the first token to the end of the last.

# %%
best_row, best_column = np.unravel_index(int(span_scores.argmax()), span_scores.shape)
first_token, last_token = in_passage[best_row], in_passage[best_column]
first_character, end_character = offsets[first_token][0], offsets[last_token][1]
print(f"Tokens {first_token} to {last_token} have the highest score, {span_scores.max():.2f}.")
print(f"tea_passage[{first_character}:{end_character}] is {tea_passage[first_character:end_character]!r}")

# %% [markdown]
# ## The loss
#
# Training needs a *label*, the right answer in the model's own terms: the positions of its first and last tokens.
# The data gives characters, so we use the offsets in the other direction, and find the tokens that overlap them.
# Suppose that our data gives "the hills of Darjeeling" as the answer.

# %%
tea_answer = "the hills of Darjeeling"
tea_start = tea_passage.index(tea_answer)
tea_end = tea_start + len(tea_answer)
overlapping = [at for at in in_passage if offsets[at][0] < tea_end and tea_start < offsets[at][1]]
tea_label = [overlapping[0], overlapping[-1]]
print(f"Characters {tea_start}:{tea_end} give the label {tea_label}:", [tokens[at] for at in overlapping])

# %% [markdown]
# It also needs a *loss*: one number that says how wrong the model is. Choosing the start is a multiple-choice
# question whose options are the tokens. *Softmax* turns the start logits into probabilities that add up to 1, by
# taking `exp` of each and dividing by the total. The *cross-entropy* loss is `-log(p)`, where `p` is the
# probability of the right token. It is 0 when `p` is 1, and 2.3 when `p` is 0.1. The end is treated likewise, and
# we average the two.

# %%
from torch.nn.functional import cross_entropy

p_start = start_logits.softmax(dim=0)[tea_label[0]]
p_end = end_logits.softmax(dim=0)[tea_label[1]]
loss_by_hand = (-p_start.log() - p_end.log()) / 2
loss_by_pytorch = cross_entropy(tea_logits.T, torch.tensor(tea_label))  # (2, tokens) against 2 positions
print(f"The right start has probability {p_start:.3f}, and the right end {p_end:.3f}.")
print(f"The loss is {loss_by_hand:.3f} by hand, and {loss_by_pytorch:.3f} by PyTorch.")

# %% [markdown]
# Training nudges the weights so that this loss falls. That raises the logits of the labelled tokens, and lowers
# all the others.
#
# ## Questions with no answer
#
# Our passage does not say where coffee grows, but some span always has the highest score. The model needs a way
# to point at nothing. So we label an unanswerable question `[0, 0]`: both its start and its end are at `[CLS]`,
# which is never part of an answer. Like every token, it takes in information from all the others, so it can learn
# to signal that none of them fits. The loss needs no change.
#
# The start logit plus the end logit at `[CLS]` is the *null score*, the score of the empty answer. It competes
# with the best span, and we call the difference the *no-answer score*:
#
# ```
# no-answer score = null score - score of the best span
# ```
#
# The higher it is, the more the model favours abstaining. `best_span` repeats steps 3 and 4, and also returns the
# null score. Its argument `window` is a dict that says where the passage's tokens begin, and holds their offsets.
# The next section explains the name.


# %%
def best_span(logits: Tensor, window: dict[str, Any], longest: int) -> dict[str, Any]:
    """`logits` is (tokens, 2). The `start` and `end` that come back count the passage's characters."""
    null_score = logits[0].sum().item()
    count = len(window["starts"])
    if not count:  # an empty passage has no span
        return {"null_score": null_score, "score": -math.inf, "start": 0, "end": 0}
    start, end = logits[window["passage_at"] : window["passage_at"] + count].T  # (count,) each
    scores = start[:, None] + end[None, :]  # (first token, last token)
    places = torch.arange(count, device=scores.device)
    lengths = places[None, :] - places[:, None] + 1  # (first token, last token)
    allowed = (lengths >= 1) & (lengths <= longest)
    first, last = divmod(int(scores.masked_fill(~allowed, -math.inf).argmax()), count)  # its row and column
    characters = {"start": window["starts"][first], "end": window["ends"][last]}
    return {"null_score": null_score, "score": scores[first, last].item(), **characters}


# %%
passage_offsets = {
    "starts": [offsets[position][0] for position in in_passage],
    "ends": [offsets[position][1] for position in in_passage],
}
before_training = []
for asked in [tea_question, "Where does coffee grow?"]:
    passage_at = tokenizer(asked, tea_passage).sequence_ids().index(1)
    asked_logits = logits_before_training(asked, tea_passage)
    found = best_span(asked_logits, passage_offsets | {"passage_at": passage_at}, sizes["answer"])
    before_training.append({
        "question": asked,
        "best span": tea_passage[found["start"] : found["end"]],
        "its score": found["score"],
        "null score": found["null_score"],
        "no-answer score": found["null_score"] - found["score"],
    })  # fmt: skip
plots.table(pd.DataFrame(before_training))

# %% [markdown]
# The first row agrees with our steps by hand. In the saved run, the no-answer score is far below zero for coffee
# too. This model has never been taught to point at `[CLS]`, so it is sure of an answer that the passage does not
# give. Training will raise its score at `[CLS]`, and a threshold will turn that into a decision.
#
# ## Long passages: sliding windows
#
# The model reads at most `max_length` tokens at once, and cutting a passage short would lose answers. So we read a
# long passage in pieces, called *sliding windows*, and put the question in front of each. The edge of a window
# might cut an answer in two, so neighbours overlap by `stride` tokens. An answer no longer than the overlap is
# then whole in at least one window. (We follow the `transformers` library here. Elsewhere, *stride* often means
# the distance from one window's start to the next.)
#
# ![Three overlapping windows, of which only the last holds the whole answer](figures/bert_squad_windows.svg)
#
# Here is the diagram in code, with words standing in for tokens.

# %%
words = ["Tea", "needs", "rain", "and", "so", "it", "grows", "in", "the", "hills", "of", "Darjeeling"]
words += ["in", "northern", "India"]
room, overlap = 7, 3  # the words that fit behind the question, and the stride
for begin in range(0, len(words) - overlap, room - overlap):
    piece = " ".join(words[begin : begin + room])
    print(f"{piece:<45} label: {'the answer' if tea_answer in piece else '[CLS]'}")

# %% [markdown]
# Each window is a training example of its own. One that does not hold the whole answer is labelled `[0, 0]`, just
# as if the question were unanswerable.
#
# To answer a question, we run `best_span` on each of its windows and keep the span with the highest score. For the
# null score we take the *lowest*. Most windows of a long passage rightly find no answer, so a high null score in
# one of them tells us little. The model should abstain only if it is high in all of them.


# %%
from unicodedata import category


def across_windows(spans: list[dict[str, Any]], passage: str) -> dict[str, Any]:
    best = max(spans, key=lambda span: span["score"])
    null_score = min(span["null_score"] for span in spans)
    start, end = best["start"], best["end"]
    while start < end < len(passage) and category(passage[end]).startswith("M"):
        end += 1  # an accent that is stored apart from its letter, and that the tokenizer dropped
    return {"text": passage[start:end], "start": start, "end": end, "no_answer_score": null_score - best["score"]}


made_up_spans = [
    {"score": 1, "null_score": 9, "start": 10, "end": 14},  # window 1: "rain"
    {"score": 5, "null_score": 6, "start": 34, "end": 43},  # window 2: "the hills"
    {"score": 8, "null_score": 2, "start": 34, "end": 57},  # window 3: "the hills of Darjeeling"
]
print(across_windows(made_up_spans, " ".join(words)))

# %% [markdown]
# The third window has both the best span, with 8, and the lowest null score, 2. So the no-answer score is -6.
#
# ## Scoring an answer: exact match and F1
#
# Suppose that the right answer is "the hills of Darjeeling", and the model says "in the hills". SQuAD's two scores
# first put both into lower case, and drop punctuation and the words "a", "an" and "the". *Exact match* is 100 if
# the same words remain, and otherwise 0. F1 gives partial credit. *Precision* is the share of the model's words
# that are right, *recall* is the share of the right words that it found, and F1 is a kind of average that is high
# only if both are.

# %%
from collections import Counter

predicted_words, true_words = ["in", "hills"], ["hills", "of", "darjeeling"]
shared = (Counter(predicted_words) & Counter(true_words)).total()  # 1 word: "hills"
precision = shared / len(predicted_words)
recall = shared / len(true_words)
f1_by_hand = 100 * 2 * precision * recall / (precision + recall)
print(f"precision {precision:.2f}, recall {recall:.2f}, F1 {f1_by_hand:.0f}")

# %% [markdown]
# `compare` does all this, and returns both scores. Where a question has several accepted answers, it uses the one
# that suits the model best. A split's score is the mean over its questions.

# %%
from trainbook.squad import compare, squad_scores

cases = [("in the hills", [tea_answer]), ("Hills of Darjeeling.", [tea_answer]), ("", [tea_answer])]
cases += [("Darjeeling", []), ("", [])]  # an unanswerable question has no accepted answer
compared = [(guess or "(abstains)", accepted, *compare(guess, accepted)) for guess, accepted in cases]
plots.table(pd.DataFrame(compared, columns=["the model says", "accepted", "exact match", "F1"]).astype(str))

# %% [markdown]
# The first row is our example. The last two show that an unanswerable question gives no partial credit.
#
# ## When to abstain: the threshold
#
# The model answers if its no-answer score is under a *threshold*, and abstains otherwise.
#
# ![The windows' scores give one no-answer score, which meets the threshold](figures/bert_squad_abstaining.svg)
#
# Zero is the obvious threshold, but it is seldom the best, since a model may lean towards answering or towards
# abstaining. So we try several, and keep the one with the highest F1. Here are five made-up questions, each with
# the model's best span and its no-answer score.

# %%
five = pd.DataFrame({
    "text": ["Darjeeling", "in the hills", "rain", "India", "Tea"],
    "answers": [["Darjeeling"], [tea_answer], ["rain"], [], []],
    "no_answer_score": [-6, -2, 1, 3, 7],
})  # fmt: skip
f1_at = {}
for candidate in [-9, -4, 0, 2, 5, 9]:
    given = five["text"].where(five["no_answer_score"] < candidate, "")  # the others abstain
    f1_at[candidate] = squad_scores(given, five["answers"])["f1"]
    print(f"threshold {candidate:2}: F1 {f1_at[candidate]:.0f}, from {given.tolist()}")

# %% [markdown]
# The lowest threshold always abstains, which is the baseline. Raising it lets answers through one at a time. F1
# rises while they are good ones, peaks at a threshold of 2, and falls as the unanswerable questions get answers.
# After training we will do the same on the validation questions.
#
# ## The same for all the questions (optional)
#
# A first reading can run these cells without reading them, and go on at "Training". They apply the method to whole
# splits, quickly, and handle the awkward cases.
#
# ### Cutting and labelling real windows
#
# A passage is tokenized once, however many questions it has. `cut_windows` then slides along its tokens as our
# loop over words did, and puts the question and the special tokens around each piece.

# %%
import re
from functools import lru_cache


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


# %%
def cut_windows(tokenizer: Any, question: str, passage: str, sizes: dict[str, int]) -> list[dict[str, Any]]:
    ids, starts, ends = tokenize_passage(tokenizer, passage)
    # With a one-word stand-in for the passage, the tokenizer shows which special tokens go around it.
    frame = tokenizer(question, "a", return_token_type_ids=True, verbose=False)
    asked = [place for place, part in enumerate(frame.sequence_ids()) if part == 0]
    stand_in = [place for place, part in enumerate(frame.sequence_ids()) if part == 1]
    dropped = set(asked[sizes["question"] :])  # the end of a question that is too long
    before = [place for place in range(stand_in[0]) if place not in dropped]  # [CLS] question [SEP]
    after = range(stand_in[-1] + 1, len(frame["input_ids"]))  # [SEP]
    room = sizes["window"] - len(before) - len(after)  # for the passage's tokens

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
# `label_window` finds the overlapping tokens, as we did for the loss, unless the answer runs past either edge.
# Below is a training passage, in windows that are made small so that there are several.


# %%
def label_window(window: dict[str, Any], answer_start: int, answer_end: int) -> list[int]:
    if answer_start < window["covers"][0] or window["covers"][1] < answer_end:
        return [0, 0]  # an unanswerable question ends here too, since it starts at -1
    offsets = enumerate(zip(window["starts"], window["ends"], strict=True), start=window["passage_at"])
    inside = [place for place, (start, end) in offsets if start < answer_end and answer_start < end]
    return [inside[0], inside[-1]] if inside else [0, 0]


# %%
example = splits["train"][int(has_answer.argmax())]
skipped = max(example["answer_start"] - 2000, 0)  # of a long passage, only the part around the answer is drawn
excerpt = example["passage"][skipped : max(example["answer_end"] + 200, 600)]
answer_at = (example["answer_start"] - skipped, example["answer_end"] - skipped)
small = cut_windows(tokenizer, example["question"], excerpt, {"window": 52, "stride": 12, "question": 12})[-8:]
squad_plots.windows(small, [label_window(window, *answer_at) for window in small], answer_at)

# %% [markdown]
# Only a window that holds all of the orange band is labelled with the answer. Next we cut every question. One
# whose answer fits in no window would teach the model that it has none, so training leaves it out. Validation and
# test keep all of theirs.

# %%
from trainbook.batches import Batch, Batches, Row
from trainbook.squad import describe_windows, map_questions


def to_windows(rows: Batch, indices: list[int], for_training: bool) -> Batch:
    made: list[Row] = []
    for n, index in enumerate(indices):
        start, end = rows["answer_start"][n], rows["answer_end"][n]
        own = cut_windows(tokenizer, rows["question"][n], rows["passage"][n], sizes)
        for window in own:
            window |= {"question": index, "label": label_window(window, start, end)}
            window["length"] = len(window["input_ids"])
        answer_fits = any(window["label"][0] for window in own)
        if not for_training or start < 0 or answer_fits:
            made += own
    return {name: [window[name] for window in made] for name in own[0]}


if len(questions.test_copies):  # test questions that are training questions too, and so are scored apart
    splits["copies"] = questions.test_copies
windows = {
    name: map_questions(f"cutting {name}", split, to_windows, for_training=name == "train")
    for name, split in splits.items()
}
left_out = describe_windows(splits, windows, sizes)

# %% [markdown]
# ### Batches and their loss
#
# The model trains on a *batch* of several windows at a time. The usual way to make their lengths equal is
# *padding*, filler tokens that cost as much time as real ones. `pack` lays the windows end to end instead, and
# `accept_packed` keeps each from seeing the others. An encoder that it does not know gets padded batches of
# windows with similar lengths.

# %%
from trainbook.packing import accept_packed, can_pack, pack

packed = can_pack(config)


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
# Softmax must run over one window's tokens and not over the whole packed row, so `window_logits` puts each window
# back into a row of its own. It fills the spare places with minus infinity, which softmax turns into a probability
# of 0. `summed_loss` is then the loss that we worked out by hand, added up over the batch. `train` divides it by
# the number of labelled positions, which is two for each window.

# %%
from torch.nn.utils.rnn import pad_sequence


def load_reader() -> PreTrainedModel:
    reader = load_model(AutoModelForQuestionAnswering, settings.model, config)
    if packed:
        accept_packed(reader)
    return reader


def window_logits(reader: PreTrainedModel, batch: Batch) -> Tensor:
    """(windows, tokens, 2), and minus infinity past each window's end."""
    output = reader(**{name: value for name, value in batch.items() if name not in ("labels", "rows")})
    logits = torch.stack([output.start_logits, output.end_logits], dim=-1).float()
    if packed:  # (1, all the windows' tokens, 2)
        by_window = list(logits[0].split(batch["lengths"]))
        return pad_sequence(by_window, batch_first=True, padding_value=-math.inf)
    return logits.masked_fill(batch["attention_mask"][..., None] == 0, -math.inf)


def summed_loss(reader: PreTrainedModel, batch: Batch) -> Tensor:
    return torch.nn.functional.cross_entropy(window_logits(reader, batch), batch["labels"], reduction="sum")


# %% [markdown]
# ### Answering a whole split
#
# `read_split` runs `best_span` on every window and `across_windows` on every question. It returns a table with a
# row for each question, which also has the mean loss of its windows. Each batch's logits are reduced to spans at
# once, so that they do not fill the memory.

# %%
from itertools import chain, groupby

from trainbook.inference import map_batches


def read_split(reader: PreTrainedModel, name: str) -> pd.DataFrame:
    def spans_of(reader: PreTrainedModel, batch: Batch) -> list[tuple[int, dict[str, Any]]]:
        logits = window_logits(reader, batch).cpu()  # (windows, tokens, 2)
        losses = cross_entropy(logits, batch["labels"].cpu(), reduction="none").mean(1)  # (windows,)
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
# `f1_by_threshold` tries every threshold that makes a difference, without scoring all the questions again for
# each. It sorts them by no-answer score, and keeps a running sum of what answering each one gains or loses.

# %%
NEVER, ALWAYS = -1e9, 1e9  # thresholds at which it never answers, and always does


def f1_by_threshold(table: pd.DataFrame) -> pd.Series:
    if_abstaining = np.array([compare("", answers)[1] for answers in table["answers"]])
    if_answering = np.array([compare(*pair)[1] for pair in zip(table["text"], table["answers"], strict=True)])
    no_answer_scores = table["no_answer_score"].clip(upper=ALWAYS).to_numpy()
    gains = pd.Series(if_answering - if_abstaining).groupby(no_answer_scores).sum()  # sorted, with ties merged
    between = (gains.index[:-1] + gains.index[1:]) / 2  # a threshold halfway between each two neighbours
    totals = if_abstaining.sum() + np.cumsum([0, *gains])
    return pd.Series(totals, index=[NEVER, *between, ALWAYS]) / len(table)


print("Our loop over five questions:", [round(f1) for f1 in f1_at.values()])
print("The running sum:             ", [round(f1) for f1 in f1_by_threshold(five)])

# %% [markdown]
# ### The code that is saved with the model
#
# `Answerer` is the whole method for one question. It uses nothing from trainbook, and is saved beside the weights,
# with the functions that it calls.

# %%
from pathlib import Path

from transformers import AutoTokenizer

from trainbook.squad import QuestionAnswerer, TokenizerAndCode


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
        no_answer_score = best.pop("no_answer_score")
        answer = best["text"] if no_answer_score < config.abstain_threshold else ""
        return {"answer": answer, **best, "doubt": no_answer_score}  # the key that trainbook predict reads


tokenizer_and_code = TokenizerAndCode(tokenizer, Answerer)
run.record_task(QuestionAnswerer)  # trainbook evaluate and trainbook predict will call it too

# %% [markdown]
# ## A stronger baseline: the reader before training
#
# A model that finds answers in passages is called a *reader*. Ours is pretrained, so with a threshold it may do
# well before we train it at all. To see what training adds, we must score that too. If you skipped the optional
# section, this is what it left us:
#
# - `load_reader` loads the pretrained reader, and `batches` serves the training windows with their labels.
# - `summed_loss` is the loss that we worked out by hand, for a whole batch.
# - `read_split` gives a table of each question's best span and no-answer score.
# - `f1_by_threshold` is our loop over thresholds. Its two extremes, `NEVER` and `ALWAYS`, never and always answer.

# %%
from trainbook.workers.hardware import mixed_precision


def answer_before_training() -> pd.Series:
    torch.manual_seed(settings.seed)  # a model that has no head yet gets a random one
    untrained = torch.nn.Module.to(load_reader(), run.device)
    with mixed_precision(run.device, run.precision):  # bf16 where it is faster, as in training
        f1_on_validation = f1_by_threshold(read_split(untrained, "validation"))
        table = read_split(untrained, "test")
    say(f"Before training, the best threshold gives a validation F1 of {f1_on_validation.max():.1f}.")
    its_threshold = f1_on_validation[::-1].idxmax()  # of equally good thresholds, the one that answers most
    return table["text"].where(table["no_answer_score"] < its_threshold, "")


untrained_answers = answer_before_training()  # to the test questions, which we score at the end

# %% [markdown]
# ## Training
#
# Training a pretrained model further is called *fine-tuning*. At each *step*, `train` takes a *batch* of several
# windows and computes their loss. PyTorch works out the *gradient*, which says how the loss changes with each
# weight, and every weight moves a little the way that lowers it. The *learning rate* sets how far. It rises over
# about the first tenth of the steps, the *warm-up*, so that the first large errors do not wreck the pretrained
# weights, and then falls to zero. *Weight decay* shrinks the weights slightly at each step, which makes it harder
# to memorize the training questions in ways that fail on new ones.
# [cnn_fashion_mnist](../image-classification/cnn_fashion_mnist.ipynb) writes out such a loop.
#
# An *epoch* is one pass over the training windows. After each, `validate` scores the model on the validation
# questions, at its best threshold, and we get back the weights that did best.
#
# A reader's lower layers already describe words well, and it is the upper ones that must learn to doubt an answer.
# So `laptop` *freezes* the lower half: their weights stay as they are, and need no gradient. A step then takes
# about two thirds of the arithmetic, and the time saved goes on more questions.

# %%
from trainbook.texts import depth_of


def build_model() -> PreTrainedModel:
    reader = load_reader()
    frozen_layers = int(settings.frozen_share * config.num_hidden_layers)
    trained_layers = config.num_hidden_layers - frozen_layers
    for name, weight in reader.named_parameters():
        layers_above = depth_of(name, config)  # 0 for the head and the top layer; the embeddings are lowest
        if frozen_layers and layers_above >= trained_layers and not name.startswith("qa_outputs"):
            weight.requires_grad = False  # which is how PyTorch freezes a weight
    return reader


# %%
def validate(reader: PreTrainedModel) -> dict[str, float]:
    table = read_split(reader, "validation")
    return {"f1": f1_by_threshold(table).max(), "loss": table["loss"].mean()}


schedule = {"lr_scheduler_type": "linear", "warmup_steps": 0.1, "weight_decay": 0.01}
auto_epochs = min(math.ceil(500 / batches.steps_per_epoch), 4)  # used if epochs is "auto"

# %% [markdown]
# You can interrupt the next cell. It saves its progress, and running it again carries on from there.

# %%
from trainbook.training import accumulate_long_batches, train

if run.device.type == "cpu":
    accumulate_long_batches(run, batches, lengths, at_once=2500)  # so many tokens at a time, to save memory
reader = train(
    run, build_model, batches, summed_loss,
    validate=validate, schedule=schedule, auto_epochs=auto_epochs,
)  # fmt: skip

# %%
plots.training_curves(run.log())
if questions.unused_training_rows and run.seconds_per_step:
    every_row = questions.rows["train"] + questions.unused_training_rows
    epoch = format_duration(every_row / questions.rows["train"] * batches.steps_per_epoch * run.seconds_per_step)
    say(f"With max_train_examples set to all, an epoch of {every_row:,} questions would take about {epoch} here.")

# %% [markdown]
# The small presets' reader has never been asked to point at `[CLS]`, so its first losses are high, and they drop
# as it learns to. After that they jump about, because each small batch holds different questions. The sample is
# too small to teach much: exercise 2 shows that most of its score comes from the pretrained reader and the
# threshold.
#
# ## Choosing the threshold
#
# We choose it on the validation questions. On the training questions the model is too sure of itself, and on the
# test questions we would be tuning the very score that we report.

# %%
validation = read_split(reader, "validation")
curve = f1_by_threshold(validation)
threshold = float(curve[::-1].idxmax())  # of equally good thresholds, the one that answers most
squad_plots.threshold(validation["no_answer_score"], validation["answer_start"] >= 0, curve, threshold)
rule = {NEVER: "never", ALWAYS: "always"}.get(threshold, f"when its no-answer score is under {threshold:.2f}")
say(f"The model will answer {rule}, for a validation F1 of {curve.max():.1f}.")

# %% [markdown]
# On the left, the model answers the questions that lie to the left of the black line. A perfect model would have
# all the blue on that side and all the orange on the other. Where the colours overlap, which shows as brown, no
# threshold gets them all right. On the right is F1 at every threshold, as in our five made-up questions, with a
# dot on the chosen one. Its F1 can differ by a question or so from the one that training printed, because
# training uses bf16 where it can, and this cell uses full precision.
#
# ## The score
#
# With every choice made, we score the test questions, beside the reader before training and the two extreme
# thresholds.

# %%
test = read_split(reader, "test")
test["prediction"] = test["text"].where(test["no_answer_score"] < threshold, "")
ways = {
    "the model": test["prediction"],
    "before training": untrained_answers,
    "always abstaining": [""] * len(test),
    "never abstaining": test["text"],
}
scores = {name: squad_scores(texts, test["answers"], test["passage"]) for name, texts in ways.items()}
plots.table(pd.DataFrame(scores).map("{:.1f}".format))

# %% [markdown]
# Other test questions would give a somewhat different score. `f1_low` to `f1_high` is a 95% *confidence
# interval*, the range in which the score on many more such questions probably lies. With few passages it is wide.
# Always abstaining has no such range if every passage has the same share of unanswerable questions, as in the
# sample.
#
# Did training help? Both readers answered the same questions, so we can take the difference question by question.
# That is a *paired* comparison. If its interval includes 0, these questions cannot show that training did
# anything.

# %%
from trainbook.intervals import interval_of_mean

test["f1"] = [compare(*pair)[1] for pair in zip(test["prediction"], test["answers"], strict=True)]
f1_before = [compare(*pair)[1] for pair in zip(ways["before training"], test["answers"], strict=True)]
gain = interval_of_mean(test["f1"] - f1_before, groups=test["passage"]).named("gain", -100, 100)
say(
    "Training changed F1 by {gain:+.1f}, with a 95% interval of {gain_low:+.1f} to {gain_high:+.1f}.".format(
        **gain
    )
)

# %% [markdown]
# In the table, read `answerable_f1` beside `f1`, because a model that hardly ever answers can look respectable
# overall. The last column shows how well the model finds spans when it must answer, and so what abstaining costs
# on the answerable questions.
#
# Real questions are harder than the sample's, and leave training more to teach. On SQuAD 2.0, the `laptop` model
# has an `answerable_f1` of 85.8 if it never abstains, but an overall F1 of only 44.7. With its threshold, those
# become 56.3 and 63.8. That is 7.5 points more than the reader before training, and all of the gain comes from
# knowing better when to abstain.
#
# ![F1 on SQuAD 2.0 of three baselines and of the trained model](figures/bert_squad_laptop.png)
#
# ### Copies of training questions (optional)
#
# A first reading can run this cell without reading it. Test questions that copy a training question were left out
# of the score above. Papers score the whole test split, so if yours has such copies, this shows that figure too.

# %%
other_scores, whole = {}, test
if "copies" in splits:
    whole = pd.concat([test, read_split(reader, "copies")], ignore_index=True)
    whole["prediction"] = whole["text"].where(whole["no_answer_score"] < threshold, "")
    other_scores["test_split_as_given"] = squad_scores(whole["prediction"], whole["answers"], whole["passage"])
    plots.table(pd.DataFrame(other_scores).map("{:.1f}".format))

# %% [markdown]
# ## The best answers and the worst mistakes
#
# The label is underlined, and the model's answer is highlighted. First come the two right answers that it was
# surest of, which are those with the lowest no-answer scores.

# %%
answered, wrong = test["prediction"] != "", test["f1"] == 0
squad_plots.answers(test[answered & (test["f1"] == 100)].nsmallest(2, "no_answer_score"))

# %% [markdown]
# Then come its surest wrong answers, and the answerable questions on which it abstained most firmly.

# %%
surest = test[wrong & answered].nsmallest(3, "no_answer_score")
firmest = test[wrong & ~answered].nlargest(2, "no_answer_score")
squad_plots.answers(pd.concat([surest, firmest]))

# %% [markdown]
# An unanswerable question is often one word away from an answerable one, like our coffee and tea. The model
# matches all the other words to the passage, and overlooks the one that matters.
#
# ## Saving the model, and asking it
#
# The saved model is an ordinary `transformers` model. Its config, the file of its settings, holds the threshold
# and the windows' sizes, and `answering.py` beside it holds `Answerer`. The test answers go to `predictions.json`,
# in the form that SQuAD's official scoring script reads.

# %%
from trainbook.run import OfficialForm

reader.config.update({"abstain_threshold": threshold, "window_sizes": sizes})
run.finish(
    reader,
    tokenizer_and_code,
    metrics=scores["the model"],
    baseline=scores["always abstaining"],
    predictions=OfficialForm(zip(whole["id"], whole["prediction"], strict=True)),
    other_baselines={"before_training": scores["before training"], "never_abstaining": scores["never abstaining"]},
    gain=gain,
    other_scores=other_scores,
    abstain_threshold=threshold,
    repairs=questions.repairs | left_out,
)

# %% [markdown]
# Now we load it from disk, as another program would. Put in your own questions and your own text, of any length,
# such as `Path("report.txt").read_text()`.

# %%
import runpy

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
    replies = replies.rename(columns={"doubt": "no-answer score"})  # the reply's key for it
    plots.table(replies[["question", "answer", "no-answer score"]].replace({"answer": {"": "(abstains)"}}))

# %% [markdown]
# The text does not answer the third question, so its no-answer score should be the highest. A model that has
# trained only on the sample may answer it even so.
#
# ## Use your own data
#
# Write one question a line, as JSON with `question`, `context` (the passage) and `answers`. Include some that
# have no answer, with `"answers": []`, or the model will never abstain. [This task's page](README.md#data) has
# examples and other formats.
#
# ```
# trainbook run bert_squad -p data questions.jsonl -p output_dir runs/mine
# trainbook evaluate runs/mine more-questions.jsonl
# trainbook predict runs/mine new-questions.csv
# ```
#
# To judge a BERT that you made in [bert_pretraining](../language-modeling/bert_pretraining.ipynb), fine-tune it by
# the published recipe, which is the `full` preset:
#
# ```
# trainbook run bert_squad -p preset full -p model runs/my-bert/model --workers 8
# ```
#
# ## Exercises
#
# Predict each result before you run it. In an edit, replace the `-` code with the `+` code. The figures in the
# answers are from one run of the default preset on one CPU, so yours may differ a little.

# %% [markdown]
# **1. Tea and coffee again.** Ask the trained model our two questions. How have their no-answer scores moved, and
# does it abstain on coffee?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# for before in before_training:
#     reply = ask(before["question"], tea_passage)
#     after = reply["doubt"]  # the reply's key for the no-answer score
#     print(f"{before['question']} {before['no-answer score']:.1f} -> {after:.1f}: {reply['answer']!r}")
# print(f"The threshold is {threshold:.1f}.")
# ```
#
# **Result.** Tea went from -24.2 to -0.8, and coffee from -23.2 to 5.4. Both rose, because training taught the
# model to point at `[CLS]`, and the gap between them grew from 1 to about 6. But the threshold is 9.3, so it
# still answers "Darjeeling" for coffee. Training on 98 questions is only a start.
#
# </details>

# %% [markdown]
# **2. No training at all.** Set `max_steps` to 0, so that only the threshold is chosen. Can a model that has never
# seen an unanswerable question beat the baseline on validation?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - max_steps = None
# + max_steps = 0
# ```
#
# Then run this in a new cell at the end:
#
# ```python
# print(f"F1 {curve.max():.1f} at {threshold:.1f}; always abstaining {curve.iloc[0]:.1f}")
# print(validation.groupby(validation["answer_start"] >= 0)["no_answer_score"].median())
# ```
#
# **Result.** Yes: it scored 78.6, against the baseline's 42.9, at a threshold of -20.8. Its no-answer scores are
# far below zero, but they are a little higher for unanswerable questions (a median of -19.6, against -23.3), and
# a threshold needs only that order. The trained model's 82.1 is better by one question in 28, and in bf16 it too
# scored 78.6, so training has shown no gain. So on the small sample, most of the score comes from the pretrained
# reader and the threshold.
#
# </details>

# %% [markdown]
# **3. What the overlap buys.** Cut the answerable training questions into windows of only 40 tokens, with several
# strides. How many answers are whole in no window, and what does it cost to save them?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# rows = splits["train"].select(np.flatnonzero(has_answer)[:200]).to_list()
# for tried in [0, 4, 8, 16]:
#     lost = total = 0
#     for row in rows:
#         tiny_sizes = {"window": 40, "stride": tried, "question": 12}
#         cut = cut_windows(tokenizer, row["question"], row["passage"], tiny_sizes)
#         lost += all(label_window(each, row["answer_start"], row["answer_end"]) == [0, 0] for each in cut)
#         total += len(cut)
#     print(f"stride {tried}: {lost} of {len(rows)} answers lost, {total} windows")
# ```
#
# **Result.** With no overlap, 6 of the 56 answers were cut by a window's edge. A stride of 4 lost 2, and a stride
# of 8 lost none. The cost is more windows to read: 232 with no overlap, 284 at a stride of 8, and 424 at 16,
# which had no more answers to save. So the stride should be about as long as your longest answers.
#
# </details>

# %% [markdown]
# **4. The wrong null score.** Make `across_windows` take the highest null score and not the lowest. What happens
# to the three questions on the Panama Canal, whose text takes more than one window?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - null_score = min(
# + null_score = max(
# ```
#
# Then run this in a new cell at the end:
#
# ```python
# print(replies[["question", "answer", "no-answer score"]], f"\nThe threshold is {threshold:.1f}.")
# ```
#
# **Result.** All three no-answer scores rose by about 4: from 2.2 to 6.6, from -2.3 to 1.6, and from 10.2 to
# 14.7. The window that is surest of having no answer now speaks for the whole text. The threshold stayed at 9.3,
# so these three replies did not change, but the first is much nearer to being withheld. Each further window could
# only raise the highest null score, so the longer a document, the more the model would abstain.
#
# </details>

# %% [markdown]
# ## Further reading
#
# - Rajpurkar et al. (2016), [SQuAD: 100,000+ Questions for Machine Comprehension of
#   Text](https://arxiv.org/abs/1606.05250): the task, and its exact match and F1.
# - Rajpurkar, Jia and Liang (2018), [Know What You Don't Know: Unanswerable Questions for
#   SQuAD](https://arxiv.org/abs/1806.03822): SQuAD 2.0, and how its unanswerable questions were written.
# - Devlin et al. (2018), [BERT](https://arxiv.org/abs/1810.04805): the encoder, the start and end logits, and the
#   null score at `[CLS]`.
# - Sanh et al. (2019), [DistilBERT, a distilled version of BERT](https://arxiv.org/abs/1910.01108): how the small
#   presets' model was made from a larger one.
# - Jia and Liang (2017), [Adversarial Examples for Evaluating Reading Comprehension
#   Systems](https://arxiv.org/abs/1707.07328): how one distracting sentence misleads a reader that relies on
#   matching words.
