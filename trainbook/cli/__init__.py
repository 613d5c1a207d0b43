"""The `trainbook` command."""

from trainbook.cli.dispatch import main

__all__ = ["main"]
