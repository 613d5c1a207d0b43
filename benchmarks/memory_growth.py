"""How the peak memory of a whole `trainbook run` grows with its data."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.peak_memory import watch


def compare_sizes(
    notebook: str, counts: Sequence[int], noun: str, write_data: Callable[[Path, int], dict[str, Any]]
) -> None:
    """`write_data(folder, count)` returns the run's parameters. Each run has an empty cache."""
    peaks = []
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            parameters = write_data(Path(scratch), count)
            flags = [word for name, value in parameters.items() for word in ("-p", name, str(value))]
            exit_code, seconds, peak = watch(
                [sys.executable, "-m", "trainbook", "run", notebook, *flags],
                cwd=scratch,
                env=os.environ | {"HF_DATASETS_CACHE": str(Path(scratch, "cache"))},
                stdout=subprocess.DEVNULL,
            )
        if exit_code:
            sys.exit(exit_code)
        peaks.append(peak)
        print(f"{count:>7,} {noun}: {seconds:.0f} s, {peak / 1e9:.2f} GB", flush=True)
    print(f"{counts[-1] / counts[0]:.0f} times the {noun}: {peaks[-1] / peaks[0]:.2f} times the memory")
