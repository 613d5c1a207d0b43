"""Cross-validation that copes with copies, and with a class of one image."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainbook.images.labelled import ImageSplit

FOLDS = 5


def out_of_fold(
    fit: Callable[[NDArray[np.float64], NDArray[np.int64]], Any], features: NDArray[np.float64], images: ImageSplit
) -> NDArray[np.float64]:
    """Each image's class probabilities, from a scikit-learn classifier that saw neither it nor a copy.

    An image whose class has no other cannot be judged, and keeps its label.
    """
    labels = images.labels
    distinct = pd.DataFrame({"label": labels, "digest": images.digests}).drop_duplicates("digest")
    by_class = distinct.groupby("label")["label"]
    fold_of = (by_class.cumcount() % FOLDS).where(by_class.transform("size") > 1, -1)
    folds = fold_of.set_axis(distinct["digest"]).loc[images.digests].to_numpy()
    probabilities = np.eye(labels.max() + 1)[labels]
    for fold in np.unique(folds[folds >= 0]):
        held_out = folds == fold
        classifier = fit(features[~held_out], labels[~held_out])
        probabilities[held_out] = 0
        probabilities[np.ix_(held_out, classifier.classes_)] = classifier.predict_proba(features[held_out])
    return probabilities
