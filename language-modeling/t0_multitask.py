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
# **What you will build.** One model that answers questions of many kinds, asked in plain words. You will write
# several data sets out as questions and answers, train a model called T5 on a mixture of them, and score it on
# data sets that it never trained on. This is the recipe of T0, by Sanh et al., and an early form of the
# *instruction tuning* that teaches chat models to follow requests.
#
# **What you should know first.** Python. It helps to have met tokens and attention in [word_lm](word_lm.ipynb),
# and fine-tuning in [bert_yelp](../text-classification/bert_yelp.ipynb). Each term is explained as the lesson
# comes to it, and the [glossary](../docs/glossary.md) collects them.
#
# **What it costs.** A minute or two, and one download of the model. In the table, *accuracy* is the share of
# multiple-choice questions answered rightly, on data sets that are *held out* of training. The interval is the
# range in which the accuracy on endless such questions probably lies. "Before" is the *baseline*, or score to
# beat: the same model before this training.
#
# | preset | trains | time and memory | held-out accuracy (95% interval) | before |
# |:--|:--|:--|:--|:--|
# | `sample`, default | `t5-small` on model-written tasks | 75 s, 3.6 GB | 0.66, within the noise | 0.61 |
# | `laptop` | the same on five real data sets | 8 min, 4.4 GB | **0.480** (0.455 to 0.505) | 0.428 |
# | `full` | a far larger T5 on 26 of T0's 38 data sets | needs GPUs | not measured here | |
#
# The times are from a CPU with native bf16, a fast 16-bit number format. `sample` shows the method, and is too
# small to raise the score clearly.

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
# You can leave these as they are, and most of their terms will become clear as you go. To change one, edit it
# here, or from a terminal: `trainbook run t0_multitask -p preset laptop`. `None` means the preset's value.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a mixture: a YAML file of data sets and their templates, as at the end of this notebook
model = None  # a T5, or the multilingual mT5: its name on the Hugging Face Hub, or a folder
max_steps = None  # updates of the model, in place of epochs; 0 scores the model without training it
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it

# A first reading can skip the rest.
# The mixture
prompts = "all"  # templates to train on for each data set, counted from its first, or all
cap = None  # a data set of more rows has this weight, shared among its templates; all is no cap
max_length = None  # tokens in an input
max_target_length = None  # tokens in a target
max_eval_examples = None  # a seeded subset of this many rows of each held-out data set, or all
# Training
seed = 0  # decides the draws from the mixture, the rows that are scored, and dropout
batch_size = None  # examples per step, over all the workers together
optimizer = None  # adamw or adafactor
learning_rate = None  # the peak of the schedule
epochs = None  # passes over the mixture's total weight, or auto for the preset's steps
dropout = None  # None keeps the model's rate; 0 turns it off
# Speed and memory
packing = True  # False pads the same examples, for the same loss, more slowly
examples_at_once = None  # on one worker; a larger batch is accumulated. Lower it to save memory
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}
# Saving and sharing
save_steps = None  # steps between checkpoints
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data

# %% [markdown]
# A *preset* is a set of values that go well together.

# %% tags=["hide-input"]
# The presets: one column each for sample, laptop and full.
T5 = "google-t5/t5-small"
# fmt: off
PRESETS = {
    #                     sample          laptop              full
    "data":              ("sample:tasks", "mixture:balanced", "mixture:t0"),
    "model":             (T5,             T5,                 "google/t5-xl-lm-adapt"),
    "cap":               (200,            3000,               500_000),
    "max_length":        (64,             256,                1024),
    "max_target_length": (32,             64,                 256),
    "batch_size":        (16,             16,                 4096),  # T0's 1,024 rows, at four examples a row
    "examples_at_once":  (32,             32,                 4),
    "optimizer":         ("adamw",        "adamw",            "adafactor"),
    "learning_rate":     (2e-3,           1e-3,               1e-3),
    "epochs":            ("auto",         "auto",             "auto"),
    "auto_steps":        (70,             400,                12_200),  # or four epochs, if that is fewer
    "save_steps":        (100,            100,                500),
    "max_eval_examples": ("all",          400,                "all"),
}
# fmt: on

# %% [markdown]
# ## The data
#
# We start a run, which checks the parameters and opens a folder for the results. Then we read a *mixture*, a list
# of data sets, and show one example from each. The `sample` data is **model-written and model-labelled**: a large
# language model made it up, for this lesson.

# %% tags=["hide-input"]
# Import the libraries, check the parameters and start the run.
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from trainbook import plots, t0
from trainbook.pretrained import load_tokenizer
from trainbook.run import Run
from trainbook.workers.hardware import limit_kernel_caches

run = Run.from_notebook("t0_multitask", globals(), PRESETS, checks=t0.MixtureSettings)
settings = run.settings
limit_kernel_caches()  # on a CPU, this saves memory
config, tokenizer = t0.load_t5_config(settings.model, settings.dropout), load_tokenizer(settings.model)
mixture = run.read(t0.read_mixture)
plots.table(mixture.examples())

# %% [markdown]
# Rating a review, picking a topic and writing a sentence would usually take three models, each with its own kind
# of output. Here every example has one form: an *input* text to read, also called the *prompt*, and a *target*
# text to write. Even a rating is just the text `3`. This is the *text-to-text* format. It lets one model learn all
# the tasks, and lets you ask it for a new one by writing a new prompt.
#
# ![One T5 trains on some data sets as text, and is scored on others](figures/t0_multitask_recipe.svg)
#
# ## One row under three templates
#
# A data set has rows and columns, and no questions. A *template* is a prompt with blanks that a row fills in. It
# is written in the language Jinja, where `{{ text }}` stands for the row's `text` column. The input comes before
# `|||` and the target after it. For a multiple-choice question, `answer_choices` lists the possible targets.

# %%
review = {"text": "The soup was cold.", "label": 0}  # 0 is bad, 1 is okay and 2 is good
three_templates = [
    t0.Template(
        "{{ text }} Was it bad, just okay or good? ||| {{ answer_choices[label] }}",
        answer_choices="bad ||| just okay ||| good",
    ),
    t0.Template(
        "Will this diner come back? {{ text }} ||| {{ answer_choices[label] }}",
        answer_choices="no ||| maybe ||| yes",
    ),
    t0.Template("Write a {{ ['negative', 'neutral', 'positive'][label] }} review. ||| {{ text }}"),
]
three_prompts = [made for template in three_templates if (made := template.apply(review))]
plots.table(pd.DataFrame({"input": p.input, "target": p.target, "choices": p.choices} for p in three_prompts))

# %% [markdown]
# One row has become three examples. The first two ask much the same thing in different words, and the third turns
# the task round. With a single wording, a model could learn to react to that exact phrase. With many, it has a
# reason to learn what the question means. From here on, a *task* is one data set under one template. A template
# may also skip a row, by coming out empty.
#
# ## T5: an encoder and a decoder
#
# A model reads numbers, so a *tokenizer* cuts text into *tokens*, which are words or pieces of words, and gives
# each its number in a fixed *vocabulary*. The numbers go into a *tensor*, PyTorch's array. Our comments give its
# *shape*, the size of each axis; the first axis counts the examples. Here is the third example.

# %%
writing = three_prompts[2]
input_ids = torch.tensor([tokenizer(writing.input).input_ids])  # (1, input tokens)
target_ids = torch.tensor([tokenizer(writing.target).input_ids])  # (1, target tokens)
print("input: ", tokenizer.convert_ids_to_tokens(input_ids[0].tolist()), input_ids[0].tolist())
print("target:", tokenizer.convert_ids_to_tokens(target_ids[0].tolist()), target_ids[0].tolist())

# %% [markdown]
# `▁` marks the start of a word, and `</s>` ends a text. The model must learn to write `</s>` too, or it would
# never stop.
#
# T5 has two parts. Both are built on *attention*, in which each token works out how relevant the other tokens are
# to it, and takes in a mixture of their information, with most from the most relevant.
#
# - The *encoder* reads the whole input at once. It turns each token into a *vector*, a list of numbers that
#   describes that token in its context.
# - The *decoder* predicts the target one token at a time. It attends to the target's earlier tokens and, through
#   *cross-attention*, to the encoder's vectors.
#
# ![T5's encoder reads the input, and its decoder predicts the target](figures/t0_multitask_teacher_forcing.svg)
#
# We load a *pretrained* T5: its *weights*, the numbers that training adjusts, have already been trained on a great
# deal of text. Training it further on our tasks is *fine-tuning*.

# %%
from functools import cache

from transformers import AutoModelForSeq2SeqLM, PreTrainedModel

from trainbook.packing import accept_packed_t5
from trainbook.pretrained import load_model


def build_model() -> PreTrainedModel:
    t5 = load_model(AutoModelForSeq2SeqLM, settings.model, config)
    accept_packed_t5(t5)  # a speed-up for later, which changes no result
    return t5


@cache  # loads it once, for all the worked examples
def pretrained() -> PreTrainedModel:
    return build_model().eval().requires_grad_(False)  # set up to predict, and not to learn


encoded_input = pretrained().get_encoder()(input_ids)
print("The encoder gives", tuple(encoded_input.last_hidden_state.shape))  # (1, input tokens, vector size)

# %% [markdown]
# ### Teacher forcing
#
# When the decoder writes, it reads back its own earlier tokens. In training, one bad guess would then spoil all
# that follows. So we give it the *right* earlier tokens, whatever it would have guessed. This is *teacher
# forcing*. The decoder's input is the target shifted one place to the right, behind a start token, for which T5
# uses `<pad>`. Each place in that input predicts the token that follows it. The decoder makes all those
# predictions at once, so each place must be kept from seeing the later ones, which hold its answer. That is the
# job of the *causal mask*.

# %%
start = torch.tensor([[config.decoder_start_token_id]])  # (1, 1)
decoder_input_ids = torch.cat([start, target_ids[:, :-1]], dim=1)  # (1, target tokens)
logits = pretrained()(encoder_outputs=encoded_input, decoder_input_ids=decoder_input_ids).logits
print("The decoder gives", tuple(logits.shape))  # (1, target tokens, vocabulary)

# %% [markdown]
# ### The loss on one example
#
# At each place, the decoder gives every token in the vocabulary a raw score, called a *logit*. *Softmax* turns the
# logits into probabilities that add up to 1. The *loss* is the number that training makes smaller. Ours is
# *cross-entropy*: minus the logarithm of the probability that the right token got. A probability of 1 costs 0, and
# one of 0.01 costs 4.6.

# %%
probabilities = logits[0].softmax(dim=-1)  # (target tokens, vocabulary)
places = torch.arange(target_ids.shape[1])
of_right_token = probabilities[places, target_ids[0]]  # (target tokens,): one column from each row
losses_by_hand = -of_right_token.log()  # (target tokens,)

by_place = {
    "the decoder has read": [tokenizer.decode(decoder_input_ids[0, : place + 1]) for place in places],
    "right next token": tokenizer.convert_ids_to_tokens(target_ids[0].tolist()),
    "its probability": [f"{probability:.2g}" for probability in of_right_token.tolist()],
    "loss": losses_by_hand.tolist(),
}
plots.table(pd.DataFrame(by_place))
library_loss = pretrained()(input_ids=input_ids, labels=target_ids).loss
print(f"Mean loss: {losses_by_hand.mean():.3f} by hand, and {library_loss:.3f} from the transformers library.")

# %% [markdown]
# Each line is one prediction. Nothing in the prompt hints at soup, so that token is improbable and its loss is
# large. The same loss serves every task, whether its target is one word or a paragraph.
#
# ### The loss on a batch
#
# Training takes several examples at once, as a *batch*. A tensor's rows must be equally long, so we fill up the
# short ones with *padding*, tokens that mean nothing. An `attention_mask` tells the model which input tokens are
# real. The targets, which the library calls `labels`, are padded with -100, a value that the loss ignores.

# %%
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from trainbook.batches import Batch, Row, Rows


def padded(examples: list[Row]) -> Batch:
    """Each example has its `input` tokens and a list of `targets`: one in training, or one for each choice."""
    inputs = tokenizer.pad({"input_ids": [each["input"] for each in examples]}, return_tensors="pt", verbose=False)
    targets = [torch.tensor(example["targets"][0]) for example in examples]
    start = torch.tensor([config.decoder_start_token_id])
    shifted = [torch.cat([start, target[:-1]]) for target in targets]
    return {
        **inputs,  # input_ids and attention_mask, each (examples, longest input)
        "decoder_input_ids": pad_sequence(shifted, batch_first=True),  # (examples, longest target)
        "labels": pad_sequence(targets, batch_first=True, padding_value=-100),  # the same shape
    }


two_prompts = [three_prompts[0], three_prompts[2]]
two = padded(
    [{"input": tokenizer(p.input).input_ids, "targets": [tokenizer(p.target).input_ids]} for p in two_prompts]
)
for key, rows_of_batch in two.items():
    print(key, *rows_of_batch.tolist(), sep="\n  ")

# %% [markdown]
# The second input is the shorter, so its mask ends in zeros. The first target is the shorter, so its labels end
# in -100. The next two functions compute the loss as we did by hand, for a whole batch.


# %%
def token_losses(t5: PreTrainedModel, batch: Batch) -> Tensor:
    """The loss at each place of each target, in one flat tensor."""
    inputs = {name: value for name, value in batch.items() if name != "labels"}
    logits = t5(**inputs, use_cache=False).logits  # (examples, longest target, vocabulary)
    all_logits = logits.flatten(0, 1).float()  # (places, vocabulary): the examples' places, end to end
    all_labels = batch["labels"].flatten()  # (places,)
    return cross_entropy(all_logits, all_labels, reduction="none")  # "none" keeps each place's loss apart


def summed_loss(t5: PreTrainedModel, batch: Batch) -> Tensor:
    return token_losses(t5, batch).sum()


# %% [markdown]
# ## Rank classification
#
# How do we mark a multiple-choice question? If the model wrote freely, it might reply "awful" where we expect
# "bad", and we would have to judge that. *Rank classification* avoids this: we ask how probable the model finds
# each choice, and take the most probable as its answer.
#
# A choice's probability is the product of its tokens' probabilities. Such products get very small, so we add their
# logarithms instead. A *log-probability* is at most 0, and closer to 0 is more probable. The steps are those of
# the loss, with each choice in turn as the target.


# %%
def log_probabilities(t5: PreTrainedModel, text: str, choice: str) -> Tensor:
    """Of each token of `choice`, as the answer to `text`."""
    text_ids = torch.tensor([tokenizer(text).input_ids], device=t5.device)  # (1, input tokens)
    choice_ids = tokenizer(choice).input_ids
    shifted = torch.tensor([[config.decoder_start_token_id, *choice_ids[:-1]]], device=t5.device)
    logits = t5(input_ids=text_ids, decoder_input_ids=shifted).logits[0]  # (choice tokens, vocabulary)
    return logits.log_softmax(dim=-1)[range(len(choice_ids)), choice_ids]  # (choice tokens,)


question = three_prompts[0]
by_token = {choice: log_probabilities(pretrained(), question.input, choice) for choice in question.choices}
scores_by_hand = [each.sum().item() for each in by_token.values()]
print(f"{question.input} The model picks: {question.choices[np.argmax(scores_by_hand)]}")

# %%
from trainbook.t0 import plots as t0_plots

t0_plots.choices(by_token, [tokenizer(choice).tokens() for choice in question.choices])

# %% [markdown]
# Each block is one token, and the shortest bar wins. Only the order matters, however improbable all three are. In
# the saved run the model picks "good", which is wrong. The words "good" and "bad" score almost alike, and it is
# `</s>` that decides: before training, the model does not expect a one-word answer here. Every further token
# makes a bar longer, so long choices are at a disadvantage. Like T0, we make no allowance for that.
#
# A choice's score is just minus its summed loss. So the batched code can score all three choices in one pass, and
# should agree.

# %%
question_ids = tokenizer(question.input).input_ids
choices_ids = tokenizer(question.choices).input_ids
one_for_each_choice = padded([{"input": question_ids, "targets": [ids]} for ids in choices_ids])
batch_losses = token_losses(pretrained(), one_for_each_choice).view(len(choices_ids), -1)  # (choices, longest)
scores_padded = (-batch_losses.sum(dim=1)).tolist()
plots.table(pd.DataFrame({"by hand": scores_by_hand, "in a padded batch": scores_padded}, index=question.choices))

# %% [markdown]
# ## Long prompts, packing and shared encodings (optional)
#
# A first reading can run these three cells without reading them, and go on to zero-shot evaluation. Later cells
# use three of their functions, and this is all that you need to know of them:
#
# - `to_example` turns a prompt into tokens, and shortens one that is over `max_length`.
# - `packed` does the job of `padded` with less work, for the same loss.
# - `choice_scores` gives the log-probability of each choice, as in the table above.
#
# An input may have `max_length` tokens at most. *Truncating* a long one at its end would often remove the
# question. A prompt remembers the pieces that its template put together, so we shorten the longest piece, which is
# usually the passage.


# %%
def fit(pieces: list[str], limit: int) -> tuple[list[int], bool]:
    """At most `limit` tokens, with the end-of-text token, and whether any were cut."""
    text = tokenizer("".join(pieces), add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    piece_ends = np.cumsum([len(piece) for piece in pieces])  # in characters
    piece_of = np.searchsorted(piece_ends, [end for _, end in text["offset_mapping"]])  # for each token
    keep = np.ones(len(piece_of), dtype=bool)
    if len(keep) >= limit:
        longest_first = np.argsort(-np.bincount(piece_of), kind="stable")
        for least in (16, 0):  # leave each piece 16 tokens, unless that is still too many
            for piece in longest_first:
                excess = keep.sum() + 1 - limit
                spare = np.flatnonzero(keep & (piece_of == piece))[least:]
                keep[spare[::-1][:excess]] = False  # from the piece's end
    kept = np.array(text.input_ids, dtype=int)[keep].tolist()
    return [*kept, tokenizer.eos_token_id], not keep.all()


def to_example(prompt: t0.Prompt, targets: list[str]) -> Row:
    tokens, was_cut = fit(prompt.pieces, settings.max_length)
    fitted, cuts = zip(*(fit([target], settings.max_target_length) for target in targets), strict=True)
    return {"input": tokens, "targets": list(fitted), "input_was_cut": was_cut, "target_was_cut": any(cuts)}


long_pieces = ["The soup was cold, and we waited an hour for it. " * 50, "Was it good or bad?"]
print(tokenizer.decode(fit(long_pieces, limit=32)[0]))

# %% [markdown]
# The question has survived. A second problem is that a mixture puts short questions beside long articles, so much
# of a padded batch is padding. *Packing* lays the examples end to end instead: the inputs in one long row, and the
# targets in another. Their lengths tell the model where each one stops.
#
# ![Three examples, padded into three rows and packed into one](figures/t0_multitask_packing.svg)

# %%
from trainbook.packing import pack


def packed(examples: list[Row]) -> Batch:
    targets = [target for example in examples for target in example["targets"]]
    shifted = [[config.decoder_start_token_id, *target[:-1]] for target in targets]
    return pack([example["input"] for example in examples]) | {  # input_ids: (1, all the inputs' tokens)
        "decoder_input_ids": pack(shifted)["input_ids"],  # (1, all the targets' tokens)
        "labels": pack(targets)["input_ids"],  # the same shape
        "target_lengths": [[len(target) for target in example["targets"]] for example in examples],
    }


# %% [markdown]
# Our padded batch also encoded the same question three times, once for each choice. In a packed batch, one input
# can have several targets, which share its encoding.


# %%
def choice_scores(t5: PreTrainedModel, batch: Batch) -> list[list[float]]:
    """For each input, the log-probability of each of its choices."""
    lengths = [length for choices in batch["target_lengths"] for length in choices]
    losses = iter(token_losses(t5, batch).cpu().split(lengths))  # a tensor for each choice
    return [[-next(losses).sum().item() for _ in choices] for choices in batch["target_lengths"]]


(scores_packed,) = choice_scores(pretrained(), packed([{"input": question_ids, "targets": choices_ids}]))
plots.table(pd.DataFrame({"by hand": scores_by_hand, "encoded once": scores_packed}, index=question.choices))

# %% [markdown]
# ## Zero-shot evaluation, and a baseline
#
# Most lessons test a model on new rows of the data set that it trained on. T0 asks a harder question: can it do a
# task of which it has seen no example at all? That is *zero-shot* evaluation. We hold out whole data sets, with
# their templates, so that the model has only the prompt's words to go on.
#
# `rank` does rank classification on all the held-out prompts, a batch at a time.

# %%
from trainbook.inference import map_batches


def rank(t5: PreTrainedModel, held_out: Rows) -> list[int]:
    """The place of the best choice, for each prompt."""

    def with_choices(prompts: list[t0.Prompt]) -> Batch:
        return packed([to_example(prompt, prompt.choices) for prompt in prompts])

    by_batch = map_batches(t5, held_out, with_choices, settings.scoring_batch_size, choice_scores)
    return [int(np.argmax(scores)) for batch in by_batch for scores in batch]


run.record_task(t0.PromptFollower, rank=rank)  # so that trainbook evaluate scores as you do here

# %% [markdown]
# The baseline is the pretrained model, before our training. Accuracy swings with the wording, and reporting the
# best template would flatter the model. So a data set's score is the *median*, or middle value, of its templates'
# accuracies, and `held_out_accuracy` is the mean of those medians.

# %%
from trainbook.progress import format_duration, say

pretrained.cache_clear()  # frees the worked examples' copy of the model
say(f"Scoring the model as it was loaded, on {len(mixture.held_out):,} held-out prompts.")
picked_before = rank(torch.nn.Module.to(build_model(), run.device), mixture.held_out)  # on the GPU, if any

marked = mixture.held_out.answers(before=picked_before, after=picked_before)  # there is no "after" yet
accuracies = marked.groupby(["data_set", "template"], sort=False)["before"].mean()
medians = accuracies.groupby("data_set").median()
plots.table(accuracies.reset_index(name="accuracy"))
say(f"The baseline's held_out_accuracy is {medians.mean():.3f}.")

# %% [markdown]
# Compare the templates of one data set. They ask about the same rows, so their differences come from the wording.
#
# Not all held-out data is equally new. In `sample`, `kinds` is a new task, but `books` asks whether an opinion is
# good or bad, as `reviews` does in training. It is **new data of a task that was seen**, and so is
# `yelp_sentiment` in `laptop`. T0 held out whole families of tasks for this reason.
#
# ## Mixing the training tasks
#
# Each training example is drawn from one of the tasks, in proportion to that task's *sampling weight*, which has
# nothing to do with the model's weights. The obvious choice is the task's size, but then a few huge data sets
# would crowd out the rest. So there is a *cap*. A data set with more rows than the cap gets the cap as its
# weight, divided among its templates. With a cap of 200, a data set of 360 rows and 4 templates has four tasks of
# weight 50. One of 36 rows is under the cap, so each of its tasks weighs the full 36. A task's size may be less
# than its data set's rows: a template that asks "good or bad?" skips the reviews with 3 stars.


# %%
def weigh(sizes: pd.DataFrame, prompts: int | str, cap: int | str) -> pd.DataFrame:
    """`sizes` has a line for each task. Its `size` is its data set's `rows`, less those that it skips."""
    templates = sizes.groupby("data_set")["template"]
    tasks = sizes.assign(weight=sizes["size"])  # to begin with, a task weighs as much as it has examples
    if isinstance(cap, int):
        template_count = templates.transform("count")  # for each task, how many templates its data set has
        share_of_cap = cap // template_count
        capped = share_of_cap.clip(lower=1, upper=sizes["size"])  # never 0, and never more than it has
        is_over_cap = sizes["rows"] > cap
        tasks.loc[is_over_cap, "weight"] = capped
    if isinstance(prompts, int):  # keep each data set's first few templates, which weigh what they did
        tasks = tasks[templates.cumcount() < prompts]
    return tasks.assign(share=tasks["weight"] / tasks["weight"].sum())


plan = weigh(mixture.sizes, settings.prompts, settings.cap)
t0_plots.plan(plan)
t0_plots.shares(plan, "This run")

# %% [markdown]
# The left panel is what the model would see with no cap, and the right is what it will see. The cap throws no rows
# away: any row of a large data set may still be drawn.
#
# To draw, picture the weights laid end to end along a line. If the first two are 50, the numbers 0 to 49 belong to
# the first task and 50 to 99 to the second. An *epoch* goes through all the numbers once in a shuffled order, so
# it holds every task's exact share. `draw` turns one number into an example.

# %%
weights = plan["weight"].to_numpy()
ends = weights.cumsum()  # where each task's stretch of the line ends


def draw(number: int, random: np.random.Generator) -> Row:
    place = int(np.searchsorted(ends, number, side="right"))  # the first task whose stretch ends after the number
    task = mixture.tasks[plan.index[place]]
    prompt = None
    if weights[place] == len(task):  # it has a number for each row, so an epoch gives each row once
        row_number = ends[place] - 1 - number  # from 0 up to the weight, and different for each number
        prompt = task.prompt(row_number, random)
    while prompt is None:  # otherwise take random rows, until the template does not skip one
        prompt = task.prompt(int(random.integers(len(task))), random)
    return to_example(prompt, [prompt.target]) | {"task": plan.index[place]}


for number in np.linspace(0, ends[-1] - 1, 3, dtype=int):
    one = draw(number, np.random.default_rng(0))
    print(f"{number:,}: …{tokenizer.decode(one['input'][-20:])} -> {tokenizer.decode(one['targets'][0][:20])}")

# %% [markdown]
# Those are the line's first, middle and last numbers. `MixtureBatches` does the shuffling, and groups the
# examples into one batch for each *step* of training. So a batch mixes the tasks, and an epoch's last batch may
# be short. The survey after it counts the inputs that are over `max_length`. Those lose the end of their passage,
# and keep their question.

# %%
collate = packed if settings.packing else padded
batches = t0.MixtureBatches(int(ends[-1]), draw, collate, settings)
say(f"The mixture holds {plan['size'].sum():,} examples, with a total weight of {ends[-1]:,}.")
say(f"{batches.steps:,} steps of {settings.batch_size} are {batches.steps / batches.steps_per_epoch:.2f} epochs.")

# %%
survey = t0.survey_batches(batches, settings, tokenizer.unk_token_id)  # counts the texts that are too long

# %% [markdown]
# ## The arithmetic of T0's own mixture (optional)
#
# A first reading can run these cells without reading them. They answer three questions that come up when people
# reproduce T0.
#
# **What does the cap of 500,000 do?** `weigh` needs only sizes, so it can plan T0's 38 data sets with no download.

# %%
original = weigh(t0.published_tasks(), prompts="all", cap=500_000)
gigaword = original[original["data_set"] == "gigaword"]
rows, weight = gigaword["rows"].iloc[0], gigaword["weight"].iloc[0]
print(f"Gigaword has {rows:,} rows and {len(gigaword)} templates. Each weighs {weight:,}.")
print(f"Dividing its size instead, a common slip, gives {rows // len(gigaword):,}.")
t0_plots.shares(original, "T0")

# %% [markdown]
# The rule has a quirk. A data set under the cap counts in full for each template, so `cnn_dailymail` outweighs
# Gigaword five times, with a thirteenth of its rows.
#
# **How many examples does the mixture hold?** You can count the prompted examples that exist, or add up the
# weights. "One prompt" is our `prompts=1`, which the T0 paper calls p=1: one fixed template for each data set.

# %%
plans = {"one prompt": weigh(t0.published_tasks(), 1, 500_000), "all prompts": original}
totals = pd.DataFrame(
    {"tasks": len(each), "examples": each["size"].sum(), "total weight": each["weight"].sum()}
    for each in plans.values()
).set_axis(list(plans))
plots.table(totals.map("{:,}".format))

# %% [markdown]
# **How many epochs did T0 train for?** Its step counter ends at 1,112,200, but 1,100,000 of those steps were
# pretraining. The other 12,200 each had 1,024 packed rows. So the answer depends on how many examples fitted into
# a row, which we have not been able to measure for T0's data.

# %%
drawn = pd.Series({f"{each} a row": 12_200 * 1024 * each for each in (1, 2, 4, 8)})
passes = {
    f"passes over the {name}": drawn / totals.loc["all prompts", name] for name in ("total weight", "examples")
}
plots.table(pd.DataFrame({"examples drawn": drawn.map("{:,}".format), **passes}).round(2).astype(str))

# %% [markdown]
# T0's authors have said that it trained for less than an epoch, which fits the last column. The tasks under the
# cap were probably seen more than once.
#
# ## What packing saves, and the masks that it needs (optional)
#
# A first reading can run these cells without reading them too. Here is the share of real tokens in this run's
# batches, four ways. T0 packed rows of a fixed size, which its hardware needed, and those are never quite full.

# %%
plots.table(survey.fullness.map("{:.0%} full".format))
say(f"A row of T0's kind would hold {survey.examples_a_row:.1f} of these examples.")

# %% [markdown]
# Examples that share a row must not read each other. A *mask* is a table of which token may attend to which, and
# T5 needs one for each of its three kinds of attention. It does not matter where in the row an example lies,
# since T5 knows word order only as distances between tokens.


# %%
def block_masks(batch: Batch) -> dict[str, Tensor]:
    of_input = torch.repeat_interleave(torch.tensor(batch["lengths"]))  # the example that each token belongs to
    of_target = torch.repeat_interleave(torch.tensor(batch["target_lengths"]).flatten())
    return {
        "encoder": of_input[:, None] == of_input,  # (input tokens, input tokens)
        "decoder": (of_target[:, None] == of_target).tril(),  # (target tokens, target tokens), and causal
        "cross": of_target[:, None] == of_input,  # (target tokens, input tokens)
    }


few = batches.examples(0)[:4]
row = packed(few)
masks = block_masks(row)
t0_plots.masks(masks, row["lengths"], [len(example["targets"][0]) for example in few])

# %% [markdown]
# Each colour is one example. With masks, a model computes the whole table and discards the grey part.
# `accept_packed_t5`, in `build_model`, makes it compute the coloured blocks alone. Let us compare the losses.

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
# The first three agree, so packing changes only the speed, and is not needed to reproduce T0. The last differs
# because the examples read each other. Higher or lower, that is the wrong loss, and nothing warns you of it.
#
# ## Training
#
# At each step, `train` computes `summed_loss` on a batch and divides it by the number of target tokens. It finds
# the *gradient*, which says how the loss would change with each weight. Then the *optimizer* moves the weights a
# little, by an amount that the *learning rate* scales.
# [cnn_fashion_mnist](../image-classification/cnn_fashion_mnist.ipynb) writes this loop out.
#
# A model can go on improving on its training examples while it gets worse on others, which is *overfitting*. So we
# keep the weights with the lowest loss on *validation* rows, a few that are set aside from each training data set.
# We must not choose by the held-out tasks, or their score would no longer be zero-shot.


# %%
def validate(t5: PreTrainedModel) -> dict[str, float]:
    def with_target(prompts: list[t0.Prompt]) -> Batch:
        return packed([to_example(prompt, [prompt.target]) for prompt in prompts])

    def loss_and_tokens(t5: PreTrainedModel, batch: Batch) -> tuple[float, int]:
        return summed_loss(t5, batch).item(), batch["labels"].numel()

    by_batch = map_batches(t5, mixture.validation, with_target, settings.scoring_batch_size, loss_and_tokens)
    loss, tokens = np.sum(by_batch, axis=0)
    return {"loss": loss / tokens}


# %% [markdown]
# Our optimizer is *AdamW*, which divides each weight's move by the usual size of its gradient, so that all the
# weights learn at a similar pace. A *schedule* varies the learning rate. Ours rises over the first tenth of the
# steps, while AdamW has seen few gradients to judge by, and then falls to zero so that the weights settle.

# %%
SCHEDULES: dict[str, dict[str, str | float]] = {
    "adamw": {"lr_scheduler_type": "linear", "warmup_steps": 0.1},  # a fraction is a share of the steps
    "adafactor": {"optim": "adafactor", "lr_scheduler_type": "constant"},  # as in T0
}
schedule = SCHEDULES[settings.optimizer]

# %% [markdown]
# You can interrupt the next cell: it saves its state in a *checkpoint*, and running it again carries on.

# %%
from trainbook.training import train

t5 = train(
    run, build_model, batches, summed_loss, steps=batches.steps, validate=validate, lower_is_better=True,
    schedule=schedule,
)  # fmt: skip

# %%
plots.training_curves(run.log(), lower_is_better=True)
if run.seconds_per_step and batches.examples_drawn < plan["size"].sum():
    everything = format_duration(plan["size"].sum() / settings.batch_size * run.seconds_per_step)
    say(f"This run made {batches.examples_drawn:,} draws, from a mixture of {plan['size'].sum():,} examples.")
    say(f"With cap set to all and epochs to 1 it would draw as many as there are, in about {everything} here.")

# %% [markdown]
# The training loss falls steeply at first, as the model learns what form the answers take. It then jumps about,
# since each step draws other tasks: a one-word label is easy to predict, and a free sentence is not. The
# validation loss is always measured on the same rows, so it is the one to watch.
#
# ## The score
#
# We rank the held-out prompts again, with the trained model. In the table, `chance` is the accuracy of random
# guessing, and `majority` that of always giving the commonest answer. `gain_low` and `gain_high` bound the 95%
# interval of the gain. If it includes zero, training has made no difference that these rows can show.

# %%
answers = mixture.held_out.answers(before=picked_before, after=rank(t5, mixture.held_out))
by_template = answers.groupby(["data_set", "template"], sort=False)[["before", "after"]].mean()
scores = t0.held_out_scores(answers)
plots.table(scores[["chance", "majority", "before", "after", "gain", "gain_low", "gain_high"]])
t0_plots.template_scores(by_template, scores)

# %% [markdown]
# Each grey line is one template, and the diamonds are the medians before and after training. A model shows skill
# only where it beats both chance and the majority, whose lines coincide when all the answers are equally common.
# The pretrained T5 can do some tasks already, and a few minutes on four small data sets may even cost it some of
# that. With only 70 held-out rows, each asked in three ways, `sample` can show neither a clear gain nor a clear
# loss. So here is what real data gives, with the `laptop` preset.
#
# ![Each held-out data set's accuracy before and after training](figures/t0_multitask_laptop.png)
#
# The model gains most on `yelp_sentiment`, a task that it has practised on other reviews. It also gains on
# `commonsense_qa`, which has everyday questions with five choices. But it gets worse at `news_topic`, which asks
# what a news story is about. The pretrained T5 could do that fairly well, and no training task exercises it.
# Losing a skill while learning others is called *forgetting*. Expect some of it from a small model on a narrow
# mixture: T0 had 38 data sets and 11 billion weights, where this run has 5 and 60 million.
#
# ## The worst mistakes
#
# Here are the rows that the most templates got wrong, a few from each data set. If one answer keeps coming up, the
# model probably favours that word whatever the question says.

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
# `finish` saves the model and its scores. It is an ordinary T5, and whoever loads it needs no trainbook.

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
# Now the model writes freely. There is no target to force, so `generate` takes the most probable token, feeds it
# back to the decoder, and repeats until `</s>`. Put your own prompts here. After so little training, expect
# replies of the right form that are often wrong. A low validation loss does not rule that out, since it is
# measured on text like the training data's. In the saved run, the model even calls a spotless room bad.

# %%
from transformers import AutoTokenizer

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
# ## Use your own data
#
# Put this in `mine.yaml`, beside a CSV that has the columns it names. Under `held_out`, with `answer_choices`,
# the task would be scored and not trained on. [Mixtures](../docs/mixtures.md) describes the format, and how to
# use PromptSource, the collection of templates that T0 was trained with.
#
# ```yaml
# extends: mixture:balanced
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
# Several GPUs share each batch between them, so they change the time and not the recipe:
#
# ```
# trainbook run t0_multitask -p preset full --workers 8
# ```
#
# ## Exercises
#
# The figures are from one run of the default preset on one CPU. None uses the held-out tasks, since a task that
# has guided a choice is no longer unseen. In an edit, replace the `-` code with the `+` code.
#
# **1. Move the cap.** What share of the draws does `reviews` get with no cap, with a cap of 200, and with a cap of
# 10? Does a lower cap always mean a smaller share?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# for limit in ("all", 200, 10):
#     shares = weigh(mixture.sizes, prompts="all", cap=limit).groupby("data_set")["share"].sum()
#     print(limit, shares.round(2).to_dict())
# ```
#
# **Result.** It gets 88%, 55% and 21%. With no cap, the other three data sets share one draw in eight. At 10,
# every data set is over the cap, so all weigh about the same and a lower cap has no more evening out to do.
# `reviews` falls just under a quarter because 10 divided among its 4 templates is rounded down to 2 each.
#
# </details>
#
# **2. Take away the input.** Measure the trained model's loss on validation examples, and again with every input
# replaced by an empty text. With teacher forcing the decoder still sees the right earlier tokens. How much will
# the loss rise?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# chosen = [mixture.validation[index] for index in range(0, len(mixture.validation), 4)]
# for keeps_input in (True, False):
#     with torch.no_grad():
#         found = [log_probabilities(t5.eval(), each.input if keeps_input else "", each.target) for each in chosen]
#     print(f"input kept: {keeps_input}, loss {-torch.cat(found).mean():.2f} on {len(chosen)} examples")
# ```
#
# **Result.** The loss rose from 0.36 to 5.52, on 11 examples. Most targets are one word, so the earlier tokens
# give little away. Nearly all that the decoder knows of the answer comes from the encoder, through
# cross-attention.
#
# </details>
#
# **3. Say it another way.** Have the trained model score four answers to "The soup was cold. Was it good or bad?":
# "good", "bad", "awful" and "not good at all". Three of them are right. Will they all beat "good"?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# for choice in ("good", "bad", "awful", "not good at all"):
#     with torch.no_grad():
#         found = log_probabilities(t5.eval(), "The soup was cold. Was it good or bad?", choice)
#     print(f"{choice}: sum {found.sum():.1f}, mean {found.mean():.1f}")
# ```
#
# **Result.** No. "bad" scored about 0, a probability near 1, and "good" scored -4.3. But "awful" got -14.3 and
# "not good at all" -52.6. Length is not the whole reason, since their means per token, -7.2 and -10.5, also lose
# to the -2.2 of "good". The model scores wordings and not meanings, and it was trained to answer this question
# with one of two words. That is why a template often names its choices.
#
# </details>
#
# **4. Train on one wording.** Train for the same 70 steps on only the first template of each data set. Validation
# still uses all the templates. What happens to its loss?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - prompts = "all"
# + prompts = 1
# - max_steps = None
# + max_steps = 70
# ```
#
# **Result.** The best validation loss was 1.49, against 0.29 with all the templates. It came at step 28, and had
# risen to 1.57 by the end. Six of the ten templates are new to this model, and so are some of their answer words.
# Learning a data set under one wording did not teach it the others.
#
# </details>
#
# ## Further reading
#
# - [Multitask Prompted Training Enables Zero-Shot Task Generalization](https://arxiv.org/abs/2110.08207), Sanh et
#   al.: T0, the recipe of this lesson.
# - [Exploring the Limits of Transfer Learning with a Unified Text-to-Text
#   Transformer](https://arxiv.org/abs/1910.10683), Raffel et al.: T5, and mixing tasks under a cap.
# - [PromptSource](https://arxiv.org/abs/2202.01279), Bach et al.: the template language, and how T0's prompts were
#   written.
# - [Finetuned Language Models Are Zero-Shot Learners](https://arxiv.org/abs/2109.01652), Wei et al.: FLAN, the
#   same idea under the name of instruction tuning.
# - [Surface Form Competition](https://arxiv.org/abs/2104.08315), Holtzman et al.: why the most probable choice is
#   not always the right one.
# - [Efficient Sequence Packing without Cross-contamination](https://arxiv.org/abs/2107.02027), Krell et al.:
#   packing, and the masks that keep examples apart.
