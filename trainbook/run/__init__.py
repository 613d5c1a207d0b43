"""One run of a notebook: its settings, its workers, its folder and its results."""

from trainbook.run.run import OfficialForm, Run

__all__ = ["OfficialForm", "Run"]
