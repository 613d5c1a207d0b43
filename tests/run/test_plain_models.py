import math
import runpy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import gelu as smooth

from trainbook.errors import TrainbookError
from trainbook.run.saving.models import save_plain_model
from trainbook.run.saving.source import standalone_source

pytestmark = pytest.mark.offline
SCALES = (2, 3)
HANDLE = object()


@torch.no_grad()
def shrink(weight):
    weight /= math.prod(SCALES)


class Part(nn.Linear):
    def forward(self, x):
        return smooth(super().forward(x))


class Whole(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.arguments, self.first, self.second = {"width": width}, Part(width, width), Part(width, width)
        self.second.weight = self.first.weight
        shrink(self.first.weight)

    def forward(self, x):
        return self.second(self.first(x))


class Attached(nn.Module):
    def forward(self):
        return HANDLE


def test_the_saved_code_brings_what_the_class_uses_and_nothing_else():
    model, x = Whole(3), torch.randn(2, 3)
    save_plain_model(model, Path("saved"))
    loaded = runpy.run_path("saved/model.py")["Whole"](3)
    loaded.load_state_dict(load_file("saved/model.safetensors"))
    assert torch.equal(loaded(x), model(x))
    assert "pytest" not in Path("saved/model.py").read_text()


def test_code_that_leans_on_a_live_object_is_refused():
    with pytest.raises(TrainbookError, match="uses HANDLE, which cannot be saved"):
        standalone_source(Attached)
