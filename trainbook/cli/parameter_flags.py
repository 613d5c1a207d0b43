"""`-p` and `-f`, which `run` and `submit` share."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from trainbook.errors import TrainbookError
from trainbook.storage.structures import parse_yaml, read_yaml

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_INTEGER = re.compile(r"-?(0|[1-9]\d*)")
_DECIMAL = re.compile(r"-?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# Names and paths stay text even when they look like numbers, as a sweep's folder 1e-4 does.
_TEXT_PARAMETERS = re.compile(
    r"\w*data|data_config|encoding|separator|missing_labels|model|output_dir|predict|publish|\w+_columns?"
)
_SYNTAX_FIX = "Write it as YAML or JSON."


def given_parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    from_files = {key: value for file in arguments.file for key, value in read_parameter_file(file).items()}
    return from_files | {key: parse_value(key, text) for key, text in arguments.parameter}


def parse_value(key: str, text: str) -> Any:
    """The value that a person typing `-p key text` means."""
    if text.lower() in _WORDS and (_WORDS[text.lower()] is None or not _TEXT_PARAMETERS.fullmatch(key)):
        return _WORDS[text.lower()]
    if _TEXT_PARAMETERS.fullmatch(key):
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return parse_yaml(text, f"-p {key}", _SYNTAX_FIX) if text.startswith(("{", "[")) else text


def read_parameter_file(path: Path) -> dict[str, Any]:
    parameters = read_yaml(path, _SYNTAX_FIX)
    if not isinstance(parameters, dict | None):
        raise TrainbookError(f"{path} should map parameter names to values, as in `batch_size: 32`.")
    try:
        return json.loads(json.dumps(parameters or {}))
    except TypeError as error:  # a set, or bytes
        raise TrainbookError(f"{path}: {error}. Use text, numbers, lists and mappings.") from None
