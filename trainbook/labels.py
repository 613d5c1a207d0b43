"""From the ways that people spell their labels to classes, in order."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cache

NO_LABEL = "-1"
MOST_FRACTIONAL_CLASSES = 11  # as from 0 to 5 in halves
# 1,000 may be one or a thousand, so it stays a name.
_NUMBER = re.compile(r"[-+]?(\d{1,30}(\.\d{0,30}|,(?!\d{3}$)\d{1,30})?|\.\d{1,30})(e[-+]\d\d?)?", re.ASCII)
# With any other digits after it, a comma may as well part two tags.
DECIMAL_COMMA = re.compile(r"[-+]?\d+,(0+|50?|25|75)")
# Among numbers these mean that there is no label. Among words, NA may be North America.
GAPS = {"na", "n/a", "#n/a", "nan", "null", "none", "nil", "-", "?", "\\n", "<na>"}
SHEET_ERRORS = {"#n/a", "#ref!", "#value!", "#div/0!", "#name?", "#num!", "#null!"}
_TRUTH_NUMBERS = {"false": "0", "true": "1"}


def class_of(spelling: str) -> str:
    """What all the spellings of one class have in common. 5.0 is 5, but section 1.10 is not section 1.1."""
    text = _visible(unicodedata.normalize("NFKC", spelling).replace("\u2212", "-")).casefold()
    if _NUMBER.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        return str(int(number)) if number == int(number) else f"{number.normalize() if 'e' in text else number:f}"
    return "" if text in SHEET_ERRORS else text


def as_in_format_1(label: str) -> str:
    """Runs of that format name and fingerprint a fraction by its value: 0.50 is their 0.5."""
    return key.rstrip("0") if re.fullmatch(r"-?\d+\.\d+", key := class_of(label)) else label


def classes_of(spellings: Iterable[str]) -> dict[str, str]:
    """Each spelling's class. Where there is nothing else but 0 and 1, false and true are those."""
    classes = {spelling: class_of(spelling) for spelling in spellings}
    found = set(classes.values()) - GAPS - {"", NO_LABEL}
    if found & {"0", "1"} and found <= {"0", "1", *_TRUTH_NUMBERS}:
        return {spelling: _TRUTH_NUMBERS.get(key, key) for spelling, key in classes.items()}
    return classes


def non_classes(trained: Collection[str], are_classes: bool = False) -> set[str]:
    """The values that stand for no label, given the classes that the training rows seem, or are said, to have."""
    if are_classes:
        return {""} | ({*GAPS, NO_LABEL} - set(trained))
    numbers = _numbers(trained)
    gaps = {""} | (GAPS if numbers else GAPS - set(trained))
    # -1 belongs to a scale that ends at 1, or that has other negative numbers.
    is_scale = -1 in numbers and (max(numbers) <= 1 or sum(each < 0 for each in numbers) > 1)
    return gaps if is_scale else gaps | {NO_LABEL}


def unclear_labels(trained: Collection[str]) -> list[str]:
    """Those that may be a class or mark a row without one: -1 among 0, 1 and 2, or NA among words."""
    if numbers := _numbers(trained):
        return [NO_LABEL] if -1 in numbers and NO_LABEL in non_classes(trained) else []
    return sorted(GAPS.intersection(trained) - {"none"}) if len(set(trained) - GAPS - {""}) > 1 else []


def note_on_minus_one(classes: Collection[str]) -> str | None:
    """-1, 0 and 1 is a usual scale, so there -1 is a class without a question."""
    note = "-1 is taken for a class. If it marks a missing label, set missing_labels to -1."
    return note if set(classes) == {"-1", "0", "1"} else None


def are_ids(classes: int, rows: int) -> bool:
    """Whether so many different values in so many rows repeat too little to be classes."""
    return classes > max(20, rows / 2) or classes == rows > 5


def why_not_classes(spellings: Collection[str]) -> str | None:
    """What the labels are, with examples, if they are lists of tags or continuous scores."""
    fractions = [each for each in spellings if "." in class_of(each) or each.endswith("%")]
    if fractions and len(_numbers({class_of(each.rstrip("%")) for each in spellings})) > MOST_FRACTIONAL_CLASSES:
        return f"continuous scores, such as {' and '.join(map(repr, fractions[:2]))}"
    lists = {each: _tags_in(each) for each in spellings}
    # The levels of a path such as books|poetry keep their places. A tag comes first in one list, later in another.
    firsts = {tags[0] for tags in lists.values() if tags}
    listed = [each for each, tags in lists.items() if firsts & set(tags[1:])]
    listed += [
        each for each in spellings if len(words := each.split()) > 1 and all(word in lists for word in words)
    ]
    # One such label with a space in it is as likely a name, as "Probably, yes" and "science fiction" are.
    is_list = len(listed) > 1 or any(not re.search(r"\w,? \w", each) for each in listed)
    return f"lists of tags, such as {listed[0]!r}" if is_list else None


def name_classes(spellings: Mapping[str, int], classes: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """Each class's name, in the classes' order, and a note for each that had several spellings."""
    by_class: dict[str, Counter[str]] = defaultdict(Counter)
    for spelling, key in sorted(classes_of(spellings).items()):
        by_class[key][spelling] = spellings[spelling]
    names = {
        each: _name(each, by_class[each].most_common(1)[0][0]) for each in sorted(classes, key=_natural_order)
    }
    merges = [
        f"{', '.join(map(repr, list(by_class[each])[:5]))} are one class, {name!r}."
        for each, name in names.items()
        if len(by_class[each]) > 1
    ]
    return names, merges


def class_finder(names: Sequence[str], missing: Iterable[str] = ()) -> Callable[[str], int | None]:
    """From a label, however it is spelt, to its place among a model's `names`. None stands for no label."""
    exact = {name: index for index, name in enumerate(names)}
    by_class = {class_of(name): index for index, name in enumerate(names)}
    known = dict.fromkeys([*non_classes(by_class), *map(class_of, missing)]) | by_class
    if by_class.keys() == {"0", "1"}:
        known |= {word: by_class[number] for word, number in _TRUTH_NUMBERS.items()}
    elif by_class.keys() == {"false", "true"}:
        known |= {number: by_class[word] for word, number in _TRUTH_NUMBERS.items()}

    @cache
    def find(spelling: str) -> int | None:
        if spelling not in exact and class_of(spelling) not in known:
            listed = ", ".join(map(repr, names[:20])) + " and more" * (len(names) > 20)
            raise ValueError(
                f"the model has no class {spelling!r}. It knows {listed}. Rename that label, or remove its rows."
            )
        return exact[spelling] if spelling in exact else known[class_of(spelling)]

    return find


def _name(key: str, commonest: str) -> str:
    if key in ("true", "false"):
        return key.title()
    is_code = re.fullmatch(r"0\d+", commonest.strip())  # such as 007
    is_plain = "." not in key or "," not in commonest or DECIMAL_COMMA.fullmatch(commonest.strip())
    return key if _NUMBER.fullmatch(key) and is_plain and not is_code else _visible(commonest, keeps_joiners=True)


def _visible(text: str, keeps_joiners: bool = False) -> str:
    """Without characters of no width. Joiners do shape a Persian word or an emoji, so a name keeps them inside."""
    text = re.sub("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]", "", text)
    text = text.strip("\u200c\u200d") if keeps_joiners else re.sub("[\u200c\u200d]", "", text)
    return " ".join(text.split())


def _numbers(classes: Collection[str]) -> list[Decimal]:
    """Their values, if they are all numbers."""
    rest = set(classes) - GAPS - {""}
    return list(map(Decimal, rest)) if len(rest) > 1 and all(map(_NUMBER.fullmatch, rest)) else []


def _tags_in(spelling: str) -> list[str]:
    parts = (
        [spelling] if DECIMAL_COMMA.fullmatch(spelling.strip()) else re.split(r"[,;|#<\n]|['\"] ['\"]", spelling)
    )
    return [tag for part in parts if (tag := part.strip(" []{}()>'\"").casefold())]


def _natural_order(key: str) -> tuple[bool, Decimal, list[str]]:
    """Numbers by value, then words, in which "2 stars" comes before "10 stars"."""
    if _NUMBER.fullmatch(key):
        return False, Decimal(key), [key]
    return True, Decimal(), [part.zfill(30) if part.isdigit() else part for part in re.split(r"(\d+)", key)]
