"""Use a finished run: score its saved model on other data, or label new data with it."""

from trainbook.predicting.output import Predictions
from trainbook.predicting.task import Evaluation, Task

__all__ = ["Evaluation", "Predictions", "Task"]
