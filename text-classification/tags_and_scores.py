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
# # Predict several tags, or a number, from a text
#
# **What you will build.** A model that gives a customer's message every tag that applies: it may be about delivery
# *and* price, or about neither. This is *multi-label classification*. Given numbers as labels, such as essays'
# grades, the same notebook learns to predict a number, which is *regression*.
#
# **What you should know first.** Python and a little NumPy. This lesson follows [`bert_yelp`](bert_yelp.ipynb),
# which gives each text exactly one class, and recaps what it needs from there. The [glossary](../docs/glossary.md)
# collects the terms.
#
# **What it costs.** The default run takes about a minute on a CPU, after downloading a small model. In the table,
# *macro F1* says how well the tags are found in texts kept out of training, from 0 to a perfect 1. The interval
# shows how far it might move on other such texts. The *baseline* is the same figure for the best simpler method.
#
# | preset | trains | on 2 CPU cores | test macro F1 (95% interval) | best baseline |
# |:--|:--|:--|:--|:--|
# | `sample`, default | 6-layer BERT on 400 model-written messages | 62 s, 1.3 GB | 0.85 (0.79 to 0.90) | 0.81 |
# | `laptop` | 12-layer BERT on 41,000 comments, 28 tags | 10 min, 1.9 GB | **0.53** (0.50 to 0.55) | 0.50 |
# | `full` | BERT-base on all 43,410 of them | needs a GPU | not measured here | |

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
# On a first run, leave these as they are. Later, edit them here or from a terminal: `trainbook run
# tags_and_scores -p data tickets.csv`. `None` leaves the choice to the preset, or to what is found in the data.
# Most of their terms will become clear as you go. The *Hub* is Hugging Face's public store of models and data
# sets.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a Hub id; a table, such as CSV, Excel or JSON; or a folder of train and test files
text_column = None  # None finds it; a list of two makes a task on pairs of texts
label_column = None  # the column of tags or of scores; None finds it
epochs = None  # a number, or auto for two to six by the rows and labels, but within token_budget
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it

# A first reading can skip the rest.
# Which columns and rows are used.
tag_columns = None  # in its place, the columns of 0 and 1, one for each tag; None finds them
join_columns = None  # columns to read as one text, such as ["subject", "body"]
group_column = None  # rows that agree in it, such as one customer's, stay in one split
time_column = None  # the latest rows by this column are the ones held out
max_train_examples = None  # a seeded subset of this size; all; or auto for as many rows as fit token_budget
max_eval_examples = None  # the same, for validation and for test

# The model and its training.
model = None  # a Hub id, a folder, or a finished run to take the encoder of; None chooses by the texts' language
seed = 0  # decides the splits, the order of the rows and dropout
batch_size = None  # texts per step, over all the workers together; auto is 32 for many short texts, or 16
learning_rate = None  # the peak rate of the encoder's top layer
head_learning_rate = None  # the peak rate of the output layer
max_steps = None  # replaces epochs; 0 scores the model that training would start from
save_steps = None  # steps between checkpoints
dropout = None  # None keeps the model's rates; 0 turns all of it off
max_length = None  # tokens kept of a text in training
token_budget = None  # tokens to train on over all the epochs, which sizes whatever is auto; or all
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

# What to do with the finished model.
predict = None  # a file or folder of texts without labels, to answer in predictions.csv
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data

# The reader asks for one of these when a file leaves it in doubt.
label_kind = None  # None tells it from the labels; otherwise tags or scores
tag_separator = None  # None finds it; otherwise what is between the tags in a cell, such as ; or space
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
encoding = None  # None detects it; otherwise a name such as cp1251
separator = None  # None finds it; otherwise what is between the fields, such as ; or tab
header = None  # None finds it; otherwise the number of the header's row, or False if there is none
missing_labels = None  # labels that mean "no label", such as [-1]
max_skipped_share = 0.05  # reading stops if more of the rows than this lack a text or a label

# %% [markdown]
# A *preset* is a ready-made set of these values. The folded cell has a column for each of the three.

# %% tags=["hide-input"]
# The presets: sample, laptop and full.
MINI_BERT, SMALL_BERT = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
SMALL_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
EMOTIONS = "google-research-datasets/go_emotions"
# fmt: off
PRESETS = {
    #                      sample             laptop      full
    "data":               ("sample:feedback", EMOTIONS,   EMOTIONS),
    "model":              (MINI_BERT,         SMALL_BERT, "google-bert/bert-base-cased"),
    "token_budget":       (750_000,           750_000,    "all"),
    "max_train_examples": ("auto",            "auto",     "all"),
    "max_eval_examples":  ("auto",            "auto",     "all"),
    "max_length":         (64,                192,        512),
    "batch_size":         (16,                "auto",     32),
    "epochs":             (3,                 "auto",     3),
    "learning_rate":      (5e-5,              1e-4,       5e-5),
    "head_learning_rate": (1e-3,              1e-3,       1e-4),
    "save_steps":         (100,               100,        2000),
}
# fmt: on

# %% [markdown]
# ## The data
#
# The `sample` messages are **model-written** and **model-labelled**: a large language model made them up, with
# their tags. Results on them show that the notebook works, and no more.

# %% tags=["hide-input"]
# Import the libraries, check the parameters and start the run.
import numpy as np
import pandas as pd
import torch

from trainbook import plots, texts
from trainbook.readers import read_tags_or_scores
from trainbook.run import Run
from trainbook.settings import at_least

allowed = {"max_length": at_least(4), "label_kind": ["tags", "scores"]}
run = Run.from_notebook("tags_and_scores", globals(), PRESETS, allowed)
settings = run.settings

# %%
configuration = settings.data_config or ("simplified" if settings.data == EMOTIONS else None)
dataset = run.read(read_tags_or_scores, config=configuration)
label_names, has_tags = dataset.label_names, dataset.kind == "tags"

first_rows = pd.DataFrame(dataset.splits["train"][:5])
if has_tags:  # show each tag's name in place of its number
    first_rows["label"] = [[label_names[tag] for tag in tags] for tags in first_rows["label"]]
plots.table(first_rows)

# %% [markdown]
# A sample message can have several tags, one, or none. The rows come in three *splits*: the model learns from
# *train*, we make our choices on *validation*, and *test* is kept for the final result. If any test rows are
# copies of training rows, they would flatter that result, so they are set apart. The sample has none.
#
# **This notebook has two paths**, one for tags and one for *scores*, our word for labels that are numbers. The
# data chooses between them, through `has_tags`, and the default run takes the tag path. From here on, **the first
# line of each cell names its path**. Cells marked "toy numbers" do not use your data, so every run shows both
# ideas.

# %%
# Both paths.
from trainbook.predicting.texts import check_texts

splits = dict(dataset.splits)
if len(dataset.test_copies):
    splits["copies"] = dataset.test_copies
held_out = [name for name in splits if name != "train"]
text_fields = [name for name in splits["train"].column_names if name != "label"]  # text, and text_pair if any
if settings.predict and run.is_main:  # a file that cannot be read should stop us before training
    check_texts(settings.predict, dataset.text_columns)
print("This run takes the path for", dataset.kind)

# %% [markdown]
# ### A baseline that reads nothing
#
# How well can we do without reading the texts? For tags, we can answer "no" to every tag. For scores, we can
# always predict the mean. First we gather the labels in `truth`. Tags become a *multi-hot* vector, which has a
# place for each tag and is true wherever the text has that tag.

# %%
# Both paths.
if has_tags:
    truth = {name: texts.as_indicators(rows["label"][:], len(label_names)) for name, rows in splits.items()}
    share_right = 1 - truth["validation"].mean()  # each split's truth is (texts, tags)
    print(f"Never giving a tag gets {share_right:.0%} of the yes-or-no decisions right.")
else:
    truth = {name: np.array(rows["label"][:]) for name, rows in splits.items()}
    distances = abs(truth["validation"] - truth["train"].mean())  # each split's truth is (texts,)
    print(f"Always predicting the mean is off by {distances.mean():.3g} on average.")

# %% [markdown]
# Most texts lack most tags, so a useless model gets most decisions right. We need a better measure than that
# share, the *accuracy*, before we try stronger baselines.
#
# ## One encoder, three heads
#
# As in `bert_yelp`, the model has two parts. The *encoder* is a network such as BERT that is *pretrained*: it has
# already learnt from a great deal of text. It cuts a text into *tokens*, which are words or pieces of words, and
# gives each a *vector* of a few hundred numbers. It is a stack of *layers*, in each of which every token's vector
# takes in information from the others. The mean of the final vectors is the text's *features*. The *head* is one
# more layer on top. Each of its outputs multiplies the features by *weights*, adds them up, and adds a constant
# called its *bias*. Training adjusts the weights, here and in the encoder, to lower the *loss*, a number that
# says how wrong the outputs are.
#
# ![One encoder feeds a head for one class, for tags or for a score](figures/tags_and_scores_heads.svg)
#
# The encoder is the same for all three tasks. What changes is the number of outputs, how we read them, and the
# loss. The next sections explain each box, first for tags and then for scores.
#
# ## The tag path
#
# ### A sigmoid for each tag
#
# The head gives each tag a *logit*: a number of any size, which is higher when the tag fits better. To pick one
# class, `bert_yelp` turns logits into probabilities with a *softmax*, which makes them add up to 1. A *sigmoid*
# turns each logit into a probability without looking at the others. It sends a logit of 0 to 0.5, large logits
# towards 1, and very negative ones towards 0.
#
# Here are both, on made-up logits for "It came late and cost a lot", and for "Please change my surname". `torch`
# is PyTorch, the library that runs the network, and a *tensor* is its kind of array.

# %%
# Tag path, toy numbers.
toy_tags = ["delivery", "price", "returns"]
toy_logits = torch.tensor([[3.0, 2.0, -3.0], [-4.0, -2.0, -5.0]])  # (texts, tags)

by_softmax = toy_logits.exp() / toy_logits.exp().sum(1, keepdim=True)  # divided by the whole row's sum
by_sigmoid = 1 / (1 + (-toy_logits).exp())  # each logit on its own
plots.heatmaps({"softmax": by_softmax, "sigmoid": by_sigmoid}, ["late and costly", "new surname"], toy_tags)

# %% [markdown]
# The softmax fails on both messages. In the first, `price` gets only 0.27, because it has to share with
# `delivery`. In the second, no tag applies, yet `price` gets 0.84, because the row must add up to 1. The sigmoids
# can say "both" and "none".
#
# ### Binary cross-entropy by hand
#
# Each tag is now a question with a yes or a no. The *target*, the answer that we want, is 1 or 0. The loss for
# such a question is *binary cross-entropy*: take the probability that the model gave to the right answer, and
# compute `-log` of it. That is 0 for a probability of 1, and grows without limit as the probability nears 0. The
# *cross-entropy* for one class is the same `-log`, taken once for a text, and here it is taken once for each tag.
#
# To see what a mistake costs, pretend that the first message's only tag is `delivery`.

# %%
# Tag path, toy numbers.
from torch.nn.functional import binary_cross_entropy_with_logits

toy_target = torch.tensor([1.0, 0.0, 0.0])  # (tags,)
p_yes = by_sigmoid[0]
p_right = torch.where(toy_target == 1, p_yes, 1 - p_yes)  # a "no" has the probability 1 - p_yes
tag_losses = -p_right.log()
plots.table(pd.DataFrame({"target": toy_target, "p_yes": p_yes, "p_right": p_right, "loss": tag_losses}, toy_tags))

by_pytorch = binary_cross_entropy_with_logits(toy_logits[0], toy_target, reduction="sum")
print(f"Summed by hand: {tag_losses.sum():.3f}. By PyTorch: {by_pytorch:.3f}.")

# %% [markdown]
# The two right answers cost almost nothing, and the confident mistake makes up nearly all of the loss. PyTorch's
# function takes the logits and applies the sigmoid itself, which avoids taking the log of a probability that has
# been rounded to 0.
#
# ### Precision, recall and F1
#
# To get an answer from a probability we need a *threshold*: a text is given the tag if its probability is at least
# that high. The obvious choice is 0.5. Three measures say how well a threshold works for one tag:
#
# - *Precision* is the share of the texts given the tag that really have it. False alarms lower it.
# - *Recall* is the share of the texts that really have the tag that were given it. Misses lower it.
# - *F1* is `2 * precision * recall / (precision + recall)`, which is high only if both are.
#
# None of them rewards a correct "no", so never giving a tag earns 0. Here are ten toy texts, with a common tag and
# a rare one.
#
# ![Ten texts placed by their probability of a common and of a rare tag](figures/tags_and_scores_threshold.svg)

# %%
# Tag path, toy numbers: the ten texts of the diagram.
p_common = np.array([0.95, 0.85, 0.75, 0.65, 0.42, 0.32, 0.58, 0.22, 0.12, 0.05])
has_common = np.array([1, 1, 1, 1, 1, 1, 0, 0, 0, 0], dtype=bool)
p_rare = np.array([0.01, 0.04, 0.07, 0.10, 0.13, 0.16, 0.01, 0.32, 0.25, 0.40])
has_rare = np.array([0, 0, 0, 0, 0, 0, 0, 0, 1, 1], dtype=bool)


def precision_recall_f1(given: np.ndarray, has_tag: np.ndarray) -> dict[str, float]:
    hits = (given & has_tag).sum()
    precision = hits / max(given.sum(), 1)  # counted as 0 if the tag is never given
    recall = hits / has_tag.sum()
    f1 = 2 * precision * recall / (precision + recall) if hits else 0.0
    return {"precision": precision, "recall": recall, "F1": f1}


toy_results = {
    "common tag, from 0.5": precision_recall_f1(p_common >= 0.5, has_common),
    "rare tag, from 0.5": precision_recall_f1(p_rare >= 0.5, has_rare),
    "rare tag, from 0.2": precision_recall_f1(p_rare >= 0.2, has_rare),
}
plots.table(pd.DataFrame(toy_results).T)

# %% [markdown]
# The common tag is given to five texts, and four of them have it, so its precision is 4/5. Six texts have it, so
# its recall is 4/6. The rare tag never reaches 0.5, and its F1 is 0. Yet its two texts are among the three
# highest, and a threshold of 0.2 finds both, at the cost of one false alarm.
#
# ### Macro and micro F1
#
# There are two ways to get one figure for all the tags. *Macro F1* is the mean of the tags' F1s, so a rare tag
# counts as much as a common one. *Micro F1* pools all the yes-or-no decisions and computes one F1, so common tags
# count for more.

# %%
# Tag path, toy numbers.
toy_truth = np.stack([has_common, has_rare], axis=1)  # (texts, tags)
toy_given = np.stack([p_common, p_rare], axis=1) >= 0.5

toy_macro = np.mean([precision_recall_f1(toy_given[:, tag], toy_truth[:, tag])["F1"] for tag in range(2)])
toy_micro = precision_recall_f1(toy_given.flatten(), toy_truth.flatten())["F1"]  # all 20 decisions together
by_trainbook = texts.tag_metrics(toy_given, toy_truth)
print(f"Macro F1 by hand: {toy_macro:.3f}. By trainbook: {by_trainbook['macro_f1']:.3f}.")
print(f"Micro F1 by hand: {toy_micro:.3f}. By trainbook: {by_trainbook['micro_f1']:.3f}.")

# %% [markdown]
# Missing the rare tag altogether halves macro F1, from 0.727 to 0.364, while micro F1 falls only to 0.615. We make
# our choices by macro F1, so that no tag can be ignored.
#
# ### Why 0.5 is a poor threshold for a rare tag
#
# If 2% of the messages have a tag, a clue that makes it ten times as probable still brings it only to 0.2. Unless
# the clues are decisive, even correct probabilities seldom reach 0.5.
#
# To see this, we simulate a model whose probabilities are exactly right: of the texts that it gives 0.2, one in
# five has the tag. Then we *tune* the threshold, by trying many candidates and keeping the one with the best F1.
# The candidates are logits, so that we can compare them directly with the head's outputs.

# %%
# Tag path.
from scipy.special import expit as sigmoid

CANDIDATES = np.linspace(-6, 3, 91)  # as logits: probabilities from 0.002 to 0.95


def best_candidate(f1: np.ndarray) -> float:
    """`f1` has an entry for each candidate. If several tie for the best, take their middle."""
    return np.median(CANDIDATES[f1 == f1.max()])


# %%
# Tag path, toy numbers.
generator = np.random.default_rng(0)
with plots.figure("Precision, recall and F1 by threshold, for a common and a rare tag", 2) as panels:
    for panel, typical_logit in zip(panels, (-0.5, -5.5), strict=True):
        simulated = generator.normal(typical_logit, 2, size=50_000)  # a logit for each text
        is_tagged = generator.random(50_000) < sigmoid(simulated)  # true as often as its probability says
        curves = pd.DataFrame([precision_recall_f1(simulated >= each, is_tagged) for each in CANDIDATES])
        best = sigmoid(best_candidate(curves["F1"].to_numpy()))

        panel.plot(sigmoid(CANDIDATES), curves, label=list(curves))
        panel.axvline(best, color=plots.GREY, zorder=0)
        title = f"A tag on {is_tagged.mean():.0%} of texts: best threshold {best:.2f}"
        panel.set(title=title, xlabel="threshold, as a probability", xlim=(0, 0.8), ylim=(0, 1))
    panels[0].legend(loc="lower right")

# %% [markdown]
# A higher threshold raises precision and lowers recall. For the common tag, F1 is nearly flat around its peak, so
# 0.5 does little harm. For the rare tag, the peak is far to the left, and 0.5 throws away much of the F1. So each
# tag needs a threshold of its own.
#
# ### Tuning each tag's threshold
#
# We tune on the validation rows, since the model is too sure of the rows that it trained on. But a rare tag might
# be on just three of those rows, and its best threshold may then be a fluke. So we also find the one threshold
# that is best for all the tags together, and pull each tag's own towards it. This is called *shrinkage*. We trust
# the shared threshold as much as 20 rows' worth of evidence. So if 5 rows have the tag, its own threshold gets a
# share of `5 / (5 + 20) = 0.2`, and if 180 do, it gets 0.9.

# %%
# Tag path.
PRIOR_ROWS = 20  # a tag with this many validation rows goes halfway from the shared threshold to its own


def choose_thresholds(logits: np.ndarray) -> np.ndarray:
    has_tag = truth["validation"]  # (texts, tags), as the logits are
    f1 = np.array([texts.f1_by_tag(logits >= each, has_tag) for each in CANDIDATES])  # (candidates, tags)
    shared = best_candidate(f1.sum(1))  # the best for all the tags together
    own = np.array([best_candidate(column) for column in f1.T])  # (tags,)
    rows_with_tag = has_tag.sum(0)  # (tags,)
    own_weight = rows_with_tag / (rows_with_tag + PRIOR_ROWS)
    return own_weight * own + (1 - own_weight) * shared


# %% [markdown]
# ## The score path
#
# ### Standardizing the target
#
# For a score, the head has one output, and no sigmoid or threshold follows it. The difficulty is the scale.
# Training moves each weight in small steps, whose size is set by the *learning rate*, and steps that suit grades
# from 1 to 5 are far too small for rents in the thousands.
#
# So we *standardize* the labels. We subtract their mean, and divide by their *standard deviation*, which is their
# typical distance from the mean. Here are the rents in five toy adverts.

# %%
# Score path, toy numbers.
rents = np.array([600.0, 1000.0, 1200.0, 1400.0, 1800.0])  # (texts,)
rent_targets = (rents - rents.mean()) / rents.std()
print(f"Mean {rents.mean():.0f}, standard deviation {rents.std():.0f}, targets {rent_targets}")

# %% [markdown]
# A target of 1.5 means "one and a half standard deviations above the mean". The targets have a mean of 0 and a
# standard deviation of 1 whatever the units were, so one learning rate suits any data.
#
# ### Squared error
#
# The loss is the *squared error*: the difference between output and target, squared. To report a prediction, we
# undo the standardizing.

# %%
# Score path, toy numbers.
rent_outputs = np.array([-1.0, -0.6, 0.2, 0.1, 0.5])  # what a head might give, (texts,)
squared_errors = (rent_outputs - rent_targets) ** 2
predicted_rents = rent_outputs * rents.std() + rents.mean()  # back in the data's own units

steps_by_text = {"rent": rents, "target": rent_targets, "output": rent_outputs, "loss": squared_errors}
plots.table(pd.DataFrame(steps_by_text | {"predicted rent": predicted_rents}))

# %% [markdown]
# The last advert is twice as far off as the first, and costs four times as much, so training works hardest on the
# largest errors. A model that always outputs 0 has a mean loss of exactly 1 on the training rows.
#
# ### Correlations
#
# A prediction is hardly ever exactly right, so we measure how close it comes, in three ways:
#
# - The *mean absolute error* is the average distance from the truth, in the data's own units.
# - *Pearson's correlation* says how closely predictions and truth follow a straight line. It is 1 for a perfect
#   rising line, 0 for no linear relation, and -1 for a falling line.
# - *Spearman's correlation* is Pearson's on the *ranks*, the places in sorted order. It is 1 whenever the texts
#   are put in the right order.

# %%
# Score path, toy numbers.
from scipy.stats import rankdata


def pearson(first: np.ndarray, second: np.ndarray) -> float:
    first = (first - first.mean()) / first.std()
    second = (second - second.mean()) / second.std()
    return (first * second).mean()  # high if the two are above their means together, and below together


def spearman(first: np.ndarray, second: np.ndarray) -> float:
    return pearson(rankdata(first), rankdata(second))


guesses = {
    "Our toy outputs": predicted_rents,
    "Always 500 too high": rents + 500,
    "In order, but not in line": np.array([900.0, 930.0, 960.0, 1000.0, 2300.0]),
}
with plots.figure("Three sets of predictions against the true rents", 3, (9, 3.4)) as panels:
    for panel, (title, guess) in zip(panels, guesses.items(), strict=True):
        panel.plot(rents, guess, "o", color=plots.BLUE)
        panel.plot(rents, rents, color=plots.GREY, zorder=0)  # where perfect predictions would lie
        correlations = f"Pearson {pearson(guess, rents):.2f}, Spearman {spearman(guess, rents):.2f}"
        title = f"{title}\n{correlations}\nmean absolute error {abs(guess - rents).mean():.0f}"
        panel.set(title=title, xlabel="true rent", ylabel="predicted rent", ylim=(500, 2400))

# %% [markdown]
# The grey lines mark perfect predictions. On the left, two adverts are in the wrong order, so Spearman's is not
# perfect. In the middle, both correlations are perfect although every prediction is 500 off, which only the mean
# absolute error shows. On the right, the order is right but the line is bent, which lowers Pearson's alone. We
# make our choices by Spearman's, which one extreme label cannot dominate, and report all three.
#
# ## Both paths, on the whole data set
#
# The paths differ in four places: the targets, the loss, the answers and the *metric*, the measure that we choose
# by. The next cells have an `if has_tags` for each, so that one model and one training run can serve both.
#
# ![The targets, loss, answers and metric of the tag path and of the score path](figures/tags_and_scores_paths.svg)
#
# First come the targets. A score's mean and standard deviation are taken from the training rows alone, so that
# nothing about the test rows reaches the model.

# %%
# Both paths.
if has_tags:
    label_mean, label_std = 0.0, 1.0  # which leaves the 0s and 1s as they are
else:
    label_mean, label_std = float(truth["train"].mean()), float(truth["train"].std())


def as_targets(labels: np.ndarray) -> np.ndarray:
    standardized = (labels - label_mean) / label_std
    return standardized.reshape(len(labels), -1).astype(np.float32)  # (texts, outputs)


targets = {name: as_targets(labels) for name, labels in truth.items()}
first_targets = pd.DataFrame(targets["train"][:5], columns=label_names).iloc[:, :10]
plots.table(first_targets)

# %% [markdown]
# These are the five rows from the start, with a column for each output, up to ten.
#
# Next is the loss. Training reads a *batch* of a few texts at each step. We return the **sum** of their losses,
# and `train` divides it by the number of targets in the batch.

# %%
# Both paths.
from transformers import PreTrainedModel

from trainbook.batches import Batch


def loss_of(outputs: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    if has_tags:
        return binary_cross_entropy_with_logits(outputs, target, reduction="sum")
    return ((outputs - target) ** 2).sum()


def summed_loss(predictor: PreTrainedModel, batch: Batch) -> torch.Tensor:
    inputs = {name: value for name, value in batch.items() if name != "labels"}
    outputs = predictor(**inputs).logits  # (texts, outputs); a score's output is called logits too
    return loss_of(outputs.float(), batch["labels"])


# %% [markdown]
# Last come the answers and the metric. `to_answers` also takes the model's outputs on the validation rows, on
# which it tunes the thresholds.


# %%
# Both paths.
def to_answers(outputs: np.ndarray, on_validation: np.ndarray) -> np.ndarray:
    if has_tags:
        return outputs >= choose_thresholds(on_validation)  # (texts, tags)
    return outputs[:, 0].astype(float) * label_std + label_mean  # (texts,), in the data's own units


metric_name, metric = ("macro_f1", texts.macro_f1) if has_tags else ("spearman", texts.spearman)


def validation_metric(outputs: np.ndarray) -> float:
    return metric(to_answers(outputs, outputs), truth["validation"])


def metric_and_loss(outputs: np.ndarray) -> dict[str, float]:
    loss = loss_of(torch.tensor(outputs), torch.tensor(targets["validation"])) / outputs.size
    return {metric_name: validation_metric(outputs), "loss": loss.item()}


# %% [markdown]
# ## Tokens and batches (optional)
#
# A first reading can run these cells without reading them. As in `bert_yelp`, they choose an encoder for the
# texts' language, and cut each text into *tokens*, the words and pieces of words that the encoder knows. Later
# cells use `tokens`, which has each split's tokens; `collate`, which makes a batch of some rows; and `batches`,
# which serves the training batches.
#
# A pair of texts, such as a question and an answer to be graded, goes in as one sequence, so that the encoder can
# compare them word by word.

# %%
# Both paths.
from trainbook.mapping import map_rows
from trainbook.pretrained import load_tokenizer

multilingual = "FacebookAI/xlm-roberta-base" if settings.preset == "full" else SMALL_MULTILINGUAL
may_switch = model is None and not (settings.predict and run.was_finished)  # a finished run has its model
encoder_name = texts.choose_encoder(splits["train"], settings.model, multilingual, may_switch=may_switch)
settings = run.settle(model=encoder_name)
tokenizer = load_tokenizer(settings.model)


def tokenize(rows: Batch, cut_to: int | None) -> Batch:
    cut = tokenizer(*(rows[field] for field in text_fields), truncation=True, max_length=cut_to)
    kept = {name: cut[name] for name in ["input_ids", "token_type_ids"][: len(text_fields)] if name in cut}
    return {**kept, "length": list(map(len, cut["input_ids"])), "label": rows["label"]}


limit = min(settings.max_length, tokenizer.model_max_length)
tokens = {}
for name, rows in splits.items():
    tokens[name] = map_rows(f"tokenizing {name}", rows, tokenize, cut_to=limit if name == "train" else None)
lengths = np.array(tokens["train"]["length"][:])
settings = run.settle(batch_size=texts.plan_batch_size(settings, lengths))

# %% [markdown]
# Where the encoder allows it, a batch's texts are *packed*: laid end to end, with no filler to make them equally
# long. So `input_ids` below is one row, with the tokens of all the batch's texts. `problem_type` is saved with
# the model, and tells whoever loads it whether to apply a sigmoid to the outputs.

# %%
# Both paths.
from trainbook.batches import Batches, Row
from trainbook.packing import can_pack, pack
from trainbook.pretrained import load_config

config = load_config(
    settings.model,
    dropout=settings.dropout,
    id2label=dict(enumerate(label_names)),
    label2id={name: index for index, name in enumerate(label_names)},
    problem_type="multi_label_classification" if has_tags else "regression",
)
packed = can_pack(config)


def inputs_of(rows: list[Row]) -> Batch:
    ids: Batch = {name: [row[name] for row in rows] for name in ("input_ids", "token_type_ids") if name in rows[0]}
    return pack(*ids.values()) if packed else dict(tokenizer.pad(ids, return_tensors="pt", verbose=False))


def collate(rows: list[Row]) -> Batch:
    given = [row["label"] for row in rows]
    labels = texts.as_indicators(given, len(label_names)) if has_tags else np.array(given)
    return inputs_of(rows) | {"labels": torch.tensor(as_targets(labels))}


batches = Batches(tokens["train"], collate, settings.batch_size, settings.seed, None if packed else lengths)
print({name: tuple(value.shape) for name, value in batches[0].items() if torch.is_tensor(value)})

# %% [markdown]
# `labels` has the targets, as (texts, outputs). `trainbook evaluate` and `trainbook predict` will prepare new
# texts with the same functions.


# %%
# Both paths.
def to_inputs(rows: Batch) -> Batch:
    return inputs_of(pd.DataFrame(tokenize(rows, cut_to=None)).to_dict("records"))


run.record_task(texts.TextTagger if has_tags else texts.TextScorer, to_inputs=to_inputs)

# %% [markdown]
# ## Stronger baselines
#
# ### Counting words
#
# *TF-IDF* describes a text by counts of its words and runs of characters, with more weight on the rare ones. We
# fit a weighted sum of those counts by *ridge regression*, which minimizes the squared error plus a *penalty* on
# large weights. The penalty limits *overfitting*, which is learning quirks of the training rows that do not hold
# elsewhere. For tags we make the outputs imitate logits, so that the same thresholds serve: a yes becomes 3, the
# logit of a probability of 0.95, and a no becomes -3.

# %%
# Both paths.
from sklearn.linear_model import Ridge

from trainbook.progress import say

fitting_rows = texts.baseline_rows(len(splits["train"]), settings.seed)  # all, up to 100,000
fitting_targets = targets["train"][fitting_rows]


def predict_with_tfidf() -> dict[str, np.ndarray]:
    say(f"Fitting TF-IDF on {len(fitting_rows):,} texts.")
    rows = splits | {"train": splits["train"].select(fitting_rows)}
    features = texts.tfidf_features(rows, len(label_names))  # for each split, (texts, words and runs)
    ridge_targets = 6 * fitting_targets - 3 if has_tags else fitting_targets

    def outputs_under(penalty: float) -> dict[str, np.ndarray]:
        fit = Ridge(penalty, solver="lsqr", tol=1e-3).fit(features["train"], ridge_targets)
        return {name: fit.predict(features[name]).reshape(-1, len(label_names)) for name in held_out}

    fits = map(outputs_under, (10, 3, 1, 0.3, 0.1))
    return texts.best_of(fits, lambda outputs: validation_metric(outputs["validation"]))


tfidf = run.compute_once(predict_with_tfidf)  # for each held-out split, (texts, outputs)

# %% [markdown]
# ### A linear probe
#
# A *linear probe* trains the head alone, while the encoder is *frozen*, which means that its weights do not
# change. Each text's features need computing only once, so this is quick. It too has a penalty on large weights,
# which validation chooses. `linear_probe` takes three steps:
#
# 1. It computes every text's features, shifted to lie around zero so that the same penalties suit any encoder.
# 2. It fits the head to the training rows' features, with our loss.
# 3. It writes the result into the model's head, and returns that head's weights for the next stage to start from.

# %%
# Both paths.
from transformers import AutoModelForSequenceClassification

from trainbook.packing import accept_packed
from trainbook.pretrained import load_model


def load_predictor() -> PreTrainedModel:
    torch.manual_seed(settings.seed)  # for any new weights
    predictor = load_model(AutoModelForSequenceClassification, settings.model, config)
    texts.add_mean_pooling(predictor)  # a text's features are the mean of its tokens' vectors
    if packed:
        accept_packed(predictor)
    return predictor


def choose_probe(features: dict[str, np.ndarray]) -> texts.Probe:
    probes = (
        texts.fit_probe(features["train"], fitting_targets, len(label_names), loss_of, penalty)
        for penalty in texts.PENALTIES
    )
    return texts.best_of(probes, lambda probe: validation_metric(probe(features["validation"])))


# %%
# Both paths.
import time


def linear_probe() -> dict[str, np.ndarray]:
    predictor = load_predictor().to(run.device)
    rows = tokens["train"].select(fitting_rows)
    texts.centre_features(predictor, rows, collate)  # subtracts the features' mean before the head
    say(f"Reading {len(rows):,} texts with the frozen encoder.")
    started = time.monotonic()
    features = {"train": texts.features_of(predictor, rows, collate, run.precision)}  # (texts, features)
    found = {"seconds_per_token": (time.monotonic() - started) / lengths[fitting_rows].sum()}
    features |= {name: texts.features_of(predictor, tokens[name], collate, run.precision) for name in held_out}

    probe = choose_probe(features)
    probe.write_into(texts.output_layer(predictor))
    return found | {name: probe(features[name]) for name in held_out} | texts.head_weights(predictor)


probe = run.fit_once(linear_probe)  # its outputs on each held-out split, and the head's weights
baselines = {"TF-IDF": tfidf, "frozen encoder": probe}

# %% [markdown]
# ### Pairs with scores (optional)
#
# A first reading can run this cell without reading it, since it does nothing unless each row is a pair of texts
# with a score. It encodes each text alone, and takes the cosine of the angle between the two vectors. This *cosine
# similarity* is near 1 for texts that mean the same. A fitted straight line turns it into a prediction.


# %%
# Score path, for pairs of texts only.
def cosine_baseline() -> dict[str, np.ndarray]:
    some = fitting_rows[:: max(len(fitting_rows) // 500, 1)]  # enough to fit a line
    pairs = splits | {"train": splits["train"].select(some)}
    cosines = {name: texts.cosine_similarities(run, rows) for name, rows in pairs.items()}
    line = Ridge(1e-6).fit(cosines["train"], targets["train"][some, 0])
    return {name: line.predict(cosines[name])[:, None] for name in held_out}


if len(text_fields) == 2 and not has_tags:
    baselines["cosine similarity"] = run.fit_once(cosine_baseline)

# %% [markdown]
# ### The baseline to beat
#
# We pick it on validation. For tags, each baseline gets tuned thresholds of its own, so that the comparison is
# fair.

# %%
# Both paths.
on_validation = {name: validation_metric(outputs["validation"]) for name, outputs in baselines.items()}
baseline_name = max(on_validation, key=lambda name: on_validation[name])
plots.table(pd.DataFrame({f"validation {metric_name}": on_validation}))

# %% [markdown]
# ## Training
#
# *Fine-tuning* trains the encoder as well as the head. At each *step*, PyTorch computes a batch's loss and its
# *gradient*, which says how the loss changes with each weight, and every weight moves a little the way that
# lowers it. We start from the probe's head. A random head would give every tag a probability near 0.5, and the
# first steps would be spent on learning that most tags are absent.
#
# The recipe is `bert_yelp`'s. The *word embeddings*, the encoder's table of a vector for each token, stay frozen,
# since a short run meets few of the tokens. PyTorch marks that by setting `requires_grad` to false.
#
# The lower layers, nearest to the tokens, get lower learning rates, to preserve what
# pretraining taught them. The rates rise over the first tenth of the steps, the *warm-up*, so that the first
# steps do no damage, and then fall to 0. *Weight decay* shrinks the weights slightly at each step, against
# overfitting. An *epoch* is one pass over the training rows.

# %%
# Both paths.
from trainbook.inference import predict_logits

LAYER_DECAY = 0.9  # each layer's learning rate, as a share of the rate of the layer above


def build_model() -> PreTrainedModel:
    predictor = load_predictor()
    texts.load_head(predictor, probe)
    for name, weight in predictor.named_parameters():
        if "word_embeddings" in name:
            weight.requires_grad = False
    return predictor


def learning_rate_of(parameter_name: str) -> float:
    if parameter_name.startswith("classifier"):  # the head
        return settings.head_learning_rate
    return settings.learning_rate * LAYER_DECAY ** texts.depth_of(parameter_name, config)


def outputs_on(split: str, predictor: PreTrainedModel) -> np.ndarray:
    return predict_logits(predictor, tokens[split], collate, settings.batch_size)  # (texts, outputs)


def validate(predictor: PreTrainedModel) -> dict[str, float]:
    return metric_and_loss(outputs_on("validation", predictor))


# %% [markdown]
# `train` runs the training loop, and keeps the weights that do best on validation. The probe is a candidate too,
# so you never get a model that validates worse than it.

# %%
# Both paths.
import copy

from trainbook.training import train

schedule = {"lr_scheduler_type": "linear", "warmup_steps": 0.1, "weight_decay": 0.01}
auto_epochs = texts.plan_epochs(settings, lengths, len(label_names))
texts.say_expected_time(settings, lengths, auto_epochs, probe["seconds_per_token"])

predictor = train(
    run,
    build_model,
    batches,
    summed_loss,
    validate=validate,
    validate_first=True,
    auto_epochs=auto_epochs,
    schedule=schedule,
    learning_rate_of=learning_rate_of,
)
trained_layer = copy.deepcopy(texts.output_layer(predictor)).requires_grad_(False)  # the head, as trained
thresholds = choose_thresholds(outputs_on("validation", predictor)) if has_tags else None

# %%
# Both paths.
plots.training_curves(run.log(), start=metric_and_loss(probe["validation"]))

# %% [markdown]
# The loss on the left should fall. The learning rate in the middle is the smallest one, at the very bottom of the
# encoder. On the right, step 0 is the probe, so any rise from there is what fine-tuning added. With 100
# validation rows, a move of 0.02 is noise, so the saved run shows no clear gain here. For tags, the figure is
# also optimistic, because the thresholds were tuned on the same rows.
#
# ## Build the thresholds, or the units, into the model
#
# Whoever loads the model will not have `to_answers`, so we write it into the head. For tags, `logit >= threshold`
# is the same as `logit - threshold >= 0`. We therefore subtract each tag's threshold from its bias, and every tag
# then applies from a logit of 0, which is a sigmoid of 0.5. For a score, we undo the standardizing in the weights
# and the bias.

# %%
# Both paths.
if not run.was_finished:  # a finished run's model has this step in it already
    weight, bias = trained_layer.weight.cpu(), trained_layer.bias.cpu()  # (outputs, features) and (outputs,)
    if has_tags:
        bias = bias - torch.tensor(thresholds)
        tuned = dict(zip(label_names, sigmoid(thresholds).round(4).tolist(), strict=True))  # as probabilities
        predictor.config.thresholds_moved_to_half = tuned  # for the record
        plots.table(pd.DataFrame({"threshold": tuned}).assign(share_of_texts=truth["train"].mean(0)).head(10))
    else:
        weight = weight * label_std
        bias = bias * label_std + label_mean
    texts.output_layer(predictor).load_state_dict({"weight": weight, "bias": bias})


def answers_on(split: str) -> np.ndarray:
    outputs = outputs_on(split, predictor)
    return outputs >= 0 if has_tags else outputs[:, 0]


# %% [markdown]
# For tags, the table has the tuned thresholds. In the saved run, the commonest tag's is near 0.5, and the others
# are lower, though shrinkage keeps them close together. None is as low as in our simulation, where the tag was
# both rarer and harder to recognize.
#
# ## The result on the test rows
#
# No weight or threshold was chosen on these rows. The `_low` and `_high` columns bound each metric's *95%
# interval*, the range in which it would probably lie on many more such rows. It comes from the *bootstrap*, which
# draws the test rows again at random many times, and sees how much the metric moves.

# %%
# Both paths.
from trainbook.intervals import interval

metrics_of = texts.tag_metrics if has_tags else texts.regression_metrics
answers = {"fine-tuned": answers_on("test")}
answers |= {name: to_answers(outputs["test"], outputs["validation"]) for name, outputs in baselines.items()}
test_metrics = {name: metrics_of(given, truth["test"]) for name, given in answers.items()}
plots.table(pd.DataFrame(test_metrics).T)

gain = interval(metric, answers["fine-tuned"], truth["test"], against=answers[baseline_name])
verdict = texts.verdict(gain, metric_name, baseline_name, dataset.unused_training_rows)

# %% [markdown]
# The last line compares the model with the baseline on the same rows. If the interval of that gain includes 0, the
# gain may be luck, as in the saved run: 120 test rows are too few to confirm a small difference.
#
# Real data is harder. Here is the `laptop` run on GoEmotions, whose Reddit comments were labelled by raters for
# Demszky et al. An emotion with telltale words, such as gratitude, is easy for both methods. The tags at the
# right have only a few test rows each, so their bars are mostly luck.
#
# ![Each emotion's F1 for the model and for TF-IDF](figures/tags_and_scores_laptop.png)
#
# Papers report on a whole test split, even where it has copies of training rows. If yours has any, the next cell
# shows that figure too.

# %%
# Both paths.
other_scores = {}
if "copies" in splits:
    all_answers = np.concatenate([answers["fine-tuned"], answers_on("copies")])
    other_scores["test_split_as_given"] = metrics_of(all_answers, np.concatenate([truth["test"], truth["copies"]]))
    plots.table(pd.DataFrame(other_scores).T)

# %% [markdown]
# ## Where it goes wrong
#
# For tags, the table has the weakest first. See how they fail: low precision means false alarms, and low recall
# means misses. The column *support* is the number of test rows that have the tag (the sample also has a tag of
# that name), and an F1 on a handful of rows is mostly luck. In the saved run, nearly all the gain over the probe
# is on one tag, `returns`.
#
# For scores, the cell plots predictions against the truth. Look for a cloud that is flatter than the diagonal: a
# model that is unsure keeps its squared error low by staying near the mean.

# %%
# Both paths.
compared = {name: answers[name] for name in ("fine-tuned", baseline_name)}
details = {}
if has_tags:
    by_tag = {name: texts.scores_by_label(given, truth["test"], label_names) for name, given in compared.items()}
    texts.plots.f1_by_tag(by_tag)
    plots.table(by_tag["fine-tuned"].head(10))
    details["by_tag"] = by_tag["fine-tuned"].to_dict("index")
else:
    texts.plots.predicted_against_true(compared, truth["test"])

# %% [markdown]
# The next cell shows the test rows with the most wrong tags, or with the largest error in their score. Read them
# to see whether the model or the label is at fault, since whoever labels a text can overlook a tag too.


# %%
# Both paths.
def readable(labels: np.ndarray) -> list:
    return [np.compress(row, label_names).tolist() for row in labels] if has_tags else labels.tolist()


labelled = pd.DataFrame({"label": readable(truth["test"]), "predicted": readable(answers["fine-tuned"])})
labelled = labelled.assign(**splits["test"].select_columns(text_fields)[:])
errors = abs(as_targets(answers["fine-tuned"]) - targets["test"]).sum(1)  # (texts,)
plots.table(labelled.iloc[np.argsort(-errors, kind="stable")[:5]])

# %% [markdown]
# ## Save it, reload it, use it
#
# `run.finish` writes the model, its results and its test predictions to the run's folder.

# %%
# Both paths.
keys = {"TF-IDF": "tfidf", "frozen encoder": "frozen_encoder", "cosine similarity": "cosine_similarity"}
run.finish(
    predictor,
    tokenizer,
    metrics=test_metrics["fine-tuned"],
    baseline=test_metrics[baseline_name],
    other_baselines={keys[name]: test_metrics[name] for name in baselines},
    baseline_validation=metric_and_loss(probe["validation"]),
    **verdict,
    **details,
    predictions={"test": labelled.to_dict("records")},
    other_scores=other_scores,
    label_kind=dataset.kind,
    text_columns=dataset.text_columns,
    label_column=dataset.label_column,
    data_report=dataset.report,
)

# %% [markdown]
# The saved model needs only the `transformers` library. With `top_k=None`, its `pipeline` returns every output,
# in a field that it calls `score` on either path. A text has each tag whose value there is 0.5 or more. Since we
# moved the bias, that value is no longer a probability: 0.5 means "just at this tag's threshold", and more means
# further past it. On the score path there is one value, the prediction in the data's own units.

# %%
# Both paths.
from transformers import pipeline

from trainbook.predicting.texts import predict_texts

new_text = "The pan is lovely, but it came a week late and costs less everywhere else."
if run.is_main:  # with several workers, only the first has written the model
    answer = pipeline("text-classification", model=run.model_dir, device="cpu", top_k=None)
    (outputs,) = answer([dict.fromkeys(text_fields, new_text)], truncation=True)
    plots.table(pd.DataFrame(outputs).head(10))
    if settings.predict:
        plots.table(predict_texts(run.output_dir, settings.predict))

# %% [markdown]
# In the saved run, three tags pass 0.5, one for each thing that the message mentions.
#
# ## Use your own data
#
# Tags may come as lists, as one text such as `delivery, price`, or as a column of 0 and 1 for each tag. A column
# of numbers is read as scores. The first command trains on tags, the second on pairs of texts with a score, and
# the third tags new texts. Giving `data` selects the `laptop` preset, unless you name another.
#
# ```
# trainbook run tags_and_scores -p data tickets.xlsx -p output_dir runs/tickets
# trainbook run tags_and_scores -p data pairs.csv -p text_column "[question, answer]" -p label_column grade
# trainbook predict runs/tickets inbox.csv --out tagged.csv
# ```
#
# ## Exercises
#
# The figures in the answers are on the validation rows, from one run of the default preset on one CPU. Yours may
# differ a little. In an edit, replace the `-` code with the `+` code.

# %% [markdown]
# **1. Use 0.5 for every tag** (tag path). Compare macro F1 with and without tuned thresholds, for the two
# baselines and the fine-tuned model. Which of the three loses the most?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# compared_logits = {name: outputs["validation"] for name, outputs in baselines.items()}
# compared_logits["fine-tuned"] = outputs_on("validation", predictor) + thresholds  # with the bias moved back
# for name, logits in compared_logits.items():
#     at_half = texts.macro_f1(logits >= 0, truth["validation"])
#     print(f"{name}: {at_half:.2f} at 0.5, {validation_metric(logits):.2f} tuned")
# ```
#
# **Result.** TF-IDF loses the most, falling from 0.66 to 0.39. The probe falls from 0.88 to 0.72, and the
# fine-tuned model from 0.89 to 0.83. A weaker model is less often sure of a tag, so it misses more at 0.5. The
# gaps are somewhat overstated, since these rows also tuned the thresholds.
#
# </details>

# %% [markdown]
# **2. Allow only one tag** (tag path). Give each text its highest tag and no other, as a model of one class would.
# What happens to precision and to recall, over all the tags together?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# logits = outputs_on("validation", predictor)
# ways = {"thresholds": logits >= 0, "highest only": logits == logits.max(1, keepdims=True)}
# pooled = {way: precision_recall_f1(given, truth["validation"]) for way, given in ways.items()}
# plots.table(pd.DataFrame(pooled).T)
# print("Texts with 0, 1, 2... tags:", np.bincount(truth["validation"].sum(1)))
# ```
#
# **Result.** Recall falls from 0.87 to 0.67, because 31 of the 100 texts have more than one tag. Precision falls
# too, from 0.92 to 0.84, because the 10 texts that have no tag are each given one.
#
# </details>

# %% [markdown]
# **3. Start from a random head** (tag path). Train without loading the probe's weights. Do three epochs make up
# for it?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - texts.load_head(predictor, probe)
# + # the head keeps its random weights
# ```
#
# **Result.** No. Macro F1 reaches only 0.54, against 0.89, and the validation loss in `run.log()` is 0.40,
# against 0.16. Three epochs are only 75 small steps here, too few to bring a random head to where the probe
# starts.
#
# </details>

# %% [markdown]
# **4. Predict a number** (score path). In the folded cell of presets, change the data to `sample:reviews`, whose
# labels are 1 to 5 stars. What will the mean prediction be for the reviews with 1 star, and for those with 5?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - "sample:feedback"
# + "sample:reviews"
# ```
#
# Then run this in a new cell at the end:
#
# ```python
# stars = pd.DataFrame({"true": truth["validation"], "predicted": answers_on("validation")})
# plots.table(stars.groupby("true", as_index=False).mean())
# ```
#
# **Result.** They are 1.5 and 4.3 stars, and Spearman's correlation is 0.79. Both ends are pulled towards the
# middle: a review that could have 4 or 5 stars costs the least squared error if the prediction lies between them.
#
# </details>

# %% [markdown]
# ## Further reading
#
# - [Thresholding Classifiers to Maximize F1 Score](https://arxiv.org/abs/1402.1892), Lipton et al., 2014. If the
#   probabilities are right, the best threshold is half of the best F1. Our simulation comes close to that.
# - [GoEmotions: A Dataset of Fine-Grained Emotions](https://arxiv.org/abs/2005.00547), Demszky et al., 2020. The
#   `laptop` preset's data, how it was labelled, and a BERT model to compare with.
# - [Focal Loss for Dense Object Detection](https://arxiv.org/abs/1708.02002), Lin et al., 2017. A variant of
#   binary cross-entropy for when nearly every answer is an easy "no".
# - [SemEval-2017 Task 1: Semantic Textual Similarity](https://aclanthology.org/S17-2001/), Cer et al., 2017. The
#   standard task of predicting a score for a pair of sentences.
# - [Sentence-BERT](https://arxiv.org/abs/1908.10084), Reimers and Gurevych, 2019. How an encoder is trained so
#   that the cosine of two texts' vectors measures their similarity.
