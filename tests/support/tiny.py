"""A notebook under the parameters that make it tiny, which the file beside it gives."""

import re
from contextlib import suppress
from functools import cached_property

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoProcessor

from benchmarks.notebook_cells import run_cells
from scripts.notebook_checks import Checks, ChecksError, notebooks, read_checks
from trainbook.launchers.gallery import CHECKS
from trainbook.readers.sources import SAMPLES
from trainbook.storage import run_folder

SHORT = {"max_steps": 3, "batch_size": 7}
_PLACE = re.compile(r"\{(\w+)\}(?:/(.+))?")


def _checks_or_blank(path):
    """The notebook's own tests say what is wrong with its file. The other notebooks' still run."""
    with suppress(ChecksError):
        return read_checks(path.with_suffix(CHECKS))
    return Checks.model_construct()


_CHECKS = {name: _checks_or_blank(path) for name, path in notebooks().items()}
TRAINING_NOTEBOOKS = [path for name, path in notebooks().items() if not _CHECKS[name].walk_through]


def _for_each(with_variants):
    cases = []
    for name in (path.stem for path in TRAINING_NOTEBOOKS):
        marks = [] if _CHECKS[name].models else [pytest.mark.offline]  # a shrunk model's tokenizer is downloaded
        variants = [f"{name}:{variant}" for variant in _CHECKS[name].variants if with_variants]
        cases += [pytest.param(case, marks=marks) for case in (name, *variants)]
    return pytest.mark.parametrize("name", cases)


every_notebook = _for_each(with_variants=False)
every_variant = _for_each(with_variants=True)


class Tiny:
    """A text in the file may start with a place: `{here}`, `{samples}`, one of its `models`, or a fixture."""

    def __init__(self, path, request, variant=None):
        self.name, self.path, self._request = path.stem, path, request
        self.checks = read_checks(path.with_suffix(CHECKS))
        self.parameters = self.resolved(self.checks.tiny | (self.checks.variants[variant] if variant else {}))

    @cached_property
    def finished_parameters(self):
        return SHORT | self.parameters | self.resolved(self.checks.evaluate.parameters)

    @cached_property
    def finished(self):
        """The folder of a short run and the notebook's variables. Tests share them, so none may change them."""
        folder = self._request.getfixturevalue("tmp_path_factory").mktemp(self.name) / "run"
        variables = run_cells(self.name, self.finished_parameters | {"output_dir": folder})
        run_folder.release()
        return folder, variables

    def resolved(self, value):
        if isinstance(value, dict):
            return {key: self.resolved(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.resolved(each) for each in value]
        found = _PLACE.fullmatch(value) if isinstance(value, str) else None
        return str(self._place(found[1]) / (found[2] or "")) if found else value

    def _place(self, name):
        if name in self.checks.models:
            folder = self._request.getfixturevalue("tmp_path_factory").getbasetemp() / f"{self.name}-{name}"
            model = self.checks.models[name]
            return folder if folder.exists() else _save_shrunk(folder, self.resolved(model.like), model.changes)
        return {"here": self.path.parent, "samples": SAMPLES}.get(name) or self._request.getfixturevalue(name)


def _save_shrunk(folder, like, changes):
    config = AutoConfig.from_pretrained(like, **changes)
    torch.manual_seed(0)
    build = getattr(transformers, config.architectures[0]) if config.architectures else AutoModel.from_config
    model = build(config)
    if model.can_generate():
        with suppress(OSError):  # not every model has one
            model.generation_config = transformers.GenerationConfig.from_pretrained(like)
    processor = AutoProcessor.from_pretrained(like)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
