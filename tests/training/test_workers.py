"""What the notebooks cannot show: every worker's own view, and rows with unequal numbers of targets."""

from pathlib import Path

import pytest
import torch

from tests.support.forks import in_forks
from tests.support.helpers import largest_gap
from tests.support.toy_worker import work

pytestmark = [pytest.mark.slow, pytest.mark.offline]


def test_each_of_three_workers_ends_with_the_weights_and_predictions_of_one(tiny_bert):
    in_forks("tests.support.toy_worker:work_together", str(tiny_bert), workers=3)
    assert [path.name for path in Path().glob("prepared-by-*")] == ["prepared-by-0"]

    alone = work(str(tiny_bert), "alone")
    assert [len(logits) for logits in alone["logits"].values()] == [7, 2]
    for rank in range(3):
        seen = torch.load(f"seen-by-{rank}.pt")
        assert largest_gap(seen["weights"], alone["weights"]) < 1e-5
        torch.testing.assert_close(seen["logits"], alone["logits"], rtol=0, atol=1e-5)
        assert seen["prepared"] == 0
