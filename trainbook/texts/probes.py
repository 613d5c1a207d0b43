"""A linear probe: one layer, fitted to fixed features under any loss."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Loss = Callable[[Tensor, Tensor], Tensor]  # from outputs and targets to a sum over the rows
PENALTIES = (3000, 1000, 300, 100, 30, 10, 3, 1)
MOST_ITERATIONS, FOLDS = 100, 4
_MOST_OUTPUTS_AT_ONCE = 2**22


class Probe(NamedTuple):
    """`weight` is (outputs, width). Calling it on (rows, width) features gives (rows, outputs)."""

    weight: NDArray[np.float32]
    bias: NDArray[np.float32]
    penalty: float

    def __call__(self, features: NDArray[Any]) -> NDArray[np.float32]:
        return features @ self.weight.T + self.bias

    def write_into(self, layer: nn.Linear) -> None:
        layer.load_state_dict({"weight": torch.from_numpy(self.weight), "bias": torch.from_numpy(self.bias)})


def fit_probe(features: NDArray[Any], targets: NDArray[Any], outputs: int, loss: Loss, penalty: float) -> Probe:
    """Minimize `loss` plus `penalty / 2` times the squared weights, on features of mean 0 and variance 1."""
    inputs, truth = torch.tensor(features, dtype=torch.float64), torch.tensor(targets)
    truth = truth.double() if truth.is_floating_point() else truth
    mean = inputs.mean(0)
    spread = inputs.sub_(mean).square().mean().sqrt().clamp(min=1e-6)
    # Along the features' principal axes, each scaled by its curvature, L-BFGS needs far fewer steps.
    variances, axes = torch.linalg.eigh(inputs.T @ inputs / spread**2 / len(inputs))
    scales = (variances.clamp(min=0) + 10 * penalty / len(inputs)).rsqrt()
    basis = axes * scales / spread
    inputs = inputs @ basis
    weight = torch.zeros(len(basis), outputs, dtype=torch.float64, requires_grad=True)
    bias = torch.zeros(outputs, dtype=torch.float64, requires_grad=True)
    solver = torch.optim.LBFGS(
        [weight, bias], max_iter=MOST_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )
    rows_at_once = max(_MOST_OUTPUTS_AT_ONCE // outputs, 1)

    def objective() -> float:
        solver.zero_grad()
        total = _backward(penalty / 2 * (weight * scales[:, None]).square().sum() / len(inputs))
        for some, their_truth in zip(inputs.split(rows_at_once), truth.split(rows_at_once), strict=True):
            total += _backward(loss(some @ weight + bias, their_truth) / len(inputs))
        return total

    solver.step(objective)
    raw = (basis @ weight).detach()
    return Probe(raw.T.float().contiguous().numpy(), (bias.detach() - mean @ raw).float().numpy(), penalty)


def best_of(candidates: Iterable[Any], score: Callable[[Any], float]) -> Any:
    """Of candidates in order of their flexibility. They are made one by one, until two in a row do worse."""
    best, best_score, misses = None, -np.inf, 0
    for candidate in candidates:
        if (found := score(candidate)) > best_score or best is None:
            best, best_score, misses = candidate, found, 0
        elif (misses := misses + (found < best_score)) == 2:
            break
    return best


def out_of_fold(
    features: NDArray[Any],
    targets: NDArray[Any],
    outputs: int,
    loss: Loss,
    penalty: float,
    texts: Iterable[Sequence[int]],
) -> NDArray[np.float32]:
    """Each row's outputs under a probe that saw neither it nor a copy of it. `texts` has each row's tokens."""
    _, copy_of = np.unique([hash(tuple(tokens)) for tokens in texts], return_inverse=True)
    copy_of = copy_of if copy_of.any() else np.arange(len(copy_of))  # or no row would be left to fit
    folds = np.random.default_rng(0).permutation(copy_of.max() + 1)[copy_of] % FOLDS
    found = np.zeros((len(features), outputs), np.float32)
    for fold in np.unique(folds):
        probe = fit_probe(features[folds != fold], targets[folds != fold], outputs, loss, penalty)
        found[folds == fold] = probe(features[folds == fold])
    return found


def _backward(term: Tensor) -> float:
    term.backward()
    return term.item()
