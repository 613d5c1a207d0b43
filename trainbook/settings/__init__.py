"""From a notebook's parameters and presets to checked, typed settings."""

from trainbook.settings.common import FromText, RowLimit, Settings, common_parameters
from trainbook.settings.inferred import at_least, between

__all__ = ["FromText", "RowLimit", "Settings", "at_least", "between", "common_parameters"]
