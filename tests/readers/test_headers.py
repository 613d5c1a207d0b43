"""Whether a table's first row is its header: found where it is clear, and asked where it is not."""

from pathlib import Path

import pytest

from trainbook.errors import TrainbookError
from trainbook.readers.tables import open_table

pytestmark = pytest.mark.offline
TEXTS = [f"the parcel came {n} days after it was promised" for n in range(20)]
WITH_WORDS = "".join(f"{text},{('late', 'lost')[n % 2]}\n" for n, text in enumerate(TEXTS))
WITH_STARS = "".join(f"{text},{n % 5 + 1}\n" for n, text in enumerate(TEXTS))
WITH_IDS = "".join(f"K{n},{text}\n" for n, text in enumerate(TEXTS))


def table(content, **options):
    Path("a.csv").write_text(content)
    return open_table(Path("a.csv"), **options)


@pytest.mark.parametrize(
    ("first", "rest", "is_header"),
    [
        ("Beschwerde,Grund", WITH_WORDS, True),
        ("Beschwerde,Sterne", WITH_STARS, True),
        ("What went wrong with your order?,How many stars would you give?", WITH_STARS, True),
        ("Beschwerde,Grund", WITH_WORDS.replace("lost", "wet", 1), True),
        ("feedback,late", WITH_WORDS, True),
        ("Nummer,Beschwerde", WITH_IDS, True),
        ("it never came at all,lost", WITH_WORDS, False),
        ("it never came at all,n/a", WITH_STARS, False),
        ("it never came at all,\uff4cost", WITH_WORDS, False),
        ("Awful,1", WITH_STARS, False),
        ("Z99,Not again", WITH_IDS, False),
    ],
)
def test_a_clear_first_row_needs_no_question(first, rest, is_header):
    found = table(f"{first}\n{rest}")
    assert len(found.opening) == 20 + (not is_header)
    assert found.columns == (first.split(",") if is_header else ["column 1", "column 2"])


@pytest.mark.parametrize(
    ("top", "rest"),
    [
        ("gripes,late\n", WITH_WORDS),
        ("Beschwerde\n", "\n".join(TEXTS)),
        ("Parcels,April\nBeschwerde,Sterne\n", WITH_STARS),
        ("text,stars\nTell us why you gave those,Stars\nq1,q2\n", WITH_STARS),
        ("text,stars\nfree,points\n", WITH_STARS),
    ],
)
def test_an_unclear_first_row_is_shown_with_the_parameter_that_settles_it(top, rest):
    with pytest.raises(TrainbookError, match=r"(?s)Set header to the number of the line.*line 4: \['the parcel"):
        table(top + rest)
    lines = top.splitlines()
    if len(lines) > 1:
        with pytest.raises(TrainbookError, match=r"What follows line 1 .* looks like a header too"):
            table(top + rest, header=1)
    found = table(top + rest, header=len(lines))
    assert (found.columns, len(found.opening)) == (lines[-1].split(","), 20)
    assert len(table(top + rest, header=False).opening) == 20 + len(lines)
