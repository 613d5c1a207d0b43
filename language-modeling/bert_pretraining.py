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
# # Pretrain your own BERT
#
# **What you will build.** A small BERT, a neural network that reads text, trained from nothing to fill in blanks.
# This is *pretraining*: learning a language from plain text, before any particular task. Nobody has to write its
# *labels*, the right answers, because we hide words ourselves and so know them. A pretrained model can then be
# *fine-tuned*, or trained a little further, on a task that has few labels.
#
# **What you should know first.** Python and a little NumPy. [word_lm](word_lm.ipynb) explains tokens and
# attention in depth, and [bert_yelp](../text-classification/bert_yelp.ipynb) fine-tunes a BERT. Terms are defined
# as they come, and in the [glossary](../docs/glossary.md).
#
# **What it costs.** About a minute with the default *preset*, a ready-made group of settings. The score is the
# *loss*, which measures how badly the model guesses hidden words in new text, so lower is better. Its unit is the
# *nat*. The *unigram* column is the loss to beat: that of guessing from word frequencies alone. The `laptop`
# preset reads Wikipedia articles by default, but its figures below are for the Portuguese works of Machado de
# Assis.
#
# | preset | trains | time and memory | loss in nats | unigram |
# |:--|:--|:--|:--|:--|
# | `sample`, default | 2 layers on Python's language reference | 57 s, 1.2 GB | 5.51 | 5.91 |
# | `laptop` | 4 layers on 13 MB of text | 7 min, 2.2 GB | **3.87** | 6.83 |
# | `full` | the original 12 layers on English Wikipedia | needs GPUs for days | not measured here | |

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
# Leave these as they are for a first run, and most of their terms will become clear as you go. `None` means the
# preset's value, and the *Hub* is Hugging Face's public store of models and data sets. Later you can edit them
# here, or set them from a terminal, as in `trainbook run bert_pretraining -p data corpus.txt`.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a text file, gzipped or not; a folder, a pattern or a list of them; or a Hub id
model = None  # None starts from scratch; or a BERT's Hub id, its folder or an earlier run
max_steps = None  # of all phases together; replaces epochs, and 0 only scores the model
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it

# A first reading can skip the rest.
# Reading the text
validation_data = None  # the same; None uses the data's own split, or holds out whole documents
data_config = None  # the configuration of a Hub data set, such as 20231101.pt
text_column = None  # of a Hub data set or a table; None is text
encoding = None  # such as cp1251 or gbk; None finds it
separator = None  # of a table's columns, such as ";"; None finds it
header = None  # of a table: True, False or its row's number; None finds it
hold_out = None  # where validation is cut from if no document can be spared: throughout or end; None is throughout
line_by_line = False  # True makes each line an example; False fills examples from whole documents

# A new model
vocab_size = None  # from scratch: the most word pieces to learn
architecture = None  # from scratch: changes to the BertConfig, such as {"num_hidden_layers": 4}
head_start = None  # from scratch: True starts from weights that learn sooner than BERT's random ones

# The objectives
objective = None  # mlm, mlm+nsp or mlm+sop
mlm_probability = None  # the share of tokens to predict in training; validation always has 0.15
whole_word_masking = False  # True picks all the pieces of a word together

# Training
phases = None  # a list of dicts of length, share, batch_size, learning_rate, schedule and warmup
optimizer = None  # adamw; or muon, which leaves AdamW only the embeddings and the heads
batch_size = None  # examples per step over all the workers; overrides every phase's
learning_rate = None  # the peak rate; overrides every phase's
epochs = None  # passes over the text, of all phases together; auto is the preset's budget
auto_steps = None  # that budget: the most steps that auto takes
dropout = None  # None keeps the model's rates; 0 turns all of it off
max_eval_examples = None  # a fixed sample of this many validation examples, or all
seed = 0  # decides the order of the examples, their pairs and masks, the new weights and dropout
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

# Saving
save_steps = None  # steps between checkpoints
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data

# %% [markdown]
# The folded cell holds the presets. You do not need to read it yet.

# %% tags=["hide-input"]
# The presets: what each one gives to the parameters that are None.
# fmt: off
# Each bracket is a phase of training, with its length in tokens and its share of the steps.
PHASE_KEYS = ("length", "share", "batch_size", "learning_rate", "schedule", "warmup")
PHASE_TABLE = {
    "sample":     [(32,  0.80, 64,  2e-3, "linear", 0.10), (256, 0.20, 8,   1e-3, "linear", 0.10)],
    "laptop":     [(32,  0.30, 128, 4e-3, "constant", 0.1), (128, 0.30, 32, 4e-3, "constant", 0),
                   (512, 0.40, 8,   4e-3, "linear", 0)],
    "full":       [(128, 0.90, 256, 1e-4, "linear", 0.01), (512, 0.10, 256, 1e-4, "linear", 0.01)],
    "continuing": [(128, 0.90, 16,  5e-5, "linear", 0.10), (512, 0.10, 4,   5e-5, "linear", 0.10)],
}
PHASES = {name: [dict(zip(PHASE_KEYS, row, strict=True)) for row in rows] for name, rows in PHASE_TABLE.items()}
# A BERT that is small enough for a CPU.
TINY = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 512,
        "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
DEEPER = TINY | {"num_hidden_layers": 4}

# A preset is a column of PRESETS. If you set model, the rows of CONTINUING replace those of the same name.
WIKITEXT, WIKIPEDIA = "Salesforce/wikitext", "wikimedia/wikipedia"
PRESETS: dict[str, tuple] = {
    #                     sample                laptop            full
    "data":              ("sample:python-docs", WIKITEXT,         WIKIPEDIA),
    "hold_out":          ("throughout",) * 3,
    "vocab_size":        (1000,                 8000,             30_522),
    "architecture":      (TINY,                 DEEPER,           {}),  # BertConfig's defaults are BERT-base
    "head_start":        (True,                 True,             False),
    "objective":         ("mlm+sop",            "mlm+sop",        "mlm+sop"),
    "mlm_probability":   (0.15,                 0.3,              0.15),
    "optimizer":         ("adamw",              "muon",           "adamw"),
    "phases":            (PHASES["sample"],     PHASES["laptop"], PHASES["full"]),
    "epochs":            ("auto",               "auto",           "auto"),
    "auto_steps":        (500,                  2800,             1_000_000),  # auto takes this many steps,
    "auto_epochs":       (40,                   40,               40),         # or fewer on a small corpus
    "max_eval_examples": (200,                  300,              2000),
    "save_steps":        (500,                  250,              10_000),
}
# A loaded model has much to forget, and is far larger than TINY: it gets fewer and gentler steps.
CONTINUING: dict[str, tuple] = {
    "mlm_probability":   (0.15,                 0.15,                 0.15),
    "optimizer":         ("adamw",              "adamw",              "adamw"),
    "phases":            (PHASES["continuing"], PHASES["continuing"], PHASES["full"]),
    "auto_steps":        (10,                   100,                  100_000),
    "auto_epochs":       (3,                    3,                    3),
    "max_eval_examples": (8,                    32,                   2000),
    "save_steps":        (500,                  20,                   10_000),
}
# fmt: on

# %% [markdown]
# ## The data
#
# The data is a *corpus*, a collection of plain text. The `sample` corpus is the language reference that comes with
# Python. The `trainbook` package does the chores, such as checking the parameters and reading files.

# %% tags=["hide-input"]
# Import the libraries, check the parameters and start the run.
import math
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch

from trainbook import plots, pretraining
from trainbook.progress import say
from trainbook.readers import read_corpus
from trainbook.run import Run

table = PRESETS | CONTINUING if model else PRESETS
run = Run.from_notebook("bert_pretraining", globals(), table, checks=pretraining.PretrainingSettings)
settings = run.settings  # the parameters, with the preset's values filled in
config = pretraining.bert_config(settings)  # the model's sizes

# %%
corpus = run.read(read_corpus)
plots.table(pd.DataFrame({"text": [passage.text for _, passage in islice(corpus.passages(), 3)]}))

# %% [markdown]
# There is no column of answers. We will make the questions and the answers out of the text itself, which is called
# *self-supervised learning*. To fill the blank in "the function ___ a list", a model must pick up some grammar and
# some meaning, and that knowledge is what later tasks reuse.
#
# A little of the corpus is set aside as *validation* text, which the model is scored on and never trains on. Where
# it can, `read_corpus` takes whole documents, which blank lines separate. A sentence is too easy to guess for a
# model that has trained on its neighbours.
#
# ## A WordPiece vocabulary
#
# A network computes with numbers. So a *tokenizer* cuts text into *tokens*, and replaces each by its *id*, its
# place in a fixed list called the *vocabulary*. No list could hold every word, and single letters would make the
# texts very long. *WordPiece* lies between the two: a common word is one token, and a rare word is several pieces.
# `##` marks a piece that continues a word.
#
# To learn the pieces, we start from single characters and keep joining the two neighbours that occur together most
# often. Here are four such joins on a corpus of five words.

# %%
from collections import Counter
from itertools import pairwise

spellings = [" ##".join(word) for word in ["call", "calls", "called", "named", "used"]]
print(f"{'start':14}", " | ".join(spellings))
for _ in range(4):
    neighbours = Counter(two for spelling in spellings for two in pairwise(spelling.split()))
    (left, right), _ = neighbours.most_common(1)[0]
    piece = left + right.removeprefix("##")
    spellings = [f" {spelling} ".replace(f" {left} {right} ", f" {piece} ").strip() for spelling in spellings]
    print(f"new piece {piece:4}", " | ".join(spellings))

# %% [markdown]
# Counting alone has found the stem `call` and the ending `##ed`. The real tokenizer learns in this way from the
# training text, until it has `vocab_size` pieces. It then cuts a word by taking the longest piece that fits, again
# and again. It keeps capitals and accents, which tell apart words such as the Portuguese *avó* (grandmother) and
# *avô* (grandfather). If you set `model`, that model's own tokenizer is used instead.

# %%
tokenizer = pretraining.pretraining_tokenizer(settings, config, corpus)
if settings.model is None:
    config.vocab_size = len(tokenizer)
say(f"{len(tokenizer):,} pieces, as in: {' '.join(tokenizer.tokenize('Pretraining needs no labels.'))}")
say(f"Special tokens: {' '.join(sorted(tokenizer.all_special_tokens))}")

# %% [markdown]
# A word that is rare in the corpus falls into many pieces. The *special tokens* are not text: `[UNK]` stands for a
# word that the pieces cannot spell, and we will meet the others below.
#
# Next we tokenize the whole corpus and cut it into *windows*, stretches of as many whole sentences as fit a given
# length. A sentence that is too long for a window is cut between words, which happens often when windows are
# short. Each window will become one training example. Training goes in *phases*, first on short windows and then
# on long ones, so we cut the text once for each.

# %%
tokens = pretraining.tokenize_corpus(corpus, tokenizer)
windows_by_phase = [pretraining.cut_windows(tokens["train"], phase.length, settings) for phase in settings.phases]
held_out = pretraining.cut_windows(tokens["validation"], settings.longest, settings)

# %% [markdown]
# ## A baseline
#
# How well can you guess a hidden token without reading the text around it? The *unigram* model gives each token a
# probability equal to its share of the training text. It is our *baseline*, the simple method to beat: whatever
# BERT gains on it, BERT has learned from context.

# %%
all_ids = list(range(len(tokenizer)))
is_special = np.isin(all_ids, tokenizer.all_special_ids)  # (vocabulary,)
counts = tokens["train"].counts * ~is_special  # (vocabulary,): how often each token occurs
smoothed = counts + np.mean(counts > 0)  # a little extra, so that an unseen token is not impossible
log_unigram = np.log(smoothed / smoothed.sum())

commonest = np.argsort(-counts, kind="stable")[:5].tolist()
top_five = {"token": tokenizer.convert_ids_to_tokens(commonest), "probability": np.exp(log_unigram[commonest])}
plots.table(pd.DataFrame(top_five | {"loss if it is the answer": -log_unigram[commonest]}))

# %% [markdown]
# The last column is the *cross-entropy* loss, `-ln(p)`, where `p` is the probability given to the right token. A
# sure and right answer costs 0 nats, and a blind guess among 1,000 tokens costs `-ln(1/1000)`, or 6.9. One nat
# less means that the right token was 2.7 times as probable.
#
# ## The first objective: masked language modelling
#
# An *objective* is a task that the loss measures. BERT's main one is *masked language modelling* (MLM): pick 15%
# of the tokens as *targets*, disguise them, and ask the model what they were. The model may read the text on both
# sides of a target. The 15% is a compromise: fewer targets give less to learn from in each example, and more leave
# less context to guess from.
#
# ![Of the targets, 80% are masked, 10% replaced and 10% kept](figures/bert_pretraining_masking.svg)
#
# Why not turn every target into `[MASK]`? The text of a later task has no `[MASK]` in it, and a model that was
# only ever asked about `[MASK]` has little reason to describe ordinary tokens well. So 10% of the targets become a
# random token, and the model must check every token against its context. Another 10% are kept as they are, or the
# model would learn that a visible token is never the answer.
#
# Let us do this by hand to one sentence, with one target of each kind. If your corpus is not in English, put in a
# sentence of your own, of eight words or more.

# %%
MASK = tokenizer.mask_token_id
IGNORED = -100  # the label of a token that is not a target

sentence_ids = np.array(tokenizer.encode("The function returns a list of the names.", add_special_tokens=False))
masked_ids = sentence_ids.copy()
masked_ids[1] = MASK
masked_ids[4] = len(tokenizer) // 2  # stands in for a random token
target_places = [1, 4, 7]  # the token at 7 is kept

sentence_labels = np.full(len(sentence_ids), IGNORED)
sentence_labels[target_places] = sentence_ids[target_places]

# %%
before_and_after = {
    "before": tokenizer.convert_ids_to_tokens(sentence_ids.tolist()),
    "ids before": sentence_ids,
    "after": tokenizer.convert_ids_to_tokens(masked_ids.tolist()),
    "ids after": masked_ids,
    "labels": sentence_labels,
}
plots.table(pd.DataFrame(before_and_after).T)

# %% [markdown]
# The model reads only the row `ids after`, so it cannot tell that place 7 is a target. The `labels` are the right
# answers: the original id at each target, and -100 everywhere else. No token has that id, and PyTorch's
# cross-entropy skips any place that has it as its label.
#
# The function `mask` makes the same choices at random, for all the tokens at once. `np.where(condition, a, b)`
# takes `a` where the condition holds and `b` elsewhere. `share` is the share of the tokens that become targets.

# %%
ordinary_ids = np.flatnonzero(~is_special)
starts_word = ~np.char.startswith(tokenizer.convert_ids_to_tokens(all_ids), "##")  # (vocabulary,)


def mask(ids: np.ndarray, random: np.random.Generator, share: float = 0.15) -> tuple[np.ndarray, np.ndarray]:
    target_draw, kind_draw, token_draw = random.random((3, len(ids)))  # each (length,), between 0 and 1
    if settings.whole_word_masking:  # a word's pieces share one draw, so that none gives another away
        word_numbers = starts_word[ids].cumsum() - 1
        target_draw = target_draw[word_numbers]
    is_target = (target_draw < share) & ~is_special[ids]
    is_masked = is_target & (kind_draw < 0.8)
    is_replaced = is_target & (kind_draw >= 0.8) & (kind_draw < 0.9)  # the remaining targets are kept

    random_ids = ordinary_ids[(token_draw * len(ordinary_ids)).astype(int)]
    input_ids = np.where(is_masked, MASK, ids)
    input_ids = np.where(is_replaced, random_ids, input_ids)
    labels = np.where(is_target, ids, IGNORED)
    return input_ids, labels


# %% [markdown]
# To check it, we mask the start of the corpus and count.

# %%
before = tokens["train"].ids[:20_000].astype(int)
after, answers = mask(before, np.random.default_rng(0))
chosen = answers != IGNORED
masked_share = np.mean(after[chosen] == MASK)
kept_share = np.mean(after[chosen] == before[chosen])
print(f"Of {len(before):,} tokens, {chosen.mean():.0%} are targets.")
print(f"Of those: {masked_share:.0%} masked, {1 - masked_share - kept_share:.0%} replaced, {kept_share:.0%} kept.")

# %% [markdown]
# ## The second objective: sentence-order prediction
#
# Many tasks relate two texts, such as a question and a passage, so BERT also practises on pairs. In
# *sentence-order prediction* (SOP) we cut a window into two *segments*, swap them half of the time, and ask the
# model whether they were swapped. Once again we know the answer without anyone labelling it.
#
# The model reads a pair as one row, `[CLS] first [SEP] second [SEP]`. `[SEP]` ends a segment, and `[CLS]` is the
# place where the model will answer about the whole pair. Each token also gets a *token type*, which is 0 in the
# first segment and 1 in the second.

# %%
CLS, SEP = tokenizer.cls_token_id, tokenizer.sep_token_id


def join(segments: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    ids = np.array([CLS])
    for segment in segments:
        ids = np.concatenate([ids, segment, [SEP]])
    first_length = len(segments[0]) + 2  # with its [CLS] and [SEP]
    token_types = (np.arange(len(ids)) >= first_length).astype(int)
    return ids, token_types


# %%
next_ids = np.array(tokenizer.encode("This list may be empty.", add_special_tokens=False))
for order_label, order in {0: [sentence_ids, next_ids], 1: [next_ids, sentence_ids]}.items():
    joined_ids, joined_types = join(order)
    print(f"pair label {order_label}:", *tokenizer.convert_ids_to_tokens(joined_ids.tolist()))
    print(" token types:", *joined_types)

# %% [markdown]
# Label 0 means in order, and 1 means swapped. Both rows have the same words, so the model has to notice that "This
# list" refers back to something. The original BERT used *next-sentence prediction* (NSP), in which the wrong
# second segment comes from another document. That is easier, since the change of topic gives it away. `pair` can
# do either.


# %%
def pair(
    window: pretraining.Window, random: np.random.Generator, windows: pretraining.Windows
) -> tuple[list[np.ndarray], int]:
    if settings.objective == "mlm" or len(window.cuts) == 0:
        return [window.ids], IGNORED  # one segment, and no question about its order
    cut = window.cuts[random.integers(len(window.cuts))]  # between sentences, or failing that between words
    first, second = window.ids[:cut], window.ids[cut:]
    if random.random() < 0.5:
        return [first, second], 0
    if settings.objective == "mlm+sop":
        return [second, first], 1
    return [first, windows.from_another_document(window, cut, random)], 1  # mlm+nsp


# %% [markdown]
# One example serves both objectives: we pair a window, join the segments, and mask the result. This happens afresh
# in every *epoch*, or pass over the text, so the same window keeps giving new questions. That is known as
# *dynamic masking*.

# %%
from trainbook.batches import Row


def make_example(
    window: pretraining.Window, random: np.random.Generator, windows: pretraining.Windows, share: float = 0.15
) -> Row:
    segments, pair_label = pair(window, random, windows)
    ids, token_types = join(segments)
    input_ids, labels = mask(ids, random, share)
    return {"input_ids": input_ids, "token_type_ids": token_types, "labels": labels, "pair_label": pair_label}


# %%
from functools import partial

from trainbook.pretraining import plots as pretraining_plots

first_windows = windows_by_phase[0]
shown = list(pretraining.FixedExamples(first_windows, partial(make_example, windows=first_windows), limit=6))
pretraining_plots.masked_examples(shown, tokenizer)

# %% [markdown]
# These are real training examples. Each target shows what the model reads, an arrow, and what it should answer.
# Try a few yourself: the rest of a word is often easy, and a whole word can be very hard.
#
# ## The model and its two heads
#
# BERT has a *backbone*, which turns each token into a vector of numbers, and a small *head* for each objective,
# which turns vectors into answers. Its *weights* are the numbers that training adjusts.
#
# ![Embeddings and Transformer layers feed a word head and a pair head](figures/bert_pretraining_model.svg)
#
# The backbone first looks up three *embeddings*, vectors from tables of weights, for each token: one for its id,
# one for its position and one for its token type. It adds them up. Then come the *Transformer layers*, each of
# which computes new vectors from the old ones. Its first step is *attention*. Each token gives every token an
# *attention score*, for how relevant that one is to it, and takes in a mixture of their vectors, with most from
# those that scored highest. The scores are computed from the two tokens' vectors with the layer's weights, so
# training decides what counts as relevant. A second step then transforms each token's vector alone, with more
# weights. What comes out is a *hidden state* for each token, a vector that describes the token in its context.
# Its size is the model's *width*.
#
# Let us follow our masked sentence and its neighbour through a small, untrained BERT, whose sizes `TINY` are
# among the presets. The library calls its backbone `bert`, with the Transformer layers in `encoder`. It keeps
# both heads under `cls`, apart from `pooler`, which is the pair head's first step. PyTorch's arrays are called
# *tensors*. Their first axis counts the examples in a *batch*, the group that is processed together: here, one.

# %%
pair_ids, pair_types = join([masked_ids, next_ids])
pair_word_labels = np.pad(sentence_labels, (1, len(next_ids) + 2), constant_values=IGNORED)  # lined up with them

toy_inputs = {"input_ids": torch.tensor(pair_ids)[None], "token_type_ids": torch.tensor(pair_types)[None]}
toy_labels = torch.tensor(pair_word_labels)[None]  # (1, length), like the inputs
toy_pair_label = torch.tensor([0])  # the segments are in order

# %%
from transformers import BertConfig, BertForPreTraining

torch.manual_seed(0)
toy: Any = BertForPreTraining(BertConfig.from_dict(TINY | {"vocab_size": len(tokenizer)}))
toy.eval().requires_grad_(False)  # set up to predict, and not to learn

embeddings = toy.bert.embeddings(**toy_inputs)  # (1, length, width)
hidden_states = toy.bert.encoder(embeddings).last_hidden_state  # (1, length, width)
toy_word_logits = toy.cls.predictions(hidden_states)  # (1, length, vocabulary): the word head
pooled = toy.bert.pooler(hidden_states)  # (1, width): the state at [CLS], through one more layer
toy_pair_logits = toy.cls.seq_relationship(pooled)  # (1, 2): the pair head

print("hidden states", tuple(hidden_states.shape))
print("word logits  ", tuple(toy_word_logits.shape))
print("pair logits  ", tuple(toy_pair_logits.shape))

# %% [markdown]
# The heads give *logits*, raw scores in which higher means more likely. The word head has one for every token of
# the vocabulary, at every place. The pair head has two: in order, and swapped. Fine-tuning throws both heads away
# and puts a new one on the backbone, so the backbone is what we are really training.
#
# ## The loss
#
# *Softmax* turns logits into probabilities: it takes `exp` of each, and divides by their sum. The MLM loss is the
# mean of `-ln(p)` over the targets, and the pair's loss is `-ln(p)` of the right order. Training lowers their sum.

# %%
target_logits = toy_word_logits[toy_labels != IGNORED]  # (3, vocabulary)
right_ids = toy_labels[toy_labels != IGNORED]  # (3,)
right_probabilities = target_logits.softmax(dim=1)[range(len(right_ids)), right_ids]  # (3,)
toy_mlm_loss = -right_probabilities.log().mean()
toy_pair_loss = -toy_pair_logits.softmax(dim=1)[0, toy_pair_label[0]].log()
print(f"By hand: {toy_mlm_loss:.3f} + {toy_pair_loss:.3f} = {toy_mlm_loss + toy_pair_loss:.3f}")

library_loss = toy(**toy_inputs, labels=toy_labels, next_sentence_label=toy_pair_label).loss
print(f"From the transformers library: {library_loss:.3f}")
print(f"Blind guesses: {math.log(len(tokenizer)):.3f} + {math.log(2):.3f}")

# %% [markdown]
# Our sum agrees with the library's. Both terms are near those of blind guesses, as they should be before training.
#
# ## Why training has phases
#
# Attention computes a score for every token with every token, so an example of length `n` needs `n * n` scores. A
# text that is 8 times as long needs 64 times as many, which is 8 times as many for each token that is read. The
# rest of the model costs the same per token at any length.

# %%
cost = pd.DataFrame({"length": [32, 128, 256, 512]})
cost["examples in 2,048 tokens"] = 2048 // cost["length"]
cost["scores per example"] = cost["length"] ** 2
cost["scores in all"] = cost["examples in 2,048 tokens"] * cost["scores per example"]
plots.table(cost)

# %% [markdown]
# Every row reads the same amount of text, and the last computes 16 times as many attention scores as the first.
# Most clues to a hidden word lie close to it, so phase 1, which is most of the training, uses short examples.
#
# But a model that has only read 32 tokens at a time has never seen two tokens that are 200 places apart, nor had
# to find the useful tokens among hundreds. Phase 2, a brief spell on long examples, teaches it both. The original
# BERT spent 90% of its training at length 128 and 10% at 512. The `laptop` preset has three phases, of 32, 128 and
# 512 tokens, since its model is slow to make the whole jump at once.
#
# ![Attention scores and positions in a short phase and in a long one](figures/bert_pretraining_phases.svg)
#
# ## Speed-ups and a trap (optional)
#
# On a first reading you can run these cells without reading them, and go on to Training.
#
# ### Batches without padding
#
# The usual batch wastes arithmetic twice. It fills short examples up with `[PAD]` tokens, and it scores the whole
# vocabulary at every place, although the loss reads only the targets. With *packing*, the examples lie end to end
# in one row, and `predict_at` lists the places that need an answer. `collate` builds such a batch, and `predict`
# gets both heads' logits for it.

# %%
from transformers import PreTrainedModel

from trainbook.batches import Batch
from trainbook.packing import accept_packed, pack


def collate(examples: list[Row]) -> Batch:
    token_types = np.concatenate([example["token_type_ids"] for example in examples])  # (tokens,)
    labels = np.concatenate([example["labels"] for example in examples])  # (tokens,)
    places = np.flatnonzero(labels != IGNORED)  # (targets,)
    batch = pack([example["input_ids"] for example in examples])  # input_ids (1, tokens), and the lengths
    batch["token_type_ids"] = torch.tensor(token_types, dtype=torch.long)[None]
    batch["predict_at"] = torch.tensor(places)
    batch["labels"] = torch.tensor(labels[places])
    if settings.has_pairs:
        batch["pair_labels"] = torch.tensor([example["pair_label"] for example in examples])
    return batch


def predict(bert: PreTrainedModel, batch: Batch) -> tuple[torch.Tensor, torch.Tensor | None]:
    inputs = {name: value for name, value in batch.items() if not name.endswith("labels")}
    output = bert(**inputs)
    return output[0], output.get("seq_relationship_logits")  # (targets, vocabulary), and (examples, 2) or None


# %% [markdown]
# `accept_packed` makes a model read such a row, and keeps attention within each example. So our pair should get
# the same logits as before, even with another example in front of it.

# %%
from copy import deepcopy

packed_toy = deepcopy(toy)
accept_packed(packed_toy)
our_example = {"input_ids": pair_ids, "token_type_ids": pair_types, "labels": pair_word_labels, "pair_label": 0}
in_front = {name: np.zeros(5, dtype=int) for name in ("input_ids", "token_type_ids", "labels")} | {"pair_label": 1}
packed_logits = predict(packed_toy, collate([in_front, our_example]))[0]
print("The same logits:", torch.allclose(packed_logits[-len(right_ids) :], target_logits, atol=1e-4))

# %% [markdown]
# ### A head start
#
# A new BERT soon learns the tokens' frequencies, but is slow to get beyond the unigram loss. Its position
# embeddings are random, so attention cannot yet find a token's neighbours. A long run gets past that. For a short
# one, we choose better starting weights, and leave the architecture as it is.
#
# - The word head's *bias*, a number added to each token's logit, starts at the unigram model.
# - The position embeddings are sine waves, so that nearby positions look alike. They stay fixed, so phase 2 can
#   quickly extend to position 500 what phase 1 learnt about neighbours at position 5.
# - Attention compares one token's *query* vector with another's *key* vector, in several *attention heads* side
#   by side, which have nothing to do with the two output heads. Both start as near copies of the token's own
#   vector, so tokens attend to those that look like them, such as their neighbours.


# %%
@torch.no_grad()
def give_a_head_start(bert: Any) -> None:
    bert.cls.predictions.bias.copy_(torch.tensor(log_unigram))

    positions = bert.bert.embeddings.position_embeddings.weight.requires_grad_(False)  # training leaves them alone
    count, width = positions.shape
    heads = config.num_attention_heads  # attentions that run side by side, each on its share of the columns
    head, column = np.divmod(np.arange(width), width // heads)  # each (width,)
    wavelengths = 100 ** ((column // 2 * heads + head) * 2 / width)  # every head gets short waves and long ones
    angles = np.arange(count)[:, None] / wavelengths  # (count, width)
    waves = np.where(column % 2, np.cos(angles), np.sin(angles))
    positions.copy_(0.1 * torch.tensor(waves))

    for layer in bert.bert.encoder.layer:
        layer.attention.self.query.weight += torch.eye(width)  # the identity matrix copies its input
        layer.attention.self.key.weight += torch.eye(width)


# %% [markdown]
# ### Muon
#
# The *optimizer* is the rule that updates the weights from their *gradient*, the slope of the loss for each of
# them. The usual one, AdamW, treats every weight by itself. But a layer's weights form a matrix, and so does their
# gradient. Any matrix is a sum of simple patterns, or *directions*, and the strength of each is called a *singular
# value*. In a gradient, a few directions are far stronger than the rest, so the weak ones are learnt very slowly.
#
# *Muon* gives all the directions about the same strength before it takes the step, which is to *orthogonalize* the
# gradient. Here is the gradient of one layer's matrix for our pair, before and after.

# %%
from trainbook.training import orthogonalize

layer_weights = toy.bert.encoder.layer[0].intermediate.dense.weight.requires_grad_()  # (512, 128)
pair_loss = toy(**toy_inputs, labels=toy_labels, next_sentence_label=toy_pair_label).loss
(gradient,) = torch.autograd.grad(pair_loss, layer_weights)  # the same shape
evened_out = orthogonalize(gradient)  # the same shape

strengths = {"gradient": torch.linalg.svdvals(gradient), "orthogonalized": torch.linalg.svdvals(evened_out)}
strongest_eight = {name: (values[:8] / values[0]).tolist() for name, values in strengths.items()}
plots.table(pd.DataFrame(strongest_eight, index=[f"direction {number}" for number in range(1, 9)]).T)

# %% [markdown]
# Each number is a share of its row's strongest. In the gradient, the fifth direction is already too weak to
# matter. After orthogonalizing, even the eighth has a third of the first one's strength.
#
# The `laptop` preset uses Muon for the matrices inside the Transformer layers. AdamW keeps the embeddings, which
# are tables to look up and not matrices to multiply by, and also the heads and the biases.
# [Results](../docs/results.md#what-was-tried) has what it gains.


# %%
def muon_for(parameter_name: str) -> bool:
    return settings.optimizer == "muon" and ".encoder." in parameter_name


# %% [markdown]
# ### A learning rate of zero
#
# The *learning rate* sets the size of the optimizer's updates. A *schedule* lowers that rate to zero by the end of
# a phase. Phase 2 should keep the optimizer, which holds useful running averages, and the obvious way is to
# restore all that phase 1 saved. But that restores the finished schedule too:

# %%
from transformers.optimization import get_linear_schedule_with_warmup

old_optimizer = torch.optim.AdamW([torch.zeros(1)], lr=1e-4)
old_schedule = get_linear_schedule_with_warmup(old_optimizer, 1, 100)
for _ in range(100):  # phase 1
    old_optimizer.step()
    old_schedule.step()

new_optimizer = torch.optim.AdamW([torch.zeros(1)], lr=1e-4)
new_schedule = get_linear_schedule_with_warmup(new_optimizer, 1, 100)
new_optimizer.load_state_dict(old_optimizer.state_dict())
new_schedule.load_state_dict(old_schedule.state_dict())
print("Phase 2 would train at a rate of", new_optimizer.param_groups[0]["lr"])

# %% [markdown]
# No error appears and the loss looks plausible, but the weights never move. Below, we avoid this by keeping one
# optimizer for the whole run, and computing the rate from the step's number alone.
#
# ## Training
#
# Training repeats one *step*: take a batch and compute its loss. PyTorch then works out the *gradient*, which
# says how the loss changes with each weight, and the *optimizer* moves each weight a little the way that lowers
# it. [cnn_fashion_mnist](../image-classification/cnn_fashion_mnist.ipynb) writes that loop out. Here `train` runs
# it, and we supply the model, the loss, the batches and the size of the moves.
#
# If you skipped the optional section, this is what it left us:
#
# - `collate` makes a batch from some examples, and `accept_packed` lets the model read such a batch.
# - `predict` gives both heads' logits for a batch.
# - `give_a_head_start` chooses starting weights that make a short run learn sooner.
# - `muon_for` says which layers get Muon, a faster optimizer than the usual AdamW. In `sample`, none does.
#
# The model is new, unless you set `model` to continue an existing one. It has position embeddings for phase 2 from
# the start, although phase 1 uses only the first few.

# %%
from transformers import BertForMaskedLM

from trainbook.pretrained import load_model, new_weights

Bert: Any = BertForPreTraining if settings.has_pairs else BertForMaskedLM  # with both heads, or the word head only


def build_model() -> PreTrainedModel:
    bert = Bert(config) if settings.model is None else load_model(Bert, settings.model, config)
    if settings.model is None and settings.head_start:
        give_a_head_start(bert)
    accept_packed(bert)
    return bert


say("{num_hidden_layers} layers of {hidden_size}, {max_position_embeddings} positions.".format(**vars(config)))
if settings.model is not None:
    say(f"Weights that are new, and random: {', '.join(new_weights(Bert, settings.model, config)) or 'none'}.")

# %% [markdown]
# The loss is the one that we computed by hand, except that this function returns two **sums**, each under the
# name of the labels that it is for. `train` divides each by its number of labels and adds the two means. Sums let
# several processes, or *workers*, each do a part of one batch and still get the loss that one would. An average
# of their means would be off whenever they have different numbers of targets.

# %%
from torch.nn.functional import cross_entropy


def summed_loss(bert: PreTrainedModel, batch: Batch) -> dict[str, torch.Tensor]:
    word_logits, pair_logits = predict(bert, batch)
    sums = {"labels": cross_entropy(word_logits, batch["labels"], reduction="sum")}
    if pair_logits is not None:
        sums["pair_labels"] = cross_entropy(pair_logits, batch["pair_labels"], reduction="sum")
    return sums


# These are saved with the run, so that trainbook evaluate masks and pairs new text as you do here.
run.record_task(pretraining.MaskedWordPredictor, make_example=make_example, collate=collate, predict=predict)

# %% [markdown]
# Each phase draws batches from its own windows, and gets its share of the steps. The `laptop` preset makes 30% of
# the tokens targets in training. That gives twice as many answers to learn from in a step that takes about a third
# longer. Validation keeps to 15%, so that scores can be compared.

# %%
from trainbook.batches import Batches, PhasedBatches

batches_by_phase = []
for number, (phase, windows) in enumerate(zip(settings.phases, windows_by_phase, strict=True), start=1):
    prepare = partial(make_example, windows=windows, share=settings.mlm_probability)  # from a window to an example
    batches_by_phase.append(Batches(windows, collate, phase.batch_size, (settings.seed, number), prepare=prepare))

steps_by_phase = pretraining.plan_steps(settings, batches_by_phase)
steps = sum(steps_by_phase)
batches = PhasedBatches(batches_by_phase, steps_by_phase, validate_every=max(steps // 10, 100))

# %%
plan = pd.DataFrame([phase.model_dump(exclude={"share"}) for phase in settings.phases]).astype(str)
plan["steps"], plan["examples"] = steps_by_phase, list(map(len, windows_by_phase))
plan["mean tokens"] = len(tokens["train"].ids) // plan["examples"]
plan["epochs"] = plan["steps"] / [each.steps_per_epoch for each in batches_by_phase]
plots.table(plan.rename(index=lambda index: f"phase {index + 1}"))

# %% [markdown]
# The *learning rate* sets how far the weights move in a step. In each phase it climbs from near zero for the
# share of the steps in the column `warmup`. This *warm-up* keeps the first steps from doing damage. It
# then follows the phase's `schedule`. The last phase's always falls, so that the weights can settle.


# %%
def rate_at(step: int) -> float:
    number, step_in_phase = batches.locate(step)
    phase, phase_steps = settings.phases[number], steps_by_phase[number]
    warmup_steps = math.ceil(phase.warmup * phase_steps)
    if step_in_phase < warmup_steps:
        return phase.learning_rate * (step_in_phase + 1) / warmup_steps
    done = (step_in_phase - warmup_steps) / (phase_steps - warmup_steps)  # from 0 to 1
    decay = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1}
    return phase.learning_rate * decay[phase.schedule]


# %% [markdown]
# To follow the progress, we score the model on validation examples. They always have the same masks and the
# longest phase's length, so that scores can be compared. The baseline answers the same questions. The next two
# cells only set that up.

# %%
validation = pretraining.FixedExamples(
    held_out, partial(make_example, windows=held_out), settings.max_eval_examples
)
unigram = pretraining.score_unigram(log_unigram, validation, collate)
say(f"Validating on {len(unigram.targets):,} targets in {len(validation):,} of {len(held_out):,} examples.")
say(f"Loss of a blind guess: {math.log(len(tokenizer)):.2f}. Of unigrams: {unigram.metrics['mlm_loss']:.2f}.")

# %%
scoring_batch_size = min(phase.batch_size for phase in settings.phases if phase.length == settings.longest)
score = partial(
    pretraining.score_model, predict=predict, examples=validation, collate=collate, batch_size=scoring_batch_size
)


def validate(bert: PreTrainedModel) -> dict[str, float]:
    scores = score(bert)
    return scores.metrics | scores.by_position


# %% [markdown]
# The next cell trains, and returns the weights that had the lowest validation loss. You can interrupt it: it
# saves a *checkpoint*, a copy of its state, and carries on from there when you run it again. The loss that it
# prints has both objectives in it, so do not compare it with the unigram's.

# %%
from trainbook.training import train

schedule = {  # the optimizer's other settings
    "weight_decay": 0.01,  # shrinks the weights slightly at each step
    "adam_epsilon": 1e-6,  # keeps the optimizer from dividing by zero
}
bert = train(
    run, build_model, batches, summed_loss,
    steps=steps, validate=validate, lower_is_better=True, schedule=schedule, rate_at=rate_at, muon_for=muon_for,
)  # fmt: skip

# %%
pretraining_plots.phase_curves(run.log(), unigram.metrics["mlm_loss"])
pretraining.describe_unread_text(batches, corpus.rows["train"], run.seconds_per_step)

# %% [markdown]
# The shaded part is phase 2, where the learning rate warms up again. The training loss includes the pair's term,
# which is 0.69 for a blind guess, and the validation loss does not. Expect the training loss to jump when the long
# examples begin, and validation, whose examples are always long, to improve little until then. To see why, we
# split the validation loss by the target's position in its example.

# %%
pretraining_plots.loss_by_position(run.log(), [phase.length for phase in settings.phases], unigram)

# %% [markdown]
# In the saved run, phase 1 (orange) clearly beats the baseline only in the first 32 positions, the ones that it
# trained on. After phase 2 (blue), the model beats it all along the example. That is what the long phase adds.
#
# ## The score

# %%
final = score(bert)
scores = {"pretrained": final.metrics, "unigram": unigram.metrics}
other_baselines = {}
if settings.model is not None:  # also score the model that we started from
    torch.manual_seed(settings.seed)
    scores["as loaded"] = other_baselines["as_loaded"] = score(build_model().to(run.device)).metrics
plots.table(pd.DataFrame(scores).T)

# %% [markdown]
# - `mlm_loss` is the score. Other validation text would give a somewhat different one, and `mlm_loss_low` to
#   `mlm_loss_high`, a 95% *confidence interval*, shows by how much. Compare losses only under one tokenizer,
#   since smaller pieces are easier to guess.
# - `masked_accuracy` is the share of targets for which the model's first choice was right.
# - `pair_accuracy` is the share of pairs that it judged rightly, where a coin gets 0.5. The saved run has not
#   learned sentence order, and with only 28 validation pairs its figure can stray from 0.5 by luck.
#
# More text and more steps give much more. This is the `laptop` preset on the works of Machado de Assis, where the
# loss ends at 3.87 against the unigram's 6.83. Each of its three phases teaches the positions that it reaches, and
# leaves the later ones no better than the unigram. The final test of any pretraining, though, is how well the
# model fine-tunes.
#
# ![Validation loss by position after each phase](figures/bert_pretraining_laptop.png)
#
# ## The worst mistakes
#
# These are the targets to which the model gave the lowest probability. Expect names and pieces of rare words. On
# your own text, this is also where broken encodings and leftover markup show up.

# %%
pretraining_plots.worst_mistakes(final, tokenizer)

# %% [markdown]
# ## Save it, reload it, use it
#
# The saved model is an ordinary BERT with its tokenizer, so whoever loads it needs no trainbook.

# %%
run.finish(
    bert,
    tokenizer,
    metrics=final.metrics,
    baseline=unigram.metrics,
    other_baselines=other_baselines,
    steps_by_phase=steps_by_phase,
)

# %% [markdown]
# We load it back with the library's `pipeline`, and ask for its five best guesses at a blank. The `sample` model
# has read too little to guess more than common words and punctuation, so expect them to fit badly.

# %%
from transformers import logging, pipeline

easy = final.targets.nsmallest(200, "loss").iloc[-1]  # a validation target, from among the easier ones
sentences = [
    "If no exception is raised, the function returns the [MASK] of the expression.",
    f"{tokenizer.decode(easy.before)} [MASK] {tokenizer.decode(easy.after)}",  # in your corpus's language
]
if run.is_main:  # with several workers, only the first has written the model
    logging.set_verbosity_error()  # or it lists the pair head, which filling in blanks does not need
    fill = pipeline("fill-mask", model=run.model_dir, device="cpu", top_k=5)
    for sentence in sentences:
        guesses = fill(sentence.replace("[MASK]", tokenizer.mask_token))
        print(sentence, "\n   ", ", ".join(f"{each['token_str']} {each['score']:.0%}" for each in guesses))

# %% [markdown]
# ## Use your own data
#
# Pretrain from scratch on your own text, in any language. Then score the model on other text, and fine-tune it:
#
# ```
# trainbook run bert_pretraining -p data corpus.txt.gz -p output_dir runs/mine
# trainbook evaluate runs/mine other-text.txt
# trainbook run bert_yelp -p model runs/mine/model -p data reviews.csv
# ```
#
# Unless you have gigabytes of text and GPUs for days, you will do better to continue an existing BERT on your
# text. This parameter file does so for multilingual BERT:
#
# ```
# trainbook run bert_pretraining -f configs/continue_pretraining.yaml -p data train.txt --workers 8
# ```

# %% [markdown]
# ## Exercises
#
# Predict each result before you open its answer. In an edit, replace the `-` code with the `+` code. The figures
# are on validation text, from one run of the default preset on one CPU, so yours will differ a little.

# %% [markdown]
# **1. Three kinds of target.** Score the masked, the replaced and the kept targets separately. Which kind is the
# easiest, and which the hardest?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# batch = collate(list(validation))
# seen = batch["input_ids"][0, batch["predict_at"]].numpy()  # what the model reads at each target
# kinds = np.select([seen == MASK, seen == batch["labels"].numpy()], ["masked", "kept"], "replaced")
# print(final.targets.groupby(kinds)["loss"].agg(["count", "mean"]))
# ```
#
# **Result.** The 78 kept targets were by far the easiest, at 3.91 nats, since the answer is in plain sight. The
# 708 masked ones cost 5.67 and the 75 replaced ones 5.75, which is too close to call. Even a kept target is not
# free: the model cannot be sure that the token it reads is not a random one.
#
# </details>

# %% [markdown]
# **2. Does it use word order?** Shuffle the tokens of each validation example, along with their labels, and score
# the model again. The unigram's loss would not change. How much of the model's lead will be left?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# shuffler, shuffled = np.random.default_rng(0), list(validation)
# for example in shuffled:
#     places = np.flatnonzero(~np.isin(example["input_ids"], [CLS, SEP]))
#     new_places = shuffler.permutation(places)
#     for name in ("input_ids", "labels"):
#         example[name][places] = example[name][new_places]
# print(score(bert, examples=shuffled).metrics["mlm_loss"])
# ```
#
# **Result.** Almost none. The loss rose from 5.52 to 5.87, close to the unigram's 5.91. Each example still has
# the same words, and so the same topic. Nearly all that this model gains comes from which tokens stand near the
# blank.
#
# </details>

# %% [markdown]
# **3. Long examples only.** Train for all 500 steps at length 256, with as much room for tokens in a batch as
# before. Validation examples are long, so will the score be better?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - phases = None
# + phases = [{"length": 256, "batch_size": 8}]
# ```
#
# **Result.** Not clearly. The loss was 5.47 against 5.52, which is within the noise: the same small run can
# differ by 0.1 from one machine to another, as each rounds its arithmetic differently. But each batch had room for
# 524,288 attention scores, where 400 of the 500 batches had needed at most 65,536. Two phases are a way to get
# about the same score for less arithmetic, which matters in a run of days and hardly in this one.
#
# </details>

# %% [markdown]
# **4. No head start.** Start from random weights, as the original BERT did, and not from those of the optional
# section. Will 500 steps be enough to beat the unigram model?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - head_start = None
# + head_start = False
# ```
#
# **Result.** Yes, but by less. The loss was 5.69, against 5.52 with the head start and 5.91 for the unigram. That
# is one run, so trust the direction and not the amount. The model has to spend its few steps on learning the
# tokens' frequencies, and which positions are neighbours.
#
# </details>

# %% [markdown]
# ## Further reading
#
# - [BERT: Pre-training of Deep Bidirectional Transformers for Language
#   Understanding](https://arxiv.org/abs/1810.04805) has the model, the 80/10/10 rule and the two phases.
# - [ALBERT: A Lite BERT for Self-supervised Learning of Language
#   Representations](https://arxiv.org/abs/1909.11942) introduces sentence-order prediction.
# - [RoBERTa: A Robustly Optimized BERT Pretraining Approach](https://arxiv.org/abs/1907.11692) uses dynamic
#   masking, drops NSP and trains for longer.
# - [Neural Machine Translation of Rare Words with Subword Units](https://arxiv.org/abs/1508.07909) builds a
#   vocabulary by joining frequent neighbours, as we did.
# - [Should You Mask 15% in Masked Language Modeling?](https://arxiv.org/abs/2202.08005) tests other shares, and
#   questions the 80/10/10 rule.
# - [Muon is Scalable for LLM Training](https://arxiv.org/abs/2502.16982) describes Muon, and the scaling that lets
#   it share AdamW's learning rate.
# - [Don't Stop Pretraining](https://arxiv.org/abs/2004.10964) measures the gain from continuing on your own text.
