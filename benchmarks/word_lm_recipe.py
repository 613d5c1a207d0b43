"""From the classic recipe to `word_lm`'s, one change at a time: perplexity and time for the same steps.

The text is a tenth of WikiText-2's training split, so that the slow recipes end in a minute or two.
"""

import contextlib
import io
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

from benchmarks.notebook_cells import run_until_training
from trainbook.launchers import gallery
from trainbook.readers.hub import load_splits
from trainbook.training import train

EPOCHS = 3
CHANGES: dict[str, dict[str, Any]] = {
    "LSTM, classic": {},
    "+ tied weights": {"tied": True},
    "+ AdamW with warm-up": {"optimizer": "adamw"},
    "+ sampled softmax": {"sampled_words": 1024},
    "Transformer, post-norm": {"model": "Transformer"},
    "+ pre-norm": {"pre_norm": True},
}


def perplexity_and_seconds(parameters: dict[str, Any]) -> tuple[float, float]:
    notebook = run_until_training("word_lm", parameters)
    started = time.monotonic()
    with contextlib.redirect_stdout(io.StringIO()):
        lm = train(
            *(notebook[name] for name in ("run", "build_model", "streams", "summed_loss")),
            **{name: notebook[name] for name in ("steps", "validate", "schedule", "rate_at", "stall_factor")},
            lower_is_better=True,
        )
    seconds = time.monotonic() - started
    return notebook["validate"](lm)["perplexity"], seconds


def main() -> None:
    lines = load_splits("Salesforce/wikitext", "wikitext-2-v1")["train"]["text"][:]
    parameters = yaml.safe_load((gallery.find("word_lm").parent / "configs" / "const.yaml").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "tenth.txt")
        text.write_text("".join(line or "\n" for line in lines[: len(lines) // 10]), encoding="utf-8")
        parameters |= {"data": text, "epochs": EPOCHS, "hold_out": "end", "weight_averaging": 0}
        for number, (name, change) in enumerate(CHANGES.items()):
            parameters |= change | {"output_dir": Path(scratch, str(number))}
            print(
                "{:<24} perplexity {:6.1f} in {:3.0f} s".format(name, *perplexity_and_seconds(parameters)),
                flush=True,
            )


if __name__ == "__main__":
    main()
