"""Which columns hold the text and the label: by the user's word, by their names, or else by what they hold."""

from collections.abc import Sequence
from statistics import fmean

from trainbook.errors import TrainbookError
from trainbook.readers.column_names import LABEL_NAMES, PAIR_NAMES, TEXT_NAMES, find_column, plain_name, words_of
from trainbook.readers.fields import Field
from trainbook.readers.tables import Table
from trainbook.readers.tables.table import is_blank

TextColumns = str | Sequence[str] | None
_ID_WORDS = {"id", "idx", "index", "uuid", "url", "date", "time", "timestamp"}
_LONGEST_LABEL = 100


def given_names(given: TextColumns) -> list[str]:
    """A pair may come from a command line as one text: `a,b` or `[a, b]`."""
    if isinstance(given, str):
        return [name.strip(" \"'") for name in given.strip("[]").split(",")]
    return list(given or [])


def column_for(field: Field, table: Table, first_choice: str | None) -> str:
    """An optional field that is not found gets its own name, which a later row of JSON may still bring."""
    if field.column is not None:
        return _given(table, field.column, f"{field.name}_column")
    for names in (filter(None, [first_choice]), [field.name], field.usual_names):
        found = {find_column(name, table.columns) for name in names} - {None}
        if len(found) == 1:
            return str(found.pop())
    if found or field.required:
        raise TrainbookError(
            f"Cannot tell which column of {table.source} holds the {field.name}. {_listed(table)} "
            f"Set {field.name}_column."
        )
    return field.name


def choose_columns(table: Table, text: TextColumns, label: str | None) -> tuple[list[str], str]:
    """One or two columns of text, and the column of labels."""
    texts = given_texts(table, text)
    label = None if label is None else _given(table, label, "label_column")
    if label in texts:
        raise TrainbookError(f"The text and the label need a column each in {table.source}. {_listed(table)}")
    label = label or _label_by_name(table, [column for column in table.columns if column not in texts])
    texts = texts or find_texts(table, [column for column in table.columns if column != label])
    if texts and label is None:
        others = [column for column in table.columns if column not in texts]
        label = _only(others) or _only([column for column in others if _holds_classes(table, column)])
    if not texts or label is None:
        wanted = ["text_column"] * (not texts) + ["label_column"] * (label is None)
        fix = (
            f"Set {' and '.join(wanted)}."
            if len(table.columns) > 1
            else "It needs a text and a label in each row."
        )
        raise TrainbookError(f"Cannot tell which columns of {table.source} to use. {_listed(table)} {fix}")
    return texts, label


def choose_text(table: Table, given: str | None) -> str:
    """For a corpus, which has one column of text."""
    if given is not None:
        return _given(table, given, "text_column")
    found = [column for column in table.columns if plain_name(column) == "text"] or find_texts(
        table, table.columns
    )
    if len(found) != 1:
        raise TrainbookError(
            f"Cannot tell which column of {table.source} to use. {_listed(table)} Set text_column."
        )
    return found[0]


def find_texts(table: Table, candidates: list[str]) -> list[str]:
    """One column, a pair, or none if that would be a guess."""
    for pair in PAIR_NAMES:
        if len(found := list(filter(None, (find_column(name, candidates) for name in pair)))) == 2:
            return found
    worded = [column for column in candidates if _holds_words(table, column)]
    named = [column for column in worded if plain_name(column) in TEXT_NAMES]
    prose = [column for column in worded if holds_prose(table, column)]
    unrepeated = [column for column in worded if not _holds_classes(table, column) and not _is_id(column)]
    for found in ([column for column in named if column in prose], named, prose):
        if found:
            return found if len(found) == 1 or (len(found) == 2 and set(found) <= set(prose)) else []
    wordless = [column for column in candidates if plain_name(column) in TEXT_NAMES]
    return next((found for found in (unrepeated, worded, wordless) if len(found) == 1), [])


def holds_prose(table: Table, column: str) -> bool:
    values = _values(table, column)
    if not _holds_words(table, column) or _is_id(column):
        return False
    # Chinese and Japanese have no spaces, so there a character counts for half a word.
    words = fmean(len(value.split()) + sum(each >= "\u3000" for each in value[:50]) / 2 for value in values)
    return words >= 3 and (words >= 8 or len(set(values)) > min(len(values) / 4, 50))


def given_texts(table: Table, given: TextColumns) -> list[str]:
    names = [given] if isinstance(given, str) and find_column(given, table.columns) else given_names(given)
    texts = list(dict.fromkeys(_given(table, name, "text_column") for name in names))
    if len(texts) > 2:
        raise TrainbookError(f"text_column names {len(texts)} columns. Give one, or two for a pair.")
    return texts


def _given(table: Table, name: str, parameter: str) -> str:
    if (column := find_column(name, table.columns)) is None:
        raise TrainbookError(
            f"{table.source} has no column {name!r}. {_listed(table)} Set {parameter} to one of them."
        )
    return column


def _label_by_name(table: Table, candidates: list[str]) -> str | None:
    candidates = [column for column in candidates if _values(table, column)]
    for found in (
        [column for column in candidates if plain_name(column) == "label"],
        [column for column in candidates if column in table.class_names and _holds_single_values(table, column)],
        [column for column in candidates if plain_name(column) in LABEL_NAMES],
        [each for each in candidates if set(words_of(each)) & set(LABEL_NAMES) and _holds_classes(table, each)],
    ):
        if found:
            return _only(found)
    return None


def _holds_words(table: Table, column: str) -> bool:
    values = _values(table, column)
    with_letters = sum(any(map(str.isalpha, value)) for value in values)
    return _holds_single_values(table, column) and with_letters > len(values) / 2


def _holds_single_values(table: Table, column: str) -> bool:
    return all(not isinstance(row.get(column), list | dict | bytes) for row in table.opening[:10])


def _holds_classes(table: Table, column: str) -> bool:
    values = _values(table, column)
    kinds = {value.casefold() for value in values}
    return bool(kinds) and len(kinds) <= max(len(values) / 2, 2) and max(map(len, kinds)) <= _LONGEST_LABEL


def _is_id(column: str) -> bool:
    return bool(_ID_WORDS & set(words_of(column)[-1:]))


def _values(table: Table, column: str) -> list[str]:
    return [str(row[column]).strip() for row in table.opening if not is_blank(row.get(column))]


def _only(columns: list[str]) -> str | None:
    return columns[0] if len(columns) == 1 else None


def _listed(table: Table) -> str:
    shown = [repr(column if len(column) <= 40 else column[:39] + "…") for column in table.columns[:30]]
    return f"Its columns are: {', '.join(shown)}{' and more' * (len(table.columns) > 30)}."
