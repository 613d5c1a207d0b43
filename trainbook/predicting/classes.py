"""Score a classifier on rows whose labels may be spelt otherwise than in training, or be only some of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainbook.errors import TrainbookError
from trainbook.readers.labels import class_of, non_classes

UNLABELLED = -1


def class_indices(spellings: pd.Series, names: Sequence[str], where: Callable[[Any], str]) -> NDArray[np.int64]:
    """Each label's place in `names`, or `UNLABELLED`. `where` names a row by its entry in the index."""
    by_class = {class_of(name): index for index, name in enumerate(names)}
    by_class = dict.fromkeys(non_classes(by_class), UNLABELLED) | by_class
    exact = {name: index for index, name in enumerate(names)}
    found = spellings.map({each: exact.get(each, by_class.get(class_of(each))) for each in spellings.unique()})
    if len(unknown := spellings[found.isna()]):
        listed = ", ".join(map(repr, names[:20])) + " and more" * (len(names) > 20)
        raise TrainbookError(
            f"{where(unknown.index[0])}: the model has no class {unknown.iloc[0]!r}. It knows {listed}. "
            "Rename that label, or remove its rows."
        )
    return found.to_numpy(np.int64)
