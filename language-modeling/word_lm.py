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
# # Predict the next word: LSTM, GRU and Transformer
#
# **What you will build.** A *language model*, which reads some text and predicts the next word. You will write
# its parts in plain PyTorch: embeddings, an LSTM, attention and a Transformer. Then you will train one model,
# score it and have it write. Set `data` to your own text, and the same cells model that.
#
# **What you should know first.** Python. It helps to have seen the training loop in
# [cnn_fashion_mnist](../image-classification/cnn_fashion_mnist.ipynb); the lesson before this one is
# [fine_tune_photos](../image-classification/fine_tune_photos.ipynb). Each term is defined where it first appears,
# and again in the [glossary](../docs/glossary.md).
#
# **What it costs.** Under a minute by default, with nothing to download. The score is *perplexity*, and lower is
# better: a model at 100 is as unsure as if it chose among 100 equally likely words. The score to beat is that of
# a *5-gram*, which only counts what followed the last four words. A *cache* is an extra that favours recent words.
#
# | preset | trains | time and memory | validation perplexity | 5-gram |
# |:--|:--|:--|:--|:--|
# | `sample`, default | a small LSTM on 51,000 tokens | 43 s, 0.9 GB | 72 | 77 |
# | `laptop` | an LSTM on WikiText-2's 2 million | 18 min on one core, 2.3 GB | **95**; with a cache, 69 | 243 |
# | `full` | a large LSTM, for far longer | needs a GPU | not measured here; published, on test: 65.6 | |
#
# The times are from a CPU with native bf16, a fast 16-bit arithmetic. One without it takes about three times as
# long.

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
# You can run the notebook as it is, and most of these terms will become clear as you go. The *Hub* is Hugging
# Face's public store of models and data sets. To change a parameter, edit it here, or give it in a terminal:
# `trainbook run word_lm -p model GRU`.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a text file; a folder of files named for train, valid and test; or a Hub id
model = None  # LSTM, GRU or Transformer; None is LSTM
epochs = None  # passes over the text; auto gives a smaller text more
prompt = None  # the text to continue; None takes a few held-out words

# A first reading can skip the rest.
# Reading the text
data_config = None  # the configuration of a Hub data set, such as wikitext-103-v1
text_column = None  # of a table; None finds it
encoding = None  # such as cp1251 or gbk; None finds it
separator = None  # of a table's columns, such as ";"; None finds it
header = None  # of a table: True, False or its row's number; None finds it
tokenizer = None  # spaces, for text that is tokenized already; punctuation; or characters. None is auto
hold_out = None  # where missing validation and test text is cut from: throughout, which suits a book; or end
vocab_size = None  # the most words to keep; the rest become <unk>
use_cache = True  # False tokenizes the text again, and does not use the copy on disk

# The model
model_cls = None  # another name for model
embedding_size = None  # the width of a word's embedding, and of the Transformer
hidden_size = None  # the width of a recurrent layer, or of the Transformer's feed-forward layers
layers = None  # recurrent layers, or Transformer blocks
heads = None  # the Transformer's attention heads, which must divide embedding_size
tied = None  # True uses the same embeddings for reading and for predicting
pre_norm = None  # Transformer: True normalizes what enters each layer, False what leaves it

# Training
dropout = None  # None suits it to the number of epochs; 0 turns all of it off
extra_dropout = None  # True also drops whole words and recurrent weights; None does in a long run
rising_dropout = None  # True raises dropout from 0; None does in laptop, but not with dropout, sgd or Transformer
sampled_words = None  # how many words the softmax scores in training, or all
optimizer = None  # adamw, with warm-up and decay; or sgd, whose rate is quartered when validation stalls
weight_averaging = None  # average the weights over about this share of the steps so far, such as 0.15; 0 is off
bptt = None  # tokens of each stream of text per step, which is as far back as gradients reach
batch_size = None  # streams of text that a step reads side by side, over all the workers
learning_rate = None  # the peak rate
max_steps = None  # replaces epochs; 0 only scores the model
max_eval_examples = None  # passages of 8,192 tokens that validate during training, or all; final scores use all
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

# Writing text
temperature = 0.8  # of the generated text; 0 always takes the likeliest word
top_k = 40  # each generated word is one of this many likeliest

# The run and its files
seed = 0  # decides the new weights, the sampled words, dropout and the generated text
save_steps = None  # steps between checkpoints
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data

# %% [markdown]
# A *preset* is a set of values that go well together. It fills in the parameters that you leave as `None`.

# %% tags=["hide-input"]
# The presets: a column for each, with values that suit an LSTM.
# fmt: off
WIKITEXT = "Salesforce/wikitext"
PRESETS: dict[str, tuple] = {
    #                     sample                laptop      full
    "data":              ("sample:python-docs", WIKITEXT,   WIKITEXT),
    "tokenizer":         ("auto",) * 3,
    "hold_out":          ("throughout",) * 3,
    "vocab_size":        (5000,                 50_000,     50_000),
    "embedding_size":    (96,                   256,        400),
    "hidden_size":       (192,                  512,        1150),
    "layers":            (1,                    1,          3),
    "heads":             (4,                    4,          8),
    "tied":              (True,                 True,       True),
    "pre_norm":          (True,                 True,       True),
    "dropout":           (None,                 None,       0.4),
    "rising_dropout":    (False,                True,       False),
    "sampled_words":     (512,                  1024,       "all"),
    "optimizer":         ("adamw",              "adamw",    "adamw"),
    "weight_averaging":  (0.0,                  0.15,       0.0),
    "bptt":              (32,                   32,         70),
    "batch_size":        (16,                   64,         80),
    "learning_rate":     (6e-3,                 6e-3,       3e-3),
    "epochs":            ("auto",               "auto",     150),
    "auto_tokens":       (400_000,              16_800_000, 300_000_000),  # auto reads about this many tokens,
    "auto_epochs":       (12,                   16,         150),          # or fewer of a small text
    "max_eval_examples": ("all",                6,          "all"),
    "save_steps":        (1000,                 500,        1000),
}

# The other two models replace a few of those rows. So does plain SGD, which needs rates of its own.
TRANSFORMER: dict[str, tuple] = {
    #                     sample  laptop  full
    "layers":            (2,      3,      8),
    "rising_dropout":    (False,) * 3,
    "bptt":              (32,     64,     128),
    "batch_size":        (16,     32,     64),
    "learning_rate":     (3e-3,   2e-3,   1e-3),
}
BY_KIND: dict[str, dict] = {"LSTM": {}, "GRU": {"learning_rate": (6e-3, 3e-3, 2e-3)}, "Transformer": TRANSFORMER}
PLAIN_SGD: dict[str, tuple] = {"weight_averaging": (0.0,) * 3, "rising_dropout": (False,) * 3}
SGD_RATES = {"LSTM": 20, "GRU": 20, "Transformer": 5}
# fmt: on

# %% [markdown]
# ## The data
#
# A model reads text as a list of *tokens*, which here are words and punctuation marks. The *vocabulary* lists
# the tokens that it knows, and a token's place in that list is its *id*. The default text is the language
# reference that comes with Python.

# %% tags=["hide-input"]
# Import the libraries, check the parameters and start the run.
import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainbook import plots, word_lm
from trainbook.progress import say
from trainbook.run import Run
from trainbook.word_lm import plots as word_plots

kind = word_lm.model_kind(model, model_cls)  # LSTM, GRU or Transformer
table = PRESETS | BY_KIND[kind]
if optimizer == "sgd":
    table |= PLAIN_SGD | {"learning_rate": (SGD_RATES[kind],) * 3}
if dropout is not None:  # a rate that you chose holds for the whole run
    table["rising_dropout"] = (False,) * 3
if data in (None, "sample:python-docs"):  # test on this text's end, which is on a topic of its own
    table["hold_out"] = ("end",) * 3
run = Run.from_notebook("word_lm", globals() | {"model": kind}, table, checks=word_lm.WordSettings)
settings = run.settings

# %%
text = run.read(word_lm.read_words)
vocabulary, sentence = text.vocabulary, text.sentence()  # sentence is a slice of the validation text

example_ids = text.ids["validation"][sentence][:7].tolist()
next_ids = text.ids["validation"][1:][sentence][:7].tolist()  # the same text, one token later
example_words = [vocabulary.words[each] for each in example_ids]
next_words = [vocabulary.words[each] for each in next_ids]
contexts = [" ".join(example_words[: place + 1]) for place in range(len(example_words))]
plots.table(pd.DataFrame({"the model has read": contexts, "it must predict": next_words, "id": next_ids}))

# %% [markdown]
# Each row is one example: a *context*, and the token that came next, which is its *label*. So any text supplies
# its own labels. Two tokens are special. `<eos>` ends every line, and `<unk>` replaces any word that is not in
# the vocabulary. (In a script without spaces, such as Chinese, each character is a token.)
#
# The model learns from the *training* split of the text. Two more splits are *held out*: *validation*, to choose
# among models, and *test*, for the final score. The vocabulary comes from the training split alone, and leaves
# out the words that it has only once, so that the model meets `<unk>` in training too.

# %%
say(f"The vocabulary has {len(vocabulary):,} tokens.")
plots.table(text.summary())
word_plots.word_frequencies(text.counts, vocabulary)

# %% [markdown]
# A few words make up most of any text, and most words are rare, with few examples to learn from. Watch the
# unknown share too. `<unk>` is easy to predict, so scores compare only when the tokens and vocabulary are the
# same.
#
# The next cell checks `prompt` early, so that a word that the model cannot read does not cost you a training.

# %%
run.record_task(word_lm.WordPredictor)  # for trainbook evaluate
prompt_ids = example_ids[:4] if settings.prompt is None else vocabulary.encode(settings.prompt, "The prompt")

# %% [markdown]
# ## Perplexity, and a baseline
#
# A language model gives a probability to every token that might come next. We judge it by `p`, the probability
# that it gave to the token that did come. The *loss* there is `-ln(p)`, called the *cross-entropy*: 0 if the model
# was certain and right, and 4.6 if it gave one in a hundred. *Perplexity* is `exp(mean loss)`, which turns that
# 4.6 back into 100.
#
# Try it on the simplest model, which ignores the context and gives each word its frequency in the training text.

# %%
frequencies = (text.counts + 1) / (text.counts + 1).sum()  # (vocabulary,); adding 1 keeps each above zero
example_losses = -np.log(frequencies[next_ids])
plots.table(pd.DataFrame({"label": next_words, "p, in %": 100 * frequencies[next_ids], "loss": example_losses}))
say(f"Mean loss {example_losses.mean():.2f}, so perplexity {math.exp(example_losses.mean()):,.0f}.")

# %% [markdown]
# That is for seven tokens only. From here on we score the whole validation split. Context should help: an *n-gram
# model* counts which tokens followed the last `n - 1` tokens in the training text. Most runs of four tokens never
# occur there, so *Kneser-Ney smoothing* blends in the counts for shorter contexts. This is our *baseline*, the
# simple method to beat.

# %%
HELD_OUT = ("validation", "test")
losses = word_lm.kneser_ney_losses(text.ids["train"], [text.ids[split] for split in HELD_OUT], len(vocabulary))
ngram_losses = dict(zip(HELD_OUT, losses, strict=True))  # a loss for every held-out token
baseline = word_lm.perplexities(text.without_copies(ngram_losses))
say(f"Validation perplexity of a Kneser-Ney 5-gram: {baseline['validation_perplexity']:.1f}")

# %% [markdown]
# ## Embeddings
#
# To an n-gram, "list" and "tuple" are unrelated, so what it learns about one says nothing about the other. A
# neural network instead represents each token by a vector, a row of numbers called its *embedding*. Words with
# similar embeddings lead to similar predictions. The embeddings are *weights*, numbers that training adjusts.
#
# Our model has three parts. The first looks up the embeddings. The *backbone* then combines each one with those
# before it, into a vector of *features* that describes the context. The last part turns features into
# probabilities.
#
# ![Tokens become embeddings, then features, then probabilities for the next token](figures/word_lm_model.svg)
#
# We build each part at a toy size first. Comments give the *shape* of each *tensor*, or array of numbers: `time`
# is the number of tokens, and `width` the length of an embedding. Dimensions count from 0, so `dim=1` is the
# second, and `dim=-1` is the last.

# %%
torch.manual_seed(0)
embedding_table = torch.randn(len(vocabulary), 8)  # (vocabulary, width): a row of random numbers for each token
embeddings = embedding_table[example_ids]  # (time, width): the rows of our example's tokens
plots.heatmaps({"Embeddings, before training": embeddings}, example_words, list("12345678"))

# %% [markdown]
# Each row is one token, and a token gets the same row wherever it stands. Adding the context is the backbone's
# job.
#
# ## The LSTM
#
# A *recurrent network* reads one token at a time, and carries a summary of what it has read, its *state*. If it
# rewrote the whole state at every token, early words would soon fade. The *LSTM* (long short-term memory) protects
# them by having two vectors. The *cell state* is its memory, and the *hidden state* is its output. Three *gates*
# control them. A gate is a vector of numbers between 0 and 1 that multiplies another vector: 0 blocks, and 1 lets
# through.
#
# ![One step of an LSTM, with its forget, input and output gates](figures/word_lm_lstm.svg)
#
# The gates come from *linear layers*, in which each output is a weighted sum of the inputs plus a constant, the
# *bias*. For example, the inputs `[1, 2]` with the weights `[3, -1]` and a bias of 0.5 give `1 * 3 + 2 * -1 +
# 0.5`, or 1.5. In code, the weights are a table with a row for each output, and `inputs @ table.T` does all the
# sums at once: `@` is the *matrix product*, and `.T` swaps rows and columns. Then `sigmoid` squeezes each number
# to between 0 and 1, and `tanh` to between -1 and 1.
#
# Here is one step, with the weights of PyTorch's own `nn.LSTM`. It keeps two tables, `weight_ih_l0` for the token
# and `weight_hh_l0` for the old hidden state. Each gives four results side by side: the three gates, and the
# *candidate*, the new content that the token offers to the memory.

# %%
torch.manual_seed(0)
lstm: Any = nn.LSTM(input_size=8, hidden_size=5).requires_grad_(False)  # a toy, which we shall not train
embedding = embeddings[-1:]  # (1, width): one token
old_hidden, old_cell = torch.randn(2, 1, 5).tanh()  # each (1, hidden): a made-up state

from_token = embedding @ lstm.weight_ih_l0.T + lstm.bias_ih_l0  # (1, 4 * hidden)
from_state = old_hidden @ lstm.weight_hh_l0.T + lstm.bias_hh_l0  # (1, 4 * hidden)
quarters = (from_token + from_state).chunk(4, dim=1)  # four of (1, hidden)
input_gate = quarters[0].sigmoid()  # how much of the candidate to write
forget_gate = quarters[1].sigmoid()  # how much of the old memory to keep
candidate = quarters[2].tanh()  # what could be written
output_gate = quarters[3].sigmoid()  # how much of the memory to show

new_cell = forget_gate * old_cell + input_gate * candidate
new_hidden = output_gate * new_cell.tanh()

# %%
_, (torch_hidden, torch_cell) = lstm(embedding, (old_hidden, old_cell))
print(f"We differ from nn.LSTM by {(new_hidden - torch_hidden).abs().max():.4f} in the hidden state", end="")
print(f" and {(new_cell - torch_cell).abs().max():.4f} in the cell state.")

update = torch.cat([forget_gate, old_cell, input_gate, candidate, new_cell])
update_names = ["forget gate", "x old cell", "+ input gate", "x candidate", "= new cell"]
plots.heatmaps({"One update of the memory": update}, update_names, list("12345"))

# %% [markdown]
# Check a column: the first number times the second, plus the third times the fourth, gives the last. With a
# forget gate near 1 and an input gate near 0, a memory would pass unchanged for many tokens. Training teaches the
# gates when to do that. The *GRU* (gated recurrent unit) is a simpler relative, with two gates and no cell state.
#
# Given several tokens, `nn.LSTM` repeats that step for each in turn. Our recurrent backbone stacks such layers,
# and reads a *batch* of several texts side by side. It returns its state, so that the next stretch of text can
# start from it. It also uses *dropout*, which sets a random share of a vector's numbers to zero during training,
# so that the model cannot depend on any one of them. As in any PyTorch `nn.Module`, `__init__` makes the layers,
# and `forward` is what a call runs. Its one important line is `x, after = read(...)`, which runs a layer over the
# tokens. The other lines about `before` and `after` only rearrange the state into the shapes that PyTorch and
# `train` expect, and you can pass over them.


# %%
class Recurrent(nn.Module):
    def __init__(
        self, kind: str, width: int, hidden: int, layers: int, dropout: float, weight_dropout: float
    ) -> None:
        super().__init__()
        layer_class = nn.LSTM if kind == "LSTM" else nn.GRU
        input_sizes = [width] + [hidden] * (layers - 1)  # each later layer reads the one before it
        self.layers = nn.ModuleList(layer_class(size, hidden, batch_first=True) for size in input_sizes)
        self.narrow = nn.Identity() if hidden == width else nn.Linear(hidden, width)  # to the embeddings' width
        self.dropout, self.weight_dropout = nn.Dropout(dropout), nn.Dropout(weight_dropout)

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """`x` is (batch, time, width). `state` is (batch, layers, parts, hidden); an LSTM's has two parts."""
        states = []
        for number, layer in enumerate(self.layers):
            is_lstm = isinstance(layer, nn.LSTM)
            before: Any = None  # None starts from zeros
            if state is not None:
                before = state[:, number].transpose(0, 1).contiguous()  # (parts, batch, hidden)
                before = before.chunk(2) if is_lstm else before  # the hidden state and the cell state
            read: Any = layer
            if self.weight_dropout.p:  # the same layer, with an extra that an optional section explains
                read = with_weight_dropout(layer, self.weight_dropout)
            with torch.autocast("cuda", enabled=False):  # on a GPU, 16-bit numbers are too coarse to train it
                x, after = read(self.dropout(x), before)  # x is (batch, time, hidden): each token's hidden state
            states.append(torch.cat(after) if is_lstm else after)
        features = self.narrow(self.dropout(x))  # (batch, time, width)
        return features, torch.stack(states).permute(2, 0, 1, 3)


# %% [markdown]
# To see what the state carries, read ten made-up embeddings
# at once, and then read only the last five.

# %%
torch.manual_seed(0)
toy_recurrent = Recurrent("LSTM", width=8, hidden=8, layers=1, dropout=0, weight_dropout=0)
ten_tokens = torch.randn(1, 10, 8)  # (batch, time, width)
at_once, _ = toy_recurrent(ten_tokens, None)
_, halfway = toy_recurrent(ten_tokens[:, :5], None)  # the state after five tokens
for name, start in {"the state": halfway, "nothing": None}.items():
    last_five, _ = toy_recurrent(ten_tokens[:, 5:], start)
    print(f"Starting from {name}, the features differ by {(last_five - at_once[:, 5:]).abs().max():.3f}")

# %% [markdown]
# With the state, nothing is lost: it is all that the LSTM knows of the past.
#
# ## Attention
#
# An LSTM must squeeze the whole past into that state, and must read the tokens in turn. *Attention* lets each
# token look straight at the earlier ones and take what it needs. In "the books on the shelf are", a model that
# has reached "shelf" needs "books" to predict "are".
#
# ![One token's query is compared with the keys, and the values are added up](figures/word_lm_attention.svg)
#
# **Step 1: queries, keys and values.** Three linear layers make three vectors from each token's embedding. The
# *query* says what the token is looking for ("my subject"), the *key* says what it offers ("I am a noun"), and
# the *value* is what it hands over if it is chosen ("plural"). All three come from the same text, so this is
# *self-attention*.

# %%
torch.manual_seed(0)
to_queries, to_keys, to_values = (nn.Linear(8, 8).requires_grad_(False) for _ in range(3))
queries = to_queries(embeddings)  # (time, 8)
keys = to_keys(embeddings)  # (time, 8)
values = to_values(embeddings)  # (time, 8)

# %% [markdown]
# **Step 2: scores.** We compare each query with each key by their *dot product*: multiply the two vectors number
# by number, and add up. It is large when the two are positive in the same places and negative in the same places.
#
# **Step 3: scale.** Vectors with more numbers in them give larger dot products, and one token would then take
# nearly all the attention, which slows learning. Dividing by the square root of their size undoes that.
#
# **Step 4: the causal mask.** A token must not see later ones, since the next is its label. So we add minus
# infinity to those scores. In the next picture, each row is a query and each column is a key, so they are the ones
# above the diagonal.

# %%
scores = queries @ keys.T  # (time, time): a row for each query, and a column for each key
scaled_scores = scores / math.sqrt(keys.shape[-1])
causal_mask = torch.full_like(scores, -math.inf).triu(1)  # -inf above the diagonal, and 0 elsewhere
masked_scores = scaled_scores + causal_mask
plots.heatmaps(
    {"Scaled scores": scaled_scores, "Masked": masked_scores}, example_words, example_words, ylabel="query"
)

# %% [markdown]
# **Step 5: softmax.** The *softmax* takes `exp` of each score in a row and divides by their total, so that the
# row is positive and adds up to 1. These are the *attention weights*, which unlike the model's weights are
# computed afresh for every text. As `exp(-inf)` is 0, the masked tokens get none.
#
# **Step 6: the weighted sum.** Each token's output is the sum of the values, each times its attention weight.

# %%
attention_weights = masked_scores.softmax(dim=-1)  # (time, time)
attended = attention_weights @ values  # (time, 8)

built_in = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
print(f"We differ from PyTorch's attention by {(attended - built_in).abs().max():.4f}")
plots.heatmaps({"Attention weights": attention_weights}, example_words, example_words, "key", "query")

# %% [markdown]
# Read a row as "where this token looks". The first token can see only itself, so its one weight is 1. The others
# spread their attention by accident, since these layers are untrained.
#
# ### Several heads
#
# That was one *head*, with one pattern of attention. But a token may need several things at once, such as the
# previous word and the sentence's subject. *Multi-head attention* cuts the queries, keys and values into equal
# slices, and runs the same steps on each slice. It then joins the outputs end to end. Below, `view` regroups each
# token's 8 numbers as 2 slices of 4, where -1 stands for however many tokens there are. `transpose` swaps two
# dimensions, to put the heads first, and `flatten` merges the slices again.

# %%
head_queries = queries.view(-1, 2, 4).transpose(0, 1)  # (time, 8) -> (time, 2, 4) -> (heads, time, head_size)
head_keys = keys.view(-1, 2, 4).transpose(0, 1)
head_values = values.view(-1, 2, 4).transpose(0, 1)

head_scores = head_queries @ head_keys.transpose(-2, -1) / math.sqrt(4)  # (heads, time, time)
head_weights = (head_scores + causal_mask).softmax(dim=-1)
joined = (head_weights @ head_values).transpose(0, 1).flatten(1)  # (heads, time, head_size) -> (time, 8)
plots.heatmaps(
    {"Head 1": head_weights[0], "Head 2": head_weights[1]}, example_words, example_words, ylabel="query"
)

# %% [markdown]
# Each head has its own pattern. Training gives the patterns a purpose. These are the four heads in the first layer
# of the Transformer that exercise 1 trains:
#
# ![The attention weights of four trained heads](figures/word_lm_trained_heads.png)
#
# Head 1 looks mostly at the token itself, and heads 3 and 4 often at the one before it. Nobody assigned those
# roles.
#
# ## The Transformer
#
# A *Transformer block* has two halves. Attention moves information between tokens, and then a *feed-forward
# network* works on each token alone. That is two linear layers with a *ReLU* between them, which turns negative
# numbers into zero. Without that, a weighted sum of weighted sums would be just another weighted sum. In `Block`,
# `hidden` is the number of values between them.
#
# Each half's result is added to its input. With this *residual connection*, a half need not rebuild what it was
# given, but only learn what to add. Without it, every block would overwrite the one before, and a deep stack
# would be very hard to train. *Layer normalization* keeps the numbers in range, by rescaling each token's vector
# to a steady mean and spread. It comes before each half (*pre-norm*), or after it in the original design.
#
# ![A Transformer block, with its two residual connections](figures/word_lm_block.svg)


# %%
class Block(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, dropout: float, pre_norm: bool) -> None:
        super().__init__()
        self.heads, self.head_size, self.pre_norm = heads, width // heads, pre_norm
        self.dropout = nn.Dropout(dropout)
        self.query_key_value = nn.Linear(width, 3 * width)  # step 1's three layers in one, which is faster
        self.mix = nn.Linear(width, width)  # the output projection, which combines what the heads found
        self.feed_forward = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])

    def split_heads(self, x: Tensor) -> Tensor:
        """From (batch, time, width) to (batch, heads, time, head_size)."""
        return x.unflatten(2, (self.heads, self.head_size)).transpose(1, 2)

    def attend(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output of multi-head attention, and its weights."""
        queries, keys, values = self.query_key_value(x).chunk(3, dim=-1)  # each (batch, time, width)
        queries = self.split_heads(queries)  # (batch, heads, time, head_size)
        keys = self.split_heads(keys)
        values = self.split_heads(values)
        scores = queries @ keys.transpose(-2, -1) / math.sqrt(self.head_size)  # (batch, heads, time, time)
        mask = x.new_full(scores.shape[-2:], -math.inf).triu(1)  # (time, time)
        weights = (scores + mask).softmax(dim=-1)  # (batch, heads, time, time)
        attended = weights @ values  # (batch, heads, time, head_size)
        joined = attended.transpose(1, 2).flatten(2)  # (batch, time, width)
        return self.mix(joined), weights

    def forward(self, x: Tensor) -> Tensor:
        first_norm, second_norm = self.norms
        if self.pre_norm:  # as in the diagram
            attended, _ = self.attend(first_norm(x))
            x = x + self.dropout(attended)
            return x + self.dropout(self.feed_forward(second_norm(x)))
        attended, _ = self.attend(x)
        x = first_norm(x + self.dropout(attended))
        return second_norm(x + self.dropout(self.feed_forward(x)))


# %% [markdown]
# A weighted sum ignores order, yet "dog bites man" is not "man bites dog". So each embedding first has a
# *positional encoding* added to it, a vector that marks its place in the text. Ours is made of waves.


# %%
def positional_encoding(length: int, width: int) -> Tensor:
    places, columns = torch.arange(length)[:, None], torch.arange(width)
    slowness = length ** (columns // 2 * 2 / width)  # (width,): from 1 to nearly length, the same for each pair
    angles = places / slowness  # (length, width); None above made places a column, to give this table
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())


with plots.figure("The positional encoding of 32 places", size=(6, 2.6)) as (panel,):
    panel.imshow(positional_encoding(32, 16).T.numpy(), cmap="RdBu", aspect="auto")
    panel.set(
        title="Positional encoding, from -1 (red) to 1 (blue)",
        xlabel="place in the text",
        ylabel="place in the vector",
    )

# %% [markdown]
# Each column of the picture is one place's vector, and the rows at the bottom change the most slowly. Like a
# clock's hands, fast waves tell neighbours apart, and slow ones tell distant places apart. The *Transformer* is
# this encoding and a stack of blocks. It has no state, so it sees only as many tokens as training shows it at
# once, which is the parameter `bptt`.


# %%
class Transformer(nn.Module):
    def __init__(
        self, width: int, hidden: int, layers: int, heads: int, dropout: float, pre_norm: bool, bptt: int
    ) -> None:
        super().__init__()
        self.positions = nn.Buffer(positional_encoding(bptt, width))  # a buffer is saved, but not trained
        self.blocks = nn.Sequential(*(Block(width, hidden, heads, dropout, pre_norm) for _ in range(layers)))
        self.norm = nn.LayerNorm(width) if pre_norm else nn.Identity()
        self.dropout = nn.Dropout(dropout)

    def add_positions(self, x: Tensor) -> Tensor:
        _, time, width = x.shape
        return x * math.sqrt(width) + self.positions[:time]  # scaled up, or the waves would drown the embeddings

    def forward(self, x: Tensor, state: None) -> tuple[Tensor, None]:
        x = self.dropout(self.add_positions(x))  # (batch, time, width)
        return self.norm(self.blocks(x)), None


# %% [markdown]
# To test the causal mask, change the sixth of ten tokens. The features of the five before it must not move.

# %%
torch.manual_seed(0)
toy_transformer = Transformer(width=8, hidden=16, layers=2, heads=2, dropout=0, pre_norm=True, bptt=10)
changed = ten_tokens.clone()
changed[0, 5] = 0
difference = toy_transformer(changed, None)[0] - toy_transformer(ten_tokens, None)[0]  # (1, time, width)
print("How far each token's features move:", *(f"{distance:.2f}" for distance in difference[0].norm(dim=1)))

# %% [markdown]
# The first five are 0, so the mask works. The sixth moves most, and the later ones a little, as they attend to it.
#
# The next lessons use BERT, a Transformer with the same blocks but no mask, since it does not predict the next
# word.
#
# ## From features to probabilities
#
# The last part gives each word of the vocabulary a score, its *logit*: the dot product of the features with a
# vector for that word, plus a bias. With *tied* weights, that vector is the word's own embedding. One table then
# serves both ends, which halves the largest part of the model. In the class, look for the diagram's three parts:
# `functional.embedding`, the backbone, and `logits`. An `nn.Parameter` is a tensor that training adjusts. You can
# pass over the lines about `sparse` and `word_dropout`.


# %%
class LanguageModel(nn.Module):
    def __init__(self, kind: str, words: int, tied: bool, word_dropout: float, **backbone: Any) -> None:
        super().__init__()
        self.arguments = {"kind": kind, "words": words, "tied": tied, "word_dropout": word_dropout, **backbone}
        # The first table is for reading and the last for predicting. When tied, they are one.
        shape = (words, backbone["width"])
        self.tables = nn.ParameterList(0.05 * torch.randn(shape) for _ in range(1 if tied else 2))
        self.bias, self.word_dropout = nn.Parameter(torch.zeros(words)), nn.Dropout(word_dropout)
        # The backbone. Saved models store it under the name body.
        self.body = Transformer(**backbone) if kind == "Transformer" else Recurrent(kind, **backbone)

    def forward(self, words: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """From ids, (batch, time), to features, (batch, time, width), and the backbone's state."""
        sparse = len(self.tables) == 1 and words.is_cpu  # a speed-up: a gradient for only the rows that were read
        embeddings = functional.embedding(words, self.tables[0], sparse=sparse)  # the same as table[words]
        if self.word_dropout.p:  # explained with weight dropout, below
            embeddings = embeddings * self.word_dropout(torch.ones_like(self.bias))[words, None]
        return self.body(embeddings, state)

    def logits(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.tables[-1], self.bias)  # features @ table.T + bias


# %% [markdown]
# A softmax over all the logits, the *full softmax*, makes them probabilities. Here is the whole path, from our
# example's ids to its loss.

# %%
torch.manual_seed(0)
toy_sizes = {"width": 8, "hidden": 8, "layers": 1, "dropout": 0, "weight_dropout": 0}
toy_lm = LanguageModel("LSTM", len(vocabulary), tied=True, word_dropout=0, **toy_sizes)
batch_features, _ = toy_lm(torch.tensor([example_ids]))  # a batch of one text; we do not need the state
features = batch_features[0]  # (time, width)
labels = torch.tensor(next_ids)  # (time,)

logits = toy_lm.logits(features)  # (time, vocabulary)
total = logits.exp().sum(dim=1, keepdim=True)  # (time, 1)
probabilities = logits.exp() / total  # (time, vocabulary)
of_label = probabilities[torch.arange(len(labels)), labels]  # (time,): from each row, its label's column
full_loss = -of_label.log().mean()

print(f"Our loss is {full_loss:.3f}, and PyTorch's is {functional.cross_entropy(logits, labels):.3f}.")
print(f"The perplexity is {full_loss.exp():,.0f}, with a vocabulary of {len(vocabulary):,}.")

# %% [markdown]
# The perplexity is close to the size of the vocabulary, since an untrained model finds all words about equally
# likely. That is the whole method. Training only has to lower this loss.
#
# ## Sampled softmax (optional)
#
# On a first reading, you can run these cells without reading them. With a large vocabulary, most of training's
# time goes on `total`, which needs every word's logit. A *sampled softmax* estimates it from a sample, as an
# opinion poll would. Each word has an *inclusion probability* of being in the sample: 1 for common words, and less
# for rare ones.
#
# We draw by *systematic sampling*. Picture each word as a stretch of a line, as long as its probability of being
# picked. We start at a random point and take a word every 1.0 along the line. With probabilities of 1, 0.5, 0.3
# and 0.2, the stretches end at 1, 1.5, 1.8 and 2. A start at 0.6 lands on 0.6 and 1.6, and so picks the first and
# third words. The sample always has the same size, and no word is picked twice.

# %%
from trainbook.batches import Batch

sample_size = len(vocabulary) if settings.sampled_words == "all" else settings.sampled_words
# They add up to sample_size. The power of 0.75 gives rare words more than their share.
inclusion_probabilities = word_lm.inclusion_chances((text.counts + 1) ** 0.75, sample_size)
stretch_ends = inclusion_probabilities.cumsum()


def draw_words(random: np.random.Generator) -> Batch:
    if sample_size >= len(vocabulary):
        return {}  # no sample, so the loss uses the full softmax
    points = random.random() + np.arange(sample_size)
    sampled = np.searchsorted(stretch_ends[:-1], points, side="right")  # the stretch that each point is in
    included = torch.tensor(inclusion_probabilities[sampled], dtype=torch.float32)
    return {"sampled": torch.tensor(sampled), "probabilities": included}


# %% [markdown]
# A word with a probability of 1 in 50 must stand for 50 words in the total. Subtracting the logarithm of that
# probability from its logit multiplies its `exp` by 50.


# %%
def sampled_loss(lm: Any, features: Tensor, labels: Tensor, sampled: Tensor, probabilities: Tensor) -> Tensor:
    words, count = torch.cat([labels, sampled]), len(labels)  # one look-up serves both
    vectors, biases = functional.embedding(words, lm.tables[-1]), lm.bias.index_select(0, words)
    right = (features * vectors[:count]).sum(1) + biases[:count]  # (tokens,): each label's logit
    rivals = features @ vectors[count:].T + (biases[count:] - probabilities.log())  # (tokens, sample_size)
    rivals = rivals.masked_fill(sampled == labels[:, None], -math.inf)  # the label is counted already
    logits = torch.cat([right[:, None], rivals], dim=1)  # the label is in column 0
    return functional.cross_entropy(logits, torch.zeros_like(labels), reduction="sum")


if draw := draw_words(np.random.default_rng(0)):
    corrected = sampled_loss(toy_lm, features, labels, draw["sampled"], draw["probabilities"]) / len(labels)
    uncorrected = sampled_loss(toy_lm, features, labels, draw["sampled"], torch.ones(sample_size)) / len(labels)
    print(f"Full softmax: {full_loss:.2f}. Sampled: {corrected:.2f}. Without the correction: {uncorrected:.2f}.")

# %% [markdown]
# The corrected loss is close to the full one. Sampling is for training only, and every score below uses the full
# softmax.
#
# ## Weight dropout (optional)
#
# On a first reading, you can run this cell without reading it. Ordinary dropout on an LSTM's state would damage
# its memory anew at every token. *Weight dropout* instead zeroes some of the weights that read the hidden state,
# the same ones for a whole batch. *Word dropout*, in `LanguageModel`, likewise zeroes a few words' whole
# embeddings.


# %%
def with_weight_dropout(layer: Any, dropout: nn.Dropout) -> Any:
    """A function that runs `layer` with some weights zeroed, and leaves the stored ones as they are."""
    dropped = {"weight_hh_l0": dropout(layer.weight_hh_l0)}
    return lambda x, state: torch.func.functional_call(layer, dropped, (x, state))


# %% [markdown]
# ## Training
#
# Each training *step* computes the loss on a batch, finds its *gradient*, which says how the loss changes with
# each weight, and moves the weights a little to lower it. An *epoch* is one pass over the text. PyTorch finds the
# gradient by working backwards from the loss through every operation that led to it, which is *backpropagation*.
# `train` runs this loop for us, and [cnn_fashion_mnist](../image-classification/cnn_fashion_mnist.ipynb) writes
# it out.
#
# A state helps only with the text that comes next, so we cannot shuffle. We cut the text into several long
# *streams*, as many as `batch_size`, and each step reads the next `bptt` tokens of every one. The table shows the
# first few streams, and each one's second step carries on from its first.

# %%
streams = word_lm.Streams(text.ids["train"], settings.batch_size, settings.bptt, settings.seed, draw_words)
steps = word_lm.plan_steps(settings, streams)
word_plots.first_batches(streams, vocabulary)

# %% [markdown]
# Our loss function returns a sum, which `train` divides by the batch's tokens. It also returns the state, which
# `train` hands back at the next step. A token's loss depends on all the tokens before it, but backpropagation
# goes back only to the start of the present step, to keep it cheap. This is *truncated backpropagation through
# time*, from which `bptt` has its name.


# %%
def summed_loss(lm: Any, batch: Batch) -> tuple[Tensor, Tensor | None]:
    state = batch.get("state") if batch["continues"] else None  # each epoch starts afresh
    features, state = lm(batch["words"], state)  # (batch, time, width)
    features, labels = features.flatten(0, 1), batch["labels"].flatten()  # (tokens, width) and (tokens,)
    if "sampled" in batch:
        return sampled_loss(lm, features, labels, batch["sampled"], batch["probabilities"]), state
    return functional.cross_entropy(lm.logits(features), labels, reduction="sum"), state


# %% [markdown]
# A model that rereads a text starts to memorize it, and gets worse on new text. That is *overfitting*. So we use
# more dropout for more epochs, and past five we add weight and word dropout. With *weight averaging*, explained
# below, we add those two only past eight epochs: in a run of eight they raised the perplexity from 94 to 97.

# %%
passes = steps / streams.steps_per_epoch
suited_rate = round(min(0.1 * math.log2(max(passes, 1)), 0.5), 2)  # 0.1 for each doubling of the epochs
dropout_rate = suited_rate if settings.dropout is None else settings.dropout
is_long_run = passes > (8 if settings.weight_averaging else 5)
uses_extra = is_long_run if settings.extra_dropout is None else settings.extra_dropout
extra_rate = dropout_rate * uses_extra

backbone_options: dict[str, Any] = {
    "width": settings.embedding_size,
    "hidden": settings.hidden_size,
    "layers": settings.layers,
    "dropout": dropout_rate,
}
if kind == "Transformer":
    backbone_options |= {"heads": settings.heads, "pre_norm": settings.pre_norm, "bptt": settings.bptt}
else:
    backbone_options |= {"weight_dropout": min(1.25 * extra_rate, 0.9)}

# %%
from trainbook.packing import use_cheap_dropout


def build_model() -> LanguageModel:
    lm = LanguageModel(kind, len(vocabulary), settings.tied, word_dropout=extra_rate / 4, **backbone_options)
    lm.bias.data = torch.tensor(frequencies).log().float()  # so that it starts out knowing the frequencies
    use_cheap_dropout(lm)  # the same dropout, but faster on a CPU
    return lm


size = sum(weight.numel() for weight in build_model().parameters())
say(f"{kind} with {size:,} weights: {steps:,} steps, which is {passes:.2f} epochs, with dropout {dropout_rate}.")

# %% [markdown]
# The *optimizer* turns gradients into changes, scaled by the *learning rate*. Ours is AdamW, which gives each
# weight its own step size. Its rate climbs during a short *warm-up*, while AdamW has seen few gradients to judge
# by. It then holds, and falls to zero so that the weights settle. The classic alternative, *SGD*, moves each
# weight by just its gradient times the rate. It needs a huge rate, which is quartered whenever validation stalls.
# [Results](../docs/results.md#the-recipe-one-change-at-a-time) measures what each of our choices gains over it.

# %%
uses_sgd = settings.optimizer == "sgd"
for_sgd = {"optim": "sgd", "max_grad_norm": 0.25}  # a gradient that is larger than this is scaled down to it
for_adamw = {"weight_decay": 0.1, "adam_beta2": 0.99}  # shrink the weights slightly; remember about 100 gradients
schedule = for_sgd if uses_sgd else for_adamw
stall_factor = 0.25 if uses_sgd else 1


def rate_at(step: int) -> float:
    if uses_sgd:
        return settings.learning_rate
    warming_up = (step + 1) / (0.05 * steps)  # reaches 1 after 5% of the steps
    cooling_down = (steps - step) / (0.7 * steps)  # is below 1 for the last 70%
    return settings.learning_rate * min(warming_up, 1, cooling_down)


# %% [markdown]
# While the rate is high, each step overshoots a little, and the weights jump about around a better place that they
# never settle in. The average of several steps' weights lies nearer to it. Here is one weight, with a best value
# of 1. Its gradient is noisy, as any batch's is.

# %%
noise = np.random.default_rng(0).normal(size=200)
weight, average, history = 0.0, 0.0, []
for step_noise in noise:
    gradient = (weight - 1) + step_noise
    weight -= 0.5 * gradient  # a step of training, at a high rate
    average += 0.05 * (weight - average)  # the running average moves a twentieth of the way to the weight
    history.append((weight, average))

with plots.figure("One noisy weight, and its running average", size=(6, 2.4)) as (panel,):
    panel.plot([weight for weight, _ in history], color=plots.GREY, linewidth=1, label="the weight")
    panel.plot([average for _, average in history], color=plots.BLUE, label="its running average")
    panel.set(title="The average stays near the best value, 1", xlabel="step", ylabel="value")
    panel.legend(loc="lower right", ncols=2)

# %% [markdown]
# This is *weight averaging*. Training goes on from the weights themselves, but it is the average that we score and
# keep. Our toy average remembers about 20 steps. In `train`, a `weight_averaging` of 0.15 remembers about 15% of
# the steps so far, which is 150 at step 1,000. The `laptop` preset uses that, and so has a good model while its
# learning rate is still high.
#
# `laptop` also has a *dropout schedule*. In the first epoch the model has not read the text before, so it cannot
# have memorized it, and dropout only slows it down. The need for dropout grows with each rereading. So we multiply
# the dropout rate by a factor that climbs from 0 to 1.5 over three quarters of the run, and then stays there. A
# dropout of 0.3 thus climbs from 0 to 0.45. This gives a good model sooner, but no better one in the end. On
# WikiText-2, the perplexity after two epochs was 114 with it and 126 without, and after eight it was 94 to 95
# either way.


# %%
def rising_factor(step: int) -> float:
    progress = step / steps  # from 0 to 1
    return min(2 * progress, 1.5)


dropout_factor_at = rising_factor if settings.rising_dropout else None

# %% [markdown]
# After each epoch, `train` measures the validation perplexity, and it returns the weights that did best.

# %%
from functools import partial

average_over = settings.weight_averaging
measure = partial(word_lm.measure_tokens, bptt=settings.bptt)  # reads a text, and applies a function to it


def exact_losses(lm: Any, features: Tensor, labels: Tensor) -> Tensor:
    """The full softmax's loss at each token."""
    pieces = zip(features.split(128), labels.split(128), strict=True)  # so that the logits take little memory
    return torch.cat([functional.cross_entropy(lm.logits(x), y, reduction="none") for x, y in pieces])


def validate(lm: LanguageModel) -> dict[str, float]:
    loss = measure(lm, text.ids["validation"], exact_losses, most_passages=settings.max_eval_examples).mean()
    # A blind guess among a million words has a loss of 14. Weights that do far worse have diverged.
    return {"perplexity": math.exp(loss) if loss < 30 else math.inf}


# %% [markdown]
# You can interrupt the next cell: it saves a *checkpoint*, and running it again carries on from there.

# %%
from trainbook.training import train

lm = train(
    run, build_model, streams, summed_loss, steps=steps, validate=validate, lower_is_better=True,
    schedule=schedule, rate_at=rate_at, stall_factor=stall_factor,
    average_over=average_over, dropout_factor_at=dropout_factor_at,
)  # fmt: skip

# %%
word_plots.perplexity_curves(run.log(), baseline["validation_perplexity"])
word_lm.describe_unread_text(streams, steps, run.seconds_per_step)

# %% [markdown]
# Look for the validation curve to cross the n-gram's dotted line. Where it levels off while the training curve
# keeps falling, the model has begun to overfit.
#
# ## A neural cache (optional)
#
# On a first reading, you can run these cells without reading them. A text that has used a rare word will use it
# again, and a small model forgets that. A *neural cache* helps without any training. It is attention again: the
# query is the present features, the keys are those of recent places, and the values are the words that came next.

# %%
REMEMBERED = 2000  # tokens
SHARPNESS = [4, 7, 11, 16, 24]  # how strongly the most similar places are preferred


def cache_probabilities(features: Tensor, labels: Tensor, sharpness: list[int]) -> Tensor:
    """The probability that the cache gives to each label, for each sharpness: (tokens, len(sharpness))."""
    unit = functional.normalize(features)  # of length 1, so that dot products lie between -1 and 1
    places, pieces = torch.arange(len(labels), device=labels.device), []
    for start in range(0, len(labels), 256):
        now, past = slice(start, start + 256), slice(max(start - REMEMBERED, 0), start + 256)
        age = places[now, None] - places[past]  # (now, past)
        similarity = (unit[now] @ unit[past].T).masked_fill((age < 1) | (age > REMEMBERED), -math.inf)
        same_label = (labels[now, None] == labels[past]).float()  # (now, past)
        pieces.append(torch.stack([((each * similarity).softmax(1) * same_label).sum(1) for each in sharpness], 1))
    return torch.cat(pieces).nan_to_num()  # the first token has no past


def loss_and_cache(lm: Any, features: Tensor, labels: Tensor, sharpness: list[int]) -> Tensor:
    columns = [exact_losses(lm, features, labels), cache_probabilities(features, labels, sharpness)]
    return torch.column_stack(columns)


def mixed_loss(loss: np.ndarray, cached: np.ndarray, share: float) -> np.ndarray:
    return -np.log((1 - share) * np.exp(-loss) + share * cached)  # exp(-loss) is the model's probability


# %% [markdown]
# We mix a share of the cache's probability into the model's. The share and the sharpness are chosen on
# validation, and only then tried on the test text. The same pass gives the model's own loss at every token.

# %%
loss, *cached = measure(lm, text.ids["validation"], partial(loss_and_cache, sharpness=SHARPNESS)).T
choices = [(index, share) for index in range(len(cached)) for share in np.arange(0, 20) / 40]
best, share = min(choices, key=lambda each: mixed_loss(loss, cached[each[0]], each[1]).mean())
test_loss, test_cached = measure(lm, text.ids["test"], partial(loss_and_cache, sharpness=[SHARPNESS[best]])).T

model_losses = {"validation": loss, "test": test_loss}
blends = {"validation": mixed_loss(loss, cached[best], share), "test": mixed_loss(test_loss, test_cached, share)}
with_cache = word_lm.perplexities(text.without_copies(blends))
with_cache |= {"sharpness": SHARPNESS[best], "share": float(share)}

# %% [markdown]
# ## The score
#
# The cells above have measured `model_losses`, the loss at every held-out token, and `loss` is its validation
# part. We leave out lines that the training text has too, which would only test memory. Papers score their splits
# whole, so that figure is saved as well.

# %%
metrics = word_lm.perplexities(text.without_copies(model_losses))
other_scores = {"splits_as_given": word_lm.perplexities(model_losses)}
word_plots.score_table({"5-gram": baseline, kind: metrics, f"{kind} and cache": with_cache})

# %% [markdown]
# The *95% interval* shows how far the score might move on other text of the same kind. In the saved run, the
# LSTM's and the 5-gram's overlap widely, because the sample is small. Its test text happens to be much easier
# than its validation text, for both models, so compare only within one split. The last row adds the cache, which
# favours recently used words and is no part of the saved model. With the `laptop` preset's 2 million tokens, the
# LSTM leaves the 5-gram far behind. (The curve below is measured on a part of the validation text, so it ends a
# little under the final 95.)
#
# ![The LSTM's perplexity on WikiText-2 by epoch, and its learning rate](figures/word_lm_laptop.png)
#
# ## The worst mistakes
#
# An average hides where a model fails. Here is the loss, or *surprise*, at the first tokens of our example's line
# (with natural logarithms, its unit is called the *nat*), and then the five validation tokens that surprised the
# model most.

# %%
line = vocabulary.decode(text.ids["validation"][1:][sentence]).split()
word_plots.surprise(line, {kind: loss[sentence], "5-gram": ngram_losses["validation"][sentence]})

validation_ids, worst = text.ids["validation"], np.argsort(-loss)[:5]  # loss[place] is for the token after place
read_before = [vocabulary.decode(validation_ids[max(place - 7, 0) : place + 1]) for place in worst]
came_next = [vocabulary.words[validation_ids[place + 1]] for place in worst]
plots.table(pd.DataFrame({"the model had read": read_before, "what came next": came_next, "loss": loss[worst]}))

# %% [markdown]
# Expect both models to find small words such as "to" easy, and to stumble on words that the training text seldom
# has, or never has in such a place.
#
# ## Save it, reload it, use it
#
# Beside the weights and the vocabulary goes `model.py`, with the classes as you have them above. So the model
# loads without this notebook, and without trainbook.

# %%
import json
import runpy
from pathlib import Path

from safetensors.torch import load_file

run.finish(
    lm, vocabulary, metrics, baseline,
    other_scores=other_scores, with_neural_cache=with_cache, unknown_rate=text.unknown_rates,
)  # fmt: skip


def reload(folder: Path) -> Any:
    arguments = json.loads((folder / "config.json").read_text())["arguments"]
    loaded = runpy.run_path(str(folder / "model.py"))["LanguageModel"](**arguments)
    loaded.load_state_dict(load_file(folder / "model.safetensors"))
    return loaded.eval()  # eval turns dropout off


# %% [markdown]
# To write, the model draws a next word at random by its probability, reads it, and repeats. *Top-k* sampling draws
# only from the `top_k` likeliest words. The logits are first divided by a *temperature*, so one below 1 widens
# their gaps and favours the likeliest.


# %%
@torch.no_grad()
def generate(lm: Any, ids: list[int], temperature: float, top_k: int, count: int = 40) -> list[int]:
    ids, state, unread = list(ids), None, len(ids)
    for _ in range(count):
        # A Transformer reads the recent tokens again. A recurrent model has them in its state.
        context = ids[-settings.bptt :] if kind == "Transformer" else ids[-unread:]
        features, state = lm(torch.tensor([context]), state)
        logits = lm.logits(features[0, -1])  # (vocabulary,), for the token after the last
        logits[vocabulary.words.index("<unk>")] = -math.inf  # never write <unk>
        top_logits, top_ids = logits.topk(min(top_k, len(logits)))
        probabilities = (top_logits / max(temperature, 1e-6)).softmax(0)
        ids.append(int(top_ids[torch.multinomial(probabilities, 1)]))
        unread = 1
    return ids


if run.is_main:  # when several processes train together, only the first has written the model
    torch.manual_seed(settings.seed)
    reloaded = reload(Path(run.model_dir))
    for heat in (settings.temperature, settings.temperature / 2):
        written = generate(reloaded, prompt_ids, heat, settings.top_k)
        print(f"Temperature {heat}:", vocabulary.decode(written[1:]), end="\n\n")

# %% [markdown]
# A model this small gets short phrases right, but not meaning. Large language models write by this same loop.
#
# ## Use your own data
#
# Give it one file, or a folder of `train.txt`, `valid.txt` and `test.txt`:
#
# ```
# trainbook run word_lm -p data novels.txt -p prompt "It was" -p output_dir runs/novels
# trainbook evaluate runs/novels another-novel.txt
# ```
#
# These run the recipe of PyTorch's own example, with SGD and the full softmax, in one process or on eight GPUs:
#
# ```
# trainbook run word_lm -f configs/const.yaml -p model GRU
# trainbook run word_lm -f configs/distributed.yaml --workers 8
# ```
#
# ## Exercises
#
# The figures are from one run of the default preset on one CPU. In an edit, replace the `-` code with the `+`
# code.

# %% [markdown]
# **1. Train the Transformer.** Will it beat the LSTM on so little text? Draw its first block's attention.
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - model = None
# + model = "Transformer"
# ```
#
# Then run this in a new cell at the end:
#
# ```python
# backbone = reloaded.body
# x = backbone.add_positions(reloaded.tables[0][example_ids][None])
# block = backbone.blocks[0]
# _, trained = block.attend(block.norms[0](x))
# grids = {f"Head {number + 1}": grid for number, grid in enumerate(trained[0].detach())}
# plots.heatmaps(grids, example_words, example_words, "key", "query")
# ```
#
# **Result.** No. Its validation perplexity is 79.2, against the LSTM's 71.7, although the intervals overlap. An
# LSTM favours recent words by design, whereas a Transformer must learn even that from the text. The picture is
# the one under "Several heads".
#
# </details>

# %% [markdown]
# **2. Remove the causal mask.** What happens to the Transformer's perplexity, and to its writing?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - model = None
# + model = "Transformer"
# - (scores + mask).softmax
# + scores.softmax
# ```
#
# **Result.** The validation perplexity falls from 79.2 to 1.6, but the model writes "A sequence pattern pattern
# pattern…". It has learnt to copy each label from the next place, and when it writes there is no next place. The
# mask's test shows the leak: the first five tokens move too. Suspect a leak whenever a score looks too good.
#
# </details>

# %% [markdown]
# **3. Look at the embeddings.** Which words have embeddings that point the same way as a common word's?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# unit = functional.normalize(reloaded.tables[0].detach())
# for word in ["is", "function", "if", "returns"]:
#     if word in vocabulary.words:
#         nearest = (unit @ unit[vocabulary.words.index(word)]).topk(6).indices[1:]
#         print(word, "->", vocabulary.decode(nearest))
# ```
#
# **Result.** The nearest to "is" are "was", "are" and "were". For "if" they are "when", "because" and "unless",
# and for "returns" they are "raises", "executes" and "prints". The model was told no grammar. Words that fit the
# same contexts get similar embeddings, because that lowers the loss.
#
# </details>

# %% [markdown]
# **4. Always take the likeliest word.** Does a temperature of 0 write the best text?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# print(vocabulary.decode(generate(reloaded, prompt_ids, temperature=0, top_k=1, count=60)))
# ```
#
# **Result.** No. This is *greedy decoding*, and it falls into a loop: it writes `The "__getattribute__()" method
# is called.` again and again. A similar context leads to the same likeliest word, and there is no randomness to
# break out.
#
# </details>

# %% [markdown]
# ## Further reading
#
# - [LSTM: A Search Space Odyssey](https://arxiv.org/abs/1503.04069) tests which of the gates matter.
# - [Attention Is All You Need](https://arxiv.org/abs/1706.03762) introduces the Transformer.
# - [Using the Output Embedding to Improve Language Models](https://arxiv.org/abs/1608.05859) ties the weights.
# - [On Using Very Large Target Vocabulary for Neural Machine Translation](https://arxiv.org/abs/1412.2007) samples
#   the softmax.
# - [Regularizing and Optimizing LSTM Language Models](https://arxiv.org/abs/1708.02182) has weight dropout, and
#   the sizes of `full`.
# - [Improving Neural Language Models with a Continuous Cache](https://arxiv.org/abs/1612.04426) adds the cache.
# - [Averaging Weights Leads to Wider Optima and Better Generalization](https://arxiv.org/abs/1803.05407) studies
#   weight averaging.
#
# The next lesson, [bert_yelp](../text-classification/bert_yelp.ipynb), starts from a Transformer that has already
# been trained.
