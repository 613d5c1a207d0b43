"""Where `data` points: a bundled sample, a file, a folder of split files, the mirror or the Hub."""

import os
import re
from pathlib import Path

import datasets
import pandas as pd

from trainbook.errors import TrainbookError, first_line, unknown_name
from trainbook.readers.tables import SUFFIXES, from_arrow, read_table

SAMPLES = Path(__file__).parents[1] / "samples"
SPLITS = ("train", "validation", "test")
_SPLIT_ALIASES = {
    "training": "train",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "testing": "test",
}
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILE_ENDINGS = (*SUFFIXES, ".tsv", ".txt", ".json", ".gz", ".zip", ".xlsx", ".xls")


def read_source(data: str) -> dict[str, pd.DataFrame]:
    """The tables by split. A lone file is the `train` split, and a Hub set may have splits of other names."""
    path = Path(data).expanduser()
    if data.startswith("sample:"):
        return _read_folder(sample_folder(data))
    if path.is_dir():
        return _read_folder(path)
    if path.exists():
        return {"train": read_table(path)}
    return {name: from_arrow(rows.data.table) for name, rows in load_from_hub(data).items()}


def split_name(name: str) -> str:
    return _SPLIT_ALIASES.get(name.lower(), name.lower())


def split_in(name: str) -> str | None:
    """The one split that a file's name mentions, as dev-v2.0 does."""
    splits = {split_name(word) for word in re.findall("[a-z]+", name.lower())} & set(SPLITS)
    return splits.pop() if len(splits) == 1 else None


def sample_folder(data: str) -> Path:
    name, bundled = data.removeprefix("sample:"), [folder.name for folder in SAMPLES.iterdir()]
    if name not in bundled:
        raise unknown_name("sample", name, bundled)
    return SAMPLES / name


def _read_folder(folder: Path) -> dict[str, pd.DataFrame]:
    files = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in SUFFIXES]
    files = [path for path in files if not path.name.startswith(".")]
    splits = [split_name(path.stem) for path in files]
    if "train" not in splits or len(set(splits)) < len(splits) or not set(splits) <= set(SPLITS):
        raise TrainbookError(
            f"data {folder} should hold one file named train, and at most one each named validation and test "
            f"({', '.join(SUFFIXES)}). It has: {', '.join(path.name for path in files) or 'none'}."
        )
    return {split: read_table(path) for split, path in zip(splits, files, strict=True)}


def load_from_hub(hub_id: str, config: str | None = None, needs: str = "train") -> dict[str, datasets.Dataset]:
    """The splits of a name that is no local path, from the mirror if there is one. `needs` must be among them."""
    if not _HUB_ID.fullmatch(hub_id) or hub_id.lower().endswith(_FILE_ENDINGS):
        looked_for = Path(hub_id).expanduser().absolute()
        raise TrainbookError(f"data {hub_id} does not exist (looked for {looked_for}). Check the path.")
    mirror = os.environ.get("TRAINBOOK_MIRROR")
    source = str(Path(mirror).expanduser() / hub_id) if mirror else hub_id
    if mirror and not Path(source).is_dir():
        raise TrainbookError(
            f"data {hub_id} is neither a local path nor in the mirror ({source}). "
            "Copy the data set there, or unset TRAINBOOK_MIRROR to use the Hub."
        )
    try:
        loaded = datasets.load_dataset(source, config)
    except Exception as error:  # network, access and layout failures share no base class
        cause = first_line(error).split(": LocalEntryNotFoundError")[0]
        raise TrainbookError(
            f"Cannot load data {hub_id} from {source if mirror else 'the Hub'}: {cause}. Check the id and "
            "the connection; with no internet, give a file or set TRAINBOOK_MIRROR to a folder with a copy."
        ) from error
    tables = {split_name(str(name)): rows for name, rows in loaded.items()}
    if needs not in tables:
        raise TrainbookError(f"data {hub_id} has no {needs} split, only {', '.join(tables)}. Choose other data.")
    return tables
