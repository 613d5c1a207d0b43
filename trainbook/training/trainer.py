"""The `Trainer` subclass: it shares out each global batch, and divides the loss by the global count."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from transformers import PreTrainedModel, PrinterCallback, Trainer

from trainbook import workers
from trainbook.batches import IGNORED_LABEL, Batch, Steps
from trainbook.run.saving.weights import save_weights
from trainbook.training.carried_state import CarriedState
from trainbook.training.frozen import FrozenPart
from trainbook.training.muon import MuonWithAdamW
from trainbook.training.whole_batch import WholeBatchLoss
from trainbook.workers.hardware import send

T = TypeVar("T")
Loss = Tensor | Mapping[str, Tensor]
SummedLoss = Callable[[Any, Batch], Loss | tuple[Loss, Tensor | None]]
NEVER = 2**62
# Under fp16 the loss is multiplied by a scale, so that small gradients do not round to zero.
SCALE_PER_TARGET, LARGEST_FIRST_SCALE = 2**6, 2**16


def terms_and_state(
    summed_loss: SummedLoss, model: Any, batch: Batch
) -> tuple[Mapping[str, Tensor], Tensor | None]:
    """Each sum, under the name of the labels that it runs over, and the state to carry to the next step."""
    result = summed_loss(model, batch)
    loss, state = result if isinstance(result, tuple) else (result, None)
    return loss if isinstance(loss, Mapping) else {"labels": loss}, state


class Shares(Dataset[dict[str, Any]]):
    """One worker's micro-batches over the whole run. Any of them is reached without those before it."""

    def __init__(self, batches: Steps, steps: int, accumulation: int, rank: int, world_size: int) -> None:
        self.batches, self.steps, self.accumulation = batches, steps, accumulation
        self.rank, self.world_size = rank, world_size

    def __len__(self) -> int:
        return self.steps * self.accumulation

    def __getitem__(self, index: int) -> dict[str, Any]:
        step, part = divmod(index, self.accumulation)
        everyone = self.batches.indices(step)
        places = range(part * self.world_size + self.rank, len(everyone), self.accumulation * self.world_size)
        mine = everyone[list(places)]
        # A worker with no example must still join the gradient exchange, so it runs one at zero weight.
        batch, weight = self.batches.load(step, mine if len(mine) else everyone[:1]), int(len(mine) > 0)
        names = sorted(name for name in batch if name.endswith("labels"))
        targets = {name: weight * int((batch[name] != IGNORED_LABEL).sum()) for name in names}
        return {"batch": batch, "targets": targets, "weight": weight, "places": places, "step": step}


class _Unwrapped:
    """For the loss, on several workers. A call goes through their wrapper, and all else reaches the model."""

    def __init__(self, wrapper: nn.Module, model: Any) -> None:
        self.forward, self.module = wrapper, model

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)


class SharedBatchTrainer(Trainer):
    """To `Trainer` the whole run is one epoch; `Batches` keeps the real ones."""

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        batches: Steps,
        summed_loss: SummedLoss,
        learning_rate_of: Callable[[str], float],
        frozen: FrozenPart,
        by_muon: Collection[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.remove_callback(PrinterCallback)
        self.batches, self.summed_loss, self.learning_rate_of = batches, summed_loss, learning_rate_of
        # Kept on the device, since reading it at each step would make the host wait for a GPU.
        self.first_diverged_step = torch.full((), NEVER, device=self.args.device)
        self.extra_logs: dict[str, float] = {}
        self.carried, self.frozen, self.by_muon = CarriedState(), frozen, by_muon
        if self.args.fp16:
            self.accelerator.native_amp = True  # on a CPU, accelerate would keep to fp32 without a word
            self.accelerator.scaler = torch.GradScaler(self.args.device.type, _first_loss_scale(batches))

    def get_train_dataloader(self) -> DataLoader[Any]:
        return self.get_resumed_dataloader(None, 0)

    def get_resumed_dataloader(self, dataloader: DataLoader[Any] | None, num_batches: int) -> DataLoader[Any]:
        args = self.args
        shares = Shares(
            self.batches, args.max_steps, args.gradient_accumulation_steps, workers.rank(), workers.count()
        )
        return DataLoader(
            shares,
            sampler=range(num_batches, len(shares)),
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=args.dataloader_num_workers,
            generator=torch.Generator(),  # or starting the loader would draw from dropout's generator
        )

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], int]:
        shares = list(islice(epoch_iterator, num_batches))
        names = list(shares[0]["targets"])
        totals = workers.add_up(*(sum(share["targets"][name] for share in shares) for name in names))
        # The workers' gradients are averaged, and their sum is wanted.
        scales = {name: workers.count() / max(total, 1) for name, total in zip(names, totals, strict=True)}
        if isinstance(self.summed_loss, WholeBatchLoss) and len(shares) * workers.count() > 1:
            parts = self.parts_of_whole_batch(self.summed_loss, shares[0]["step"], len(shares))
            shares = [share | {"batch": part, "weight": 1} for share, part in zip(shares, parts, strict=True)]
        return [share | {"scales": scales} for share in shares], max(int(sum(totals)), 1)

    def parts_of_whole_batch(self, loss: WholeBatchLoss, step: int, parts: int) -> list[Batch]:
        batch = self.batches.load(step, self.batches.indices(step))
        with self.accelerator.autocast():
            return self.score(lambda model: loss.share_out(model.train(), batch, parts, [self.args.seed, step]))

    def training_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        """Trainer's own copy to a GPU would wait for it."""
        batch = {
            name: send(value, self.args.device) if isinstance(value, Tensor) else value
            for name, value in inputs["batch"].items()
        }
        return super().training_step(model, inputs | {"batch": batch}, num_items_in_batch)

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Any = 1,
    ) -> Tensor:
        batch, state = inputs["batch"], self.carried.of(inputs["places"], self.args.device)
        own = model if model is self.model else _Unwrapped(model, self.model)
        with self.accelerator.autocast():  # a loss may have products of its own
            terms, state = terms_and_state(
                self.summed_loss, own, batch if state is None else batch | {"state": state}
            )
        self.carried.keep(inputs["places"], state)
        loss = torch.stack(
            [term * (inputs["weight"] * inputs["scales"][name]) for name, term in terms.items()]
        ).sum()
        self.first_diverged_step.clamp_(max=torch.where(loss.isfinite(), NEVER, self.state.global_step + 1))
        return loss

    def score(self, validate: Callable[[Any], T]) -> T:
        return validate(self.model)

    def _clip_grad_norm(self, model: nn.Module) -> Any:
        """Trainer multiplies every gradient, even by 1, so as not to wait for a GPU. A CPU can look first.

        No public hook can spare that product, so this overrides a private method. A test checks that it is called.
        """
        weights = list(model.parameters())
        if self.args.device.type != "cpu" or self.args.fp16 or hasattr(weights[0], "to_local"):
            return super()._clip_grad_norm(model)  # which knows of scaled gradients, and of sharded ones
        norm = nn.utils.get_total_norm([weight.grad for weight in weights if weight.grad is not None])
        if not norm <= self.args.max_grad_norm:
            nn.utils.clip_grads_with_norm_(weights, self.args.max_grad_norm, norm)
        return norm

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        model = model or self.model
        assert model is not None
        decayed = set(self.get_decay_parameter_names(model))
        groups: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                decay = self.args.weight_decay if name in decayed else 0.0
                groups.setdefault((self.learning_rate_of(name), decay, name in self.by_muon), []).append(parameter)
        optimizer_class, options = self.get_optimizer_cls_and_kwargs(self.args, model)  # type: ignore[arg-type]
        if self.by_muon and optimizer_class is torch.optim.AdamW:  # unless training_args names another optimizer
            optimizer_class, options = MuonWithAdamW, options | {"in_bf16": self.args.bf16}
        grouped = [
            {"params": group, "lr": rate, "weight_decay": decay} | ({"muon": True} if by_muon else {})
            for (rate, decay, by_muon), group in groups.items()
        ]
        self.optimizer_cls_and_kwargs = (optimizer_class, {"params": grouped, **options})
        return super().create_optimizer(model)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        folder = Path(output_dir or str(self.args.output_dir))
        if self.args.should_save and isinstance(self.model, PreTrainedModel) and not self.frozen.names:
            # By default the weights go back to the names that they were published under, such as
            # bert-base-cased's LayerNorm.gamma. Trainer's resume does not know those names, and skips them.
            self.model.save_pretrained(folder, save_original_format=False)
        elif self.args.should_save and self.model is not None:
            save_weights(self.model, folder, without=self.frozen.unchanged(self.model))

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        progress = self.batches.progress_after(self.state.global_step)
        self.state.epoch = progress["epoch"]
        extra, self.extra_logs = self.extra_logs, {}
        super().log(logs | progress | extra, start_time)
        self.state.log_history.clear()  # log.jsonl has it; here it would make each checkpoint larger


def _first_loss_scale(batches: Steps) -> float:
    """A step that overflows is skipped, and halves the scale. From torch's own start, a small batch loses several.

    The loss is divided by the count of targets, so the scale that it can bear grows with that count.
    """
    targets = Shares(batches, steps=1, accumulation=1, rank=0, world_size=1)[0]["targets"]
    fewest = max(min(targets.values()), 1)
    return min(SCALE_PER_TARGET * 2 ** int(math.log2(fewest)), LARGEST_FIRST_SCALE)


def _unchanged(share: Any) -> Any:
    return share
