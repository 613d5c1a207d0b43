"""Run a command, and report its time and the peak resident memory of all its processes together.

python -m benchmarks.peak_memory trainbook run bert_yelp -p preset laptop
"""

import resource
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import psutil


def watch(command: list[str], **options: Any) -> tuple[int, float, int]:
    """The exit code, the seconds and the peak of bytes. `options` are `Popen`'s."""
    started, peak = time.monotonic(), 0
    process = subprocess.Popen(command, **options)
    root = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [root, *root.children(recursive=True)]))
        time.sleep(0.2)
    return process.returncode, time.monotonic() - started, peak


def main(command: list[str]) -> int:
    exit_code, seconds, peak = watch(command)
    # Sampling can miss a brief spike, which the kernel's own record of the largest process cannot.
    largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{seconds:.0f} s; peak memory {peak / 1e9:.2f} GB in all (sampled), "
        f"{largest / 1e9:.2f} GB in the largest process (exact)"
    )
    return exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
