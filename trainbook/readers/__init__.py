"""From the `data` parameter to checked, split rows."""

from trainbook.readers.corpus import Corpus, read_corpus
from trainbook.readers.fields import Field, SkipRow, as_number, as_text
from trainbook.readers.labelled_texts import LabelledTexts, read_labelled_texts
from trainbook.readers.layout import Layout
from trainbook.readers.rows import NewRows, SplitRows, read_rows

__all__ = [
    "Corpus",
    "Field",
    "LabelledTexts",
    "Layout",
    "NewRows",
    "SkipRow",
    "SplitRows",
    "as_number",
    "as_text",
    "read_corpus",
    "read_labelled_texts",
    "read_rows",
]
