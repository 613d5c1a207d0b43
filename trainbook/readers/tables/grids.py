"""From a grid of cells to named rows: pass over a title, take any header, and drop what is empty."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import islice

from trainbook.errors import TrainbookError
from trainbook.readers.column_names import USUAL_NAMES, plain_name
from trainbook.readers.tables.headers import Cells, column, find_start, has_header_below
from trainbook.readers.tables.table import OPENING_ROWS, Rows, Table, question, too_wide
from trainbook.settings.reading import Header
from trainbook.storage.limits import MOST_COLUMNS
from trainbook.storage.text_files import Watch, unwatched

Grid = Callable[[Watch], Iterator[tuple[int, Cells]]]
_LONGEST_NAME = 200
QUOTING = "Put text that has separators, quotes or line breaks in double quotes, and double its own quotes."


def grid_table(
    source: str, grid: Grid, expected: Collection[str], given_header: Header, is_sheet: bool = False
) -> Table:
    """In a sheet a row may end early. In a text file that is a sign of a cut, or of a line break out of place."""
    unit = "row" if is_sheet else "line"
    filled = ((place, cells) for place, cells in grid(unwatched) if any(map(str.strip, cells)))
    opening = {place: _gist(cells, f"{source}, {unit} {place}") for place, cells in islice(filled, OPENING_ROWS)}
    if not opening:
        return Table(source, lambda watch: iter(()))
    first, has_header = _start(source, unit, opening, expected, given_header, _set_apart(grid))
    header = opening[first] if has_header else []
    below = [cells for place, cells in opening.items() if place >= first + has_header]
    if is_sheet:
        width = max(map(len, [header, *below]))
    else:
        width = len(header) or Counter(map(len, below)).most_common(1)[0][0]
    names = _name_columns(header, below, width)
    needed = max(names, default=-1) + 1
    notes = [f"{source}: what stands above {unit} {first} is taken for a title."] * (first > min(opening))
    notes += [f"{source} has no header, so its columns go by their numbers."] * (not has_header)

    def stream(watch: Watch) -> Rows:
        gaps: list[int] = []  # a sheet may have any number of empty rows after its last
        for place, cells in grid(watch):
            if place < first + has_header:
                continue
            if not any(map(str.strip, cells)) or (has_header and _is_repeat(cells, header)):
                gaps.append(place)
                continue
            yield from ((gap, {}) for gap in gaps)
            gaps = []
            if is_sheet:
                cells = cells + [""] * (needed - len(cells))
            elif len(cells) < needed or any(map(str.strip, cells[width:])):
                raise TrainbookError(
                    f"{source}, line {place}: {len(cells)} {'fields' if len(cells) > 1 else 'field'}, where the "
                    f"{'header has' if has_header else 'others have'} {width}. {QUOTING} "
                    "If the file is cut short, copy it again. If it is misread, set header or separator, "
                    "as to 'first tab' where a text may hold more."
                )
            yield place, {name: cells[index] for index, name in names.items()}
        yield from ((gap, {}) for gap in gaps if not is_sheet)

    return Table(source, stream, unit, is_untyped=True, notes=notes)


def _start(
    source: str, unit: str, opening: dict[int, Cells], expected: Collection[str], given: Header, set_apart: int
) -> tuple[int, bool]:
    """The place of the table's first row, and whether that is a header."""
    places, shown = list(opening), [f"{unit} {place}: {cells}" for place, cells in islice(opening.items(), 5)]
    if not isinstance(given, bool | None):
        if given not in places:
            raise question(f"header cannot be {given!r}. Give true, false, or a {unit} of {source}.", shown)
        if has_header_below(list(opening.values()), places.index(given)):
            fix = f"Set header to the last such {unit}, or to true if only the first is one."
            raise question(f"What follows {unit} {given} of {source} looks like a header too. {fix}", shown)
        return given, True
    known = set() if given is False else USUAL_NAMES | set(map(plain_name, expected))
    start, found = find_start(list(opening.values()), known, set_apart)
    if given is None and found is None:
        fix = f"Set header to the number of the {unit} that names the columns (the last of several), or to false."
        raise question(f"Cannot tell whether {unit} {places[start]} of {source} is its header. {fix}", shown)
    return places[start], bool(found if given is None else given)


def _set_apart(grid: Grid) -> int:
    """How many rows stand before the last blank one near the top, if several follow it unbroken."""
    pattern = "".join("x" if any(map(str.strip, cells)) else " " for _, cells in islice(grid(unwatched), 12))
    above, _, below = pattern.rstrip().rpartition(" ")
    return above.count("x") if len(below) >= 3 else 0


def _gist(cells: Cells, where: str) -> Cells:
    if any(cells[MOST_COLUMNS:]):
        raise too_wide(where)
    return [_as_name(cell) for cell in cells[:MOST_COLUMNS]]


def _as_name(cell: str) -> str:
    return " ".join(cell[:_LONGEST_NAME].split())


def _is_repeat(cells: Cells, header: Cells) -> bool:
    """Of the header, as in files that were joined. The first cell alone rules out most rows, and quickly."""
    return _as_name(cells[0]) == header[0] and all(map(operator.eq, map(_as_name, cells), header))


def _name_columns(header: Cells, below: list[Cells], width: int) -> dict[int, str]:
    """By their places. A column with neither a name nor a value is no column."""
    names: dict[int, str] = {}
    seen: Counter[str] = Counter()
    for at in range(width):
        name = header[at] if at < len(header) else ""
        if name or column(below, at):
            name = name or f"column {at + 1}"
            seen[name] += 1
            names[at] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return names
