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
# # Pretrain your own BERT
#
# You will take raw text, in any language, to a BERT that fills in blanks and is ready to fine-tune. You will
# build its vocabulary, its two exercises and its two-phase schedule, and meet a bug that trains the second
# phase at a learning rate of zero without a word. Set `model`, and the same cells continue an existing BERT.
#
# | preset | trains | on 2 CPU cores | loss in nats | unigram |
# |:--|:--|:--|:--|:--|
# | `sample`, default | 2 layers on Python's language reference | 72 s, 1.9 GB | 5.42 | 5.91 |
# | `laptop` | 2 layers on WikiText-2, or here on 13 MB of Portuguese | 11 min, 3.5 GB | **4.35** | 6.83 |
# | `full` | BERT-base on English Wikipedia | needs GPUs for days | not measured here | |
#
# Here is that `laptop` run, on the works of Machado de Assis. After the first phase the model can read 32
# tokens, and after the second, 512.
#
# ![Validation loss by position after each phase](figures/bert_pretraining_laptop.png)

# %% [markdown]
# ## Parameters
#
# Edit them here, or from a terminal: `trainbook run bert_pretraining -p data corpus.txt`. `None` means the
# preset's value, from the tables below.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a text file, gzipped or not; a folder, a pattern or a list of them; or a Hub id
validation_data = None  # the same; None uses the data's own split, or holds out whole documents
data_config = None  # the configuration of a Hub data set, such as 20231101.pt
text_column = None  # of a Hub data set or a table; None is text
encoding = None  # such as cp1251 or gbk; None finds it
separator = None  # of a table's columns, such as ";"; None finds it
header = None  # of a table: True, False or its row's number; None finds it
hold_out = None  # where validation is cut from if no document can be spared: throughout or end; None is throughout
line_by_line = False  # True makes each line an example; False fills examples from whole documents
model = None  # None starts from scratch; or a BERT's Hub id, its folder or an earlier run
vocab_size = None  # from scratch: the most word pieces to learn
architecture = None  # from scratch: changes to the BertConfig, such as {"num_hidden_layers": 4}
head_start = None  # from scratch: True starts from weights that learn sooner than BERT's random ones
objective = None  # mlm, mlm+nsp or mlm+sop
mlm_probability = 0.15  # the share of tokens to predict
whole_word_masking = False  # True picks all the pieces of a word together
phases = None  # a list of dicts of length, share, batch_size, learning_rate, schedule and warmup
batch_size = None  # examples per step over all the workers; overrides every phase's
learning_rate = None  # the peak rate; overrides every phase's
epochs = None  # passes over the text, of all phases together; auto is the preset's budget
max_steps = None  # of all phases together; replaces epochs, and 0 only scores the model
save_steps = None  # steps between checkpoints
dropout = None  # None keeps the model's rates; 0 turns all of it off
max_eval_examples = None  # a fixed sample of this many validation examples, or all
seed = 0  # decides the order of the examples, their pairs and masks, the new weights and dropout
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which quote your data
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}

# %% [markdown]
# Pretraining runs in *phases*: many steps on short examples, and then a few on long ones. Each bracket below is a
# phase, with its length in tokens and its share of the steps. `TINY` is a BERT small enough for a CPU.

# %%
# fmt: off
PHASE_KEYS = ("length", "share", "batch_size", "learning_rate", "schedule", "warmup")
PHASE_TABLE = {
    "sample":     [(32,  0.80, 64,  2e-3, "linear", 0.10), (256, 0.20, 8,   1e-3, "linear", 0.10)],
    "laptop":     [(32,  0.75, 128, 2e-3, "linear", 0.05), (512, 0.25, 8,   1e-3, "linear", 0.10)],
    "full":       [(128, 0.90, 256, 1e-4, "linear", 0.01), (512, 0.10, 256, 1e-4, "linear", 0.01)],
    "continuing": [(128, 0.90, 16,  5e-5, "linear", 0.10), (512, 0.10, 4,   5e-5, "linear", 0.10)],
}
PHASES = {name: [dict(zip(PHASE_KEYS, row, strict=True)) for row in rows] for name, rows in PHASE_TABLE.items()}
TINY = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 512,
        "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
# fmt: on

# %% [markdown]
# A preset is a column of the first table. If you set `model`, the second table's rows replace the first's.

# %%
# fmt: off
WIKITEXT, WIKIPEDIA = "Salesforce/wikitext", "wikimedia/wikipedia"
PRESETS: dict[str, tuple] = {
    #                     sample                laptop            full
    "data":              ("sample:python-docs", WIKITEXT,         WIKIPEDIA),
    "hold_out":          ("throughout",) * 3,
    "vocab_size":        (1000,                 8000,             30_522),
    "architecture":      (TINY,                 TINY,             {}),  # BertConfig's defaults are BERT-base
    "head_start":        (True,                 True,             False),
    "objective":         ("mlm+sop",            "mlm+sop",        "mlm+sop"),
    "phases":            (PHASES["sample"],     PHASES["laptop"], PHASES["full"]),
    "epochs":            ("auto",               "auto",           "auto"),
    "auto_steps":        (500,                  3500,             1_000_000),  # auto takes this many steps,
    "auto_epochs":       (40,                   40,               40),         # or fewer on a small corpus
    "max_eval_examples": (200,                  300,              2000),
    "save_steps":        (500,                  250,              10_000),
}
# A loaded model has much to forget, and is far larger than TINY: it gets fewer and gentler steps.
CONTINUING: dict[str, tuple] = {
    "phases":            (PHASES["continuing"], PHASES["continuing"], PHASES["full"]),
    "auto_steps":        (10,                   100,                  100_000),
    "auto_epochs":       (3,                    3,                    3),
    "max_eval_examples": (8,                    32,                   2000),
    "save_steps":        (500,                  20,                   10_000),
}
# fmt: on

# %% [markdown]
# ## Setting up
#
# The method is in the cells below. The `trainbook` package does the chores: it reads files, saves checkpoints and
# draws. On Colab, or wherever it is missing, first run `%pip install git+URL` with this repository's URL.

# %%
import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import cross_entropy
from transformers import BertForMaskedLM, BertForPreTraining, PreTrainedModel, logging, pipeline
from transformers.optimization import get_linear_schedule_with_warmup

from trainbook import plots, pretraining
from trainbook.batches import Batch, Batches, PhasedBatches, Row
from trainbook.packing import accept_packed, pack
from trainbook.pretrained import load_model, new_weights
from trainbook.pretraining import plots as pretraining_plots
from trainbook.progress import say
from trainbook.readers import read_corpus
from trainbook.run import Run
from trainbook.training import train

# %% [markdown]
# Starting a run fills in the preset and opens the folder that the results will go to. It also checks every
# parameter, so that a slip fails now and not an hour in.

# %%
table = PRESETS | CONTINUING if model else PRESETS
run = Run.from_notebook("bert_pretraining", globals(), table, checks=pretraining.PretrainingSettings)
settings = run.settings
config = pretraining.bert_config(settings)

# %% [markdown]
# ## The text
#
# Pretraining needs no labels, only text. Blank lines separate its documents. Validation gets whole documents,
# because a sentence is easy to guess once you have trained on its neighbours. The `sample` text is the
# language reference that comes with Python.

# %%
corpus = run.read(read_corpus)  # if `model` is an earlier run, no line that it trained on is held out

# %% [markdown]
# ## The vocabulary
#
# WordPiece starts from single characters and keeps joining frequent neighbours. Common words end up as one
# token, and rare ones as several, where `##` marks a piece that continues a word. This vocabulary is *cased*:
# BERT's usual lower-casing also strips accents, which would make one word of the Portuguese *avó*
# (grandmother), *avô* (grandfather) and *avo* (a fraction). A loaded model keeps its own tokenizer.

# %%
tokenizer = pretraining.pretraining_tokenizer(settings, config, corpus)
if settings.model is None:
    config.vocab_size = len(tokenizer)
say(f"{len(tokenizer):,} pieces, as in: {' '.join(tokenizer.tokenize('Pretraining needs no labels.'))}")

# %% [markdown]
# The corpus is tokenized once, to a file that every worker and every later run maps into memory. Each phase
# then cuts it into *windows* of as many whole sentences as fit its length. No text is dropped, and no window
# runs from one document into the next.

# %%
tokens = pretraining.tokenize_corpus(corpus, tokenizer)
windows_by_phase = [pretraining.cut_windows(tokens["train"], phase.length, settings) for phase in settings.phases]
held_out = pretraining.cut_windows(tokens["validation"], settings.longest, settings)

# %% [markdown]
# ## The first exercise: masked words
#
# Pick 15% of the tokens, and ask the model what they were. If every one became `[MASK]`, the model could
# ignore the other positions, and would be lost in fine-tuning, where there is no `[MASK]`. So 80% are
# hidden, 10% are replaced at random and 10% are kept: any token might be wrong, and all must be understood.

# %%
IGNORED = -100  # the label of what is not a target
all_ids = list(range(len(tokenizer)))
is_special = np.isin(all_ids, tokenizer.all_special_ids)
starts_word = ~np.char.startswith(tokenizer.convert_ids_to_tokens(all_ids), "##")
ordinary_ids, MASK = np.flatnonzero(~is_special), tokenizer.mask_token_id


def mask(ids: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    pick, fate, substitute = random.random((3, len(ids)))
    if settings.whole_word_masking:  # a word's pieces share one draw, or they would give each other away
        pick = pick[starts_word[ids].cumsum() - 1]
    picked = (pick < settings.mlm_probability) & ~is_special[ids]
    random_ids = ordinary_ids[(substitute * len(ordinary_ids)).astype(int)]
    disguised = np.where(fate < 0.8, MASK, np.where(fate < 0.9, random_ids, ids))
    return np.where(picked, disguised, ids), np.where(picked, ids, IGNORED)


some = tokens["train"].ids[:20_000].astype(int)
read, wanted = mask(some, np.random.default_rng(0))
is_target = wanted != IGNORED
hidden, kept = np.mean(read[is_target] == MASK), np.mean(read[is_target] == some[is_target])
print(
    f"Of {len(some):,} tokens, {is_target.mean():.0%} are targets: {hidden:.0%} of those hidden, {kept:.0%} kept."
)

# %% [markdown]
# ## The second exercise: pairs
#
# Many tasks relate two texts, so BERT also judges pairs. Cut a window in two, and half of the time spoil it.
# *Next-sentence prediction* (NSP) swaps in text from another document, which the change of topic gives away.
# *Sentence-order prediction* (SOP) swaps the two halves: the topic is the same, so the model must follow the
# argument.


# %%
def pair(
    window: pretraining.Window, random: np.random.Generator, windows: pretraining.Windows
) -> tuple[list[np.ndarray], int]:
    if settings.objective == "mlm" or len(window.cuts) == 0:
        return [window.ids], IGNORED
    cut = window.cuts[random.integers(len(window.cuts))]
    first, second = window.ids[:cut], window.ids[cut:]
    if random.random() < 0.5:
        return [first, second], 0
    if settings.objective == "mlm+sop":
        return [second, first], 1
    return [first, windows.from_another_document(window, cut, random)], 1


# %% [markdown]
# An example is `[CLS] first [SEP] second [SEP]`, where token types tell the halves apart. `random` belongs to
# one window in one epoch. So each epoch has new pairs and masks, and any number of workers draws the same ones.
# Below, each target is shown as what the model reads, an arrow, and what it should answer.

# %%
CLS, SEP = tokenizer.cls_token_id, tokenizer.sep_token_id


def make_example(window: pretraining.Window, random: np.random.Generator, windows: pretraining.Windows) -> Row:
    halves, pair_label = pair(window, random, windows)
    ids = np.concatenate([[CLS], *(part for half in halves for part in (half, [SEP]))])
    input_ids, labels = mask(ids, random)
    types = np.arange(len(ids)) >= len(halves[0]) + 2
    return {"input_ids": input_ids, "token_type_ids": types, "labels": labels, "pair_label": pair_label}


first_windows = windows_by_phase[0]
shown = list(pretraining.FixedExamples(first_windows, partial(make_example, windows=first_windows), limit=6))
pretraining_plots.masked_examples(shown, tokenizer)

# %% [markdown]
# ## Batches without waste
#
# The usual batch wastes arithmetic twice. It pads short examples, and it scores the whole vocabulary at
# every position, although the loss reads 15% of them. Here the examples lie end to end in one row, and
# `predict_at` lists the only places that need an answer.


# %%
def collate(examples: list[Row]) -> Batch:
    types, labels = (np.concatenate([each[name] for each in examples]) for name in ("token_type_ids", "labels"))
    (targets,) = np.nonzero(labels != IGNORED)
    batch = pack([each["input_ids"] for each in examples]) | {
        "token_type_ids": torch.tensor(types, dtype=torch.long)[None],
        "predict_at": torch.tensor(targets),
        "labels": torch.tensor(labels[targets]),
    }
    if settings.has_pairs:
        batch["pair_labels"] = torch.tensor([each["pair_label"] for each in examples])
    return batch


print({name: tuple(value.shape) if torch.is_tensor(value) else value for name, value in collate(shown).items()})

# %% [markdown]
# ## A baseline
#
# The loss is in *nats*: the mean of ln(1/*p*), where *p* is the probability given to the right token. One nat
# less makes the right token 2.7 times as likely. The *unigram* model ignores all context and answers with each
# token's frequency, so what BERT gains on it is what it has learned from context. Validation masks are fixed,
# and the same for both.

# %%
counts = tokens["train"].counts * ~is_special
smoothed = counts + np.mean(counts > 0)  # an unseen token must not be impossible
log_unigram = np.log(smoothed / smoothed.sum())

validation = pretraining.FixedExamples(
    held_out, partial(make_example, windows=held_out), settings.max_eval_examples
)
unigram = pretraining.score_unigram(log_unigram, validation, collate)
say(f"Validating on {len(unigram.targets):,} targets in {len(validation):,} of {len(held_out):,} examples.")
say(f"Loss of a blind guess: {math.log(len(tokenizer)):.2f}. Of unigrams: {unigram.metrics['mlm_loss']:.2f}.")

# %% [markdown]
# ## The model
#
# A new BERT soon learns the frequencies, and then stalls at the unigram loss: its positions are random, so
# attention cannot yet find a word's neighbours. A long run gets past that, and a short one needs a head start.
#
# - The output bias starts at the frequencies.
# - Positions are sine waves, so that near ones look alike, and attention starts out seeking what looks alike.
# - The positions stay fixed. What the model learns about neighbours at position 5 then serves at 500 too.
#
# These are only values of weights: the architecture is stock.


# %%
@torch.no_grad()
def give_a_head_start(bert: Any) -> None:
    bert.cls.predictions.bias.copy_(torch.tensor(log_unigram))
    positions = bert.bert.embeddings.position_embeddings.weight.requires_grad_(False)
    (count, width), heads = positions.shape, config.num_attention_heads
    head, column = np.divmod(np.arange(width), width // heads)
    slowness = 100 ** ((column // 2 * heads + head) * 2 / width)  # every head gets fast waves and slow ones
    angles = np.arange(count)[:, None] / slowness
    positions.copy_(0.1 * torch.tensor(np.where(column % 2, np.cos(angles), np.sin(angles))))
    for layer in bert.bert.encoder.layer:
        layer.attention.self.query.weight += torch.eye(width)
        layer.attention.self.key.weight += torch.eye(width)


# %% [markdown]
# The position table has at least 512 rows from the start. Sized to the first phase, it could not hold the
# second. `accept_packed` keeps attention within each example, and teaches the model `predict_at`.

# %%
Bert: Any = BertForPreTraining if settings.has_pairs else BertForMaskedLM


def build_model() -> PreTrainedModel:
    bert = Bert(config) if settings.model is None else load_model(Bert, settings.model, config)
    if settings.model is None and settings.head_start:
        give_a_head_start(bert)
    accept_packed(bert)
    return bert


say("{num_hidden_layers} layers of {hidden_size}, {max_position_embeddings} positions.".format(**vars(config)))
if settings.model is not None:
    say(f"Weights that are new, and random: {', '.join(new_weights(Bert, settings.model, config)) or 'none'}.")

# %% [markdown]
# ## The loss
#
# Each exercise has a cross-entropy. The function returns their **sums**, each under the name of its labels.
# `train` divides each by its own count of targets in the whole batch, and adds them up. That is the stock
# model's loss, however the batch is shared among workers.


# %%
def predict(bert: PreTrainedModel, batch: Batch) -> tuple[torch.Tensor, torch.Tensor | None]:
    output = bert(**{name: value for name, value in batch.items() if not name.endswith("labels")})
    return output[0], output.get("seq_relationship_logits")


def summed_loss(bert: PreTrainedModel, batch: Batch) -> dict[str, torch.Tensor]:
    word_logits, pair_logits = predict(bert, batch)
    sums = {"labels": cross_entropy(word_logits, batch["labels"], reduction="sum")}
    if pair_logits is not None:
        sums["pair_labels"] = cross_entropy(pair_logits, batch["pair_labels"], reduction="sum")
    return sums


# These are saved with the run, so that trainbook evaluate masks and pairs new text as you do here.
run.record_task(pretraining.MaskedWordPredictor, make_example=make_example, collate=collate, predict=predict)

# %% [markdown]
# ## The phases
#
# Attention costs the square of the length, and most of language can be learned from short texts. So most steps
# are short, and a last phase on long ones teaches the model the positions that those never reached.

# %%
batches_by_phase = [
    Batches(
        windows, collate, phase.batch_size, (settings.seed, number), prepare=partial(make_example, windows=windows)
    )
    for number, (phase, windows) in enumerate(zip(settings.phases, windows_by_phase, strict=True), start=1)
]
steps_by_phase = pretraining.plan_steps(settings, batches_by_phase)
steps = sum(steps_by_phase)
batches = PhasedBatches(batches_by_phase, steps_by_phase, validate_every=max(steps // 10, 100))

plan = pd.DataFrame([phase.model_dump(exclude={"share"}) for phase in settings.phases]).astype(str)
plan["steps"], plan["examples"] = steps_by_phase, list(map(len, windows_by_phase))
plan["mean tokens"] = len(tokens["train"].ids) // plan["examples"]
plan["epochs"] = plan["steps"] / [each.steps_per_epoch for each in batches_by_phase]
plots.table(plan.rename(index=lambda index: f"phase {index + 1}"))

# %% [markdown]
# ### The zero-rate trap
#
# Phase 2 should keep the optimizer, whose running averages took thousands of steps to gather. The obvious way
# is to restore phase 1's checkpoint. But that restores the schedule too, and the schedule has ended:

# %%
first, second = (torch.optim.AdamW([torch.zeros(1)], lr=1e-4) for _ in range(2))
first_schedule, second_schedule = (get_linear_schedule_with_warmup(each, 1, 100) for each in (first, second))
for _ in range(100):
    first.step()
    first_schedule.step()
second.load_state_dict(first.state_dict())
second_schedule.load_state_dict(first_schedule.state_dict())
print("Phase 2 would train at a rate of", second.param_groups[0]["lr"])

# %% [markdown]
# Nothing fails, and the loss looks plausible: the weights just never move. The cure is to have no state to
# restore. Here one optimizer lasts for the whole run, and the rate is a function of the step, in which each
# phase warms up and decays afresh.


# %%
def rate_at(step: int) -> float:
    number, own_step = batches.locate(step)
    phase, own_steps = settings.phases[number], steps_by_phase[number]
    warmup = math.ceil(phase.warmup * own_steps)
    if own_step < warmup:
        return phase.learning_rate * (own_step + 1) / warmup
    done = (own_step - warmup) / (own_steps - warmup)
    decay = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1}
    return phase.learning_rate * decay[phase.schedule]


# %% [markdown]
# ## Training
#
# Validation always uses the longest length, so that its scores compare across the phases, and the weights with
# the lowest loss are the ones you get back.

# %%
scoring_batch_size = min(phase.batch_size for phase in settings.phases if phase.length == settings.longest)
score = partial(
    pretraining.score_model, predict=predict, examples=validation, collate=collate, batch_size=scoring_batch_size
)


def validate(bert: PreTrainedModel) -> dict[str, float]:
    scores = score(bert)
    return scores.metrics | scores.by_position


schedule = {"weight_decay": 0.01, "adam_epsilon": 1e-6}

# %% [markdown]
# You can interrupt the next cell: it saves a checkpoint, and running it again carries on from there.

# %%
bert = train(
    run, build_model, batches, summed_loss,
    steps=steps, validate=validate, lower_is_better=True, schedule=schedule, rate_at=rate_at,
)  # fmt: skip

# %% [markdown]
# The rate rises again in phase 2, the shaded part. Validation may look poor until then, since it reads long
# examples and the model has seen only short ones.

# %%
pretraining_plots.phase_curves(run.log(), unigram.metrics["mlm_loss"])
pretraining.describe_unread_text(batches, corpus.rows["train"], run.seconds_per_step)

# %% [markdown]
# ## What phase 2 was for
#
# Before it, the model is worst at positions that it has never seen. After it, the line should be level.

# %%
pretraining_plots.loss_by_position(run.log(), [phase.length for phase in settings.phases], unigram)

# %% [markdown]
# ## The score
#
# `mlm_loss_low` to `mlm_loss_high` is a 95% interval. `masked_accuracy` is the share of targets guessed
# outright, of which the kept tenth is easy. Losses compare only under one tokenizer, since smaller pieces are
# easier to guess; and the real test of pretraining is how well the model fine-tunes.

# %%
final = score(bert)
scores = {"pretrained": final.metrics, "unigram": unigram.metrics}
other_baselines = {}
if settings.model is not None:
    torch.manual_seed(settings.seed)
    scores["as loaded"] = other_baselines["as_loaded"] = score(build_model().to(run.device)).metrics
plots.table(pd.DataFrame(scores).T)

# %% [markdown]
# These answers surprised the model most. Expect names and rare words. On your own text, this is also where
# broken encodings and leftover markup show up.

# %%
pretraining_plots.worst_mistakes(final, tokenizer)

# %% [markdown]
# ## Save it, reload it, use it
#
# The saved model is an ordinary BERT with its tokenizer. Whoever loads it needs no trainbook.

# %%
run.finish(
    bert,
    tokenizer,
    metrics=final.metrics,
    baseline=unigram.metrics,
    other_baselines=other_baselines,
    steps_by_phase=steps_by_phase,
)

# %% [markdown]
# Load it back, and have it fill in blanks. `sample`'s model has read too little to guess more than common words.

# %%
easy = final.targets.nsmallest(200, "loss").iloc[-1]
sentences = [
    "If no exception is raised, the function returns the [MASK] of the expression.",
    f"{tokenizer.decode(easy.before)} [MASK] {tokenizer.decode(easy.after)}",  # in your corpus's language
]
if run.is_main:  # with several workers, only the first has written the model
    logging.set_verbosity_error()  # or it lists the pair head, which filling in blanks does not need
    fill = pipeline("fill-mask", model=run.model_dir, device="cpu", top_k=5)
    for sentence in sentences:
        guesses = fill(sentence.replace("[MASK]", tokenizer.mask_token))
        print(sentence, "\n   ", ", ".join(f"{each['token_str']} {each['score']:.0%}" for each in guesses))

# %% [markdown]
# ## Make it yours
#
# **Your own text**, from scratch, and then fine-tuned:
#
# ```
# trainbook run bert_pretraining -p data corpus.txt.gz -p output_dir runs/mine
# trainbook evaluate runs/mine other-text.txt
# trainbook run bert_yelp -p model runs/mine/model -p data reviews.csv
# ```
#
# **Continue an existing BERT**, which beats starting afresh unless you have gigabytes of text and GPUs for days:
#
# ```
# trainbook run bert_pretraining -f configs/continue_pretraining.yaml -p data train.txt --workers 8
# ```
#
# **Things to try**, on the `laptop` preset:
#
# 1. Set `head_start` to `False`. How long does the loss stay near the unigram's?
# 2. Set `objective` to `mlm+nsp`, and compare `pair_accuracy`. Which exercise is the easier one?
# 3. Set `whole_word_masking`. The loss rises: is the model worse, or the exercise harder?
