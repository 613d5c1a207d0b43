"""JSON and YAML as plain values. Neither builds an object or runs code, and both have limits."""

import json
from pathlib import Path
from typing import Any

import yaml

from trainbook.errors import TrainbookError, first_line
from trainbook.storage.limits import DEEPEST_NESTING, LONGEST_YAML, MOST_YAML_VALUES
from trainbook.storage.text_files import read_text

_MOST_CHARACTERS = 5 * LONGEST_YAML  # with each alias written out


def parse_json(text: str, where: str) -> Any:
    """Bad syntax raises `ValueError`, since the fix depends on what the text is for."""
    try:
        value = json.loads(text, strict=False)  # people paste tabs into strings
    except RecursionError:
        raise _too_deep(where) from None
    if text.count("[") + text.count("{") > DEEPEST_NESTING:
        level = [value]
        for _ in range(DEEPEST_NESTING):
            inside = (each.values() if isinstance(each, dict) else each for each in level if _nests(each))
            level = [child for children in inside for child in children if _nests(child)]
        if level:
            raise _too_deep(where)
    return value


def read_yaml(path: Path, fix: str) -> Any:
    return parse_yaml(read_text(path, LONGEST_YAML, "Check that it is the YAML file you meant."), str(path), fix)


def parse_yaml(text: str, where: str, fix: str) -> Any:
    """YAML or JSON. `fix` ends the message about bad syntax."""
    try:
        return parse_json(text, where)  # first, because YAML refuses JSON's tabs and reads its 1e-4 as text
    except ValueError:
        pass
    try:
        _check_size(text, where)
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or first_line(error)
        if "'\\t'" in problem:
            problem, fix = "YAML does not allow a tab here", "Use spaces."
        raise TrainbookError(f"{where}{f', line {mark.line + 1}' if mark else ''}: {problem}. {fix}") from None


class _Loader(yaml.SafeLoader):
    """It reads PromptSource's two tags as plain mappings, and refuses a key that would hide an earlier one."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else []:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is there twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _as_mapping(loader: _Loader, node: Any) -> dict[Any, Any]:
    return loader.construct_mapping(node, deep=True)


_Loader.add_constructor("!Template", _as_mapping)
_Loader.add_constructor("!TemplateMetadata", _as_mapping)
# A date stays text, since it may be a folder's name.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def _check_size(text: str, where: str) -> None:
    """Before anything is built: a few lines of aliases can stand for billions of values, or of characters."""
    values = characters = 0.0
    sizes: dict[str | None, tuple[float, float]] = {}
    opened: list[tuple[str | None, float, float]] = []
    event: Any
    for event in yaml.parse(text, yaml.SafeLoader):
        size: tuple[float, float] = (1, 0)
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, characters))
            sizes[event.anchor] = (float("inf"), 0)  # until it ends, an alias to it is a loop
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = opened.pop()
            sizes[anchor] = (values - values_before, characters - characters_before)
        elif isinstance(event, yaml.ScalarEvent):
            size = sizes[event.anchor] = (1, len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            size = sizes.get(event.anchor, size)
        values, characters = values + size[0], characters + size[1]
        if len(opened) > DEEPEST_NESTING:
            raise _too_deep(f"{where}, line {event.start_mark.line + 1}")
        if values > MOST_YAML_VALUES or characters > _MOST_CHARACTERS:
            most = (
                f"{MOST_YAML_VALUES:,} values" if values > MOST_YAML_VALUES else f"{_MOST_CHARACTERS:,} characters"
            )
            raise TrainbookError(
                f"{where}, line {event.start_mark.line + 1}: with its aliases written out, it has over {most}. "
                "Remove the aliases that repeat the most."
            )


def _nests(value: Any) -> bool:
    return isinstance(value, list | dict)


def _too_deep(where: str) -> TrainbookError:
    return TrainbookError(f"{where}: it is nested over {DEEPEST_NESTING} levels deep. Flatten it.")
