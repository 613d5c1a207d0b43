import numpy as np
import pytest
import torch
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from trainbook.batches import MOST_ROWS_LISTED, Batches, ComputedPermutation, PhasedBatches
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
        assert sum(part["targets"]["labels"] for part in parts) == len(ids)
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


@given(size=st.integers(1, 3000), seed=st.integers(0, 9))
def test_a_computed_permutation_holds_every_row_once(size, seed):
    order = ComputedPermutation(size, np.random.default_rng(seed))
    assert sorted([*order[: size // 2], *order[size // 2 : size + 5]]) == list(range(size))


def test_too_many_rows_to_list_are_still_well_shuffled():
    count = MOST_ROWS_LISTED * 10**6
    batches = Batches(range(count), list, batch_size=4000, seed=0)
    first, next_epoch = batches.indices(0), batches.indices(batches.steps_per_epoch)
    assert np.bincount(first * 10 // count).tolist() == pytest.approx([400] * 10, abs=70)
    assert abs(np.corrcoef(first[:-1], first[1:])[0, 1]) < 0.06
    assert abs(np.corrcoef(first, next_epoch)[0, 1]) < 0.06


def test_a_rows_draws_change_each_epoch_and_not_with_its_company():
    batches = Batches(range(6), dict, 6, seed=0, prepare=lambda row, random: (row, random.random()))
    assert batches.load(0, np.array([4])) == {4: batches[0][4]}
    assert len({*batches[0].values(), *batches[1].values()}) == 12


def test_phases_follow_each_other_and_validate_at_their_ends():
    short, long = numbered(20, 10), numbered(8, 2)
    batches = PhasedBatches([short, short, long], [3, 0, 4], validate_every=5)
    assert [batches.locate(step) for step in (0, 2, 3, 6)] == [(0, 0), (0, 2), (2, 0), (2, 3)]
    assert batches[4]["labels"].tolist() == long[1]["labels"].tolist()
    assert [steps for steps in range(1, 7) if batches.validates_after(steps)] == [3, 5]
    assert batches.progress_after(3) == {"epoch": 1.5, "phase": 1}
    assert batches.progress_after(4) == {"epoch": 1.75, "phase": 3}
