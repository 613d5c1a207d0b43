"""A held-out score means something only if the model has never seen the data."""

import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from trainbook.errors import TrainbookError
from trainbook.storage.files import checksum
from trainbook.t0.mixture_files import Entry

_ORIGINAL_T5 = re.compile(r"(google-t5/)?t5-(small|base|large|3b|11b)")
_FILM_REVIEWS = {"rotten_tomatoes", "sst", "sst2", "sst5"}  # cut from the same sentences, and part of GLUE
_IN_T5S_TRAINING = {"glue", "super_glue", "squad", "squad_v2", "cnn_dailymail", *_FILM_REVIEWS}


def refuse_leaks(training: Sequence[Entry], held_out: Sequence[Entry], model: str) -> None:
    identities = {id(entry): _identity(entry) for entry in (*training, *held_out)}
    for trained, scored in product(training, held_out):
        (source, config), (other_source, other_config) = identities[id(trained)], identities[id(scored)]
        same_rows = source == other_source and (config == other_config or None in (config, other_config))
        if same_rows or trained.name == scored.name:
            raise TrainbookError(
                f"Data set {scored.name} is held out, but {trained.name} under train has the same "
                f"{'data' if same_rows else 'name'}. Remove it from one of the two."
            )
    for entry in held_out:
        if _ORIGINAL_T5.fullmatch(model) and _hub_name(entry) in _IN_T5S_TRAINING:
            raise TrainbookError(
                f"Data set {entry.name} cannot be held out from {model}, whose own training had its rows. "
                "Remove it from held_out, or choose an LM-adapted T5, such as google/t5-small-lm-adapt."
            )


def _hub_name(entry: Entry) -> str:
    return "" if isinstance(entry.data, Path) else entry.data.rpartition("/")[2].lower()


def _identity(entry: Entry) -> tuple[str, str | None]:
    """A copy of a file is the same data, and so is another split of a Hub set."""
    if isinstance(entry.data, Path):
        return checksum(entry.data) if entry.data.is_file() else str(entry.data), None
    if _hub_name(entry) in _FILM_REVIEWS or (_hub_name(entry), entry.config) == ("glue", "sst2"):
        return "film reviews", None
    return _hub_name(entry), entry.config
