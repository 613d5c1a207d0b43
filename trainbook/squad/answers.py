"""A question's answers, in any of the usual forms, and where they really stand in its passage."""

import re
import unicodedata
from typing import Any

from trainbook.errors import TrainbookError

_FORM = 'Write "answers": {"text": ["..."], "answer_start": [0]}, with both lists empty if there is no answer.'


def given_answers(where: str, record: dict[str, Any]) -> list[tuple[str, int | None]]:
    """Each answer's text, and its start if one is given. Leaving the field out does not mean "no answer"."""
    if str(record.get("is_impossible")).lower() == "true":
        return []
    answers = record.get("answers")
    if answers is None and record.get("answer") is not None:
        answers = [{"text": record["answer"], "answer_start": record.get("answer_start")}]
    if isinstance(answers, dict) and "text" in answers:
        texts = _as_list(answers["text"])
        starts = [None] * len(texts) if answers.get("answer_start") is None else _as_list(answers["answer_start"])
        if len(starts) != len(texts):
            raise TrainbookError(f"{where}: {len(texts)} answer texts, but {len(starts)} starts. {_FORM}")
        answers = [{"text": text, "answer_start": start} for text, start in zip(texts, starts, strict=True)]
    if not isinstance(answers, list):
        raise TrainbookError(f"{where}: its answers are missing, or not in a known form. {_FORM}")
    pairs = [
        (each.get("text"), each.get("answer_start")) if isinstance(each, dict) else (each, None)
        for each in answers
    ]
    if not all(type(text) in (str, int, float) for text, _ in pairs):
        raise TrainbookError(f"{where}: an answer has no text. {_FORM}")
    return [(str(text), _as_start(start)) for text, start in pairs if str(text).strip()]


def locate(passage: str, text: str, start: int | None) -> tuple[int, int] | None:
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


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_start(value: Any) -> int | None:
    try:
        return int(float(value))
    except (TypeError, ValueError, OverflowError):
        return None
