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
# You will teach a pretrained BERT to read a review and predict its 1 to 5 stars, find out whether it beats
# counting words, and save a model that anyone can load. On the way you will see why the usual recipe spends
# most of its arithmetic on padding, and how to spend none. Set `data` to your own file, and the same cells
# train a classifier for your own texts and labels.
#
# | preset | trains | on 2 CPU cores | test accuracy (95% interval) | TF-IDF |
# |:--|:--|:--|:--|:--|
# | `sample`, default | 6-layer BERT on 400 model-written reviews | 74 s, 1.6 GB | 0.92 (0.86 to 0.96) | 0.88 |
# | `laptop` | 12-layer BERT on 4,000 real reviews | 7 min, 3.2 GB | **0.60** (0.57 to 0.63) | 0.54 |
# | `full` | BERT-base on Yelp's 650,000 reviews | needs a GPU | not measured here; published: 0.706 | |
#
# Here is the `laptop` run on 1,000 real Yelp reviews that it had never seen. They come from an older,
# unbalanced release, so its score does not compare with the published one.
#
# ![Confusion matrices of BERT and of TF-IDF on real reviews](figures/bert_yelp_laptop.png)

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
model = None  # a Hub id, a folder, or a finished run to train on from
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data
seed = 0  # decides the splits, the order of the rows, the new weights and dropout
batch_size = None  # texts per step, over all the workers together
learning_rate = None  # the peak rate of the pretrained weights
head_learning_rate = None  # the peak rate of the new output layer
epochs = None  # a number, or auto for more epochs on fewer rows
max_steps = None  # replaces epochs; 0 scores the model without training it
save_steps = None  # steps between checkpoints
dropout = None  # None keeps the model's rates; 0 turns all of it off
max_length = None  # tokens kept of a text in training
keep_ending = None  # True keeps a longer text's opening and its ending; False keeps its opening alone
class_weights = None  # True gives each class an equal say in the loss, however rare
max_train_examples = None  # a seeded subset of this size, or all
max_eval_examples = None  # the same, for validation and for test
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

# %%
MINI_BERT, SMALL_BERT = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
YELP = "Yelp/yelp_review_full"
# fmt: off
PRESETS = {
    #                      sample            laptop      full
    "data":               ("sample:reviews", YELP,       YELP),
    "model":              (MINI_BERT,        SMALL_BERT, "google-bert/bert-base-cased"),
    "max_train_examples": ("all",            4000,       "all"),
    "max_eval_examples":  ("all",            1000,       "all"),
    "max_length":         (64,               192,        512),
    "keep_ending":        (True,             True,       True),
    "class_weights":      (False,            False,      False),
    "batch_size":         (16,               16,         32),
    "epochs":             (3,                "auto",     3),
    "learning_rate":      (3e-4,             1e-4,       2e-5),
    "head_learning_rate": (2e-3,             5e-3,       2e-5),
    "save_steps":         (100,              50,         2000),
}
# fmt: on

# %% [markdown]
# ## Setting up
#
# The method is in the cells below. The `trainbook` package does the chores: it reads files, saves checkpoints and
# draws. On Colab, or wherever it is missing, first run `%pip install git+URL` with this repository's URL.

# %%
import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import recall_score
from sklearn.svm import LinearSVC
from transformers import AutoModelForSequenceClassification, PreTrainedModel, pipeline

from trainbook import plots
from trainbook.batches import Batch, Batches, Row
from trainbook.inference import predict_logits
from trainbook.mapping import map_rows
from trainbook.metrics import ClassificationMetrics
from trainbook.packing import accept_packed, can_pack, pack
from trainbook.predicting.texts import TextClassifier, check_texts, predict_texts
from trainbook.pretrained import load_config, load_model, load_tokenizer
from trainbook.progress import format_duration, say
from trainbook.readers import read_labelled_texts
from trainbook.run import Run
from trainbook.settings import at_least
from trainbook.training import train

# %% [markdown]
# Starting a run fills in the preset and opens the folder that the results will go to. It also checks every
# parameter, so that a slip fails now and not an hour in. A parameter takes its type from its presets, and
# `allowed` narrows that.

# %%
run = Run.from_notebook("bert_yelp", globals(), PRESETS, allowed={"max_length": at_least(4)})
settings = run.settings
tokenizer = load_tokenizer(settings.model)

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
# ## Two baselines
#
# A score means little until you know what is easy. The floor is always answering with the commonest class.
# The real rival is TF-IDF, which counts words and pairs of words, under a linear model: it trains in
# seconds, and on plenty of tasks it is all that you need. It gets the same rows as BERT, and its one
# setting is tuned on validation.


# %%
def texts_of(name: str) -> Iterator[str]:
    return map(" ".join, zip(*(splits[name][field] for field in text_fields), strict=True))


def predict_with_tfidf() -> dict[str, np.ndarray]:
    say(f"Fitting TF-IDF on {len(labels['train']):,} texts.")
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|\S", max_features=200_000)
    features = {"train": words.fit_transform(texts_of("train"))}
    features |= {name: words.transform(texts_of(name)) for name in ("validation", "test")}
    candidates = [LinearSVC(C=c, class_weight="balanced", random_state=0) for c in (0.1, 0.3, 1, 3)]
    fits = [candidate.fit(features["train"], labels["train"]) for candidate in candidates]
    best = max(fits, key=lambda fit: fit.score(features["validation"], labels["validation"]))
    return {name: best.predict(features[name]) for name in ("validation", "test")}


score = ClassificationMetrics(label_names, settings.extra_metrics)
tfidf = run.compute_once(predict_with_tfidf)  # with several workers, one fits it for all of them
majority = classes[counts.argmax()]
for name, guess in {"majority class": majority, "TF-IDF": tfidf["validation"]}.items():
    say(f"Validation accuracy of {name}: {np.mean(labels['validation'] == guess):.3f}")

# %% [markdown]
# ## From text to tokens
#
# BERT reads tokens: whole words if they are common, and pieces of words if not. The first token is a marker,
# and the classifier reads the whole review's meaning from what BERT makes of that one.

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
    texts, is_pair = [rows[field] for field in text_fields], len(text_fields) == 2
    whole = tokenizer(*texts, verbose=False)["input_ids"]
    if cut_to and keep_ending and not is_pair:
        kept = {"input_ids": [keep_both_ends(ids, cut_to) for ids in whole]}
    else:
        cut = tokenizer(*texts, truncation=True, max_length=cut_to)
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
# The model is the pretrained encoder plus a *head*: a new, random layer with one output for each class. If
# `model` is a classifier already, a class that it knows by name keeps its part of the head.
#
# Two parts of BERT do care where a text ends. Positions must restart at each text, and attention, the only
# place where tokens meet, must not cross from one text into the next. `accept_packed` sees to both, and
# leaves the weights as they are.


# %%
def build_model() -> PreTrainedModel:
    classifier = load_model(AutoModelForSequenceClassification, settings.model, config)
    if packed:
        accept_packed(classifier)
    return classifier


# %% [markdown]
# A speed-up that changes the answer is a bug, so check: two texts packed together must give the logits that
# they give when padded.

# %%
torch.manual_seed(settings.seed)  # for the new head
untrained, pair = build_model(), tokenizer(["Lovely.", "Cold soup, and we waited an hour for it."])
if packed:
    with torch.no_grad():
        when_packed = untrained(**pack(pair["input_ids"])).logits
        when_padded = untrained(**tokenizer.pad(pair, return_tensors="pt")).logits
    print(f"Largest difference between packed and padded logits: {(when_packed - when_padded).abs().max():.0e}")
del untrained

# %% [markdown]
# ## The loss
#
# Cross-entropy is the negative log of the probability that the model gave the right class. A model that
# knows nothing should start near an even guess's: if yours does not, look for a bug before you train.
#
# The function returns a **sum**, which `train` divides by the size of the whole batch. A mean would be
# wrong as soon as the batch is shared unevenly among workers: a text in a small share would count for more.
#
# Where one class has most of the rows, always answering with it is a cheap way to a low loss. `class_weights`
# makes a text count for more, the rarer its class. That finds more of the rare class, and costs some accuracy.

# %%
rarity = np.ones(len(label_names), np.float32)
rarity[classes] = counts.mean() / counts  # 1 on average over the rows


def summed_loss(classifier: PreTrainedModel, batch: Batch) -> torch.Tensor:
    inputs = {name: value for name, value in batch.items() if name != "labels"}
    logits = classifier(**inputs).logits
    weights = torch.tensor(rarity).to(logits.device, non_blocking=True) if settings.class_weights else None
    return torch.nn.functional.cross_entropy(logits.float(), batch["labels"], weights, reduction="sum")


torch.manual_seed(settings.seed)
with torch.no_grad():
    few = batches.load(0, batches.indices(0)[:8])
    first_loss = summed_loss(build_model(), few).item() / len(few["labels"])
print(f"Untrained, the loss is {first_loss:.2f}. An even guess would have {math.log(len(label_names)):.2f}.")

# %% [markdown]
# ## The schedule
#
# The first gradients come through a random head and are mostly noise, so the rate climbs from zero for a
# tenth of the run, and then falls back to zero to let the weights settle. The encoder needs only a nudge,
# while the head has everything to learn: in a short run it needs a far higher rate. Do not push the encoder's:
# at twice the `laptop` rate, some runs collapse and do no better than the majority class.


# %%
def learning_rate_of(parameter_name: str) -> float:
    is_head = parameter_name.startswith("classifier")
    return settings.head_learning_rate if is_head else settings.learning_rate


schedule = {"lr_scheduler_type": "linear", "warmup_steps": 0.1, "weight_decay": 0.01}

# %% [markdown]
# ## Training
#
# After each epoch the model is scored on validation, and the best weights are the ones you get back.


# %%
def validate(classifier: PreTrainedModel) -> dict[str, float]:
    truth = labels["validation"]
    predicted = predict_logits(classifier, tokens["validation"], collate, settings.batch_size).argmax(1)
    if settings.class_weights:  # plain accuracy would pick the epoch that neglects the rare classes most
        return {"balanced_accuracy": recall_score(truth, predicted, labels=np.unique(truth), average="macro")}
    return {"accuracy": np.mean(predicted == truth)}


# %% [markdown]
# `train` works out the number of steps from `epochs`, where `auto` gives a small file more passes.
# You can interrupt the next cell: it saves a checkpoint, and running it again carries on from there.

# %%
classifier = train(
    run, build_model, batches, summed_loss, validate=validate, schedule=schedule, learning_rate_of=learning_rate_of
)

# %% [markdown]
# Single batches are noisy, so read the smoothed loss. If it keeps falling while validation accuracy stalls,
# the model has begun to learn its training rows by heart, and more rows will help more than more epochs.

# %%
plots.training_curves(run.log())
if reviews.unused_training_rows and run.seconds_per_step:
    every_row = reviews.rows["train"] + reviews.unused_training_rows
    epoch = format_duration(every_row / settings.batch_size * run.seconds_per_step)
    say(f"With max_train_examples set to all, an epoch of {every_row:,} rows would take about {epoch} here.")

# %% [markdown]
# ## The score
#
# Now, and only now, the test rows. Other rows from the same source would give another accuracy;
# `accuracy_low` to `accuracy_high` is its 95% interval, and a change much smaller than that range may be
# luck. Macro F1 gives each class an equal say, however rare. `within_one` forgives a miss by one star.

# %%
logits = predict_logits(classifier, tokens["test"], collate, settings.batch_size)
truth, predicted = labels["test"], logits.argmax(1)
scores = {
    "fine-tuned": score(predicted, truth),
    "TF-IDF": score(tfidf["test"], truth),
    "majority class": score(np.full_like(truth, majority), truth),
}
plots.table(pd.DataFrame(scores).T)
if scores["fine-tuned"]["accuracy"] <= scores["majority class"]["accuracy_high"]:
    say("That is no clear gain on the majority class. Try more rows or steps, or half the learning_rate.")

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
# Where do the errors fall? Next to the diagonal, the model has the mood right and the strength wrong. Far
# from it, it has misread the review.

# %%
plots.confusion(truth, {"fine-tuned": predicted, "TF-IDF": tfidf["test"]}, label_names)

# %% [markdown]
# ## The most confident mistakes
#
# These teach the most. Look for sarcasm, for mixed verdicts, and for labels that you would dispute. On your
# own data, this is the quickest way to find mislabelled rows.

# %%
answers = pd.DataFrame(
    {
        "label": np.take(label_names, truth),
        "predicted": np.take(label_names, predicted),
        "confidence": torch.tensor(logits).softmax(1).amax(1).tolist(),
        **splits["test"].select_columns(text_fields)[:],
    }
)
plots.table(answers[truth != predicted].nlargest(5, "confidence"))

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
    baseline=scores["TF-IDF"],
    other_baselines={"majority_class": scores["majority class"]},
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
# trainbook predict runs/tickets inbox.csv --out labelled.csv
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
# 1. Set `head_learning_rate` to the value of `learning_rate`. How much later does the loss leave 1.61?
# 2. Set `keep_ending` to `False`, on the `laptop` preset. What was the ending worth?
# 3. Add `label_smoothing=0.1` to the loss, and look at the confidence of the worst mistakes.
