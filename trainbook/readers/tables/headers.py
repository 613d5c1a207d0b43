"""Where a table starts among the first rows of a grid, and whether that row is a header."""

import re
from collections import Counter
from collections.abc import Collection

from trainbook.labels import class_of, non_classes
from trainbook.readers.column_names import plain_name, word_count

Cells = list[str]
MOST_TITLE_ROWS = 20
_MOST_COMPARED = 50
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")


def find_start(rows: list[Cells], known: Collection[str], set_apart: int) -> tuple[int, bool | None]:
    """The table's first row, and whether it is a header, or None if unclear. `set_apart` rows precede a gap."""
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = max(Counter(filled).items(), key=lambda pair: pair[::-1])[0]
    fewest = max(usual - 1, min(usual, 2))  # a header may leave one column unnamed, as pandas does its index
    wide = [index for index, count in enumerate(filled[:MOST_TITLE_ROWS]) if count >= fewest] or [0]

    def below(index: int) -> list[Cells]:
        return [cells for cells in rows[index + 1 :] if cells != rows[index]]

    def known_names(index: int) -> int:
        if any(map(_NUMBER.fullmatch, rows[index])) and index != wide[0]:
            return 0
        named = [(at, cell) for at, cell in enumerate(rows[index]) if plain_name(cell) in known]
        # A class may be called "question" or "comment" too, but then it recurs.
        return sum(cell[-1:] != ":" and cell not in column(rows[:index] + below(index), at) for at, cell in named)

    def may_head(index: int) -> bool:
        """No row above it shares a value with the rows below, as a row of data would."""
        above = [(each, at, cell) for each in wide if each < index for at, cell in enumerate(rows[each])]
        return not any(cell in column(below(each), at) for each, at, cell in above)

    start, after_gap = max(wide, key=known_names), set_apart if set_apart in wide and may_head(set_apart) else 0
    is_header: bool | None = bool(known_names(start)) and may_head(start)
    is_title = not is_header or start < after_gap  # a title may hold a usual name too
    if after_gap and is_title and _is_header(rows[after_gap], below(after_gap), is_second=bool(is_header)):
        start, is_header = after_gap, True
    elif not is_header:
        start = next((each for each in wide if len(rows[each]) >= usual and not _is_caption(rows[each])), wide[0])
        is_header = _is_header(rows[start], below(start))
    return start, None if is_header is not False and has_header_below(rows, start) else is_header


def has_header_below(rows: list[Cells], start: int) -> bool:
    """Then this row is a title, or the next is a row of units or of a survey's questions. More may follow."""
    rest = [cells for cells in rows[start + 4 :] if cells != rows[start]]
    return len(rest) > 4 and rows[start + 1] != rows[start] and bool(_is_header(rows[start + 1], rest, True))


def column(rows: list[Cells], at: int) -> Cells:
    return [cells[at] for cells in rows if at < len(cells) and cells[at]]


def _is_caption(cells: Cells) -> bool:
    return next(filter(None, cells)).endswith(":") or cells[0].startswith("# ")


def _is_header(cells: Cells, below: list[Cells], is_second: bool = False) -> bool | None:
    """By how each cell compares with the column below it. It takes more to be a header under another."""
    compared = enumerate(cells[:_MOST_COMPARED])
    signs = Counter(_sign(cell, values) for at, cell in compared if cell and (values := column(below, at)))
    alike = signs["same form"] + signs["same value"]
    if is_second:
        return signs["foreign"] >= max(signs["sentence"], 1) and not alike
    if len(cells) > 1 and cells == [str(number) for number in range(len(cells))]:  # as pandas names columns
        return True
    if signs["foreign"]:
        return True if signs["foreign"] > alike else None
    if signs["same form"] or (signs["sentence"] and not signs["new class"]):
        return False
    if unlike := signs["shorter"] + signs["new class"]:
        return True if unlike > 1 and not alike else None
    return False if alike or len(signs) == 0 or len(cells) == 1 else None


def _sign(cell: str, values: Cells) -> str:
    """A cell is "foreign" over numbers, ids or dates that it is unlike, and over classes that it is none of."""
    forms, counts = set(map(_form, values)), Counter(map(class_of, values))
    is_numeric = sum(bool(_NUMBER.fullmatch(value)) for value in values) > 0.8 * len(values)
    if ("0" in _form(cell) and _form(cell) in forms) or (is_numeric and _NUMBER.fullmatch(cell)):
        return "same form"
    if class_of(cell) in {*counts, *non_classes(())}:  # such as n/a, which names no column
        return "same value"
    are_codes = all("0" in form and form.count("a") <= 2 for form in forms) and "0" not in _form(cell)
    lone_values = list(counts.values()).count(1)  # the fewer there are, the less likely is one more
    if is_numeric or (len(values) > 3 and (are_codes or (not lone_values and word_count(cell) <= 8))):
        return "foreign"
    if lone_values <= len(values) / 10 and word_count(cell) <= 8:
        return "new class"
    if word_count(cell) > 3:
        return "sentence"
    as_short = sum(word_count(value) <= word_count(cell) for value in values)
    return "shorter" if as_short <= len(values) / 50 else "as short"


def _form(cell: str) -> str:
    """K17 and Z9 have the same."""
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", cell))
