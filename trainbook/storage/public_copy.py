"""What is published of a finished run: a fixed list of files, with no row of the data and no local path."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainbook.storage.credentials import scrubbed
from trainbook.storage.files import read_json
from trainbook.storage.redaction import Redactor
from trainbook.storage.run_folder import HISTORY, RunFolder

Content = Path | bytes  # a file as it is, or what stands in for it
# For a run whose run.json does not list its model's files.
_USUAL_MODEL_FILES = re.compile(
    r"""model(-\d+-of-\d+)?\.safetensors | model\.safetensors\.index\.json | (model|answering)\.py | README\.md
    | ((generation|tokenizer|processor|preprocessor)_)?config\.json | chat_template\.jinja | bpe\.codes
    | (tokenizer|special_tokens_map|added_tokens|vocab|entity_vocab|vocabulary)\.json | (vocab|merges)\.txt
    | (tokenizer|spiece|spm|sentencepiece|sentencepiece\.bpe)\.model""",
    re.VERBOSE,
)


def public_copy(folder: RunFolder, outputs: bool = False, predictions: bool = False) -> dict[str, Content]:
    """By name within the run. `outputs` adds all that quotes the data, and `predictions` only predictions.csv."""
    names = ["results.json", "run.json", "report.ipynb", "log.jsonl", "task.py", *_model_files(folder)]
    names += ["predictions.csv"] * (outputs or predictions) + ["predictions.json", "notebook_code.py"] * outputs
    files: dict[str, Content] = {name: folder.path / name for name in names if (folder.path / name).is_file()}
    redactor = Redactor()
    for name in list(files):  # the settings first, so that their paths are known when they turn up again
        path = folder.path / name
        if name in ("results.json", "run.json"):
            files[name] = _edited_json(path, lambda record: redactor.value(_without_file_names(record)))
        elif name == "report.ipynb":
            del files[name]
            with suppress(ValueError):  # one that is cut short is no notebook
                files[name] = _edited_json(path, lambda report: _public_report(report, redactor, outputs))
        elif name.endswith("config.json"):
            files[name] = _edited_json(path, _without_origins)
        elif name.endswith((".py", ".md")):  # in the model's own, only what is known to be private changes
            edit = redactor.known if name.startswith("model/") else Redactor(redactor.found).code
            files[name] = edit(path.read_bytes().decode()).encode()
    return files


def left_out_of_model(folder: RunFolder) -> list[str]:
    return sorted(set(_in_model(folder)) - set(_model_files(folder)))


def _in_model(folder: RunFolder) -> list[str]:
    paths = (path for path in folder.model.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return sorted(path.relative_to(folder.path).as_posix() for path in paths)


def _model_files(folder: RunFolder) -> list[str]:
    listed = read_json(folder.record).get("model_files")

    def is_own(name: str) -> bool:
        return bool(_USUAL_MODEL_FILES.fullmatch(name)) if listed is None else name in listed

    return [name for name in _in_model(folder) if is_own(name[len("model/") :]) or name == f"model/{HISTORY}"]


def _edited_json(path: Path, edit: Callable[[Any], Any]) -> bytes:
    original = path.read_bytes()
    edited = edit(json.loads(original))
    if edited == json.loads(original):
        return original
    return f"{json.dumps(edited, indent=2, ensure_ascii=False)}\n".encode()


def _without_file_names(record: dict[str, Any]) -> dict[str, Any]:
    skipped = record.get("skipped_images")
    return record | {"skipped_images": len(skipped)} if isinstance(skipped, dict) else record


def _without_origins(config: Any, name: str = "") -> Any:
    """Only where it was loaded from: a token or a class's name may look like a path, and must stay."""
    if isinstance(config, dict):
        return {key: _without_origins(value, key) for key, value in config.items()}
    if name.endswith("name_or_path"):
        return Redactor().value(config, "model")
    return Redactor().value(config, name) if name.endswith(("_file", "_path", "_dir")) else config


def _public_report(report: dict[str, Any], redactor: Redactor, outputs: bool) -> dict[str, Any]:
    _keep_metadata(report, "kernelspec", "language_info")
    for cell in report.get("cells", []):
        _keep_metadata(cell, "tags")
        source = "".join(cell["source"])
        if {"parameters", "injected-parameters"} & set(cell["metadata"].get("tags", [])):
            source = redactor.code(source)
        elif cell["cell_type"] == "code":  # apart: what only looks private here is not sought in the model's code
            source = Redactor(redactor.found).code(source)
        cell["source"] = scrubbed(redactor.text(source)).splitlines(keepends=True)
        if cell["cell_type"] == "code" and outputs:
            cell["outputs"] = _each_text(cell["outputs"], lambda text: scrubbed(redactor.known(text)))
        elif cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return report


def _keep_metadata(part: dict[str, Any], *keys: str) -> None:
    for key in part.get("metadata", {}).keys() - set(keys):
        del part["metadata"][key]


def _each_text(value: Any, edit: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: item if key.startswith("image/") else _each_text(item, edit) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, edit) for item in value]
    return edit(value) if isinstance(value, str) else value
