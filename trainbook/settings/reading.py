"""The parameters that say how data is read, and how they reach a reader."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypedDict, get_args

from pydantic import Field

MOST_SKIPPED_SHARE = 0.05
_FEW_ROWS = 3  # which may be skipped however small the data is
Header = bool | int | None
Share = Annotated[float, Field(ge=0, le=1)]


class FileOptions(TypedDict, total=False):
    """What is otherwise found from a file's content. `header` is true, false, or the number of its row."""

    encoding: str | None
    separator: str | None
    header: Header


class TableOptions(FileOptions, total=False):
    """`config` is a workbook's sheet, or the configuration of a Hub data set."""

    config: str | None


class RowOptions(FileOptions, total=False):
    """Rows that agree in `group_column` stay in one split, and the latest by `time_column` are held out."""

    group_column: str | None
    time_column: str | None
    max_skipped_share: float


def are_too_many(skipped: int, total: int, most_share: float) -> bool:
    return skipped / max(total, 1) > most_share and (skipped > _FEW_ROWS or not most_share)


def table_options(settings: Mapping[str, Any]) -> TableOptions:
    """Those among a notebook's or a command's parameters."""
    known = {"config": settings.get("data_config"), **settings}
    options: Any = {name: known[name] for name in TableOptions.__annotations__ if known.get(name) is not None}
    return options


def settings_for(reader: Callable[..., Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `reader` takes: by its parameters' names, and by the keys of its `**options: Unpack[...]`."""
    known, names = {**settings, "config": settings.get("data_config")}, list[str]()
    for name, parameter in inspect.signature(reader).parameters.items():
        unpacked = get_args(parameter.annotation) if parameter.kind is parameter.VAR_KEYWORD else ()
        names += getattr(unpacked[0], "__annotations__", []) if unpacked else [name]
    return {name: known[name] for name in names if name in known}
