"""`trainbook run`."""

import argparse
import shlex
import sys
from typing import Any

from trainbook.cli.parameter_flags import given_parameters
from trainbook.errors import TrainbookError
from trainbook.launchers import gallery, start_up
from trainbook.launchers.ending import conclude
from trainbook.launchers.layout import Layout
from trainbook.launchers.local import launch
from trainbook.launchers.parameters import checked_values
from trainbook.settings.reading import FileOptions
from trainbook.storage.files import read_json
from trainbook.storage.run_folder import RunFolder


def run(arguments: argparse.Namespace, argv: list[str]) -> int:
    path = gallery.find(arguments.notebook)
    notebook = gallery.read_standalone(path)
    parameters = given_parameters(arguments)
    values = checked_values(notebook, parameters)
    layout = Layout.from_environment(arguments.workers)
    output_dir = values.get("output_dir")
    is_prediction = parameters.keys() - FileOptions.__annotations__ == {"output_dir", "predict"}
    if is_prediction and _predict_without_notebook(path.stem, **parameters):
        return 0
    folder = None
    if layout.is_first_node:
        folder = RunFolder.create(path.stem) if output_dir is None else RunFolder(str(output_dir))
        with folder.claimed():  # a quick refusal, before the kernel starts and claims it for good
            if "output_dir" in values and output_dir is None:
                parameters["output_dir"] = str(folder.path)
                argv = [*argv, "-p", "output_dir", str(folder.path)]
                print(f"If this run stops, resume it with: trainbook {shlex.join(argv)}", flush=True)

    outcome = launch(notebook, parameters, layout, folder)
    conclude(outcome, folder, values)
    if outcome.stopped:
        print(f"Resume with: trainbook {shlex.join(argv)}", file=sys.stderr)
    return outcome.exit_code


def _predict_without_notebook(notebook: str, output_dir: Any, predict: Any, **reading: Any) -> bool:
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

    start_up.collect_as_usual()
    commands.predict(folder.path, str(predict), reading=reading)
    return True
