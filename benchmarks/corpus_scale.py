"""Time and memory to take a corpus from a text file to `bert_pretraining`'s first batch, at two sizes.

Each size has a process and a cache of its own. Memory leaves out mapped files, which the system can drop.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timed_process import time_in_process
from trainbook.readers import read_corpus

LINES_PER_DOCUMENT = 100
_PREPARE = """
import trainbook.pretraining, trainbook.training
from benchmarks.notebook_cells import run_until_training
def work(parameters):
    run_until_training("bert_pretraining", parameters)["batches"][0]
"""


def write_corpus(path: Path, megabytes: int, sentences: list[str]) -> None:
    """Documents of real sentences drawn at random. Each line ends in a number, so new words keep coming."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        while file.tell() < megabytes * 10**6:
            draws = random.integers([len(sentences), 10**7], size=(LINES_PER_DOCUMENT, 2)).tolist()
            file.write("".join(f"{sentences[index]} {number}.\n" for index, number in draws).encode() + b"\n")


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
            write_corpus(path := Path(scratch, "corpus.txt"), megabytes, sentences)
            measured.append(time_in_process(_PREPARE, {"data": str(path)}, Path(scratch))[:2])
        print("{:>6,} MB: {:.0f} s, {:.2f} GB".format(megabytes, *measured[-1]), flush=True)
    time_ratio, memory_ratio = np.divide(measured[1], measured[0])
    print(
        f"{sizes[1] / sizes[0]:.0f} times the text: {time_ratio:.1f} times the time, {memory_ratio:.2f} the memory"
    )


if __name__ == "__main__":
    main()
