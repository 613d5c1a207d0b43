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
# # Fine-tune a chat model with LoRA, and measure what it gained
#
# **What you will build.** A small chat model that answers in the way that your examples do. Here it learns to turn
# a café order into JSON. With a method called *LoRA*, under 4% of the weights will train. You will then
# test whether the result beats simply showing the model a few examples.
#
# **What you should know first.** Python. It helps to have met tokens, attention and next-token prediction in
# [word_lm](../language-modeling/word_lm.ipynb). The [glossary](../docs/glossary.md) collects the terms.
#
# **What it costs.** About two minutes, and one download of 270 MB. In the table, *exact match* is the share of
# replies that equal the right answer, character for character. The *baseline* is the best of three ways to answer
# without training.
#
# | preset | trains | on a CPU | exact match (95% interval) | baseline |
# |:--|:--|:--|:--|:--|
# | `sample`, default | SmolLM2-135M on 96 model-written orders | 2 min, 2.9 GB | 0.92 (0.74 to 0.98) | 0.33 |
# | `laptop` | the same on your data, such as SNIPS | 10 min, 3.5 GB | **0.63** (0.57 to 0.68) | 0.08 |
# | `full` | a model of 4 billion weights | needs a large GPU | not measured here | |
#
# `laptop`'s time is from two cores with bf16, a fast 16-bit number format that newer CPUs have. Without it,
# training takes two to three times as long.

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
# here, or from a terminal: `trainbook run lora_chat -p data chats.jsonl`. `None` means the preset's value.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # conversations, or prompts and answers: a file, a folder of splits, or a Hugging Face Hub id
model = None  # a chat model: its name on the Hub, a folder, or a finished run
system_prompt = None  # an instruction to open each conversation that has none; it is saved with the model
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it

# A first reading can skip the rest.
# LoRA
rank = 16  # the width of each adapter; 0 trains all the model's weights instead
alpha = 32  # an adapter's output is multiplied by alpha / rank
# Training
seed = 0  # decides the splits, the order of the rows and the adapters' first weights
batch_size = None  # examples per step, over all the workers together
learning_rate = None  # the peak of the schedule
epochs = None  # passes over the training rows, or auto to fit the preset's budget of tokens
max_steps = None  # updates of the model, in place of epochs; 0 scores the model without training it
dropout = None  # the share of an adapter's inputs that are zeroed in training; None is 0
max_length = None  # tokens in a training example
max_train_examples = None  # a seeded subset of this many training rows, or all
# Scoring
headline = "auto"  # the main score: exact_match, rouge_l, or auto to choose from the answers
max_new_tokens = None  # the longest reply; None leaves room for nearly all the training answers
max_eval_examples = None  # a seeded subset of this many validation rows, and of test rows, or all
# Reading the data: the notebook asks for one of these if it needs it
prompt_column = None  # the column of prompts or of whole conversations; None finds it
answer_column = None  # the column of answers; None finds it
group_column = None  # rows that agree in this column, such as a customer's, stay in one split
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
encoding = None  # such as cp1252; None detects it
separator = None  # between a table's columns; None detects it
header = None  # True, False or the number of the header's row; None detects it
max_skipped_share = None  # stop if more of the rows than this are unusable; None is 0.05
# Speed and memory
packing = True  # False pads the same examples, for the same loss, more slowly
tokens_at_once = None  # besides the shared opening; a longer batch is taken in parts. Lower it to save memory
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}
# Saving and sharing
save_steps = None  # steps between checkpoints
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data

# %% [markdown]
# A *preset* is a set of values that go well together.

# %% tags=["hide-input"]
# The presets: one column each for sample, laptop and full.
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SQL = "b-mc2/sql-create-context"  # questions about a table, with the SQL that answers each
# fmt: off
PRESETS: dict[str, tuple[object, ...]] = {
    #                      sample           laptop   full
    "data":               ("sample:orders", SQL,     SQL),
    "model":              (SMOL,            SMOL,    "Qwen/Qwen3-4B-Instruct-2507"),
    "batch_size":         (4,               8,       32),
    "learning_rate":      (1e-3,            1e-3,    2e-4),
    "epochs":             (1,               "auto",  "auto"),
    "auto_tokens":        (10_000,          150_000, 20_000_000),  # the budget of auto
    "max_length":         (128,             512,     2048),
    "tokens_at_once":     (768,             768,     2048),
    "max_train_examples": ("all",           20_000,  "all"),
    "max_eval_examples":  ("all",           300,     2000),
    "save_steps":         (100,             50,      200),
}
# fmt: on
if rank == 0:  # the model's own weights need far smaller steps than new adapters do
    PRESETS["learning_rate"] = (1e-4, 1e-4, 1e-5)

# %% [markdown]
# ## The data
#
# We start a run, which checks the parameters and opens a folder for the results, and read the data. Each row is a
# `prompt`, which is the conversation so far, and the `answer` that should follow. The model learns from the
# *training* rows. The *validation* rows choose which epoch's weights to keep, and the *test* rows give the final
# score. The `sample` data is **model-written**: a language model made up its phrases, for this lesson.

# %% tags=["hide-input"]
# Import the libraries, check the parameters and start the run.
import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from trainbook import chat, plots
from trainbook.chat import plots as chat_plots
from trainbook.progress import say
from trainbook.run import Run
from trainbook.settings import at_least

ALLOWED = {
    "system_prompt": str,
    "rank": at_least(0),
    "alpha": at_least(0.001),
    "max_length": at_least(16),
    "max_new_tokens": at_least(1),
    "packing": bool,
    "headline": ["auto", "exact_match", "rouge_l"],
}
run = Run.from_notebook("lora_chat", globals(), PRESETS, ALLOWED)
settings = run.settings

# %%
conversations = run.read(chat.read_conversations)
train_rows, validation_rows, test_rows = conversations.splits.values()
first_rows = train_rows[:4]
requests = [prompt[-1]["content"] for prompt in first_rows["prompt"]]  # the last turn of each
plots.table(pd.DataFrame({"the user says": requests, "the answer": first_rows["answer"]}))

# %% [markdown]
# ## What a chat template does
#
# A chat model is a language model: it reads a text, and predicts what comes next. It knows nothing of lists or
# speakers. So a *chat template* writes the conversation out as one text, with special markers around each *turn*.
# Every model has its own template, and works badly under any other. Here is a short conversation under ours.

# %%
system = settings.system_prompt or conversations.system_prompt  # yours, or the one that all the rows have
chat_format = chat.load_chat_format(settings.model, system, trains_embeddings=settings.rank == 0)
tokenizer = chat_format.tokenizer

question = [{"role": "user", "content": "Two big lattes, please."}]
answer = {"role": "assistant", "content": '{"drink": "latte", "size": "large", "count": 2}'}
print(tokenizer.apply_chat_template([*question, answer], tokenize=False))

# %% [markdown]
# SmolLM2's template has added a *system message*, a standing instruction that comes before the user speaks. Each
# turn ends in `<|im_end|>`. When the model writes that marker, we know that its reply is over.
#
# To get a reply, we end the text with the opening of an assistant's turn, called the *generation prompt*, and let
# the model go on from there. The *tokenizer* then cuts the text into *tokens*, which are words or pieces of words,
# and gives each its number in a fixed *vocabulary*.

# %%
prompt_ids = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
print(len(prompt_ids), "tokens, ending in", [tokenizer.decode(token) for token in prompt_ids[-8:]])

# %% [markdown]
# ## Decoding: from predictions to a reply
#
# We load a *pretrained* model. Its *weights*, the numbers that training adjusts, have already been trained on a
# great deal of text and on conversations. Training it further on our own rows is *fine-tuning*.

# %%
from functools import cache

from transformers import AutoModelForCausalLM, PreTrainedModel

from trainbook.pretrained import load_config, load_model


def load_pretrained() -> PreTrainedModel:
    return load_model(AutoModelForCausalLM, settings.model, load_config(settings.model))


@cache  # loads it once, for the worked examples and the baselines
def untuned() -> PreTrainedModel:
    return nn.Module.to(load_pretrained(), run.device).eval().requires_grad_(False)  # to predict, not to learn


# %% [markdown]
# At each place in a text, the model gives every token in the vocabulary a raw score, called a *logit*. *Softmax*
# turns the logits into probabilities that add up to 1. *Greedy decoding* takes the most probable token, adds it to
# the text, and asks again. The numbers travel in *tensors*, PyTorch's arrays, whose shapes are in our comments.

# %%
text_so_far, choices = list(prompt_ids), []
for _ in range(5):
    logits = untuned()(torch.tensor([text_so_far], device=run.device)).logits  # (1, tokens, vocabulary)
    probabilities = logits[0, -1].softmax(dim=-1)  # (vocabulary,): for the token that comes next
    likeliest = probabilities.topk(3)
    text_so_far.append(int(likeliest.indices[0]))
    pairs = zip(likeliest.indices.tolist(), likeliest.values.tolist(), strict=True)
    choices.append([f"{tokenizer.decode(token)!r} {probability:.2f}" for token, probability in pairs])
plots.table(pd.DataFrame(choices, columns=["taken", "second", "third"]))

# %% [markdown]
# Read the first column downwards. The untuned model starts to chat, since nothing has told it that we want JSON.
# Chat programs often *sample* instead, drawing each token at random by its probability, for variety. We want one
# right answer and a score that repeats, so we stay greedy.
#
# ## The loss, on the answer alone
#
# The *loss* is the number that training makes smaller. Ours is *cross-entropy*: minus the logarithm of the
# probability that the right token got. A probability of 1 costs 0, and one of 0.01 costs 4.6.
#
# We want the model to write answers, and have no use for its guesses at what the user will say. So each token gets
# a *label*: the token itself if it is to be learnt, and -100, which the loss ignores, if it is only to be read.

# %%
answer_ids = tokenizer(answer["content"], add_special_tokens=False)["input_ids"]
answer_ids.append(chat_format.stop)  # the marker that ends a turn
example = {"input_ids": prompt_ids + answer_ids, "labels": [-100] * len(prompt_ids) + answer_ids}
chat_plots.labelled_tokens(tokenizer, example)

# %% [markdown]
# The orange tokens count towards the loss. The end marker must be one of them, or the model would never learn to
# stop.
#
# The logits at one place predict the token at the *next* place, so we shift the labels by one before comparing.

# %%
from torch.nn.functional import cross_entropy

input_ids = torch.tensor([example["input_ids"]], device=run.device)  # (1, tokens)
labels = torch.tensor([example["labels"]], device=run.device)  # (1, tokens)
output = untuned()(input_ids=input_ids, labels=labels)  # given labels, the library works out a loss too
guesses = output.logits[0, :-1]  # (tokens - 1, vocabulary): the last token has nothing to predict
next_labels = labels[0, 1:]  # (tokens - 1,): nothing predicts the first token
in_answer = next_labels != -100
losses_by_hand = cross_entropy(guesses[in_answer], next_labels[in_answer], reduction="none")  # (answer tokens,)

print(f"Mean loss: {losses_by_hand.mean():.3f} by hand, and {output.loss:.3f} from the transformers library.")
answer_tokens = [tokenizer.decode(token) for token in answer_ids]
plots.bars({"The untuned model's loss on each token of the answer": losses_by_hand.cpu()}, answer_tokens)

# %% [markdown]
# The highest bar is the opening brace, since the model did not expect JSON at all. The starts of some words cost a
# lot too. Once the JSON has begun, its punctuation costs little: the model knows that already, and has only our
# format to learn.
#
# `chat_format.examples` labels a whole conversation in this way, with every answer in it under the loss. An
# example may have `max_length` tokens. A longer one loses the middle of its prompt, and always keeps some answer.

# %%
from trainbook.batches import Batch, Batches, Row
from trainbook.mapping import map_rows


def to_examples(rows: Batch) -> Batch:
    examples = []
    for prompt, answer in zip(rows["prompt"], rows["answer"], strict=True):
        turns = [*prompt, {"role": "assistant", "content": answer}]
        examples += chat_format.examples(turns, settings.max_length)
    table = pd.DataFrame(examples)  # input_ids, labels, answer_length and was_cut
    table["length"] = table["input_ids"].map(len)
    return table.to_dict("list")


examples = map_rows("tokenizing", train_rows, to_examples)
lengths, answer_lengths = np.array(examples["length"][:]), np.array(examples["answer_length"][:])

# %%
say(f"An example has {lengths.mean():.0f} tokens on average, and an answer {answer_lengths.mean():.0f}.")
say(f"{sum(examples['was_cut']):,} of the {len(examples):,} were cut to {settings.max_length:,} tokens.")
chat_plots.labelled_tokens(tokenizer, examples[0])

# %% [markdown]
# ## Baselines: how far can you get without training?
#
# A falling loss does not show that the replies are any good. So we score replies to the test prompts:
#
# - `exact_match` suits prompts that have one right answer, such as a label, JSON or SQL.
# - `rouge_l` suits open questions, where no two good replies are the same. It finds the longest sequence of words
#   that the reply and the answer have in the same order, and divides its length by their mean length. "The cat sat
#   down" and "the black cat sat" share three words of four, for 0.75. It measures wording, and not truth.
# - `valid_json` is the share of replies that parse, if the answers are JSON.
# - `stopped` is the share that the model ended by itself, within `max_new_tokens`.
#
# The evaluator decodes as our loop did, for many prompts at once. Our loop read the whole text again for each new
# token. The evaluator keeps what attention has worked out for the earlier tokens, in a *key-value cache*.

# %%
metrics = chat.metrics_for(train_rows["answer"], settings.headline)
main_score = metrics[0]
if settings.max_new_tokens is None:
    settings = run.settle(max_new_tokens=chat.room_for_answers(answer_lengths, settings.max_length))
evaluator = chat.Evaluator(chat_format, settings.max_length, settings.max_new_tokens, settings.tokens_at_once)
run.record_task(chat.Assistant)  # so that trainbook evaluate and trainbook predict work on this run
say(f"The main score is {main_score}, and a reply may have {settings.max_new_tokens} tokens.")

# %% [markdown]
# There are three ways to answer without training. We can just ask the untuned model. We can first show it five
# training rows as earlier turns of the conversation, which is *few-shot prompting*. Or we can use no model, find
# the training prompt that looks most like the new one, and copy its answer.

# %%
test_prompts, test_answers = test_rows["prompt"][:], test_rows["answer"][:]
five_rows = chat.few_examples(train_rows, count=5, seed=settings.seed)
few_shot_prompts = [chat.with_examples(prompt, five_rows) for prompt in test_prompts]
looked_up = run.compute_once(chat.nearest_answers, train_rows, test_prompts)

baselines = {
    "untuned": chat.mark(evaluator.replies(untuned(), test_prompts), test_answers),
    "few_shot": chat.mark(evaluator.replies(untuned(), few_shot_prompts), test_answers),
    "nearest_prompt": chat.mark(pd.DataFrame({"reply": looked_up, "stopped": True}), test_answers),
}
plots.table(pd.DataFrame({name: marks[metrics].mean() for name, marks in baselines.items()}).T)

# %% [markdown]
# Five examples teach the model the form, though it still gets details wrong. A copied answer shares most of its
# words with the right one, so it has a high `rouge_l` even when it is never exactly right. You can also try
# writing your rules into `system_prompt`. If prompting is good enough for your task, you need no fine-tuning.
#
# We note two more things for later: the untuned model's loss on the test rows, and its replies to a dozen general
# questions that have nothing to do with our data.

# %%
general = chat.general_questions()
general_prompts = [[{"role": "user", "content": text}] for text in general["question"]]
brief_evaluator = chat.Evaluator(chat_format, settings.max_length, 24, settings.tokens_at_once)  # 24 new tokens
general_before = brief_evaluator.replies(untuned(), general_prompts)["reply"]
losses_before = evaluator.losses(untuned(), test_rows)

# %% [markdown]
# ## LoRA, for one layer
#
# Most of the model's weights are in *linear layers*, each of which multiplies its input by a matrix `W`. Training
# them all takes memory: beside each weight, training keeps a gradient and two running averages. And each task then
# needs its own copy of the whole model.
#
# *LoRA*, or low-rank adaptation, leaves `W` *frozen*, which means unchanged. Beside it goes an *adapter* of two
# thin matrices. `A` squeezes the input down to a few numbers, and `B` spreads those out to the output's size. That
# small width is the *rank*. The adapter's output is added to the layer's, and only `A` and `B` train.
#
# ![The input goes through a frozen matrix, and through two thin trained ones](figures/lora_chat_adapter.svg)


# %%
class LoRALinear(nn.Module):
    def __init__(self, frozen: nn.Linear, rank: int, alpha: float) -> None:
        super().__init__()
        self.frozen = frozen.requires_grad_(False)
        self.A = nn.Parameter(torch.randn(rank, frozen.in_features) / frozen.in_features**0.5)
        self.B = nn.Parameter(torch.zeros(frozen.out_features, rank))
        self.scale = alpha / rank

    def forward(self, x: Tensor) -> Tensor:  # x: (tokens, inputs)
        squeezed = x @ self.A.T  # (tokens, rank)
        change = squeezed @ self.B.T  # (tokens, outputs)
        return self.frozen(x) + self.scale * change


torch.manual_seed(0)
layer, x = nn.Linear(576, 576), torch.randn(3, 576)  # the size of one of SmolLM2's layers, and three tokens
by_hand = LoRALinear(layer, rank=16, alpha=32)
print(f"W has {layer.weight.numel():,} weights. A and B have {by_hand.A.numel() + by_hand.B.numel():,}.")
print("At the start, the adapter changes nothing:", torch.equal(by_hand(x), layer(x)))

# %% [markdown]
# `B` starts at zero, so training begins from the pretrained model exactly. `A` must not be zero too: each matrix
# learns through the other, so neither would ever move.
#
# - **The rank** limits how much can change. All that the adapter adds must pass through that many numbers. A
#   format or a style needs few, and 8 to 64 is usual.
# - **Alpha** scales the change, by `alpha / rank`. Doubling it acts much like doubling the learning rate, so
#   people fix it, often at twice the rank, and tune the rate.
#
# The library `peft` does the same to any model. Let us give its adapter and ours the same weights, and compare.

# %%
from copy import deepcopy
from typing import Any

from peft import LoraConfig, get_peft_model

by_peft = get_peft_model(nn.Sequential(deepcopy(layer)), LoraConfig(r=16, lora_alpha=32, target_modules=["0"]))
with torch.no_grad():
    by_hand.B.normal_(std=0.1, generator=torch.Generator().manual_seed(0))  # as if it had been trained
    by_peft.get_parameter("base_model.model.0.lora_A.default.weight").copy_(by_hand.A)
    by_peft.get_parameter("base_model.model.0.lora_B.default.weight").copy_(by_hand.B)
print("Ours agrees with peft's:", torch.allclose(by_hand(x), by_peft(x), atol=1e-5))

# %% [markdown]
# ### Merging
#
# `B @ A` is a matrix of the same shape as `W`. So after training we can add it, times `alpha / rank`, into `W`,
# and throw the adapter away. This is *merging*. The result is an ordinary layer, which gives the same outputs with
# no extra work.

# %%
merged_layer = deepcopy(layer)
with torch.no_grad():
    merged_layer.weight += by_hand.scale * by_hand.B @ by_hand.A  # (outputs, rank) @ (rank, inputs)
print("The merged layer agrees too:", torch.allclose(merged_layer(x), by_hand(x), atol=1e-5))

# %% [markdown]
# We merge in 32-bit numbers. A weight in the 16-bit format bf16 has under three decimal digits, so adding a small
# change to it would round that change.
#
# ### LoRA on the whole model
#
# The model is a stack of *blocks*, each with several linear layers. We give all of those an adapter. The
# *embeddings*, which turn tokens into vectors, stay as they are, and so does the output layer, which makes the
# logits.


# %%
def build_model() -> Any:
    pretrained = load_pretrained()
    if settings.rank == 0:
        return pretrained
    adapters = LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha,
        lora_dropout=settings.dropout or 0.0,
        target_modules="all-linear",
        task_type="CAUSAL_LM",
    )
    return get_peft_model(pretrained, adapters)


sizes = [(weight.numel(), weight.requires_grad) for weight in build_model().parameters()]
trained, total = sum(size for size, trains in sizes if trains), sum(size for size, _ in sizes)
say(f"{trained:,} of the {total:,} weights train: {trained / total:.1%}.")

# %% [markdown]
# ## The loss on a batch
#
# Training takes several examples at once, as a *batch*. A tensor's rows must be equally long, so the usual way
# fills up the short ones with *padding*, and labels it -100. Padding comes last, and a token attends only to those
# before it, so no real token ever sees any.
#
# A common slip is to give -100 to every token that has the padding token's number. SmolLM2 pads with its end
# marker, so that would also remove the stop from the loss. We choose tokens by their place.

# %%
from torch.nn.utils.rnn import pad_sequence


def padded(examples: list[Row]) -> Batch:
    input_ids = [torch.tensor(example["input_ids"]) for example in examples]
    labels = [torch.tensor(example["labels"]) for example in examples]
    return {
        "input_ids": pad_sequence(input_ids, batch_first=True),  # (examples, longest)
        "labels": pad_sequence(labels, batch_first=True, padding_value=-100),  # (examples, longest)
    }


def padded_losses(chat_model: nn.Module, batch: Batch) -> Tensor:
    """The loss of each labelled token, as we computed it by hand."""
    guesses = chat_model(input_ids=batch["input_ids"], use_cache=False).logits[:, :-1]  # (examples, places, vocab)
    next_labels = batch["labels"][:, 1:]  # (examples, places)
    return cross_entropy(guesses.flatten(0, 1).float(), next_labels.flatten(), reduction="none")  # 0 at -100


# %% [markdown]
# ### Three things not to compute (optional)
#
# A first reading can run this cell without reading it. It defines `collate`, which makes a batch from examples,
# and `summed_loss`, which adds up the batch's losses. They give the same loss as above, with less work.
#
# 1. **Padding.** *Packing* lays the examples end to end in one row, and keeps each from attending to the others.
# 2. **The shared opening.** Every example starts with the same system message. A token sees only earlier ones, so
#    the opening comes out the same each time. We compute it once, and let every example attend to it.
# 3. **Unread logits.** Each place has some 49,000 of them. We compute them only where the next token has a label,
#    and for a few hundred places at a time, so that they never fill the memory.
#
# ![Three padded examples, and the same as one row with one opening](figures/lora_chat_packing.svg)

# %%
from trainbook.packing import can_pack_causal, pack_causal, packed_losses


def packed(examples: list[Row]) -> Batch:
    return pack_causal([each["input_ids"] for each in examples], [each["labels"] for each in examples])


def summed_loss(chat_model: nn.Module, batch: Batch) -> Tensor:
    token_losses = packed_losses if "lengths" in batch else padded_losses
    return token_losses(chat_model, batch).sum()


can_pack = settings.packing and can_pack_causal(untuned().config)  # a few kinds of model must be padded
collate = packed if can_pack else padded
two_examples = [examples[0], examples[-1]]
for way in dict.fromkeys([padded, collate]):
    batch = {
        name: each.to(run.device) if torch.is_tensor(each) else each for name, each in way(two_examples).items()
    }
    print(f"{way.__name__}: {batch['input_ids'].numel()} tokens, loss {summed_loss(untuned(), batch):.2f}")

# %% [markdown]
# ## Training
#
# At each *step*, `train` computes `summed_loss` on a batch and divides it by the number of labels. It finds the
# *gradient*, which says how the loss would change with each trained weight. Then the *optimizer*, AdamW, moves the
# weights a little, by an amount that the *learning rate* scales.
# [cnn_fashion_mnist](../image-classification/cnn_fashion_mnist.ipynb) writes this loop out.
#
# An *epoch* is one pass over the examples. `sample` takes one. On your own data `epochs` is `auto`, and this cell
# works out how many fit into the preset's budget of tokens. It allows three at most, or up to ten for a very small
# data set.

# %%
from trainbook.training import accumulate_long_batches, train

batches = Batches(examples, collate, settings.batch_size, settings.seed)
shared = batches[0].get("shared", 0)  # the opening's tokens, which a batch pays for once
own_lengths = np.maximum(lengths - shared, answer_lengths)
tokens_per_epoch = own_lengths.sum() + shared * batches.steps_per_epoch
most_epochs = np.clip(200 / batches.steps_per_epoch, 3, 10)
auto_epochs = min(settings.auto_tokens / tokens_per_epoch, most_epochs)
parts = accumulate_long_batches(run, batches, own_lengths, settings.tokens_at_once)
say(f"An epoch has about {tokens_per_epoch:,} tokens. To fit the memory, a batch is taken in {parts} part(s).")

# %% [markdown]
# A model can go on improving on its training examples while it gets worse on others, which is *overfitting*. So we
# measure the loss on the validation rows after each epoch, and keep the weights that did best. If training only
# makes that loss worse, we keep the untuned model. The learning rate follows a *schedule*: it rises over the first
# steps, and then falls to zero so that the weights settle.


# %%
def validate(chat_model: nn.Module) -> dict[str, float]:
    by_row = evaluator.losses(chat_model, validation_rows)
    return {"loss": by_row["loss"].sum() / by_row["tokens"].sum()}


schedule = {"lr_scheduler_type": "linear", "warmup_steps": 0.05}  # a fraction is a share of the steps

# %% [markdown]
# You can interrupt the next cell: it saves the adapters in a *checkpoint*, and running it again carries on.

# %%
untuned.cache_clear()  # frees that copy of the model
chat_model = train(
    run, build_model, batches, summed_loss, validate=validate, lower_is_better=True, validate_first=True,
    auto_epochs=auto_epochs, schedule=schedule,
)  # fmt: skip

# %%
plots.training_curves(run.log(), lower_is_better=True)

# %% [markdown]
# The loss falls within a few steps, since most tokens are the same in every answer. That also flatters it. One
# wrong token spoils a reply and hardly moves the mean loss, so we must still look at replies.
#
# ## The score
#
# We merge the adapters into a copy of the model, and score that, since it is what we will save. A *95% interval*
# is the range in which the score on many more prompts like these probably lies.

# %%
from trainbook.intervals import interval

tuned: PreTrainedModel = deepcopy(chat_model).merge_and_unload() if settings.rank else chat_model
marks = chat.mark(evaluator.replies(tuned, test_prompts), test_answers)
losses_after = evaluator.losses(tuned, test_rows)
general_after = brief_evaluator.replies(tuned, general_prompts)["reply"]
del tuned

scores = {
    "untuned": chat.scores_of(baselines["untuned"], metrics, losses_before),
    "few_shot": chat.scores_of(baselines["few_shot"], metrics),
    "nearest_prompt": chat.scores_of(baselines["nearest_prompt"], metrics),
    "fine_tuned": chat.scores_of(marks, metrics, losses_after),
}
plots.table(pd.DataFrame(scores).T[metrics])
plots.comparison(scores, main_score)

say(f"The test loss went from {scores['untuned']['loss']:.3f} to {scores['fine_tuned']['loss']:.3f}.")
strongest = max(baselines, key=lambda name: scores[name][main_score])
gain = interval(np.mean, marks[main_score], against=baselines[strongest][main_score]).named("gain", -1, 1)
say("The gain over {}: {gain:+.3f} (95% interval {gain_low:+.3f} to {gain_high:+.3f}).".format(strongest, **gain))

# %% [markdown]
# If the gain's interval includes zero, these rows cannot show that fine-tuning helped. The sample is easy, and has
# only 24 test rows. So here is what `laptop` gives with `data` set to SNIPS, a set of real requests to a voice
# assistant. A request to play some song is to become `{"intent": "PlayMusic", "slots": {"track": ...}}`, with any
# of some 40 kinds of slot. Five examples cannot show that many.
#
# ![Exact match of the three baselines and the tuned model on real requests](figures/lora_chat_laptop.png)
#
# ## Before and after, and the worst replies
#
# Always read some replies. A score cannot tell you *how* a model is wrong.

# %%
replies = pd.DataFrame({"the user says": [prompt[-1]["content"] for prompt in test_prompts]})
replies = replies.assign(before=baselines["untuned"]["reply"], after=marks["reply"], answer=test_answers)
plots.table(replies.head(4), longest_text=200)

# %% [markdown]
# Next come the wrong replies that have the least in common with their answers. Look for a pattern, which more rows
# of that kind may cure, and for answers in the data that are themselves wrong.

# %%
worst = marks[~marks["exact_match"]].sort_values("rouge_l", kind="stable").index[:5]
plots.table(replies.loc[worst, ["the user says", "after", "answer"]], longest_text=200)

# %% [markdown]
# ## What the model forgot
#
# Training on one narrow task can damage a model's other skills, which is called *catastrophic forgetting*. We
# count a reply to a general question as right if it holds the expected word. Twelve questions are only a quick
# check, so add some that matter to you.

# %%
general = general.assign(before=general_before, after=general_after)
general_right = {
    moment: sum(word in reply.lower() for word, reply in zip(general["expected"], general[moment], strict=True))
    for moment in ("before", "after")
}
say("Right replies to {} general questions: {before} before, {after} after.".format(len(general), **general_right))
plots.table(general[["question", "before", "after"]].head(5), longest_text=100)

# %% [markdown]
# In the saved run the collapse is complete: the model answers every question with a café order. Nothing in its
# training showed it a prompt that needs anything else. That is harmless if it will only get orders. Otherwise, mix
# general conversations into the data, or do not merge. The frozen weights still hold all that they knew, and
# inside `with chat_model.disable_adapter():` you have the original model back.
#
# ## Save it, and use it
#
# `finish` saves the merged model, with its template and its settings for decoding, in `model/`. The adapter alone
# goes in `model/adapter/`.

# %%
stock_model = chat_model.get_base_model() if settings.rank else chat_model  # without peft's wrapper
stock_model.generation_config = chat_format.generation_config(settings.max_new_tokens)
run.finish(
    chat_model,
    tokenizer,
    metrics=scores["fine_tuned"],
    baseline=scores["untuned"],
    predictions={"test": marks.assign(prompt=test_prompts, answer=test_answers).to_dict("records")},
    other_baselines={name: scores[name] for name in ("few_shot", "nearest_prompt")},
    gain={"over": strongest, **gain},
    general_questions={"asked": len(general), **general_right},
    cut_examples=sum(examples["was_cut"]),
)

# %% [markdown]
# The stock `pipeline` needs no trainbook and no `peft`. It applies the template, and gives the reply that we
# scored. Put your own message here.

# %%
from transformers import pipeline

if run.is_main:  # with several workers, only the first has written the model
    assistant = pipeline("text-generation", model=run.model_dir, device="cpu")
    print(assistant(test_prompts[0])[0]["generated_text"][-1]["content"])
    del assistant

# %% [markdown]
# ## Use your own data
#
# Write one conversation a line, in a file that ends in `.jsonl`. A table with a column of prompts and a column of
# answers works too, and [the task's page](README.md) lists the other layouts. A few hundred good rows are often
# enough to teach a format. Fine-tuning is a poor way to teach facts, which are better put into the prompt.
#
# ```json
# {"messages": [{"role": "user", "content": "Is it open?"}, {"role": "assistant", "content": "Until six."}]}
# ```
#
# ```
# trainbook run lora_chat -p data chats.jsonl -p output_dir runs/mine
# trainbook predict runs/mine prompts.txt
# ```
#
# ## Exercises
#
# The figures are from one run of the default preset on one CPU. In an edit, replace the `-` code with the `+`
# code.
#
# **1. Use a rank of 1.** The adapters then have a sixteenth of the weights. Alpha stays at 32. Does the model
# still learn the task in its 24 steps?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - rank = 16  #
# + rank = 1  #
# ```
#
# **Result.** Yes. The validation loss was 0.027, against 0.025 at rank 16, so one number a layer is nearly enough
# for this task. Alpha matters more here. Lowering it to 2 as well, which keeps `alpha / rank` as it was, gave
# 0.254: the adapters then move too little in so few steps.
#
# </details>
#
# **2. Turn the adapters down.** Multiply every adapter's output by 0, 0.25, 0.5 and 1, and measure the validation
# loss each time. What should 0 give?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# from peft.helpers import rescale_adapter_scale
#
# for multiplier in (0.0, 0.25, 0.5, 1.0):
#     with rescale_adapter_scale(chat_model, multiplier):
#         print(multiplier, f"{validate(chat_model)['loss']:.3f}")
# ```
#
# **Result.** The losses were 1.875, 0.129, 0.023 and 0.025. At 0 the adapters add nothing, so that is the untuned
# model. A quarter of the change already does most of the work, and half does as well as all of it on these 12
# rows.
#
# </details>
#
# **3. Order something new.** No training row has a milkshake, a count of nine, or two drinks. What does the tuned
# model make of them?
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# orders = ["A large milkshake, please.", "Could I have nine small teas?", "One latte and two big mochas."]
# new_prompts = [[{"role": "user", "content": order}] for order in orders]
# print(*evaluator.replies(chat_model, new_prompts)["reply"], sep="\n")
# ```
#
# **Result.** It got the nine teas right, since the pretrained model knows its numbers. It wrote "milk" for the
# milkshake. It turned the two drinks into two medium lattes, because its format has no room for a second drink.
# All three replies are valid JSON, and nothing in them warns you which are wrong.
#
# </details>
#
# ## Further reading
#
# - [LoRA: Low-Rank Adaptation of Large Language Models](https://arxiv.org/abs/2106.09685), Hu et al.: the method.
# - [QLoRA](https://arxiv.org/abs/2305.14314), Dettmers et al.: adapters on every linear layer, over a frozen model
#   of 4-bit weights.
# - [LoRA Learns Less and Forgets Less](https://arxiv.org/abs/2405.09673), Biderman et al.: LoRA beside training
#   all the weights.
# - [SmolLM2](https://arxiv.org/abs/2502.02737), Ben Allal et al.: how this lesson's model was made.
# - [ROUGE](https://aclanthology.org/W04-1013/), Lin: scoring a text by its overlap with another.
