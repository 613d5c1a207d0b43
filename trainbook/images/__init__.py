"""The plumbing of the two image notebooks. Nothing that the other notebooks share imports it."""

from trainbook.images.backbones import Preprocessing, extract_features, head_of
from trainbook.images.batches import ImageBatches
from trainbook.images.decoding import open_image
from trainbook.images.folds import out_of_fold
from trainbook.images.labelled import ImageSplit, LabelledImages, answer_table, read_labelled_images
from trainbook.images.settings import ImageSettings, plan_steps

__all__ = [
    "ImageBatches",
    "ImageSettings",
    "ImageSplit",
    "LabelledImages",
    "Preprocessing",
    "answer_table",
    "extract_features",
    "head_of",
    "open_image",
    "out_of_fold",
    "plan_steps",
    "read_labelled_images",
]
