"""The parameters of `bert_pretraining`, checked before any text is read."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from transformers import BertConfig
from transformers.activations import ACT2FN

from trainbook.errors import TrainbookError, unknown_name
from trainbook.readers.held_out_text import HoldOut
from trainbook.run.training_args import refuse_scheduler_keys
from trainbook.settings.common import FromText, Settings, expected_instead, parse_text

_Rate = Annotated[float, Field(ge=0, lt=1)]
_ARCHITECTURE: dict[str, Any] = {
    "hidden_size": PositiveInt,
    "num_hidden_layers": PositiveInt,
    "num_attention_heads": PositiveInt,
    "intermediate_size": PositiveInt,
    "max_position_embeddings": PositiveInt,
    "hidden_act": Literal[*ACT2FN],
    "hidden_dropout_prob": _Rate,
    "attention_probs_dropout_prob": _Rate,
    "initializer_range": PositiveFloat,
    "layer_norm_eps": PositiveFloat,
}


def _paths(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("[") and not Path(value).exists():
        value = parse_text(value)
    return (
        [fspath(each) if isinstance(each, PathLike) else each for each in value]
        if isinstance(value, list)
        else value
    )


_Name = Annotated[str, Field(min_length=1)]
_Texts = Annotated[_Name | Annotated[list[_Name], Field(min_length=1)], BeforeValidator(_paths)]


class Phase(BaseModel):
    """`share` is relative to the other phases', and `warmup` is a share of this phase's steps."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    length: Annotated[int, Field(ge=8)]
    share: PositiveFloat = 1
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    warmup: _Rate = 0


class PretrainingSettings(Settings):
    """`auto_steps` and `auto_epochs` belong to the preset: `epochs="auto"` stops at whichever comes first."""

    FREE_ON_RESUME: ClassVar[set[str]] = Settings.FREE_ON_RESUME | {"validation_data", "text_column", "hold_out"}

    data: _Texts  # type: ignore[assignment]
    model: _Name | None = None  # type: ignore[assignment]
    batch_size: PositiveInt | None = None  # type: ignore[assignment]
    learning_rate: PositiveFloat | None = None  # type: ignore[assignment]
    validation_data: _Texts | None = None
    data_config: str | None = None
    text_column: str | None = None
    hold_out: HoldOut = "end"
    phases: list[Phase]
    objective: Literal["mlm", "mlm+nsp", "mlm+sop"]
    line_by_line: bool = False
    mlm_probability: Annotated[float, Field(gt=0, le=1)] = 0.15
    whole_word_masking: bool = False
    optimizer: Literal["adamw", "muon"] = "adamw"
    vocab_size: Annotated[int, Field(ge=100)]
    architecture: Annotated[dict[str, Any], FromText]
    head_start: bool
    auto_steps: PositiveInt
    auto_epochs: PositiveFloat

    @property
    def has_pairs(self) -> bool:
        return self.objective != "mlm"

    @property
    def longest(self) -> int:
        return max(phase.length for phase in self.phases)

    @classmethod
    def from_notebook(cls, variables: Mapping[str, Any], presets: Mapping[str, Sequence[Any]]) -> Self:
        """What `phases` and `architecture` leave out comes from the preset too."""
        for name in ("architecture", "vocab_size", "head_start"):
            if variables.get("model") is not None and variables.get(name) is not None:
                raise TrainbookError(f"{name} is for a new model. Leave out either model or {name}.")
        preset = super().from_notebook({**variables, "phases": None, "architecture": None}, presets)
        phases, architecture = (parse_text(variables.get(name)) for name in ("phases", "architecture"))
        filled = {
            "phases": None if phases is None else _filled_phases(phases, preset.phases),
            "architecture": preset.architecture | architecture if isinstance(architecture, dict) else architecture,
        }
        return super().from_notebook({**variables, **filled}, presets)

    @field_validator("phases")
    @classmethod
    def _override_phases(cls, phases: list[Phase], info: ValidationInfo) -> list[Phase]:
        given = {name: info.data[name] for name in ("batch_size", "learning_rate") if info.data.get(name)}
        return [phase.model_copy(update=given) for phase in phases]

    @field_validator("training_args")
    @classmethod
    def _refuse_scheduler(cls, options: dict[str, Any]) -> dict[str, Any]:
        refuse_scheduler_keys(options, "Set schedule and warmup in phases")
        return options

    @field_validator("architecture")
    @classmethod
    def _check_architecture(cls, given: dict[str, Any]) -> dict[str, Any]:
        checked = {}
        for name, value in given.items():
            if name not in _ARCHITECTURE:
                raise unknown_name("architecture key", name, _ARCHITECTURE)
            try:
                checked[name] = TypeAdapter(_ARCHITECTURE[name]).validate_python(value)
            except ValidationError as error:
                raise TrainbookError(
                    f"architecture {name} cannot be {value!r}: {expected_instead(error)}."
                ) from None
        width, heads = (
            checked.get(name, getattr(BertConfig(), name)) for name in ("hidden_size", "num_attention_heads")
        )
        if width % heads:
            raise TrainbookError(
                f"In architecture, hidden_size {width} must be a multiple of num_attention_heads {heads}."
            )
        return checked


def _filled_phases(given: Any, presets: Sequence[Phase]) -> list[Phase]:
    """A phase takes what it lacks from the preset's phase of its number. The last of several takes the last's."""
    if not isinstance(given, list | tuple) or not given or not all(isinstance(phase, dict) for phase in given):
        raise TrainbookError(
            f"Parameter phases cannot be {given!r}: it should be a list of one or more phases, as in "
            "[{length: 128, share: 0.9}, {length: 512, share: 0.1}]."
        )
    if len({"share" in phase for phase in given}) > 1:
        raise TrainbookError("Give every one of the phases a share, or none of them for equal shares.")
    phases = []
    for number, phase in enumerate(given, start=1):
        if unknown := [name for name in phase if name not in Phase.model_fields]:
            raise unknown_name(f"key of phase {number}:", str(unknown[0]), Phase.model_fields)
        is_last = number == len(given)
        like = presets[-1] if is_last and number > 1 else presets[min(number, len(presets)) - 1]
        ending = {"schedule": presets[-1].schedule} if is_last else {}  # a run must end with its rate lowered
        values = like.model_dump(exclude={"share"}) | ending | phase
        try:
            phases.append(Phase(**values))
        except ValidationError as error:
            name = error.errors()[0]["loc"][0]
            raise TrainbookError(
                f"In phases, {name} of phase {number} cannot be {values[str(name)]!r}: {expected_instead(error)}."
            ) from None
    return phases
