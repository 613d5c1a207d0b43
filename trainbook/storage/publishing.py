"""Copy a finished run to any fsspec URL, and back. `published.json`, written last, vouches for the copy."""

import json
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import xxhash

from trainbook.errors import TrainbookError, first_line
from trainbook.storage.credentials import scrubbed
from trainbook.storage.files import FORMAT_VERSION, checksum
from trainbook.storage.full_disk import MAKE_ROOM, lack_of_room
from trainbook.storage.public_copy import Content, left_out_of_model, public_copy
from trainbook.storage.run_folder import RunFolder

LISTING, REPORT = "published.json", "report.ipynb"
_DRAFT = ".publish.partial"
Checksums = Mapping[str, str]
_CHECK = "Check the URL, that its bucket or folder may be used, and the credentials in the environment."
# A user name with a password, or a signed query. Azure's container@account has no colon.
_CREDENTIALS_IN_URL = re.compile(r"://([^/]*:.*@|.*\?)")


def check_url(url: object) -> None:
    """Refuse what cannot be a destination, without repeating it: settings are saved with the run."""
    if not isinstance(url, str | Path) or url == "":
        raise TrainbookError("Parameter publish should be a URL or a folder, such as s3://bucket/runs/first.")
    if _CREDENTIALS_IN_URL.search(str(url)):
        raise TrainbookError(
            "The URL holds a password or a query, which would be saved with the run. Take it out, and put "
            "credentials in the environment, as in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def reserve(folder: RunFolder, url: str) -> None:
    """Find out before training whether its result can go there."""
    with _explained(f"Cannot publish to {url}", _CHECK):
        _Destination(url).open_for(folder)


def publish(
    folder: RunFolder, url: str, only_changes: bool = False, outputs: bool = False, predictions: bool = False
) -> None:
    """Upload the run's `public_copy`. `only_changes` trusts the files that are listed there already."""
    check_url(url)
    if not folder.is_finished:
        raise TrainbookError(f"{folder.path} holds no finished run to publish. Check the path, or resume the run.")
    retry = shlex.join(["trainbook", "publish", str(folder.path), url, *["--outputs"] * outputs])
    with _explained(f"Cannot publish to {url}", f"The run is whole in {folder.path}. Try again with: {retry}"):
        destination, files = _Destination(url), public_copy(folder, outputs, predictions)
        uploaded = destination.open_for(folder)
        if not outputs and destination.has_report_with_outputs(uploaded):
            files.pop(REPORT, None)
        listing = {name: _checksum(content) for name, content in files.items()}
        for name, content in files.items():
            if not only_changes or uploaded.get(name) != listing[name]:
                destination.put(name, content)
        earlier = [name for name in uploaded if name not in files and destination.has(name)]
        destination.write_listing(listing | {name: uploaded[name] for name in earlier})
    if left_out := left_out_of_model(folder):
        print(f"Left out, as no part of the saved model: {', '.join(left_out)}")
    if earlier:
        print(f"Published earlier, and still there: {', '.join(earlier)}")


def fetch(url: str, folder: RunFolder) -> None:
    """Make `folder` a copy of a published run, or of a finished run's folder."""
    check_url(url)
    with _explained(f"Cannot fetch {url} into {folder.path}", _CHECK):
        source = _Destination(url)
        files = source.finished_files()
        with folder.claimed():
            if folder.holds_training and not _has_weights_of(folder, files):
                raise TrainbookError(f"{folder.path} holds another run. Fetch into a new folder.")
            if not (source.is_local and folder.path.samefile(source.root)):
                _download(source, _unless_original_is_in(folder, files), folder)


def _unless_original_is_in(folder: RunFolder, files: Checksums) -> Checksums:
    """A run that is fetched into its own folder must not lose its paths and outputs to their cleaned copies."""
    own: set[tuple[str, str]] = set()
    with suppress(OSError, ValueError):  # a damaged file is fetched again
        for copy in (public_copy(folder), public_copy(folder, outputs=True)):
            own |= {(name, _checksum(content)) for name, content in copy.items() if isinstance(content, bytes)}
    return {name: value for name, value in files.items() if (name, value) not in own}


def _download(source: "_Destination", files: Checksums, folder: RunFolder) -> None:
    draft = folder.path / ".fetch.partial"
    try:
        for name, value in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            source.files.get_file(source.path_of(name), str(draft / name))
            if checksum(draft / name) != value:
                raise TrainbookError(f"{name} in {source.url} is not as it was published. Publish the run again.")
        for name in sorted(files, key=lambda name: name == folder.results.name):  # which marks a finished run
            (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(folder.path / name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


class _Destination:
    def __init__(self, url: str) -> None:
        import fsspec  # here, since every run checks a URL and few have one

        self.url = url
        # A cached instance would answer from the listings and credentials of an earlier call.
        self.files, self.root = fsspec.core.url_to_fs(url, skip_instance_cache=True)
        self.is_local = getattr(self.files, "local_file", False)

    def path_of(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}"

    def has(self, name: str) -> bool:
        return self.files.exists(self.path_of(name))

    def has_report_with_outputs(self, listed: Checksums) -> bool:
        report = self.files.cat_file(self.path_of(REPORT)) if self.has(REPORT) else b""
        return b'"output_type"' in report and _checksum(report) == listed.get(REPORT)

    def put(self, name: str, content: Content) -> None:
        path = draft = self.path_of(name)
        if not self.files.async_impl:  # object stores have no folders, and would create a misspelt bucket
            self.files.makedirs(path.rpartition("/")[0], exist_ok=True)
        if self.is_local:  # a store takes a file whole or not at all, but a disk may fill halfway
            draft = self.path_of(_DRAFT)
        try:
            if isinstance(content, bytes):
                self.files.pipe_file(draft, content)
            else:
                self.files.put_file(str(content), draft)
            if self.is_local:
                Path(draft).replace(path)
        finally:
            if self.is_local:
                Path(draft).unlink(missing_ok=True)

    def listed(self) -> Checksums | None:
        """None without a listing, and empty while the upload is unfinished."""
        try:
            listing = json.loads(self.files.cat_file(self.path_of(LISTING)))
        except FileNotFoundError:
            return None
        if listing["format_version"] > FORMAT_VERSION:
            raise TrainbookError(f"{self.url} was written by a newer trainbook. Upgrade to open it.")
        return listing["files"]

    def write_listing(self, files: Checksums) -> None:
        listing = json.dumps({"format_version": FORMAT_VERSION, "files": files}, indent=2)
        self.put(LISTING, f"{listing}\n".encode())

    def open_for(self, folder: RunFolder) -> Checksums:
        """What is there already. A place that holds anything but this run is refused."""
        listed = self.listed()
        if listed is None and self._entries():
            raise TrainbookError(f"{self.url} is not empty and is not a published run. Publish to a new place.")
        if listed and not _has_weights_of(folder, listed):
            raise TrainbookError(f"{self.url} holds another finished run. Publish to a new place, or delete it.")
        self.write_listing(listed or {})
        return listed or {}

    def finished_files(self) -> Checksums:
        files = self.listed()
        if files is None and self.is_local and RunFolder(self.root).is_finished:
            files = _checksums(RunFolder(self.root))
        if not files:
            raise TrainbookError(
                f"{self.url} holds no finished run. Check the address, or wait for the run to end."
            )
        for name in files:
            if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                raise TrainbookError(f"{LISTING} in {self.url} names a file outside the run. Publish it again.")
        return files

    def _entries(self) -> list[Any]:
        try:
            names = self.files.ls(self.root, detail=False)
        except FileNotFoundError:
            return []
        # A console's "new folder" is an empty object under the folder's own name.
        return [name for name in names if not name.endswith(("/", _DRAFT))]


def _checksums(folder: RunFolder) -> Checksums:
    paths = [*folder.path.iterdir(), *folder.model.rglob("*")]
    return {
        path.relative_to(folder.path).as_posix(): checksum(path)
        for path in sorted(paths)
        if path.is_file() and not path.name.startswith(".") and path.suffix != ".pyc" and path.name != LISTING
    }


def _checksum(content: Content) -> str:
    return xxhash.xxh3_64_hexdigest(content) if isinstance(content, bytes) else checksum(content)


def _has_weights_of(folder: RunFolder, files: Checksums) -> bool:
    weights = {folder.path / name: value for name, value in files.items() if name.endswith(".safetensors")}
    return bool(weights) and all(path.is_file() and checksum(path) == value for path, value in weights.items())


@contextmanager
def _explained(failure: str, fix: str) -> Iterator[None]:
    try:
        yield
    except TrainbookError:
        raise
    except ImportError as error:
        extra = " For S3: pip install 'trainbook[s3]'" if "s3fs" in str(error) else ""
        raise TrainbookError(f"{failure}: {first_line(error)}.{extra}") from None
    except Exception as error:  # each store has its own, and their tracebacks may quote a signed request
        if lack_of_room(error):
            fix = MAKE_ROOM if fix == _CHECK else f"Free some room there. {fix}"
        raise TrainbookError(scrubbed(f"{failure}: {first_line(error)}. {fix}")) from None
