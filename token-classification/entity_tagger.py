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
# # Find names and terms in text
#
# **What you will build.** A model that marks the birds, places and dates in a note, or the drugs, parts or people
# in your own texts. Such a stretch of text is an *entity*, and the task is *named entity recognition*. The model
# takes raw text and says where each entity lies, and we score it on exactly that.
#
# **What you should know first.** Python. It helps to have fine-tuned a classifier in
# [bert_yelp](../text-classification/bert_yelp.ipynb). The [glossary](../docs/glossary.md) collects the terms.
#
# **What it costs.** Under a minute, and one download of 330 MB. In the table, *F1* is a score from 0 to 1 that
# falls with each entity that is missed or wrongly marked. The *baseline* looks the words up in a list of the
# training entities.
#
# | preset | trains | on a CPU | F1 (95% interval) | baseline |
# |:--|:--|:--|:--|:--|
# | `sample`, default | DistilRoBERTa on 160 model-written notes | 35 s, 2.2 GB | 0.85 (0.79 to 0.92) | 0.55 |
# | `laptop` | RoBERTa-base on your data, such as WNUT-17 | 10 min, 4.1 GB | **0.51** (0.48 to 0.55) | 0.03 |
# | `full` | RoBERTa-large | needs a GPU | not measured here | |
#
# The times are from a CPU with bf16, a fast 16-bit number format. Older ones take longer.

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
# You can leave these as they are, and most of their terms will become clear as you go. To change one, edit it
# here, or from a terminal: `trainbook run entity_tagger -p data notes.jsonl`. `None` means the preset's value.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # texts with their entities: a file, a folder of splits, or a Hugging Face Hub id
model = None  # an encoder: its name on the Hub, a folder, or a finished run; None suits the texts' language
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it

# A first reading can skip the rest.
# Training
seed = 0  # decides the splits, the order of the rows and the new weights
batch_size = None  # windows per step, over all the workers together
learning_rate = None  # the peak of the schedule, for the encoder
head_learning_rate = None  # the same, for the new layer that gives the tags
epochs = None  # passes over the training rows, or auto to fit the preset's budget of tokens
max_steps = None  # updates of the model, in place of epochs; 0 scores the model without training it
dropout = None  # the share of activations that are zeroed in training; None is the model's own
max_length = None  # tokens that the model reads at once; a longer text is read in overlapping windows
max_train_examples = None  # a seeded subset of this many training rows, or all
max_eval_examples = None  # a seeded subset of this many validation rows, and of test rows, or all
# Reading the data: the notebook asks for one of these if it needs it
text_column = None  # the column of texts, or of lists of words; None finds it
spans_column = None  # the column of spans or of tags, or its number in a CoNLL file; None finds it
tag_names = None  # where the tags are numbers, their names, as in ["O", "B-BIRD", "I-BIRD"]
group_column = None  # rows that agree in this column, such as one document's, stay in one split
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
encoding = None  # such as cp1252; None detects it
separator = None  # between a table's columns; None detects it
header = None  # True, False or the number of the header's row; None detects it
max_skipped_share = None  # stop if more of the rows than this are unusable; None is 0.05
# Speed and memory
packing = True  # False pads the same windows, for the same loss, more slowly
tokens_at_once = None  # a longer batch is taken in parts. Lower it to save memory
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}
# Saving and sharing
save_steps = None  # steps between checkpoints
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data

# %% [markdown]
# A *preset* is a set of values that go well together.

# %% tags=["hide-input"]
# The presets: one column each for sample, laptop and full.
SMALL, BASE, LARGE = "distilbert/distilroberta-base", "FacebookAI/roberta-base", "FacebookAI/roberta-large"
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"
WIKIANN = "unimelb-nlp/wikiann"  # people, places and organizations in Wikipedia's sentences
# fmt: off
PRESETS: dict[str, tuple[object, ...]] = {
    #                      sample          laptop   full
    "data":               ("sample:birds", WIKIANN, WIKIANN),
    "model":              (SMALL,          BASE,    LARGE),
    "batch_size":         (8,              16,      32),
    "learning_rate":      (1e-4,           5e-5,    2e-5),
    "head_learning_rate": (1e-3,           1e-3,    2e-4),
    "epochs":             (2,              "auto",  "auto"),
    "auto_tokens":        (20_000,         400_000, 50_000_000),  # the budget of auto
    "max_length":         (128,            256,     512),
    "tokens_at_once":     (1024,           640,     8192),
    "max_train_examples": ("all",          50_000,  "all"),
    "max_eval_examples":  ("all",          2000,    "all"),
    "save_steps":         (100,            200,     1000),
}
# fmt: on
if data in (None, WIKIANN):
    PRESETS["data_config"] = (None, "en", "en")

# %% [markdown]
# ## The data: texts and spans
#
# We start a run, which checks the parameters and opens a folder for the results, and read the data. Each *row* is
# one text with its entities. The model learns from the *training* rows. The *validation* rows choose which version
# of it to keep, and the *test* rows give the final score. The `sample` data is **model-written**: a language model
# wrote sentences with gaps, and a program filled those with birds, places and dates.

# %% tags=["hide-input"]
# Import the libraries, check the parameters and start the run.
import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from trainbook import entities, plots
from trainbook.batches import Batch, Batches, Row
from trainbook.entities import plots as entity_plots
from trainbook.progress import say
from trainbook.run import Run
from trainbook.settings import at_least

ALLOWED = {"max_length": at_least(16), "packing": bool, "text_column": str}
run = Run.from_notebook("entity_tagger", globals(), PRESETS, ALLOWED)
settings = run.settings
entities.limit_kernel_caches()  # on a CPU, this saves most of a gigabyte

# %%
labelled = run.read(entities.read_entities)
train_rows, validation_rows, test_rows = labelled.splits.values()
types = entities.types_in(train_rows)
first_rows = train_rows[:5]
entity_plots.highlighted(first_rows["text"], first_rows["spans"], types)

# %% [markdown]
# Each entity is stored as a *span*: a type, and two *character offsets* that count from the start of the text. As
# in a Python slice, the end is one past the last character.

# %%
row = next(row for row in train_rows if row["spans"])
for span in row["spans"][:3]:
    print(span, "is", repr(row["text"][span["start"] : span["end"]]))

# %% [markdown]
# ## The score: whole entities
#
# An entity that we find is right only if its start, its end and its type are all right. Half a name is of no use
# to whoever wants to look it up.
#
# - *Precision* is the share of the entities that we found that are right.
# - *Recall* is the share of the true entities that we found.
# - *F1* joins the two, as `2 * precision * recall / (precision + recall)`. It is high only if both are.
#
# Suppose that a text has "barn owl", "Cley" and "Monday", and we find "owl" and "Cley". One of our two is right,
# so precision is 1/2, recall is 1/3, and F1 is 0.4. Finding "owl" cost us twice: as a wrong entity, and as a
# missing one.
#
# Why not just count how much of the text gets the right answer? Most of it is in no entity, so a model
# that finds nothing at all would score well:

# %%
inside = sum(span["end"] - span["start"] for spans in train_rows["spans"] for span in spans)
say(f"{1 - inside / sum(map(len, train_rows['text'])):.0%} of the training characters are in no entity.")

# %% [markdown]
# ## A baseline: a dictionary
#
# A *baseline* is the score to beat. Ours lists every entity of the training rows, and marks those phrases in new
# texts. It leaves out those that are usually no entity, such as "may". If your entities are a closed list, such as
# the products that you sell, that may be all you need.

# %%
test_texts = test_rows["text"][:]
looked_up = run.compute_once(entities.look_up, train_rows, test_texts)
baseline = entities.scores_of(test_rows, looked_up)
say("The dictionary has precision {precision:.3f}, recall {recall:.3f} and F1 {f1:.3f}.".format(**baseline))

# %% [markdown]
# A dictionary cannot find a name that it has never seen. A model can, from the name's spelling and from the words
# around it: whatever "was singing in the hedge" is probably a bird.
#
# ## From spans to a tag for each token
#
# A model does not read characters. A *tokenizer* cuts the text into *tokens*, which are common words, and pieces
# of rarer ones. Ours keeps capital letters, which are a good clue to a name. If you have left `model` unset, and
# an English tokenizer does not fit your texts, the next cell changes to a multilingual model.

# %%
from trainbook.texts import choose_encoder

settings = run.settle(model=choose_encoder(train_rows, settings.model, MULTILINGUAL, may_switch=model is None))
tokenizer = entities.load_tagger_tokenizer(settings.model, settings.max_length)

text = "A barn owl, then a chiffchaff at Cley."
spans: list[Row] = [
    {"start": 2, "end": 10, "type": "BIRD"},
    {"start": 19, "end": 29, "type": "BIRD"},
    {"start": 33, "end": 37, "type": "PLACE"},
]
offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
print([text[start:end] for start, end in offsets])
print(offsets)

# %% [markdown]
# The tokenizer tells us each token's character offsets, and that is all we need to match tokens with spans. We
# give each token one of three kinds of *tag*, in a scheme called *BIO*:
#
# - `B-BIRD` if it **b**egins a bird.
# - `I-BIRD` if it is **i**nside one, after its first token.
# - `O` if it is **o**utside every entity.
#
# Without the difference between `B` and `I`, two birds side by side would look like one. A token belongs to a
# span if the two share a character. The tokens are in order, so a binary search finds the first and the last.

# %%
from collections.abc import Sequence


def tags_for(offsets: Sequence[tuple[int, int]], spans: list[Row]) -> list[str]:
    starts = np.array([start for start, end in offsets])  # (tokens,)
    ends = np.array([end for start, end in offsets])  # (tokens,)
    tags = ["O"] * len(offsets)
    for span in spans:
        first = np.searchsorted(ends, span["start"], side="right")  # the first token that ends after its start
        beyond = np.searchsorted(starts, span["end"])  # the first token that starts at or after its end
        for place in range(first, beyond):
            tags[place] = ("B-" if place == first else "I-") + span["type"]
    return tags


entity_plots.alignment(text, spans, offsets, tags_for(offsets, spans))

# %% [markdown]
# Notice that "chiffchaff" is several tokens: the first is `B-BIRD`, and the rest are `I-BIRD`. Many recipes start
# from a list of words instead, and tag each word's first token. But real texts do not come as lists of words, and
# another way of splitting them then gives other results. With offsets, training and use tokenize alike.
#
# ### Long texts
#
# The model reads `max_length` tokens at most. Cutting a longer text short would lose its later entities, so we
# read it in *windows* that overlap. Near its edge, a window lacks context. So each token is *owned* by one window,
# in which it is away from the edge, and only that window's answer for it counts.
#
# ![Three overlapping windows, each of which owns its middle](figures/entity_tagger_windows.svg)
#
# The model reads `input_ids`, the tokens' numbers, with a *special token* at each end to mark the edges. It learns
# from `labels`, the numbers of the right tags. Every token that its window does not own gets the label -100, which
# means "do not score this one". `window.own` is where the owned tokens lie in the window, and `window.tokens` is
# where they lie in the whole text.

# %%
from trainbook.mapping import map_rows

all_tags = ["O"] + [f"{prefix}-{kind}" for kind in types for prefix in "BI"]
number_of = {tag: number for number, tag in enumerate(all_tags)}


def to_examples(rows: Batch) -> Batch:
    examples: Batch = {"input_ids": [], "labels": [], "length": []}
    for text, spans in zip(rows["text"], rows["spans"], strict=True):
        offsets, windows = entities.cut_into_windows(tokenizer, text)
        tags = tags_for(offsets, spans) if windows else []
        for window in windows:
            labels = [-100] * len(window.input_ids)
            labels[window.own] = [number_of[tag] for tag in tags[window.tokens]]
            examples["input_ids"].append(window.input_ids)
            examples["labels"].append(labels)
            examples["length"].append(len(labels))
    return examples


examples = map_rows("tokenizing", train_rows, to_examples)
lengths = np.array(examples["length"][:])
say(f"{len(train_rows):,} texts make {len(examples):,} windows, of {lengths.mean():.0f} tokens on average.")
print("The first window's labels:", examples[0]["labels"][:30])

# %% [markdown]
# ## The model
#
# A *pretrained encoder* has learnt about language from a great deal of text. It turns each token into a vector
# that describes the token in its context. On top we put a new linear layer, the *head*, which turns each vector
# into a raw score for each tag, called a *logit*. Training the two together on our rows is *fine-tuning*.
#
# We *freeze* the *word embeddings*, the table of vectors that the encoder starts from, so that they stay as they
# are. That saves memory, and otherwise only the words in our rows would move, away from similar
# words that we meet later.

# %%
from transformers import AutoModelForTokenClassification, PreTrainedModel

from trainbook.packing import accept_packed, can_pack, pack
from trainbook.pretrained import load_config, load_model

config = load_config(settings.model, settings.dropout, id2label=dict(enumerate(all_tags)), label2id=number_of)
config.whole_words = entities.are_whole_words(train_rows)  # for decoding, below
is_packed = settings.packing and can_pack(config)  # a few kinds of model must be padded


def build_model() -> PreTrainedModel:
    tagger = load_model(AutoModelForTokenClassification, settings.model, config)
    tagger.get_input_embeddings().requires_grad_(False)
    if is_packed:
        accept_packed(tagger)
    return tagger


# %% [markdown]
# ## A loss for each token
#
# Training takes several windows at once, as a *batch*. The usual way makes them equally long with filler tokens,
# or *padding*, which cost as much to compute as words do. *Packing* lays them end to end in one row instead, and
# keeps each from seeing the others. The numbers travel in *tensors*, PyTorch's arrays, whose shapes are in our
# comments.

# %%
from torch.nn.utils.rnn import pad_sequence


def collate(examples: list[Row]) -> Batch:
    input_ids = [example["input_ids"] for example in examples]
    labels = [torch.tensor(example["labels"]) for example in examples]
    if is_packed:
        return {**pack(input_ids), "labels": torch.cat(labels)[None]}  # (1, all the tokens)
    inputs = tokenizer.pad({"input_ids": input_ids}, padding_side="right", return_tensors="pt")
    return {**inputs, "labels": pad_sequence(labels, batch_first=True, padding_value=-100)}  # (windows, longest)


# %% [markdown]
# Each token is a small problem of classification. *Softmax* turns its logits into probabilities that add up to 1.
# Its *loss*, which training makes smaller, is the *cross-entropy*: minus the logarithm of the probability that its
# right tag gets. A probability of 1 costs 0, and one of 0.01 costs 4.6. We add up the losses of all the tokens,
# and `cross_entropy` skips those whose label is -100.

# %%
from torch.nn.functional import cross_entropy


def summed_loss(tagger: nn.Module, batch: Batch) -> Tensor:
    inputs = {name: value for name, value in batch.items() if name != "labels"}
    logits = tagger(**inputs).logits  # (rows, tokens, tags)
    return cross_entropy(logits.flatten(0, 1).float(), batch["labels"].flatten(), reduction="sum")


# %% [markdown]
# ## Decoding: from tags back to spans
#
# *Decoding* turns the probabilities into entities. The simple way takes each token's most probable tag. But the
# tokens choose separately, and together they may make no sense. Here are made-up probabilities for four tokens.

# %%
toy_tokens, toy_tags = ["a", "Canada", "goose", "flew"], ["O", "B-BIRD", "I-BIRD", "B-PLACE", "I-PLACE"]
toy_probabilities = np.array(
    [
        [0.96, 0.01, 0.01, 0.01, 0.01],
        [0.03, 0.40, 0.01, 0.55, 0.01],
        [0.04, 0.10, 0.80, 0.01, 0.05],
        [0.96, 0.01, 0.01, 0.01, 0.01],
    ]
)  # (tokens, tags)
plots.heatmaps({"Each token's probability of each tag": toy_probabilities}, toy_tokens, toy_tags)
print("Each token's favourite:", [toy_tags[number] for number in toy_probabilities.argmax(axis=1)])

# %% [markdown]
# The favourites make "Canada" the start of a place, and "goose" the inside of a bird. In a valid sequence,
# `I-BIRD` comes only after `B-BIRD` or `I-BIRD`.
#
# We want the valid sequence whose probabilities have the highest product.
#
# There are far too many sequences to try, but the *Viterbi algorithm* does not need to. It goes along the tokens,
# and for each tag it remembers only the best valid path that ends in that tag. Any other path to the same point
# can never catch up. It adds logarithms, since a product of many probabilities would round to zero.


# %%
def may_follow(before: str, tag: str) -> bool:
    return not tag.startswith("I-") or before[2:] == tag[2:]  # [2:] is the type


def viterbi(probabilities: np.ndarray, tags: list[str]) -> list[str]:
    best = [(0.0, ["O"])]  # paths with their scores; we pretend that an O comes before the text
    for log_probabilities in np.log(probabilities):
        extended = []
        for tag, log_probability in zip(tags, log_probabilities, strict=True):
            allowed = [(score, path) for score, path in best if may_follow(path[-1], tag)]
            if allowed:
                score, path = max(allowed)  # pairs are compared by their scores first
                extended.append((score + log_probability, [*path, tag]))
        best = extended
    score, path = max(best)
    return path[1:]


print("The best valid sequence:", viterbi(toy_probabilities, toy_tags))

# %% [markdown]
# "Goose" was sure enough of being a bird to change the answer for "Canada". Each `B` with the `I`s after it is now
# one entity, which runs from its first token's start to its last token's end.
#
# `entities.tag_texts` does this with arrays, over all of a text's windows at once, so that an entity may cross
# from one window into the next. It adds one more rule: an entity cannot start or end in the middle of a word. That
# rule is off if your own entities often do, as in Korean, where a particle is joined to the name.
#
# ## Training
#
# At each *step*, `train` computes `summed_loss` on a batch and divides it by the number of labels. It finds the
# *gradient*, which says how the loss would change with each of the model's *weights*. Then the *optimizer*, AdamW,
# moves the weights a little, by an amount that the *learning rate* scales.
# [cnn_fashion_mnist](../image-classification/cnn_fashion_mnist.ipynb) writes this loop out.
#
# The head starts from nothing, so it gets a higher rate than the encoder. Both follow a *schedule*: they rise over
# the first tenth of the steps, and then fall to zero so that the weights settle.


# %%
def learning_rate_of(parameter_name: str) -> float:
    return settings.head_learning_rate if parameter_name.startswith("classifier") else settings.learning_rate


schedule = {
    "lr_scheduler_type": "linear",
    "warmup_steps": 0.1,  # a fraction is a share of the steps
    "weight_decay": 0.01,  # shrinks every weight a little at each step, against learning the rows by heart
}

# %% [markdown]
# An *epoch* is one pass over the windows. After each, we find the entities of the validation texts, and we keep
# the weights with the best F1. On your own data `epochs` is `auto`: it aims at four to ten, with more for less
# data, and stops sooner if the preset's budget of tokens runs out.

# %%
from trainbook.training import accumulate_long_batches, train


def validate(tagger: nn.Module) -> dict[str, float]:
    found = entities.tag_texts(tagger, tokenizer, validation_rows["text"])
    return {"f1": entities.f1_of(validation_rows, found)}


batches = Batches(examples, collate, settings.batch_size, settings.seed)
wanted_epochs = np.clip(round(400 / batches.steps_per_epoch), 4, 10)  # for about 400 steps at least
auto_epochs = min(wanted_epochs, settings.auto_tokens / lengths.sum())
accumulate_long_batches(run, batches, lengths, settings.tokens_at_once)  # in parts, if memory needs it
run.record_task(entities.Tagger)  # so that trainbook evaluate and trainbook predict work on this run

# %% [markdown]
# You can interrupt the next cell: it saves its progress in a *checkpoint*, and running it again carries on.

# %%
tagger = train(
    run, build_model, batches, summed_loss, validate=validate, validate_first=True, auto_epochs=auto_epochs,
    schedule=schedule, learning_rate_of=learning_rate_of,
)  # fmt: skip

# %%
plots.training_curves(run.log())

# %% [markdown]
# ## The result
#
# We hand the model the raw test texts, as a user would. A *95% interval*, such as from `f1_low` to `f1_high` in
# the table, is the range in which the score on many more texts like these probably lies.

# %%
found = entities.tag_texts(tagger, tokenizer, test_texts)
scores = entities.scores_of(test_rows, found)
plots.table(pd.DataFrame({"dictionary": baseline, "model": scores}))
plots.comparison({"dictionary": baseline, "model": scores}, "f1")

gain = entities.gain_in_f1(test_rows, found, against=looked_up)
say("The model's gain in F1: {gain:+.3f} (95% interval {gain_low:+.3f} to {gain_high:+.3f}).".format(**gain))

# %% [markdown]
# One F1 hides two things. Some types are much harder than others, usually the rare ones. And an entity that was in
# the training rows is easier than a new one, though the new ones are what you need a model for.

# %%
by_type = entities.scores_by_type(test_rows, found)
plots.table(by_type.head(20))

unseen = entities.recall_on_unseen(test_rows, found, train_rows)
say(f"{unseen['entities']:,} of the {by_type['entities'].sum():,} test entities are not in the training rows.")
if unseen["entities"]:
    say("Recall on those: {recall:.3f} (95% interval {recall_low:.3f} to {recall_high:.3f}).".format(**unseen))

# %% [markdown]
# The sample is easy, since its sentences follow a few patterns. So here is what `laptop` gives on WNUT-17, a hard
# set of posts from social media. It was made so that nearly all its test entities are new, which leaves a
# dictionary helpless.
#
# ![F1 of the dictionary and of the model on WNUT-17](figures/entity_tagger_laptop.png)
#
# ## The kinds of error
#
# Each kind of error has its own usual cure.
#
# | kind | what happened | what to try |
# |:--|:--|:--|
# | missed | a true entity was not found | label more texts, with more varied names |
# | spurious | the model found one where there is none | check whether the labeller overlooked it |
# | wrong type | the right words got another type | merge types that people also confuse |
# | wrong boundary | it overlaps a true one, but its edges differ | settle whether words such as "the" belong |

# %%
errors = entities.errors_in(test_rows, found)
print(entities.count_errors(errors))
entity_plots.errors(errors, test_texts, types)

# %% [markdown]
# ## Save it, and use it
#
# `finish` saves the model in `model/`. Beside it goes `decoding.py`, which has our windows and our decoding, and
# needs no trainbook.

# %%
test_table = pd.DataFrame({"text": test_texts, "spans": test_rows["spans"][:], "found": found})
run.finish(
    tagger,
    entities.WithDecoding(tokenizer),
    metrics=scores,
    baseline=baseline,
    predictions={"test": test_table.to_dict("records")},
    gain=gain,
    by_type=by_type.to_dict("records"),
    unseen_entities=unseen,
    errors=entities.count_errors(errors),
)

# %% [markdown]
# `find_entities` is that file's main function. An entity's *confidence* is the mean probability of its tokens'
# tags. Put your own text here.

# %%
new_text = "On Friday a glossy ibis and two storm petrels turned up near Lizard Point."
plots.table(pd.DataFrame(entities.find_entities(tagger, tokenizer, new_text)))

# %% [markdown]
# Transformers' ready-made `pipeline` loads the model too. It takes each token's favourite tag, with no rule about
# valid sequences or whole words. So where the model is unsure, it may return half a word or split an entity in
# two. It also cuts a long text short.

# %%
from typing import Any

from transformers import pipeline

if run.is_main:  # with several workers, only the first has written the model
    stock = pipeline("token-classification", model=run.model_dir, aggregation_strategy="simple", device="cpu")
    groups: Any = stock(new_text)
    print([(new_text[group["start"] : group["end"]], group["entity_group"]) for group in groups])
    del stock

# %% [markdown]
# ## Use your own data
#
# Write one text a line, in a file that ends in `.jsonl`. Exports from Prodigy, doccano and Label Studio work as
# they are, and so do *CoNLL* files, which have a word and its tag on each line. [The task's page](README.md) has
# the details. Mark *every* entity of your types in each text, since whatever is unmarked is taught as `O`. A
# hundred entities of each type is a fair start.
#
# ```json
# {"text": "A wren sang.", "spans": [{"start": 2, "end": 6, "type": "BIRD"}]}
# ```
#
# ```
# trainbook run entity_tagger -p data notes.jsonl -p output_dir runs/mine
# trainbook predict runs/mine new_notes.txt
# ```
#
# ## Exercises
#
# The figures are from one run of the default preset on one CPU. In an edit, replace the `-` code with the `+`
# code.
#
# **1. Take away the capitals.** Score the model on the test texts in lower case, and then in upper case. Which
# does more harm?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# for change in (str.lower, str.upper):
#     changed = entities.tag_texts(tagger, tokenizer, map(change, test_texts))
#     print(change.__name__, f"{entities.f1_of(test_rows, changed):.3f}")
# ```
#
# **Result.** F1 falls from 0.85 to 0.72 in lower case, and to 0.60 in upper case. Lower case only takes away a
# clue. Upper case also changes how the tokenizer cuts nearly every word. If your users type like that, put such
# texts among the training rows.
#
# </details>
#
# **2. Trade recall for precision.** Keep only the entities whose confidence is at least 0.5, 0.9 or 0.99. What
# happens to the two scores?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# for least in (0.5, 0.9, 0.99):
#     sure = [[each for each in own if each["confidence"] >= least] for own in found]
#     print(least, "{precision:.3f} {recall:.3f}".format(**entities.scores_of(test_rows, sure)))
# ```
#
# **Result.** At 0.5, precision is 0.83 and recall 0.93. At 0.99, precision is 0.87, and recall has fallen to
# 0.33. So here a high threshold buys little, since the model is often as sure of its mistakes as of its right
# answers.
#
# </details>
#
# **3. Train the head alone.** Freeze the whole encoder, and give the head a higher learning rate, since it now has
# to do all the work. How much does the encoder know about birds and places before any fine-tuning?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# -     tagger.get_input_embeddings().requires_grad_(False)
# +     tagger.base_model.requires_grad_(False)
# - head_learning_rate = None  #
# + head_learning_rate = 0.05  #
# ```
#
# **Result.** F1 is 0.78, against 0.85 with the whole model trained, and 0.55 for the dictionary. So the
# pretrained vectors already hold most of what the task needs.
#
# </details>
#
# ## Further reading
#
# - [Introduction to the CoNLL-2003 Shared Task](https://aclanthology.org/W03-0419/), Tjong Kim Sang and De
#   Meulder: the file format, and F1 on whole entities.
# - [Results of the WNUT2017 Shared Task](https://aclanthology.org/W17-4418/), Derczynski et al.: why new and rare
#   entities are hard.
# - [Constrained Decoding for Computationally Efficient NER Taggers](https://arxiv.org/abs/2010.04362), Lester et
#   al.: valid sequences, without learning the rules.
# - [RoBERTa](https://arxiv.org/abs/1907.11692), Liu et al.: how this lesson's encoder was made.
