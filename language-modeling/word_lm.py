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
# You will build three language models in plain PyTorch, train one, measure it against counting n-grams, and
# have it write. All three share their text, loss and scoring, so that they compare fairly. Set `data` to your
# own text, and the same cells model that.
#
# | preset | trains | on 2 CPU cores | validation perplexity | 5-gram |
# |:--|:--|:--|:--|:--|
# | `sample`, default | a small LSTM on 51,000 tokens | 37 s, 0.9 GB | 72 | 77 |
# | `laptop` | an LSTM on WikiText-2's 2 million | 8 min, 2.4 GB | **105**; with a cache, 73 | 239 |
# | | a GRU | 14 min, 1.4 GB | 113; with a cache, 78 | |
# | | a Transformer | 15 min, 2.4 GB | 128; with a cache, 87 | |
# | `full` | a large, regularized LSTM | needs a GPU | not measured here; published, on test: 65.6 | |
#
# Lower is better. The times are from CPUs with native bf16, and do not rank the models. Here is the LSTM learning:
#
# ![The LSTM's perplexity on WikiText-2 by epoch, and its learning rate](figures/word_lm_laptop.png)

# %% [markdown]
# ## Parameters
#
# Edit them here, or from a terminal: `trainbook run word_lm -p model GRU`. `None` means the preset's value,
# from the tables below.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a text file; a folder of files named for train, valid and test; or a Hub id
data_config = None  # the configuration of a Hub data set, such as wikitext-103-v1
text_column = None  # of a table; None finds it
encoding = None  # such as cp1251 or gbk; None finds it
separator = None  # of a table's columns, such as ";"; None finds it
header = None  # of a table: True, False or its row's number; None finds it
tokenizer = None  # spaces, for text that is tokenized already; punctuation; or characters. None is auto
hold_out = None  # where missing validation and test text is cut from: throughout, which suits a book; or end
vocab_size = None  # the most words to keep; the rest become <unk>
use_cache = True  # False tokenizes the text again
model = None  # LSTM, GRU or Transformer; None is LSTM
model_cls = None  # another name for model
embedding_size = None  # the width of a word's vector, and of the Transformer
hidden_size = None  # the width of a recurrent layer, or of the Transformer's feed-forward layers
layers = None  # recurrent layers, or Transformer blocks
heads = None  # the Transformer's attention heads, which must divide embedding_size
tied = None  # True uses the same word vectors for reading and for predicting
pre_norm = None  # Transformer: True normalizes what enters each layer, False what leaves it
dropout = None  # None suits it to the number of epochs; 0 turns all of it off
extra_dropout = None  # True also drops whole words and recurrent weights; None does past 5 epochs
sampled_words = None  # how many words the softmax scores in training, or all
optimizer = None  # adamw, with warm-up and decay; or sgd, whose rate is quartered when validation stalls
bptt = None  # tokens of each stream per step, which is as far back as gradients reach
batch_size = None  # streams, over all the workers
learning_rate = None  # the peak rate
epochs = None  # passes over the text; auto gives a smaller text more
max_steps = None  # replaces epochs; 0 only scores the model
save_steps = None  # steps between checkpoints
max_eval_examples = None  # passages of 8,192 tokens that validate during training, or all; final scores use all
prompt = None  # the text to continue; None takes a few held-out words
temperature = 0.8  # of the generated text; 0 always takes the likeliest word
top_k = 40  # each generated word is one of this many likeliest
seed = 0  # decides the new weights, the sampled words, dropout and the generated text
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

# %% [markdown]
# A preset is a column of this table, whose values suit an LSTM.

# %%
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
    "sampled_words":     (512,                  1024,       "all"),
    "optimizer":         ("adamw",              "adamw",    "adamw"),
    "bptt":              (32,                   32,         70),
    "batch_size":        (16,                   64,         80),
    "learning_rate":     (6e-3,                 6e-3,       3e-3),
    "epochs":            ("auto",               "auto",     150),
    "auto_tokens":       (400_000,              8_400_000,  300_000_000),  # auto reads about this many tokens,
    "auto_epochs":       (12,                   16,         150),          # or fewer of a small text
    "max_eval_examples": ("all",                6,          "all"),
    "save_steps":        (1000,                 500,        1000),
}
# fmt: on

# %% [markdown]
# The other two models replace a few of those rows, and plain SGD needs rates of its own.

# %%
# fmt: off
TRANSFORMER: dict[str, tuple] = {
    #                     sample  laptop  full
    "layers":            (2,      3,      8),
    "bptt":              (32,     64,     128),
    "batch_size":        (16,     32,     64),
    "learning_rate":     (3e-3,   2e-3,   1e-3),
}
BY_KIND: dict[str, dict] = {"LSTM": {}, "GRU": {"learning_rate": (6e-3, 3e-3, 2e-3)}, "Transformer": TRANSFORMER}
SGD_RATES = {"LSTM": 20, "GRU": 20, "Transformer": 5}
# fmt: on

# %% [markdown]
# ## Setting up
#
# The method is in the cells below. The `trainbook` package does the chores: it reads files, saves checkpoints and
# draws. On Colab, or wherever it is missing, first run `%pip install git+URL` with this repository's URL.

# %%
import json
import math
import runpy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from trainbook import plots, word_lm
from trainbook.batches import Batch
from trainbook.packing import use_cheap_dropout
from trainbook.progress import say
from trainbook.run import Run
from trainbook.training import train
from trainbook.word_lm import plots as word_plots

# %% [markdown]
# Starting a run fills in the preset and opens the folder that the results will go to. It also checks every
# parameter, so that a slip fails now and not an hour in.

# %%
kind = word_lm.model_kind(model, model_cls)
table = PRESETS | BY_KIND[kind]
if optimizer == "sgd":
    table["learning_rate"] = (SGD_RATES[kind],) * 3
if data in (None, "sample:python-docs"):  # it ends in a topic of its own, which is a harder test than blocks
    table["hold_out"] = ("end",) * 3
run = Run.from_notebook("word_lm", globals() | {"model": kind}, table, checks=word_lm.WordSettings)
settings = run.settings

# %% [markdown]
# ## The text
#
# Each word or punctuation mark is a token, and each line ends in the token `<eos>`. Text that is tokenized
# already keeps its own tokens, and in a script without spaces, such as Chinese, each character is one.
#
# The vocabulary comes from the training text alone, and every other word becomes `<unk>`. Watch that share:
# `<unk>` is easy to predict, so scores compare only under one tokenizer and one vocabulary. The `sample` text is
# the language reference that comes with Python.

# %%
text = run.read(word_lm.read_words)
run.record_task(word_lm.WordPredictor)  # for trainbook evaluate
vocabulary, sentence = text.vocabulary, text.sentence()

# A prompt is checked now, so that a word that the model cannot read does not cost you a training.
opening = text.ids["validation"][sentence][:4].tolist()
prompt_ids = vocabulary.encode(settings.prompt, "The prompt") if settings.prompt is not None else opening

say(f"{len(vocabulary):,} words.")
plots.table(text.summary())

# %% [markdown]
# A few words make up most of any text, and most words are rare. That will matter twice: a rare word has few
# examples to learn from, and scoring all of them at every step is most of the cost.

# %%
word_plots.word_frequencies(text.counts, vocabulary)

# %% [markdown]
# ## A baseline
#
# A model's loss at a token is ln(1/*p*), where *p* is the probability that it gave to the right word.
# *Perplexity* is *e* to the mean loss: a model at 100 is as unsure as if it chose among 100 equal words. The
# model to beat counts which words followed the last four, and falls back on fewer where it has seen too little.

# %%
HELD_OUT = ("validation", "test")
losses = word_lm.kneser_ney_losses(text.ids["train"], [text.ids[split] for split in HELD_OUT], len(vocabulary))
ngram_losses = dict(zip(HELD_OUT, losses, strict=True))
baseline = word_lm.perplexities(text.without_copies(ngram_losses))
say(f"Validation perplexity of a Kneser-Ney 5-gram: {baseline['validation_perplexity']:.1f}")

# %% [markdown]
# ## The recurrent models
#
# An LSTM or a GRU reads a word at a time, and sums up all that it has read in a *state*. Gates decide what to
# keep and what to forget; the LSTM has one more, and a second part to its state. The state is returned, so that
# the next stretch of text can start from it.


# %%
class Recurrent(nn.Module):
    def __init__(
        self, kind: str, width: int, hidden: int, layers: int, dropout: float, weight_dropout: float
    ) -> None:
        super().__init__()
        sizes = [width] + [hidden] * (layers - 1)
        self.layers = nn.ModuleList(getattr(nn, kind)(size, hidden, batch_first=True) for size in sizes)
        self.narrow = nn.Identity() if hidden == width else nn.Linear(hidden, width)
        self.dropout, self.weight_dropout = nn.Dropout(dropout), nn.Dropout(weight_dropout)

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """`x` is (streams, time, width), and `state` is (streams, layers, parts, hidden)."""
        states = []
        for number, layer in enumerate(self.layers):
            has_two_parts = isinstance(layer, nn.LSTM)
            before: Any = None
            if state is not None:
                before = state[:, number].transpose(0, 1).contiguous()
                before = before.chunk(2) if has_two_parts else before
            weights = {"weight_hh_l0": self.weight_dropout(layer.weight_hh_l0)} if self.weight_dropout.p else {}
            x, after = torch.func.functional_call(layer, weights, (self.dropout(x), before))
            states.append(torch.cat(after) if has_two_parts else after)
        return self.narrow(self.dropout(x)), torch.stack(states).permute(2, 0, 1, 3)


# %% [markdown]
# Check that. Read ten words at once, and then only the last five. With the state, nothing should be lost.

# %%
torch.manual_seed(0)
lstm, ten_words = Recurrent("LSTM", 8, 8, layers=1, dropout=0, weight_dropout=0), torch.randn(1, 10, 8)
at_once, halfway = lstm(ten_words, None)[0][:, 5:], lstm(ten_words[:, :5], None)[1]
for name, start in {"the state": halfway, "nothing": None}.items():
    print(f"Starting from {name}, they differ by {(lstm(ten_words[:, 5:], start)[0] - at_once).abs().max():.3f}")

# %% [markdown]
# ## The Transformer
#
# A Transformer has no state. Each word looks at the others directly, so the later ones must be hidden from it:
# without that *causal mask* it reads the answer, scores superbly, and has learned nothing. With *pre-norm*,
# layers only add to the vectors that pass through them, and gradients reach the first layer unchanged.


# %%
class Block(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, dropout: float, pre_norm: bool) -> None:
        super().__init__()
        self.heads, self.pre_norm, self.dropout = heads, pre_norm, nn.Dropout(dropout)
        self.query_key_value, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])

    def attend(self, x: Tensor) -> Tensor:
        query, key, value = self.query_key_value(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        hide_the_future = x.new_full((x.shape[1], x.shape[1]), -math.inf).triu(1)
        attention = (query @ key.mT / math.sqrt(key.shape[-1]) + hide_the_future).softmax(-1)
        return self.mix((attention @ value).transpose(1, 2).flatten(2))

    def forward(self, x: Tensor) -> Tensor:
        layers: tuple[Any, ...] = (self.attend, self.feed_forward)
        for layer, norm in zip(layers, self.norms, strict=True):
            x = x + self.dropout(layer(norm(x))) if self.pre_norm else norm(x + self.dropout(layer(x)))
        return x


# %% [markdown]
# The Transformer is a stack of those blocks. Attention has no sense of order, so each word's vector first gets a
# pattern of sine waves that marks its position. The last lines test the mask: they change the sixth of ten words,
# and the five before it must not move.


# %%
class Transformer(nn.Module):
    def __init__(
        self, width: int, hidden: int, layers: int, heads: int, dropout: float, pre_norm: bool, bptt: int
    ) -> None:
        super().__init__()
        angles = torch.arange(bptt)[:, None] / bptt ** (torch.arange(width) // 2 * 2 / width)
        self.positions = nn.Buffer(torch.where(torch.arange(width) % 2 == 0, angles.sin(), angles.cos()))
        self.blocks = nn.Sequential(*(Block(width, hidden, heads, dropout, pre_norm) for _ in range(layers)))
        self.norm = nn.LayerNorm(width) if pre_norm else nn.Identity()
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, state: None) -> tuple[Tensor, None]:
        # Word vectors are scaled up, or the waves that mark each position would drown them.
        x = self.dropout(x * math.sqrt(x.shape[2]) + self.positions[: x.shape[1]])
        return self.norm(self.blocks(x)), None


torch.manual_seed(0)
tiny = Transformer(8, 16, layers=2, heads=2, dropout=0, pre_norm=True, bptt=10)
changed = ten_words.index_fill(1, torch.tensor(5), 0)
moved = (tiny(changed, None)[0] - tiny(ten_words, None)[0]).norm(dim=2)[0]
print("How far each word's features move:", *(f"{distance:.2f}" for distance in moved))

# %% [markdown]
# ## Words in, words out
#
# Either body turns word vectors into *features*, and a word's score is its own vector times the features. With
# *tied* weights, one table serves both ends. That halves the largest part of the model, and a rare word gets
# twice the lessons.


# %%
class LanguageModel(nn.Module):
    def __init__(self, kind: str, words: int, tied: bool, word_dropout: float, **body: Any) -> None:
        super().__init__()
        self.arguments = {"kind": kind, "words": words, "tied": tied, "word_dropout": word_dropout, **body}
        self.tables = nn.ParameterList(0.05 * torch.randn(words, body["width"]) for _ in range(1 if tied else 2))
        self.bias, self.word_dropout = nn.Parameter(torch.zeros(words)), nn.Dropout(word_dropout)
        self.body = Transformer(**body) if kind == "Transformer" else Recurrent(kind, **body)

    def forward(self, words: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        # The loss gives a tied table a whole gradient. A sparse one adds to it for less than a second whole one.
        vectors = functional.embedding(words, self.tables[0], sparse=len(self.tables) == 1 and words.is_cpu)
        if self.word_dropout.p:
            vectors = vectors * self.word_dropout(torch.ones_like(self.bias))[words, None]
        return self.body(vectors, state)

    def logits(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.tables[-1], self.bias)


# %% [markdown]
# ## A softmax over a sample
#
# The loss is ln *Z* minus the right word's score, where *Z* adds up *e*<sup>score</sup> over the whole vocabulary.
# So estimate *Z*, as a pollster would. Each step draws a sample of the words: common ones for certain, and rare
# ones now and then. A word that had one chance in fifty then stands for fifty. Without that correction the
# model would overrate rare words, which are seldom pushed down.

# %%
sample_size = len(vocabulary) if settings.sampled_words == "all" else settings.sampled_words
chances = word_lm.inclusion_chances((text.counts + 1) ** 0.75, sample_size)
ends = chances.cumsum()


def draw_words(random: np.random.Generator) -> Batch:
    if sample_size >= len(vocabulary):
        return {}
    # Lay the chances end to end, and take the word under each of a comb of points that are 1 apart.
    sampled = np.searchsorted(ends[:-1], random.random() + np.arange(sample_size), side="right")
    return {"sampled": torch.tensor(sampled), "chances": torch.tensor(chances[sampled], dtype=torch.float32)}


def sampled_loss(lm: Any, features: Tensor, labels: Tensor, sampled: Tensor, chances: Tensor) -> Tensor:
    words, count = torch.cat([labels, sampled]), len(labels)
    vectors, biases = functional.embedding(words, lm.tables[-1]), lm.bias.index_select(0, words)
    right = (features * vectors[:count]).sum(1) + biases[:count]
    rivals = features @ vectors[count:].T + (biases[count:] - chances.log())
    rivals = rivals.masked_fill(sampled == labels[:, None], -math.inf)  # the right word is counted already
    scores = torch.cat([right[:, None], rivals], dim=1)
    return functional.cross_entropy(scores, torch.zeros_like(labels), reduction="sum")


# %% [markdown]
# Try the poll on made-up scores, of a model that finds every word equally likely. There *Z* is simply the number
# of words.

# %%
if poll := draw_words(np.random.default_rng(0)):
    print(f"Z is {len(vocabulary):,}. The sample alone gives {len(poll['sampled']):,}.")
    print(f"With each word standing for 1 / its chance, it gives {(1 / poll['chances']).sum():,.0f}.")

# %% [markdown]
# ## Batches are streams
#
# A state is of use only to the text that comes next. So the text is cut into `batch_size` long streams, and each
# step reads the next `bptt` tokens of every one. Nothing is shuffled, and nothing is padded.

# %%
streams = word_lm.Streams(text.ids["train"], settings.batch_size, settings.bptt, settings.seed, draw_words)
steps = word_lm.plan_steps(settings, streams)
word_plots.first_batches(streams, vocabulary)

# %% [markdown]
# The loss is a **sum**, which `train` divides by the whole batch's tokens. It returns the state too. `train` cuts
# that off from its gradients and hands it back with the same stream at the next step, even after a kill, or on
# another number of workers.


# %%
def summed_loss(lm: Any, batch: Batch) -> tuple[Tensor, Tensor | None]:
    features, state = lm(batch["words"], batch.get("state") if batch["continues"] else None)
    features, labels = features.flatten(0, 1), batch["labels"].flatten()
    if "sampled" in batch:
        return sampled_loss(lm, features, labels, batch["sampled"], batch["chances"]), state
    return functional.cross_entropy(lm.logits(features), labels, reduction="sum"), state


# %% [markdown]
# ## The recipe
#
# The more often a model reads a text, the more of it it can learn by heart. So dropout grows with the number of
# epochs, and past five it also drops whole words and recurrent weights. The output bias starts at the words'
# frequencies, which spares the first steps from learning those.

# %%
passes = steps / streams.steps_per_epoch
rate = settings.dropout if settings.dropout is not None else round(min(0.1 * math.log2(max(passes, 1)), 0.5), 2)
extra = rate * (passes > 5 if settings.extra_dropout is None else settings.extra_dropout)
body: dict[str, Any] = {
    "width": settings.embedding_size,
    "hidden": settings.hidden_size,
    "layers": settings.layers,
}
if kind == "Transformer":
    body |= {"heads": settings.heads, "pre_norm": settings.pre_norm, "bptt": settings.bptt, "dropout": rate}
else:
    body |= {"dropout": rate, "weight_dropout": min(1.25 * extra, 0.9)}


def build_model() -> LanguageModel:
    lm = LanguageModel(kind, len(vocabulary), settings.tied, extra / 4, **body)
    lm.bias.data = torch.tensor((text.counts + 1) / (text.counts + 1).sum()).log().float()
    use_cheap_dropout(lm)
    return lm


size = sum(weight.numel() for weight in build_model().parameters())
say(f"{kind} with {size:,} weights: {steps:,} steps, which is {passes:.2f} epochs, with dropout {rate}.")

# %% [markdown]
# The classic recipe is plain SGD at a huge rate, with every gradient clipped, and the rate quartered whenever
# validation stalls. AdamW gives each weight its own step size, which helps rare words most. It needs a warm-up,
# since it sizes those steps from an average that at first holds few gradients.

# %%
uses_sgd = settings.optimizer == "sgd"
schedule = {"optim": "sgd", "max_grad_norm": 0.25} if uses_sgd else {"weight_decay": 0.1, "adam_beta2": 0.99}
stall_factor = 0.25 if uses_sgd else 1


def rate_at(step: int) -> float:
    if uses_sgd:
        return settings.learning_rate
    warming_up, cooling_down = (step + 1) / (0.05 * steps), (steps - step) / (0.7 * steps)
    return settings.learning_rate * min(warming_up, 1, cooling_down)


# %% [markdown]
# ## Training
#
# Sampling is for training only: every score uses the whole vocabulary. Validation comes at the end of each
# epoch, and the best weights are the ones you get back.

# %%
measure = partial(word_lm.measure_tokens, bptt=settings.bptt)


def exact_losses(lm: Any, features: Tensor, labels: Tensor) -> Tensor:
    pieces = zip(features.split(128), labels.split(128), strict=True)  # so that the logits stay small
    return torch.cat([functional.cross_entropy(lm.logits(x), y, reduction="none") for x, y in pieces])


def validate(lm: LanguageModel) -> dict[str, float]:
    loss = measure(lm, text.ids["validation"], exact_losses, most_passages=settings.max_eval_examples).mean()
    # A blind guess among a million words has a loss of 14. Weights that do far worse have diverged.
    return {"perplexity": math.exp(loss) if loss < 30 else math.inf}


# %% [markdown]
# You can interrupt the next cell: it saves a checkpoint, and running it again carries on from there.

# %%
lm = train(
    run, build_model, streams, summed_loss, steps=steps, validate=validate, lower_is_better=True,
    schedule=schedule, rate_at=rate_at, stall_factor=stall_factor,
)  # fmt: skip

# %% [markdown]
# Once training falls far below validation, the model is learning the text by heart.

# %%
word_plots.perplexity_curves(run.log(), baseline["validation_perplexity"])
word_lm.describe_unread_text(streams, steps, run.seconds_per_step)

# %% [markdown]
# ## A cache of recent words
#
# An article that has named a rare word will name it again, and a small model forgets that. A *neural cache* needs
# no training. It finds the recent places where the features were like the present ones, and bets on the words
# that came next there.

# %%
REMEMBERED = 2000  # words
SHARPNESS = [4, 7, 11, 16, 24]  # how strongly the likest places are preferred


def cache_chances(features: Tensor, labels: Tensor, sharpness: list[int]) -> Tensor:
    unit, places, pieces = functional.normalize(features), torch.arange(len(labels), device=labels.device), []
    for start in range(0, len(labels), 256):
        now, past = slice(start, start + 256), slice(max(start - REMEMBERED, 0), start + 256)
        age = places[now, None] - places[past]
        likeness = (unit[now] @ unit[past].T).masked_fill((age < 1) | (age > REMEMBERED), -math.inf)
        was_right = (labels[now, None] == labels[past]).float()
        pieces.append(torch.stack([((each * likeness).softmax(1) * was_right).sum(1) for each in sharpness], 1))
    return torch.cat(pieces).nan_to_num()  # the first word has no past


def loss_and_cache(lm: Any, features: Tensor, labels: Tensor, sharpness: list[int]) -> Tensor:
    return torch.column_stack([exact_losses(lm, features, labels), cache_chances(features, labels, sharpness)])


def mixed(loss: np.ndarray, cached: np.ndarray, share: float) -> np.ndarray:
    return -np.log((1 - share) * np.exp(-loss) + share * cached)


# %% [markdown]
# ## The score
#
# Every held-out token counts once, except in a line that the training text has too: that would only test memory.
# Papers score a benchmark's splits whole, so that figure is saved as well.
#
# The cache's sharpness and its share of the bet are chosen on validation, and only then tried on the test text.
# It is a separate figure, since it is no part of the saved model.

# %%
loss, *cached = measure(lm, text.ids["validation"], partial(loss_and_cache, sharpness=SHARPNESS)).T
choices = [(index, share) for index in range(len(cached)) for share in np.arange(0, 20) / 40]
best, share = min(choices, key=lambda each: mixed(loss, cached[each[0]], each[1]).mean())
test_loss, test_cached = measure(lm, text.ids["test"], partial(loss_and_cache, sharpness=[SHARPNESS[best]])).T

model_losses = {"validation": loss, "test": test_loss}
metrics = word_lm.perplexities(text.without_copies(model_losses))
other_scores = {"splits_as_given": word_lm.perplexities(model_losses)}
blends = {"validation": mixed(loss, cached[best], share), "test": mixed(test_loss, test_cached, share)}
with_cache = word_lm.perplexities(text.without_copies(blends))
with_cache |= {"sharpness": SHARPNESS[best], "share": float(share)}
word_plots.score_table({"5-gram": baseline, kind: metrics, f"{kind} and cache": with_cache})

# %% [markdown]
# An average hides where the gain is. Here is a held-out sentence, word by word. Expect both models to stumble
# on names and rare words, and the n-gram wherever the clue lies more than a few words back.

# %%
words = vocabulary.decode(text.ids["validation"][1:][sentence]).split()
word_plots.surprise(words, {kind: loss[sentence], "5-gram": ngram_losses["validation"][sentence]})

# %% [markdown]
# ## Save it, reload it, use it
#
# Beside the weights and the vocabulary goes `model.py`, with the classes as you have them above. So the model
# loads without this notebook, and without trainbook.

# %%
run.finish(
    lm, vocabulary, metrics, baseline,
    other_scores=other_scores, with_neural_cache=with_cache, unknown_rate=text.unknown_rates,
)  # fmt: skip


def reload(folder: Path) -> Any:
    arguments = json.loads((folder / "config.json").read_text())["arguments"]
    loaded = runpy.run_path(str(folder / "model.py"))["LanguageModel"](**arguments)
    loaded.load_state_dict(load_file(folder / "model.safetensors"))
    return loaded.eval()


# %% [markdown]
# To write, draw a word and read it back in. A low *temperature* favours the likeliest words, and *top-k* rules
# out all the rest, of which each is unlikely but together they are not.


# %%
@torch.no_grad()
def generate(lm: Any, ids: list[int], temperature: float, top_k: int, count: int = 40) -> list[int]:
    ids, state, unread = list(ids), None, len(ids)
    for _ in range(count):
        features, state = lm(torch.tensor([ids[-settings.bptt if kind == "Transformer" else -unread :]]), state)
        logits = lm.logits(features[0, -1])
        logits[vocabulary.words.index("<unk>")] = -math.inf
        scores, words = logits.topk(min(top_k, len(logits)))
        ids.append(int(words[torch.multinomial((scores / max(temperature, 1e-6)).softmax(0), 1)]))
        unread = 1
    return ids


if run.is_main:  # with several workers, only the first has written the model
    torch.manual_seed(settings.seed)
    reloaded = reload(Path(run.model_dir))
    for heat in (settings.temperature, settings.temperature / 2):
        written = generate(reloaded, prompt_ids, heat, settings.top_k)
        print(f"Temperature {heat}:", vocabulary.decode(written[1:]), end="\n\n")

# %% [markdown]
# ## Why this recipe
#
# Start from the classic recipe in `configs/const.yaml`, and change one parameter at a time. Each row is three
# epochs on a tenth of WikiText-2, and keeps the changes above it.
#
# | change | parameter | validation perplexity | seconds |
# |:--|:--|--:|--:|
# | the classic LSTM | | 158 | 67 |
# | tie the weights | `tied = True` | 153 | 59 |
# | AdamW with warm-up | `optimizer = "adamw"` | 123 | 71 |
# | sample the softmax | `sampled_words = 1024` | 121 | 39 |
# | a post-norm Transformer | `model = "Transformer"` | 141 | 36 |
# | pre-norm | `pre_norm = True` | 143 | 39 |
#
# The optimizer buys most of the quality, and sampling buys speed at no cost to it. Two layers are too few to
# need pre-norm, which is there so that you can add more.
#
# ## Make it yours
#
# **Your own text**, as one file or as a folder of `train.txt`, `valid.txt` and `test.txt`:
#
# ```
# trainbook run word_lm -p data novels.txt -p prompt "It was" -p output_dir runs/novels
# trainbook evaluate runs/novels another-novel.txt
# ```
#
# **The classic recipe**, in one process or on eight GPUs:
#
# ```
# trainbook run word_lm -f configs/const.yaml -p model GRU
# trainbook run word_lm -f configs/distributed.yaml --workers 8
# ```
#
# **Things to try:**
#
# 1. Delete `+ hide_the_future` in `attend`. How good does the perplexity get, and what does the model write?
# 2. Delete `- chances.log()` in `sampled_loss`. Does the training curve show that something is wrong?
# 3. In `summed_loss`, always pass `None` for the state. How much was the memory across steps worth?
