"""Time some work in a new process, after its imports, and watch that process's memory."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_TIME_IT = """
import json, sys, time
started = time.monotonic()
work(json.loads(sys.argv[1]))
print(time.monotonic() - started)
"""


class Cost(NamedTuple):
    """`gigabytes` is the peak without mapped files, which the system can drop."""

    seconds: float
    gigabytes: float
    with_mapped_files: float


def time_in_process(code: str, parameters: dict[str, Any], scratch: Path) -> Cost:
    """`code` defines `work(parameters)`. The cache and the run folder go under `scratch`."""
    process = psutil.Popen(
        [sys.executable, "-c", code + _TIME_IT, json.dumps(parameters | {"output_dir": str(scratch / "run")})],
        stdout=subprocess.PIPE,
        env=os.environ | {"HF_DATASETS_CACHE": str(scratch / "cache")},
        text=True,
    )
    own = resident = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            own, resident = max(own, memory.rss - memory.shared), max(resident, memory.rss)
        time.sleep(0.02)
    if process.returncode:
        sys.exit(process.returncode)
    return Cost(float(process.stdout.read()), own / 1e9, resident / 1e9)
