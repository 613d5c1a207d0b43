"""The parameters that every notebook has, and how a preset fills them in."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from trainbook.errors import TrainbookError, unknown_name
from trainbook.settings.parameter_cell import INJECTED, assignments, refuse_unknown
from trainbook.storage.publishing import check_url
from trainbook.storage.run_folder import RunFolder
from trainbook.storage.structures import parse_yaml

Preset = Literal["sample", "laptop", "full"]
PRESET_NAMES: tuple[str, ...] = get_args(Preset)


def parse_text(value: Any) -> Any:
    """`papermill -p` hands over a list or a dict as text."""
    try:
        return parse_yaml(value, "", "") if isinstance(value, str) else value
    except TrainbookError:
        return value


FromText = BeforeValidator(parse_text)
RowLimit = PositiveInt | Literal["all"]


class Settings(BaseModel):
    """The parameters that every notebook has. `Run.from_notebook` adds a notebook's own, and so can a subclass."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)
    # These may differ when a run resumes. The data is compared by content, and training_args key by key.
    FREE_ON_RESUME: ClassVar[set[str]] = {
        "output_dir",
        "save_steps",
        "extra_metrics",
        "data",
        "data_config",
        "encoding",
        "separator",
        "header",
        "text_column",
        "join_columns",
        "label_column",
        "audio_column",
        "speaker_column",
        "spans_column",
        "query_column",
        "passage_column",
        "passages",
        "missing_labels",
        "labels_are_classes",
        "max_skipped_share",
        "max_unreadable_share",
        "label_kind",
        "tag_columns",
        "tag_separator",
        "target_accuracy",
        "predict",
        "publish",
        "publish_outputs",
        "training_args",
    }

    preset: Preset
    data: Annotated[str, Field(min_length=1)]
    model: Annotated[str, Field(min_length=1)]
    output_dir: Annotated[str, Field(min_length=1)] | None = None
    publish: str | None = None
    publish_outputs: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    epochs: PositiveFloat | Literal["auto"]
    max_steps: NonNegativeInt | None = None
    save_steps: PositiveInt
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    max_eval_examples: RowLimit = "all"
    training_args: Annotated[dict[str, Any], FromText] = {}

    if TYPE_CHECKING:  # a notebook's own fields are known only when it runs

        def __getattr__(self, name: str) -> Any: ...

    @field_validator("*", mode="before")
    @classmethod
    def _screen(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        allowed = (get_origin(annotation) or annotation, *get_args(annotation))
        if isinstance(value, bool) and bool not in allowed and annotation is not Any:
            raise ValueError("it cannot be true or false")  # pydantic would read True as 1
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @classmethod
    def from_notebook(cls, variables: Mapping[str, Any], presets: Mapping[str, Sequence[Any]]) -> Self:
        """Read each field from `variables`, the notebook's `globals()`.

        A parameter left at `None` takes its value from `presets`, which maps a name to its values under
        `sample`, `laptop` and `full`. With `predict` and a finished run's `output_dir`, it takes that run's.
        """
        _refuse_unknown_injected(variables.get("In", []))
        given = {name: variables[name] for name in cls.model_fields if variables.get(name) is not None}
        if "publish" in given:
            check_url(given["publish"])
        if "predict" in given and "output_dir" in given:
            earlier = RunFolder(str(given["output_dir"])).finished_settings() | {
                "publish": None,
                "publish_outputs": None,
            }
            given = {name: value for name, value in earlier.items() if value is not None} | given
        preset = given.setdefault("preset", "laptop" if "data" in given else "sample")
        if preset not in PRESET_NAMES:
            raise unknown_name("preset", str(preset), PRESET_NAMES)
        column = PRESET_NAMES.index(preset)
        values = {name: row[column] for name, row in presets.items() if row[column] is not None} | given
        try:
            return cls(**values)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise TrainbookError(
                f"Parameter {name} cannot be {values.get(name)!r}: {expected_instead(error)}."
            ) from None


def common_parameters(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set in `variables`, for a notebook that sends another one off and trains nothing itself."""
    _refuse_unknown_injected(variables.get("In", []))
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise TrainbookError("Each worker would submit a job of its own. Leave --workers out, and set nodes.")
    return {name: variables[name] for name in Settings.model_fields if variables.get(name) is not None}


def expected_instead(error: ValidationError) -> str:
    """What pydantic wanted of the first bad value, with the alternatives of a union joined."""
    problems = error.errors()
    messages = [problem["msg"] for problem in problems if problem["loc"][:1] == problems[0]["loc"][:1]]
    wanted = (message.removeprefix("Value error, ").split(", unable to")[0] for message in messages)
    return ", or ".join(dict.fromkeys(wanted)).replace("Input should", "it should")


def _refuse_unknown_injected(executed_cells: Sequence[str]) -> None:
    """Under plain papermill, find its injected cell, which runs right after the parameters cell."""
    for index, source in enumerate(executed_cells[1:], start=1):
        if source.startswith(INJECTED):
            declared = assignments(executed_cells[index - 1])
            if "preset" in declared:
                refuse_unknown(assignments(source), declared)
            return
