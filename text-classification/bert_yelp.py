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
# # Fine-tune BERT to rate reviews
#
# **What you will build.** A model that reads a review and predicts its 1 to 5 stars. You start from BERT, a
# *neural network*: a function with millions of adjustable numbers, its *weights*. It is *pretrained*, which means
# that those have already been adjusted on a great deal of text. You will see how it turns a review into numbers,
# and then *fine-tune* it, which means training it a little more on your own task.
#
# **What you should know first.** Python is enough. Terms are defined as they come, and again in the
# [glossary](../docs/glossary.md). For depth,
# [`cnn_fashion_mnist`](../image-classification/cnn_fashion_mnist.ipynb) teaches the training loop, and
# [`word_lm`](../language-modeling/word_lm.ipynb) what is inside a model like BERT.
#
# **What it costs.** About a minute by default, and one download of a small model. In the table, *accuracy* is the
# share of unseen reviews that get exactly the right stars, and its interval shows how uncertain that figure is. A
# *baseline* is a cheaper method that the model should beat. The `laptop` figures are for an older release of
# Yelp's reviews than the one that you will download.
#
# | preset | trains | on 2 CPU cores | test accuracy (95% interval) | best baseline |
# |:--|:--|:--|:--|:--|
# | `sample`, default | 6-layer BERT on 400 model-written reviews | 68 s, 1.5 GB | 0.89 (0.82 to 0.93) | 0.90 |
# | `laptop` | 12-layer BERT on 6,085 real reviews | 9 min, 3.4 GB | **0.62** (0.59 to 0.65) | 0.59 |
# | `full` | BERT-base on Yelp's 650,000 reviews | needs a GPU | not measured here; published: 0.706 | |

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
# You need change nothing for a first run, and most of their terms will become clear as you go. The *Hub* is
# Hugging Face's public store of models and data sets. Later, edit them here, or from a terminal: `trainbook run
# bert_yelp -p preset laptop`. `None` means the preset's value.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a Hub id; a table, such as CSV, Excel or JSON; or a folder of train and test files, or of classes
model = None  # an id on the Hugging Face Hub, a folder, or a finished run; None chooses by the texts' language
epochs = None  # passes over the training rows; auto is two to six by the rows and labels, but within token_budget
learning_rate = None  # how far a step moves the weights: the peak rate of the encoder's top layer
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it

# A first reading can skip the rest.
# Which columns and rows to use.
text_column = None  # None finds it; a list of two makes a task on pairs of texts
join_columns = None  # columns to read as one text, such as ["subject", "body"]
label_column = None  # None finds it
group_column = None  # rows that agree in it, such as one customer's, stay in one split
time_column = None  # the latest rows by this column are the ones held out
max_train_examples = None  # a seeded subset of this size; all; or auto for as many rows as fit token_budget
max_eval_examples = None  # the same, for validation and for test

# How to train.
seed = 0  # decides the splits, the order of the rows, the new weights and dropout
batch_size = None  # texts per step, over all the workers together; auto is 32 for many short texts, or 16
head_learning_rate = None  # the peak rate of the output layer
max_steps = None  # replaces epochs; 0 scores the model that training would start from
save_steps = None  # steps between checkpoints
dropout = None  # None keeps the model's rates; 0 turns all of it off
max_length = None  # tokens kept of a text in training
keep_ending = None  # True keeps a longer text's opening and its ending; False keeps its opening alone
class_weights = None  # True gives each class an equal say in the loss, however rare
token_budget = None  # tokens to train on over all the epochs, which sizes whatever is auto; or all

# What to report.
predict = None  # a file or folder of texts without labels, to label in predictions.csv
target_accuracy = None  # of the answers that are accepted without review
extra_metrics = None  # evaluate ids or script paths, such as ["matthews_correlation"]
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data

# The reader asks for one of these when a file leaves it in doubt.
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
encoding = None  # None detects it; otherwise a name such as cp1251
separator = None  # None finds it; otherwise what is between the fields, such as ; or tab
header = None  # None finds it; otherwise the number of the header's row, or False if there is none
missing_labels = None  # labels that mean "no label", such as [-1]
labels_are_classes = False  # True takes each label for a class, though it looks like a score, a list of tags or -1
max_skipped_share = 0.05  # reading stops if more of the rows than this lack a text or a label

# Anything else that the stock Trainer takes.
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

# %% [markdown]
# A *preset* is a set of values that go well together. The small ones use a narrow BERT and cut long texts short,
# to suit a CPU.

# %% tags=["hide-input"]
# The presets: each is a column of this table.
MINI_BERT, SMALL_BERT = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
SMALL_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
YELP = "Yelp/yelp_review_full"
# fmt: off
PRESETS = {
    #                      sample            laptop      full
    "data":               ("sample:reviews", YELP,       YELP),
    "model":              (MINI_BERT,        SMALL_BERT, "google-bert/bert-base-cased"),
    "token_budget":       (750_000,          750_000,    "all"),
    "max_train_examples": ("auto",           "auto",     "all"),
    "max_eval_examples":  ("auto",           "auto",     "all"),
    "max_length":         (64,               192,        512),
    "keep_ending":        (True,             True,       True),
    "class_weights":      (False,            False,      False),
    "target_accuracy":    (0.95,             0.95,       0.95),
    "batch_size":         (16,               "auto",     32),
    "epochs":             (3,                "auto",     3),
    "learning_rate":      (3e-4,             1e-4,       5e-5),
    "head_learning_rate": (1e-3,             1e-3,       1e-4),
    "save_steps":         (100,              100,        2000),
}
# fmt: on

# %% [markdown]
# ## The data
#
# We start a *run*, which checks the parameters and opens a folder for the results, and read the reviews.

# %% tags=["hide-input"]
# Import the libraries.
import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

from trainbook import plots, texts
from trainbook.batches import Batch
from trainbook.progress import say
from trainbook.readers import read_labelled_texts
from trainbook.run import Run
from trainbook.settings import at_least, between

# %%
allowed = {"max_length": at_least(4), "target_accuracy": between(0.0, 1.0)}
run = Run.from_notebook("bert_yelp", globals(), PRESETS, allowed)
settings = run.settings

# %%
reviews = run.read(read_labelled_texts)
label_names, training_rows = reviews.label_names, reviews.splits["train"]
text_fields = [name for name in training_rows.column_names if name != "label"]  # text, and text_pair if any

classes, first_rows, counts = np.unique(training_rows["label"][:], return_index=True, return_counts=True)
examples = {"training rows": counts, **training_rows.select_columns(text_fields)[first_rows]}
plots.table(pd.DataFrame(examples, index=[label_names[index] for index in classes]).head(20))

# %% [markdown]
# That is one text from each *class*, or possible answer. A row's right class is its *label*. Could you tell 2
# stars from 3 every time? No model will either. The `sample` reviews and their stars are **model-written**: a
# large language model made them up, about no real business. They are plainer than real reviews, so their score
# shows that the notebook works, and no more.
#
# The rows are divided into three *splits*. The model learns from `train`. We make every choice, such as when to
# stop, on `validation`. We score `test` once, at the end, because rows that have guided a choice give a score that
# is too good.
#
# Run the folded cell and read on. It gathers the `splits` and their `labels`, and checks the data before any slow
# work. An optional section explains it later.

# %% tags=["hide-input"]
# Collect the splits and their labels, and check that the model can read their language.
from trainbook.mapping import map_rows
from trainbook.predicting.texts import check_texts


def restore_line_breaks(rows: Batch) -> Batch:
    """Yelp spells a line break as a backslash and an n, which would stick to the next word."""
    return {"text": [text.replace("\\n", "\n") for text in rows["text"]], "label": rows["label"]}


splits = dict(reviews.splits)
if len(reviews.test_copies):
    splits["copies"] = reviews.test_copies
if settings.predict and run.is_main:
    check_texts(settings.predict, reviews.text_columns)
if settings.data == YELP:
    splits = {name: map_rows("tidying", rows, restore_line_breaks) for name, rows in splits.items()}
labels = {name: np.array(split["label"][:]) for name, split in splits.items()}

multilingual = "FacebookAI/xlm-roberta-base" if settings.preset == "full" else SMALL_MULTILINGUAL
may_switch = model is None and not (settings.predict and run.was_finished)  # a finished run has its model
encoder_name = texts.choose_encoder(splits["train"], settings.model, multilingual, may_switch=may_switch)
settings = run.settle(model=encoder_name)

# %% [markdown]
# ## A baseline: counting words
#
# A score means little until you know what is easy. We will compare models by their accuracy on validation.

# %%
from sklearn.metrics import recall_score

from trainbook.metrics import ClassificationMetrics


def validation_score(predicted: np.ndarray) -> float:
    truth = labels["validation"]
    if settings.class_weights:  # plain accuracy would favour a model that neglects the rare classes
        return recall_score(truth, predicted, labels=np.unique(truth), average="macro")
    return np.mean(predicted == truth)


score = ClassificationMetrics(label_names, settings.extra_metrics)  # a fuller report, for the test rows
majority = classes[counts.argmax()]  # the commonest class
majority_score = validation_score(np.full_like(labels["validation"], majority))
say(f"On validation, always answering {label_names[majority]!r} scores {majority_score:.3f}.")

# %% [markdown]
# *TF-IDF* describes a text by counting its words, and makes rare words such as "filthy" count for more than
# common ones such as "the". Ours also counts pairs of words and short runs of characters. A *linear model* then
# learns how much each count speaks for each class. `C` says how closely it may fit the training rows, and we try
# several.

# %%
from sklearn.svm import LinearSVC

held_out = ["validation", "test"]  # the splits that no model trains on
fitting_rows = texts.baseline_rows(len(splits["train"]), settings.seed)  # all, up to 100,000
fitting_labels = labels["train"][fitting_rows]


def predict_with_tfidf() -> dict[str, np.ndarray]:
    say(f"Fitting TF-IDF on {len(fitting_rows):,} texts.")
    rows = {"train": splits["train"].select(fitting_rows)} | {name: splits[name] for name in held_out}
    features = texts.tfidf_features(rows, len(label_names))  # for each split, (texts, words and runs)
    weighting = "balanced" if settings.class_weights else None
    candidates = (LinearSVC(C=c, class_weight=weighting, tol=0.01, random_state=0) for c in (0.03, 0.1, 0.3, 1, 3))
    fits = (candidate.fit(features["train"], fitting_labels) for candidate in candidates)
    best = texts.best_of(fits, lambda fit: validation_score(fit.predict(features["validation"])))
    return {name: best.predict(features[name]) for name in held_out}


tfidf = run.compute_once(predict_with_tfidf)  # with several workers, one fits it for all of them
say(f"TF-IDF scores {validation_score(tfidf['validation']):.3f}.")

# %% [markdown]
# Counting is often hard to beat. But to TF-IDF, "tasty" and "delicious" are unrelated words, and it must learn
# each of them from your labels. A pretrained model knows already that they are alike.
#
# ## What a pretrained encoder gives
#
# BERT is an *encoder*: it reads a text and describes it in numbers. It was pretrained to fill in hidden words, a
# task that needs no labels (see [`bert_pretraining`](../language-modeling/bert_pretraining.ipynb)). The default
# model was also trained to give related sentences similar numbers. We will follow one review along this path.
#
# ![A review becomes tokens, a vector for each token, one mean vector, and then logits](figures/bert_yelp_path.svg)
#
# ### From text to tokens
#
# A *tokenizer* cuts the text into *tokens*, which are whole words if they are common and pieces of words if not.
# It then replaces each token by its *id*, its place in a fixed list.

# %%
from trainbook.pretrained import load_config, load_model, load_tokenizer

tokenizer = load_tokenizer(settings.model)
review = "Superb gnocchi!"
review_ids = tokenizer(review)["input_ids"]
review_tokens = tokenizer.convert_ids_to_tokens(review_ids)
print(review_tokens)
print(review_ids)

# %% [markdown]
# In BERT's tokens, `##` marks a piece that continues a word, and `[CLS]` and `[SEP]` mark the start and the end.
#
# ### From tokens to vectors
#
# The encoder looks up each id in a table of *embeddings*, which has a *vector*, a list of numbers, for every
# token. The vectors then pass through several *layers*, each of which uses its own weights to compute new vectors
# from the old. In each, a step called *attention* lets every token take in information from the others, so that
# "cold" ends with one vector in "cold soup" and another in "cold beer".
#
# PyTorch holds the numbers in *tensors*, or arrays. The comments give their *shapes*, in which `width` is how many
# numbers a vector has.

# %%
from transformers import AutoModel, PreTrainedModel


def load_encoder(source: str) -> PreTrainedModel:
    loaded = load_model(AutoModel, source, load_config(source))
    return loaded.get_encoder() if loaded.config.is_encoder_decoder else loaded  # BERT is all encoder


@torch.no_grad()  # we are only reading, so PyTorch need keep no record for training
def token_vectors_of(text: str, encoder: PreTrainedModel) -> torch.Tensor:
    ids = torch.tensor([tokenizer(text)["input_ids"]])  # (1 text, tokens)
    output = encoder(input_ids=ids).last_hidden_state  # (1 text, tokens, width), from the last layer
    return output[0]  # (tokens, width)


token_vectors = token_vectors_of(review, load_encoder(settings.model))
print(f"{len(review_ids)} tokens became a tensor of shape {tuple(token_vectors.shape)}.")

# %% [markdown]
# ### From many vectors to one
#
# A longer review gives more vectors, but the next step needs an input of the same size from every review. So we
# take the mean over the tokens, which is called *mean pooling*. The numbers of that one vector are the review's
# *features*.

# %%
review_vector = token_vectors.mean(dim=0)  # (tokens, width) becomes (width,)
print(f"Their mean has shape {tuple(review_vector.shape)}.")

shown = torch.vstack([token_vectors, review_vector])[:, :12]
places = [str(place) for place in range(shown.shape[1])]
plots.heatmaps({"The start of each vector": shown}, [*review_tokens, "MEAN"], places, "place in the vector")

# %% [markdown]
# Each number in the bottom row is the mean of the column above it. No single number has a meaning that you could
# name. What matters is how one review's vector compares with another's.
#
# ### Like reviews have like vectors
#
# Think of each vector as an arrow. The *cosine similarity* of two is 1 if they point the same way, and 0 if they
# are at right angles. Here it is for every pair of six very short reviews.

# %%
about_food = ["Delicious pasta!", "A tasty dinner.", "Disgusting pasta!"]
about_cars = ["They fixed my car.", "Great auto repair.", "They broke my car."]
phrases = about_food + about_cars


def phrase_vectors_of(encoder: PreTrainedModel) -> torch.Tensor:
    return torch.stack([token_vectors_of(phrase, encoder).mean(dim=0) for phrase in phrases])  # (6, width)


def similarities_of(vectors: torch.Tensor) -> torch.Tensor:
    directions = vectors / vectors.norm(dim=1, keepdim=True)  # (6, width), each an arrow of length 1
    return directions @ directions.T  # (6, 6): multiply two rows place by place, and add up


phrase_vectors = phrase_vectors_of(load_encoder(settings.model))
plots.heatmaps({"Cosine similarity": similarities_of(phrase_vectors)}, phrases, phrases)

# %% [markdown]
# In the saved run, the reviews of food form one dark block and those of cars another. "Delicious pasta!" is close
# to "A tasty dinner.", with which it shares no word. But it is closer still to "Disgusting pasta!". These vectors
# say more about the topic than about the writer's opinion, and stars depend on the opinion.
#
# ## From a linear probe to fine-tuning
#
# To turn features into an answer we add a *head*, a single *linear layer*. For each class, it multiplies every
# feature by a weight, adds up the results, and adds one more weight, the *bias*. That sum is the class's *logit*,
# a raw score. *Softmax* turns the logits into probabilities that add up to 1.
#
# Training needs a *loss*, one number that says how wrong the model is. Ours is *cross-entropy*, minus the
# logarithm of the probability given to the right class: 0.11 for a probability of 0.9, and 2.30 for 0.1. The
# *gradient* says how the loss would change with each weight. Each *step* of training moves the weights a little
# the way that lowers the loss, by an amount that the *learning rate* sets. The rule for that move is the
# *optimizer*.
#
# The cheapest method trains the head alone and leaves the encoder *frozen*, or unchanged. That is a *linear
# probe*. Here is one that learns to tell the good from the bad among our six reviews.

# %%
from torch.nn.functional import cross_entropy

is_good = torch.tensor([1, 1, 0, 1, 1, 0])  # the labels: class 0 is bad, and class 1 is good
centred = phrase_vectors - phrase_vectors.mean(dim=0)  # (6, width), less what all six have in common
torch.manual_seed(0)
toy_head = torch.nn.Linear(centred.shape[1], 2)  # it starts with random weights

probability_of_good = {}
for step in range(101):
    toy_logits = toy_head(centred)  # (6, width) becomes (6, 2 classes)
    if step in (0, 10, 100):
        probability_of_good[f"after {step} steps"] = toy_logits.softmax(dim=1)[:, 1].tolist()
    toy_loss = cross_entropy(toy_logits, is_good)
    toy_head.zero_grad()  # forget the last step's gradient
    toy_loss.backward()  # compute the gradient
    with torch.no_grad():
        for weights in toy_head.parameters():  # the head's alone
            assert weights.grad is not None  # backward has left the gradient there
            weights.sub_(0.05 * weights.grad)  # the simplest optimizer: subtract 0.05 times the gradient

plots.table(pd.DataFrame({"label": is_good.tolist(), **probability_of_good}, index=phrases))

# %% [markdown]
# Each review's probability of being good moves towards its label. The encoder is not in the loop at all: it read
# each review once, which is why a probe is fast. But a probe can use only what the features already hold.
#
# *Fine-tuning* is the same loop with two changes. The encoder computes the features afresh at each step, and the
# weights inside its layers are moved too. So the features themselves change to suit the task.
#
# ![A probe trains the head alone, and fine-tuning also trains the encoder's layers](figures/bert_yelp_stages.svg)
#
# We will do one and then the other. Under a random head, the first gradients are mostly noise, which disturbs what
# the encoder knows. Starting from the probe avoids that, and gives us a second baseline. You have seen the whole
# method; what follows applies it to all the reviews.
#
# ## Preparing all the reviews (optional)
#
# A first reading can run these cells without reading them, and go on at "Stage 1".
#
# ### Languages and copies
#
# An English tokenizer turns most of a Chinese sentence into `[UNK]`, for "unknown". So in the folded cell above,
# `choose_encoder` tried the tokenizer on your rows, and took a multilingual encoder if that fitted better. If you
# named a `model` that cannot read them, it stopped.
#
# Splits that your data lacks were cut from `train`. Test rows that are *copies* of training rows, or that an
# earlier run given as `model` has trained on, were set apart, since they would test only memory.
#
# ### Cutting long texts
#
# Training time grows with the number of tokens, so we cut training texts to `max_length`. Reviewers tend to open
# and close with a verdict, so we keep both ends. Validation and test texts are read as the saved model will read
# them: from the start, up to the model's own limit.


# %%
def keep_both_ends(ids: list[int], limit: int) -> list[int]:
    if len(ids) <= limit:
        return ids
    opening = max(limit // 3, 1)
    ending = limit - opening
    return ids[:opening] + ids[-ending:]


print("Twenty tokens, cut to nine:", keep_both_ends(list(range(20)), 9))

# %% [markdown]
# A pair of texts, such as a claim and its evidence, goes in as one sequence. `token_type_ids` tells BERT which
# text each token is from, and a cut shortens the longer of the two.


# %%
def tokenize(rows: Batch, cut_to: int | None, keep_ending: bool) -> Batch:
    columns = [rows[field] for field in text_fields]
    is_pair = len(text_fields) == 2
    whole = tokenizer(*columns, verbose=False)["input_ids"]
    if cut_to and keep_ending and not is_pair:
        kept = {"input_ids": [keep_both_ends(ids, cut_to) for ids in whole]}
    else:
        cut = tokenizer(*columns, truncation=True, max_length=cut_to)
        wanted = ["input_ids", "token_type_ids"] if is_pair else ["input_ids"]
        kept = {name: cut[name] for name in wanted if name in cut}
    sizes = {"length": list(map(len, kept["input_ids"])), "uncut_length": list(map(len, whole))}
    return {**kept, **sizes, "label": rows["label"]}


limit = min(settings.max_length, tokenizer.model_max_length)
tokens = {}
for name, rows in splits.items():
    cut_to = limit if name == "train" else None
    tokens[name] = map_rows(f"tokenizing {name}", rows, tokenize, cut_to=cut_to, keep_ending=settings.keep_ending)
lengths, uncut_lengths = (np.array(tokens["train"][column][:]) for column in ("length", "uncut_length"))
say(f"{np.mean(uncut_lengths > limit):.1%} of the training texts are cut to max_length, {limit} tokens.")
settings = run.settle(batch_size=texts.plan_batch_size(settings, lengths))

# %% [markdown]
# ### Packing instead of padding
#
# Each step trains on a *batch* of several texts. A batch is usually a rectangle, so short texts are filled up with
# *padding* tokens, which cost as much arithmetic as words. *Packing* lays the texts end to end in one row instead.
#
# ![Three texts as a padded rectangle, and as one packed row with their lengths](figures/bert_yelp_packing.svg)

# %%
import math

shuffled_lengths = np.random.default_rng(0).permutation(lengths)
in_batches = np.array_split(shuffled_lengths, math.ceil(len(lengths) / settings.batch_size))
computed = {
    "pad to 512": 512 * len(lengths),
    "pad to the batch's longest": sum(batch.max() * len(batch) for batch in in_batches),
    "pack end to end": lengths.sum(),
}
plots.lengths_and_padding(uncut_lengths, limit, computed, real=lengths.sum())

# %% [markdown]
# The grey bars are wasted work. Packing works for BERT, RoBERTa and DistilBERT. Any other encoder gets padded
# batches, of texts of similar length.

# %%
from trainbook.packing import accept_packed, can_pack, pack

config = load_config(
    settings.model,
    dropout=settings.dropout,
    id2label=dict(enumerate(label_names)),  # so that the saved model answers in the data's own labels
    label2id={name: index for index, name in enumerate(label_names)},
    problem_type="single_label_classification",
)
packed = can_pack(config)
say(f"{config.model_type} takes the {'padding-free' if packed else 'length-grouped padded'} path.")


# %% [markdown]
# `collate` turns a step's rows into the model's inputs. Here is the first batch: one row of tokens, and the
# lengths that say where each text ends.


# %%
from trainbook.batches import Batches, Row


def collate(rows: list[Row]) -> Batch:
    ids: Batch = {name: [row[name] for row in rows] for name in ("input_ids", "token_type_ids") if name in rows[0]}
    inputs = pack(*ids.values()) if packed else tokenizer.pad(ids, return_tensors="pt", verbose=False)
    return {**inputs, "labels": torch.tensor([row["label"] for row in rows])}


batches = Batches(tokens["train"], collate, settings.batch_size, settings.seed, None if packed else lengths)
print({name: tuple(value.shape) if torch.is_tensor(value) else value for name, value in batches[0].items()})

# %% [markdown]
# `record_task` saves the next function with the run, so that `trainbook predict` and `trainbook evaluate` prepare
# new texts just as the test rows are prepared here.


# %%
from trainbook.predicting.texts import TextClassifier


def to_inputs(rows: Batch) -> Batch:
    columns = tokenize(rows, cut_to=None, keep_ending=False)
    return collate(pd.DataFrame(columns).to_dict("records"))


run.record_task(TextClassifier, to_inputs=to_inputs)

# %% [markdown]
# ### The encoder and its head as one model
#
# The `transformers` library joins the two, but its head reads only the first token's vector. To get mean pooling,
# `add_mean_pooling` appends one more BERT layer, whose attention takes equally from every token, so that each
# token's vector becomes the mean of them all. So the saved model needs no code of ours. `accept_packed` keeps
# attention from crossing between packed texts, and numbers each text's tokens from 0, which is how BERT knows
# their order.
#
# If `model` is a classifier that knows most of your classes by name, it keeps its own head and pooling. The probe
# is then only a baseline.

# %%
from transformers import AutoModelForSequenceClassification

from trainbook.pretrained import knows_classes

keeps_head = knows_classes(settings.model, label_names)


def load_classifier() -> PreTrainedModel:
    torch.manual_seed(settings.seed)  # for any new weights
    classifier = load_model(AutoModelForSequenceClassification, settings.model, config)
    if not keeps_head:
        texts.add_mean_pooling(classifier)
    if packed:
        accept_packed(classifier)
    return classifier


# %% [markdown]
# A speed-up that changes the answer is a bug, so check: two texts packed together must give the logits that
# they give when padded.

# %%
untrained, pair = load_classifier(), tokenizer(["Lovely.", "Cold soup, and we waited an hour for it."])
if packed:
    with torch.no_grad():
        when_packed = untrained(**pack(pair["input_ids"])).logits
        when_padded = untrained(**tokenizer.pad(pair, return_tensors="pt")).logits
    print(f"Largest difference between packed and padded logits: {(when_packed - when_padded).abs().max():.0e}")
del untrained

# %% [markdown]
# ### A check on the labels
#
# A probe is cheap enough to fit several times. This function predicts each training row with a probe that was
# fitted to other rows. We will use those *out-of-fold* predictions to look for wrong labels. Stage 1 calls it,
# and explains its `loss_of` and `penalty`.


# %%
def check_labels(features: np.ndarray, penalty: float) -> dict[str, np.ndarray]:
    ids = tokens["train"].select(fitting_rows)["input_ids"]  # so that no probe sees a copy of its row
    logits = texts.out_of_fold(features, fitting_labels, len(label_names), loss_of, penalty, ids)
    probabilities = softmax(logits, axis=1)  # (texts, classes)
    of_own_label = probabilities[np.arange(len(features)), fitting_labels]  # (texts,)
    return {"suggested": logits.argmax(1), "label_probability": of_own_label}


# %% [markdown]
# ## Stage 1: the linear probe
#
# If you skipped the cells above, this is what they left us:
#
# - `tokens` has every review's token ids, and `lengths` says how many each has.
# - `batches` serves a few training reviews, a *batch*, for each step. `collate` makes a batch of any rows.
# - `load_classifier()` gives the encoder, mean pooling and a head as one model.
# - `keeps_head` is false, unless you start from a classifier that already knows your classes.
# - `check_labels` looks for wrong labels, which we list at the end.
#
# Both stages use cross-entropy, summed over the texts. If one class is rare, set `class_weights` to make its texts
# count for more. The model then finds more of them, at some cost in accuracy.

# %%
weight_of_class = np.ones(len(label_names), np.float32)
weight_of_class[classes] = counts.mean() / counts  # 1 on average over the rows


def loss_of(logits: torch.Tensor, truth: torch.Tensor, smoothing: float = 0) -> torch.Tensor:
    losses = cross_entropy(logits, truth, reduction="none", label_smoothing=smoothing)  # (texts,); see stage 2
    if settings.class_weights:
        by_class = torch.tensor(weight_of_class).to(logits, non_blocking=True)  # on the logits' CPU or GPU
        losses = losses * by_class[truth]  # each text's loss times its own class's weight
    return losses.sum()


# %% [markdown]
# **First, compute the features.** The frozen encoder reads each review once. We first shift and scale the
# features to lie around zero, so that the same settings suit any encoder. We also time the reading, to estimate
# how long fine-tuning will take.

# %%
import time


def compute_features(classifier: PreTrainedModel) -> tuple[dict[str, np.ndarray], float]:
    rows = tokens["train"].select(fitting_rows)
    if not keeps_head:
        texts.centre_features(classifier, rows, collate)  # shift and scale them to lie around zero
    say(f"Reading {len(rows):,} texts with the frozen encoder.")
    started = time.monotonic()
    features = {"train": texts.features_of(classifier, rows, collate, run.precision)}  # (texts, width)
    seconds_per_token = (time.monotonic() - started) / lengths[fitting_rows].sum()
    for name in held_out:
        features[name] = texts.features_of(classifier, tokens[name], collate, run.precision)
    return features, seconds_per_token


# %% [markdown]
# **Second, fit the head.** `fit_probe` does what our small loop did, with a faster optimizer. With hundreds of
# features and few rows, a head can fit accidents of the training rows and then fail on new ones. That is
# *overfitting*. Adding a penalty for large weights to the loss, *L2 regularization*, holds it back. We try ever
# weaker penalties, and keep the best on validation.


# %%
def choose_probe(features: dict[str, np.ndarray]) -> texts.Probe:
    def fit(penalty: float) -> texts.Probe:
        return texts.fit_probe(features["train"], fitting_labels, len(label_names), loss_of, penalty)

    def score_on_validation(candidate: texts.Probe) -> float:
        logits = candidate(features["validation"])  # (texts, width) becomes (texts, classes)
        return validation_score(logits.argmax(1))  # the answer is the class with the highest logit

    return texts.best_of(map(fit, texts.PENALTIES), score_on_validation)


# %% [markdown]
# **Third, copy its weights into the model's head**, for fine-tuning to start from. `fit_once` runs all three
# steps, and saves what they return with the run.


# %%
def linear_probe() -> dict[str, np.ndarray]:
    classifier = load_classifier().to(run.device)
    features, seconds_per_token = compute_features(classifier)  # first
    best = choose_probe(features)  # second
    if not keeps_head:
        best.write_into(texts.output_layer(classifier))  # third

    logits = {name: best(features[name]) for name in held_out}  # each (texts, classes)
    for_later = {"seconds_per_token": np.array(seconds_per_token), **check_labels(features["train"], best.penalty)}
    return texts.head_weights(classifier) | logits | for_later


probe = run.fit_once(linear_probe)

# %% [markdown]
# The baseline to beat is the stronger of TF-IDF and this probe on the frozen encoder.

# %%
baselines = {"TF-IDF": tfidf, "frozen encoder": {name: probe[name].argmax(1) for name in held_out}}
on_validation = {name: validation_score(answers["validation"]) for name, answers in baselines.items()}
baseline_name = max(on_validation, key=lambda name: on_validation[name])
say(f"The frozen encoder scores {on_validation['frozen encoder']:.3f}, so the baseline is {baseline_name}.")

# %% [markdown]
# ## Stage 2: fine-tuning
#
# We load the model with the probe as its head. Of the encoder, only the table of embeddings stays frozen. Our
# reviews use only a few of the table's 30,000 tokens. If training moved "tasty" and never met "savoury", the two
# would no longer be alike, and the model would understand new reviews less well. In PyTorch, a weight is frozen
# when its `requires_grad` is false.


# %%
def build_model() -> PreTrainedModel:
    classifier = load_classifier()
    texts.load_head(classifier, probe)
    for name, weight in classifier.named_parameters():
        if "word_embeddings" in name:
            weight.requires_grad = False
    return classifier


in_training = sum(weight.numel() for weight in build_model().parameters() if weight.requires_grad)
in_head = probe["output.weight"].size + probe["output.bias"].size
print(f"The probe trained {in_head:,} weights. Fine-tuning trains {in_training:,}.")

# %% [markdown]
# So many weights overfit easily. Against that, the loss gains *label smoothing*. Plain cross-entropy is lowest
# when the right class gets a probability of 1 and the other four get 0. Smoothing of 0.1 shares that much evenly
# among the five, which makes the targets 0.92 and 0.02. The loss is then the sum of `-target * log(p)` over the
# classes, and even at its lowest it is 0.39. So the model stops pushing on reviews that it has right already.


# %%
def summed_loss(classifier: PreTrainedModel, batch: Batch) -> torch.Tensor:
    inputs = {name: value for name, value in batch.items() if name != "labels"}
    logits = classifier(**inputs).logits  # (texts, classes)
    return loss_of(logits.float(), batch["labels"], smoothing=0.1)


# %% [markdown]
# Large steps would wipe out what the encoder learnt in pretraining, so its learning rate is small. The rate
# climbs from zero for a tenth of the run, the *warm-up*, and then falls back to zero to let the weights settle.
# Lower layers know general things about language and need less change, so each gets 0.9 times the rate of the one
# above: *layer-wise learning rate decay*. *Weight decay* shrinks the weights slightly at each step, which does
# much the same as the probe's L2 penalty.

# %%
LAYER_DECAY = 0.9


def learning_rate_of(parameter_name: str) -> float:
    if parameter_name.startswith("classifier"):
        return settings.head_learning_rate
    layers_above = texts.depth_of(parameter_name, config)
    return settings.learning_rate * LAYER_DECAY**layers_above


schedule = {"lr_scheduler_type": "linear", "warmup_steps": 0.1, "weight_decay": 0.01}  # 0.1 of the steps

# %% [markdown]
# An *epoch* is one pass over the training rows. We score the model on validation before the first step and after
# each epoch, and keep its best weights. If fine-tuning does not help, you keep what it started from.

# %%
from trainbook.inference import predict_logits

score_name = "balanced_accuracy" if settings.class_weights else "accuracy"


def scores_of(logits: np.ndarray) -> dict[str, float]:
    loss = cross_entropy(torch.tensor(logits), torch.tensor(labels["validation"]))
    return {score_name: validation_score(logits.argmax(1)), "loss": loss.item()}


def validate(classifier: PreTrainedModel) -> dict[str, float]:
    return scores_of(predict_logits(classifier, tokens["validation"], collate, settings.batch_size))


auto_epochs = texts.plan_epochs(settings, lengths, len(label_names))
texts.say_expected_time(settings, lengths, auto_epochs, probe["seconds_per_token"])

# %% [markdown]
# `train` runs a loop like ours above, with the usual optimizer, *AdamW*, and a new batch at each step. It divides
# the summed loss by the size of the batch. You can interrupt it: it saves a *checkpoint*, and running the cell
# again carries on from there.

# %%
import copy

from trainbook.training import train

classifier = train(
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
trained_layer = copy.deepcopy(texts.output_layer(classifier))  # the head as trained, to calibrate below
raw_logits = predict_logits(classifier, tokens["validation"], collate, settings.batch_size)  # (texts, classes)

# %%
from trainbook.progress import format_duration

plots.training_curves(run.log(), start=None if keeps_head else scores_of(probe["validation"]))
if reviews.unused_training_rows and run.seconds_per_step:
    every_row = reviews.rows["train"] + reviews.unused_training_rows
    epoch = format_duration(every_row / settings.batch_size * run.seconds_per_step)
    say(f"With max_train_examples set to all, an epoch of {every_row:,} rows would take about {epoch} here.")

# %% [markdown]
# On the right, the point at step 0 is the probe, and any rise after it is what fine-tuning adds. On the left,
# read the running mean, since single batches are noisy. Label smoothing keeps it above zero. If it keeps falling
# while validation accuracy stalls, the model is overfitting, and more rows will help more than more epochs. The
# learning rate in the middle is the smallest in use. It is for the few weights beneath the first layer that are
# not frozen, and is 0.9 times that layer's. The ring marks the weights that were kept.
#
# ## Calibrating the confidences
#
# A model's *confidence* is the probability that it gives to its answer. It is *calibrated* if eight in ten of its
# answers with a confidence of 0.8 are right. *Temperature scaling* gets closer to that by dividing all the logits
# by one number, the *temperature*, which we choose for the lowest validation loss. No answer changes, since the
# highest logit stays the highest. We divide the head's weights by it, so the saved model has the correction too.
# It needs some hundreds of validation rows to be reliable. With fewer, every answer may happen to be right, so we
# add a trace of label smoothing to keep that from asking for complete certainty.


# %%
def loss_at(temperature: float) -> float:
    smoothing = 1 / (len(raw_logits) + 1)
    scaled = torch.tensor(raw_logits / temperature)  # (validation texts, classes)
    return cross_entropy(scaled, torch.tensor(labels["validation"]), label_smoothing=smoothing).item()


temperature = 1.0
if not run.was_finished:  # a finished run's model is calibrated already
    temperature = min(np.geomspace(0.2, 20, 201).tolist(), key=loss_at)
    print(f"The temperature is {temperature:.2f}. Above 1 the model was too sure, and below 1 too modest.")
    scaled_weights = {name: weight / temperature for name, weight in trained_layer.state_dict().items()}
    texts.output_layer(classifier).load_state_dict(scaled_weights)

# %% [markdown]
# ## The score
#
# With every choice made, we can score the test rows. Other rows from the same source would give another accuracy,
# and `accuracy_low` to `accuracy_high`, the *95% interval*, is the range in which the true one probably lies.
# `within_one` forgives a miss by one star. `macro_f1` is explained with the mistakes below.

# %%
logits = {"validation": raw_logits / temperature}
logits["test"] = predict_logits(classifier, tokens["test"], collate, settings.batch_size)
truth, predicted = labels["test"], logits["test"].argmax(1)
scores = {"fine-tuned": score(predicted, truth)}
scores |= {name: score(answers["test"], truth) for name, answers in baselines.items()}
scores["majority class"] = score(np.full_like(truth, majority), truth)
plots.table(pd.DataFrame(scores).T)

# %% [markdown]
# Two intervals may overlap even though one model is better, because both fail on the same hard rows. So we
# compare them row by row. If this *paired* interval includes zero, the test rows cannot tell the two apart. Test
# rows that merely repeat a training row have been left out. If your data has any, the last lines also show the
# score with them, as papers give it.

# %%
from trainbook.intervals import interval

baseline_answers = baselines[baseline_name]["test"]
gain = interval(np.mean, predicted == truth, against=baseline_answers == truth)
verdict = texts.verdict(gain, "accuracy", baseline_name, reviews.unused_training_rows)

other_scores = {}
if "copies" in splits:
    on_copies = predict_logits(classifier, tokens["copies"], collate, settings.batch_size).argmax(1)
    other_scores["test_split_as_given"] = score([*predicted, *on_copies], [*truth, *labels["copies"]])
    plots.table(pd.DataFrame(other_scores).T)

# %% [markdown]
# In the saved run, fine-tuning is well ahead of the probe, but its lead over TF-IDF on validation is gone on
# test. Both gaps are a few reviews, so the two are level: the sample's plain wording suits counting. Real reviews
# are harder. On 1,000 of Yelp's, the `laptop` run scored 0.62, its probe 0.59 and TF-IDF 0.53, and its gain over
# the probe was 0.03 (0.007 to 0.061). That run read an older release of the reviews, with more of the high
# ratings. The Hub's release, which yours will read, has equally many of each, so your score will differ.
#
# ![Confusion matrices of BERT and of the frozen encoder on real reviews](figures/bert_yelp_laptop.png)
#
# Each is a *confusion matrix*, which counts how often each true class got each answer. Right answers lie on the
# diagonal, and a mistake next to it is off by one star. The shade is a square's share of its row.
#
# ## Where it goes wrong
#
# Here is the same picture for your run, with its commonest mistakes. Two classes that are often confused may need
# clearer definitions.

# %%
plots.confusion(truth, {"fine-tuned": predicted, baseline_name: baseline_answers}, label_names)
confused = texts.confused_pairs(predicted, truth, label_names)
plots.table(confused.head(5))

# %% [markdown]
# If the model answers "3 stars" 10 times and 8 are right, that class's *precision* is 0.8. If 16 reviews really
# had 3 stars, its *support* is 16 and its *recall* is 8 / 16. *F1* is high only when precision and recall both
# are, and *macro F1* is its mean over the classes. The weakest classes come first.

# %%
by_class = texts.scores_by_label(predicted, truth, label_names)
plots.table(by_class.head(10))

# %% [markdown]
# The mistakes to which the model gave the highest probability teach the most. Look for sarcasm, for mixed
# verdicts, and for labels that you would dispute.

# %%
confidence = {name: softmax(logits[name], axis=1).max(1) for name in held_out}
answers = pd.DataFrame(
    {
        "label": np.take(label_names, truth),
        "predicted": np.take(label_names, predicted),
        "confidence": confidence["test"].tolist(),
        **splits["test"].select_columns(text_fields)[:],
    }
)
plots.table(answers[truth != predicted].nlargest(5, "confidence"))

# %% [markdown]
# ## What needs a person's review (optional)
#
# A first reading can run these cells without reading them. A *reliability plot* groups the test rows by
# confidence, and shows how many in each group were right. A calibrated model stays near the diagonal. In the saved
# run, a temperature fitted to only 75 rows did not help on test.

# %%
is_right = {name: logits[name].argmax(1) == labels[name] for name in held_out}
compared = {"calibrated": confidence["test"]}
if not run.was_finished:
    compared["as trained"] = softmax(logits["test"] * temperature, axis=1).max(1)
texts.plots.reliability(compared, is_right["test"])

# %% [markdown]
# You can let the model answer only where it is sure, and pass the rest to a person. We take the lowest confidence
# at which validation reaches `target_accuracy`, and check that *threshold* on test, where a small validation
# split may prove too hopeful, as it does in the saved run. `trainbook predict` marks the rows under it as
# `needs_review`.

# %%
automation = texts.automation(confidence, is_right, settings.target_accuracy)
texts.plots.accuracy_by_share(confidence["test"], is_right["test"], automation)

# %% [markdown]
# Training labels can be wrong too. These are the ones that the out-of-fold probes found least likely. Many will
# be the probe's own mistakes, and in the sample, where the probe is weak, most are. Read from the top, correct
# the wrong ones in your file, at the `place` that `suspect_labels.csv` gives, and train again.

# %%
suspects = pd.DataFrame(
    {
        **reviews.places.select(fitting_rows)[:],
        "label": np.take(label_names, fitting_labels),
        "suggested": np.take(label_names, probe["suggested"]),
        "label_probability": probe["label_probability"].astype(float).round(6),
    }
)
suspects = suspects[suspects["label"] != suspects["suggested"]].nsmallest(1000, "label_probability")
suspects = suspects.assign(**splits["train"].select_columns(text_fields)[fitting_rows[suspects.index]])
texts.write_suspect_labels(run, suspects)
plots.table(suspects.drop(columns="place").head(5))

# %% [markdown]
# ## Save it, reload it, use it
#
# `finish` saves an ordinary `transformers` model, checks that it gives the same outputs when loaded again, and
# writes the scores beside it.

# %%
run.finish(
    classifier,
    tokenizer,
    metrics=scores["fine-tuned"],
    baseline=scores[baseline_name],
    other_baselines={
        "tfidf": scores["TF-IDF"],
        "frozen_encoder": scores["frozen encoder"],
        "majority_class": scores["majority class"],
    },
    baseline_validation=scores_of(probe["validation"]),
    **verdict,
    by_class=by_class.to_dict("index"),
    confused_pairs=confused.head(20).to_dict("records"),
    automation=automation,
    predictions={"test": answers.to_dict("records")},
    other_scores=other_scores,
    text_columns=reviews.text_columns,
    label_column=reviews.label_column,
    data_report=reviews.report | {"truncated": int(np.sum(uncut_lengths > limit))},
)

# %% [markdown]
# Anyone can load it without trainbook. Try reviews of your own: `score` is the probability of the label.

# %%
from transformers import pipeline

from trainbook.predicting.texts import predict_texts

new_reviews = [
    "Every dish was a delight, and the staff treated us like old friends. The best meal we have had all year!",
    "Filthy tables, rude service and a burger still frozen in the middle. I will never set foot here again.",
]
if run.is_main:  # with several workers, only the first has written the model
    rate = pipeline("text-classification", model=run.model_dir, device="cpu")
    plots.table(pd.DataFrame(rate(new_reviews, truncation=True)).assign(text=new_reviews))
    if settings.predict:
        plots.table(predict_texts(run.output_dir, settings.predict))

# %% [markdown]
# ## The same job without trainbook
#
# Most projects fine-tune with Hugging Face's `Trainer`, on which `train` is built. This script needs only
# `transformers`, `datasets`, `accelerate` and PyTorch. Run it from the root of the repository, or point `FOLDER`
# at your own files, with a line such as `{"text": "Superb gnocchi!", "stars": 5}` for each review.
#
# ```python
# from datasets import load_dataset
# from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed
#
# MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# FOLDER = "trainbook/samples/reviews"
#
# set_seed(0)
# tokenizer = AutoTokenizer.from_pretrained(MODEL)
# stars = {index: str(index + 1) for index in range(5)}  # classes count from 0
# classifier = AutoModelForSequenceClassification.from_pretrained(MODEL, id2label=stars)  # with a random head
#
#
# def encode(row):
#     return {**tokenizer(row["text"], truncation=True, max_length=64), "label": row["stars"] - 1}
#
#
# def accuracy(output):
#     return {"accuracy": (output.predictions.argmax(1) == output.label_ids).mean()}
#
#
# files = {split: f"{FOLDER}/{split}.jsonl" for split in ("train", "validation")}
# rows = load_dataset("json", data_files=files).map(encode)
# arguments = TrainingArguments(
#     output_dir="runs/stock",
#     num_train_epochs=3,
#     per_device_train_batch_size=16,
#     learning_rate=3e-4,
#     warmup_steps=0.1,
#     weight_decay=0.01,
#     label_smoothing_factor=0.1,
#     eval_strategy="epoch",
#     save_strategy="epoch",
#     load_best_model_at_end=True,
#     metric_for_best_model="accuracy",
# )
# trainer = Trainer(
#     classifier,
#     arguments,
#     train_dataset=rows["train"],
#     eval_dataset=rows["validation"],
#     processing_class=tokenizer,  # which pads each batch
#     compute_metrics=accuracy,
# )
# trainer.train()
# print(trainer.evaluate())
# trainer.save_model("runs/stock/model")
# ```
#
# In one run on a CPU it reached a validation accuracy of 0.893, against 0.933 here. That is three reviews in 75,
# too few to rank the two. The script leaves out:
#
# - **The probe and mean pooling.** Its head starts at random and reads the first token's vector.
# - **Freezing and layer-wise rates.** Every weight trains, at one rate.
# - **Packing, and the endings of long texts.** It pads, and keeps the first 64 tokens, in validation too.
# - **The checks.** It has no baselines, test score, intervals or calibration, and does not look for copies, wrong
#   labels or another language.
#
# ## Use your own data
#
# Any table with a text column and a label column will do, in any language and with any number of classes. For
# several tags on a text, or a number, go on to [`tags_and_scores`](tags_and_scores.ipynb).
#
# ```
# trainbook run bert_yelp -p data tickets.xlsx -p output_dir runs/tickets
# ```
#
# On a large file, `token_budget` limits how many rows and epochs are used, and the run says if it leaves rows out.
# `predict` labels new texts, and `evaluate` scores the model on a file that has labels:
#
# ```
# trainbook predict runs/tickets inbox.csv --out labelled.csv -p top_labels 3
# trainbook evaluate runs/tickets last-month.csv
# ```
#
# `batch_size` counts the texts on all the GPUs together, so more of them change the time and not the recipe:
#
# ```
# trainbook run bert_yelp -p preset full --workers 8
# ```

# %% [markdown]
# ## Exercises
#
# Predict each result before you try it. In an edit, replace the `-` code with the `+` code. The answers' figures
# are from one run of the default preset on one CPU. Validation has 75 reviews, so one review is worth 0.013 of
# accuracy.

# %% [markdown]
# **1. What did fine-tuning change?** Draw the six short reviews' similarities again, with the fine-tuned encoder.
# Which review is closest to "Disgusting pasta!"?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# tuned = similarities_of(phrase_vectors_of(load_encoder(run.model_dir)))
# plots.heatmaps({"before": similarities_of(phrase_vectors), "after": tuned}, phrases, phrases)
# ```
#
# **Result.** It is "They broke my car.", whose similarity to it rose from 0.13 to 0.71, while that of "Delicious
# pasta!" fell from 0.79 to 0.37. The vectors have come to say more about the opinion than about the topic. They
# have lost something too: "A tasty dinner." is no longer like either review of pasta.
#
# </details>

# %% [markdown]
# **2. Does word order matter?** Shuffle the words of each validation review. How much accuracy is lost?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# generator = np.random.default_rng(0)
# shuffled = [" ".join(generator.permutation(text.split())) for text in splits["validation"]["text"]]
# guesses = [label_names.index(answer["label"]) for answer in rate(shuffled, truncation=True)]
# print(validation_score(raw_logits.argmax(1)), validation_score(np.array(guesses)))
# ```
#
# **Result.** Accuracy falls from 0.933 to 0.813. The encoder is told each token's position, and it does use the
# order. But most of the score survives, because words such as "awful" give the stars away wherever they stand.
#
# </details>

# %% [markdown]
# **3. Take larger steps.** Make the encoder's learning rate ten times as large. Does it learn faster?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - (3e-4,
# + (3e-3,
# ```
#
# **Result.** No. The training loss rises to about 1.6, which is the loss of an even guess among five classes, and
# the last validation accuracy is 0.24. The large steps have wrecked the pretrained weights. The run keeps step 0,
# the probe, with its 0.733.
#
# </details>

# %% [markdown]
# **4. Remove label smoothing.** Will the model become more or less sure of itself, and what will that do to the
# temperature?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - smoothing=0.1
# + smoothing=0.0
# ```
#
# **Result.** More sure. The last training loss is 0.03 and not 0.41, since nothing stops the probabilities from
# nearing 1. The temperature goes from 0.78 to 1.21, so a model that was too modest has become too sure. The best
# validation accuracy is 0.933 either way.
#
# </details>

# %% [markdown]
# ## Further reading
#
# - [BERT](https://arxiv.org/abs/1810.04805) introduces the encoder, its pretraining and its fine-tuning.
# - [Sentence-BERT](https://arxiv.org/abs/1908.10084) trains it so that like sentences have like mean vectors.
# - [Fine-Tuning can Distort Pretrained Features](https://arxiv.org/abs/2202.10054) says why to probe first.
# - [How to Fine-Tune BERT for Text Classification?](https://arxiv.org/abs/1905.05583) tests layer-wise rates and
#   keeping both ends of a text.
# - [On Calibration of Modern Neural Networks](https://arxiv.org/abs/1706.04599) explains temperature scaling.
