"""Which columns hold the text and the label: by the user's word, by their names, or else by what they hold."""

from collections.abc import Collection, Sequence
from statistics import fmean

from trainbook.errors import TrainbookError
from trainbook.labels import class_of
from trainbook.readers.column_names import (
    LABEL_NAMES,
    PAIR_NAMES,
    TEXT_NAMES,
    is_nameless,
    plain_name,
    word_count,
    words_of,
)
from trainbook.readers.fields import Field
from trainbook.readers.splits import SPLITS, split_name
from trainbook.readers.tables.table import JOINED, Table, is_blank, value_in

TextColumns = str | Sequence[str] | None
_ID_WORDS = {"id", "idx", "index", "uuid", "url", "date", "time", "timestamp"}
_LONGEST_LABEL, _FEW_CLASSES = 100, 20
_TEXT_FIX = "Set text_column to one, or to two for a pair; or set join_columns to read several as one text."


def given_names(given: TextColumns) -> list[str]:
    """A pair may come from a command line as one text: `a,b` or `[a, b]`."""
    if isinstance(given, str | int | float):
        return [name.strip(" \"'") for name in str(given).strip("[]").split(",")]
    return list(map(str, given or []))


def given_column(table: Table, name: str, parameter: str) -> str:
    if (column := table.find(str(name))) is None:
        raise table.ask(f"{table.source} has no column {name!r}.", f"Set {parameter} to one of them.")
    return column


def given_texts(table: Table, given: TextColumns) -> list[str]:
    names = [given] if isinstance(given, str) and table.find(given) else given_names(given)
    texts = list(dict.fromkeys(given_column(table, name, "text_column") for name in names))
    if len(texts) > 2:
        raise TrainbookError(f"text_column names {len(texts)} columns. {_TEXT_FIX}")
    return texts


def column_for(field: Field, table: Table, first_choice: str | None) -> str:
    """An optional field that is not found gets its own name, which a later row of JSON may still bring."""
    if field.column is not None:
        return given_column(table, field.column, f"{field.name}_column")
    for names in (filter(None, [first_choice]), [field.name], field.usual_names):
        if len(found := set(map(table.find, names)) - {None}) == 1:
            return str(found.pop())
    if found or field.required:
        problem = f"Cannot tell which column of {table.source} holds the {field.name}."
        raise table.ask(problem, f"Set {field.name}_column.")
    return field.name


def choose_columns(
    table: Table, text: TextColumns, label: str | None, taken: Collection[str | None] = ()
) -> tuple[list[str], str]:
    """One or two columns of text, and the column of labels. Those that are `taken` have another use."""
    texts = given_texts(table, text)
    label = None if label is None else given_column(table, label, "label_column")
    used = [part for column in texts for part in (column, *column.split(JOINED))]
    if label in used:
        raise table.ask(f"The text and the label need a column each in {table.source}.", "Set label_column.")
    used += [table.find(name) or name for name in taken if name]
    free = [column for column in table.columns + table.nested_columns if column not in used]
    free = [column for column in free if not _names_splits(table, column)]
    is_given, label = label is not None, label or _label_by_name(table, _outermost(table, free))
    texts = texts or find_texts(table, [column for column in free if column != label])
    others = _outermost(table, [column for column in free if column not in texts])
    others = [each for each in others if not _is_overflow(table, each)]
    if label and not is_given and _may_describe(table, label):
        rivals = [each for each in others if each != label and 1 < _kinds(table, each) <= _FEW_CLASSES]
        label = None if rivals else label
    elif texts and label is None:
        likely = [each for each in others if _holds_classes(table, each) or "score" in words_of(each)]
        label = _only(others) or _only(likely)
    if texts and label is not None:
        return texts, label
    fixes = [_TEXT_FIX] * (not texts) + ["Set label_column."] * (label is None)
    if len(table.columns + table.nested_columns) == 1:
        fixes = ["Each row needs a text and a label. Set separator to what is between them, or to 'first space'."]
    elif label is None and sum({*map(class_of, _values(table, each))} == {"0", "1"} for each in others) > 1:
        fixes.append("Several columns of 0 and 1 are tags. To learn them all at once, run tags_and_scores.")
    raise table.ask(f"Cannot tell which columns of {table.source} to use.", " ".join(fixes))


def choose_text(table: Table, given: str | None) -> str:
    """For a corpus, which has one column of text."""
    if given is not None:
        return given_column(table, given, "text_column")
    found = [column for column in table.columns if plain_name(column) == "text"]
    if len(found := found or find_texts(table, table.columns + table.nested_columns)) != 1:
        raise table.ask(f"Cannot tell which column of {table.source} to use.", "Set text_column.")
    return found[0]


def find_texts(table: Table, candidates: list[str]) -> list[str]:
    """A pair under a benchmark's names, or the one clear column of text, or none."""
    for pair in PAIR_NAMES:
        if len(found := [column for name in pair if (column := table.find(name)) in candidates]) == 2:
            return list(map(str, found))
    worded = [column for column in candidates if _holds_words(table, column)]
    if exact := [column for column in worded if plain_name(column) == "text"]:
        return exact if len(exact) == 1 else []
    named = [column for column in candidates if plain_name(column.rpartition(".")[2]) in TEXT_NAMES]
    if likely := [column for column in worded if column in named or holds_prose(table, column)]:
        best = max(likely, key=lambda column: sum(map(len, set(_values(table, column)))))

        def is_rival(column: str) -> bool:
            if _holds_classes(table, column) and (best in named or not holds_prose(table, column)):
                return False  # such as a survey's few questions, beside its answers
            is_reply = plain_name(best).startswith(("answer", "response"))  # often to the text that matters
            return column in named if best in named and not is_reply else not _is_overflow(table, column)

        return [] if any(is_rival(column) for column in likely if column != best) else [best]
    unrepeated = [column for column in worded if not _holds_classes(table, column) and not is_id(column)]
    short = unrepeated + named or [column for column in worded if len(candidates) == 1]
    return short if len(short) == 1 else []


def holds_prose(table: Table, column: str) -> bool:
    """Names and dates have several words too, but few that are neither capitalized nor numbers."""
    if not _holds_words(table, column) or is_id(column):
        return False
    values = _values(table, column)
    words = [[word for word in value[:200].split() if any(map(str.isalpha, word))] for value in values]
    plain = fmean(word_count(" ".join(word for word in each if not word.istitle())) for each in words)
    length = fmean(word_count(" ".join(each)) for each in words)
    return length >= 8 or ((plain >= 2 or length >= 5) and len(set(values)) > min(len(values) / 4, 50))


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
    is_text = all(not isinstance(value_in(row, column), list | dict | bytes) for row in table.opening[:10])
    return is_text and with_letters > len(values) / 2


def _holds_single_values(table: Table, column: str) -> bool:
    """Or lists of them, in which labelling tools put even one label."""
    values = [value_in(row, column) for row in table.opening[:10]]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return bool(items) and all(not isinstance(item, list | dict | bytes) for item in items)


def _holds_classes(table: Table, column: str) -> bool:
    values = _values(table, column)
    kinds = {value.casefold() for value in values}
    return bool(kinds) and len(kinds) <= max(len(values) / 2, 2) and max(map(len, kinds)) <= _LONGEST_LABEL


def _outermost(table: Table, candidates: list[str]) -> list[str]:
    """Those that may hold a label. Nested fields count only where no other column does."""
    single = [column for column in candidates if _holds_single_values(table, column)]
    return [column for column in single if column in table.columns] or single


def _may_describe(table: Table, column: str) -> bool:
    """A category or a target in words is often what a text is about, beside the label that is meant."""
    is_vague = bool({"category", "target"} & set(words_of(column))) and column not in table.class_names
    return is_vague and _holds_words(table, column)


def _names_splits(table: Table, column: str) -> bool:
    return "train" in (names := set(map(split_name, _values(table, column)))) and names <= set(SPLITS)


def _kinds(table: Table, column: str) -> int:
    return len(set(_values(table, column))) if _holds_classes(table, column) else 0


def _is_overflow(table: Table, column: str) -> bool:
    """A column with no name, into which a few texts have spilled at their commas."""
    return is_nameless(column) and len(_values(table, column)) < len(table.opening) / 4


def is_id(column: str) -> bool:
    return bool(_ID_WORDS & set(words_of(column)[-1:]))


def _values(table: Table, column: str) -> list[str]:
    return [str(value).strip() for row in table.opening if not is_blank(value := value_in(row, column))]


def _only(columns: list[str]) -> str | None:
    return columns[0] if len(columns) == 1 else None
