"""From the ways that people write several tags, or a number, in one cell to those tags or that number."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from trainbook.labels import DECIMAL_COMMA, GAPS, class_of
from trainbook.readers.fields import as_number, as_text

LISTED = "\x1f"  # before each item of a cell that was a list already, whose items are never split again
_WRITTEN_LIST = re.compile(r"\[.*\]|\{.*\}|\((.*['\"].*)?\)", re.DOTALL)
_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)? ?%?", re.IGNORECASE)
_SEPARATORS = {
    ",": "[,\uff0c\u060c]",  # also as Chinese and Arabic write it
    ";": "[;\uff1b]",
    "|": r"\|",
    "#": r"#(?=\w)",  # only where a word follows it, which leaves C# alone
    "newline": "\n",
    "\u3001": "\u3001",  # the comma of Chinese and Japanese lists
}
_KIND_FIX = "Set label_kind to tags or to scores."


def as_cell(value: Any) -> str:
    """A list, or one written as JSON, Python or NumPy does, has its items marked."""
    if isinstance(value, str) and _WRITTEN_LIST.fullmatch(text := value.strip().replace("set()", "[]")):
        if re.search(r"""['"]\s*:""", _QUOTED.sub('""', text)):
            raise ValueError("holds an object. Give each row a plain list of its tags' names.")
        quoted = list(map(_unquoted, _QUOTED.findall(text)))
        value = quoted or re.split("," if "," in text else r"\s", text[1:-1])
    if isinstance(value, list):
        return LISTED + LISTED.join(as_text(each) for each in value if each is not None)
    return as_text(value)


def kind_of_labels(cells: Mapping[str, int]) -> str:
    """`tags` or `scores`, from each cell's count of rows. A `ValueError` has the question, if it is in doubt."""
    filled = {cell: count for cell, count in cells.items() if class_of(cell) not in {"", *GAPS}}
    numbers = [cell for cell in filled if _NUMBER.fullmatch(cell)]
    are_numbers = sum(filled[cell] for cell in numbers) > 0.8 * sum(filled.values())
    if not are_numbers or any(cell.startswith(LISTED) for cell in filled):
        return "tags"
    if any(re.fullmatch(r"\d+(\s*[,;|# ]\s*\d+)+", cell) for cell in filled.keys() - numbers):
        return "tags"
    with_comma = [cell for cell in numbers if "," in cell]
    pairs = [cell.split(",") for cell in with_comma]
    is_decimal = any(first == second or re.match("0.", second) or first[0] == "-" for first, second in pairs)
    if is_decimal or all(map(DECIMAL_COMMA.fullmatch, with_comma)):
        return "scores"
    is_seldom = 2 * sum(filled[cell] for cell in with_comma) <= sum(filled.values())
    if is_seldom and all(first in filled and second in filled for first, second in pairs):
        return "tags"
    raise ValueError(f"holds {with_comma[0]!r}, which may be a number or two tags. {_KIND_FIX}")


def score_in(cell: str) -> float | None:
    """A percentage stays in percent. None stands for no label."""
    if class_of(cell) in {"", *GAPS}:
        return None
    return as_number(cell.removesuffix("%").replace(LISTED, " "))


def tags_in(cells: Collection[str], separator: str | None, known: Collection[str] = ()) -> dict[str, list[str]]:
    """Each cell's tags. A cell that is one of the `known` tags is never split."""
    whole = {cell for cell in cells if cell.startswith(LISTED) or class_of(cell) in known}
    pattern = (
        _pattern_for(separator) if separator else _separator_of([each for each in cells if each not in whole])
    )
    parts = {cell: cell.split(LISTED) if cell in whole else re.split(pattern, cell) for cell in cells}
    tags = {cell: [part.strip() for part in each if class_of(part)] for cell, each in parts.items()}
    # NA or "none" by itself says that there are no tags. Beside other tags it is one of them.
    gaps = GAPS - set(known) - {class_of(tag) for each in tags.values() if len(each) > 1 for tag in each}
    tags = {cell: [tag for tag in each if class_of(tag) not in gaps] for cell, each in tags.items()}
    return {cell: _marked(each) for cell, each in tags.items()} if _are_indicators(tags.values()) else tags


def _pattern_for(separator: str) -> str:
    return {"space": r"\s", "tab": "\t", "newline": "\n"}.get(separator, re.escape(separator))


def _separator_of(cells: list[str]) -> str:
    filled = [cell for cell in cells if class_of(cell) not in {"", *GAPS}]
    if filled and all(cell.startswith("#") for cell in filled):
        return r"(?:^|[\s,;]*)#(?=\w)"
    found = {
        name: cell
        for name, pattern in _SEPARATORS.items()
        for cell in filled
        if re.search(f"(?s).{pattern}", cell)
    }
    if len(found) > 1:
        examples = " and ".join(map(repr, dict.fromkeys(found.values())))
        raise ValueError(f"may have {' or '.join(found)} between its tags, as in {examples}. Set tag_separator.")
    alone = set(filled)
    spaced = [cell for cell in filled if len(words := cell.split()) > 1 and set(words) <= alone]
    if spaced and not found:
        raise ValueError(
            f"may have spaces between its tags, as in {spaced[0]!r}. Set tag_separator to space or ','."
        )
    return _SEPARATORS[next(iter(found), ",")]


def _are_indicators(lists: Collection[list[str]]) -> bool:
    """Lists such as [0, 1, 1, 0] have a place for each tag."""
    sizes = {len(each) for each in lists if each}
    flags = {class_of(flag) for each in lists for flag in each}
    return len(sizes) == 1 and min(sizes) > 1 and flags <= {"0", "1", "false", "true"}


def _marked(flags: list[str]) -> list[str]:
    return [str(place) for place, flag in enumerate(flags) if class_of(flag) in ("1", "true")]


def _unquoted(item: str) -> str:
    with suppress(ValueError):
        return str(json.loads(item))
    with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
        return str(ast.literal_eval(item))
    return item[1:-1]
