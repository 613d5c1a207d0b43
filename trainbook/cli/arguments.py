"""The commands and their flags. Nothing that does their work is imported, so that `--help` answers at once."""

import argparse
from pathlib import Path

import trainbook


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser(prog="trainbook", description="Run training notebooks, here or on a cluster.")
    whole.add_argument("--version", action="version", version=f"trainbook {trainbook.__version__}")
    commands = whole.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="list the notebooks")

    run = commands.add_parser("run", help="run a notebook and keep its report")
    _add_notebook(run)
    run.add_argument(
        "--workers", type=int, metavar="N", help="processes on this machine, one per GPU (default: 1)"
    )

    for name, purpose, output in [
        ("evaluate", "score a finished run's model on labelled data", "a JSON file for the scores"),
        (
            "predict",
            "label new data with a finished run's model",
            "CSV, or SRT (default: RUN/predictions.csv)",
        ),
    ]:
        use = commands.add_parser(name, help=purpose)
        use.add_argument("run", metavar="RUN", help="a finished run's folder")
        use.add_argument("data", metavar="DATA", help="a file or a folder")
        use.add_argument("--out", metavar="FILE", type=Path, help=output)
        use.add_argument(
            "-p", "--parameter", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"),
            help="a column, data_config, encoding, separator or header, where DATA leaves it in doubt"
            + "; or top_labels, for a classifier of texts" * (name == "predict"),
        )  # fmt: skip

    export = commands.add_parser("export", help="write a finished run's model for ONNX Runtime")
    export.add_argument("run", metavar="RUN", help="a finished run's folder")
    export.add_argument("directory", metavar="DIR", type=Path, help="a new folder")
    export.add_argument("--to", choices=["onnx"], default="onnx", help="the format (default: %(default)s)")
    export.add_argument("--int8", action="store_true", help="also quantize it, and score it before and after")
    export.add_argument(
        "--data", metavar="DATA", help="labelled data for those scores (default: the run's test rows)"
    )
    export.add_argument(
        "-p", "--parameter", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"), help="as for evaluate"
    )

    copy = commands.add_parser("copy", help="make an editable copy of a notebook")
    copy.add_argument("name", metavar="NAME")
    copy.add_argument("directory", metavar="DIR", nargs="?", default=".", help="default: the current folder")

    compare = commands.add_parser("compare", help="show finished runs side by side, and plot their curves")
    compare.add_argument("runs", metavar="RUN", nargs="+", type=Path, help="a finished run's folder")
    compare.add_argument("--plot", metavar="FILE", type=Path, default="compare.png", help="default: %(default)s")

    _add_job(commands.add_parser("submit", help="send a notebook to a cluster"))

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
    return whole


def _add_notebook(command: argparse.ArgumentParser) -> None:
    command.add_argument("notebook", metavar="NAME_OR_PATH", help="a name from `list`, or an .ipynb or .py file")
    command.add_argument(
        "-p", "--parameter", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"),
        help="set a parameter, overriding any file; lists and dicts are JSON or YAML",
    )  # fmt: skip
    command.add_argument(
        "-f", "--file", action="append", default=[], type=Path, help="read parameters from a YAML or JSON file"
    )


def _add_job(command: argparse.ArgumentParser) -> None:
    _add_notebook(command)
    add = command.add_argument
    targets = ["kubeflow", "pytorchjob", "determined"]
    add("--to", required=True, choices=targets, help="a TrainJob, a PyTorchJob or a folder")
    add("--dry-run", action="store_true", help="print the YAML and create nothing")
    add("--image", help="an image built from trainbook's Dockerfile")
    add("--nodes", type=int, default=1, metavar="N", help="pods (default: 1)")
    add("--gpus", type=int, default=0, metavar="N", help="for each node")
    add("--workers", type=int, metavar="N", help="processes on each node (default: one for each GPU, or 1)")
    add("--cpu", metavar="CORES", help="for each node, such as 4 or 500m")
    add("--memory", metavar="SIZE", help="for each node, such as 8Gi")
    add("--volume", metavar="CLAIM[:MOUNT]", help="for data and results (default mount: /mnt/trainbook)")
    add("--secret", action="append", default=[], metavar="[VARIABLE=]SECRET:KEY", help="a variable from a Secret")
    add("--env", action="append", default=[], metavar="NAME=VALUE", help="a variable that is no secret")
    add("--namespace", help="default: that of kubectl's context")
    add("--name", help="default: the notebook's, with a random ending")
    add("--runtime", default="torch-distributed", help="of a TrainJob (default: %(default)s)")
    add("--out", metavar="DIR", help="for Determined, the folder to write (default: the job's name)")
