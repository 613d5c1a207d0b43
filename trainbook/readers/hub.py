"""Hugging Face data sets: from the Hub, from the mirror, or saved to disk. No loading script is ever run."""

import os
import re
from pathlib import Path
from typing import Any

import datasets

from trainbook.errors import TrainbookError, first_line
from trainbook.readers.splits import split_name
from trainbook.readers.tables import ENDINGS

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILE_ENDINGS = (*ENDINGS, ".gz", ".zip", ".xls")


def is_data_set(data: str) -> bool:
    """As opposed to a file, a plain folder or a sample."""
    path = Path(data).expanduser()
    is_saved = (path / "dataset_dict.json").exists() or any(path.glob("data-*-of-*.arrow"))
    return is_saved or not (path.exists() or data.startswith("sample:"))


def load_splits(data: str, config: str | None = None, needs: str = "train") -> dict[str, datasets.Dataset]:
    """`needs` must be among them. A lone saved data set is that split."""
    path = Path(data).expanduser()
    loaded = _load_saved(path, config) if path.is_dir() else _load_from_hub(data, config)
    splits = (
        {split_name(str(name)): rows for name, rows in loaded.items()}
        if isinstance(loaded, dict)
        else {needs: loaded}
    )
    if needs not in splits:
        raise TrainbookError(f"data {data} has no {needs} split, only {', '.join(splits)}. Choose other data.")
    return splits


def version_of(rows: datasets.Dataset) -> list[Any]:
    """It changes whenever the rows do."""
    files = [Path(file["filename"]).absolute() for file in rows.cache_files]
    return [len(rows), *((str(file), file.stat().st_mtime_ns) for file in files)]


def refuse_config(data: object, config: str | None) -> None:
    if config is not None:
        raise TrainbookError(
            f"data_config is for a Hub id or a workbook's sheet, and {data} is neither. Remove it."
        )


def _load_saved(folder: Path, config: str | None) -> Any:
    refuse_config(folder, config)
    try:
        return datasets.load_from_disk(str(folder), keep_in_memory=False)
    except Exception as error:  # its JSON and Arrow files fail in their own ways
        raise TrainbookError(
            f"Cannot read {folder}: {first_line(error)}. Save it again with save_to_disk."
        ) from error


def _load_from_hub(hub_id: str, config: str | None) -> Any:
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
        return datasets.load_dataset(source, config)
    except Exception as error:  # network, access and layout failures share no base class
        if known := re.search(r"(?:available configs|Available): \[(.*)\]", str(error)):
            problem = f"has no config {config!r}" if config else "has several configs"
            raise TrainbookError(f"data {hub_id} {problem}. Set data_config to one of: {known[1]}.") from error
        cause = first_line(error).split(": LocalEntryNotFoundError")[0]
        raise TrainbookError(
            f"Cannot load data {hub_id} from {source if mirror else 'the Hub'}: {cause}. Check the id and "
            "the connection; with no internet, give a file or set TRAINBOOK_MIRROR to a folder with a copy."
        ) from error
