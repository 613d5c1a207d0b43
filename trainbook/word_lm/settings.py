"""The parameters of `word_lm`, checked before any text is read, and the length of its run."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from trainbook.errors import TrainbookError, unknown_name
from trainbook.progress import format_duration, say
from trainbook.readers.held_out_text import HoldOut
from trainbook.run.training_args import refuse_scheduler_keys
from trainbook.settings import Settings
from trainbook.training.planning import count_steps
from trainbook.word_lm.streams import Streams
from trainbook.word_lm.tokenizing import Tokenizer

KINDS = {kind.lower(): kind for kind in ("LSTM", "GRU", "Transformer")}


def model_kind(model: Any, model_cls: Any) -> str:
    """The architecture that either parameter names, in any letter case."""
    names = {str(name).lower(): str(name) for name in (model, model_cls) if name is not None} or {"lstm": "LSTM"}
    if len(names) > 1:
        raise TrainbookError(f"model is {model} and model_cls, its other name, is {model_cls}. Give only one.")
    ((lowered, name),) = names.items()
    if lowered.startswith("rnn"):
        raise TrainbookError(f"model {name} is left out, being unstable. Choose from: LSTM, GRU, Transformer.")
    if lowered not in KINDS:
        raise unknown_name("model", name, KINDS.values())
    return KINDS[lowered]


class WordSettings(Settings):
    """`auto_tokens` and `auto_epochs` belong to the preset: `epochs="auto"` stops at whichever comes first."""

    FREE_ON_RESUME: ClassVar[set[str]] = Settings.FREE_ON_RESUME | {
        "model_cls", "text_column", "tokenizer", "hold_out", "use_cache", "prompt", "temperature", "top_k",
    }  # fmt: skip

    data_config: str | None = None
    text_column: str | None = None
    tokenizer: Tokenizer = "by_commas"
    hold_out: HoldOut = "end"
    vocab_size: Annotated[int, Field(ge=3)]
    use_cache: bool = True
    embedding_size: PositiveInt
    hidden_size: PositiveInt
    layers: PositiveInt
    heads: PositiveInt
    tied: bool
    pre_norm: bool
    extra_dropout: bool | None = None
    rising_dropout: bool = False
    sampled_words: PositiveInt | Literal["all"]
    optimizer: Literal["adamw", "sgd"]
    weight_averaging: Annotated[float, Field(ge=0, le=1)] = 0
    bptt: PositiveInt
    prompt: str | None = None
    temperature: NonNegativeFloat = 0.8
    top_k: PositiveInt = 40
    auto_tokens: PositiveInt
    auto_epochs: PositiveInt

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.model == "Transformer" and self.embedding_size % self.heads:
            raise TrainbookError(
                f"{self.heads} heads cannot share a width of {self.embedding_size}. "
                "Make embedding_size a multiple of heads."
            )
        refuse_scheduler_keys(self.training_args, "Edit rate_at in the notebook")
        return self


def plan_steps(settings: WordSettings, streams: Streams) -> int:
    """`auto` is a whole number of epochs, unless the text is too long for the preset to read even once."""
    budget = math.ceil(settings.auto_tokens / (settings.batch_size * settings.bptt))
    epochs = min(round(budget / streams.steps_per_epoch), settings.auto_epochs)
    return count_steps(settings, streams.steps_per_epoch, auto_steps=epochs * streams.steps_per_epoch or budget)


def describe_unread_text(streams: Streams, steps: int, seconds_per_step: float | None) -> None:
    if 0 < steps < streams.steps_per_epoch:
        unread = len(streams.ids) - 1 - steps * streams.batch_size * streams.bptt
        seconds = streams.steps_per_epoch * (seconds_per_step or 0)
        cost = f", in about {format_duration(seconds)} here" if seconds else ""
        say(f"{unread:,} training tokens were never read. epochs=1, with no max_steps, reads them all{cost}.")
