"""Training on Hugging Face's `Trainer`, with one result on any number of workers and after any kill."""

from trainbook.training.loop import train
from trainbook.training.muon import orthogonalize
from trainbook.training.planning import accumulate_long_batches
from trainbook.training.whole_batch import WholeBatchLoss

__all__ = ["WholeBatchLoss", "accumulate_long_batches", "orthogonalize", "train"]
