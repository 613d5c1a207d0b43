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
# [`bert_yelp`](bert_yelp.ipynb) gives each text exactly one class. Many tables do not fit that. A customer's
# message may be about delivery *and* price, or about neither, which is *multi-label classification*. An essay has
# a grade, and two sentences have a similarity, which is *regression*. This notebook does both, and tells from
# your labels which one you need. It builds on `bert_yelp`, so read that first. These are the main changes:
#
# | | one class | tags | a score |
# |:--|:--|:--|:--|
# | the outputs | a softmax over the classes | a sigmoid for each tag | one number |
# | the loss | cross-entropy | binary cross-entropy | squared error |
# | the answer | the likeliest class | each tag over its threshold | that number |
#
# | preset | trains | on 2 CPU cores | test macro F1 (95% interval) | best baseline |
# |:--|:--|:--|:--|:--|
# | `sample`, default | 6-layer BERT on 400 model-written messages | 32 s, 1.2 GB | 0.85 (0.79 to 0.90) | 0.81 |
# | `laptop` | 12-layer BERT on 41,000 comments, 28 tags | 20 min, 2.0 GB | **0.53** (0.50 to 0.55) | 0.50 |
# | `full` | BERT-base on all 43,410 of them | needs a GPU | not measured here | |
#
# Here is the `laptop` run on GoEmotions, whose Reddit comments were labelled by raters for Demszky et al.
#
# ![Each emotion's F1 for the model and for TF-IDF](figures/tags_and_scores_laptop.png)

# %% [markdown]
# ## Parameters
#
# Edit them here, or from a terminal: `trainbook run tags_and_scores -p data tickets.csv`. `None` means the
# preset's value, from the table below.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a Hub id; a table, such as CSV, Excel or JSON; or a folder of train and test files
text_column = None  # None finds it; a list of two makes a task on pairs of texts
join_columns = None  # columns to read as one text, such as ["subject", "body"]
label_column = None  # the column of tags or of scores; None finds it
tag_columns = None  # in its place, the columns of 0 and 1, one for each tag; None finds them
group_column = None  # rows that agree in it, such as one customer's, stay in one split
time_column = None  # the latest rows by this column are the ones held out
predict = None  # a file or folder of texts without labels, to answer in predictions.csv
model = None  # a Hub id, a folder, or a finished run to take the encoder of; None chooses by the texts' language
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data
seed = 0  # decides the splits, the order of the rows and dropout
batch_size = None  # texts per step, over all the workers together; auto is 32 for many short texts, or 16
learning_rate = None  # the peak rate of the encoder's top layer
head_learning_rate = None  # the peak rate of the output layer
epochs = None  # a number, or auto for two to six by the rows and labels, but within token_budget
max_steps = None  # replaces epochs; 0 scores the model that training would start from
save_steps = None  # steps between checkpoints
dropout = None  # None keeps the model's rates; 0 turns all of it off
max_length = None  # tokens kept of a text in training
token_budget = None  # tokens to train on over all the epochs, which sizes whatever is auto; or all
max_train_examples = None  # a seeded subset of this size; all; or auto for as many rows as fit token_budget
max_eval_examples = None  # the same, for validation and for test
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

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
# A preset is a column of this table. As in `bert_yelp`, `auto` takes as many rows and epochs as fit
# `token_budget`.

# %%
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
# ## Setting up
#
# On Colab, or wherever `trainbook` is missing, first run `%pip install git+URL` with this repository's URL.

# %%
import copy
import time

import numpy as np
import pandas as pd
import torch
from scipy.special import expit as sigmoid
from sklearn.linear_model import Ridge
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers import AutoModelForSequenceClassification, PreTrainedModel, pipeline

from trainbook import plots, texts
from trainbook.batches import Batch, Batches, Row
from trainbook.inference import predict_logits
from trainbook.intervals import interval
from trainbook.mapping import map_rows
from trainbook.packing import accept_packed, can_pack, pack
from trainbook.predicting.texts import check_texts, predict_texts
from trainbook.pretrained import load_config, load_model, load_tokenizer
from trainbook.progress import say
from trainbook.readers import read_tags_or_scores
from trainbook.run import Run
from trainbook.settings import at_least
from trainbook.training import train

# %%
allowed = {"max_length": at_least(4), "label_kind": ["tags", "scores"]}
run = Run.from_notebook("tags_and_scores", globals(), PRESETS, allowed)
settings = run.settings

# %% [markdown]
# ## The data
#
# Tags may come as lists, as one text such as `delivery, price`, or as a column of 0 and 1 for each tag. A row may
# have none. A column of numbers is read as scores.
#
# The `sample` messages are **model-written**, and their tags are model-labelled. Their score shows that the
# notebook works, and no more. To see the same cells predict a number, set `data` to `sample:reviews`.

# %%
configuration = settings.data_config or ("simplified" if settings.data == EMOTIONS else None)
dataset = run.read(read_tags_or_scores, config=configuration)
splits, label_names, has_tags = dict(dataset.splits), dataset.label_names, dataset.kind == "tags"
if len(dataset.test_copies):  # test rows that are in train too, which are scored apart
    splits["copies"] = dataset.test_copies
held_out = [name for name in splits if name != "train"]
text_fields = [name for name in splits["train"].column_names if name != "label"]  # text, and text_pair if any
if settings.predict and run.is_main:
    check_texts(settings.predict, dataset.text_columns)

# %% [markdown]
# Tags become a *multi-hot* vector, with a place for each tag and a 1 wherever the text has it. Scores are
# *standardized*, to a mean of 0 and a standard deviation of 1, so that one learning rate suits grades and house
# prices alike. Either way, a row's *target* has a number for each of the model's outputs.

# %%
if has_tags:
    truth = {name: texts.as_indicators(rows["label"][:], len(label_names)) for name, rows in splits.items()}
    centre, spread = 0.0, 1.0
else:
    truth = {name: np.array(rows["label"][:]) for name, rows in splits.items()}
    centre, spread = float(truth["train"].mean()), float(truth["train"].std())


def as_targets(labels: np.ndarray) -> np.ndarray:
    return ((labels - centre) / spread).reshape(len(labels), -1).astype(np.float32)  # (texts, outputs)


def readable(labels: np.ndarray) -> list:
    return [np.compress(row, label_names).tolist() for row in labels] if has_tags else labels.tolist()


targets = {name: as_targets(labels) for name, labels in truth.items()}
first_rows = pd.DataFrame(splits["train"].select_columns(text_fields)[:5])
plots.table(first_rows.assign(label=readable(truth["train"][:5]), target=list(targets["train"][:5].round(2))))

# %% [markdown]
# ## The loss
#
# A softmax makes the classes compete, since their probabilities must add up to 1. Tags must not compete. So each
# tag's logit goes through a *sigmoid* of its own, which turns any number into a probability between 0 and 1.

# %%
example = torch.tensor([3.0, 2.0, -3.0])  # the logits of a text that has the first two of three tags
print("softmax:", example.softmax(0).numpy().round(2))
print("sigmoid:", example.sigmoid().numpy().round(2))

# %% [markdown]
# Each tag is then a question with a yes or a no. *Binary cross-entropy* is the negative log of the probability
# that the model gave the right answer, and we add it up over the tags. For a score, the loss is the squared
# error.
#
# Both functions return a **sum**, which `train` divides by the number of targets in the whole batch.


# %%
def loss_of(outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    if has_tags:
        return binary_cross_entropy_with_logits(outputs, wanted, reduction="sum")
    return ((outputs - wanted) ** 2).sum()


def summed_loss(predictor: PreTrainedModel, batch: Batch) -> torch.Tensor:
    inputs = {name: value for name, value in batch.items() if name != "labels"}
    outputs = predictor(**inputs).logits  # (texts, outputs)
    return loss_of(outputs.float(), batch["labels"])


# %% [markdown]
# ## From outputs to answers
#
# It is tempting to give a text each tag whose probability is over 0.5. But the probability of a rare tag seldom
# gets that high, so it would hardly ever be given. Each tag needs a *threshold* of its own.
#
# We judge a threshold by *F1*, which balances *precision*, the share of given tags that are right, against
# *recall*, the share of true tags that are found. `choose_thresholds` tries a range on the validation rows. The
# best for a rare tag may be a fluke of two or three rows, so it is drawn towards the one that is best for all
# tags together.

# %%
CANDIDATES = np.linspace(-6, 3, 91)  # as logits: probabilities from 0.002 to 0.95
PRIOR_ROWS = 20  # a tag with this many validation rows goes halfway from the shared threshold to its own


def choose_thresholds(logits: np.ndarray) -> np.ndarray:
    has_tag = truth["validation"]  # (texts, tags)
    f1 = np.array([texts.f1_by_tag(logits >= each, has_tag) for each in CANDIDATES])  # (candidates, tags)
    shared = np.median(CANDIDATES[f1.sum(1) == f1.sum(1).max()])
    own = np.array([np.median(CANDIDATES[column == column.max()]) for column in f1.T])  # (tags,)
    trust = has_tag.sum(0) / (has_tag.sum(0) + PRIOR_ROWS)
    return trust * own + (1 - trust) * shared


def to_answers(outputs: np.ndarray, on_validation: np.ndarray) -> np.ndarray:
    if has_tags:
        return outputs >= choose_thresholds(on_validation)  # (texts, tags)
    return outputs[:, 0].astype(float) * spread + centre  # (texts,), in the data's own units


# %% [markdown]
# *Macro F1* is the mean F1 of the tags that the rows have, so a rare tag counts as much as a common one. For
# scores we use *Spearman's correlation*, which is 1 if the predictions put the texts in the right order and 0 if
# they say nothing about it.

# %%
score_name, main_score = ("macro_f1", texts.macro_f1) if has_tags else ("spearman", texts.spearman)


def validation_score(outputs: np.ndarray) -> float:
    return main_score(to_answers(outputs, outputs), truth["validation"])


def scores_of(outputs: np.ndarray) -> dict[str, float]:
    loss = loss_of(torch.tensor(outputs), torch.tensor(targets["validation"])) / outputs.size
    return {score_name: validation_score(outputs), "loss": loss.item()}


# %% [markdown]
# ## The encoder and its batches
#
# As in `bert_yelp`, the encoder is chosen for the texts' language, and a batch's texts are laid end to end without
# padding. A pair of texts goes in as one sequence, so the encoder can compare them word by word.

# %%
multilingual = "FacebookAI/xlm-roberta-base" if settings.preset == "full" else SMALL_MULTILINGUAL
is_open = model is None and not (settings.predict and run.was_finished)  # a finished run has its model
encoder_name = texts.choose_encoder(splits["train"], settings.model, multilingual, may_switch=is_open)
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
# `problem_type` is saved with the model. It tells whoever loads it to apply a sigmoid to each output, or nothing.

# %%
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
# `trainbook evaluate` and `trainbook predict` will prepare new texts with the same functions.


# %%
def to_inputs(rows: Batch) -> Batch:
    return inputs_of(pd.DataFrame(tokenize(rows, cut_to=None)).to_dict("records"))


run.record_task(texts.TextTagger if has_tags else texts.TextScorer, to_inputs=to_inputs)

# %% [markdown]
# ## Two baselines
#
# The first is a linear model on TF-IDF, which counts words and runs of characters. It is fitted by *ridge
# regression*: least squares, with a penalty on large weights. For tags its target is 3 where a text has the tag
# and -3 where not, so that its outputs fall in the range of our candidate thresholds.

# %%
fitting_rows = texts.baseline_rows(len(splits["train"]), settings.seed)  # all, up to 100,000
fitting_targets = targets["train"][fitting_rows]


def predict_with_tfidf() -> dict[str, np.ndarray]:
    say(f"Fitting TF-IDF on {len(fitting_rows):,} texts.")
    rows = splits | {"train": splits["train"].select(fitting_rows)}
    features = texts.tfidf_features(rows, len(label_names))  # for each split, (texts, words and runs)
    wanted = 6 * fitting_targets - 3 if has_tags else fitting_targets

    def outputs_under(penalty: float) -> dict[str, np.ndarray]:
        fit = Ridge(penalty, solver="lsqr", tol=1e-3).fit(features["train"], wanted)
        return {name: fit.predict(features[name]).reshape(-1, len(label_names)) for name in held_out}

    fits = map(outputs_under, (10, 3, 1, 0.3, 0.1))
    return texts.best_of(fits, lambda outputs: validation_score(outputs["validation"]))


tfidf = run.compute_once(predict_with_tfidf)

# %% [markdown]
# The second is a *linear probe*: the model's last layer, trained alone on the frozen encoder's vectors, with the
# loss above. Fine-tuning starts from it. That matters most for rare tags. A random head gives each tag a
# probability of one half, and a short run would be spent on learning that most tags are absent.


# %%
def load_predictor() -> PreTrainedModel:
    torch.manual_seed(settings.seed)  # for any new weights
    predictor = load_model(AutoModelForSequenceClassification, settings.model, config)
    texts.add_mean_pooling(predictor)
    if packed:
        accept_packed(predictor)
    return predictor


def choose_probe(features: dict[str, np.ndarray]) -> texts.Probe:
    probes = (
        texts.fit_probe(features["train"], fitting_targets, len(label_names), loss_of, penalty)
        for penalty in texts.PENALTIES
    )
    return texts.best_of(probes, lambda probe: validation_score(probe(features["validation"])))


def linear_probe() -> dict[str, np.ndarray]:
    predictor, rows = load_predictor().to(run.device), tokens["train"].select(fitting_rows)
    texts.centre_features(predictor, rows, collate)
    say(f"Reading {len(rows):,} texts with the frozen encoder.")
    started = time.monotonic()
    features = {"train": texts.features_of(predictor, rows, collate, run.precision)}  # (texts, width)
    found = {"seconds_per_token": (time.monotonic() - started) / lengths[fitting_rows].sum()}
    features |= {name: texts.features_of(predictor, tokens[name], collate, run.precision) for name in held_out}

    probe = choose_probe(features)
    probe.write_into(texts.output_layer(predictor))
    return found | {name: probe(features[name]) for name in held_out} | texts.head_weights(predictor)


probe = run.fit_once(linear_probe)
baselines = {"TF-IDF": tfidf, "frozen encoder": probe}

# %% [markdown]
# Pairs with scores have a third rival, which needs no training. Read each text of a pair alone, and take the
# cosine of the angle between their two vectors. This *cosine similarity* is near 1 for texts that mean the same.
# A straight line turns it into the data's units.


# %%
def cosine_baseline() -> dict[str, np.ndarray]:
    some = fitting_rows[:: max(len(fitting_rows) // 500, 1)]  # enough to fit a line
    pairs = splits | {"train": splits["train"].select(some)}
    cosines = {name: texts.cosine_similarities(run, rows) for name, rows in pairs.items()}
    line = Ridge(1e-6).fit(cosines["train"], targets["train"][some, 0])
    return {name: line.predict(cosines[name])[:, None] for name in held_out}


if len(text_fields) == 2 and not has_tags:
    baselines["cosine similarity"] = run.fit_once(cosine_baseline)

on_validation = {name: validation_score(outputs["validation"]) for name, outputs in baselines.items()}
baseline_name = max(on_validation, key=lambda name: on_validation[name])
say(f"Validation {score_name}: " + ", ".join(f"{name} {score:.3f}" for name, score in on_validation.items()) + ".")

# %% [markdown]
# ## Training
#
# The recipe is `bert_yelp`'s: frozen word vectors, a warm-up, and lower rates for the lower layers. The probe is a
# candidate too, so you never get a model that validates worse than it.

# %%
LAYER_DECAY = 0.9


def build_model() -> PreTrainedModel:
    predictor = load_predictor()
    texts.load_head(predictor, probe)
    for name, weight in predictor.named_parameters():
        if "word_embeddings" in name:
            weight.requires_grad = False
    return predictor


def learning_rate_of(parameter_name: str) -> float:
    if parameter_name.startswith("classifier"):
        return settings.head_learning_rate
    return settings.learning_rate * LAYER_DECAY ** texts.depth_of(parameter_name, config)


def outputs_on(split: str, predictor: PreTrainedModel) -> np.ndarray:
    return predict_logits(predictor, tokens[split], collate, settings.batch_size)


def validate(predictor: PreTrainedModel) -> dict[str, float]:
    return scores_of(outputs_on("validation", predictor))


schedule = {"lr_scheduler_type": "linear", "warmup_steps": 0.1, "weight_decay": 0.01}
auto_epochs = texts.plan_epochs(settings, lengths, len(label_names))
texts.say_expected_time(settings, lengths, auto_epochs, probe["seconds_per_token"])

# %%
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
trained_layer = copy.deepcopy(texts.output_layer(predictor)).requires_grad_(False)
thresholds = choose_thresholds(outputs_on("validation", predictor)) if has_tags else None

# %%
plots.training_curves(run.log(), start=scores_of(probe["validation"]))

# %% [markdown]
# ## Put the last step into the model
#
# Whoever loads the model will not have `to_answers`, so we write it into the last layer. Subtracting each tag's
# threshold from its bias moves that threshold to a logit of 0, which is a sigmoid of 0.5. For a score, multiplying
# by the spread and adding the centre undoes the standardizing.

# %%
if not run.was_finished:  # a finished run's model has this step in it already
    weight, bias = trained_layer.weight.cpu(), trained_layer.bias.cpu()  # (outputs, width) and (outputs,)
    if has_tags:
        bias = bias - torch.tensor(thresholds)
        tuned = dict(zip(label_names, sigmoid(thresholds).round(4).tolist(), strict=True))
        predictor.config.thresholds_moved_to_half = tuned  # for the record
        plots.table(pd.DataFrame({"threshold": tuned}).assign(share_of_texts=truth["train"].mean(0)).head(10))
    else:
        weight, bias = weight * spread, bias * spread + centre
    texts.output_layer(predictor).load_state_dict({"weight": weight, "bias": bias})


def answers_on(split: str) -> np.ndarray:
    outputs = outputs_on(split, predictor)
    return outputs >= 0 if has_tags else outputs[:, 0]


# %% [markdown]
# ## The score
#
# Now the test rows, on which no threshold was tuned. Each metric has its 95% interval. *Micro F1* pools the
# decisions on all the tags, so common tags count for more. For scores, *Pearson's correlation* says how well the
# predictions follow a straight line, and the *mean absolute error* how far off they are, in the data's own units.

# %%
metrics_of = texts.tag_metrics if has_tags else texts.regression_metrics
answers = {"fine-tuned": answers_on("test")}
answers |= {name: to_answers(outputs["test"], outputs["validation"]) for name, outputs in baselines.items()}
scores = {name: metrics_of(given, truth["test"]) for name, given in answers.items()}
plots.table(pd.DataFrame(scores).T)

gain = interval(main_score, answers["fine-tuned"], truth["test"], against=answers[baseline_name])
verdict = texts.verdict(gain, score_name, baseline_name, dataset.unused_training_rows)

# %% [markdown]
# Papers score a benchmark's whole test split, even where it has copies of training rows. If yours has any, here is
# that figure too.

# %%
other_scores = {}
if "copies" in splits:
    all_answers = np.concatenate([answers["fine-tuned"], answers_on("copies")])
    other_scores["test_split_as_given"] = metrics_of(all_answers, np.concatenate([truth["test"], truth["copies"]]))
    plots.table(pd.DataFrame(other_scores).T)

# %% [markdown]
# ## Where it goes wrong
#
# For tags, see which ones fail. A tag's *support* is its number of test rows, and an F1 on a handful of them is
# mostly luck. For scores, look for a cloud that is flatter than the diagonal: a model that is unsure plays safe,
# and stays near the mean.

# %%
compared, details = {name: answers[name] for name in ("fine-tuned", baseline_name)}, {}
if has_tags:
    by_tag = {name: texts.scores_by_label(given, truth["test"], label_names) for name, given in compared.items()}
    texts.plots.f1_by_tag(by_tag)
    plots.table(by_tag["fine-tuned"].head(10))
    details["by_tag"] = by_tag["fine-tuned"].to_dict("index")
else:
    texts.plots.predicted_against_true(compared, truth["test"])

# %% [markdown]
# These are the test rows that are furthest off. With tags, check whether the label or the model has left one out.

# %%
labelled = pd.DataFrame({"label": readable(truth["test"]), "predicted": readable(answers["fine-tuned"])})
labelled = labelled.assign(**splits["test"].select_columns(text_fields)[:])
errors = abs(as_targets(answers["fine-tuned"]) - targets["test"]).sum(1)  # (texts,)
plots.table(labelled.iloc[np.argsort(-errors, kind="stable")[:5]])

# %% [markdown]
# ## Save it, reload it, use it

# %%
keys = {"TF-IDF": "tfidf", "frozen encoder": "frozen_encoder", "cosine similarity": "cosine_similarity"}
run.finish(
    predictor,
    tokenizer,
    metrics=scores["fine-tuned"],
    baseline=scores[baseline_name],
    other_baselines={keys[name]: scores[name] for name in baselines},
    baseline_validation=scores_of(probe["validation"]),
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
# The saved model needs `transformers` alone. With `top_k=None` the pipeline returns every output: a text has each
# tag whose `score` is 0.5 or more. Since we moved the bias, that `score` is no longer a probability. A model of
# scores has one output, and its `score` is the prediction.

# %%
new_text = "The pan is lovely, but it came a week late and costs less everywhere else."
if run.is_main:  # with several workers, only the first has written the model
    answer = pipeline("text-classification", model=run.model_dir, device="cpu", top_k=None)
    (outputs,) = answer([dict.fromkeys(text_fields, new_text)], truncation=True)
    plots.table(pd.DataFrame(outputs).head(10))
    if settings.predict:
        plots.table(predict_texts(run.output_dir, settings.predict))

# %% [markdown]
# ## Make it yours
#
# ```
# trainbook run tags_and_scores -p data tickets.xlsx -p output_dir runs/tickets
# trainbook run tags_and_scores -p data pairs.csv -p text_column "[question, answer]" -p label_column grade
# trainbook predict runs/tickets inbox.csv --out tagged.csv
# ```
#
# **Things to try.** Judge each by its validation score, and leave the test score for the winner.
#
# 1. Make `choose_thresholds` return zeros, which is a probability of 0.5 for every tag. Which tags lose the most?
# 2. Set `data` to `sample:reviews`, to predict stars as a number. Which stars are predicted worst?
# 3. On those stars, replace the squared error with the absolute error. What happens to `mean_absolute_error`?
