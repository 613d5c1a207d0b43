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
# # Fine-tune a classifier on your own photos
#
# A few hundred photos are too few to teach a network to see, and plenty to teach one that already can. You will
# fit a linear *probe* to a pretrained model's features in seconds, fine-tune the model from there, find the
# photos that are probably in the wrong folder, and save a classifier that anyone can load. Set `data` to a folder
# that holds a folder for each class, or your photos and a table of their labels.
#
# | preset | trains | on 2 CPU cores | test accuracy (95% interval) | the probe |
# |:--|:--|:--|:--|:--|
# | `sample`, default | DINOv2-small on 72 drawings of leaves | 56 s, 1.7 GB | 0.98 (0.88 to 1.00) | 0.98 |
# | `laptop` | the same on 153 photos of leaves | 3 min, 2.1 GB | **0.93** (0.87 to 0.96) | 0.90 |
# | `full` | all of DINOv2-base | needs a GPU | not measured here | |
#
# The times are from a CPU with native bf16. Here is the `laptop` run on 128 test photos of bean leaves, collected
# and labelled by the Makerere AI Lab and NaCRRI.
#
# ![Confusion matrices of fine-tuning and of the probe on bean leaves](figures/fine_tune_photos_laptop.png)

# %% [markdown]
# ## Parameters
#
# Edit them here, or from a terminal: `trainbook run fine_tune_photos -p data my-photos`. `None` means the
# preset's value, from the table below.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a Hub id; a folder of class folders; or a folder of photos with a table of labels, or that table
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
image_column = None  # the table's column of file names; None finds it
label_column = None  # its column of classes; None finds it
missing_labels = None  # labels that mean "no label", such as -1
labels_are_classes = False  # True takes each label for a class, though it looks like a score, a list or -1
encoding = None  # of the table, such as cp1250; None finds it
separator = None  # between the table's fields; None finds it
header = None  # True, False, or the number of the row that names the columns; None finds it
predict = None  # an image or a folder of images without labels, to label in predictions.csv
model = None  # a Hub id or a folder, such as microsoft/resnet-50
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data
seed = 0  # decides the splits, the order of the photos and their augmentation
flip = None  # whether a mirrored photo keeps its class; not so for writing, or for left and right
trained_share = None  # the share of the weights to fine-tune, counted back from the last layer
batch_size = None  # photos per step, over all the workers together
learning_rate = None  # the peak of the schedule
epochs = None  # a number, or auto for more epochs on fewer photos
max_steps = None  # replaces epochs; 0 saves the probe, with no fine-tuning
save_steps = None  # steps between checkpoints
dropout = None  # None keeps the model's rates; 0 turns all of it off
max_eval_examples = None  # a seeded subset of this size for validation and for test, or all
max_unreadable_share = 0.05  # of photos that are damaged, missing or have a blank label; more stops the run
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

# %% [markdown]
# A preset is a column of this table. The rates are tiny, since the model needs only a nudge.

# %%
BEANS, DINO = "AI-Lab-Makerere/beans", "facebook/dinov2-small"
# fmt: off
PRESETS = {
    #                 sample           laptop  full
    "data":          ("sample:leaves", BEANS,  BEANS),
    "model":         (DINO,            DINO,   "facebook/dinov2-base"),
    "flip":          (True,            True,   True),
    "trained_share": (0.25,            0.5,    1.0),
    "batch_size":    (12,              16,     32),
    "learning_rate": (5e-6,            1e-5,   5e-6),
    "epochs":        ("auto",          "auto", "auto"),
    "auto_images":   (150,             5000,   1_000_000),  # auto shows the model about this many photos,
    "auto_epochs":   (2,               10,     30),  # in at most this many epochs
    "save_steps":    (50,              50,     500),
}
# fmt: on

# %% [markdown]
# ## Setting up
#
# The method is in the cells below. The `trainbook` package does the chores: it reads files, saves checkpoints and
# draws. On Colab, or wherever it is missing, first run `%pip install git+URL` with this repository's URL.

# %%
from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForImageClassification, PreTrainedModel, pipeline

# %%
from trainbook import plots
from trainbook.batches import Batch
from trainbook.images import (
    ImageBatches,
    ImageSplit,
    Preprocessing,
    answer_table,
    extract_features,
    head_of,
    out_of_fold,
    plan_steps,
    read_labelled_images,
)  # fmt: skip
from trainbook.images import plots as image_plots
from trainbook.inference import predict_logits
from trainbook.metrics import ClassificationMetrics
from trainbook.predicting.images import ImageClassifier, find_images, predict_images
from trainbook.pretrained import load_config, load_image_processor, load_model
from trainbook.progress import say
from trainbook.run import Run
from trainbook.settings import between
from trainbook.training import train

# %% [markdown]
# Starting a run fills in the preset and opens the folder that the results will go to. It also checks every
# parameter, so that a slip fails now and not an hour in.

# %%
run = Run.from_notebook("fine_tune_photos", globals(), PRESETS, allowed={"trained_share": between(0, 1)})
settings = run.settings
if settings.predict:
    find_images(settings.predict)  # a wrong path fails now, and not after the training

# %% [markdown]
# ## The photos
#
# A pretrained model expects photos prepared as they were in its own training, and its *processor* knows how:
# resize, crop the middle, and rescale the colours. Decoding a large photo can take longer than learning from
# it, so the first two are done once and kept on disk. Only the rescaling, `normalize`, is left for each step.
#
# Splits that your folder lacks are cut from `train`, with copies of a file kept on one side. The `sample` leaves
# are **drawn by a program**, and two of them are filed under the wrong class on purpose.

# %%
processor = load_image_processor(settings.model)
preprocessing = Preprocessing(processor)
photos = run.read(read_labelled_images, to_pixels=preprocessing.to_pixels)
run.record_task(ImageClassifier)  # for trainbook evaluate and trainbook predict
label_names = photos.label_names

# %% [markdown]
# This is all that the model will see of them. If the crop has cut off what tells your classes apart, no training
# will bring it back.

# %%
image_plots.by_class(photos.train, label_names)

# %% [markdown]
# ## Features, computed once
#
# A classifier is a *backbone*, which turns a photo into a few hundred numbers, and a *head*: one linear layer
# from those features to the classes. The head is new, and the backbone has already learnt from millions of
# photos. As long as we leave it alone, each photo needs to go through it only once.

# %%
config = load_config(
    settings.model,
    dropout=settings.dropout,
    id2label=dict(enumerate(label_names)),  # so that the saved model answers in your folders' names
    label2id={name: index for index, name in enumerate(label_names)},
    problem_type="single_label_classification",
)
say("Computing each photo's features.")
pretrained = nn.Module.to(load_model(AutoModelForImageClassification, settings.model, config), run.device)
splits = {"train": photos.train, "validation": photos.validation, "test": photos.test}
features = {
    name: extract_features(pretrained, split, preprocessing, settings.batch_size) for name, split in splits.items()
}
del pretrained
print("{:,} training photos, with {:,} features each".format(*features["train"].shape))

# %% [markdown]
# ## The baseline: a linear probe
#
# Training the head alone is logistic regression. With more features than photos it could fit any labels at all,
# so its weights are held back, the more tightly the lower `C` is. A few dozen validation photos are too few to
# choose `C` by, so we *cross-validate*: fit on four fifths of the training photos, predict the other fifth, and
# go round until each has been predicted by a probe that never saw it.

# %%
centre, spread = features["train"].mean(0), np.sqrt(features["train"].var(0).sum()) or 1.0
scaled = {name: (values - centre) / spread for name, values in features.items()}  # one C suits any backbone


def fit_probe(c: float, inputs: np.ndarray, labels: np.ndarray) -> LogisticRegression:
    return LogisticRegression(C=c, solver="newton-cg", tol=1e-7).fit(inputs, labels)


def surprise(probabilities: np.ndarray) -> float:
    return -np.log(probabilities[range(len(photos.train)), photos.train.labels] + 1e-9).mean()


tried = {c: out_of_fold(partial(fit_probe, c), scaled["train"], photos.train) for c in (1, 3, 10, 30, 100)}
best_c = min(tried, key=lambda c: surprise(tried[c]))
probe = fit_probe(best_c, scaled["train"], photos.train.labels)
accuracy = np.mean(tried[best_c].argmax(1) == photos.train.labels)
say(f"With C={best_c}, the probe's cross-validated accuracy is {accuracy:.3f}.")

# %% [markdown]
# ## Photos that may be in the wrong folder
#
# Those predictions have a second use. When a probe that never saw a photo is sure that it belongs elsewhere,
# either the photo is hard or its label is wrong. Look at each, move the ones that are wrong, and run again: in
# a small set, a few corrected labels can be worth more than any tuning.

# %%
opinions = answer_table(photos.train, tried[best_c], label_names)
suspects = opinions[opinions["label"] != opinions["predicted"]].sort_values("confidence", ascending=False)
image_plots.answers(photos.train, suspects.head(6), "Training photos that may be mislabelled")
plots.table(suspects.head(6))

# %% [markdown]
# ## Start from the probe
#
# Fine-tuning lets the features themselves adapt. Under a random head, the first gradients would be noise, and
# would damage the very features that we came for. So the head starts as the probe, with the centring and scaling
# folded into its weights.


# %%
def start_from_probe(head: nn.Linear) -> None:
    weight = probe.coef_ / spread
    bias = probe.intercept_ - weight @ centre
    if len(label_names) == 2:  # scikit-learn then keeps one row, for the difference between the two logits
        weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})


# %% [markdown]
# Early layers find edges and textures, which suit any photo. Freezing them saves their share of the backward
# pass, and leaves fewer weights to overfit.
#
# A backbone such as ResNet also has *batch normalization*, which in training rescales by the statistics of the
# batch at hand. A few photos give poor statistics, and each worker would have its own. We keep the pretrained
# ones, so that a photo's result never depends on its neighbours.


# %%
def keep_statistics(norm: nn.Module, inputs: object) -> None:
    norm.eval()


def build_model() -> PreTrainedModel:
    classifier = load_model(AutoModelForImageClassification, settings.model, config)
    start_from_probe(head_of(classifier))
    still_to_freeze = (1 - settings.trained_share) * classifier.num_parameters()
    for weights in classifier.parameters():  # from the first layer to the last
        weights.requires_grad_(still_to_freeze <= 0)
        still_to_freeze -= weights.numel()
    head_of(classifier).requires_grad_()
    for module in classifier.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.register_forward_pre_hook(keep_statistics)
    return classifier


# %% [markdown]
# Check it: before its first step, the model must give the probe's answers.

# %%
with torch.no_grad():
    start = build_model()
    given = start(pixel_values=preprocessing.normalize(photos.train.pixels([0, 1]))).logits.softmax(1)
gap = np.abs(given.numpy() - probe.predict_proba(scaled["train"][:2])).max()
print(f"Largest difference from the probe's probabilities: {gap:.0e}")
print(f"{start.num_parameters(only_trainable=True):,} of {start.num_parameters():,} weights will train.")
del start

# %% [markdown]
# ## Augmentation
#
# Each time that a photo comes up, the model sees another part of it, perhaps mirrored. The photo's four `dice`
# decide which. `grid_sample` reads the whole batch at once, at coordinates that run from -1 to 1.


# %%
def augment(pixels: Tensor, dice: Tensor) -> Tensor:
    zoom, down, across, mirror = dice.T[:, :, None, None]
    side = 0.6 + 0.4 * zoom  # of the part that is kept, as a share of the photo's
    ys, xs = (torch.linspace(-1, 1, length, device=pixels.device) for length in pixels.shape[2:])
    xs = xs * torch.where((mirror < 0.5) & settings.flip, -1, 1)
    xs, ys = side * xs + (1 - side) * (2 * across - 1), side * ys[:, None] + (1 - side) * (2 * down - 1)
    grid = torch.stack(torch.broadcast_tensors(xs, ys), dim=-1)
    return functional.grid_sample(pixels.float(), grid, padding_mode="border", align_corners=True)


batches = ImageBatches(photos.train, settings.batch_size, settings.seed, dice=4)
first = batches[0]
before, after = first["pixels"][:6], augment(first["pixels"], first["dice"])[:6]
image_plots.rows({"before": before, "after": after}, "A batch before and after augmentation")

# %% [markdown]
# ## Training
#
# The loss is cross-entropy, summed over the photos; `train` divides by the size of the whole batch. Label
# smoothing limits the harm of a wrong label. The rate is small, warms up for a tenth of the run, and falls along
# a cosine. The probe's weights are large, so a small change in the features moves the logits a long way: at a
# rate of 1e-4, the sample's model loses all that it knew within three steps.
#
# The model is scored on validation before its first step and after each epoch, and the best weights are kept. So
# if fine-tuning only does harm, you get the probe.


# %%
def summed_loss(classifier: PreTrainedModel, batch: Batch) -> Tensor:
    logits = classifier(pixel_values=preprocessing.normalize(augment(batch["pixels"], batch["dice"]))).logits
    return functional.cross_entropy(logits, batch["labels"], label_smoothing=0.1, reduction="sum")


def logits_of(classifier: PreTrainedModel, split: ImageSplit) -> np.ndarray:
    def collate(rows: list[int]) -> Batch:
        return {"pixel_values": preprocessing.normalize(split.pixels(rows))}

    return predict_logits(classifier, split, collate, settings.batch_size)


def validation_scores(logits: np.ndarray) -> dict[str, float]:
    labels = photos.validation.labels
    loss = functional.cross_entropy(torch.tensor(logits), torch.tensor(labels), label_smoothing=0.1)
    return {"accuracy": np.mean(logits.argmax(1) == labels), "loss": loss.item()}


def validate(classifier: PreTrainedModel) -> dict[str, float]:
    return validation_scores(logits_of(classifier, photos.validation))


schedule = {"lr_scheduler_type": "cosine", "warmup_steps": 0.1, "weight_decay": 0.01}
steps = plan_steps(settings, batches)

# %% [markdown]
# You can interrupt the next cell: it saves a checkpoint, and running it again carries on from there.

# %%
classifier = train(
    run, build_model, batches, summed_loss, steps=steps, validate=validate, validate_first=True, schedule=schedule
)

# %% [markdown]
# The model starts as the probe, so expect a low loss from the first step, and a gain of a few photos at most.

# %%
log = run.log()
plots.training_curves(log)
probe_validation = validation_scores(np.log(probe.predict_proba(scaled["validation"]) + 1e-30))
to_beat = probe_validation["accuracy"]
say(f"The probe's validation accuracy is {to_beat:.3f}, and one photo is worth {1 / len(photos.validation):.3f}.")
if steps and log["validation_accuracy"].max() < to_beat - 1e-9:
    say("No epoch did as well as the probe. Try a third of the learning_rate.")

# %% [markdown]
# ## The score
#
# Now, and only now, the test photos. Mind the 95% interval, from `accuracy_low` to `accuracy_high`: with 50 photos
# it is some twenty points wide, and only more test photos will narrow it. It also assumes that they are new to the
# model. Two shots of the same leaf, one in `train` and one in `test`, make the score too good.

# %%
logits = logits_of(classifier, photos.test)
truth, predicted, probed = photos.test.labels, logits.argmax(1), probe.predict(scaled["test"])
score = ClassificationMetrics(label_names, is_scale=False)
scores = {"fine-tuned": score(predicted, truth), "linear probe": score(probed, truth)}
plots.table(pd.DataFrame(scores).T)
plots.confusion(truth, {"fine-tuned": predicted, "linear probe": probed}, label_names)

# %% [markdown]
# Test photos that copy a training photo were left out of that score. Papers score a benchmark's whole test split,
# so if yours has such copies, here is that figure too.

# %%
other_scores = {}
if len(copies := photos.test_copies):
    on_copies = logits_of(classifier, copies).argmax(1)
    other_scores["test_split_as_given"] = score([*predicted, *on_copies], [*truth, *copies.labels])
    plots.table(pd.DataFrame(other_scores).T)

# %% [markdown]
# ## The most confident mistakes
#
# Look for what they share: poor light, a small subject, a background that belongs to another class. That is what
# to photograph next.

# %%
answers = answer_table(photos.test, torch.tensor(logits).softmax(1), label_names)
mistakes = answers[truth != predicted].nlargest(12, "confidence")
image_plots.answers(photos.test, mistakes, "The most confident mistakes")
plots.table(mistakes)

# %% [markdown]
# ## Save it, reload it, use it
#
# The saved model is an ordinary `transformers` model, with its processor and a model card. Whoever loads it needs
# no trainbook, and can give the pipeline a path or a Pillow image.

# %%
run.finish(
    classifier,
    processor,
    metrics=scores["fine-tuned"],
    baseline=scores["linear probe"],
    predictions={"test": answers.to_dict("records"), "likely_mislabelled": suspects.to_dict("records")},
    other_scores=other_scores,
    baseline_validation=probe_validation,
    skipped_images=photos.skipped,
)

# %% [markdown]
# Load it back, and show it a test photo as it was before any resizing.

# %%
if run.is_main:  # with several workers, only the first has written the model
    classify = pipeline("image-classification", model=run.model_dir, device="cpu")
    print(f"{photos.test.names[0]} is labelled {label_names[truth[0]]}.")
    plots.table(pd.DataFrame(classify(photos.test.original(0), top_k=3)))
    if settings.predict:
        plots.table(predict_images(run.output_dir, settings.predict))

# %% [markdown]
# ## Make it yours
#
# **Your own photos.** Put each class in a folder of its own, or put a `labels.csv` of file names and labels
# beside the photos. If several photos show the same thing, make the `train` and `test` folders yourself, and keep
# each thing on one side.
#
# ```
# trainbook run fine_tune_photos -p data my-photos -p output_dir runs/mine
# ```
#
# **New photos.** `predict` labels a folder, and `evaluate` scores the model on more labelled photos:
#
# ```
# trainbook predict runs/mine new-photos
# trainbook evaluate runs/mine more-labelled-photos
# ```
#
# **More GPUs.** `batch_size` is global, so more workers change the time and not the recipe:
#
# ```
# trainbook run fine_tune_photos -p data my-photos -p preset full --workers 4
# ```
#
# **Things to try.** Judge each by cross-validation or by validation, and leave the test score for the winner.
#
# 1. Set `model` to `microsoft/resnet-50` and `max_steps` to 0. Whose features suit your photos better?
# 2. Delete the call of `start_from_probe`. How many epochs does it take to get back to the probe's score?
# 3. If your photos have no up or down, add a vertical flip to `augment`, with a fifth die.
