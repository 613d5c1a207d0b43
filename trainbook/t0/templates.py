"""Prompt templates: Jinja in a sandbox, with PromptSource's conventions."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import jinja2
import numpy as np
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment, SecurityError

from trainbook.errors import TrainbookError, first_line

SEPARATOR = "|||"
_STAND_IN = "\ufdd0" * len(SEPARATOR)  # for a separator within the data; Unicode keeps this code out of text
_RANDOM = "the row's generator"  # not an identifier, so no template can name it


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
            try:
                _compiled(source)
            except jinja2.TemplateSyntaxError as error:
                raise TemplateFault(
                    f"line {error.lineno} of its {part} does not parse: {first_line(error)}. Correct the Jinja."
                ) from None

    def apply(self, row: Mapping[str, Any], random: np.random.Generator | None = None) -> Prompt | None:
        """`None` if the input or the target is empty. `random` serves the `choice` filter."""
        fields = _protected(row)
        variables = {"row": fields, **fields, _RANDOM: random or np.random.default_rng(0)}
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


def _render(source: str, variables: Mapping[str, Any], row: Mapping[str, Any]) -> list[str]:
    try:
        return list(_compiled(source).generate(variables))
    except SecurityError as error:
        raise TemplateFault(f"{first_line(error)}. A template may read the row's values and no more.") from None
    except TemplateFault:
        raise
    except Exception as error:  # a template is the user's code, and may raise anything
        fields = ", ".join(map(str, row))
        raise TemplateFault(f"{first_line(error)}. Correct it or the row, whose fields are: {fields}.") from None


def _protected(value: Any) -> Any:
    """A copy, since a template may change the lists that it is given."""
    if isinstance(value, str):
        return value.replace(SEPARATOR, _STAND_IN)
    if isinstance(value, Mapping):
        return {name: _protected(each) for name, each in value.items()}
    return [_protected(each) for each in value] if isinstance(value, list) else value


def _restored(text: str) -> str:
    return text.replace(_STAND_IN, SEPARATOR)


def _refuse_null(value: Any) -> Any:
    if value is None:
        raise TemplateFault("it writes a value that is null. Fill that in, or skip such rows with {% if %}.")
    return value


@jinja2.pass_context
def _choice(context: Context, items: Sequence[Any]) -> Any:
    return items[int(context[_RANDOM].integers(len(items)))]


def _most_frequent(items: Iterable[Any]) -> list[Any]:
    counts = Counter(items)
    return [item for item, count in counts.items() if count == max(counts.values())]


_SANDBOX = SandboxedEnvironment(undefined=jinja2.StrictUndefined, finalize=_refuse_null)
# Jinja's own random and lipsum are unseeded, so a resumed run would see other text.
_SANDBOX.filters.update(choice=_choice, random=_choice, most_frequent=_most_frequent)
_SANDBOX.globals.update(zip=zip)
del _SANDBOX.globals["lipsum"]


@cache
def _compiled(source: str) -> jinja2.Template:
    return _SANDBOX.from_string(source)
