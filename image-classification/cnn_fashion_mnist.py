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
# # Train a convolutional network from scratch
#
# **What you will build.** A *neural network* that sorts images into ten *classes*, such as the digits 0 to 9 or
# ten kinds of clothes. A network is a function with many adjustable numbers, its *weights*, and *training*
# adjusts them until it answers well on examples. You will build a plain network, write the loop that trains it,
# and then improve both.
#
# **What you should know first.** Python, and no deep learning: this is the first lesson. Each term is explained
# where it first appears, and again in the [glossary](../docs/glossary.md).
#
# **What it costs.** The default run takes under a minute and needs no download or graphics card (GPU). The score
# below is *accuracy*, the share of unseen images that get the right class, with a range that allows for luck in
# the choice of images. Logistic regression is a much simpler method, there for comparison. The times are from a
# CPU with native bf16, a fast 16-bit number format.
#
# | preset | trains | time and memory | test accuracy (95% interval) | logistic regression |
# |:--|:--|:--|:--|:--|
# | `sample`, default | a small network on scikit-learn's digits | 46 s, 0.9 GB | 0.996 (0.979 to 0.999) | 0.963 |
# | `laptop` | the same on Fashion-MNIST | 14 min on one core, 1.1 GB | **0.944** (0.939 to 0.948) | 0.845 |
# | `full` | a larger network, for far longer | needs a GPU | not measured here | |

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
# You can run the whole lesson without changing these, and their terms will become clear as you go. The *Hub* is
# Hugging Face's public store of data sets and models. Edit them here, or from a terminal: `trainbook run
# cnn_fashion_mnist -p preset laptop`. `None` means the preset's value.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a Hub id; a folder of class folders; or a folder of images with a table of labels, or that table
epochs = None  # passes over the training images, or auto for more passes over fewer images
batch_size = None  # images in each training step, over all the workers together
learning_rate = None  # how far a step moves the weights, at the peak of the schedule

# A first reading can skip the rest.
# The images and the network
image_size = None  # every image is resized to a square with this side
colour = None  # None is grey for digits and Fashion-MNIST, and colour for other data
flip = None  # whether a mirrored image keeps its class; None is true for Fashion-MNIST alone
model = None  # the network's size: small or wide
dropout = None  # the share of features hidden from the last layer in training; None is 0
# Training and scoring
seed = 0  # decides the splits, the order of the images, their augmentation and the first weights
warm_up = None  # the share of the steps over which the learning rate climbs to its peak
optimizer = None  # adamw; or muon, which moves most of the filters by Muon
weight_averaging = None  # average the weights over about this share of the steps so far, such as 0.15; 0 is off
max_steps = None  # replaces epochs; 0 scores the network without training it
save_steps = None  # steps between checkpoints
max_eval_examples = None  # a seeded subset of this size for validation and for test, or all
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}
# Reading your own data
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
image_column = None  # the table's column of file names; None finds it
label_column = None  # its column of classes; None finds it
missing_labels = None  # labels that mean "no label", such as -1
labels_are_classes = False  # True takes each label for a class, though it looks like a score, a list or -1
encoding = None  # of the table, such as cp1250; None finds it
separator = None  # between the table's fields; None finds it
header = None  # True, False, or the number of the row that names the columns; None finds it
max_unreadable_share = 0.05  # of images that are damaged, missing or have a blank label; more stops the run
# What the run writes
predict = None  # an image or a folder of images without labels, to label in predictions.csv
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data

# %% [markdown]
# A *preset* is a set of values that go well together: a column of the table in this cell.

# %% tags=["hide-input"]
# The presets: sample, laptop and full.
DIGITS, FASHION = "sample:digits", "zalando-datasets/fashion_mnist"
WIDTHS = {"small": [32, 64, 128], "wide": [128, 256, 512]}  # the channels of each stage
# fmt: off
PRESETS = {
    #                    sample   laptop     full
    "data":             (DIGITS,  FASHION,   FASHION),
    "model":            ("small", "small",   "wide"),
    "image_size":       (16,      28,        28),
    "batch_size":       (64,      128,       128),
    "learning_rate":    (3e-3,    3e-3,      2e-3),
    "warm_up":          (0.2,     0.02,      0.2),
    "optimizer":        ("adamw", "muon",    "adamw"),
    "weight_averaging": (0.0,     0.15,      0.0),
    "epochs":           ("auto",  "auto",    "auto"),
    "auto_images":      (25_000,  1_540_000, 11_000_000),  # auto shows the network about this many images,
    "auto_epochs":      (20,      200,       200),  # in at most this many epochs
    "save_steps":       (200,     1000,      5000),
}
# fmt: on

# %% [markdown]
# ## The data
#
# The `trainbook` package does the chores. Here it checks the parameters, opens a folder for the results and reads
# the images, each with its *label*: the class that it belongs to.

# %% tags=["hide-input"]
# Import the libraries, check the parameters and start the run.
from functools import partial

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from trainbook import plots
from trainbook.images import plots as image_plots
from trainbook.images import read_labelled_images
from trainbook.predicting.images import ImageClassifier, find_images, predict_images
from trainbook.run import Run
from trainbook.settings import at_least, between

allowed = {"model": list(WIDTHS), "image_size": at_least(8), "colour": bool, "flip": bool}
allowed |= {"warm_up": between(0.0, 1.0), "optimizer": ["adamw", "muon"], "weight_averaging": between(0.0, 1.0)}
run = Run.from_notebook("cnn_fashion_mnist", globals(), PRESETS, allowed)
settings = run.settings
in_colour = settings.data not in (DIGITS, FASHION) if settings.colour is None else settings.colour
may_flip = settings.data == FASHION if settings.flip is None else settings.flip
if settings.predict:
    find_images(settings.predict)  # a wrong path fails now, and not after the training


# %%
def to_pixels(image: Image.Image, size: int, colour: bool) -> Tensor:
    resized = image.convert("RGB" if colour else "L").resize((size, size), Image.Resampling.BILINEAR)
    numbers = np.atleast_3d(np.array(resized))  # (height, width, channels)
    return torch.tensor(numbers).permute(2, 0, 1)  # (channels, height, width)


resize = partial(to_pixels, size=settings.image_size, colour=in_colour)
images = run.read(read_labelled_images, to_pixels=resize, model=None)  # there is no earlier model to go on from
run.record_task(ImageClassifier)  # for trainbook evaluate and trainbook predict
label_names = images.label_names
image_plots.by_class(images.train, label_names)

# %% [markdown]
# To a network, an image is a *tensor*: PyTorch's name for a grid of numbers with any number of dimensions.
# `to_pixels` makes one, with a number from 0 (black) to 255 (white) for each pixel. A grey image has one sheet of
# such numbers, or *channel*, and a colour image has three. A tensor's *shape* lists its sizes, so five grey
# images of 16 x 16 pixels have the shape `(5, 1, 16, 16)`. The comments in the code give shapes in that form.
# Dimensions are numbered from 0, so `dim=2` means the height here.
#
# The images are divided into three *splits*:
#
# - The network learns from the *training* split.
# - The *validation* split shows how it does on images that it has not learnt from. We make every choice by it.
# - The *test* split stays unseen until the end, because images that have guided our choices give too good a
#   score.
#
# ## A baseline
#
# A score means little until you know what a simple method, a *baseline*, achieves. *Logistic regression* gives
# each pixel one weight for each class. It multiplies the pixels by their weights, adds them up, and picks the
# class with the highest total. It does not know which pixels are neighbours, so a shape that moves sideways looks
# like a new shape to it. Its setting `C` says how freely the weights may grow, and validation picks the best of
# four.

# %%
from sklearn.linear_model import LogisticRegression

from trainbook.images import ImageSplit
from trainbook.progress import say


def predict_with_logistic_regression() -> dict[str, np.ndarray]:
    def flat(split: ImageSplit) -> np.ndarray:
        pixels = split.pixels(range(len(split)))  # (images, channels, height, width)
        return pixels.flatten(1).float().div_(255).numpy()  # one long row for each image, from 0 to 1

    say(f"Fitting logistic regression on {len(images.train):,} images.")
    training, validation = flat(images.train), flat(images.validation)
    candidates = [LogisticRegression(C=c, solver="newton-cg", tol=1e-3) for c in (0.01, 0.1, 1, 10)]
    fits = [candidate.fit(training, images.train.labels) for candidate in candidates]
    best = max(fits, key=lambda fit: fit.score(validation, images.validation.labels))
    return {"validation": best.predict(validation), "test": best.predict(flat(images.test))}


linear = run.compute_once(predict_with_logistic_regression)  # once, however many processes share the run
say(f"Its validation accuracy: {np.mean(linear['validation'] == images.validation.labels):.3f}")

# %% [markdown]
# ## One convolution by hand
#
# To keep the first experiments quick on any data, we take at most 1,000 training and 500 validation images, make
# them grey, shrink them to 16 x 16 by averaging neighbouring pixels, and scale their pixels to lie between 0 and
# 1.

# %%
from torch.nn import functional


def small_sample(split: ImageSplit, count: int) -> tuple[Tensor, Tensor]:
    chosen = np.random.default_rng(0).permutation(len(split))[:count]
    shrunk = [functional.adaptive_avg_pool2d(split.pixels([index]) / 255, 16) for index in chosen]
    grey = torch.cat(shrunk).mean(dim=1, keepdim=True)  # (images, 1, 16, 16)
    return grey, torch.tensor(split.labels[chosen])  # a label is its class's number, from 0


train_inputs, train_labels = small_sample(images.train, 1000)
validation_inputs, validation_labels = small_sample(images.validation, 500)
print(f"inputs: {tuple(train_inputs.shape)}, labels: {tuple(train_labels.shape)}")

# %% [markdown]
# An edge is an edge wherever it lies, so we want to look for one small pattern all over the image. A *filter* is
# such a pattern: a 3 x 3 grid of weights. Lay it on a patch of the image, multiply each pixel by the weight above
# it, and add up the nine products. This filter subtracts a patch's left column from its right one, so the sum is
# large where the image goes from dark to light.

# %%
picture = (train_inputs[0, 0] * 255).round()  # (16, 16), from 0 to 255, which is easier to read
edge_filter = torch.tensor([[-1.0, 0.0, 1.0], [-1.0, 0.0, 1.0], [-1.0, 0.0, 1.0]])  # (3, 3)

row, column = 4, 3  # the patch's top left corner
patch = picture[row : row + 3, column : column + 3]  # (3, 3)
products = patch * edge_filter  # (3, 3): each pixel times its weight
by_hand = products.sum()
print(f"The nine products add up to {by_hand:.0f}.")

# %% [markdown]
# A *convolution* slides the filter over the image and does that sum at every position. The results form a new
# image, called a *feature map*. PyTorch's `conv2d` computes them all at once. It expects many images and many
# channels, so indexing with `None` adds those dimensions, each of size 1.

# %%
feature_map = functional.conv2d(picture[None, None], edge_filter[None, None])[0, 0]  # (14, 14)
print(f"At the same position, conv2d gives {feature_map[row, column]:.0f}.")
image_plots.convolution(picture, edge_filter, feature_map, row, column)

# %% [markdown]
# The orange square on the left becomes the single number in the orange square on the right. The feature map is
# blue where the image gets lighter from left to right, red where it gets darker, and white where nothing changes.
# We chose these nine weights ourselves. A network starts with random filters, and learns which patterns are
# useful.
#
# ## A plain network
#
# A network is a chain of *layers*, each of which turns one tensor into the next. A *convolutional neural network*
# (CNN) needs four kinds:
#
# - `Conv2d` applies many filters, and puts out one channel for each. A filter has 3 x 3 weights for every input
#   channel, and adds up all their products, with a *bias*, a weight that is simply added. `padding=1` puts a
#   border of zeros round the input, so that the output keeps its size.
# - `ReLU` replaces negative numbers with zero. Without such a bend between them, two convolutions would only be a
#   weighted sum of weighted sums, which is no more than one larger convolution.
# - `MaxPool2d` keeps the largest number of each 2 x 2 square, which halves the height and the width. The next
#   filters then cover more of the original image, and can combine edges into corners and loops.
# - `Linear` gives each class a weighted sum of all its inputs, as logistic regression does. These scores are the
#   *logits*, and the class with the highest is the network's answer.
#
# ![Two rounds of convolution, ReLU and pooling, then a linear layer](figures/cnn_fashion_mnist_plain.svg)

# %%
from torch import nn


def plain_network() -> nn.Module:
    torch.manual_seed(0)  # the weights start random, and the seed makes them the same each time
    return nn.Sequential(  # takes (images, 1, 16, 16)
        nn.Conv2d(1, 16, kernel_size=3, padding=1),  # (images, 16, 16, 16)
        nn.ReLU(),
        nn.MaxPool2d(2),  # (images, 16, 8, 8)
        nn.Conv2d(16, 32, kernel_size=3, padding=1),  # (images, 32, 8, 8)
        nn.ReLU(),
        nn.MaxPool2d(2),  # (images, 32, 4, 4)
        nn.Flatten(),  # (images, 512): all of an image's numbers in one row
        nn.Linear(32 * 4 * 4, len(label_names)),  # (images, classes)
    )


# %% [markdown]
# ## The loss
#
# To improve the network, we need one number that says how wrong it is: the *loss*. First, *softmax* turns the
# logits into probabilities. It makes each positive with `exp`, and divides by their total, so that their sum is
# one. The *cross-entropy* loss is then `-log(p)`, where `log` is the natural logarithm and `p` is the right
# class's probability. It is 0 when `p` is 1, 0.69 when `p` is a half, and 4.6 when `p` is 0.01.

# %%
one_image, one_label = train_inputs[:1], train_labels[:1]  # (1, 1, 16, 16) and (1,)
one_logits = plain_network()(one_image)  # (1, classes): calling a network runs its layers
one_probabilities = one_logits.exp() / one_logits.exp().sum()  # softmax
right_probability = one_probabilities[0, one_label[0]]
loss_by_hand = -right_probability.log()
print(f"The right class gets a probability of {right_probability:.3f}, so the loss is {loss_by_hand:.3f}.")
print(f"PyTorch's cross_entropy gives {functional.cross_entropy(one_logits, one_label):.3f}.")

# %% [markdown]
# The untrained network is guessing: with ten classes, each gets about 0.1.
#
# ## The gradient
#
# Which way should each weight move to lower the loss? A weight's *gradient* is the slope of the loss: how much
# the loss changes for each unit that the weight rises. We can measure it by nudging one weight and computing the
# loss again. Take the last layer's bias for the right class, which is added straight to that class's logit.

# %%
nudged = plain_network()
biases = list(nudged.parameters())[-1]  # (classes,): PyTorch calls the weights "parameters"
loss_before = functional.cross_entropy(nudged(one_image), one_label)
with torch.no_grad():  # lets us change a weight ourselves
    biases[one_label] += 0.01
loss_after = functional.cross_entropy(nudged(one_image), one_label)
slope = (loss_after - loss_before) / 0.01
print(f"The loss goes from {loss_before:.4f} to {loss_after:.4f}, which is a slope of {slope:.2f}.")

# %% [markdown]
# The slope is negative, so raising this weight lowers the loss. Nudging thousands of weights one by one would be
# far too slow. Instead, PyTorch records the operations that led to the loss, and `backward` goes through them in
# reverse, using calculus to find every weight's gradient at once. This is *backpropagation*.

# %%
fresh = plain_network()
functional.cross_entropy(fresh(one_image), one_label).backward()
bias_gradients = list(fresh.parameters())[-1].grad  # (classes,): each weight's gradient is left in .grad
assert bias_gradients is not None
print(f"For the same weight, backward gives {bias_gradients[one_label[0]]:.2f}.")

# %% [markdown]
# ## The training loop
#
# Now move every weight a little against its gradient: `weight -= learning_rate * gradient`. This is *gradient
# descent*, and the *learning rate* sets the size of the move. The object that makes the move is the *optimizer*.
# We use AdamW, a common one that averages recent gradients, and divides each weight's move by the usual size of
# its gradient, so that all the weights learn at a similar pace.
#
# One such update is a *step*. Using every image for each step would be slow, so a step uses a small random
# *batch* of them. An *epoch* is as many steps as it takes to draw each training image once: about 31, for 1,000
# images in batches of 32. To stay short, this loop draws each batch afresh and does not count epochs. Each step
# starts with a *forward pass*, which runs the batch through the layers. Nearly every neural network is trained by
# this same loop.
#
# ![A training step: forward, loss, backward, step and zero_grad](figures/cnn_fashion_mnist_loop.svg)


# %%
def training_loop(network: nn.Module, inputs: Tensor, labels: Tensor, learning_rate: float) -> list[float]:
    optimizer = torch.optim.AdamW(network.parameters(), lr=learning_rate)
    losses = []
    for _ in range(300):
        batch = torch.randperm(len(inputs))[:32]  # the positions of 32 random images
        logits = network(inputs[batch])  # 1. forward: (32, classes)
        loss = functional.cross_entropy(logits, labels[batch])  # 2. loss: the mean over the batch
        loss.backward()  # 3. backward: find every weight's gradient
        optimizer.step()  # 4. step: move every weight
        optimizer.zero_grad()  # 5. clear the gradients, or the next backward would add to them
        losses.append(loss.item())
    return losses


# %%
plain = plain_network()
plain_losses = training_loop(plain, train_inputs, train_labels, learning_rate=0.003)
with plots.figure("The plain network's loss at each step", size=(6, 2.4)) as (panel,):
    panel.plot(plain_losses, color=plots.BLUE, linewidth=1)
    panel.set(title="The plain network's loss", xlabel="step", ylabel="loss", ylim=0)

# %% [markdown]
# The loss starts at that of a guess and falls as the network learns. The line is jagged because some batches are
# harder than others. But a low loss only shows that the network fits the images that it trained on, so we check
# it on the validation images too.


# %%
@torch.no_grad()  # scoring needs no gradients, so PyTorch need not record anything
def accuracy_of(network: nn.Module, inputs: Tensor, labels: Tensor) -> float:
    predicted = network(inputs).argmax(dim=1)  # (images,): the class with the highest logit
    return int((predicted == labels).sum()) / len(labels)


print(f"training accuracy:   {accuracy_of(plain, train_inputs, train_labels):.3f}")
print(f"validation accuracy: {accuracy_of(plain, validation_inputs, validation_labels):.3f}")

# %% [markdown]
# You have trained a network. If it scores higher in training than on validation, it has partly memorized its
# training images, with details that do not hold for new ones. This is *overfitting*, and it is worse with fewer
# images.
#
# That is the whole method, though in the saved run it only comes close to the baseline. The next five sections
# refine it, for a larger network that trains on all the data.
#
# ## Refinement 1: augmentation
#
# *Data augmentation* fights overfitting by changing an image a little each time that it is used, in ways that
# keep its class. We mirror it, move it and black out a patch. A mirrored shoe is still a shoe, but a mirrored 2
# is no digit, so mirroring depends on the parameter `flip`.
#
# On one image, each change is a line or two of slicing.

# %%
original = train_inputs[0]  # (1, 16, 16)
mirrored = original.flip(2)  # reverse dimension 2, the columns
bordered = functional.pad(original, [2, 2, 2, 2])  # (1, 20, 20): two black pixels on each side
shifted = bordered[:, 0:16, 0:16]  # cut out the top left corner, so the image moves down and right
patched = original.clone()
patched[:, 2:7, 4:9] = 0
changes = {"original": original, "mirrored": mirrored, "moved": shifted, "patched": patched}
with plots.figure("One image, mirrored, moved and patched", panels=4, size=(6, 1.8)) as panels:
    for panel, (title, changed) in zip(panels, changes.items(), strict=True):
        panel.imshow(changed[0].numpy(), cmap="gray")
        panel.set(title=title, xticks=[], yticks=[])

# %% [markdown]
# ### A whole batch at once (optional)
#
# A first reading can run the next two cells without reading them. They make the same three changes to every image
# of a batch, without a slow Python loop. Each image has six random numbers between 0 and 1. For example, `down`
# and `across` say how far it moves. The code relies on *broadcasting*: PyTorch repeats a missing dimension, or
# one of size 1, to match the other tensor. So a number of shape `(images, 1, 1, 1)` applies to every pixel of its
# own image.


# %%
def move(pixels: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Give each image a black border, and cut a window of the old size out of that."""
    size = pixels.shape[-1]
    border = max(size // 28, 1)  # one pixel, or more for large images
    padded = functional.pad(pixels, [border] * 4)
    top = (down * (2 * border + 1)).long()  # (images, 1, 1, 1): 0, 1 or 2 for a border of one
    left = (across * (2 * border + 1)).long()
    places = torch.arange(size, device=pixels.device)  # 0, 1, 2 and so on, on the same CPU or GPU
    kept_rows = padded.take_along_dim(top + places[:, None], dim=2)  # `size` rows, from each image's top
    return kept_rows.take_along_dim(left + places, dim=3)  # and `size` columns, from its left


def square_at(pixels: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """True inside a square that is a third of the image wide."""
    size = pixels.shape[-1]
    places = torch.arange(size, device=pixels.device)
    near_row = (places[:, None] - down * size).abs() < size / 6  # (images, 1, size, 1)
    near_column = (places - across * size).abs() < size / 6  # (images, 1, 1, size)
    return near_row & near_column  # (images, 1, size, size)


# %%
def augment(pixels: Tensor, random_numbers: Tensor) -> Tensor:
    # From (images, 6) to six tensors of (images, 1, 1, 1).
    down, across, mirror, cover, cover_row, cover_column = random_numbers.T[:, :, None, None, None]
    if may_flip:
        pixels = torch.where(mirror < 0.5, pixels.flip(3), pixels)  # half of the images are mirrored
    pixels = move(pixels, down, across)
    covered = square_at(pixels, cover_row, cover_column) & (cover < 0.4)  # 40% of them get a patch
    return pixels.masked_fill(covered, 0)


# %% [markdown]
# ### The batches
#
# `ImageBatches` shuffles the training images for each epoch and cuts them into batches. It also draws the six
# random numbers for each image, which it keeps under the key `"dice"`.

# %%
from trainbook.images import ImageBatches

batches = ImageBatches(images.train, settings.batch_size, settings.seed, dice=6)
first = batches[0]  # the batch of step 0: a dict of tensors
random_numbers = first["dice"]  # (images, 6)
before, after = first["pixels"][:10], augment(first["pixels"], random_numbers)[:10]
image_plots.rows({"before": before, "after": after}, "A batch before and after augmentation")

# %% [markdown]
# The changes are slight: a move of a pixel at most, and a patch that may fall on the black background. But they
# differ from epoch to epoch, which makes the images harder to memorize.
#
# ## Refinement 2: weight standardization
#
# More layers can recognize more intricate shapes. But each layer multiplies the numbers by its weights. If nine
# layers each make them 1.5 times as large, they come out 38 times as large, and training becomes unsteady.
# *Weight standardization* fixes each filter's scale before using it: subtract the mean of its weights, and divide
# by their *norm*, the square root of their sum of squares. The weights then decide only which pattern a filter
# looks for. How strongly it responds is left to one extra weight, its *gain*, which starts at 1 and changes
# slowly. So the scale can still be learnt, but it no longer drifts whenever the pattern changes.
#
# The more common remedy, *batch normalization*, rescales a layer's outputs by their mean and spread over the
# batch. We avoid it because an image's result would depend on the other images in its batch.
#
# Every layer, and every network, is a subclass of `nn.Module`, which keeps track of the weights inside it. To
# write your own, create the weights in `__init__` and say what it computes in `forward`, which runs when you call
# the module.


# %%
class Convolution(nn.Conv2d):
    def __init__(self, channels_in: int, channels_out: int, centred: bool = True) -> None:
        super().__init__(channels_in, channels_out, kernel_size=3, padding=1)
        self.centred = centred
        self.gain = nn.Parameter(torch.ones(channels_out, 1, 1, 1))  # a Parameter is learnt, like any weight
        nn.init.zeros_(self.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        filters: Tensor = self.weight  # (channels_out, channels_in, 3, 3)
        if self.centred:
            means = filters.mean(dim=(1, 2, 3), keepdim=True)  # (channels_out, 1, 1, 1): one for each filter
            filters = filters - means
        norms = torch.linalg.vector_norm(filters, dim=(1, 2, 3), keepdim=True)  # (channels_out, 1, 1, 1)
        filters = filters * (self.gain / norms)
        return functional.conv2d(x, filters, self.bias, padding=1)


# %%
torch.manual_seed(0)
for layer in (nn.Conv2d(1, 4, kernel_size=3, padding=1, bias=False), Convolution(1, 4)):
    with torch.no_grad():
        usual = layer(one_image).abs().mean()
        layer.weight.mul_(100)
        grown = layer(one_image).abs().mean()
    print(f"{type(layer).__name__}: mean output size {usual:.2f}, and {grown:.2f} with weights 100 times as large")

# %% [markdown]
# The stock layer's output grows with its weights, and the standardized one's stays the same.
#
# ## Refinement 3: residual blocks
#
# In a long chain, the gradient must pass back through every later layer to reach the early ones. Each layer
# multiplies it by something, and many factors below 1 leave almost nothing. A *residual block* adds its input to
# its layers' result. The layers then need not rebuild the whole input, but only learn what to add to it, a
# *correction*. This *skip connection* gives the gradient a direct path back.
#
# Our network has three *stages*. Each is one round of the plain network, followed by a residual block.
#
# ![Three stages, and the residual block inside each](figures/cnn_fashion_mnist_residual.svg)


# %%
class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = Convolution(channels, channels)
        self.second = Convolution(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first(x).relu_()  # the underscore means in place, which saves a copy
        correction = self.second(hidden).relu_()  # the same shape as x
        return x + correction


def stage(channels_in: int, channels_out: int, reads_pixels: bool) -> nn.Module:
    # The very first filters are not centred, so that they can see plain brightness too.
    widen = Convolution(channels_in, channels_out, centred=not reads_pixels)
    # Pooling before ReLU gives the same result as after it, with a quarter of the numbers to treat.
    return nn.Sequential(widen, nn.MaxPool2d(2), nn.ReLU(inplace=True), Residual(channels_out))


# %% [markdown]
# After the last stage, we keep each channel's largest number, wherever it lies. This *global max pooling* gives
# the image's *features*: how strongly each learnt pattern appears in it. A linear layer, the *head*, turns them
# into logits. *Dropout*, which is off by default, zeroes random features during training as one more guard
# against overfitting. This main path is the method `logits`, in the middle of the class.
#
# A module has two modes. `.train()` sets `self.training` to true, and `.eval()` sets it to false, for scoring.
# Scoring turns dropout off. Where mirroring is allowed, our `forward` then also averages the logits for the image
# and for its mirror image, since two opinions are steadier than one.


# %%
class Network(nn.Module):
    def __init__(
        self, widths: list[int], labels: list[str], size: int, colour: bool, flip: bool, dropout: float
    ) -> None:
        super().__init__()
        # These are saved with the weights, to build the network again.
        self.arguments = dict(widths=widths, labels=labels, size=size, colour=colour, flip=flip, dropout=dropout)
        self.labels, self.size, self.colour, self.flip = labels, size, colour, flip
        channels = [3 if colour else 1, *widths]  # such as 1, 32, 64, 128
        stages = [stage(channels[n], channels[n + 1], reads_pixels=n == 0) for n in range(len(widths))]
        self.stages = nn.Sequential(*stages)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(widths[-1], len(labels))

    def logits(self, pixels: Tensor) -> Tensor:
        x = (pixels - 96.0) / 96  # about -1 to 2: any scaling would do that is near zero on average
        x = x.to(memory_format=torch.channels_last)  # only for speed: the same numbers, stored in another order
        x = self.stages(x)  # (images, channels, height / 8, width / 8)
        features = functional.adaptive_max_pool2d(x, 1).flatten(1)  # global max pooling: (images, channels)
        return self.head(self.dropout(features))  # (images, classes)

    def forward(self, pixels: Tensor) -> Tensor:
        if self.flip and not self.training:  # when scoring, average over the image and its mirror image
            return (self.logits(pixels) + self.logits(pixels.flip(3))) / 2
        return self.logits(pixels)

    @torch.no_grad()
    def classify(self, image: Image.Image) -> dict[str, float]:
        """Each class's probability, the likeliest first."""
        pixels = to_pixels(image, self.size, self.colour).to(self.head.weight.device)
        probabilities = self(pixels[None])[0].softmax(0).tolist()
        return dict(sorted(zip(self.labels, probabilities, strict=True), key=lambda pair: -pair[1]))


# %% [markdown]
# Follow one image through it. Each stage halves the height and the width, and has more channels than the last.


# %%
def build_model() -> Network:
    size, dropout = settings.image_size, settings.dropout or 0
    return Network(WIDTHS[settings.model], label_names, size, in_colour, may_flip, dropout)


torch.manual_seed(settings.seed)
untrained = build_model()
x = (first["pixels"][:1] - 96.0) / 96
print(f"image:   {tuple(x.shape[1:])}")
for number, layers in enumerate(untrained.stages, start=1):
    x = layers(x)
    print(f"stage {number}: {tuple(x.shape[1:])}")
print(f"{sum(weights.numel() for weights in untrained.parameters()):,} weights to learn")

# %% [markdown]
# ## Refinement 4: label smoothing
#
# Cross-entropy always rewards more certainty, even on images that the network already gets right, which
# encourages overfitting. It asks for a probability of 1 for the right class and 0 for the others, and that list
# is called the *target*. In general, the loss adds up `-target * log(p)` over all the classes, which leaves
# `-log(p)` when all the other targets are 0.
#
# *Label smoothing* takes 0.1 away from the right class and spreads it evenly over all the classes. With ten, the
# target is 0.91 for the right one and 0.01 for each other. An answer with just those probabilities costs `-0.91 *
# log(0.91) - 9 * 0.01 * log(0.01)`, which is 0.50. Here are both losses for four answers that are all right, and
# ever more certain.

# %%
comparison = []
for certainty in (0.5, 0.91, 0.99, 0.999):
    toy_logits = torch.tensor([certainty] + [(1 - certainty) / 9] * 9).log()  # (10,), and class 0 is right
    ordinary = functional.cross_entropy(toy_logits, torch.tensor(0)).item()
    smoothed = functional.cross_entropy(toy_logits, torch.tensor(0), label_smoothing=0.1).item()
    comparison.append({"right class's probability": certainty, "loss": ordinary, "smoothed loss": smoothed})
plots.table(pd.DataFrame(comparison))

# %% [markdown]
# The smoothed loss is lowest at 0.91, where it is 0.5, and rises again for an overconfident answer.
#
# The next function is parts 1 and 2 of the loop, with augmentation and smoothing. It returns the sum over the
# images and not their mean, so that several GPUs can each do a part of one batch and add up their results.

# %%
from trainbook.batches import Batch


def summed_loss(network: Network, batch: Batch) -> Tensor:
    logits = network(augment(batch["pixels"], batch["dice"]))  # "dice" holds the random numbers
    return functional.cross_entropy(logits, batch["labels"], label_smoothing=0.1, reduction="sum")


guess = summed_loss(untrained.eval(), first).item() / len(first["labels"])
print(f"Untrained, the loss is {guess:.2f}. An even guess would have {np.log(len(label_names)):.2f}.")

# %% [markdown]
# ## Refinement 5: a learning rate schedule
#
# Large steps make quick progress, but keep overshooting the best weights. A *schedule* changes the learning rate
# as training goes on. In this *one-cycle* schedule it starts small, while the weights are still random, and
# climbs to its peak during the *warm-up*: the first fifth of the steps, or the first 2% in `laptop`. It then falls
# to zero, so that the weights settle. You will see it drawn after training.

# %%
from trainbook.images import plan_steps

steps = plan_steps(settings, batches)


def rate_at(step: int) -> float:
    # Straight lines through three points: 4% of the peak at the start, all of it after the warm-up, then 0.
    share_of_peak = float(np.interp(step, [0, settings.warm_up * steps, steps], [0.04, 1, 0]))
    return settings.learning_rate * share_of_peak


# %% [markdown]
# ### A good network sooner (optional)
#
# A first reading can run this cell without reading it. Under this schedule, the network is at its best only near
# the end, once the steps have become small. The `laptop` preset shortens the wait with a brief warm-up and two
# more methods, which later lessons take apart:
#
# - While the steps are large, the weights jump about around a good place. *Weight averaging* keeps a running
#   average of recent steps' weights, which lies nearer to it. Training goes on from the weights themselves, but it
#   is the average that we validate and keep. See [word_lm](../language-modeling/word_lm.ipynb).
# - *Muon* is another optimizer. AdamW sizes the move of each weight alone, where Muon takes a layer's gradients
#   together. They often push many filters the same way, so it evens out those strong, shared changes and the weak
#   ones. See [bert_pretraining](../language-modeling/bert_pretraining.ipynb).
#
# These help early in a long run: on 5,000 of MNIST's digits, accuracy passed 0.98 after 3 epochs in place of 8.
# But a shorter schedule works too. On Fashion-MNIST, seven epochs of plain AdamW score about as well as
# `laptop` does in the same time.
#
# `train` asks the next function about each tensor of weights, by its name. That is its path through the network:
# `stages.0.0.weight` belongs to the first layer of the first stage.


# %%
def moves_by_muon(name: str) -> bool:
    """Muon takes the inner filters. AdamW keeps the first ones, the gains, the biases and the head."""
    is_filter = name.startswith("stages") and name.endswith("weight")  # such as stages.1.3.first.weight
    reads_pixels = name == "stages.0.0.weight"
    return settings.optimizer == "muon" and is_filter and not reads_pixels


# %% [markdown]
# ## Training
#
# `train` runs the same five-part loop as `training_loop`, with our `batches` and `summed_loss`, which it divides
# by the number of images. It adds what a long run needs:
#
# - Before each step, it sets the learning rate to `rate_at(step)`.
# - In the forward pass, it uses 16-bit numbers where the hardware is faster with them. This is *mixed precision*.
# - After `backward`, it adds up the gradients of all the *workers*: the processes that share a run, one for each
#   GPU. By default there is only one.
# - Before the optimizer's step, it scales the gradients down if their norm is above 1, so that one odd batch
#   cannot wreck the weights. This is *gradient clipping*.
# - After each epoch, it calls `validate`. You get back the weights that scored best, even if later epochs
#   overfit.
# - Every `save_steps` steps, it saves a *checkpoint* of the weights and the optimizer. If you interrupt the cell,
#   running it again carries on from where it stopped.
#
# We also give AdamW two settings. *Weight decay* shrinks the weights slightly at every step, so that only those
# which the images keep supporting stay large, and an `adam_beta2` of 0.99 makes it judge the gradients' usual
# size from about the last 100 steps, which suits a short run. `train` takes both through its argument `schedule`.
# `validate` scores the network in batches, which `collate` puts together from single images.

# %%
from trainbook.inference import predict_logits
from trainbook.training import train


def validate(network: Network) -> dict[str, float]:
    logits = predict_logits(network, images.validation, images.validation.collate, settings.batch_size)
    return {"accuracy": np.mean(logits.argmax(1) == images.validation.labels)}


adamw = {"weight_decay": 0.04, "adam_beta2": 0.99}
network = train(
    run, build_model, batches, summed_loss, steps=steps, validate=validate, rate_at=rate_at, schedule=adamw,
    muon_for=moves_by_muon, average_over=settings.weight_averaging,
)  # fmt: skip

# %%
plots.training_curves(run.log())

# %% [markdown]
# The loss should fall fast and then slowly. It cannot reach zero, because of label smoothing. Validation accuracy
# tends to wobble while the learning rate is high, and steadies as it falls. The circle marks the step whose
# weights were kept, the latest of the best. If the loss keeps falling while validation accuracy drops, the
# network is overfitting, and needs more images or more augmentation.
#
# ## The score
#
# All our choices are made, so we can use the test images. Another set of images from the same source would give a
# slightly different accuracy. The *95% confidence interval*, from `accuracy_low` to `accuracy_high`, is the range
# in which the accuracy on all such images probably lies. *Macro F1* scores each class by how many of its images
# were found and how few others were taken for it, and averages those scores, so a rare class counts as much as a
# common one.

# %%
from trainbook.metrics import ClassificationMetrics

logits = predict_logits(network, images.test, images.test.collate, settings.batch_size)
truth, predicted = images.test.labels, logits.argmax(1)
score = ClassificationMetrics(label_names, is_scale=False)  # a 7 taken for an 8 is no "near miss"
scores = {"network": score(predicted, truth), "logistic regression": score(linear["test"], truth)}
plots.table(pd.DataFrame(scores).T)

# %% [markdown]
# In a *confusion matrix*, a row is what the images really are and a column is what they were taken for. Right
# answers lie on the diagonal, and any other large number shows two classes that are easily confused.

# %%
plots.confusion(truth, {"network": predicted, "logistic regression": linear["test"]}, label_names)

# %% [markdown]
# Digits are easy for both methods. The `laptop` preset shows a wider gap, on Fashion-MNIST's 10,000 test images
# of clothes. Both find shirts the hardest, but the network gets 817 of the 1,000 right and logistic regression
# 571.
#
# ![Confusion matrices of the network and of logistic regression on clothes](figures/cnn_fashion_mnist_laptop.png)
#
# ### Test images that copy training images (optional)
#
# A first reading can run this cell without reading it. Test images that are copies of training images were left
# out of the score above. Papers score a whole test split, so if yours has such copies, this shows that figure
# too.

# %%
other_scores = {}
if len(copies := images.test_copies):
    on_copies = predict_logits(network, copies, copies.collate, settings.batch_size).argmax(1)
    other_scores["test_split_as_given"] = score([*predicted, *on_copies], [*truth, *copies.labels])
    plots.table(pd.DataFrame(other_scores).T)

# %% [markdown]
# ## The most confident mistakes
#
# These are the twelve test images whose label the network found least likely, each with the network's answer and
# its probability. Mistakes are in red. The digits give very few, so the rest are right answers of which it was
# least sure. Would you have got them right? If you agree with the network, it may be the label that is wrong.

# %%
from trainbook.images import answer_table

probabilities = torch.tensor(logits).softmax(1).numpy()  # (images, classes)
answers = answer_table(images.test, probabilities, label_names)
label_probabilities = probabilities[range(len(truth)), truth]  # (images,): each image's right class
hardest = label_probabilities.argsort()[:12]
image_plots.answers(images.test, answers.iloc[hardest], "The most confident mistakes")

# %% [markdown]
# ## Where the network looks
#
# To find out what an answer rests on, black out one patch of the image at a time and see how far the logits move.
# The result is an *occlusion map*. The redder a place in the second row, the more it matters to the network. The
# code builds all 196 patches at once by broadcasting, and you need not follow its indexing.


# %%
@torch.no_grad()
def importance(network: Network, pixels: Tensor) -> Tensor:
    size = pixels.shape[-1]
    places = torch.arange(size, device=pixels.device)
    centres = torch.linspace(0, size - 1, 14, device=pixels.device)  # 14 down and 14 across make 196 patches
    near = (places - centres[:, None]).abs() <= size / 8  # (14, size): the rows, or columns, near each centre
    patches = near[:, None, :, None] & near[None, :, None, :]  # (14, 14, size, size): True inside the patch
    in_batches = patches.view(-1, 1, size, size).split(settings.batch_size)
    covered = torch.cat([network(pixels.masked_fill(some, 0)) for some in in_batches])  # (196, classes)
    change = (covered - network(pixels[None])).abs().mean(1)  # (196,)
    return change.view(14, 14)


shown = answers.drop_duplicates("label").head(6)
heat = torch.stack([importance(network, pixels) for pixels in images.test.pixels(shown.index).to(run.device)])
image_plots.answers(images.test, shown, "Test images, and the places that their answers rest on", heat)

# %% [markdown]
# ## Save it, reload it, use it
#
# The saved folder has the weights, the labels and the network's own code, so it loads without this notebook and
# without trainbook.

# %%
run.finish(
    network,
    None,
    metrics=scores["network"],
    baseline=scores["logistic regression"],
    predictions={"test": answers.to_dict("records")},
    other_scores=other_scores,
    skipped_images=images.skipped,
)

# %% [markdown]
# `classify` takes any Pillow image, such as `Image.open("shoe.png")`. It should look like the training images:
# both the digits and Fashion-MNIST are light on black, and fill the frame.

# %%
import json
import runpy
from pathlib import Path
from typing import Any

from safetensors.torch import load_file


def reload(folder: Path) -> Any:
    arguments = json.loads((folder / "config.json").read_text(encoding="utf-8"))["arguments"]
    loaded = runpy.run_path(str(folder / "model.py"))["Network"](**arguments)
    loaded.load_state_dict(load_file(folder / "model.safetensors"))
    return loaded.eval()  # switches from training to scoring, which turns dropout off


if run.is_main:  # with several workers, only the first has written the model
    class_probabilities = reload(Path(run.model_dir)).classify(images.test.original(0))
    print(f"The first test image, {images.test.names[0]}, is labelled {label_names[truth[0]]}.")
    plots.table(pd.DataFrame({"probability": class_probabilities}).head(3))
    if settings.predict:
        plots.table(predict_images(run.output_dir, settings.predict))

# %% [markdown]
# ## Use your own data
#
# **Your own images.** Put each class in a folder of its own, or put a `labels.csv` of file names and labels
# beside the images. A network that starts from nothing needs hundreds of images a class; with fewer, or with
# photos, go on to the next lesson, [fine_tune_photos](fine_tune_photos.ipynb).
#
# ```
# trainbook run cnn_fashion_mnist -p data my-images -p image_size 32 -p flip true -p output_dir runs/mine
# ```
#
# **New images.** `predict` labels a folder, and `evaluate` scores the network on more labelled images:
#
# ```
# trainbook predict runs/mine new-images
# trainbook evaluate runs/mine more-labelled-images
# ```
#
# **More GPUs.** `batch_size` counts the images of all the workers together, so more workers change the time and
# not the result:
#
# ```
# trainbook run cnn_fashion_mnist -p preset full --workers 2
# ```

# %% [markdown]
# ## Exercises
#
# Predict each result before you open its answer. In an edit, replace the `-` code with the `+` code. The figures
# are from one run of the default preset on one CPU, on its 270 validation images.

# %% [markdown]
# **1. Change the learning rate.** Train the plain network at rates of 0.00001, 0.003 and 1. Does a larger rate
# always learn faster?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# for rate in (0.00001, 0.003, 1.0):
#     trial = plain_network()
#     last_loss = training_loop(trial, train_inputs, train_labels, rate)[-1]
#     trial_accuracy = accuracy_of(trial, validation_inputs, validation_labels)
#     print(f"rate {rate}: last loss {last_loss:.2f}, validation accuracy {trial_accuracy:.2f}")
# ```
#
# **Result.** No. Validation accuracy was 0.17 at the smallest rate, 0.95 at 0.003 and 0.10 at the largest. Tiny
# steps hardly move the weights, and huge ones overshoot. Both ended with a loss of 2.30, which is that of a
# guess.
#
# </details>

# %% [markdown]
# **2. Overfit on purpose.** Train the plain network on only 30 images. What will its accuracy be on those 30, and
# on validation?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# trial = plain_network()
# few_inputs, few_labels = train_inputs[:30], train_labels[:30]
# print(f"last loss: {training_loop(trial, few_inputs, few_labels, 0.003)[-1]:.4f}")
# print(f"training accuracy: {accuracy_of(trial, few_inputs, few_labels):.2f}")
# print(f"validation accuracy: {accuracy_of(trial, validation_inputs, validation_labels):.2f}")
# ```
#
# **Result.** Accuracy was 1.00 on the 30 images, with a loss of 0.0001, but only 0.73 on validation. With 1,000
# images, validation gave 0.95. The training loss alone would not have warned you.
#
# </details>

# %% [markdown]
# **3. Move the images.** Shift the validation images two pixels to the right, with `roll`. Which network suffers
# more, the plain one or the refined one?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# held_out = images.validation.collate(list(range(len(images.validation)))[:500])
# pixels, labels = held_out["pixels"].to(run.device), held_out["labels"].to(run.device)
# for shift in (0, 2):
#     moved = validation_inputs.roll(shift, 3)
#     print(f"plain, moved by {shift}: {accuracy_of(plain, moved, validation_labels):.2f}")
#     print(f"refined, moved by {shift}: {accuracy_of(network, pixels.roll(shift, 3), labels):.2f}")
# ```
#
# **Result.** The plain network fell from 0.95 to 0.61, and the refined one only from 1.00 to 0.99. The plain
# network's linear layer has separate weights for each position, and it never trained on moved images.
#
# </details>

# %% [markdown]
# **4. Take augmentation away.** Train the refined network without it, and repeat exercise 3. How much of the
# difference was due to augmentation?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - network(augment(batch["pixels"], batch["dice"]))
# + network(batch["pixels"])
# ```
#
# Then run this in a new cell at the end:
#
# ```python
# held_out = images.validation.collate(list(range(len(images.validation)))[:500])
# pixels, labels = held_out["pixels"].to(run.device), held_out["labels"].to(run.device)
# for shift in (0, 2):
#     print(f"refined, moved by {shift}: {accuracy_of(network, pixels.roll(shift, 3), labels):.2f}")
# ```
#
# **Result.** Accuracy was still 0.99 on the unmoved images, but 0.93 on the moved ones, against 0.99 with
# augmentation. That is far above the plain network's 0.61, so augmentation explains only a small part. A likely
# reason for the rest is global max pooling, which ignores where a pattern lies.
#
# </details>

# %% [markdown]
# ## Further reading
#
# - [Fashion-MNIST](https://arxiv.org/abs/1708.07747) (Xiao, Rasul and Vollgraf, 2017) describes the pictures of
#   clothes.
# - [Deep Residual Learning for Image Recognition](https://arxiv.org/abs/1512.03385) (He and others, 2015)
#   introduces residual blocks.
# - [Weight Standardization](https://arxiv.org/abs/1903.10520) (Qiao and others, 2019) standardizes filters, to
#   train well with very small batches.
# - [When Does Label Smoothing Help?](https://arxiv.org/abs/1906.02629) (Müller, Kornblith and Hinton, 2019)
#   studies what smoothing does to a network's confidence.
# - [Super-Convergence](https://arxiv.org/abs/1708.07120) (Smith and Topin, 2017) trains quickly with the
#   one-cycle schedule.
# - [Visualizing and Understanding Convolutional Networks](https://arxiv.org/abs/1311.2901) (Zeiler and Fergus,
#   2013) shows what each layer's filters learn, and uses occlusion maps.
