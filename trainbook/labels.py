"""From the ways that people spell their labels to classes, in order."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from functools import cache

NO_LABEL = "-1"
# 1,000 may be one or a thousand, so it stays a name.
_NUMBER = re.compile(r"[-+]?(\d{1,30}(\.\d{0,30}|,(?!\d{3}$)\d{1,30})?|\.\d{1,30})(e[-+]\d\d?)?", re.ASCII)
# Among numbers these mean that there is no label. Among words, NA may be North America.
_GAPS = {"na", "n/a", "#n/a", "nan", "null", "none", "nil", "-", "?", "\\n", "<na>"}
_SHEET_ERRORS = {"#n/a", "#ref!", "#value!", "#div/0!", "#name?", "#num!", "#null!"}


def class_of(spelling: str) -> str:
    """What all the spellings of one class have in common."""
    text = " ".join(unicodedata.normalize("NFKC", spelling).replace("\u2212", "-").split()).casefold()
    if _NUMBER.fullmatch(text):
        digits = f"{Decimal(text.replace(',', '.')):f}"
        digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
        return "0" if digits == "-0" else digits
    return "" if text in _SHEET_ERRORS else text


def non_classes(trained: Collection[str]) -> set[str]:
    """The values that stand for no label, given the classes that the training rows seem to have."""
    rest = set(trained) - _GAPS - {""}
    is_numeric = len(rest) > 1 and all(map(_NUMBER.fullmatch, rest))
    gaps = {""} | (_GAPS if is_numeric else _GAPS - set(trained))
    # -1 belongs to a scale that ends at 1, or that has other negative numbers.
    is_scale = is_numeric and (max(map(Decimal, rest)) <= 1 or sum(each[0] == "-" for each in rest) > 1)
    return gaps if is_scale and NO_LABEL in rest else gaps | {NO_LABEL}


def name_classes(spellings: Mapping[str, int], classes: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """Each class's name, in the classes' order, and a note for each that had several spellings."""
    by_class: dict[str, Counter[str]] = defaultdict(Counter)
    for spelling, count in sorted(spellings.items()):
        by_class[class_of(spelling)][spelling] = count
    names = {
        each: _name(each, by_class[each].most_common(1)[0][0]) for each in sorted(classes, key=_natural_order)
    }
    merges = [
        f"{', '.join(map(repr, list(by_class[each])[:5]))} are one class, {name!r}."
        for each, name in names.items()
        if len(by_class[each]) > 1
    ]
    return names, merges


def class_finder(names: Sequence[str]) -> Callable[[str], int | None]:
    """From a label, however it is spelt, to its place among a model's `names`. None stands for no label."""
    exact = {name: index for index, name in enumerate(names)}
    by_class = {class_of(name): index for index, name in enumerate(names)}
    known = dict.fromkeys(non_classes(by_class)) | by_class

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
    return key if _NUMBER.fullmatch(key) and not is_code else " ".join(commonest.split())


def _natural_order(key: str) -> tuple[bool, Decimal, list[str]]:
    """Numbers by value, then words, in which "2 stars" comes before "10 stars"."""
    if _NUMBER.fullmatch(key):
        return False, Decimal(key), []
    return True, Decimal(), [part.zfill(30) if part.isdigit() else part for part in re.split(r"(\d+)", key)]
