"""One run of a notebook: its settings, its workers, its folder and its results."""

from trainbook.run.finishing import OfficialForm
from trainbook.run.run import Run

__all__ = ["OfficialForm", "Run"]
