"""The `trainbook` command. It starts without torch, which the notebook's kernel imports."""

import argparse
import json
import pkgutil
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import trainbook
from trainbook import gallery
from trainbook.errors import TrainbookError
from trainbook.files import read_json
from trainbook.launchers import local
from trainbook.parameters import refuse_unknown
from trainbook.run_folder import RunFolder
from trainbook.structures import parse_yaml, read_yaml

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_INTEGER = re.compile(r"-?(0|[1-9]\d*)")
_DECIMAL = re.compile(r"-?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# Names and paths stay text even when they look like numbers, as a sweep's folder 1e-4 does.
_TEXT_PARAMETERS = re.compile(r"\w*data|data_config|model|output_dir|predict|\w+_column")
# By name, since they bring in torch.
_PREDICTS = {
    "bert_yelp": "trainbook.predicting.texts:predict_texts",
    "fine_tune_photos": "trainbook.predicting.images:predict_images",
}
_SYNTAX_FIX = "Write it as YAML or JSON."


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser().parse_args(argv)
    try:
        if arguments.command == "list":
            for name, path in gallery.notebooks().items():
                print(f"{name:<20} {path.parent.name:<22} {gallery.title(gallery.read(path))}")
        elif arguments.command == "copy":
            copied = gallery.copy(arguments.name, Path(arguments.directory).expanduser())
            print(f"Copied to {copied}. Edit it, then: trainbook run {shlex.quote(str(copied))}")
        else:
            return _run(arguments, argv)
    except TrainbookError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="trainbook", description="Run and copy training notebooks.")
    parser.add_argument("--version", action="version", version=f"trainbook {trainbook.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="list the notebooks")

    run = commands.add_parser("run", help="run a notebook and keep its report")
    run.add_argument("notebook", metavar="NAME_OR_PATH", help="a name from `list`, or an .ipynb or .py file")
    run.add_argument(
        "-p", "--parameter", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"),
        help="set a parameter, overriding any file; lists and dicts are JSON or YAML",
    )  # fmt: skip
    run.add_argument(
        "-f",
        "--file",
        action="append",
        default=[],
        type=Path,
        help="read parameters from a YAML or JSON file",
    )
    run.add_argument(
        "--workers", type=int, metavar="N", help="processes on this machine, one per GPU (default: 1)"
    )

    copy = commands.add_parser("copy", help="make an editable copy of a notebook")
    copy.add_argument("name", metavar="NAME")
    copy.add_argument("directory", metavar="DIR", nargs="?", default=".", help="default: the current folder")
    return parser


def _run(arguments: argparse.Namespace, argv: list[str]) -> int:
    path = gallery.find(arguments.notebook)
    notebook = gallery.read_standalone(path)
    parameters = {key: value for file in arguments.file for key, value in read_parameter_file(file).items()}
    parameters |= {key: parse_value(key, text) for key, text in arguments.parameter}
    declared = gallery.parameter_values(notebook)
    refuse_unknown(parameters, declared)
    layout = local.Layout.from_environment(arguments.workers)

    output_dir = (declared | parameters).get("output_dir")
    if not isinstance(output_dir, str | int | float | None) or output_dir == "":
        raise TrainbookError(f"Parameter output_dir cannot be {output_dir!r}: it should be a folder's path.")
    if parameters.keys() == {"output_dir", "predict"} and _predict_without_notebook(path.stem, **parameters):
        return 0
    folder = None
    if layout.is_first_node:
        folder = RunFolder.create(path.stem) if output_dir is None else RunFolder(str(output_dir))
        with folder.claimed():  # a quick refusal, before the kernel starts and claims it for good
            if "output_dir" in declared and output_dir is None:
                parameters["output_dir"] = str(folder.path)
                argv = [*argv, "-p", "output_dir", str(folder.path)]
                print(f"If this run stops, resume it with: trainbook {shlex.join(argv)}", flush=True)

    outcome = local.launch(notebook, parameters, layout, folder)
    if outcome.error:
        print(outcome.error if outcome.stopped else f"Error: {outcome.error}", file=sys.stderr)
        if outcome.stopped:
            print(f"Resume with: trainbook {shlex.join(argv)}", file=sys.stderr)
        elif outcome.report:
            print(f"The traceback is in {outcome.report}", file=sys.stderr)
    elif folder:
        if folder.is_finished:
            print(f"\n{headline(read_json(folder.results))}\nModel:  {folder.model}")
        print(f"Report: {outcome.report}")
    return outcome.exit_code


def _predict_without_notebook(notebook: str, output_dir: Any, predict: Any) -> bool:
    """A saved `transformers` classifier needs neither its notebook nor its data. False for any other run."""
    folder = RunFolder(str(output_dir))
    if predict is None or notebook not in _PREDICTS:
        return False
    if not folder.finished_settings():
        raise TrainbookError(
            f"output_dir {folder.path} holds no finished run to predict with. Check the path. To train first, "
            "also give data or preset."
        )
    if (held := read_json(folder.results).get("notebook")) != notebook:
        raise TrainbookError(
            f"{folder.path} holds a run of {held}. Run that notebook, or choose another output_dir."
        )
    pkgutil.resolve_name(_PREDICTS[notebook])(folder.path, str(predict))
    return True


def headline(results: dict[str, Any]) -> str:
    metrics = results["metrics"]
    name = next(iter(metrics))
    text = f"{name} {metrics[name]:.3f}"
    if f"{name}_low" in metrics:
        text += f" (95% interval {metrics[f'{name}_low']:.3f} to {metrics[f'{name}_high']:.3f})"
    return f"Score:  {text}, baseline {results['baseline'][name]:.3f}"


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
