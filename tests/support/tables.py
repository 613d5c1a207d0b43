"""Small labelled tables, and what the reader makes of them."""

import pandas as pd

from trainbook.readers import read_labelled_texts


def table_of(count, labels=("bad", "good")):
    rows = [(f"text {n}", labels[n % len(labels)]) for n in range(count)]
    return pd.DataFrame(rows, columns=["text", "label"], dtype=object)


def read(data, seed=0, **options):
    return read_labelled_texts(str(data), seed=seed, **options)


def pairs(data, *splits):
    rows = [row for split in splits or data.splits for row in data.splits[split]]
    return sorted((row["text"], data.label_names[row["label"]]) for row in rows)
