"""The parameters of `t0_multitask`, and the models that it takes."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveInt
from transformers import PreTrainedConfig

from trainbook import workers
from trainbook.errors import TrainbookError
from trainbook.packing.t5 import T5_FAMILIES
from trainbook.pretrained import load_config
from trainbook.run import training_args
from trainbook.settings import RowLimit, Settings
from trainbook.workers.hardware import fastest_precision


class MixtureSettings(Settings):
    """`auto_steps` belongs to the preset: the most that `epochs="auto"` takes."""

    FREE_ON_RESUME: ClassVar[set[str]] = Settings.FREE_ON_RESUME | {"examples_at_once"}

    prompts: RowLimit = "all"
    cap: RowLimit
    packing: bool = True
    max_length: Annotated[int, Field(ge=16)]
    max_target_length: Annotated[int, Field(ge=2)]
    optimizer: Literal["adamw", "adafactor"]
    examples_at_once: PositiveInt
    auto_steps: PositiveInt

    @classmethod
    def from_notebook(cls, variables: Mapping[str, Any], presets: Mapping[str, Sequence[Any]]) -> Self:
        """Also fills in `training_args`: accumulation for a large batch, and fp32 where fp16 would be chosen."""
        settings = super().from_notebook(variables, presets)
        given = training_args.check(settings.training_args)
        defaults: dict[str, Any] = {
            "gradient_accumulation_steps": math.ceil(settings.batch_size / settings.scoring_batch_size)
        }
        device = torch.device("cpu" if training_args.uses_cpu(given) else "cuda")
        if "bf16" not in given and torch.cuda.is_available() and fastest_precision(device) == "fp16":
            defaults["fp16"] = False  # T5's activations overflow it
        return settings.model_copy(update={"training_args": defaults | given})

    @property
    def scoring_batch_size(self) -> int:
        return min(self.batch_size, self.examples_at_once * workers.count())


def load_t5_config(model: str, dropout: float | None) -> PreTrainedConfig:
    config = load_config(model, dropout)
    if config.model_type not in T5_FAMILIES:
        raise TrainbookError(f"model {model} is a {config.model_type}. Choose a T5, such as google-t5/t5-small.")
    if getattr(config, "decoder_start_token_id", None) is None:
        config.decoder_start_token_id = config.pad_token_id
    return config
