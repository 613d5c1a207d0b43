"""From the `data` parameter to checked, split rows."""

from trainbook.readers.corpus import Corpus, read_corpus
from trainbook.readers.fields import Field, SkipRow, as_number, as_text
from trainbook.readers.labelled_texts import LabelledTexts, read_labelled_texts
from trainbook.readers.layout import Layout
from trainbook.readers.rows import NewRows, SplitRows, read_rows
from trainbook.readers.tags_and_scores import TaggedOrScoredTexts, read_tags_or_scores

__all__ = [
    "Corpus",
    "Field",
    "LabelledTexts",
    "Layout",
    "NewRows",
    "SkipRow",
    "SplitRows",
    "TaggedOrScoredTexts",
    "as_number",
    "as_text",
    "read_corpus",
    "read_labelled_texts",
    "read_rows",
    "read_tags_or_scores",
]
