"""Each notebook bears being run again, cell by cell and as a whole."""

import re

from benchmarks.notebook_cells import run_cell, run_cells
from tests.support.helpers import largest_gap, log_of, results_of, weights_of
from tests.support.kernel import Kernel
from tests.support.tiny import every_notebook

SHORT = {"max_steps": 3, "batch_size": 7, "max_eval_examples": 7}


@every_notebook
def test_every_cell_can_be_run_again_with_the_same_result(name, tiny):
    parameters = SHORT | tiny(name).parameters
    run_cells(name, parameters | {"output_dir": "once"})
    kernel = Kernel(name, **parameters, output_dir="twice")
    training, printed = kernel.place_of("= train("), {}
    for place, cell in enumerate(kernel.cells):
        kernel.run(place)
        printed[place] = kernel.run(place)
        if not re.search(r"read_|map_rows|_tokenizer\(|seconds_per_step", cell) and place != training:
            assert kernel.run(place) == printed[place], cell
    # Then each with all that the later ones have left behind.
    for place, cell in reversed(list(enumerate(kernel.cells))):
        again = kernel.run(place)
        assert again == printed[place] or place == training or "seconds_per_step" in cell, cell
    assert largest_gap(weights_of("once"), weights_of("twice")) == 0
    assert results_of("once")["metrics"] == results_of("twice")["metrics"]
    assert log_of("once") == log_of("twice")


@every_notebook
def test_running_all_again_with_other_settings_is_never_stopped(name, tiny):
    kernel = Kernel(name, **SHORT | tiny(name).parameters | {"max_steps": 1})
    training = kernel.place_of("= train(")
    kernel.run(*range(training))
    run_cell("scratch = settings.batch_size", kernel.variables)
    kernel.run(*range(training, len(kernel.cells)))
    kernel.type_in(batch_size=5)
    kernel.run(*range(len(kernel.cells)))
    assert results_of(kernel.variables["run"].output_dir)["settings"]["batch_size"] == 5
