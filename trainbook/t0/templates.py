"""Prompt templates: Jinja in a sandbox, with PromptSource's conventions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import jinja2
import numpy as np
from jinja2.sandbox import SecurityError

from trainbook.errors import TrainbookError, first_line
from trainbook.t0.allowance import ALLOWANCE, Allowance, OverLimit
from trainbook.t0.cells import Listed
from trainbook.t0.sandbox import RANDOM, MissingValue, compiled

SEPARATOR = "|||"
_STAND_IN = "\ufdd0" * len(SEPARATOR)  # for a separator within the data; Unicode keeps this code out of text
_CODE = re.compile(r"\{[{%].*?[}%]\}", re.DOTALL)
LONGEST_TEMPLATE = 100_000  # characters


class TemplateFault(TrainbookError):
    """Whoever knows the data set and the row adds them to the message."""


@dataclass(frozen=True)
class Prompt:
    """`pieces` is the input, cut wherever the template passed from its own words to a field or back."""

    pieces: list[str]
    target: str
    choices: list[str]

    @property
    def input(self) -> str:
        return "".join(self.pieces)


@dataclass(frozen=True)
class Template:
    """`jinja` is `input ||| target`, and `answer_choices` is `one ||| another ||| ...`."""

    jinja: str
    answer_choices: str | None = None

    def __post_init__(self) -> None:
        for part, source in {"jinja": self.jinja, "answer_choices": self.answer_choices or ""}.items():
            if len(source) > LONGEST_TEMPLATE:
                raise TemplateFault(f"its {part} has over {LONGEST_TEMPLATE:,} characters. Shorten it.")
            try:
                compiled(source)
            except jinja2.TemplateSyntaxError as error:
                raise TemplateFault(
                    f"line {error.lineno} of its {part} does not parse: {first_line(error)}. Correct the Jinja."
                ) from None
            except (RecursionError, SyntaxError, ValueError) as error:  # limits of Python's own
                raise TemplateFault(f"its {part} does not compile: {first_line(error)}. Simplify it.") from None

    @property
    def code(self) -> str:
        """What stands in its braces."""
        return code_in(f"{self.jinja} {self.answer_choices or ''}")

    def apply(self, row: Mapping[str, Any], random: np.random.Generator | None = None) -> Prompt | None:
        """`None` if the input or the target is empty. `random` serves the `choice` filter."""
        fields = _protected(row)
        variables = {"row": fields, **fields, RANDOM: random or np.random.default_rng(0)}
        ALLOWANCE.set(Allowance((row, self.jinja, self.answer_choices)))
        choices = []
        if self.answer_choices:
            listed = "".join(_render(self.answer_choices, variables, row))
            variables["answer_choices"] = choices = [choice.strip() for choice in listed.split(SEPARATOR)]
        chunks = _render(self.jinja, variables, row)
        text, *targets = "".join(chunks).split(SEPARATOR)
        if len(targets) != 1 and (targets or text.strip()):
            raise TemplateFault(f"it wrote {SEPARATOR} {len(targets)} times. Put one between input and target.")
        if not text.strip() or not targets[0].strip():
            return None
        first, last = len(text) - len(text.lstrip()), len(text.rstrip())
        edges = sorted({first, last, *(edge for edge in accumulate(map(len, chunks)) if first < edge < last)})
        pieces = [_restored(text[start:end]) for start, end in pairwise(edges)]
        return Prompt(pieces, _restored(targets[0].strip()), list(map(_restored, choices)))


def code_in(jinja: str) -> str:
    return " ".join(_CODE.findall(jinja))


def is_named(column: str, code: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(column)}(?!\w)", code))


def _render(source: str, variables: Mapping[str, Any], row: Mapping[str, Any]) -> list[str]:
    try:
        chunks = list(compiled(source).generate(variables))
        ALLOWANCE.get().require_room(sum(map(len, chunks)))
        return chunks
    except RecursionError:
        raise OverLimit("it calls itself too deeply. Give its macro or its loop an end.") from None
    except SecurityError as error:
        raise TemplateFault(f"{first_line(error)}. A template may read the row's values and no more.") from None
    except (MissingValue, OverLimit):
        raise
    except Exception as error:  # a template is the user's code, and may raise anything
        fields = ", ".join(
            f"{name} ({row[name]!r:.40})" if is_named(name, code_in(source)) else name for name in row
        )
        raise TemplateFault(f"{first_line(error)}. Correct it or the row, whose fields are: {fields}.") from None


def _protected(value: Any) -> Any:
    """A copy, since a template may change the lists that it is given."""
    if isinstance(value, str):
        return value.replace(SEPARATOR, _STAND_IN) if SEPARATOR in value else value
    if isinstance(value, Listed):
        return Listed(_protected(list(value)), _protected(value.text))
    if isinstance(value, Mapping):
        return {name: _protected(each) for name, each in value.items()}
    return [_protected(each) for each in value] if isinstance(value, list) else value


def _restored(text: str) -> str:
    return text.replace(_STAND_IN, SEPARATOR)
