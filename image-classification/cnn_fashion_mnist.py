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
# Start here if you have never trained a network. You will build a small one, layer by layer, teach it to tell
# ten kinds of image apart, and then find out what it gets wrong and where it looks. The default run takes
# handwritten digits, and `laptop` takes 70,000 pictures of clothes. Set `data` to a folder of your own, and the
# same cells learn your classes.
#
# | preset | trains | on 2 CPU cores | test accuracy (95% interval) | logistic regression |
# |:--|:--|:--|:--|:--|
# | `sample`, default | a small network on scikit-learn's digits | 32 s, 0.9 GB | 0.99 (0.97 to 1.00) | 0.96 |
# | `laptop` | the same on Fashion-MNIST | 11 min, 1.4 GB | **0.942** (0.937 to 0.946) | 0.843 |
# | `full` | one four times as wide, for 200 epochs | needs a GPU | not measured here | |
#
# The times are from a CPU with native bf16. Here is the `laptop` run on Fashion-MNIST's 10,000 test images.
#
# ![Confusion matrices of the network and of logistic regression on clothes](figures/cnn_fashion_mnist_laptop.png)

# %% [markdown]
# ## Parameters
#
# Edit them here, or from a terminal: `trainbook run cnn_fashion_mnist -p preset laptop`. `None` means the
# preset's value, from the table below.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a Hub id; a folder of class folders; or a folder of images with a table of labels, or that table
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
image_column = None  # the table's column of file names; None finds it
label_column = None  # its column of classes; None finds it
missing_labels = None  # labels that mean "no label", such as -1
labels_are_classes = False  # True takes each label for a class, though it looks like a score, a list or -1
encoding = None  # of the table, such as cp1250; None finds it
separator = None  # between the table's fields; None finds it
header = None  # True, False, or the number of the row that names the columns; None finds it
predict = None  # an image or a folder of images without labels, to label in predictions.csv
model = None  # the network's size: small or wide
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data
seed = 0  # decides the splits, the order of the images, their augmentation and the first weights
image_size = None  # every image is resized to a square with this side
colour = None  # None is grey for digits and Fashion-MNIST, and colour for other data
flip = None  # whether a mirrored image keeps its class; None is true for Fashion-MNIST alone
batch_size = None  # images per step, over all the workers together
learning_rate = None  # the peak of the schedule
epochs = None  # passes over the training images, or auto for more passes over fewer images
max_steps = None  # replaces epochs; 0 scores the network without training it
save_steps = None  # steps between checkpoints
dropout = None  # the share of features hidden from the last layer in training; None is 0
max_eval_examples = None  # a seeded subset of this size for validation and for test, or all
max_unreadable_share = 0.05  # of images that are damaged, missing or have a blank label; more stops the run
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

# %% [markdown]
# A *preset* is a set of values that go well together: a column of this table.

# %%
DIGITS, FASHION = "sample:digits", "zalando-datasets/fashion_mnist"
WIDTHS = {"small": [32, 64, 128], "wide": [128, 256, 512]}  # the channels of each stage
# fmt: off
PRESETS = {
    #                 sample   laptop     full
    "data":          (DIGITS,  FASHION,   FASHION),
    "model":         ("small", "small",   "wide"),
    "image_size":    (16,      28,        28),
    "batch_size":    (64,      128,       128),
    "learning_rate": (3e-3,    3e-3,      2e-3),
    "epochs":        ("auto",  "auto",    "auto"),
    "auto_images":   (25_000,  1_540_000, 11_000_000),  # auto shows the network about this many images,
    "auto_epochs":   (20,      200,       200),  # in at most this many epochs
    "save_steps":    (200,     1000,      5000),
}
# fmt: on

# %% [markdown]
# ## Setting up
#
# The method is in the cells below. The `trainbook` package does the chores: it reads files, saves checkpoints and
# draws. On Colab, or wherever it is missing, first run `%pip install git+URL` with this repository's URL.

# %%
import json
import runpy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional

# %%
from trainbook import plots
from trainbook.batches import Batch
from trainbook.images import ImageBatches, ImageSplit, answer_table, plan_steps, read_labelled_images
from trainbook.images import plots as image_plots
from trainbook.inference import predict_logits
from trainbook.metrics import ClassificationMetrics
from trainbook.predicting.images import ImageClassifier, find_images, predict_images
from trainbook.progress import say
from trainbook.run import Run
from trainbook.settings import at_least
from trainbook.training import train

# %% [markdown]
# Starting a run fills in the preset and opens the folder that the results will go to. It also checks every
# parameter, so that a slip fails now and not an hour in. `allowed` says what a parameter may be, where the
# presets do not show that.

# %%
allowed = {"model": list(WIDTHS), "image_size": at_least(8), "colour": bool, "flip": bool}
run = Run.from_notebook("cnn_fashion_mnist", globals(), PRESETS, allowed)
settings = run.settings
in_colour = settings.data not in (DIGITS, FASHION) if settings.colour is None else settings.colour
may_flip = settings.data == FASHION if settings.flip is None else settings.flip
if settings.predict:
    find_images(settings.predict)  # a wrong path fails now, and not after the training

# %% [markdown]
# ## The data
#
# To a network, an image is a block of numbers from 0, for black, to 255: one layer, or *channel*, if it is grey
# and three if it has colour. `to_pixels` makes that block. It runs once for each image, and the result is kept
# on disk.
#
# The images are divided three ways. The network learns from `train`. We watch its progress, and make every
# choice, on `validation`. `test` stays unseen until the end, because images that have guided a choice give a
# score that is too good.


# %%
def to_pixels(image: Image.Image, size: int, colour: bool) -> Tensor:
    resized = image.convert("RGB" if colour else "L").resize((size, size), Image.Resampling.BILINEAR)
    return torch.tensor(np.atleast_3d(np.array(resized))).permute(2, 0, 1)  # channels, height, width


resize = partial(to_pixels, size=settings.image_size, colour=in_colour)
images = run.read(read_labelled_images, to_pixels=resize, model=None)  # here `model` is a size, and no earlier run
run.record_task(ImageClassifier)  # for trainbook evaluate and trainbook predict
label_names = images.label_names
image_plots.by_class(images.train, label_names)

# %% [markdown]
# ## A baseline
#
# A score means little until you know what is easy. Logistic regression gives each pixel one weight for each
# class, and adds them up. It has no idea that two pixels are neighbours, so to it a shape that moves one place
# to the left is a different shape. Whatever the network gains on it comes from knowing better.


# %%
def predict_with_logistic_regression() -> dict[str, np.ndarray]:
    def flat(split: ImageSplit) -> np.ndarray:
        return split.pixels(range(len(split))).flatten(1).float().div_(255).numpy()

    say(f"Fitting logistic regression on {len(images.train):,} images.")
    training, validation = flat(images.train), flat(images.validation)
    candidates = [LogisticRegression(C=c, solver="newton-cg", tol=1e-3) for c in (0.01, 0.1, 1, 10)]
    fits = [candidate.fit(training, images.train.labels) for candidate in candidates]
    best = max(fits, key=lambda fit: fit.score(validation, images.validation.labels))
    return {"validation": best.predict(validation), "test": best.predict(flat(images.test))}


linear = run.compute_once(predict_with_logistic_regression)  # with several workers, one fits it for all of them
say(f"Its validation accuracy: {np.mean(linear['validation'] == images.validation.labels):.3f}")

# %% [markdown]
# ## Augmentation
#
# Shown the same images again and again, a network learns them by heart. So each time we change them a little,
# in ways that leave the class alone: move the image, black out a patch of it, and perhaps mirror it. A mirrored
# shoe is still a shoe, but a mirrored 2 is no digit at all, so flipping is off unless you ask for it.
#
# Each image arrives with six random numbers between 0 and 1, its `dice`. Every line below treats the whole
# batch at once, which is far quicker than a loop over the images.


# %%
def augment(pixels: Tensor, dice: Tensor) -> Tensor:
    size = pixels.shape[-1]
    down, across, mirror, cover, cover_row, cover_column = dice.T[:, :, None, None, None]
    columns = torch.arange(size, device=pixels.device)
    rows = columns[:, None]
    if may_flip:
        pixels = torch.where(mirror < 0.5, pixels.flip(3), pixels)
    # To move an image, give it a black border and cut a window of the old size out of that.
    border = max(size // 28, 1)
    top, left = ((roll * (2 * border + 1)).long() for roll in (down, across))
    pixels = functional.pad(pixels, [border] * 4).take_along_dim(top + rows, 2).take_along_dim(left + columns, 3)
    patch = ((rows - cover_row * size).abs() < size / 6) & ((columns - cover_column * size).abs() < size / 6)
    return pixels.masked_fill(patch & (cover < 0.4), 0)


batches = ImageBatches(images.train, settings.batch_size, settings.seed, dice=6)
first = batches[0]
before, after = first["pixels"][:10], augment(first["pixels"], first["dice"])[:10]
image_plots.rows({"before": before, "after": after}, "A batch before and after augmentation")

# %% [markdown]
# ## The network
#
# A *convolution* slides a small filter, here 3 x 3, over the image, and notes at each place how well the two
# match. One filter finds one pattern, such as an edge, wherever it lies. A layer has many filters, and puts out
# a channel for each.
#
# Stack such layers, and the numbers tend to swell or fade from one to the next until nothing is learnt. The usual
# cure, batch normalization, rescales them by the batch's statistics. But then an image's result depends on the
# others in its batch, and so on how many GPUs share that batch. We normalize the filters instead, which is
# known as *weight standardization*, and every image stands alone.


# %%
class Convolution(nn.Conv2d):
    def __init__(self, channels_in: int, channels_out: int, centred: bool = True) -> None:
        super().__init__(channels_in, channels_out, kernel_size=3, padding=1)
        self.centred, self.gain = centred, nn.Parameter(torch.ones(channels_out, 1, 1, 1))
        nn.init.zeros_(self.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        filters: Tensor = self.weight
        if self.centred:  # a filter that sums to zero ignores what all its inputs have in common
            filters = filters - filters.mean((1, 2, 3), keepdim=True)
        filters = filters * (self.gain / torch.linalg.vector_norm(filters, dim=(1, 2, 3), keepdim=True))
        return functional.conv2d(x, filters, self.bias, padding=1)


# %% [markdown]
# After each convolution comes a ReLU, which turns negative numbers into zero. Without it, any number of layers
# would be no more able than one.
#
# A *residual* block adds its layers' result to its input, so they need only learn a correction, and the
# gradient has a short way back to the early layers. A *stage* halves the image, by keeping the best match in
# each 2 x 2 square. The next filters then cover twice as much of the original: edges become corners, and
# corners become sleeves.


# %%
class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = Convolution(channels, channels), Convolution(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x).relu_()).relu_()


def stage(channels_in: int, channels_out: int, reads_pixels: bool) -> nn.Module:
    widen = Convolution(channels_in, channels_out, centred=not reads_pixels)  # brightness is worth seeing
    return nn.Sequential(widen, nn.MaxPool2d(2), nn.ReLU(inplace=True), Residual(channels_out))


# %% [markdown]
# After three stages, each channel's best match anywhere is one *feature* of the image. A last, linear layer
# turns the features into *logits*: a score for each class, of which the highest is the answer. Where flipping is
# allowed, the trained network also looks at the mirror image, and averages its two opinions.


# %%
class Network(nn.Module):
    def __init__(
        self, widths: list[int], labels: list[str], size: int, colour: bool, flip: bool, dropout: float
    ) -> None:
        super().__init__()
        # These are saved with the weights, to build the network again.
        self.arguments = dict(widths=widths, labels=labels, size=size, colour=colour, flip=flip, dropout=dropout)
        self.labels, self.size, self.colour, self.flip = labels, size, colour, flip
        channels = [3 if colour else 1, *widths]
        self.stages = nn.Sequential(*(stage(channels[n], channels[n + 1], n == 0) for n in range(len(widths))))
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(widths[-1], len(labels))

    def logits(self, pixels: Tensor) -> Tensor:
        x = (pixels - 96.0) / 96  # networks learn best from numbers near zero
        x = self.stages(x.to(memory_format=torch.channels_last))  # the same numbers, in the order that is fastest
        return self.head(self.dropout(functional.adaptive_max_pool2d(x, 1).flatten(1)))

    def forward(self, pixels: Tensor) -> Tensor:
        if self.flip and not self.training:
            return (self.logits(pixels) + self.logits(pixels.flip(3))) / 2
        return self.logits(pixels)

    @torch.no_grad()
    def classify(self, image: Image.Image) -> dict[str, float]:
        """Each class's probability, the likeliest first."""
        logits = self(to_pixels(image, self.size, self.colour)[None].to(self.head.weight.device))[0]
        return dict(sorted(zip(self.labels, logits.softmax(0).tolist(), strict=True), key=lambda pair: -pair[1]))


# %% [markdown]
# Follow one image through it. It gets smaller and deeper, as *where* gives way to *what*.


# %%
def build_model() -> Network:
    size, dropout = settings.image_size, settings.dropout or 0
    return Network(WIDTHS[settings.model], label_names, size, in_colour, may_flip, dropout)


torch.manual_seed(settings.seed)
untrained, x = build_model(), first["pixels"][:1].float()
print(f"image:   {tuple(x.shape[1:])}")
for number, layers in enumerate(untrained.stages, start=1):
    x = layers(x)
    print(f"stage {number}: {tuple(x.shape[1:])}")
print(f"{sum(weights.numel() for weights in untrained.parameters()):,} weights to learn")

# %% [markdown]
# ## The loss
#
# Training needs one number that says how wrong the network is. Softmax turns the logits into probabilities, and
# *cross-entropy* is the negative log of the right class's. *Label smoothing* asks for about 90% and not for
# certainty, so the network gains nothing by becoming ever surer of images that it already has right.
#
# The function returns a sum, which `train` divides by the size of the whole batch, however many workers share it.


# %%
def summed_loss(network: Network, batch: Batch) -> Tensor:
    logits = network(augment(batch["pixels"], batch["dice"]))
    return functional.cross_entropy(logits, batch["labels"], label_smoothing=0.1, reduction="sum")


guess = summed_loss(untrained.eval(), first).item() / len(first["labels"])
print(f"Untrained, the loss is {guess:.2f}. An even guess would have {np.log(len(label_names)):.2f}.")

# %% [markdown]
# ## The schedule
#
# At each *step*, PyTorch works out how the loss on one batch would change with each weight, and the optimizer
# moves them all a little the better way. The *learning rate* is the size of that move. In a *one-cycle* schedule
# it starts small, while the weights are random; climbs to a peak, to cover ground; and falls to zero, to settle.

# %%
steps = plan_steps(settings, batches)


def rate_at(step: int) -> float:
    return settings.learning_rate * float(np.interp(step, [0, 0.2 * steps, steps], [0.04, 1, 0]))


# %% [markdown]
# ## Training
#
# An *epoch* is one pass over the training images. After each, the network is scored on validation, and the best
# weights are the ones you get back. You can interrupt this cell: it saves its place, and running it again
# carries on from there.


# %%
def validate(network: Network) -> dict[str, float]:
    logits = predict_logits(network, images.validation, images.validation.collate, settings.batch_size)
    return {"accuracy": np.mean(logits.argmax(1) == images.validation.labels)}


schedule = {"weight_decay": 0.04, "adam_beta2": 0.99}  # for AdamW, the optimizer
network = train(
    run, build_model, batches, summed_loss, steps=steps, validate=validate, rate_at=rate_at, schedule=schedule
)

# %% [markdown]
# The loss should fall fast and then slowly; with ten classes, label smoothing keeps it above 0.5. Accuracy
# wobbles while the rate is high, and steadies as it falls. If the loss keeps falling while validation accuracy
# drops, the network is learning its images by heart, and it needs more of them or more augmentation.

# %%
plots.training_curves(run.log())

# %% [markdown]
# ## The score
#
# Now, and only now, the test images. Others from the same source would give a slightly different accuracy:
# `accuracy_low` to `accuracy_high` is its 95% interval. Macro F1 gives each class an equal say, however rare.

# %%
logits = predict_logits(network, images.test, images.test.collate, settings.batch_size)
truth, predicted = images.test.labels, logits.argmax(1)
score = ClassificationMetrics(label_names, is_scale=False)
scores = {"network": score(predicted, truth), "logistic regression": score(linear["test"], truth)}
plots.table(pd.DataFrame(scores).T)

# %% [markdown]
# Test images that copy a training image were left out of that score. Papers score a benchmark's whole test split,
# so if yours has such copies, here is that figure too.

# %%
other_scores = {}
if len(copies := images.test_copies):
    on_copies = predict_logits(network, copies, copies.collate, settings.batch_size).argmax(1)
    other_scores["test_split_as_given"] = score([*predicted, *on_copies], [*truth, *copies.labels])
    plots.table(pd.DataFrame(other_scores).T)

# %% [markdown]
# In a *confusion matrix*, a row is what the images really are and a column is what they were taken for. Right
# answers lie on the diagonal.

# %%
plots.confusion(truth, {"network": predicted, "logistic regression": linear["test"]}, label_names)

# %% [markdown]
# ## The most confident mistakes
#
# These are the twelve images whose label the network found least likely, each with its answer and how sure it
# was. Where there are fewer mistakes than that, the closest calls follow. Would you have got them right? If you
# agree with the network, it may be the label that is wrong.

# %%
probabilities = torch.tensor(logits).softmax(1).numpy()
answers = answer_table(images.test, probabilities, label_names)
hardest = probabilities[range(len(truth)), truth].argsort()[:12]
image_plots.answers(images.test, answers.iloc[hardest], "The most confident mistakes")

# %% [markdown]
# ## Where the network looks
#
# To find out what an answer rests on, take things away. Black out one patch of the image at a time, and see how
# far the logits move. The redder a place in the second row, the more the network missed it.


# %%
@torch.no_grad()
def importance(network: Network, pixels: Tensor) -> Tensor:
    size = pixels.shape[-1]
    places = torch.arange(size, device=pixels.device)
    near = (places - torch.linspace(0, size - 1, 14, device=pixels.device)[:, None]).abs() <= size / 8
    patches = (near[:, None, :, None] & near[None, :, None, :]).view(-1, 1, size, size)  # 14 x 14 of them
    covered = torch.cat([network(pixels.masked_fill(some, 0)) for some in patches.split(settings.batch_size)])
    return (covered - network(pixels[None])).abs().mean(1).view(14, 14)


shown = answers.drop_duplicates("label").head(6)
heat = torch.stack([importance(network, pixels) for pixels in images.test.pixels(shown.index).to(run.device)])
image_plots.answers(images.test, shown, "Test images, and the places that their answers rest on", heat)

# %% [markdown]
# ## Save it, reload it, use it
#
# The saved folder has the weights, the labels and the network's own code, so it loads without this notebook and
# without trainbook. `classify` takes any Pillow image, such as `Image.open("shoe.png")`. It should look like the
# training images: both digits and Fashion-MNIST are light on black, and fill the frame.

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


def reload(folder: Path) -> Any:
    arguments = json.loads((folder / "config.json").read_text(encoding="utf-8"))["arguments"]
    loaded = runpy.run_path(str(folder / "model.py"))["Network"](**arguments)
    loaded.load_state_dict(load_file(folder / "model.safetensors"))
    return loaded.eval()


if run.is_main:  # with several workers, only the first has written the model
    chances = reload(Path(run.model_dir)).classify(images.test.original(0))
    print(f"{images.test.names[0]} is labelled {label_names[truth[0]]}.")
    plots.table(pd.DataFrame({"probability": chances}).head(3))
    if settings.predict:
        plots.table(predict_images(run.output_dir, settings.predict))

# %% [markdown]
# ## Make it yours
#
# **Your own images.** Put each class in a folder of its own, or put a `labels.csv` of file names and labels
# beside the images. A network that starts from nothing needs hundreds of images a class; with fewer, or with
# photos, go on to `fine_tune_photos`.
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
# **More GPUs.** `batch_size` is global, so more workers change the time and not the result:
#
# ```
# trainbook run cnn_fashion_mnist -p preset full --workers 2
# ```
#
# **Things to try.** Judge each by validation accuracy, and leave the test score for the winner.
#
# 1. Make `augment` return `pixels` untouched. What happens to the loss, and what to the accuracy?
# 2. Set `flip` to `True` on the digits. Which ones does the network begin to confuse?
# 3. Make `rate_at` return `settings.learning_rate` at every step. How does the validation curve end?
