"""JSON as rows: an object a line, a list of objects, or a list for each column. The content decides which."""

import re
from pathlib import Path
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.readers.splits import split_in
from trainbook.readers.tables.table import Row, Rows, Table, question
from trainbook.storage.limits import LONGEST_JSON, LONGEST_ROW
from trainbook.storage.structures import parse_json
from trainbook.storage.text_files import Watch, ending, opening_of, read_lines, read_text

_FORMS = "Write an object a line, or one list of objects."
_PAIR = re.compile(r'\[\s*".*\}\s*\]\s*$')


def json_table(path: Path, encoding: str) -> Table:
    if _has_an_object_a_line(path, encoding):
        return Table(str(path), lambda watch: _lines(path, encoding, watch), unit="line")
    text = read_text(path, LONGEST_JSON, "Write it as JSON Lines, which may be of any length.", encoding)
    try:
        rows = _as_rows(path, parse_json(text, str(path))) if text and not text.isspace() else []
    except ValueError as error:
        line, problem = getattr(error, "lineno", 1), getattr(error, "msg", "a number is too long")
        raise TrainbookError(
            f"{path}, line {line}: {problem.removesuffix(' at')}. Correct the JSON, or if it is cut short, "
            "copy it again."
        ) from None
    return Table(str(path), lambda watch: _listed(path, rows, watch))


def _has_an_object_a_line(path: Path, encoding: str) -> bool:
    first, _, rest = opening_of(path, encoding, LONGEST_ROW).lstrip().partition("\n")
    if ending(path) in (".jsonl", ".ndjson"):
        return bool(_PAIR.match(first)) or (not first.startswith("[") and first.strip() != "{")
    return first.startswith("{") and first.rstrip().endswith("}") and bool(re.match(r"\s*\{", rest))


def _lines(path: Path, encoding: str, watch: Watch) -> Rows:
    for number, line in enumerate(read_lines(path, watch, encoding), start=1):
        if line.strip():
            try:
                row = parse_json(line, f"{path}, line {number}")
            except ValueError:
                row = None
            if not isinstance(row := _from_pair(row), dict):
                raise TrainbookError(f"{path}, line {number}: not a JSON object. Write one whole object a line.")
            yield number, _as_labelled(row)


def _as_rows(path: Path, content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    if not isinstance(content, dict):
        raise TrainbookError(f"{path} holds a single value. {_FORMS}")
    if isinstance(content.get("columns"), list) and isinstance(content.get("data"), list):  # pandas' "split"
        names = list(map(str, content["columns"]))
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in content["data"]]
    if "qas" in content:  # one passage with its questions, and not a wrapper of them
        return [content]
    lists = {name: value for name, value in content.items() if isinstance(value, list)}
    of_objects = [name for name, value in lists.items() if not value or isinstance(_from_pair(value[0]), dict)]
    several = [name for name in lists if name in of_objects or split_in(name)]
    if len(several) > 1 and "data" not in of_objects:
        fix = "Save each as a file of its own with an object a line, in one folder if they are train and test."
        shown = (f"{name}: {lists[name][:1]}" for name in several)
        raise question(f"{path} holds several lists of rows: {', '.join(map(repr, several))}. {fix}", shown)
    if of_objects:
        return lists["data" if "data" in of_objects else of_objects[0]]
    if len(lists) == len(content) and len(set(map(len, lists.values()))) == 1:
        return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
    if content and all(isinstance(value, dict) for value in content.values()):
        return _from_nested_objects(content)
    return [content]


def _from_nested_objects(content: dict[str, dict[str, Any]]) -> list[Any]:
    """Rows by their ids, or, as pandas writes by default, each column by its rows' numbers."""
    numbers = list(next(iter(content.values())))
    if not all(number.isdigit() for number in numbers):
        return list(content.values())
    return [{name: column.get(number) for name, column in content.items()} for number in numbers]


def _listed(path: Path, rows: list[Any], watch: Watch) -> Rows:
    for number, row in enumerate(map(_from_pair, rows), start=1):
        if not isinstance(row, dict | str):
            raise question(f"{path}, row {number}: not a JSON object. {_FORMS}", map(str, rows))
        if number % 1000 == 0:
            watch(number / len(rows))
        yield number, _as_labelled(row) if isinstance(row, dict) else {"text": row}


def _from_pair(row: Any) -> Any:
    """spaCy's examples are a text and an object, as in ["At Cley", {"entities": [[3, 7, "PLACE"]]}]."""
    is_pair = isinstance(row, list) and len(row) == 2 and isinstance(row[0], str) and isinstance(row[1], dict)
    return {"text": row[0], **row[1]} if is_pair else row


def _as_labelled(task: Row) -> Row:
    """A task of Label Studio gets a column for each choice made. One of Prodigy loses a label that was refused."""
    if "_task_hash" in task and task.get("answer") in ("reject", "ignore"):
        return task | {name: None for name in ("label", "accept") if name in task}
    if "annotations" not in task:
        return task
    chosen: dict[str, list[Any]] = {}
    try:
        kept = [each for each in task["annotations"] if not each.get("was_cancelled")]
        for result in (result for each in kept for result in each["result"] if "choices" in result["value"]):
            chosen.setdefault(result["from_name"], []).extend(result["value"]["choices"])
        return {"id": task["id"], "data": task["data"], "annotations": task["annotations"]} | chosen
    except (KeyError, TypeError, AttributeError):  # it is a row of some other kind
        return task
