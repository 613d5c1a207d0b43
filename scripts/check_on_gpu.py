"""Run every notebook on real data under plain papermill. Fail unless CUDA trained it, to its floor or above."""

import argparse
import subprocess
import sys
from pathlib import Path

import torch

from scripts.floors import shortfalls
from scripts.notebook_checks import checks_of
from trainbook.launchers import gallery
from trainbook.storage.files import read_json


def check(notebook: Path, out: Path) -> list[str]:
    name, folder = notebook.stem, out / notebook.stem
    if folder.exists():  # a finished folder would be reported again, and not trained
        return [f"{folder} exists: delete it, or choose another --out"]
    command = [
        sys.executable,
        "-m",
        "papermill",
        "--no-progress-bar",
        str(notebook),
        str(out / notebook.name),
    ]
    if subprocess.run([*command, "-p", "preset", "laptop", "-p", "output_dir", str(folder)]).returncode:
        return [f"{name} failed: see {out / notebook.name}"]
    results = read_json(folder / "results.json")
    print(f"{name} on {results['device']['name']} in {results['seconds']:.0f} s: {results['metrics']}")
    device = results["device"]["type"]
    return shortfalls(results) + ([] if device == "cuda" else [f"{name} trained on {device}, and not on CUDA"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/gpu"), help="for executed notebooks and run folders"
    )
    out = parser.parse_args().out
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA device. Check the driver, and that torch is a CUDA build.")
    out.mkdir(parents=True, exist_ok=True)
    notebooks = [path for name, path in gallery.notebooks().items() if not checks_of(name).walk_through]
    problems = [problem for notebook in notebooks for problem in check(notebook, out)]
    print("\n".join(problems) or "Every notebook trained on CUDA and reached its floor.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
