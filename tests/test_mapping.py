import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from datasets import Dataset

from trainbook.mapping import map_rows

pytestmark = pytest.mark.offline


def doubled(rows):
    with Path("calls").open("a") as file:
        file.write("x")
    time.sleep(0.3)  # so that the others arrive meanwhile
    return {"double": [2 * number for number in rows["number"]]}


def test_of_three_workers_one_maps_the_rows_and_all_get_them(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    Dataset.from_dict({"number": [1, 2, 3]}).save_to_disk("rows")
    with ThreadPoolExecutor(3) as workers:
        found = workers.map(lambda _: map_rows("doubling", Dataset.load_from_disk("rows"), doubled), range(3))
    assert [rows["double"][:] for rows in found] == [[2, 4, 6]] * 3
    assert Path("calls").read_text() == "x"
