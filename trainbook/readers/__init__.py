"""From the `data` parameter to checked, split rows."""

from trainbook.readers.labelled_texts import LabelledTexts, read_labelled_texts

__all__ = ["LabelledTexts", "read_labelled_texts"]
