"""Clips a second in `whisper_speech`'s training, beside stock `Seq2SeqTrainer` at the window of 30 seconds."""

import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, WhisperForConditionalGeneration

from benchmarks.notebook_cells import run_until_training
from benchmarks.speed.rounds import Entrants, race
from benchmarks.speed.stock import StockTraining, contenders, trainer_options
from benchmarks.speed.timing import OwnTraining
from benchmarks.untrained_models import save_whisper
from trainbook.pretrained import load_config
from trainbook.speech import RATE, read_recordings

# The presets' models, as width, layers, heads and vocabulary. The first is only for a rehearsal.
SHAPES = {"sample": (32, 2, 2, 1100), "laptop": (512, 6, 8, 51865), "full": (768, 12, 12, 51865)}
DATA = "sample:nursery"
WINDOW = 8  # what read sentences usually need. The sample's own is shorter, which would flatter us


def pad_labels(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    labels = pad_sequence([torch.tensor(row["labels"]) for row in rows], batch_first=True, padding_value=-100)
    return {
        "input_features": torch.stack([torch.from_numpy(row["input_features"]) for row in rows]),
        "labels": labels,
    }


def entrants(arguments: Namespace, scratch: Path) -> Entrants:
    parameters = {"preset": arguments.preset, "data": DATA, "window": WINDOW, "language": "en"}
    parameters |= {"max_eval_examples": 1, "training_args": arguments.training_args}
    parameters |= {"output_dir": tempfile.mkdtemp(dir=scratch)}
    if arguments.offline:
        *sizes, vocabulary = SHAPES[arguments.preset]
        texts = read_recordings(DATA, seed=0).splits["train"].texts
        parameters["model"] = save_whisper(scratch / "model", texts, *sizes, vocab_size=vocabulary)
    notebook = run_until_training("whisper_speech", parameters)
    run, settings, clips = notebook["run"], notebook["settings"], notebook["clips_to_learn"]
    notebook["untuned"].cache_clear()
    notebook["settings"] = settings.model_copy(update={"training_args": run.options})  # with its accumulation
    print(f"{DATA}, a window of {WINDOW} s, {run.precision}; clips a second, not counting those that we join on:")

    count = settings.batch_size * (4 if run.device.type == "cpu" else 20)
    timed = clips.select([index % len(clips) for index in range(count)])
    # The stock recipe computes its spectrograms beforehand, and ours inside the timed steps.
    extract = notebook["stock_extractor"]
    rows = [
        {
            "input_features": extract(timed[index]["audio"], sampling_rate=RATE).input_features[0],
            "labels": [*notebook["to_tokens"](text)[0][1:].tolist(), notebook["tokenizer"].eos_token_id],
        }
        for index, text in enumerate(timed.texts)
    ]
    common = StockTraining(
        trainer_options(run, notebook["schedule"]), WhisperForConditionalGeneration, settings.model,
        load_config(settings.model), pad_labels, rows, run.precision,
        trainer_class=Seq2SeqTrainer, arguments_class=Seq2SeqTrainingArguments,
    )  # fmt: skip
    own = OwnTraining.on_rows(notebook, timed, prepare=notebook["to_augmented_example"])
    return Entrants(own, common, contenders(replace(common, trains_word_vectors=False), run))


def measure(arguments: Namespace, scratch: Path) -> dict[str, float]:
    return race(*entrants(arguments, scratch), arguments.repeats)
