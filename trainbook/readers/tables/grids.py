"""From a grid of cells to named rows: pass over a title, find any header, and drop what is empty."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

from trainbook.errors import TrainbookError
from trainbook.readers.column_names import USUAL_NAMES, plain_name
from trainbook.readers.tables.table import OPENING_ROWS, Rows, Table, too_wide
from trainbook.storage.limits import MOST_COLUMNS
from trainbook.storage.text_files import Watch, unwatched

Cells = list[str]
Grid = Callable[[Watch], Iterator[tuple[int, Cells]]]
MOST_TITLE_ROWS = 20
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
_LONGEST_NAME = 200
QUOTING = "Put text that has separators, quotes or line breaks in double quotes, and double its own quotes."


def grid_table(
    source: str, grid: Grid, expected: Collection[str], notes: Sequence[str], is_sheet: bool = False
) -> Table:
    """In a sheet a row may end early. In a text file that is a sign of a cut, or of a line break out of place."""
    unit = "row" if is_sheet else "line"
    opening = [(place, _gist(cells, f"{source}, {unit} {place}")) for place, cells in _opening(grid)]
    if not opening:
        return Table(source, lambda watch: iter(()))
    known = USUAL_NAMES | set(map(plain_name, expected))
    start, has_header = _find_start([cells for _, cells in opening], known, _first_block(grid))
    first, header = opening[start][0], opening[start][1] if has_header else []
    below = [cells for _, cells in opening[start + has_header :]]
    if is_sheet:
        width = max(map(len, [header, *below]))
    else:
        width = len(header) or Counter(map(len, below)).most_common(1)[0][0]
    names = _name_columns(header, below, width)
    needed = max(names, default=-1) + 1
    notes = [*notes]
    if start:
        notes.append(f"{source}: what stands above {unit} {first} is taken for a title.")
    if not has_header:
        notes.append(f"{source} has no header, so its columns go by their numbers.")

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
                    "If the file is cut short, copy it again."
                )
            yield place, {name: cells[index] for index, name in names.items()}
        yield from ((gap, {}) for gap in gaps if not is_sheet)

    return Table(source, stream, unit, is_untyped=True, notes=notes)


def _opening(grid: Grid) -> Iterator[tuple[int, Cells]]:
    return islice(_filled(grid(unwatched)), OPENING_ROWS)


def _first_block(grid: Grid) -> int:
    """How many rows stand before the last blank one near the top, if several follow it unbroken."""
    pattern = "".join("x" if any(map(str.strip, cells)) else " " for _, cells in islice(grid(unwatched), 12))
    above, _, below = pattern.rstrip().rpartition(" ")
    return above.count("x") if len(below) >= 3 else 0


def _filled(rows: Iterator[tuple[int, Cells]]) -> Iterator[tuple[int, Cells]]:
    return ((place, cells) for place, cells in rows if any(map(str.strip, cells)))


def _gist(cells: Cells, where: str) -> Cells:
    if any(cells[MOST_COLUMNS:]):
        raise too_wide(where)
    return [_as_name(cell) for cell in cells[:MOST_COLUMNS]]


def _as_name(cell: str) -> str:
    return " ".join(cell[:_LONGEST_NAME].split())


def _is_repeat(cells: Cells, header: Cells) -> bool:
    """Of the header, as in files that were joined."""
    return all(_as_name(cell) == name for cell, name in zip(cells, header, strict=False))


def _find_start(rows: list[Cells], known: Collection[str], set_apart: int) -> tuple[int, bool]:
    """The first row of the table itself, and whether it is a header. `set_apart` rows precede a gap."""
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = max(Counter(filled).items(), key=lambda pair: pair[::-1])[0]
    # A header may leave one column unnamed, as pandas does its index.
    wide = [
        index for index, count in enumerate(filled[:MOST_TITLE_ROWS]) if count >= max(usual - 1, min(usual, 2))
    ]

    def others(index: int) -> list[Cells]:
        return [cells for cells in rows[index + 1 :] if cells != rows[index]]

    def known_names(index: int) -> int:
        if any(map(_NUMBER.fullmatch, rows[index])) and index != wide[0]:
            return 0
        below = others(index)
        named = [
            (at, cell) for at, cell in enumerate(rows[index]) if plain_name(cell) in known and cell[-1] != ":"
        ]
        # A class may be called "question" or "comment" too, but then it recurs.
        return sum(cell not in _column(rows[:index] + below, at) for at, cell in named)

    if not wide:
        return 0, False

    def may_head(index: int) -> bool:
        return not any(_is_data(rows[above], others(above)) for above in wide if above < index)

    best = max(wide, key=known_names)
    if known_names(best) and may_head(best):
        return best, True
    if set_apart and set_apart in wide and may_head(set_apart) and _is_header(rows[set_apart], others(set_apart)):
        return set_apart, True
    start = next((index for index in wide if len(rows[index]) >= usual and not _is_caption(rows[index])), wide[0])
    return start, _is_header(rows[start], others(start))


def _is_caption(cells: Cells) -> bool:
    return next(filter(None, cells)).endswith(":") or cells[0].startswith("# ")


def _is_data(cells: Cells, below: list[Cells]) -> bool:
    return any(cell in _column(below, at) for at, cell in enumerate(cells) if cell)


def _is_header(cells: Cells, below: list[Cells]) -> bool:
    """Whether it is unlike the rows below it."""
    named = [(cell, _column(below, at)) for at, cell in enumerate(cells) if cell]
    over_numbers = [cell for cell, column in named if column and all(map(_NUMBER.fullmatch, column))]
    if sum(not _NUMBER.fullmatch(cell) for cell in over_numbers) > len(over_numbers) / 2:
        return True
    if len(named) == 1 or any(_NUMBER.fullmatch(cell) for cell, _ in named):
        return False
    if any(cell.casefold() in map(str.casefold, column) for cell, column in named):
        return False
    has_classes = any(len(set(column)) <= len(column) / 2 for _, column in named)
    return has_classes or all(len(cell.split()) <= 3 for cell, _ in named)


def _column(rows: list[Cells], at: int) -> Cells:
    return [cells[at] for cells in rows if at < len(cells) and cells[at]]


def _name_columns(header: Cells, below: list[Cells], width: int) -> dict[int, str]:
    """By their places. A column with neither a name nor a value is no column."""
    names: dict[int, str] = {}
    seen: Counter[str] = Counter()
    for at in range(width):
        name = header[at] if at < len(header) else ""
        if name or _column(below, at):
            name = name or f"column {at + 1}"
            seen[name] += 1
            names[at] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return names
