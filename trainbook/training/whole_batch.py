"""A loss in which a batch's rows interact, as when each is the others' negative, taken in parts all the same.

The method is gradient caching. All the vectors are computed once without a graph, which takes little memory, and
the loss gives the gradient of each. Each part is then encoded again, and those gradients are sent back through it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainbook import workers
from trainbook.batches import Batch
from trainbook.workers.hardware import send


@dataclass(frozen=True)
class WholeBatchLoss:
    """A `summed_loss` for `train`. Its gradients are the whole batch's, however many workers or parts share it.

    A batch has a list of `items`, such as texts. `encode(model, items)` gives a vector for each of any of them,
    and `loss_of(vectors, batch)` the sum over the batch's `labels`. That may use none of the model's weights.
    """

    encode: Callable[[Any, Sequence[Any]], Tensor]
    loss_of: Callable[[Tensor, Batch], Tensor]

    def __call__(self, model: Any, batch: Batch) -> Tensor:
        if "gradients" not in batch:
            return self._loss(self.encode(model, batch["items"]), batch)
        with _seeded(batch["seed"], batch["gradients"].device):
            vectors = self.encode(model, batch["items"])
        stand_in = (vectors * batch["gradients"]).sum()  # whose gradient at the vectors is the cached one
        return stand_in - stand_in.detach() + batch["loss"]

    def share_out(self, model: Any, batch: Batch, parts: int, seed: Sequence[int]) -> list[Batch]:
        """This worker's `parts` of a global batch. All the workers must call it."""
        items, stride, device = batch["items"], parts * workers.count(), next(model.parameters()).device
        shares, own_vectors = [], {}
        for start in range(workers.rank(), stride, workers.count()):
            # A part with nothing to do must still join the gradient exchange, so it takes an item at zero weight.
            share = {"items": items[start::stride] or items[:1]}
            share["seed"] = int(np.random.SeedSequence([*seed, start]).generate_state(1)[0])
            with torch.no_grad(), _seeded(share["seed"], device):
                own_vectors[start] = self.encode(model, share["items"]).cpu()
            shares.append(share)

        first = own_vectors[workers.rank()]
        vectors = first.new_empty(len(items), first.shape[1])
        for start, part in (pair for each in workers.gather(own_vectors) for pair in each.items()):
            if start < len(items):
                vectors[start::stride] = part
        vectors = vectors.to(device).requires_grad_()
        on_device = {name: send(each, device) if torch.is_tensor(each) else each for name, each in batch.items()}
        loss = self._loss(vectors, on_device)
        (gradients,) = torch.autograd.grad(loss, vectors)
        for start, share in zip(own_vectors, shares, strict=True):
            share["gradients"] = gradients[start::stride] if start < len(items) else 0 * gradients[:1]
            share["loss"] = loss.detach() / stride
        return shares

    def _loss(self, vectors: Tensor, batch: Batch) -> Tensor:
        with torch.autocast(vectors.device.type, enabled=False):  # 16 bits cannot tell near similarities apart
            return self.loss_of(vectors, batch)


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """So that dropout is the same in both passes."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        yield
