"""Training on Hugging Face's `Trainer`, with one result on any number of workers and after any kill."""

from trainbook.training.loop import train

__all__ = ["train"]
