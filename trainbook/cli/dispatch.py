"""From a command line to its work. Each command imports only what it needs, so that small ones answer at once."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from trainbook.cli.arguments import parser
from trainbook.errors import TrainbookError
from trainbook.launchers import gallery, start_up


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    arguments = parser().parse_args(argv)
    try:
        match arguments.command:
            case "list":
                for name, path in gallery.notebooks().items():
                    print(f"{name:<22} {path.parent.name:<21} {gallery.title(path)}")
            case "copy":
                copied = gallery.copy(arguments.name, Path(arguments.directory).expanduser())
                print(f"Copied to {copied}. Edit it, then: trainbook run {shlex.quote(str(copied))}")
            case "run":
                from trainbook.cli.running import run

                return run(arguments, argv)
            case "compare":
                from trainbook.cli.comparing import compare

                compare(arguments.runs, arguments.plot)
            case "submit":
                from trainbook.cli.submitting import submit

                submit(arguments)
            case "evaluate" | "predict" | "export":
                _use_model(arguments)
            case "publish" | "fetch":
                _transfer(arguments)
    except TrainbookError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    return 0


def _use_model(arguments: argparse.Namespace) -> None:
    from trainbook.cli.parameter_flags import parse_value
    from trainbook.predicting import commands

    start_up.collect_as_usual()
    reading = {key: parse_value(key, text) for key, text in arguments.parameter}
    if arguments.command == "export":
        from trainbook.exporting.command import export

        export(arguments.run, arguments.directory, arguments.int8, arguments.data, reading)
    else:
        command = commands.evaluate if arguments.command == "evaluate" else commands.predict
        command(arguments.run, arguments.data, arguments.out, reading)


def _transfer(arguments: argparse.Namespace) -> None:
    from trainbook.storage import publishing
    from trainbook.storage.run_folder import RunFolder

    if arguments.command == "publish":
        folder = RunFolder(arguments.run)
        predicts = folder.finished_settings().get("predict") is not None
        publishing.publish(folder, arguments.url, outputs=arguments.outputs, predictions=predicts)
        print(f"Published to {arguments.url}")
    else:
        folder = RunFolder(arguments.directory)
        publishing.fetch(arguments.url, folder)
        print(f"Model: {folder.model}")
