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
# # Train on many prompted tasks, and test on tasks never seen
#
# Write each task as a question in plain words, train one model on a mixture of them, and it begins to follow
# prompts for tasks that it never trained on. That is the recipe of T0, by Sanh et al. People who reproduce it get
# stuck on four questions, and you will answer each by computing it: what the cap of 500,000 does, how many
# examples the mixture holds, how many epochs 12,200 steps are, and what packing is. Then you will train a T5 and
# score it.
#
# | preset | trains | on 2 CPU cores | held-out accuracy (95% interval) | before |
# |:--|:--|:--|:--|:--|
# | `sample`, default | `t5-small` on model-written tasks | 108 s, 3.5 GB | 0.62, no clear gain | 0.61 |
# | `laptop` | the same on six real data sets | 14 min, 6.9 GB | **0.547** (0.527 to 0.570) | 0.504 |
# | `full` | a T5 of 3 billion weights on 26 of T0's | needs GPUs | not measured here | |
#
# The times are from a CPU with native bf16. `sample` shows the method, and is too small to raise the score. Here
# is the `laptop` run on three real data sets that it never trained on.
#
# ![Each held-out template's accuracy before and after training](figures/t0_multitask_laptop.png)

# %% [markdown]
# ## Parameters
#
# Edit them here, or from a terminal: `trainbook run t0_multitask -p preset laptop`. `None` means the preset's
# value, from the table below.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a mixture: a YAML file of data sets and their templates, as at the end of this notebook
model = None  # a T5 or an mT5: a Hub id or a folder
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data
seed = 0  # decides the draws from the mixture, the rows that are scored, and dropout
prompts = "all"  # templates to train on for each data set, counted from its first, or all
cap = None  # a data set of more rows has this weight, shared among its templates; all is no cap
packing = True  # False pads the same examples, for the same loss, more slowly
batch_size = None  # examples per step, over all the workers together
examples_at_once = None  # on one worker; a larger batch is accumulated. Lower it to save memory
optimizer = None  # adamw or adafactor
learning_rate = None  # the peak of the schedule
epochs = None  # passes over the mixture's total weight, or auto for the preset's steps
max_steps = None  # replaces epochs; 0 scores the model without training it
save_steps = None  # steps between checkpoints
dropout = None  # None keeps the model's rate; 0 turns it off
max_length = None  # tokens in an input
max_target_length = None  # tokens in a target
max_eval_examples = None  # a seeded subset of this many rows of each held-out data set, or all
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

# %% [markdown]
# A preset is a column of this table. The two small ones share a model, and differ in their mixtures.

# %%
T5 = "google-t5/t5-small"
# fmt: off
PRESETS = {
    #                     sample          laptop            full
    "data":              ("sample:tasks", "mixture:laptop", "mixture:t0"),
    "model":             (T5,             T5,               "google/t5-xl-lm-adapt"),
    "cap":               (200,            3000,             500_000),
    "max_length":        (64,             256,              1024),
    "max_target_length": (32,             64,               256),
    "batch_size":        (16,             16,               4096),  # T0's 1,024 rows, at four examples a row
    "examples_at_once":  (32,             32,               4),
    "optimizer":         ("adamw",        "adamw",          "adafactor"),
    "learning_rate":     (2e-3,           1e-3,             1e-3),
    "epochs":            ("auto",         "auto",           "auto"),
    "auto_steps":        (70,             400,              12_200),  # or four epochs, if that is fewer
    "save_steps":        (100,            100,              500),
    "max_eval_examples": ("all",          400,              "all"),
}
# fmt: on

# %% [markdown]
# ## Setting up
#
# The method is in the cells below. The `trainbook` package does the chores: it reads files, saves checkpoints and
# draws. On Colab, or wherever it is missing, first run `%pip install git+URL` with this repository's URL.

# %%
from itertools import chain

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, PreTrainedModel

from trainbook import plots, t0
from trainbook.batches import Batch, Row, Rows
from trainbook.inference import map_batches
from trainbook.packing import accept_packed_t5, pack
from trainbook.pretrained import load_model, load_tokenizer
from trainbook.progress import format_duration, say
from trainbook.run import Run
from trainbook.t0 import plots as t0_plots
from trainbook.training import train

# %% [markdown]
# Starting a run fills in the preset and opens the folder that the results will go to. It also checks every
# parameter, so that a slip fails now and not an hour in.

# %%
run = Run.from_notebook("t0_multitask", globals(), PRESETS, checks=t0.MixtureSettings)
settings = run.settings
config, tokenizer = t0.load_t5_config(settings.model, settings.dropout), load_tokenizer(settings.model)

# %% [markdown]
# ## Templates
#
# A *template* turns a data set's row into text to read and text to write, with `|||` between them. It is Jinja,
# run in a sandbox, so it can reach the row and nothing else. `answer_choices` lists the possible targets. If it
# comes out empty, the row is skipped.

# %%
template = t0.Template(
    "{% if stars != 3 %}{{ text }} Was it good or bad? ||| {{ answer_choices[(stars > 3) | int] }}{% endif %}",
    answer_choices="bad ||| good",
)
for review in [{"text": "The soup was cold.", "stars": 1}, {"text": "The soup was soup.", "stars": 3}]:
    made = template.apply(review)
    print(review, "becomes", f"{made.input!r} -> {made.target!r}" if made else "nothing")

# %% [markdown]
# A *task* is one data set under one template, and a *mixture* lists them. Some data sets are *held out*: the model
# is scored on them and never trains on them. Reading a mixture tries every template on every row, so that a slip
# fails now. It stores no prompts, which are made as they are needed. The `sample` tasks are **model-written**.

# %%
mixture = run.read(t0.read_mixture)
plots.table(mixture.examples())

# %% [markdown]
# ## What does the cap do?
#
# Each task is drawn in proportion to its *weight*, which is its size. That would let a few huge data sets drown
# the rest. So one that has more rows than the cap gets the cap as its weight, shared among all its templates.
#
# `prompts` keeps each data set's first few templates. The T0 paper's p=1 is `prompts=1`: one fixed template for
# each data set, and not a new draw for each example. Those that are kept weigh what they did.


# %%
def weigh(sizes: pd.DataFrame, prompts: int | str, cap: int | str) -> pd.DataFrame:
    templates = sizes.groupby("data_set")["template"]
    tasks = sizes.assign(weight=sizes["size"])  # a task's size is its data set's rows, less those that it skips
    if isinstance(cap, int):
        capped = (cap // templates.transform("size")).clip(1, sizes["size"])
        tasks["weight"] = capped.where(sizes["rows"] > cap, sizes["size"])
    if isinstance(prompts, int):
        tasks = tasks[templates.cumcount() < prompts]
    return tasks.assign(share=tasks["weight"] / tasks["weight"].sum())


# %% [markdown]
# That needs sizes alone, so it can plan T0's own mixture of 38 data sets with no download.

# %%
original = weigh(t0.published_tasks(), prompts="all", cap=500_000)
gigaword = original[original["data_set"] == "gigaword"]
rows, weight = gigaword["rows"].iloc[0], gigaword["weight"].iloc[0]
print(f"Gigaword has {rows:,} rows and {len(gigaword)} templates. Each weighs {weight:,}.")
print(f"Dividing its size instead, a common slip, gives {rows // len(gigaword):,}.")
t0_plots.shares(original, "T0")

# %% [markdown]
# The cap is a weight and not a cut: any of Gigaword's rows may be drawn. It also has a quirk. A data set under the
# cap counts in full for each template, so `cnn_dailymail` outweighs Gigaword five times, with a thirteenth of its
# rows.
#
# ## How many examples does the mixture hold?
#
# There are two honest answers: the prompted examples that exist, and the sum of the weights. We call one pass over
# the latter an *epoch*.

# %%
plans = {"one prompt": weigh(t0.published_tasks(), 1, 500_000), "all prompts": original}
totals = pd.DataFrame(
    {"tasks": len(plan), "examples": plan["size"].sum(), "total weight": plan["weight"].sum()}
    for plan in plans.values()
).set_axis(list(plans))
plots.table(totals.map("{:,}".format))

# %% [markdown]
# ## How many epochs is 12,200 steps?
#
# T0's step counter ends at 1,112,200, but 1,000,000 of those are T5's pretraining and 100,000 its adaptation as a
# language model. The other 12,200 each had 1,024 *rows*, and a row was packed with as many examples as fitted. So
# the answer turns on the examples in a row, which we have not been able to measure for T0's own data.

# %%
drawn = pd.Series({f"{each} a row": 12_200 * 1024 * each for each in (1, 2, 4, 8)})
passes = {
    f"passes over the {name}": drawn / totals.loc["all prompts", name] for name in ("total weight", "examples")
}
plots.table(pd.DataFrame({"examples drawn": drawn.map("{:,}".format), **passes}).round(2).astype(str))

# %% [markdown]
# Its authors' account, less than an epoch, fits the last column. The tasks under the cap were probably seen more
# than once.
#
# ## This run's mixture
#
# The same function plans ours.

# %%
plan = weigh(mixture.sizes, settings.prompts, settings.cap)
t0_plots.plan(plan)
t0_plots.shares(plan, "This run")

# %% [markdown]
# ## From a prompt to tokens
#
# Cutting a long input at its end would often remove the question. A prompt remembers the *pieces* that its
# template put together, so we shorten the longest, which is the passage. It keeps a few tokens while another piece
# has any to spare.


# %%
def fit(pieces: list[str], limit: int) -> tuple[list[int], bool]:
    """The tokens, with the end-of-text token, and whether any were cut."""
    text = tokenizer("".join(pieces), add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    piece_of = np.searchsorted(
        np.cumsum([len(piece) for piece in pieces]), [end for _, end in text["offset_mapping"]]
    )
    keep = np.ones(len(piece_of), dtype=bool)
    if len(keep) >= limit:
        for least in (16, 0):
            for piece in np.argsort(-np.bincount(piece_of), kind="stable"):
                spare = np.flatnonzero(keep & (piece_of == piece))[least:]
                keep[spare[::-1][: keep.sum() + 1 - limit]] = False
    return [*np.array(text.input_ids, dtype=int)[keep].tolist(), tokenizer.eos_token_id], not keep.all()


def to_example(prompt: t0.Prompt, targets: list[str]) -> Row:
    tokens, was_cut = fit(prompt.pieces, settings.max_length)
    fitted, cuts = zip(*(fit([target], settings.max_target_length) for target in targets), strict=True)
    return {"input": tokens, "targets": list(fitted), "input_was_cut": was_cut, "target_was_cut": any(cuts)}


wordy = template.apply({"text": "The soup was cold, and we waited an hour for it. " * 50, "stars": 1})
assert wordy is not None
print(tokenizer.decode(fit(wordy.pieces, limit=32)[0]))

# %% [markdown]
# Now lay the tasks' weights end to end. An epoch shuffles the numbers below their total, and each number falls in
# one task, so an epoch holds every task's exact share. A task that weighs as much as it has rows gives each row
# once. Any other draws from all of its rows.

# %%
weights, ends = plan["weight"].to_numpy(), plan["weight"].cumsum().to_numpy()


def draw(number: int, random: np.random.Generator) -> Row:
    line = int(np.searchsorted(ends, number, side="right"))
    task = mixture.tasks[plan.index[line]]
    prompt = task.prompt(ends[line] - 1 - number, random) if weights[line] == len(task) else None
    while prompt is None:
        prompt = task.prompt(int(random.integers(len(task))), random)
    return to_example(prompt, [prompt.target]) | {"task": plan.index[line]}


for number in np.linspace(0, ends[-1] - 1, 3, dtype=int):
    one = draw(number, np.random.default_rng(0))
    print(f"{number:,}: …{tokenizer.decode(one['input'][-20:])} -> {tokenizer.decode(one['targets'][0][:20])}")

# %% [markdown]
# ## What is packing, and is it needed?
#
# A mixture puts ten-token questions beside long articles, so a padded batch is mostly padding. *Packing* lays the
# examples end to end instead: the inputs in one row, and the targets in another. The decoder reads each target one
# place late, behind a start token of its own.


# %%
def packed(examples: list[Row]) -> Batch:
    targets = [target for example in examples for target in example["targets"]]
    shifted = [[config.decoder_start_token_id, *target[:-1]] for target in targets]
    return pack([example["input"] for example in examples]) | {
        "decoder_input_ids": pack(shifted)["input_ids"],
        "labels": pack(targets)["input_ids"],
        "target_lengths": [[len(target) for target in example["targets"]] for example in examples],
    }


def padded(examples: list[Row]) -> Batch:
    inputs = tokenizer.pad({"input_ids": [each["input"] for each in examples]}, return_tensors="pt", verbose=False)
    targets = [torch.tensor(example["targets"][0]) for example in examples]
    shifted = [torch.cat([torch.tensor([config.decoder_start_token_id]), target[:-1]]) for target in targets]
    labels = pad_sequence(targets, batch_first=True, padding_value=-100)  # which the loss ignores
    return {**inputs, "decoder_input_ids": pad_sequence(shifted, batch_first=True), "labels": labels}


collate = packed if settings.packing else padded
batches = t0.MixtureBatches(int(ends[-1]), draw, collate, settings)

# %% [markdown]
# T0 packed rows of a fixed size, because TPUs need fixed shapes, and those are never quite full. PyTorch does not,
# so our one row is as long as its examples. Here is the share of real tokens each way, over this run's own steps.

# %%
examples_drawn = batches.examples_drawn
say(f"The mixture holds {plan['size'].sum():,} examples, with a total weight of {ends[-1]:,}.")
say(f"{batches.steps:,} steps of {settings.batch_size} are {batches.steps / batches.steps_per_epoch:.2f} epochs.")
survey = t0.survey_batches(batches, settings, tokenizer.unk_token_id)
plots.table(survey.fullness.map("{:.0%} full".format))
say(f"A row of T0's kind would hold {survey.examples_a_row:.1f} of these examples.")

# %% [markdown]
# Examples that share a row must not read each other. It takes three masks: inputs reading inputs, targets reading
# their own past, and targets reading inputs. T5 knows positions only as distances between tokens, so they need no
# repair.


# %%
def block_masks(batch: Batch) -> dict[str, Tensor]:
    of_input = torch.repeat_interleave(torch.tensor(batch["lengths"]))  # the example that each token belongs to
    of_target = torch.repeat_interleave(torch.tensor(batch["target_lengths"]).flatten())
    return {
        "encoder": of_input[:, None] == of_input,
        "decoder": (of_target[:, None] == of_target).tril(),
        "cross": of_target[:, None] == of_input,
    }


few = batches.examples(0)[:4]
row, masks = packed(few), block_masks(packed(few))
t0_plots.masks(masks, row["lengths"], [len(example["targets"][0]) for example in few])

# %% [markdown]
# ## The model and its loss
#
# A mask saves no work: the model computes the whole square, and then discards most of it. `accept_packed_t5` makes
# the stock model compute the coloured blocks alone. The loss is cross-entropy on the targets' tokens. It is
# returned as a sum, which `train` divides by their number in the whole batch.


# %%
def build_model() -> PreTrainedModel:
    t5 = load_model(AutoModelForSeq2SeqLM, settings.model, config)
    accept_packed_t5(t5)
    return t5


def token_losses(t5: PreTrainedModel, batch: Batch) -> Tensor:
    logits = t5(**{name: value for name, value in batch.items() if name != "labels"}, use_cache=False).logits
    return torch.nn.functional.cross_entropy(
        logits.flatten(0, 1).float(), batch["labels"].flatten(), reduction="none"
    )


def summed_loss(t5: PreTrainedModel, batch: Batch) -> Tensor:
    return token_losses(t5, batch).sum()


# %% [markdown]
# Check it on those four examples. Packing changes the speed and not the loss, so it is not needed to reproduce T0.
# But a row without its masks is wrong, and nothing warns you.

# %%
untrained = build_model().eval()
bare = {name: row[name] for name in ("input_ids", "decoder_input_ids", "labels")}
encoder_mask, decoder_mask, cross_mask = (mask[None, None] for mask in masks.values())
with torch.no_grad():
    encoded = untrained.get_encoder()(row["input_ids"], attention_mask=encoder_mask)
    masked = {"encoder_outputs": encoded, "attention_mask": cross_mask, "decoder_attention_mask": decoder_mask}
    ways = {
        "padded": padded(few),
        "packed, with masks": bare | masked,
        "packed, blocks alone": row,
        "packed, no masks": bare,
    }
    print("\n".join(f"{way:<21} {summed_loss(untrained, batch):.3f}" for way, batch in ways.items()))
del untrained

# %% [markdown]
# ## Scoring by rank, and a baseline
#
# The model writes nothing when it is scored. Each choice gets the sum of its tokens' log-probabilities, with no
# allowance for length, and the highest is the answer. In a packed row the choices are several targets of one
# input, so each input is encoded once.


# %%
def choice_scores(t5: PreTrainedModel, batch: Batch) -> list[list[float]]:
    losses = iter(token_losses(t5, batch).cpu().split(list(chain(*batch["target_lengths"]))))
    return [[-next(losses).sum().item() for _ in choices] for choices in batch["target_lengths"]]


def rank(t5: PreTrainedModel, held_out: Rows) -> list[int]:
    """The place of the best choice, for each prompt."""

    def with_choices(prompts: list[t0.Prompt]) -> Batch:
        return packed([to_example(prompt, prompt.choices) for prompt in prompts])

    found = map_batches(t5, held_out, with_choices, settings.scoring_batch_size, choice_scores)
    return [int(np.argmax(scores)) for scores in chain(*found)]


run.record_task(t0.PromptFollower, rank=rank)  # so that trainbook evaluate scores as you do here

# %% [markdown]
# The baseline is the same model before this training.

# %%
say(f"Scoring the model as it was loaded, on {len(mixture.held_out):,} held-out prompts.")
picked_before = rank(torch.nn.Module.to(build_model(), run.device), mixture.held_out)

# %% [markdown]
# ## Training
#
# The best weights are chosen by the loss on a few rows set aside from each *training* data set. Choosing them on
# the held-out tasks would make those tasks seen.


# %%
def validate(t5: PreTrainedModel) -> dict[str, float]:
    def with_target(prompts: list[t0.Prompt]) -> Batch:
        return packed([to_example(prompt, [prompt.target]) for prompt in prompts])

    def measure(t5: PreTrainedModel, batch: Batch) -> tuple[float, int]:
        return summed_loss(t5, batch).item(), batch["labels"].numel()

    loss, tokens = np.sum(
        map_batches(t5, mixture.validation, with_target, settings.scoring_batch_size, measure), 0
    )
    return {"loss": loss / tokens}


SCHEDULES: dict[str, dict[str, str | float]] = {
    "adamw": {"lr_scheduler_type": "linear", "warmup_steps": 0.1},
    "adafactor": {"optim": "adafactor", "lr_scheduler_type": "constant"},  # as in T0
}
schedule = SCHEDULES[settings.optimizer]

# %% [markdown]
# You can interrupt the next cell: it saves a checkpoint, and running it again carries on from there.

# %%
t5 = train(
    run, build_model, batches, summed_loss, steps=batches.steps, validate=validate, lower_is_better=True,
    schedule=schedule,
)  # fmt: skip

# %% [markdown]
# The loss jumps about, since each step draws other tasks: a label is easy to predict, and a free sentence is not.

# %%
plots.training_curves(run.log(), lower_is_better=True)
if run.seconds_per_step and examples_drawn < plan["size"].sum():
    everything = format_duration(plan["size"].sum() / settings.batch_size * run.seconds_per_step)
    say(f"This run drew {examples_drawn:,} of the mixture's {plan['size'].sum():,} examples.")
    say(f"With cap set to all and epochs to 1 it would draw as many as there are, in about {everything} here.")

# %% [markdown]
# ## The score
#
# A model's accuracy swings with the wording, so a data set's score is the *median* over its templates, and
# `held_out_accuracy` is the mean of those medians. The interval on each gain compares the two models on the same
# rows. If it includes zero, training has made no difference that these rows can show.

# %%
answers = mixture.held_out.answers(before=picked_before, after=rank(t5, mixture.held_out))
by_template = answers.groupby(["data_set", "template"], sort=False)[["before", "after"]].mean()
scores = t0.held_out_scores(answers)
plots.table(scores[["chance", "majority", "before", "after", "gain", "gain_low", "gain_high"]])
t0_plots.template_scores(by_template, scores)

# %% [markdown]
# Read each data set apart, and against both lines: where one answer is far the commonest, always giving it beats
# chance. `books` in `sample` and `yelp_sentiment` in `laptop` are **new data of a task that was seen in
# training**, not new tasks. Expect a small model to leave some truly new tasks at chance, as `laptop` leaves
# `winogrande`. T0 has 180 times as many weights as `t5-small`.
#
# ## The worst mistakes
#
# Here are the rows that the most templates got wrong, a few from each data set. If one answer keeps coming up, the
# model has a favourite word, and is not reading the question.

# %%
wrong = answers[~answers["after"]]
wrong = wrong.assign(times=wrong.groupby(["data_set", "row"])["row"].transform("size"))
worst = wrong.sort_values("times", ascending=False, kind="stable").drop_duplicates(["data_set", "row"])
worst = worst.groupby("data_set").head(3)
texts = [mixture.held_out[index].input for index in worst.index]
plots.table(worst.assign(input=texts)[["data_set", "row", "input", "target", "predicted"]])

# %% [markdown]
# ## Save it, reload it, prompt it
#
# The saved model is an ordinary T5, and whoever loads it needs no trainbook.

# %%
run.finish(
    t5,
    tokenizer,
    metrics=t0.headline_scores(scores, "after"),
    baseline=t0.headline_scores(scores, "before"),
    predictions={"held_out": answers[["data_set", "template", "row", "target", "predicted"]].to_dict("records")},
    held_out=scores.iloc[:-1].to_dict("index"),
    gain=scores.iloc[-1][["gain", "gain_low", "gain_high"]].to_dict(),
    templates=by_template.reset_index().to_dict("records"),
    mixture=plan.to_dict("records"),
    truncation=survey.truncation,
)

# %% [markdown]
# Put your own prompts here.

# %%
my_prompts = [
    "The room was spotless and the staff were wonderful. Was it good or bad?",
    "Write a sentence with these words: cat, roof, moon.",
]
if run.is_main:  # with several workers, only the first has written the model
    reloaded = AutoModelForSeq2SeqLM.from_pretrained(run.model_dir)
    own_tokenizer = AutoTokenizer.from_pretrained(run.model_dir)
    written = reloaded.generate(**own_tokenizer(my_prompts, padding=True, return_tensors="pt"), max_new_tokens=40)
    replies = own_tokenizer.batch_decode(written, skip_special_tokens=True)
    plots.table(pd.DataFrame({"prompt": my_prompts, "reply": replies}))

# %% [markdown]
# ## Make it yours
#
# **Your own task.** Put this in `mine.yaml`, beside a CSV that has the columns it names. Under `held_out`, with
# `answer_choices`, the task would be scored and not trained on. `templates` may also name one of PromptSource's
# `templates.yaml` files.
#
# ```yaml
# extends: mixture:laptop
# train:
#   tickets:
#     data: tickets.csv
#     templates:
#       route: "{{ message }} Which team should answer this? ||| {{ team }}"
# ```
#
# ```
# trainbook run t0_multitask -p data mine.yaml -p output_dir runs/mine
# trainbook predict runs/mine prompts.txt
# ```
#
# **More GPUs.** `batch_size` is global, so more workers change the time and not the recipe:
#
# ```
# trainbook run t0_multitask -p preset full --workers 8
# ```
#
# **Things to try.** A held-out task that has guided a choice is no longer unseen, so keep one back for the end.
#
# 1. Set `prompts` to 1, with the same `max_steps`. What happens to the spread between the held-out templates?
# 2. Set `cap` to `all`. Which data set takes over the plot of shares?
# 3. In `choice_scores`, take the mean instead of the sum. Which data sets can that affect?
