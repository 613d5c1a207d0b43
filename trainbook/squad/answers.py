"""A question's answers, in any of the usual forms, and where they are in its passage."""

import ast
import re
import unicodedata
from contextlib import suppress
from typing import Any

from trainbook.readers.fields import SkipRow
from trainbook.readers.tables.table import Row, Unreadable, is_blank
from trainbook.storage.structures import parse_json

Span = tuple[int, int]
PLACEHOLDER = "NaN or a placeholder as the answer"
_FORM = 'Write "answers": {"text": ["..."], "answer_start": [0]}, with both lists empty if there is no answer.'
_PLACEHOLDERS = {"nan", "none", "null", "na", "n/a", "#n/a", "<na>", "-"}
_LONGEST_LIST = 1_000_000  # characters; Python's parser takes hundreds of bytes for each
# NumPy puts no commas between the items of a list, and wraps a list in array(..., dtype=...).
_NUMPY_SYNTAX = re.compile(
    r"""(?P<item>'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[\d.]+|\})(?P<gap>\s++(?=['"{\d-]))?"""
    r"|(?P<nan>nan)|,\s*+dtype=[^)]*|(?:array|np\.\w+)(?=\()"
)


def given_answers(record: Row, passage: str) -> list[tuple[str, int | None]]:
    """Each answer's text, and its start if one is given. Only a blank or an empty list means "no answer"."""
    if str(_readable(record.get("is_impossible"))).strip().lower() in ("true", "yes", "1", "1.0"):
        return []
    is_single = is_blank(record.get("answers")) and "answer" in record
    answers = _readable(record.get("answer" if is_single else "answers"))
    if answers is None and not is_single:
        raise ValueError(f"its answers are missing. {_FORM}")
    if isinstance(answers, str) and (not is_single or answers == "[]" or answers.strip() not in passage):
        answers = _from_text(answers, passage)
    pairs = _pairs(answers, record.get("answer_start"))
    if not all(text is None or type(text) in (str, int, float) for text, _ in pairs):
        raise ValueError(f"an answer has no text. {_FORM}")
    real = [(str(text), _as_start(start)) for text, start in pairs if not _is_placeholder(text, passage)]
    given = [(text, start) for text, start in real if text.strip()]
    if not given and len(real) < len(pairs):
        raise SkipRow(PLACEHOLDER)
    return given


def locate(passage: str, text: str, start: int | None) -> Span | None:
    """The characters of the occurrence nearest to `start`, without any white space around them.

    Where the text is not there as given, the kind of white space and the spelling of accents may differ.
    """
    text, expected = text.strip(), (start or 0) + len(text) - len(text.lstrip())
    if start is not None and start >= 0 and passage.startswith(text, expected):
        return expected, expected + len(text)
    forms = (unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text))
    loose = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    # Whole words first, so that "one" does not move into "stone".
    for pattern in (rf"(?<!\w)(?=({re.escape(text)}|{loose})(?!\w))", f"(?=({re.escape(text)}|{loose}))"):
        if spans := [match.span(1) for match in re.finditer(pattern, passage)]:
            return min(spans, key=lambda span: abs(span[0] - expected))
    return None


def _readable(value: Any) -> Any:
    if isinstance(value, Unreadable):
        raise SkipRow(value.reason)
    return value


def _pairs(answers: Any, starts: Any) -> list[tuple[Any, Any]]:
    """`starts` is a column of its own, which is used if it has a start for each answer."""
    if isinstance(answers, dict):
        if "text" not in answers:
            raise ValueError(f"its answers are not in a known form. {_FORM}")
        texts, starts = _as_list(answers["text"]), answers.get("answer_start")
        if starts is not None and len(_as_list(starts)) != len(texts):
            raise ValueError(f"{len(texts)} answer texts, but {len(_as_list(starts))} starts. {_FORM}")
        answers = texts
    answers, starts = _as_list(answers), _as_list(_parsed(starts) if isinstance(starts, str) else starts)
    starts = starts if len(starts) == len(answers) else [None] * len(answers)
    return [
        (each.get("text", each), each.get("answer_start")) if isinstance(each, dict) else (each, start)
        for each, start in zip(answers, starts, strict=True)
    ]


def _from_text(text: str, passage: str) -> Any:
    value = _parsed(text)
    if value is text and re.match(r"""\s*(array\()?[\[{]\s*['"{]""", text) and text.strip() not in passage:
        raise ValueError(
            f"cannot read the answers {text!r:.80}, which may be cut short. Save the table as JSON Lines, "
            'as pandas does with to_json("questions.jsonl", orient="records", lines=True).'
        )
    return value


def _parsed(text: str) -> Any:
    """The list or object that a cell holds, as JSON, Python or NumPy writes it; or else the text itself."""
    if text.lstrip().startswith(("{", "[", "array(")) and len(text) <= _LONGEST_LIST:
        with suppress(ValueError):
            return parse_json(text, "a cell of answers")
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(_NUMPY_SYNTAX.sub(_as_python, text.strip()))
    return text


def _as_python(match: re.Match[str]) -> str:
    return "'nan'" if match["nan"] else (match["item"] or "") + "," * bool(match["gap"])


def _is_placeholder(text: Any, passage: str) -> bool:
    """A word such as "None" may be the answer, but "nan" is not found in "finance"."""
    if not isinstance(text, str):
        return text is None or text != text
    word = text.strip()
    return word.lower() in _PLACEHOLDERS and not re.search(rf"(?<!\w){re.escape(word)}(?!\w)", passage)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_start(value: Any) -> int | None:
    try:
        return int(float(value))
    except (TypeError, ValueError, OverflowError):
        return None
