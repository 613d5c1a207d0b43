"""Time and memory to take a corpus from a text file to `bert_pretraining`'s first batch, at two sizes.

Each size has a process and a cache of its own. Memory leaves out mapped files, which the system can drop.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from trainbook.readers import read_corpus

LINES_PER_DOCUMENT = 100
_PREPARE = """
import json, time
import trainbook.pretraining, trainbook.training
from benchmarks.notebook_cells import run_until_training
started = time.monotonic()
notebook = run_until_training("bert_pretraining", json.loads(input()))
notebook["batches"][0]
print(time.monotonic() - started)
"""


def write_corpus(path: Path, megabytes: int, sentences: list[str]) -> None:
    """Documents of real sentences drawn at random. Each line ends in a number, so new words keep coming."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        while file.tell() < megabytes * 10**6:
            draws = random.integers([len(sentences), 10**7], size=(LINES_PER_DOCUMENT, 2)).tolist()
            file.write("".join(f"{sentences[index]} {number}.\n" for index, number in draws).encode() + b"\n")


def prepare(path: Path) -> tuple[float, float]:
    """Seconds, and the peak of gigabytes."""
    environment = os.environ | {"HF_DATASETS_CACHE": str(path.with_name("cache"))}
    parameters = {"data": str(path), "output_dir": str(path.with_name("run"))}
    process = psutil.Popen(
        [sys.executable, "-c", _PREPARE], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True
    )
    print(json.dumps(parameters), file=process.stdin, flush=True)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.02)
    return float(process.stdout.read()), peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs=2, default=[100, 1000])
    sizes = parser.parse_args().megabytes
    has_mirror = os.environ.get("TRAINBOOK_MIRROR")
    corpus = (
        read_corpus("Salesforce/wikitext", config="wikitext-2-v1")
        if has_mirror
        else read_corpus("sample:python-docs")
    )
    sentences = [each for _, (text, _) in corpus.passages() for each in text.replace(". ", "\n").split("\n")]
    measured = []
    for megabytes in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            write_corpus(Path(scratch, "corpus.txt"), megabytes, sentences)
            measured.append(prepare(Path(scratch, "corpus.txt")))
        print("{:>6,} MB: {:.0f} s, {:.2f} GB".format(megabytes, *measured[-1]), flush=True)
    time_ratio, memory_ratio = np.divide(measured[1], measured[0])
    print(
        f"{sizes[1] / sizes[0]:.0f} times the text: {time_ratio:.1f} times the time, {memory_ratio:.2f} the memory"
    )


if __name__ == "__main__":
    main()
