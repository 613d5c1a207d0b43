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
# **What you will build.** A classifier that sorts photos into your own classes, from a few dozen examples of
# each. That is too few to train a *neural network*, a chain of adjustable functions called *layers*, from
# nothing. So you will adapt one that has already learnt from millions of photos, which is called *transfer
# learning*. First you train one new layer on top of it, a *linear probe*. Then you *fine-tune*, which means that
# you train some of the network's own layers too.
#
# **What you should know first.** Python, and a little NumPy. This is the second lesson. The first,
# [cnn_fashion_mnist](cnn_fashion_mnist.ipynb), explains the training loop, which we only recall here. The
# [glossary](../docs/glossary.md) lists the terms of all the lessons.
#
# **What it costs.** About a minute by default, after one download of the model. Each *preset* below is a ready set
# of parameters. Its *accuracy* is the share of unseen test photos that it gets right, with the range in which the
# true figure probably lies. The probe's accuracy is the *baseline*, the simple result to beat. The times are from
# a CPU with native bf16, a fast 16-bit number format.
#
# | preset | trains | on 2 CPU cores | test accuracy (95% interval) | the probe |
# |:--|:--|:--|:--|:--|
# | `sample`, default | DINOv2-small on 72 drawings of leaves | 55 s, 1.4 GB | 0.98 (0.88 to 1.00) | 0.98 |
# | `laptop` | more of it, on 153 photos of leaves | 3 min, 1.8 GB | **0.93** (0.87 to 0.96) | 0.90 |
# | `full` | all of DINOv2-base | needs a GPU | not measured here | |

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
# Leave these as they are for a first run, and most of their terms will become clear as you go. Later, edit them
# here or set them from a terminal: `trainbook run fine_tune_photos -p data my-photos`. `None` means the preset's
# value, and the *Hub* is Hugging Face's public store of models and data sets.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a Hub id; a folder of class folders; or a folder of photos with a table of labels, or that table
model = None  # a Hub id or a folder, such as microsoft/resnet-50
trained_share = None  # the share of the weights to fine-tune, counted back from the last layer
learning_rate = None  # the peak of the schedule
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it

# A first reading can skip the rest.
# Training
seed = 0  # decides the splits, the order of the photos and their augmentation
flip = None  # whether a mirrored photo keeps its class; not so for writing, or for left and right
batch_size = None  # photos per step, over all the workers together
epochs = None  # a number, or auto for more epochs on fewer photos
max_steps = None  # replaces epochs; 0 saves the probe, with no fine-tuning
save_steps = None  # steps between checkpoints
dropout = None  # None keeps the model's rates; 0 turns all of it off
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

# Reading the data
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
image_column = None  # the table's column of file names; None finds it
label_column = None  # its column of classes; None finds it
missing_labels = None  # labels that mean "no label", such as -1
labels_are_classes = False  # True takes each label for a class, though it looks like a score, a list or -1
encoding = None  # of the table, such as cp1250; None finds it
separator = None  # between the table's fields; None finds it
header = None  # True, False, or the number of the row that names the columns; None finds it
max_eval_examples = None  # a seeded subset of this size for validation and for test, or all
max_unreadable_share = 0.05  # of photos that are damaged, missing or have a blank label; more stops the run

# After training
predict = None  # an image or a folder of images without labels, to label in predictions.csv
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data

# %% [markdown]
# Each preset is a column of the table in the next cell.

# %% tags=["hide-input"]
# The presets: sample, laptop and full.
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
# ## The data
#
# We start a *run*, which checks the parameters and opens a folder for the results, and then read the photos.

# %% tags=["hide-input"]
# Import the libraries, check the parameters and start the run.
import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainbook import plots
from trainbook.images import Preprocessing, read_labelled_images
from trainbook.images import plots as image_plots
from trainbook.predicting.images import ImageClassifier, find_images, predict_images
from trainbook.pretrained import load_config, load_image_processor, load_model
from trainbook.run import Run
from trainbook.settings import between

run = Run.from_notebook("fine_tune_photos", globals(), PRESETS, allowed={"trained_share": between(0, 1)})
settings = run.settings
if settings.predict:
    find_images(settings.predict)  # a wrong path fails now, and not after the training

# %%
processor = load_image_processor(settings.model)
preprocessing = Preprocessing(processor)
photos = run.read(read_labelled_images, to_pixels=preprocessing.to_pixels)
label_names = photos.label_names
image_plots.by_class(photos.train, label_names)

# %% [markdown]
# Each photo's class is its *label*. The `sample` leaves are **drawn by a program**, and two of them have the
# wrong label on purpose, such as the spotted leaf in the first row. The photos are in three *splits*: the model
# learns from `train`, we check its progress on `validation`, and `test` is kept for the final score. Splits that
# your data lacks are cut from `train`. If a photo is there twice, both copies go to the same split.
#
# A model expects photos to be prepared as they were when it was first trained, and its *processor* knows how.
# `to_pixels` has resized each photo and cropped its middle, so check above that the crop has kept what tells your
# classes apart. `normalize` then rescales the colours to small numbers around zero. Here is one photo as a
# *tensor*, PyTorch's array. The shapes in the comments are those of the default model.

# %%
example = len(photos.train) - 1  # the last training photo
photo = photos.train.pixels([example])  # (1, 3, 224, 224): photos, colours, height, width
pixel_values = preprocessing.normalize(photo)  # the same shape
print(f"Before: {tuple(photo.shape)}, from {photo.min()} to {photo.max()}")
print(f"After:  {tuple(pixel_values.shape)}, from {pixel_values.min():.2f} to {pixel_values.max():.2f}")

# %% [markdown]
# ## What a pretrained backbone gives
#
# A network's *weights* are the numbers in it that training adjusts. Our default model, DINOv2, has 22 million,
# and a few dozen photos could never settle them all. Its makers have already *pretrained* them on 142 million
# photos without labels, by asking for the same output from different crops of one photo, and for varied outputs
# over all the photos. A network can only do that well if it learns to recognize shapes, textures and objects, and
# those skills are useful for our photos too.
#
# A classifier has two parts. The *backbone* is the large pretrained part. It turns a photo into a *feature
# vector*, a list of numbers that describes it, called its *features* for short. The *head* is one small new layer
# that turns features into a score for each class. We will train in two stages, and in each some weights are
# *frozen*, which means that training leaves them alone.
#
# ![The probe trains only the head; fine-tuning also trains the late layers](figures/fine_tune_photos_stages.svg)
#
# ### From one photo to its features
#
# `load_pretrained` gives the backbone with a new head, which has an output for each of our classes. It uses
# Hugging Face's `transformers` library, where a *config* holds a model's settings.

# %%
from transformers import AutoModelForImageClassification, PreTrainedModel

config = load_config(
    settings.model,
    dropout=settings.dropout,
    id2label=dict(enumerate(label_names)),  # so that the saved model answers in your folders' names
    label2id={name: index for index, name in enumerate(label_names)},
    problem_type="single_label_classification",
)


def load_pretrained() -> PreTrainedModel:
    return load_model(AutoModelForImageClassification, settings.model, config)


# %% [markdown]
# Calling a model, as in `pretrained(...)`, runs its layers in turn, which is the *forward pass*. The features are
# whatever goes into the head on the way. To catch them we use a *hook*, a function that PyTorch calls just before
# that layer runs.

# %%
from trainbook.images import head_of

pretrained, head_inputs = load_pretrained(), []
head_of(pretrained).register_forward_pre_hook(lambda head, inputs: head_inputs.extend(inputs))
with torch.no_grad():  # we are not training, so PyTorch need not prepare for that
    pretrained(pixel_values=pixel_values)
photo_features = head_inputs[0]  # (1, 768)
print(f"{photo.numel():,} pixel values became features of shape {tuple(photo_features.shape)}.")
print("The first six:", photo_features.flatten()[:6].numpy().round(2))
del pretrained  # to free its memory

# %% [markdown]
# No single feature has a meaning that we could name. We shall see that the vector as a whole does.
#
# ### How DINOv2 reads a photo
#
# The first lesson's network slid small filters over the image. DINOv2 is a *Vision Transformer* (ViT), which works
# in three steps:
#
# 1. It cuts the photo into *patches* of 14 x 14 pixels, and turns each into a vector of 384 numbers that also
#    records the patch's position. One extra vector, the *class token*, is there to collect a summary of the
#    photo. Despite its name, it knows nothing of your classes.
# 2. The vectors pass through 12 layers called *blocks*. In each, every vector takes in a mixture of information
#    from all the vectors, with most from those that match it. Pretraining has taught the blocks what counts as a
#    match. This is *attention*, which [word_lm](../language-modeling/word_lm.ipynb) builds step by step.
# 3. The class token's final vector and the mean of the patches' vectors are joined, to make 768 features.
#
# ![A photo is cut into patches, whose vectors pass through 12 blocks](figures/fine_tune_photos_patches.svg)
#
# The diagram draws fewer patches than there are. The next cell lets the backbone do the first two steps, and does
# the third by hand. `transformers` calls the backbone `base_model`, and its last block's vectors
# `last_hidden_state`.

# %%
is_dino = config.model_type == "dinov2"  # other backbones have other steps, and skip this cell and the next
if is_dino:
    with torch.no_grad():
        vectors = load_pretrained().base_model(pixel_values).last_hidden_state[0]  # (1 + 256, 384)
    class_token, patch_vectors = vectors[0], vectors[1:]  # (384,) and (256, 384)
    joined = torch.cat([class_token, patch_vectors.mean(dim=0)])  # (768,)
    print(f"{len(patch_vectors)} patches, each with a vector of {patch_vectors.shape[1]} numbers.")
    print("The same features as the hook caught:", torch.allclose(joined, photo_features[0], atol=1e-4))

# %% [markdown]
# What has a patch's vector learnt? We can compare two vectors by their *cosine similarity*, which is 1 when they
# point the same way, 0 when they are at right angles, and -1 when they are opposite. Here we compare every patch
# with the one in the middle of the photo.

# %%
if is_dino:
    patch_grid = patch_vectors.unflatten(0, (photo.shape[2] // config.patch_size, -1))  # (16, 16, 384)
    middle = patch_grid[patch_grid.shape[0] // 2, patch_grid.shape[1] // 2]  # (384,)
    like_middle = functional.cosine_similarity(patch_grid, middle, dim=-1)  # (16, 16)
    with plots.figure("A photo, and each patch's similarity to its middle", 2, (6, 2.6), kind="jpeg") as panels:
        panels[0].imshow(photo[0].permute(1, 2, 0).numpy())  # matplotlib wants the colours last
        panels[0].set(title="The photo", xticks=[], yticks=[])
        panels[1].figure.colorbar(panels[1].imshow(like_middle.numpy(), cmap="Blues"))
        panels[1].set(title="Similarity to the middle", xticks=[], yticks=[])

# %% [markdown]
# Each square is one patch. In the saved run the dark squares trace the leaf, though nobody has told the backbone
# what a leaf is.
#
# ### Similar photos have similar features
#
# While the backbone is frozen, a photo's features never change, so we compute them once and keep them.
# `extract_features` uses a hook as we did, on a *batch* of several photos at a time.

# %%
from trainbook.images import extract_features
from trainbook.progress import say

say("Computing each photo's features.")
pretrained = nn.Module.to(load_pretrained(), run.device)  # to the GPU, if there is one
splits = {"train": photos.train, "validation": photos.validation, "test": photos.test}
features = {
    name: extract_features(pretrained, split, preprocessing, settings.batch_size) for name, split in splits.items()
}
del pretrained
print("{:,} training photos, with {:,} features each".format(*features["train"].shape))

# %% [markdown]
# Now we can compare whole photos. We take up to 100 of them, and rank the others by their cosine similarity to our
# example. First we subtract the mean vector, so that what all the photos share does not count.

# %%
from sklearn.metrics.pairwise import cosine_similarity


def rank_neighbours(rows: np.ndarray) -> np.ndarray:
    """For each row, the places of the other rows, from the most similar to the least."""
    similarity = cosine_similarity(rows - rows.mean(axis=0))  # (photos, photos)
    np.fill_diagonal(similarity, -np.inf)  # puts each photo last in its own ranking, where we drop it
    return np.argsort(-similarity, axis=1)[:, :-1]


chosen = np.linspace(0, example, min(len(photos.train), 100)).astype(int)  # the example is the last of them
by_features = rank_neighbours(features["train"][chosen])  # (photos, photos - 1)
ranked = chosen[by_features[-1]]
shown = {"most similar": [example, *ranked[:5]], "least similar": [example, *ranked[-5:]]}
image_plots.rows({title: photos.train.pixels(rows) for title, rows in shown.items()}, "A photo's neighbours")

# %% [markdown]
# Each row starts with the example. In the saved run its five neighbours are all spotted, as it is, whatever their
# angle or background. One photo could be luck, so let us count how often a photo's *nearest neighbour*, the most
# similar other photo, has its label. We do the same with raw pixels in place of features.

# %%
raw_pixels = photos.train.pixels(chosen)[:, :, ::4, ::4].flatten(1).numpy()  # every fourth row and column
chosen_labels = photos.train.labels[chosen]
for kind, ranking in {"pixels": rank_neighbours(raw_pixels), "features": by_features}.items():
    nearest = ranking[:, 0]
    print(f"By {kind}, {np.mean(chosen_labels[nearest] == chosen_labels):.0%} share their neighbour's label.")

# %% [markdown]
# With the sample's three classes, a random neighbour would match about a third of the time. Pixels do no better,
# since they change completely when a leaf turns. The features tend to bring photos of one class together before we
# have trained anything, and so a very simple head can finish the job.
#
# ## The baseline: a linear probe
#
# ### The head
#
# The head is one *linear layer*. For each class it multiplies every feature by a weight, adds up the products, and
# adds one more number, the *bias*. The result is the class's *logit*, a score that may be any number. *Softmax*
# then turns the logits into probabilities that add up to 1. Here is a toy head, for two features and three
# classes.

# %%
toy_features = torch.tensor([2.0, -1.0])  # (features,)
toy_weight = torch.tensor([[1.0, 0.0], [0.0, 1.0], [0.5, 0.5]])  # (classes, features)
toy_bias = torch.tensor([0.0, 0.0, 0.5])  # (classes,)
toy_logits = toy_weight @ toy_features + toy_bias  # (classes,)
toy_probabilities = toy_logits.exp() / toy_logits.exp().sum()  # softmax
plots.table(pd.DataFrame({"class": ["A", "B", "C"], "logit": toy_logits, "probability": toy_probabilities}))

# %% [markdown]
# Training looks for the weights with the lowest *loss*, a number that says how wrong the answers are. Our loss is
# the *cross-entropy*, which is minus the logarithm of the probability given to the right class. If that is A, the
# loss here is `-log(0.705) = 0.35`. If it is B, the loss is `-log(0.035) = 3.35`.
#
# A head that is trained on a frozen backbone is a *linear probe*. Statisticians know it as *logistic regression*,
# and scikit-learn fits it in a moment. We first centre the features and divide them by their overall spread, so
# that the same settings suit any backbone. The next section explains its setting `C`.

# %%
from sklearn.linear_model import LogisticRegression

centre = features["train"].mean(axis=0)  # (768,)
spread = np.sqrt(features["train"].var(axis=0).sum()) or 1.0  # one number, which must not be 0
scaled = {name: (values - centre) / spread for name, values in features.items()}


def fit_probe(c: float, inputs: np.ndarray, labels: np.ndarray) -> LogisticRegression:
    return LogisticRegression(C=c, solver="newton-cg", tol=1e-7).fit(inputs, labels)


first_probe = fit_probe(1, scaled["train"], photos.train.labels)
print(f"The weights have the shape {first_probe.coef_.shape}.")
print(f"Validation accuracy: {first_probe.score(scaled['validation'], photos.validation.labels):.3f}")

# %% [markdown]
# ### Choosing `C` by cross-validation
#
# The probe has 768 weights for each class and only 72 photos to satisfy. With so many more unknowns than
# equations, it could fit any labels at all, even random ones. Fitting the training photos in a way that fails on
# new ones is called *overfitting*. The remedy here is *regularization*: a penalty for large weights, which is
# added to the loss. A probe needs large weights to seize on tiny, accidental differences between photos, so the
# penalty makes it prefer clear ones. It is stronger when `C` is lower.
#
# The validation photos, 18 in the sample, are too few to choose `C` by, so we use *cross-validation*. We deal the
# training photos into five groups, or *folds*, fit a probe on four, and let it predict the fifth. After five
# rounds, every photo has been predicted by a probe that never saw it. `out_of_fold` does those rounds.
#
# ![Each of five rounds predicts one fold from the other four](figures/fine_tune_photos_folds.svg)

# %%
from functools import partial

from trainbook.images import out_of_fold

predictions_by_c, loss_by_c, accuracy_by_c = {}, {}, {}
for c in (1, 3, 10, 30, 100):
    predictions_by_c[c] = out_of_fold(partial(fit_probe, c), scaled["train"], photos.train)  # (photos, classes)
    of_own_label = predictions_by_c[c][range(len(photos.train)), photos.train.labels]  # (photos,) probabilities
    loss_by_c[c] = -np.log(of_own_label + 1e-9).mean()  # cross-entropy; the 1e-9 avoids log(0)
    accuracy_by_c[c] = np.mean(predictions_by_c[c].argmax(axis=1) == photos.train.labels)
plots.table(pd.DataFrame({"loss": loss_by_c, "accuracy": accuracy_by_c}).reset_index(names="C"))

# %% [markdown]
# We choose by the loss, because it also tells a hesitant right answer from a confident one. The drawn leaves are
# easy to tell apart, so in the saved run the weakest penalty wins. With that `C` we fit the final probe, on all
# the training photos.

# %%
best_c = min(loss_by_c, key=lambda c: loss_by_c[c])
probe = fit_probe(best_c, scaled["train"], photos.train.labels)
say(f"With C={best_c}, the probe's cross-validated accuracy is {accuracy_by_c[best_c]:.3f}.")

# %% [markdown]
# ### Photos that may have the wrong label
#
# Those predictions have a second use. When a probe that never saw a photo puts it in another class, either the
# photo is hard or its label is wrong. We list such photos by *confidence*, the probability of the predicted class.

# %%
from trainbook.images import answer_table

cross_validated = answer_table(photos.train, predictions_by_c[best_c], label_names)
disagrees = cross_validated["label"] != cross_validated["predicted"]
suspects = cross_validated[disagrees].sort_values("confidence", ascending=False)
image_plots.answers(photos.train, suspects.head(6), "Training photos that may be mislabelled")
plots.table(suspects.head(6))

# %% [markdown]
# In the saved run the first two, rows 9 and 41, are the sample's two wrong labels. On your own data, correct the
# wrong ones and run again. In a small set that can be worth more than any tuning.
#
# ## Fine-tuning
#
# The probe can only use what the features already hold. If your classes differ in some detail that pretraining
# ignored, the backbone itself has to change, and that is what fine-tuning does. The risk is that a few photos
# overwrite what millions have taught. We guard against it in four ways: we start from the probe, freeze the early
# layers, vary the photos, and take very small steps.
#
# ### Start from the probe
#
# Training changes each weight according to its *gradient*, which says how the loss depends on that weight. If
# raising a weight would raise the loss, training lowers it a little, and the other way round. The backbone
# affects the loss only by way of the head, so its gradients ask for whatever features would please the head. A
# new head has random weights, and pleasing it would spoil good features. So we copy the probe into the head
# first.
#
# The probe reads scaled features, while the head gets them unscaled. A little algebra moves the scaling into the
# weights. The probe computes `W @ (x - centre) / spread + b`, which equals `weight @ x + bias` if we define
# `weight` and `bias` as below.


# %%
def start_from_probe(head: nn.Linear) -> None:
    weight = probe.coef_ / spread  # (classes, features); coef_ is W
    bias = probe.intercept_ - weight @ centre  # (classes,); intercept_ is b
    if len(label_names) == 2:  # scikit-learn then keeps one row, for the difference between the two logits
        weight = np.concatenate([-weight, weight]) / 2
        bias = np.concatenate([-bias, bias]) / 2
    head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})


# %% [markdown]
# ### Freeze the early layers
#
# A backbone's early layers find edges and textures, which suit any photo. Its late layers combine those into more
# particular things, so they have the most to gain from your data. Freezing the early ones leaves fewer weights to
# overfit, and saves the time and memory that their gradients would take. `trained_share` says how much to train,
# and is a quarter by default. PyTorch freezes a tensor of weights when its `requires_grad` is false.


# %%
def freeze_early_layers(classifier: PreTrainedModel) -> None:
    still_to_freeze = (1 - settings.trained_share) * classifier.num_parameters()  # a number of weights
    for weights in classifier.parameters():  # from the first layer to the last
        weights.requires_grad_(still_to_freeze <= 0)  # false, until enough are frozen
        still_to_freeze -= weights.numel()
    head_of(classifier).requires_grad_(True)  # the head always trains


# %% [markdown]
# ### Backbones with batch normalization (optional)
#
# A first reading can run this cell without reading it. Some backbones, such as ResNet, have *batch normalization*
# layers, which in training rescale their inputs by the mean and variance of the current batch. A few photos give
# poor estimates of those. We keep such layers in evaluation mode, where they use the figures from pretraining, so
# that a photo's result never depends on the rest of its batch.


# %%
def keep_statistics(classifier: PreTrainedModel) -> None:
    def use_evaluation_mode(layer: nn.Module, inputs: object) -> None:
        layer.eval()

    for module in classifier.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.register_forward_pre_hook(use_evaluation_mode)


# %% [markdown]
# ### The model that we will train
#
# `build_model` puts these steps together. Before any training, its model should give the probe's probabilities.


# %%
def build_model() -> PreTrainedModel:
    classifier = load_pretrained()
    start_from_probe(head_of(classifier))
    freeze_early_layers(classifier)
    keep_statistics(classifier)
    return classifier


unseen = preprocessing.normalize(photos.validation.pixels([0]))  # the first validation photo
with torch.no_grad():
    start_logits = build_model()(pixel_values=unseen).logits[0]  # (classes,)
from_model = start_logits.softmax(dim=0).numpy()
from_probe = probe.predict_proba(scaled["validation"][:1])[0]  # (classes,)
plots.table(pd.DataFrame({"class": label_names, "model": from_model, "probe": from_probe}).nlargest(5, "probe"))

# %% [markdown]
# The two columns agree, so fine-tuning begins where the probe left off. And which weights will train?

# %%
weight_table = pd.DataFrame(
    {"name": name, "state": "trained" if weights.requires_grad else "frozen", "size": weights.numel()}
    for name, weights in build_model().named_parameters()
)
by_state = weight_table.groupby("state", as_index=False)
plots.table(by_state.agg(weights=("size", "sum"), first=("name", "first"), last=("name", "last")))

# %% [markdown]
# The names count the blocks from 0. By default the boundary falls at the very end of block 8, so the last three of
# the 12 blocks train, with the head, which `transformers` calls `classifier`.
#
# ## Augmentation
#
# A model that sees the same few photos many times can overfit by recognizing each one. *Augmentation* changes a
# photo a little each time that it is used, in ways that keep its class. We crop a part, enlarge it to the full
# size, and perhaps mirror it. Here are those steps on one photo.

# %%
height, width = photo.shape[2:]
crop_height, crop_width = round(0.7 * height), round(0.7 * width)
cropped = photo[:, :, :crop_height, -crop_width:].float()  # the top right corner: (1, 3, 157, 157)
enlarged = functional.interpolate(cropped, (height, width), mode="bilinear", align_corners=True)
mirrored = enlarged.flip(3) if settings.flip else enlarged  # reverses the columns: (1, 3, 224, 224)
image_plots.rows({"one photo": torch.cat([photo, enlarged, mirrored])}, "A photo, a crop of it, and its mirror")

# %% [markdown]
# From left to right, these are the photo, the enlarged crop and its mirror image. If mirroring would change your
# classes, as with writing, set `flip` to `False`. A crop can occasionally lose the one spot that decides a class,
# which is why we keep it large.
#
# ### A whole batch at once (optional)
#
# A first reading can run the next two cells without reading them: `augment` does the same three steps to every
# photo of a batch. Each photo gets four random numbers between 0 and 1. They choose the crop's size, how far down
# and how far across it lies, and whether to mirror it. Crops of different sizes cannot be sliced out of a batch
# in one go, so we use `grid_sample`. For each pixel of the result, we tell it which point of the original to
# read. Its coordinates run from -1 at the left or top edge to 1 at the right or bottom, so reading x from 0 to 1
# would enlarge the right half.


# %%
def augment(pixels: Tensor, random_numbers: Tensor) -> Tensor:
    """`pixels` is (batch, 3, height, width), and `random_numbers` is (batch, 4)."""
    size, down, across, mirror = random_numbers.T[:, :, None, None]  # each (batch, 1, 1)
    side = 0.6 + 0.4 * size  # the crop's side is 60% to 100% of the photo's
    centre_x = (1 - side) * (2 * across - 1)  # anywhere that keeps the crop inside the photo
    centre_y = (1 - side) * (2 * down - 1)
    direction = torch.where((mirror < 0.5) & settings.flip, -1, 1)  # -1 reads from right to left

    xs = torch.linspace(-1, 1, pixels.shape[3], device=pixels.device)  # (width,), across the whole photo
    ys = torch.linspace(-1, 1, pixels.shape[2], device=pixels.device)[:, None]  # (height, 1)
    xs = side * (direction * xs) + centre_x  # (batch, 1, width), across each crop
    ys = side * ys + centre_y  # (batch, height, 1)
    grid = torch.stack(torch.broadcast_tensors(xs, ys), dim=-1)  # (batch, height, width, 2)
    return functional.grid_sample(pixels.float(), grid, padding_mode="border", align_corners=True)


# %% [markdown]
# With the numbers that describe our crop, `augment` should give the picture that we made by hand.

# %%
our_side = (crop_width - 1) / (width - 1)  # measured between the centres of the first and last pixels
our_numbers = torch.tensor([[(our_side - 0.6) / 0.4, 0.0, 1.0, 0.0]])  # size, top, right, mirrored
difference = (augment(photo, our_numbers) - mirrored).abs().max()
print(f"The largest difference is {difference:.2f}, on a scale of 0 to 255.")

# %% [markdown]
# `ImageBatches` shuffles the training photos into batches, and gives each photo its random numbers. They come from
# `seed`, so a run can be repeated exactly.

# %%
from trainbook.images import ImageBatches

batches = ImageBatches(photos.train, settings.batch_size, settings.seed, dice=4)  # four random numbers a photo
first_batch = batches[0]
before, random_numbers = first_batch["pixels"][:6], first_batch["dice"][:6]
after = augment(before, random_numbers)
image_plots.rows({"before": before, "after": after}, "A batch before and after augmentation")

# %% [markdown]
# Every photo has a crop of its own. Only training photos are augmented, and we score on unchanged ones.
#
# ## Training
#
# Each *step* of training takes a batch, computes its loss and the gradients, and moves the unfrozen weights a
# little to lower the loss. An *epoch* is one pass over all the training photos. `train` runs that loop, and we
# give it the loss as a sum over the batch, which it turns into a mean.
#
# The loss is the cross-entropy again, with *label smoothing*. Plain cross-entropy is lowest when the three
# classes get the probabilities 1, 0 and 0. Smoothing of 0.1 shares that much evenly among the three, so the loss
# is lowest at 0.93, 0.03 and 0.03. The model is never asked to be certain, which limits the harm of a wrong
# label. This loss cannot go under about 0.3, so it does not compare with the probe's above.

# %%
from trainbook.batches import Batch


def summed_loss(classifier: PreTrainedModel, batch: Batch) -> Tensor:
    random_numbers = batch["dice"]  # (batch, 4)
    augmented = augment(batch["pixels"], random_numbers)  # (batch, 3, 224, 224)
    logits = classifier(pixel_values=preprocessing.normalize(augmented)).logits  # (batch, classes)
    return functional.cross_entropy(logits, batch["labels"], label_smoothing=0.1, reduction="sum")


# %% [markdown]
# `train` scores the model on the validation photos before the first step and after each epoch, and keeps the
# weights with the best accuracy, or the latest of several that tie. So if fine-tuning only lowers that score, you
# get the probe back.

# %%
from trainbook.images import ImageSplit
from trainbook.inference import predict_logits


def logits_of(classifier: PreTrainedModel, split: ImageSplit) -> np.ndarray:
    def make_batch(rows: list[int]) -> Batch:
        return {"pixel_values": preprocessing.normalize(split.pixels(rows))}

    return predict_logits(classifier, split, make_batch, settings.batch_size)  # (photos, classes)


def validation_scores(logits: np.ndarray) -> dict[str, float]:
    labels = photos.validation.labels
    loss = functional.cross_entropy(torch.tensor(logits), torch.tensor(labels), label_smoothing=0.1)
    return {"accuracy": np.mean(logits.argmax(axis=1) == labels), "loss": loss.item()}


def validate(classifier: PreTrainedModel) -> dict[str, float]:
    return validation_scores(logits_of(classifier, photos.validation))


# %% [markdown]
# The *learning rate* sets the size of each step. Ours is 0.000005 by default, hundreds of times less than is
# usual for a new network, because the weights are already good. A *schedule* raises it from zero over the first
# tenth of the run, rounded up to whole steps, the *warm-up*, so that the first steps do no damage, and then
# lowers it along a cosine curve, so that the weights settle. *Weight decay* is another regularization, which
# shrinks the weights very slightly at each step.

# %%
from trainbook.images import plan_steps
from trainbook.training import train

schedule = {"lr_scheduler_type": "cosine", "warmup_steps": 0.1, "weight_decay": 0.01}  # 0.1 of the steps
steps = plan_steps(settings, batches)
run.record_task(ImageClassifier)  # tells trainbook evaluate and trainbook predict how to use the saved model

# %% [markdown]
# You can interrupt the next cell. It saves its state in a *checkpoint*, and running it again carries on from
# there.

# %%
classifier = train(
    run, build_model, batches, summed_loss, steps=steps, validate=validate, validate_first=True, schedule=schedule
)

# %%
log = run.log()
probe_logits = np.log(probe.predict_proba(scaled["validation"]) + 1e-30)  # the logarithm undoes softmax
probe_validation = validation_scores(probe_logits)
plots.training_curves(log, start=probe_validation)
to_beat = probe_validation["accuracy"]
say(f"The probe's validation accuracy is {to_beat:.3f}, and one photo is worth {1 / len(photos.validation):.3f}.")
if steps and log["validation_accuracy"].max() < to_beat - 1e-9:
    say("No epoch did as well as the probe. Try a third of the learning_rate.")

# %% [markdown]
# Do not expect the steep fall in loss of a new network, since this model starts as the probe. The loss jumps
# about because each batch has different photos and crops. On the right, the point at step 0 is the probe, and the
# ring marks the weights that were kept. With so few validation photos, a dip may be a single photo.
#
# ## The score
#
# Only now do we score the test photos, which have had no part in any choice. `macro_f1` scores each class from 0
# to 1, by how many of its photos were found and how few others were taken for it, and averages over the classes.
# Each *confusion matrix* counts how often a true class, in a row, got each answer, in a column. The right answers
# lie on its diagonal.

# %%
from trainbook.metrics import ClassificationMetrics

truth = photos.test.labels
logits = logits_of(classifier, photos.test)  # (photos, classes)
predicted = logits.argmax(axis=1)  # the class with the highest logit
probe_predicted = probe.predict(scaled["test"])
score = ClassificationMetrics(label_names, is_scale=False)
scores = {"fine-tuned": score(predicted, truth), "linear probe": score(probe_predicted, truth)}
plots.table(pd.DataFrame(scores).T)
plots.confusion(truth, {"fine-tuned": predicted, "linear probe": probe_predicted}, label_names)

# %% [markdown]
# Other test photos would give another score. The *95% interval*, from `accuracy_low` to `accuracy_high`, is where
# the accuracy on endless such photos probably lies. With 50 photos it is often ten to twenty points wide. It also
# assumes that they are new to the model: two shots of one leaf, in `train` and in `test`, make the score too good.
#
# The drawn leaves are so easy that the probe leaves fine-tuning nothing to gain. Real photos may leave a little
# more. Here is the `laptop` run on 128 test photos of bean leaves, collected and labelled by the Makerere AI Lab
# and NaCRRI. Fine-tuning gets four more of them right, which is still within the noise. Most of the benefit of
# transfer learning is already in the probe.
#
# ![Confusion matrices of fine-tuning and of the probe on bean leaves](figures/fine_tune_photos_laptop.png)
#
# ### Test photos that copy a training photo (optional)
#
# A first reading can run this cell without reading it. If you made the splits yourself, a test photo may be a
# copy of a training photo. Such copies were left out of the score above. Papers score the whole test split, so if
# yours has such copies, here is that figure too.

# %%
other_scores = {}
if len(copies := photos.test_copies):
    on_copies = logits_of(classifier, copies).argmax(axis=1)
    other_scores["test_split_as_given"] = score([*predicted, *on_copies], [*truth, *copies.labels])
    plots.table(pd.DataFrame(other_scores).T)

# %% [markdown]
# ## The most confident mistakes
#
# Look for what the mistakes share, such as poor light, a small subject, or a background that belongs to another
# class. That tells you what to photograph next.

# %%
probabilities = torch.tensor(logits).softmax(dim=1)  # (photos, classes)
answers = answer_table(photos.test, probabilities, label_names)
mistakes = answers[truth != predicted].nlargest(12, "confidence")
image_plots.answers(photos.test, mistakes, "The most confident mistakes")
plots.table(mistakes)

# %% [markdown]
# ## Save it, reload it, use it
#
# We save the model with its processor and its scores. It is an ordinary `transformers` model, so whoever loads it
# needs no trainbook.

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
# A *pipeline* loads both back. It takes a path or a Pillow image of any size, and gives the most probable classes,
# each with its probability as `score`. Label smoothing has made these more modest than the probe's.

# %%
from transformers import pipeline

if run.is_main:  # when several processes train together, only the first has written the model
    classify = pipeline("image-classification", model=run.model_dir, device="cpu")
    print(f"{photos.test.names[0]} is labelled {label_names[truth[0]]}.")
    plots.table(pd.DataFrame(classify(photos.test.original(0), top_k=3)))
    if settings.predict:
        plots.table(predict_images(run.output_dir, settings.predict))

# %% [markdown]
# ## Use your own data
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
# **More GPUs.** Each *worker* is a process that takes a share of every batch, so more of them change the time and
# not the recipe:
#
# ```
# trainbook run fine_tune_photos -p data my-photos -p preset full --workers 4
# ```
#
# **Another backbone.** To compare backbones quickly, save only the probe, and compare the cross-validated scores:
#
# ```
# trainbook run fine_tune_photos -p data my-photos -p model microsoft/resnet-50 -p max_steps 0
# ```

# %% [markdown]
# ## Exercises
#
# Predict each result before you try it. In an edit, replace the `-` code with the `+` code. The figures are from
# one run of the default preset on one CPU.

# %% [markdown]
# **1. A backbone that was never pretrained.** Give the same network random weights, and fit a probe to its
# features. How much of the accuracy came from the network's design, and how much from pretraining?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# torch.manual_seed(0)
# untrained = AutoModelForImageClassification.from_config(config).to(run.device)
# inputs = extract_features(untrained, photos.train, preprocessing, settings.batch_size)
# inputs = (inputs - inputs.mean(axis=0)) / np.sqrt(inputs.var(axis=0).sum())
# guesses = out_of_fold(partial(fit_probe, best_c), inputs, photos.train).argmax(axis=1)
# print(f"random: {np.mean(guesses == photos.train.labels):.2f}, pretrained: {accuracy_by_c[best_c]:.2f}")
# ```
#
# **Result.** The cross-validated accuracy fell from 0.94 to 0.26, which is no better than guessing among three
# classes. The layers are the same, so all that the probe could use came from pretraining.
#
# </details>

# %% [markdown]
# **2. Fewer photos.** Fit the probe on 1, 2, 4, 8 and 16 photos of each class. How few are enough?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# labels = pd.Series(photos.train.labels)
# for count in (1, 2, 4, 8, 16):
#     accuracies = []
#     for draw in range(20):  # much depends on which photos are picked, so we average 20 picks
#         rows = labels.sample(frac=1, random_state=draw).groupby(labels).head(count).index
#         small_probe = fit_probe(best_c, scaled["train"][rows], photos.train.labels[rows])
#         accuracies.append(small_probe.score(scaled["validation"], photos.validation.labels))
#     print(f"{count} of each class: {np.mean(accuracies):.2f}")
# ```
#
# **Result.** The mean validation accuracies were 0.51, 0.71, 0.82, 0.95 and 0.98. Eight photos of each class get
# most of the way, because the probe does not have to learn what a spot looks like. It only has to find which
# features tell the classes apart.
#
# </details>

# %% [markdown]
# **3. A random head.** Fine-tune from a random head in place of the probe. Do two epochs make up the difference?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - start_from_probe(head_of(classifier))
# + head_of(classifier).reset_parameters()
# ```
#
# Then run this in a new cell at the end:
#
# ```python
# print(log.filter(regex="^step$|^validation").dropna())
# ```
#
# **Result.** No. Validation accuracy was 0.50 after one epoch and 0.61 after two, where the probe has 1.00. A
# learning rate that is small enough for the backbone is far too small to train a new head in 12 steps. The plot
# takes its point at step 0 from `probe_validation`, so here it does not show this model.
#
# </details>

# %% [markdown]
# **4. Larger steps.** Raise the sample's learning rate twentyfold, to `1e-4`. Does the model learn faster? Which
# weights are saved?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - "learning_rate": (5e-6,
# + "learning_rate": (1e-4,
# ```
#
# Then run this in a new cell at the end:
#
# ```python
# print(log.filter(regex="^step$|loss|^validation"))
# ```
#
# **Result.** The loss leapt from 0.57 to 4.62 at step 3, and validation accuracy was 0.33 after both epochs, the
# same as guessing. The probe's weights are large, so a modest change in the features moves the logits a long way.
# No epoch matched the starting weights, so `train` kept those, and the saved model is the probe.
#
# </details>

# %% [markdown]
# ## Further reading
#
# - [How transferable are features in deep neural networks?](https://arxiv.org/abs/1411.1792) measures how general
#   the early layers are, and how particular the late ones.
# - [An Image is Worth 16x16 Words](https://arxiv.org/abs/2010.11929) introduces the Vision Transformer.
# - [DINOv2: Learning Robust Visual Features without Supervision](https://arxiv.org/abs/2304.07193) describes how
#   our backbone was pretrained.
# - [Fine-Tuning can Distort Pretrained Features](https://arxiv.org/abs/2202.10054) gives the case for fitting a
#   probe first and fine-tuning from it.
# - [Confident Learning](https://arxiv.org/abs/1911.00068) finds wrong labels from cross-validated probabilities.
