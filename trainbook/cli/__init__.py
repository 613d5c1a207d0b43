"""The `trainbook` command. It starts without torch, which the notebook's kernel imports."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import trainbook
from trainbook.cli import submit as submit_command
from trainbook.cli.parameter_flags import add_notebook_arguments, given_parameters, parse_value
from trainbook.errors import TrainbookError
from trainbook.launchers import gallery, local
from trainbook.launchers.ending import conclude
from trainbook.settings.parameter_cell import refuse_unknown
from trainbook.storage import publishing
from trainbook.storage.files import read_json
from trainbook.storage.run_folder import RunFolder, check_output_dir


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
            from trainbook.cli.comparing import compare  # only here, since the plots bring in torch

            compare(arguments.runs, arguments.plot)
        elif arguments.command in ("evaluate", "predict"):
            from trainbook.predicting import commands  # which brings in torch

            reading = {key: parse_value(key, text) for key, text in arguments.parameter}
            getattr(commands, arguments.command)(arguments.run, arguments.data, arguments.out, reading)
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

    for name, purpose, output in [
        ("evaluate", "score a finished run's model on labelled data", "a JSON file for the scores"),
        ("predict", "label new data with a finished run's model", "a CSV file (default: RUN/predictions.csv)"),
    ]:
        use = commands.add_parser(name, help=purpose)
        use.add_argument("run", metavar="RUN", help="a finished run's folder")
        use.add_argument("data", metavar="DATA", help="a file or a folder")
        use.add_argument("--out", metavar="FILE", type=Path, help=output)
        use.add_argument(
            "-p", "--parameter", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"),
            help="text_column, label_column or data_config, where DATA leaves them in doubt",
        )  # fmt: skip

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
    """A finished run needs neither its notebook nor its data. False where only a user's notebook can tell how."""
    folder = RunFolder(str(output_dir))
    held = read_json(folder.results).get("notebook") if folder.finished_settings() else None
    if predict is None or (notebook not in gallery.notebooks() and not (held and folder.task.exists())):
        return False
    if held is None:
        raise TrainbookError(
            f"output_dir {folder.path} holds no finished run to predict with. Check the path. To train first, "
            "also give data or preset."
        )
    if held != notebook and notebook in gallery.notebooks():
        raise TrainbookError(
            f"{folder.path} holds a run of {held}. Run that notebook, or choose another output_dir."
        )
    from trainbook.predicting import commands  # which brings in torch

    commands.predict(folder.path, str(predict))
    return True
