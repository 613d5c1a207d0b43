"""Make a process start and end sooner. It changes the whole process, so only trainbook's own may call it."""

import atexit
import gc
import sys

_USUAL_THRESHOLD = gc.get_threshold()[0]
_THRESHOLD_WHILE_IMPORTING = 100_000


def hasten() -> None:
    """Call it before any large import."""
    # jsonschema imports this where JupyterLab has installed it. It compiles grammars that no notebook needs.
    skip_imports("rfc3987_syntax")
    # Importing torch makes millions of objects, which the collector would scan over and over, and again at exit.
    gc.set_threshold(_THRESHOLD_WHILE_IMPORTING)
    atexit.register(gc.freeze)


def skip_imports(*packages: str) -> None:
    """To a library that only tries these packages, they now look absent."""
    for package in packages:
        sys.modules.setdefault(package, None)  # type: ignore[arg-type]


def collect_as_usual() -> None:
    """Call it after the large imports, or a tensor caught in a cycle would hold its memory for long."""
    if gc.get_threshold()[0] == _THRESHOLD_WHILE_IMPORTING:
        gc.freeze()  # the modules stay for good, so no later scan needs to visit them
        gc.set_threshold(_USUAL_THRESHOLD)
