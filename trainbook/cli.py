"""The `trainbook` command. It starts without torch, which the notebook's kernel imports."""

import argparse
import pkgutil
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import trainbook
from trainbook import gallery, publishing
from trainbook.clusters import command as submit_command
from trainbook.errors import TrainbookError
from trainbook.files import read_json
from trainbook.launchers import local
from trainbook.launchers.ending import conclude
from trainbook.parameter_flags import add_notebook_arguments, given_parameters
from trainbook.parameters import refuse_unknown
from trainbook.run_folder import RunFolder, check_output_dir

# By name, since they bring in torch.
_PREDICTS = {
    "bert_yelp": "trainbook.predicting.texts:predict_texts",
    "fine_tune_photos": "trainbook.predicting.images:predict_images",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser().parse_args(argv)
    try:
        if arguments.command == "list":
            for name, path in gallery.notebooks().items():
                print(f"{name:<22} {path.parent.name:<21} {gallery.title(gallery.read(path))}")
        elif arguments.command == "copy":
            copied = gallery.copy(arguments.name, Path(arguments.directory).expanduser())
            print(f"Copied to {copied}. Edit it, then: trainbook run {shlex.quote(str(copied))}")
        elif arguments.command == "compare":
            from trainbook.comparing import compare  # only here, since the plots bring in torch

            compare(arguments.runs, arguments.plot)
        elif arguments.command == "submit":
            submit_command.submit(arguments)
        elif arguments.command == "publish":
            folder = RunFolder(arguments.run)
            predicts = folder.finished_settings().get("predict") is not None
            publishing.publish(folder, arguments.url, outputs=arguments.outputs, predictions=predicts)
            print(f"Published to {arguments.url}")
        elif arguments.command == "fetch":
            publishing.fetch(arguments.url, RunFolder(arguments.directory))
            print(f"Model: {RunFolder(arguments.directory).model}")
        else:
            return _run(arguments, argv)
    except TrainbookError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="trainbook", description="Run training notebooks, here or on a cluster.")
    parser.add_argument("--version", action="version", version=f"trainbook {trainbook.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="list the notebooks")

    run = commands.add_parser("run", help="run a notebook and keep its report")
    add_notebook_arguments(run)
    run.add_argument(
        "--workers", type=int, metavar="N", help="processes on this machine, one per GPU (default: 1)"
    )

    copy = commands.add_parser("copy", help="make an editable copy of a notebook")
    copy.add_argument("name", metavar="NAME")
    copy.add_argument("directory", metavar="DIR", nargs="?", default=".", help="default: the current folder")

    compare = commands.add_parser("compare", help="show finished runs side by side, and plot their curves")
    compare.add_argument("runs", metavar="RUN", nargs="+", type=Path, help="a finished run's folder")
    compare.add_argument("--plot", metavar="FILE", type=Path, default="compare.png", help="default: %(default)s")

    submit_command.add_arguments(commands.add_parser("submit", help="send a notebook to a cluster"))

    publish = commands.add_parser("publish", help="copy a finished run to a URL, without training again")
    publish.add_argument("run", metavar="RUN", help="a finished run's folder")
    publish.add_argument("url", metavar="URL", help="any fsspec URL, such as s3://bucket/name")
    publish.add_argument(
        "--outputs",
        action="store_true",
        help="also the predictions and the report's outputs, which quote your data",
    )

    fetch = commands.add_parser("fetch", help="download a published run")
    fetch.add_argument("url", metavar="URL")
    fetch.add_argument("directory", metavar="DIR", help="a new folder")
    return parser


def _run(arguments: argparse.Namespace, argv: list[str]) -> int:
    path = gallery.find(arguments.notebook)
    notebook = gallery.read_standalone(path)
    parameters = given_parameters(arguments)
    declared = gallery.parameter_values(notebook)
    refuse_unknown(parameters, declared)
    if (publish := (declared | parameters).get("publish")) is not None:
        publishing.check_url(publish)  # before the command is printed, or a report is begun
    layout = local.Layout.from_environment(arguments.workers)

    output_dir = (declared | parameters).get("output_dir")
    check_output_dir(output_dir)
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
    conclude(outcome, folder, declared | parameters)
    if outcome.stopped:
        print(f"Resume with: trainbook {shlex.join(argv)}", file=sys.stderr)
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
