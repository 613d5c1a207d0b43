import numpy as np
import pytest
import torch
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from trainbook.batches import Batches
from trainbook.training.trainer import Shares

pytestmark = pytest.mark.offline


def numbered(count, batch_size, seed=0, lengths=None):
    def collate(rows):
        return {"labels": torch.tensor([row["id"] for row in rows])}

    return Batches(Dataset.from_dict({"id": range(count)}), collate, batch_size, seed, lengths)


@given(
    count=st.integers(1, 64),
    batch_size=st.integers(1, 9),
    workers=st.integers(1, 4),
    accumulation=st.integers(1, 3),
    grouped=st.booleans(),
)
def test_workers_share_each_batch_and_see_each_row_once_an_epoch(
    count, batch_size, workers, accumulation, grouped
):
    batches = numbered(count, batch_size, lengths=np.arange(count) % 7 if grouped else None)
    steps = 2 * batches.steps_per_epoch
    everyone = [Shares(batches, steps, accumulation, rank, workers) for rank in range(workers)]
    seen = []
    for step in range(steps):
        parts = [shares[step * accumulation + part] for shares in everyone for part in range(accumulation)]
        ids = [row for part in parts if part["weight"] for row in part["batch"]["labels"].tolist()]
        assert sorted(ids) == sorted(batches[step]["labels"].tolist())
        assert sum(part["targets"] for part in parts) == len(ids)
        seen += ids
    assert sorted(seen[:count]) == sorted(seen[count:]) == list(range(count))


def test_a_batch_depends_on_the_seed_and_step_and_not_on_what_was_read_before():
    used, fresh = numbered(100, 10), numbered(100, 10)
    first = [used.indices(step).tolist() for step in range(25)]
    assert [fresh.indices(step).tolist() for step in (24, 3)] == [first[24], first[3]]
    assert first[0] != first[10]
    assert first[0] != numbered(100, 10, seed=1).indices(0).tolist()


def test_grouping_by_length_removes_most_padding_without_ordering_the_epoch():
    lengths = np.random.default_rng(0).integers(5, 200, 2001)
    batches = numbered(len(lengths), 16, lengths=lengths)
    epoch = [lengths[batches.indices(step)] for step in range(batches.steps_per_epoch)]
    assert sum(batch.max() * len(batch) for batch in epoch) < 1.05 * lengths.sum()
    assert abs(np.corrcoef(range(50), [batch.mean() for batch in epoch[:50]])[0, 1]) < 0.4
