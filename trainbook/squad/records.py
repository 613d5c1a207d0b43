"""From `data` to flat records, one for each question, as they were written."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.readers.sources import SPLITS, load_from_hub, sample_folder, split_in
from trainbook.readers.tables import SUFFIXES, read_table

# Where a question stands, for messages, and its fields.
Record = tuple[str, dict[str, Any]]
_ENDINGS = (".json", *SUFFIXES)


def records_by_split(data: str) -> dict[str, Iterator[Record]]:
    """A lone file is the `train` split."""
    path = sample_folder(data) if data.startswith("sample:") else Path(data).expanduser()
    if path.is_dir():
        return {split: _file_records(file) for split, file in _split_files(path).items()}
    if path.exists():
        return {"train": _file_records(path)}
    return {
        split: _numbered(f"{data}, {split}", rows)
        for split, rows in load_from_hub(data).items()
        if split in SPLITS
    }


def _split_files(folder: Path) -> dict[str, Path]:
    files = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in _ENDINGS and path.name[0] != "."]
    named = [(split, path) for path in files if (split := split_in(path.stem))]
    if "train" not in dict(named) or len(dict(named)) < len(files):
        raise TrainbookError(
            f"data {folder} should hold one file with train in its name, and at most one each with dev and test "
            f"({', '.join(_ENDINGS)}). It has: {', '.join(path.name for path in files) or 'none'}."
        )
    return dict(named)


def _numbered(source: str, rows: Any) -> Iterator[Record]:
    for number, row in enumerate(rows, start=1):
        yield f"{source} row {number}", row


def _file_records(path: Path) -> Iterator[Record]:
    if path.suffix.lower() not in _ENDINGS:
        raise TrainbookError(f"Cannot read {path}. Save it as one of: {', '.join(_ENDINGS)}.")
    if path.suffix.lower() != ".json":
        table = read_table(path).astype(object)
        return _numbered(f"{path},", table.where(table.notna(), None).to_dict("records"))
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise TrainbookError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except UnicodeDecodeError:
        raise TrainbookError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from None
    except json.JSONDecodeError as error:
        raise TrainbookError(
            f"{path}, line {error.lineno}: {error.msg}. Correct it, or if it has an object a line, name it .jsonl."
        ) from None
    return _nested_records(path, content)


def _nested_records(path: Path, content: Any) -> Iterator[Record]:
    for a, article in enumerate(_objects(content, "data", str(path)), start=1):
        for p, paragraph in enumerate(_objects(article, "paragraphs", f"{path}, article {a}"), start=1):
            where = f"{path}, article {a}, paragraph {p}"
            for q, question in enumerate(_objects(paragraph, "qas", where), start=1):
                shared = {"title": article.get("title"), "context": paragraph.get("context")}
                yield f"{where}, question {q}", question | shared


def _objects(parent: Any, key: str, where: str) -> list[dict[str, Any]]:
    children = parent.get(key) if isinstance(parent, dict) else None
    if not isinstance(children, list) or not all(isinstance(child, dict) for child in children):
        raise TrainbookError(
            f"{where}: {key!r} should be a list of objects. SQuAD's layout nests data, paragraphs and qas; "
            "for flat questions, write one a line in a .jsonl file."
        )
    return children
