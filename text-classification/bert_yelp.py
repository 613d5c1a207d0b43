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
# You will teach a pretrained BERT to read a review and predict its 1 to 5 stars, and find out whether it beats
# two cheap baselines. One of them, a *linear probe*, is also where training starts. Then you will see how
# many of the answers can go unchecked, and save a model that anyone can load. Set `data` to your own file, in any
# language, and the same cells train a classifier for your own texts and labels. For several tags on a text, or a
# number, see [`tags_and_scores`](tags_and_scores.ipynb).
#
# | preset | trains | on 2 CPU cores | test accuracy (95% interval) | best baseline |
# |:--|:--|:--|:--|:--|
# | `sample`, default | 6-layer BERT on 400 model-written reviews | 45 s, 1.5 GB | 0.89 (0.82 to 0.93) | 0.90 |
# | `laptop` | 12-layer BERT on 6,085 real reviews | 16 min, 3.9 GB | **0.62** (0.59 to 0.65) | 0.59 |
# | `full` | BERT-base on Yelp's 650,000 reviews | needs a GPU | not measured here; published: 0.706 | |
#
# Here is the `laptop` run on 1,000 real Yelp reviews that it had never seen. They come from an older,
# unbalanced release, so its score does not compare with the published one.
#
# ![Confusion matrices of BERT and of the frozen encoder on real reviews](figures/bert_yelp_laptop.png)

# %% [markdown]
# ## Parameters
#
# Edit them here, or from a terminal: `trainbook run bert_yelp -p preset laptop`. `None` means the preset's
# value, from the table below.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a Hub id; a table, such as CSV, Excel or JSON; or a folder of train and test files, or of classes
text_column = None  # None finds it; a list of two makes a task on pairs of texts
join_columns = None  # columns to read as one text, such as ["subject", "body"]
label_column = None  # None finds it
group_column = None  # rows that agree in it, such as one customer's, stay in one split
time_column = None  # the latest rows by this column are the ones held out
predict = None  # a file or folder of texts without labels, to label in predictions.csv
model = None  # a Hub id, a folder, or a finished run to train on from; None chooses by the texts' language
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data
seed = 0  # decides the splits, the order of the rows, the new weights and dropout
batch_size = None  # texts per step, over all the workers together; auto is 32 for many short texts, or 16
learning_rate = None  # the peak rate of the encoder's top layer
head_learning_rate = None  # the peak rate of the output layer
epochs = None  # a number, or auto for two to six by the rows and labels, but within token_budget
max_steps = None  # replaces epochs; 0 scores the model that training would start from
save_steps = None  # steps between checkpoints
dropout = None  # None keeps the model's rates; 0 turns all of it off
max_length = None  # tokens kept of a text in training
keep_ending = None  # True keeps a longer text's opening and its ending; False keeps its opening alone
class_weights = None  # True gives each class an equal say in the loss, however rare
token_budget = None  # tokens to train on over all the epochs, which sizes whatever is auto; or all
max_train_examples = None  # a seeded subset of this size; all; or auto for as many rows as fit token_budget
max_eval_examples = None  # the same, for validation and for test
target_accuracy = None  # of the answers that are accepted without review
extra_metrics = None  # evaluate ids or script paths, such as ["matthews_correlation"]
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

# The reader asks for one of these when a file leaves it in doubt.
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
encoding = None  # None detects it; otherwise a name such as cp1251
separator = None  # None finds it; otherwise what is between the fields, such as ; or tab
header = None  # None finds it; otherwise the number of the header's row, or False if there is none
missing_labels = None  # labels that mean "no label", such as [-1]
labels_are_classes = False  # True takes each label for a class, though it looks like a score, a list of tags or -1
max_skipped_share = 0.05  # reading stops if more of the rows than this lack a text or a label

# %% [markdown]
# A preset is a column of this table. The small ones use a narrow BERT and cut the texts short, to suit a CPU.
# Training time grows with the *tokens*, the words and pieces of words that the model reads. So `token_budget` sets
# the size of the run: `auto` takes as many rows and epochs as fit it, and the reader says if it leaves rows out.

# %%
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
# ## Setting up
#
# The method is in the cells below. The `trainbook` package does the chores: it reads files, saves checkpoints and
# draws. On Colab, or wherever it is missing, first run `%pip install git+URL` with this repository's URL.

# %%
import copy
import math
import time

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from sklearn.metrics import recall_score
from sklearn.svm import LinearSVC
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSequenceClassification, PreTrainedModel, pipeline

from trainbook import plots, texts
from trainbook.batches import Batch, Batches, Row
from trainbook.inference import predict_logits
from trainbook.intervals import interval
from trainbook.mapping import map_rows
from trainbook.metrics import ClassificationMetrics
from trainbook.packing import accept_packed, can_pack, pack
from trainbook.predicting.texts import TextClassifier, check_texts, predict_texts
from trainbook.pretrained import knows_classes, load_config, load_model, load_tokenizer
from trainbook.progress import format_duration, say
from trainbook.readers import read_labelled_texts
from trainbook.run import Run
from trainbook.settings import at_least, between
from trainbook.training import train

# %% [markdown]
# Starting a run fills in the preset and opens the folder that the results will go to. It also checks every
# parameter, so that a slip fails now and not an hour in. A parameter takes its type from its presets, and
# `allowed` narrows that.

# %%
allowed = {"max_length": at_least(4), "target_accuracy": between(0.0, 1.0)}
run = Run.from_notebook("bert_yelp", globals(), PRESETS, allowed)
settings = run.settings

# %% [markdown]
# ## The data
#
# Three splits have three jobs. The model learns from `train`. Every choice, such as which epoch to keep, is
# made on `validation`. `test` is scored once, at the end: rows that have guided a choice give a score that
# is too good. Splits that your data lacks are cut from `train`. `run.read` gives the reader the settings
# that it asks for, such as `data` and `seed`, and notes what was read.
#
# A held-out row whose text is in `train` too would only test the model's memory, so the reader sets such *copies*
# apart. If `model` is an earlier run, the same goes for every row that it has trained on.
#
# The `sample` reviews and their stars are **model-written**, about no real business. They are shorter and
# plainer than real reviews, so their score shows that the notebook works, and no more.

# %%
reviews = run.read(read_labelled_texts)
splits, label_names = dict(reviews.splits), reviews.label_names
if len(reviews.test_copies):
    splits["copies"] = reviews.test_copies
text_fields = [name for name in splits["train"].column_names if name != "label"]  # text, and text_pair if any
if settings.predict and run.is_main:
    check_texts(settings.predict, reviews.text_columns)

# %% [markdown]
# Yelp spells a line break as a backslash and an n, which would stick to the next word.


# %%
def restore_line_breaks(rows: Batch) -> Batch:
    return {"text": [text.replace("\\n", "\n") for text in rows["text"]], "label": rows["label"]}


if settings.data == YELP:
    splits = {name: map_rows("tidying", rows, restore_line_breaks) for name, rows in splits.items()}

# %% [markdown]
# Read a few before you model them. Could you tell 2 stars from 3 every time? No model will either.

# %%
labels = {name: np.array(split["label"][:]) for name, split in splits.items()}
classes, first_rows, counts = np.unique(labels["train"], return_index=True, return_counts=True)
examples = {"training rows": counts, **splits["train"].select_columns(text_fields)[first_rows]}
plots.table(pd.DataFrame(examples, index=[label_names[index] for index in classes]).head(20))

# %% [markdown]
# ## An encoder for the language
#
# An *encoder*, such as BERT, can only read the languages that it was trained on. An English one turns most of a
# Chinese sentence into `[UNK]`, the token for "unknown". `choose_encoder` tries the tokenizer on your rows, and
# takes a multilingual encoder if that fits better. If you named a `model` that cannot read them, it stops.

# %%
multilingual = "FacebookAI/xlm-roberta-base" if settings.preset == "full" else SMALL_MULTILINGUAL
is_open = model is None and not (settings.predict and run.was_finished)  # a finished run has its model
encoder_name = texts.choose_encoder(splits["train"], settings.model, multilingual, may_switch=is_open)
settings = run.settle(model=encoder_name)
tokenizer = load_tokenizer(settings.model)

# %% [markdown]
# ## A first baseline: counting
#
# A score means little until you know what is easy. *TF-IDF* describes a text by the words that it holds, and
# gives rare words more weight. Ours also counts pairs of words, and runs of one to four characters. Those survive
# a typing error, and they work in Chinese, which has no spaces. A linear model on these counts trains in seconds,
# and on plenty of tasks it is all that you need.
#
# `validation_score` chooses between models from here on. Here it picks `C`, which says how closely the linear
# model may fit its training rows.


# %%
def validation_score(predicted: np.ndarray) -> float:
    truth = labels["validation"]
    if settings.class_weights:  # plain accuracy would favour a model that neglects the rare classes
        return recall_score(truth, predicted, labels=np.unique(truth), average="macro")
    return np.mean(predicted == truth)


held_out = ["validation", "test"]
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


score = ClassificationMetrics(label_names, settings.extra_metrics)
tfidf = run.compute_once(predict_with_tfidf)  # with several workers, one fits it for all of them
majority = classes[counts.argmax()]
majority_score = validation_score(np.full_like(labels["validation"], majority))
say(f"On validation, always answering {label_names[majority]!r} scores {majority_score:.3f}.")
say(f"TF-IDF scores {validation_score(tfidf['validation']):.3f}.")

# %% [markdown]
# ## From text to tokens
#
# BERT reads tokens: whole words if they are common, and pieces of words if not. A marker stands at each end.

# %%
print(tokenizer.convert_ids_to_tokens(tokenizer("The gnocchi were unforgettable.")["input_ids"]))

# %% [markdown]
# Long texts cost the most to train on, so training cuts them to `max_length`. Reviewers tend to open with a
# verdict and close with one, so we keep both ends and drop the middle. Validation and test texts are read as the
# saved model will read them in use: from the start, as far as its positions go.
#
# A pair of texts, such as a claim and its evidence, goes in as one sequence. `token_type_ids` tells BERT which
# text each token is from, and a cut shortens the longer of the two.


# %%
def keep_both_ends(ids: list[int], limit: int) -> list[int]:
    opening = max(limit // 3, 1)
    return ids if len(ids) <= limit else ids[:opening] + ids[opening - limit :]


def tokenize(rows: Batch, cut_to: int | None, keep_ending: bool) -> Batch:
    columns, is_pair = [rows[field] for field in text_fields], len(text_fields) == 2
    whole = tokenizer(*columns, verbose=False)["input_ids"]
    if cut_to and keep_ending and not is_pair:
        kept = {"input_ids": [keep_both_ends(ids, cut_to) for ids in whole]}
    else:
        cut = tokenizer(*columns, truncation=True, max_length=cut_to)
        kept = {name: cut[name] for name in ["input_ids", "token_type_ids"][: 1 + is_pair] if name in cut}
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
# ## What padding would cost
#
# A batch is usually a rectangle, so short texts are filled up with padding, and the model does as much
# arithmetic on a padding token as on a word. The recipe that most people copy pads everything to 512.

# %%
in_batches = np.array_split(
    np.random.default_rng(0).permutation(lengths), math.ceil(len(lengths) / settings.batch_size)
)
computed = {
    "pad to 512": 512 * len(lengths),
    "pad to the batch's longest": sum(batch.max() * len(batch) for batch in in_batches),
    "pack end to end": lengths.sum(),
}
plots.lengths_and_padding(uncut_lengths, limit, computed, real=lengths.sum())

# %% [markdown]
# ## Batches without padding
#
# Almost all of BERT works on one token at a time and does not care where a text ends. So `pack` lays a
# batch's texts end to end in one row, and notes their lengths. That works for BERT, RoBERTa and DistilBERT.
# Any other encoder gets padded batches, of texts grouped by length to keep the padding small.

# %%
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
def collate(rows: list[Row]) -> Batch:
    ids: Batch = {name: [row[name] for row in rows] for name in ("input_ids", "token_type_ids") if name in rows[0]}
    inputs = pack(*ids.values()) if packed else tokenizer.pad(ids, return_tensors="pt", verbose=False)
    return {**inputs, "labels": torch.tensor([row["label"] for row in rows])}


batches = Batches(tokens["train"], collate, settings.batch_size, settings.seed, None if packed else lengths)
print({name: tuple(value.shape) if torch.is_tensor(value) else value for name, value in batches[0].items()})

# %% [markdown]
# Later, `trainbook evaluate` and `trainbook predict` must prepare new texts just as the test rows are prepared
# here. `record_task` saves this function with the run, and those that it calls, so they follow your edits.


# %%
def to_inputs(rows: Batch) -> Batch:
    columns = tokenize(rows, cut_to=None, keep_ending=False)
    return collate(pd.DataFrame(columns).to_dict("records"))


run.record_task(TextClassifier, to_inputs=to_inputs)

# %% [markdown]
# ## The model
#
# The encoder turns each token into a vector. A *head* then turns one vector for the whole text into a *logit*, a
# raw score, for each class. A stock head reads the first token's vector. The mean of all the tokens' vectors,
# which is called *mean pooling*, is a better summary. `add_mean_pooling` gets it from stock parts: it appends one
# more BERT layer, whose *attention*, the step in which a token takes a weighted mean of the others, gives them
# all the same weight. So the saved model needs no code of ours.
#
# If `model` is a classifier that knows most of your classes by name, it keeps the head and the pooling that it
# has. Training then starts from those, and the probe below is only a baseline.
#
# Two parts of BERT do care where a text ends. Positions must restart at each text, and attention, the only
# place where tokens meet, must not cross from one text into the next. `accept_packed` sees to both, and
# leaves the weights as they are.

# %%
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
# ## The loss
#
# Cross-entropy is the negative log of the probability that the model gave the right class. An even guess among
# five classes has a loss of log 5, which is 1.61.
#
# Fine-tuning adds *label smoothing*: it takes 0.1 of the target from the right class, and spreads that evenly
# over all the classes. That stops the model from pushing ever harder on the rows that it has right already.
#
# `summed_loss` returns a **sum**, which `train` divides by the size of the whole batch. A mean would be
# wrong as soon as the batch is shared unevenly among workers: a text in a small share would count for more.
#
# Where one class has most of the rows, always answering with it is a cheap way to a low loss. `class_weights`
# makes a text count for more, the rarer its class. That finds more of the rare class, and costs some accuracy.

# %%
rarity = np.ones(len(label_names), np.float32)
rarity[classes] = counts.mean() / counts  # 1 on average over the rows


def loss_of(logits: torch.Tensor, truth: torch.Tensor, smoothing: float = 0) -> torch.Tensor:
    losses = cross_entropy(logits, truth, reduction="none", label_smoothing=smoothing)  # (texts,)
    if settings.class_weights:
        losses = losses * torch.tensor(rarity).to(logits, non_blocking=True)[truth]
    return losses.sum()


def summed_loss(classifier: PreTrainedModel, batch: Batch) -> torch.Tensor:
    inputs = {name: value for name, value in batch.items() if name != "labels"}
    logits = classifier(**inputs).logits  # (texts, classes)
    return loss_of(logits.float(), batch["labels"], smoothing=0.1)


# %% [markdown]
# ## A second baseline, and the starting point: a linear probe
#
# The usual recipe trains the encoder under a random head, whose first gradients are noise. With many classes or
# few rows, the run is over before the head has caught up. So we first train the head's last layer alone, on the
# vectors of the *frozen* encoder. That is a *linear probe*, and with this loss it is logistic regression. It reads
# each text once, and it is often hard to beat.
#
# A penalty on large weights, *L2 regularization*, keeps the probe from learning its rows by heart. We try ever
# weaker penalties, and keep the best on validation.


# %%
def choose_probe(features: dict[str, np.ndarray]) -> texts.Probe:
    probes = (
        texts.fit_probe(features["train"], fitting_labels, len(label_names), loss_of, penalty)
        for penalty in texts.PENALTIES
    )
    return texts.best_of(probes, lambda probe: validation_score(probe(features["validation"]).argmax(1)))


# %% [markdown]
# The next cell runs the encoder over the rows, fits the probe, and writes it into the model's head. It also
# predicts each training row with a probe that never saw that row. We will use those *out-of-fold* predictions to
# look for wrong labels. `fit_once` keeps all this with the run, so that resuming does not repeat it.


# %%
def linear_probe() -> dict[str, np.ndarray]:
    classifier, rows = load_classifier().to(run.device), tokens["train"].select(fitting_rows)
    if not keeps_head:
        texts.centre_features(classifier, rows, collate)
    say(f"Reading {len(rows):,} texts with the frozen encoder.")
    started = time.monotonic()
    features = {"train": texts.features_of(classifier, rows, collate, run.precision)}  # (texts, width)
    found = {"seconds_per_token": (time.monotonic() - started) / lengths[fitting_rows].sum()}
    features |= {name: texts.features_of(classifier, tokens[name], collate, run.precision) for name in held_out}

    probe = choose_probe(features)
    found |= {name: probe(features[name]) for name in held_out}  # logits, (texts, classes)
    if not keeps_head:
        probe.write_into(texts.output_layer(classifier))

    unseen = texts.out_of_fold(
        features["train"], fitting_labels, len(label_names), loss_of, probe.penalty, rows["input_ids"]
    )
    found["suggested"] = unseen.argmax(1)
    found["label_probability"] = softmax(unseen, axis=1)[np.arange(len(rows)), fitting_labels]
    return found | texts.head_weights(classifier)


probe = run.fit_once(linear_probe)

# %% [markdown]
# The baseline to beat is the stronger of the two.

# %%
baselines = {"TF-IDF": tfidf, "frozen encoder": {name: probe[name].argmax(1) for name in held_out}}
on_validation = {name: validation_score(answers["validation"]) for name, answers in baselines.items()}
baseline_name = max(on_validation, key=lambda name: on_validation[name])
say(f"The frozen encoder scores {on_validation['frozen encoder']:.3f}, so the baseline is {baseline_name}.")

# %% [markdown]
# Fine-tuning starts from the probe. The table of word vectors stays frozen: a short run meets few of its words,
# and in a multilingual model it is most of the weights.


# %%
def build_model() -> PreTrainedModel:
    classifier = load_classifier()
    texts.load_head(classifier, probe)
    for name, weight in classifier.named_parameters():
        if "word_embeddings" in name:
            weight.requires_grad = False
    return classifier


# %% [markdown]
# ## The schedule
#
# The learning rate climbs from zero for a tenth of the run, which is the *warm-up*, and then falls back to zero to
# let the weights settle. An encoder's lower layers know general things about language, and need less change than
# its upper ones. So each layer gets 0.9 times the rate of the one above it: *layer-wise learning rate decay*.

# %%
LAYER_DECAY = 0.9


def learning_rate_of(parameter_name: str) -> float:
    if parameter_name.startswith("classifier"):
        return settings.head_learning_rate
    return settings.learning_rate * LAYER_DECAY ** texts.depth_of(parameter_name, config)


schedule = {"lr_scheduler_type": "linear", "warmup_steps": 0.1, "weight_decay": 0.01}

# %% [markdown]
# ## Training
#
# The model is scored on validation before the first step and after each epoch, and the best weights are the ones
# you get back. If fine-tuning does not help, you keep what it started from.

# %%
score_name = "balanced_accuracy" if settings.class_weights else "accuracy"


def scores_of(logits: np.ndarray) -> dict[str, float]:
    loss = cross_entropy(torch.tensor(logits), torch.tensor(labels["validation"]))
    return {score_name: validation_score(logits.argmax(1)), "loss": loss.item()}


def validate(classifier: PreTrainedModel) -> dict[str, float]:
    return scores_of(predict_logits(classifier, tokens["validation"], collate, settings.batch_size))


auto_epochs = texts.plan_epochs(settings, lengths, len(label_names))
texts.say_expected_time(settings, lengths, auto_epochs, probe["seconds_per_token"])

# %% [markdown]
# You can interrupt the next cell: it saves a checkpoint, and running it again carries on from there.

# %%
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
trained_layer = copy.deepcopy(texts.output_layer(classifier))
raw_logits = predict_logits(classifier, tokens["validation"], collate, settings.batch_size)

# %% [markdown]
# Single batches are noisy, so read the smoothed loss. If it keeps falling while validation accuracy stalls,
# the model has begun to learn its training rows by heart, and more rows will help more than more epochs.
# Label smoothing keeps the loss well above zero. The learning rate that is drawn is the lowest layer's.

# %%
plots.training_curves(run.log(), start=None if keeps_head else scores_of(probe["validation"]))
if reviews.unused_training_rows and run.seconds_per_step:
    every_row = reviews.rows["train"] + reviews.unused_training_rows
    epoch = format_duration(every_row / settings.batch_size * run.seconds_per_step)
    say(f"With max_train_examples set to all, an epoch of {every_row:,} rows would take about {epoch} here.")

# %% [markdown]
# ## Confidences that mean what they say
#
# Of the answers that a model gives with a probability of 0.8, eight in ten should be right. A fine-tuned model is
# seldom that exact. *Temperature scaling* divides all the logits by one number, the one that gives the
# lowest validation loss. No answer changes. We divide the last layer's weights by it, so the saved model is
# calibrated too.


# %%
def loss_at(temperature: float) -> float:
    doubt = 1 / (len(raw_logits) + 1)  # or a few rows that are all right would ask for complete certainty
    scaled = torch.tensor(raw_logits / temperature)  # (validation texts, classes)
    return cross_entropy(scaled, torch.tensor(labels["validation"]), label_smoothing=doubt).item()


temperature = 1.0
if not run.was_finished:  # a finished run's model is calibrated already
    temperature = min(np.geomspace(0.2, 20, 201).tolist(), key=loss_at)
    print(f"The temperature is {temperature:.2f}. Above 1 the model was too sure, and below 1 too modest.")
    scaled_weights = {name: weight / temperature for name, weight in trained_layer.state_dict().items()}
    texts.output_layer(classifier).load_state_dict(scaled_weights)

# %% [markdown]
# ## The score
#
# Now, and only now, the test rows. Other rows from the same source would give another accuracy;
# `accuracy_low` to `accuracy_high` is its 95% interval. Macro F1 gives each class an equal say, however rare.
# `within_one` forgives a miss by one star.

# %%
logits = {"validation": raw_logits / temperature}
logits["test"] = predict_logits(classifier, tokens["test"], collate, settings.batch_size)
truth, predicted = labels["test"], logits["test"].argmax(1)
scores = {"fine-tuned": score(predicted, truth)}
scores |= {name: score(answers["test"], truth) for name, answers in baselines.items()}
scores["majority class"] = score(np.full_like(truth, majority), truth)
plots.table(pd.DataFrame(scores).T)

# %% [markdown]
# Two intervals may overlap even though one system is better, because both fail on the same hard rows. So compare
# them row by row. If this *paired* interval includes zero, the test rows cannot tell the two apart.

# %%
baseline_answers = baselines[baseline_name]["test"]
gain = interval(np.mean, predicted == truth, against=baseline_answers == truth)
verdict = texts.verdict(gain, "accuracy", baseline_name, reviews.unused_training_rows)

# %% [markdown]
# Papers score a benchmark's whole test split, even where it has copies of training rows. If yours has any, here is
# that figure too, to set beside theirs.

# %%
other_scores = {}
if "copies" in splits:
    on_copies = predict_logits(classifier, tokens["copies"], collate, settings.batch_size).argmax(1)
    other_scores["test_split_as_given"] = score([*predicted, *on_copies], [*truth, *labels["copies"]])
    plots.table(pd.DataFrame(other_scores).T)

# %% [markdown]
# ## Where it goes wrong
#
# A class's *precision* is the share of the answers with that class that are right. Its *recall* is the share of
# its rows that were found, and its *support* is the number of those rows. The weakest classes come first.

# %%
by_class = texts.scores_by_label(predicted, truth, label_names)
plots.table(by_class.head(10))

# %% [markdown]
# Which classes are taken for which? In a *confusion matrix* the right answers lie on the diagonal. With stars, a
# mistake next to it has the mood right and the strength wrong. Two
# classes that are often confused may need clearer definitions, or may really be one.

# %%
plots.confusion(truth, {"fine-tuned": predicted, baseline_name: baseline_answers}, label_names)
confused = texts.confused_pairs(predicted, truth, label_names)
plots.table(confused.head(5))

# %% [markdown]
# The most confident mistakes teach the most. Look for sarcasm, for mixed verdicts, and for labels that you would
# dispute.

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
# ## How much can I automate?
#
# First, can the confidences be trusted? A *reliability plot* groups the test rows by confidence, and shows how
# many in each group were right. A calibrated model stays near the diagonal.

# %%
is_right = {name: logits[name].argmax(1) == labels[name] for name in held_out}
compared = {"calibrated": confidence["test"]}
if not run.was_finished:
    compared["as trained"] = softmax(logits["test"] * temperature, axis=1).max(1)
texts.plots.reliability(compared, is_right["test"])

# %% [markdown]
# Now let the model answer only where it is sure, and pass the other rows to a person. The fewer it answers, the
# more often it is right. We take the lowest confidence at which validation reaches `target_accuracy`, and check
# that threshold on test. `trainbook predict` marks the rows under it in the column `needs_review`.

# %%
automation = texts.automation(confidence, is_right, settings.target_accuracy)
texts.plots.accuracy_by_share(confidence["test"], is_right["test"], automation)

# %% [markdown]
# ## Training labels that may be wrong
#
# Where a probe that never saw a row finds its label very unlikely, the label is worth a second look. Some of these
# rows are only hard. Correct the others in your file, at the `place` shown, and train again.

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
# The saved model is an ordinary `transformers` model with a model card. Whoever loads it needs no trainbook.
# `finish` loads it again, and checks that it gives the trained model's outputs, before it writes any result.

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
# Load it back as anyone else would, and try reviews of your own. `score` is the probability of the label.

# %%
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
# ## Make it yours
#
# **Your own data.** Any table with a text column and a label column will do, with any number of classes. If the
# notebook cannot tell which columns those are, it lists them and asks.
#
# ```
# trainbook run bert_yelp -p data tickets.xlsx -p output_dir runs/tickets
# ```
#
# **New texts.** `predict` labels a file, and `evaluate` scores the model on one that has labels:
#
# ```
# trainbook predict runs/tickets inbox.csv --out labelled.csv -p top_labels 3
# trainbook evaluate runs/tickets last-month.csv
# ```
#
# **More GPUs.** `batch_size` is global, so more workers change the time and not the recipe:
#
# ```
# trainbook run bert_yelp -p preset full --workers 8
# ```
#
# **Things to try.** Judge each by validation accuracy, and leave the test score for the winner.
#
# 1. Set `smoothing` to 0 in `summed_loss`. What happens to the temperature, and why?
# 2. Set `keep_ending` to `False`, on the `laptop` preset. What was the ending worth?
# 3. Change the labels of ten training rows in a copy of your file. How many of them turn up among the suspects?
