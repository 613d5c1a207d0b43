"""A run's parameters, checked as far as they can be before any kernel starts."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from trainbook.launchers import gallery
from trainbook.settings.parameter_cell import refuse_unknown
from trainbook.storage.publishing import check_url
from trainbook.storage.run_folder import check_output_dir

if TYPE_CHECKING:
    from nbformat import NotebookNode


def checked_values(notebook: "NotebookNode", given: Mapping[str, Any]) -> dict[str, Any]:
    """Of all the notebook's parameters, given or not."""
    declared = gallery.parameter_values(notebook)
    refuse_unknown(given, declared)
    values = declared | dict(given)
    if values.get("publish") is not None:
        check_url(values["publish"])  # before the URL is printed or stored
    check_output_dir(values.get("output_dir"))
    return values
