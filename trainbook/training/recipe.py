"""A signature of what the notebook's cells define, so that an edited notebook never inherits old weights."""

import ast
import inspect
import math
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import torch
import xxhash
from torch import nn

from trainbook.batches import Steps
from trainbook.training.trainer import SummedLoss, terms_and_state
from trainbook.training.whole_batch import WholeBatchLoss

PROBE_ROWS = 8
# Far above what rounding moves between machines, and far below what an edit does.
PROBE_TOLERANCE = 1e-3
# Digests of a loss function that stored runs hold, each with that of the same loss as the gallery words it now.
_REWORDED_LOSSES = {
    "6ac952edc12c9219": "c1042b88dfa60489",  # word_lm
    "4bf47fb93303d84e": "c1042b88dfa60489",
    "e2e434f3b41db2a9": "ec482e9546fa0a2a",  # fine_tune_photos
}
_PARTS = {
    "model": "another model",
    "loss": "another loss function",
    "schedule": "another schedule or number of steps",
}


def describe(
    model: nn.Module,
    batches: Steps,
    summed_loss: SummedLoss,
    learning_rate_of: Callable[[str], float],
    schedule: Mapping[str, Any],
) -> dict[str, Any]:
    parameters = dict(model.named_parameters())
    layout = [(name, tuple(weight.shape), weight.requires_grad) for name, weight in parameters.items()]
    dropouts = [module.p for module in model.modules() if isinstance(module, nn.Dropout)]
    # LoRA's adapters start at zero, so the probe hardly sees how they are scaled.
    scales = [module.scaling for module in model.modules() if isinstance(vars(module).get("scaling"), dict)]
    return {
        "model": _digest((layout, dropouts, *scales)),
        "loss": _digest(_code_of(summed_loss)),
        "schedule": _digest((sorted(schedule.items()), [learning_rate_of(name) for name in parameters])),
        "probe": _probe(model, batches, summed_loss),
        "head_by_name": getattr(model, "has_rearranged_head", False),
    }


def sample_rates(rate_at: Callable[[int], float], steps: int) -> list[str]:
    """Enough of a schedule to tell it from another, rounded so that every machine agrees."""
    return [f"{rate_at(step):.4g}" for step in range(0, steps, max(steps // 500, 1))]


def difference(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """What changed, in words, or `None`."""
    for part, words in _PARTS.items():
        if len({_REWORDED_LOSSES.get(recipe[part], recipe[part]) for recipe in (before, now)}) > 1:
            return words
    if now["head_by_name"] and "head_by_name" not in before:
        return None  # format 1 began from another head, which its checkpoint will put back
    pairs = zip(before["probe"], now["probe"], strict=True)
    if not all(old == new or math.isclose(float(old), float(new), rel_tol=PROBE_TOLERANCE) for old, new in pairs):
        return "another model, loss or preprocessing: its first rows gave a different loss"
    return None


def _probe(model: nn.Module, batches: Steps, summed_loss: SummedLoss) -> list[str]:
    """The untrained model's loss and gradient norm on the first rows. It sees an edit in any cell."""
    model.eval()
    total = 0.0
    for row in batches.indices(0)[:PROBE_ROWS, None]:
        terms, _ = terms_and_state(summed_loss, model, batches.load(0, row))
        loss = torch.stack(list(terms.values())).sum()
        loss.backward()
        total += loss.item()
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters() if weight.grad is not None])
    model.zero_grad()
    return [f"{total:.6g}", f"{norm.item():.6g}"]  # as text, since JSON has no NaN


def _code_of(function: Callable[..., Any]) -> str:
    """The function's body without its comments, docstring or layout."""
    if isinstance(function, WholeBatchLoss):
        return _code_of(function.encode) + _code_of(function.loss_of)
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return ""
    if isinstance(definition, ast.FunctionDef):
        body = definition.body[1:] if ast.get_docstring(definition) else definition.body
        return "\n".join(map(ast.unparse, body))
    return ast.unparse(definition)


def _digest(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(repr(value).encode())
