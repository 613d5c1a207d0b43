import json
import subprocess
import sys
from pathlib import Path

import nbformat
from safetensors.torch import load_file

from scripts.notebook_checks import notebooks

ROOT = Path(__file__).parents[2]
NOTEBOOKS = list(notebooks().values())
TRAINBOOK = [sys.executable, "-m", "trainbook"]


def call(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)


def succeed(*command, **options):
    done = call(*command, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def flags(parameters):
    return [
        word
        for name, value in parameters.items()
        for word in ("-p", name, json.dumps(value) if isinstance(value, dict | list) else str(value))
    ]


def results_of(folder):
    return json.loads((Path(folder) / "results.json").read_text())


def log_of(folder):
    return [json.loads(line) for line in (Path(folder) / "log.jsonl").read_text().splitlines()]


def weights_of(folder):
    return load_file(Path(folder) / "model" / "model.safetensors")


def largest_gap(first, second):
    assert first.keys() == second.keys()
    return max((first[name].cpu() - second[name].cpu()).abs().max().item() for name in first)


def contents_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def outputs_of(notebook_path):
    cells = nbformat.read(notebook_path, as_version=4).cells
    return [output for cell in cells for output in cell.get("outputs", [])]


def write_notebook(*cells, parameters="output_dir = None\nrate = 1\nname = None"):
    first = nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]})
    kernel = {"name": "a-kernel-that-is-not-installed", "display_name": "Gone", "language": "python"}
    cells = [first, *map(nbformat.v4.new_code_cell, cells)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), "mine.ipynb")
