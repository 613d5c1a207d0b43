"""From the `data` parameter to checked, split rows."""

from trainbook.readers.corpus import Corpus, read_corpus
from trainbook.readers.labelled_texts import LabelledTexts, read_labelled_texts

__all__ = ["Corpus", "LabelledTexts", "read_corpus", "read_labelled_texts"]
