"""A notebook's `Settings` class, made from its parameters cell and its presets."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Any, Literal

from pydantic import Field, create_model

from trainbook.errors import unknown_name
from trainbook.settings.common import FromText, RowLimit, Settings
from trainbook.settings.parameter_cell import executed_cells, find_parameters
from trainbook.settings.reading import MOST_SKIPPED_SHARE, Header, Share
from trainbook.storage.credentials import names_a_secret

# These mean the same in every notebook that has them. Each has its type, and its value where it is None.
_USUAL: dict[str, tuple[Any, Any]] = {
    "data_config": (str | None, None),
    "encoding": (str | None, None),
    "separator": (str | None, None),
    "header": (Header, None),
    "text_column": (str | list[str] | None, None),
    "join_columns": (str | list[str] | None, None),
    "tag_columns": (str | list[str] | None, None),
    "tag_names": (Annotated[list[str] | None, FromText], None),
    "tag_separator": (str | None, None),
    "missing_labels": (str | list[str] | None, None),
    "labels_are_classes": (bool, False),
    "max_skipped_share": (Share, MOST_SKIPPED_SHARE),
    "label_column": (str | None, None),
    "predict": (str | None, None),
    "max_train_examples": (RowLimit, "all"),
    "max_unreadable_share": (Share, 0.05),
    "extra_metrics": (Annotated[list[str] | dict[str, Any], FromText], []),
}
_TYPE_LIKE: dict[type, Any] = {
    bool: bool,
    int: int | float,
    float: float,
    list: Annotated[list, FromText],
    tuple: Annotated[list, FromText],
    dict: Annotated[dict, FromText],
}
_WORDS_FOR_A_NUMBER = {"all", "auto"}
_COUNTS = ("batch_size", "max_train_examples", "max_eval_examples")  # these take auto where a preset has it


@dataclass(frozen=True)
class Bounds:
    """Both ends are allowed. If both are whole numbers, and so are the presets, the parameter must be one too."""

    lowest: float
    highest: float | None = None


Allowed = Bounds | type | Collection[Any]


def at_least(lowest: float) -> Bounds:
    return Bounds(lowest)


def between(lowest: float, highest: float) -> Bounds:
    return Bounds(lowest, highest)


def settings_class(
    variables: Mapping[str, Any],
    presets: Mapping[str, Sequence[Any]],
    allowed: Mapping[str, Allowed],
    base: type[Settings],
) -> type[Settings]:
    """`base`, with a field for each parameter and preset row that it lacks."""
    defaults = find_parameters(executed_cells(variables), known={*base.model_fields, *presets})
    written = dict(variables) | defaults
    columns = [name for name in written if name.endswith("_column") and isinstance(written[name], str | None)]
    usual = dict.fromkeys(columns, (str | None, None)) | _USUAL
    # These are found by their names, so that none is lost when the parameters cell is split, merged or hidden.
    typed = [name for name in (*usual, *allowed) if name in variables and not callable(variables[name])]
    added = [name for name in defaults if _can_be_a_setting(name, variables.get(name))]
    names = list(dict.fromkeys([*presets, *typed, *added]))
    if unknown := [name for name in allowed if name not in names]:
        raise unknown_name("parameter", unknown[0], names)

    sized_by_data = [name for name in _COUNTS if "auto" in presets.get(name, ())]
    allowed = {**dict.fromkeys(sized_by_data, at_least(1)), **allowed}
    fields: dict[str, Any] = {}
    for name in names:
        if name in allowed or not (name in base.model_fields or name in usual):
            fields[name] = _field(defaults.get(name), presets.get(name, ()), allowed.get(name))
        elif name not in base.model_fields:
            fields[name] = usual[name]
    made: Any = create_model("NotebookSettings", __base__=base, **fields)
    # A function that mentions `settings` is pickled for a cache's key, and pickle cannot find a class made here.
    made.__reduce__ = lambda settings: (SimpleNamespace, (), dict(settings))
    return made


def _can_be_a_setting(name: str, value: Any) -> bool:
    """Settings are saved with the run, as JSON. Any other parameter stays a plain variable."""
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return not (name.startswith("_") or name.isupper() or hasattr(Settings, name) or names_a_secret(name))


def _field(default: Any, preset_row: Sequence[Any], allowed: Allowed | None) -> tuple[Any, Any]:
    """The type and the default. The cell's value tells the type only where nothing else does: it may be a slip."""
    from_presets = [value for value in preset_row if value is not None]
    if isinstance(allowed, Bounds):
        kind = _number_type(from_presets, allowed)
    elif allowed is not None:
        kind = allowed if isinstance(allowed, type) else Literal[*allowed]
    else:
        kind = _type_of_row(from_presets) if from_presets else _type_of_value(default)
    return (kind | None if default is None and kind is not Any else kind), default


def _type_of_row(row: Sequence[Any]) -> Any:
    numbers = [each for each in row if type(each) in (int, float)]
    if numbers and all(type(each) in (int, float, str) for each in row):
        return _number_type(row, None, is_positive=min(numbers) > 0)
    kinds = [_type_of_value(each) for each in row]
    return kinds[0] if all(kind == kinds[0] for kind in kinds) else Any


def _type_of_value(value: Any) -> Any:
    """One value says less than a row does: a 0 may stand for a rate, and "all" for a number or another word."""
    if isinstance(value, str):
        return int | float | str if value in _WORDS_FOR_A_NUMBER else str
    return _TYPE_LIKE.get(type(value), Any)


def _number_type(examples: Sequence[Any], bounds: Bounds | None, is_positive: bool = False) -> Any:
    """A number like the examples, or one of the words among them."""
    lowest, highest = (bounds.lowest, bounds.highest) if bounds else (None, None)
    number = float if any(isinstance(each, float) for each in (*examples, lowest, highest)) else int
    kind: Any = Annotated[number, Field(ge=lowest, le=highest, gt=0 if is_positive else None)]
    words = [example for example in examples if isinstance(example, str)]
    return kind | Literal[*words] if words else kind
