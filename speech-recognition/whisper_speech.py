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
# # Fine-tune Whisper on your own recordings
#
# **What you will build.** A model that writes down what people say, and that knows your language, your voices and
# your jargon better than the stock one does. Whisper usually needs a GPU to train, largely because it adds
# silence to make every clip 30 seconds long. You will shorten that length, its *window*, and train it on a CPU.
#
# **What you should know first.** Python. It helps to have met tokens and attention in
# [word_lm](../language-modeling/word_lm.ipynb). The [glossary](../docs/glossary.md) collects the terms.
#
# **What it costs.** About a minute, and one download of 160 MB. In the table, the *word error rate* is the number
# of mistakes for each word that was said, so lower is better. The *baseline* is the model before training.
#
# | preset | trains | on a CPU | word error rate (95% interval) | baseline |
# |:--|:--|:--|:--|:--|
# | `sample`, default | Whisper tiny on 64 synthetic clips | 35 s, 1.6 GB | 0.00 (0.00 to 0.03) | 0.60 |
# | `laptop` | Whisper base on your data, such as Czech | 10 min, 3.4 GB | **0.42** (0.37 to 0.47) | 0.65 |
# | `full` | Whisper small | needs a GPU | not measured here | |
#
# The times are from a CPU with bf16, a fast 16-bit number format. Older ones take longer.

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
# here, or from a terminal: `trainbook run whisper_speech -p data my_clips`. `None` means the preset's value.

# %% tags=["parameters"]
preset = None  # sample, laptop or full; None is sample, or laptop once data is given
data = None  # a folder of clips with their transcripts, or a Hugging Face Hub id
model = None  # a Whisper model: its name on the Hub, a folder, or a finished run
language = None  # such as cs or Czech; None detects it from the clips
output_dir = None  # None is a new folder under runs/; an unfinished run's folder resumes it

# A first reading can skip the rest.
# What the model hears
window = None  # seconds of audio at once, up to the stock 30; None fits nearly all the training clips
join_clips = True  # fill the rest of a training clip's window with other clips
spec_augment = True  # hide parts of each training clip's spectrogram
# Training
seed = 0  # decides the splits, the order of the clips and how they are joined and masked
batch_size = None  # windows per step, over all the workers together
learning_rate = None  # the peak of the schedule
epochs = None  # passes over the training clips, or auto to fit the preset's budget of audio
max_steps = None  # updates of the model, in place of epochs; 0 scores the model without training it
dropout = None  # the share of activations that are zeroed in training; None is the model's own
max_train_examples = None  # a seeded subset of this many training clips, or all
max_eval_examples = None  # a seeded subset of this many validation clips, and of test clips, or all
# Reading the data: the notebook asks for one of these if it needs it
audio_column = None  # the column that names or holds each clip; None finds it
text_column = None  # the column of transcripts; None finds it
speaker_column = None  # the column that says who speaks, to keep speakers apart; None finds it
data_config = None  # the configuration of a Hub data set, or a workbook's sheet
encoding = None  # of the transcripts, such as cp1250; None detects it
separator = None  # between a table's columns; None detects it
header = None  # True, False or the number of the header's row; None detects it
max_skipped_share = None  # stop if more of the clips than this are unusable; None is 0.05
# Speed and memory
seconds_at_once = None  # a batch with more audio than this is taken in parts. Lower it to save memory
training_args = None  # a dict for transformers.TrainingArguments, such as {"bf16": False}
# Saving and sharing
save_steps = None  # steps between checkpoints
publish = None  # a URL to copy the finished model, results and report to, such as s3://bucket/name
publish_outputs = False  # True also publishes the predictions and the report's outputs, which play your clips

# %% [markdown]
# A *preset* is a set of values that go well together.

# %% tags=["hide-input"]
# The presets: one column each for sample, laptop and full.
BANKING = "PolyAI/minds14"  # telephone calls to a bank, in 14 languages and dialects
# fmt: off
PRESETS: dict[str, tuple[object, ...]] = {
    #                      sample                 laptop                 full
    "data":               ("sample:nursery",      BANKING,               BANKING),
    "model":              ("openai/whisper-tiny", "openai/whisper-base", "openai/whisper-small"),
    "batch_size":         (8,                     8,                     32),
    "learning_rate":      (1e-4,                  5e-5,                  3e-5),
    "epochs":             (2,                     "auto",                "auto"),
    "auto_hours":         (0.2,                   6.0,                   1000.0),  # the budget of auto
    "seconds_at_once":    (80,                    80,                    480),
    "max_train_examples": ("all",                 5000,                  "all"),
    "max_eval_examples":  ("all",                 200,                   2000),
    "save_steps":         (100,                   100,                   500),
}
# fmt: on
if data in (None, BANKING):
    PRESETS["data_config"] = (None, "en-US", "en-US")

# %% [markdown]
# ## The data
#
# We start a run, which checks the parameters and opens a folder for the results, and read the data. Each example
# is a *clip* of a few seconds with its *transcript*, the words that are said in it. The model learns from the
# *training* clips. The *validation* clips choose which version of it to keep, and the *test* clips give the
# final score.
#
# The `sample` data is a list of jobs at a plant nursery. It is **model-written**, and a speech synthesizer reads
# it aloud. The robotic voices and the names of the plants stand in for your own accents and jargon.

# %% tags=["hide-input"]
# Import the libraries, check the parameters and start the run.
import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from trainbook import plots, speech
from trainbook.progress import say
from trainbook.run import Run
from trainbook.settings import between
from trainbook.speech import plots as speech_plots

ALLOWED = {"language": str, "window": between(1, 30), "join_clips": bool, "spec_augment": bool, "text_column": str}
run = Run.from_notebook("whisper_speech", globals(), PRESETS, ALLOWED)
settings = run.settings

# %%
recordings = run.read(speech.read_recordings)
train_clips, validation_clips, test_clips = recordings.splits.values()
speech_plots.listen(train_clips.select(range(len(train_clips))[:3]))

# %% [markdown]
# ## From sound to a picture
#
# A microphone measures the pressure of the air many times a second. Each measurement is a *sample*, and the list
# of them is a *waveform*. Whisper expects a *sampling rate* of 16,000 a second, in one channel (mono). It cannot
# tell if you give it another rate: it just hears a voice that is too slow or too fast. So `read_recordings` has
# converted, or *resampled*, every file.

# %%
RATE = 16_000
by_length = train_clips.seconds.argsort()
clip = train_clips[int(by_length[len(by_length) // 2])]  # one of middling length
audio = clip["audio"]  # (samples,)
print(clip["text"])
speech_plots.waveform(audio)

# %% [markdown]
# Speech sounds differ in their *frequencies*, or how fast the pressure swings, and those are hard to see in a
# waveform. So we cut it into *frames* of 25 milliseconds, one every 10 milliseconds, and the *Fourier transform*
# measures how much of each frequency a frame holds. The result is a *spectrogram*.
#
# Two more steps follow the ear, which tells low pitches apart better than high ones, and hears loudness in ratios.
# We pool the frequencies into *mel bands*, which are narrow at the bottom and wide at the top, and we take the
# logarithm. That gives the *log-mel spectrogram*. The numbers travel in *tensors*, PyTorch's arrays, whose shapes
# are in our comments.

# %%
from trainbook.pretrained import load_speech_processor

processor = load_speech_processor(settings.model)
stock_extractor, tokenizer = processor.feature_extractor, processor.tokenizer

FRAME, HOP = 400, 160  # in samples: a frame of 25 ms starts every 10 ms
taper = torch.hann_window(FRAME)  # fades each frame in and out; PyTorch calls this a window too
spectrum = torch.stft(torch.tensor(audio), FRAME, HOP, window=taper, return_complex=True)
power = spectrum.abs() ** 2  # (201 frequencies, frames)
mel_filters = torch.tensor(stock_extractor.mel_filters).float()  # (201 frequencies, mel bands)
mel_power = mel_filters.T @ power  # (mel bands, frames)
log_mel = mel_power.clamp(min=1e-10).log10()
log_mel = log_mel.clamp(min=log_mel.max() - 8)  # anything far fainter than the loudest sound counts as silence
log_mel = (log_mel + 4) / 4  # to lie between about -1 and 1

# %% [markdown]
# Whisper's *feature extractor* does the same, but first it *pads* the clip, by adding silence to its end.

# %%
stock_features = stock_extractor(audio, sampling_rate=RATE, return_tensors="pt").input_features  # (1, mel, frames)
shared = min(log_mel.shape[1], stock_features.shape[2]) - 3  # the last frames overlap the padding
print("Ours agrees:", torch.allclose(log_mel[:, :shared], stock_features[0, :, :shared], atol=1e-3))
speech_plots.spectrograms({"The clip's log-mel spectrogram": log_mel, "As Whisper gets it": stock_features[0]})

# %% [markdown]
# Brighter is louder. The stacks of stripes are vowels, and the clouds near the top are hisses such as "s". Notice
# how much of the second picture is padding. We will come back to that.
#
# ## An encoder that listens, and a decoder that writes
#
# Whisper has two halves. The *encoder* reads the whole spectrogram, and gives a vector for each 20 milliseconds,
# called a *position*. The *decoder* is a language model: it predicts the transcript one *token* at a time, where a
# token is a word or a piece of one. For each token it looks at the tokens so far, and at the encoder's vectors
# through *cross-attention*, which picks out the moments that matter for this token.
#
# ![The encoder hears a spectrogram, and the decoder predicts each next token](figures/whisper_speech_model.svg)
#
# We load a *pretrained* Whisper. Its *weights*, the numbers that training adjusts, have already been trained on
# 680,000 hours of speech. Training it further on our own clips is *fine-tuning*.

# %%
from functools import cache
from typing import Any

from transformers import WhisperForConditionalGeneration as Whisper

from trainbook.pretrained import load_config, load_model


def load_pretrained() -> Whisper:
    whisper: Any = load_model(Whisper, settings.model, load_config(settings.model, settings.dropout))
    return whisper


@cache  # loads it once, for the worked examples and the baseline
def untuned() -> Whisper:
    whisper: Any = load_pretrained()
    return whisper.to(run.device).eval().requires_grad_(False)  # to predict, not to learn


encoded = untuned().model.encoder(stock_features.to(run.device))
print("Into the encoder go (clips, mel bands, frames):", tuple(stock_features.shape))
print("Out come (clips, positions, numbers in a vector):", tuple(encoded.last_hidden_state.shape))

# %% [markdown]
# ### The language and the task
#
# One Whisper model can transcribe 99 languages, translate them into English, and mark times. A few special tokens
# at the start of the text, called the *prompt*, tell the decoder which to do.
#
# The first token after the start is the language, so predicting it is how Whisper *detects* a language. On one
# short clip that often goes wrong. Unless you have set `language`, we join the clips into stretches of
# about 15 seconds, and let those vote.

# %%
language_code = speech.choose_language(settings.language, untuned(), stock_extractor, train_clips)
prompt = ["<|startoftranscript|>", f"<|{language_code}|>", "<|transcribe|>", "<|notimestamps|>"]
if not getattr(untuned().generation_config, "is_multilingual", True):  # an English-only model has no such choices
    prompt = ["<|startoftranscript|>", "<|notimestamps|>"]
prompt_ids = tokenizer.convert_tokens_to_ids(prompt)
print(*prompt)

# %% [markdown]
# ## The loss: teacher forcing
#
# When Whisper transcribes, it feeds each token that it writes back in, to get the next. In training we feed it the
# *right* tokens instead, whatever it would have written. This is *teacher forcing*. One mistake then cannot spoil
# the rest of the sentence, and all the tokens can be predicted in one pass.
#
# So the decoder's input is the whole text but for its last token. The *labels*, which it should predict, are the
# same text moved along by one. We give the prompt ourselves, so its labels are -100, which means "do not score".


# %%
def to_tokens(text: str) -> tuple[Tensor, Tensor]:
    """The decoder's input and its labels, each of shape (tokens,)."""
    text_ids = tokenizer.encode(" " + text, add_special_tokens=False)  # Whisper puts a space before every word
    tokens = torch.tensor([*prompt_ids, *text_ids, tokenizer.eos_token_id])  # the last means "end of text"
    labels = tokens[1:].clone()
    labels[: len(prompt_ids) - 1] = -100
    return tokens[:-1], labels


# %% [markdown]
# At each place the decoder gives every token a raw score, called a *logit*. The *loss*, which training makes
# smaller, is *cross-entropy*: minus the logarithm of the probability that the right token gets from those scores.
# A probability of 1 costs 0, and one of 0.01 costs 4.6.

# %%
from torch.nn.functional import cross_entropy

decoder_input, labels = to_tokens(clip["text"])
decoder_input, labels = decoder_input[:20], labels[:20]  # the first 20 places are enough here
output = untuned()(encoder_outputs=encoded, decoder_input_ids=decoder_input[None].to(run.device))
logits = output.logits[0].cpu()  # (tokens, vocabulary)
losses = cross_entropy(logits, labels, reduction="none")  # (tokens,)

places = {
    "the decoder reads": [tokenizer.decode(token) for token in decoder_input],
    "it should predict": [tokenizer.decode(token) if token >= 0 else "(ignored)" for token in labels],
    "it predicts": [tokenizer.decode(token) for token in logits.argmax(dim=-1)],
    "loss": losses.tolist(),
}
plots.table(pd.DataFrame(places))

# %% [markdown]
# Read the table a row at a time. The loss is high where the model mishears a word or has never met it. Even after
# a wrong guess, the next row reads the right token.
#
# ## The score: word error rate
#
# To score a transcript, we line its words up with the right ones, in the way that needs the fewest corrections.
# That is an *alignment*. A wrong word is a *substitution*, a missing one a *deletion*, and an extra one an
# *insertion*. In this made-up example, the job is to *repot* some plants called heucheras.

# %%
said, heard = "Repot the heucheras in bay four.", "Report the heucheras bay four too"
speech_plots.alignment(speech.align(said, heard))
plots.table(speech.count_errors([said], [heard]))

# %% [markdown]
# The *word error rate* is the number of errors over the number of words that were said: here 3 of 6, or 0.5. Lower
# is better, and insertions can take it above 1. The *character error rate* counts letters and spaces in the same
# way, so it gives credit for a near miss such as "report".
#
# Both ignore capitals and punctuation. They do count accents, and the vowel signs of scripts such as Hindi's.
# They also count "4" as an error for "four", so part of what fine-tuning gains is your way of writing things.
#
# ## A shorter window
#
# The encoder always takes in the same length of audio, its *window*, and the stock one is 30 seconds. It works as
# hard on padding as on speech. Most clips are far shorter, so we choose a window that just holds 97% of ours.

# %%
settings = run.settle(
    language=language_code,
    window=settings.window or speech.choose_window(train_clips, validation_clips),
)
speech_plots.lengths(train_clips.seconds, settings.window)

# %% [markdown]
# Why can the window shrink? Each layer of the encoder applies the same weights at every position, however many
# there are. Only one thing has a fixed length: a table of *position embeddings*, with a vector for each position
# that tells the layers where in the clip they are. If we keep just its first rows, we have a Whisper for shorter
# clips.

# %%
from transformers.models.whisper.modeling_whisper import sinusoids


def set_window(whisper: Whisper, seconds: int) -> None:
    encoder = whisper.model.encoder
    positions = 50 * seconds  # one for each 20 ms
    table = encoder.embed_positions.weight  # (1500 positions, width) in a stock model
    if len(table) < positions:  # an earlier run has cut it, but it is only sine waves, and can be made again
        table = sinusoids(positions, table.shape[1])
    encoder.embed_positions = nn.Embedding.from_pretrained(table[:positions].clone())
    whisper.config.max_source_positions = positions  # so that the saved model loads with this shorter table


extractor = speech.extractor_for(stock_extractor, settings.window)  # pads to our window, and not to 30 seconds
say(f"The encoder will compute {50 * settings.window:,} positions for each clip, in place of the stock 1,500.")

# %% [markdown]
# The speed has two costs.
#
# 1. **The model has to get used to it.** Whisper has only ever seen 30 seconds. Cut short and not trained, it
#    often repeats itself. Fine-tuning makes that rare. We tried `whisper-tiny` on Czech. After equally many
#    steps, its word error rate was 0.66 at 8 seconds, and 0.66 at 30 seconds too. After about equal training
#    time, the short window was at 0.58. Our test clips are too few to rule out a small loss of accuracy.
# 2. **Longer clips do not fit.** We must not cut one short, since its transcript would then have words that the
#    model cannot hear, and it would learn to invent them. So we leave those out of training and validation. Test
#    clips all count: a long one is cut at its pauses, and the pieces are transcribed one by one.

# %%
most_tokens = untuned().config.max_target_positions - len(prompt_ids) - 1  # the decoder has a limit too
clips_to_learn = speech.clips_that_fit(train_clips, "train", settings.window, tokenizer, most_tokens)
clips_to_validate = speech.clips_that_fit(validation_clips, "validation", settings.window, tokenizer, most_tokens)
run.record_task(speech.Transcriber)  # so that trainbook evaluate and trainbook predict work on this run

# %% [markdown]
# ## The baseline: Whisper as it comes
#
# A *baseline* is the score to beat. Ours is the untuned model, at its stock window, and told the language. It
# writes by *greedy decoding*, taking the most probable token each time. A *generation config* holds such settings.

# %%
from transformers import GenerationConfig


def decoding_for(seconds: float) -> GenerationConfig:
    """Greedy, in our language, and with room for as many tokens as this much audio can hold."""
    return speech.generation_config(settings.model, settings.language, tokenizer, clips_to_learn, seconds)


untuned().generation_config = decoding_for(test_clips.seconds.max())
before = speech.count_errors(test_clips.texts, speech.transcribe(untuned(), processor, test_clips))
say(f"Untuned, the word error rate is {speech.error_rates(before)['word_error_rate']:.3f}.")
plots.table(before[["text", "heard", "word_errors"]].head(4))

# %% [markdown]
# ## Augmentation: more from the same clips
#
# A model soon learns a few hundred clips by heart, and then gets no better on new ones. That is *overfitting*.
# *Augmentation* fights it, by changing each clip a little every time that it is used. We do two things.
#
# First, we fill what is left of the window with other clips, picked at random, and join the transcripts too. The
# encoder computes the whole window anyway, so this practice is nearly free. It also teaches the model to go on
# after a pause, which it needs for long recordings.

# %%
from trainbook.batches import Batch, Batches, Row

clip_seconds = clips_to_learn.seconds


def with_other_clips(clip: Row, random: np.random.Generator) -> Row:
    audio, text = clip["audio"], clip["text"]
    for index in random.integers(len(clips_to_learn), size=settings.window // 2):  # a few tries
        pause = np.zeros(int(random.uniform(0.1, 0.5) * RATE), np.float32)
        seconds_left = settings.window - (len(audio) + len(pause)) / RATE
        if clip_seconds[index] < seconds_left:
            other = clips_to_learn[index]
            if len(tokenizer.tokenize(f" {text} {other['text']}")) <= most_tokens:
                audio, text = np.concatenate([audio, pause, other["audio"]]), f"{text} {other['text']}"
    return {"audio": audio, "text": text}


# %% [markdown]
# Second, *SpecAugment* blanks out a few strips of the spectrogram: some mel bands, and some moments. The model
# then cannot rely on any one of them, and learns to use the rest.


# %%
def with_masks(features: Tensor, frames: int, random: np.random.Generator) -> Tensor:
    """`features` is (mel bands, frames). Only its first `frames` hold sound."""
    masked = features.clone()
    for _ in range(2):
        lowest, height = random.integers(len(features)), random.integers(11)  # up to 10 bands
        masked[lowest : lowest + height, :frames] = 0
    for _ in range(frames // 200):  # one for each two seconds
        start, length = random.integers(frames), random.integers(11)  # up to a tenth of a second
        masked[:, start : start + length] = 0
    return masked


# %% [markdown]
# Each clip gets its own generator of random numbers for each pass over the data. So a run that is resumed, or
# shared among several GPUs, draws just the same joins and masks. Validation and test clips are never augmented.


# %%
def to_example(clip: Row) -> Row:
    features = extractor(clip["audio"], sampling_rate=RATE, return_tensors="pt").input_features[0]
    decoder_input, labels = to_tokens(clip["text"])
    return {"features": features, "decoder_input": decoder_input, "labels": labels}


def to_augmented_example(clip: Row, random: np.random.Generator) -> Row:
    if settings.join_clips:
        clip = with_other_clips(clip, random)
    example = to_example(clip)
    if settings.spec_augment:
        example["features"] = with_masks(example["features"], len(clip["audio"]) // HOP, random)
    return example


shortest = clips_to_learn[int(clip_seconds.argmin())]
plain, augmented = to_example(shortest), to_augmented_example(shortest, np.random.default_rng(1))
speech_plots.spectrograms(
    {"The shortest clip, in our window": plain["features"], "Augmented": augmented["features"]}
)

# %% [markdown]
# ## Training
#
# Training takes several examples at once, as a *batch*. The spectrograms are all the same size already. The texts
# are not, so we pad them too, and give that padding the label -100.

# %%
from torch.nn.utils.rnn import pad_sequence


def collate(examples: list[Row]) -> Batch:
    decoder_inputs = [example["decoder_input"] for example in examples]
    labels = [example["labels"] for example in examples]
    return {
        "input_features": torch.stack([example["features"] for example in examples]),  # (clips, mel, frames)
        "decoder_input_ids": pad_sequence(decoder_inputs, batch_first=True),  # (clips, longest)
        "labels": pad_sequence(labels, batch_first=True, padding_value=-100),  # (clips, longest)
    }


def logits_of(whisper: nn.Module, batch: Batch) -> Tensor:
    inputs = {"input_features": batch["input_features"], "decoder_input_ids": batch["decoder_input_ids"]}
    return whisper(**inputs, use_cache=False).logits  # (clips, longest, vocabulary)


# %% [markdown]
# The loss of a batch is the sum of its tokens' losses. We could call `cross_entropy` on those logits, as we did
# for one clip. But each place has some 52,000 of them, and many places are padding. `token_losses` gives the same
# numbers, and computes logits only where there is a label.


# %%
def summed_loss(whisper: nn.Module, batch: Batch) -> Tensor:
    return speech.token_losses(whisper, batch).sum()


# %% [markdown]
# The model to train is the pretrained one with our window. We *freeze* its *token embeddings*, which means that
# they stay as they are. That table has a vector for each of some 52,000 tokens, and it also gives the logits.
# Training it would cost time, and would push down the score of every word that our transcripts lack.


# %%
def build_model() -> Whisper:
    whisper = load_pretrained()
    set_window(whisper, settings.window)
    whisper.model.decoder.embed_tokens.requires_grad_(False)
    if run.device.type == "cpu" and run.precision == "bf16":
        whisper.set_attn_implementation("eager")  # the same attention, computed in the way that is quicker there
    return whisper


# %% [markdown]
# An *epoch* is one pass over the clips. After each, we measure the *token error rate* on the validation clips: how
# often the most probable token is wrong, under teacher forcing. That takes one call of the model, where writing a
# transcript takes one for each token. We keep the weights that did best.

# %%
from trainbook.inference import map_batches


def wrong_and_all_tokens(whisper: nn.Module, batch: Batch) -> tuple[int, int]:
    is_scored = batch["labels"] != -100  # (clips, longest)
    is_wrong = logits_of(whisper, batch).argmax(dim=-1) != batch["labels"]  # (clips, longest)
    return int(is_wrong[is_scored].sum()), int(is_scored.sum())


def collate_plain(clips: list[Row]) -> Batch:
    return collate([to_example(clip) for clip in clips])


def validate(whisper: nn.Module) -> dict[str, float]:
    by_batch = map_batches(whisper, clips_to_validate, collate_plain, settings.batch_size, wrong_and_all_tokens)
    wrong, tokens = np.sum(by_batch, axis=0)
    return {"token_error_rate": wrong / tokens}


# %% [markdown]
# At each *step*, `train` computes `summed_loss` on a batch and divides it by the number of labels. It finds the
# *gradient*, which says how the loss would change with each weight. Then the *optimizer*, AdamW, moves the weights
# a little, by an amount that the *learning rate* scales. That rate follows a *schedule*: it rises over the first
# tenth of the steps, and then falls to zero so that the weights settle.
# [cnn_fashion_mnist](../image-classification/cnn_fashion_mnist.ipynb) writes this loop out.
#
# On your own data `epochs` is `auto`: as many as fit into the preset's budget of audio, and ten at most.

# %%
from trainbook.training import accumulate_long_batches, train

batches = Batches(clips_to_learn, collate, settings.batch_size, settings.seed, prepare=to_augmented_example)
window_seconds = np.full(len(clips_to_learn), settings.window)  # a short clip costs as much as a long one
auto_epochs = min(settings.auto_hours * 3600 / window_seconds.sum(), 10)
accumulate_long_batches(run, batches, window_seconds, settings.seconds_at_once)  # in parts, if memory needs it
schedule = {"lr_scheduler_type": "linear", "warmup_steps": 0.1}  # 0.1 of the steps

# %% [markdown]
# You can interrupt the next cell: it saves its progress in a *checkpoint*, and running it again carries on.

# %%
untuned.cache_clear()  # frees that copy of the model
whisper = train(
    run, build_model, batches, summed_loss, validate=validate, lower_is_better=True, auto_epochs=auto_epochs,
    schedule=schedule,
)  # fmt: skip

# %%
plots.training_curves(run.log(), lower_is_better=True)

# %% [markdown]
# ## The result
#
# Now the model has no teacher: it writes each test transcript by itself. A *95% interval* is the range in which
# the score on many more clips like these probably lies.

# %%
whisper.generation_config = decoding_for(settings.window)
after = speech.count_errors(test_clips.texts, speech.transcribe(whisper, processor, test_clips))
scores = {"untuned": speech.error_rates(before), "fine_tuned": speech.error_rates(after)}
plots.table(pd.DataFrame(scores))
plots.comparison(scores, "word_error_rate")  # lower is better

# The untuned rate minus the tuned one, on the same clips.
gain = speech.error_rate(before["word_errors"], after["words"], against=after["word_errors"]).named("gain")
say("The word error rate fell by {gain:.3f} (95% interval {gain_low:.3f} to {gain_high:.3f}).".format(**gain))

# %% [markdown]
# If that interval includes zero, these clips cannot show that fine-tuning helped. The sample is easy, since its
# test sentences are made of the same few words as its training ones. So here is what `laptop` gives on 46 minutes
# of Czech, spoken by the actors of a computer game.
#
# ![Word error rates of the untuned and the fine-tuned model on Czech](figures/whisper_speech_laptop.png)
#
# ## Listen to the worst clips
#
# A score cannot tell you *why* a model is wrong. When you listen, you may find noise, a rare name, or a transcript
# that is itself mistaken.

# %%
worst = after.sort_values("character_errors", ascending=False, kind="stable").index[:4]
speech_plots.listen(test_clips.select(worst), untuned=before["heard"][worst], tuned=after["heard"][worst])

# %% [markdown]
# A substitution that keeps coming back shows what to record more of, or a word that your transcripts spell in two
# ways. Here are the commonest, before fine-tuning and then after it.

# %%
plots.table(speech.substitutions(before).head(5))
plots.table(speech.substitutions(after).head(5))

# %% [markdown]
# ## Save it, and use it
#
# `finish` saves the model in `model/`, with its window, its language and its settings for decoding.

# %%
from transformers import WhisperProcessor

run.finish(
    whisper,
    WhisperProcessor(extractor, tokenizer),
    metrics=scores["fine_tuned"],
    baseline=scores["untuned"],
    predictions={"test": after.assign(file=test_clips.table["file"], untuned=before["heard"]).to_dict("records")},
    gain=gain,
    too_long_to_train_on=len(train_clips) - len(clips_to_learn),
)

# %% [markdown]
# The stock `pipeline` needs no trainbook and no arguments, for a clip that fits the window. To try a recording of
# your own, give it `speech.read_audio("mine.wav")`.

# %%
from transformers import pipeline

if run.is_main:  # with several workers, only the first has written the model
    transcriber: Any = pipeline("automatic-speech-recognition", model=run.model_dir, device="cpu")
    print(transcriber(clips_to_validate[0]["audio"])["text"])
    del transcriber

# %% [markdown]
# A longer recording has to be cut up. `transcribe_pieces` cuts at pauses, so that no word is split, and leaves out
# silence, in which Whisper tends to make words up. Here it gets three clips, with two seconds after each.

# %%
silence = np.zeros(2 * RATE, np.float32)
three_clips = [test_clips[index]["audio"] for index in range(len(test_clips))[:3]]
long_recording = np.concatenate([part for audio in three_clips for part in (audio, silence)])
plots.table(speech.transcribe_pieces(whisper, processor, [long_recording])[["start", "end", "text"]])

# %% [markdown]
# ## Use your own data
#
# Put your clips in a folder, as WAV, FLAC, Ogg or MP3, with a file called `metadata.csv`. A sentence or two in
# each clip is best, and half an hour in all is enough to start. The `speaker` column is optional. With it, and
# enough speakers, the test clips come from voices that the model has not heard. [The task's page](README.md) lists
# the other layouts.
#
# ```
# file_name,transcription,speaker
# 001.wav,Mulch the hostas in bay four.,first_voice
# ```
#
# Train, and then transcribe a recording of any length, as a table or as subtitles:
#
# ```
# trainbook run whisper_speech -p data my_clips -p output_dir runs/mine
# trainbook predict runs/mine meeting.mp3
# trainbook predict runs/mine meeting.mp3 --out meeting.srt
# ```
#
# ## Exercises
#
# The figures are from one run of the default preset on one CPU. In an edit, replace the `-` code with the `+`
# code.
#
# **1. Cut the window, and do not train.** Set `max_steps` to 0. The result is then the untuned model at our short
# window, beside the same model at 30 seconds. What does the cut do by itself?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# - max_steps = None  #
# + max_steps = 0  #
# ```
#
# **Result.** The word error rate rises from 0.60 to 1.41. A rate above 1 means that there are more errors than
# words, which only inserted words can cause. A short window needs fine-tuning.
#
# </details>
#
# **2. Forget to resample.** Keep every second sample of a test clip, as a telephone's 8,000 a second would, and
# hand that to the model as if it were 16,000. What happens? Then try repeating each of those samples twice.
#
# <details>
# <summary>Answer</summary>
#
# Run this in a new cell at the end:
#
# ```python
# telephone = test_clips[0]["audio"][::2]
# print(test_clips[0]["text"])
# for recording in (telephone, telephone.repeat(2)):
#     print(*speech.transcribe_pieces(whisper, processor, [recording])["text"])
# ```
#
# **Result.** The clip says "Prune the fuchsias near the compost." At the wrong rate it sounds twice as fast and
# an octave higher, and the model writes "Prune the astilbes." Nothing warns you. With each sample repeated, the
# speed is right again, and so is the transcript. `read_audio` resamples for you.
#
# </details>
#
# **3. Train the decoder alone.** Freeze the encoder, which makes a step cheaper. Is knowing the words enough, or
# does the model have to learn the voices too?
#
# <details>
# <summary>Answer</summary>
#
# Make this edit, and run the notebook again:
#
# ```diff
# -     set_window(whisper, settings.window)
# +     set_window(whisper, settings.window)
# +     whisper.model.encoder.requires_grad_(False)
# ```
#
# **Result.** The word error rate is 0.01, against 0.00 with the encoder trained too. What was new in this sample
# was mostly its words, and the decoder can learn those. It has only a few voices, so do not count on that for
# real accents or noisy rooms.
#
# </details>
#
# ## Further reading
#
# - [Robust Speech Recognition via Large-Scale Weak Supervision](https://arxiv.org/abs/2212.04356), Radford et al.:
#   how Whisper was made, with its error rate in each language.
# - [SpecAugment](https://arxiv.org/abs/1904.08779), Park et al.: masks on the spectrogram.
# - [Moonshine](https://arxiv.org/abs/2410.15608), Jeffries et al.: a model like Whisper that is built to need no
#   padding.
# - [Speech and Language Processing](https://web.stanford.edu/~jurafsky/slp3/), Jurafsky and Martin: its chapters
#   on speech go from sound waves to error rates.
