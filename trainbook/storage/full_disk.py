"""Tell a full disk from other failures by its words, since a kernel's or a library's error has no errno."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from trainbook.errors import TrainbookError

MAKE_ROOM = "Free some room, and run the same command again."
SCRATCH = "to the temporary folder, which TMPDIR chooses"
_NO_ROOM = re.compile(
    "No space left on device|Dis[ck] quota exceeded|File too large|No usable temporary directory"
)


def lack_of_room(error: object) -> str | None:
    if found := _NO_ROOM.search(str(error)):
        return found[0]
    earlier = getattr(error, "__context__", None)  # a library may fail again as it cleans up
    return lack_of_room(earlier) if earlier else None


@contextmanager
def writing(what: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, TrainbookError) and (cause := lack_of_room(error)):
            raise TrainbookError(f"Cannot write {what}: {cause}. {MAKE_ROOM}") from None
        raise
