"""What happens between steps. `train` installs these in the order in which they stand here."""

import json
import math
import signal
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from trainbook import workers
from trainbook.batches import Steps
from trainbook.errors import TrainbookError
from trainbook.progress import Progress
from trainbook.run import Run
from trainbook.storage.files import append_whole, read_json, write_whole
from trainbook.storage.run_folder import MANIFEST, remove_checkpoint
from trainbook.training import checkpoints
from trainbook.training.averaging import AverageWeights
from trainbook.training.trainer import NEVER, SharedBatchTrainer

Validate = Callable[[Any], Mapping[str, float]]
BEST_WEIGHTS = "best.safetensors"


class SeedEachStep(TrainerCallback):
    """Dropout depends on (seed, step, worker) and on nothing that ran before."""

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        entropy = np.random.SeedSequence([args.seed, state.global_step, workers.rank()])
        seed = int(entropy.generate_state(1)[0])
        # torch.manual_seed would take a millisecond, to queue the seed for each kind of device that is absent.
        torch.default_generator.manual_seed(seed)
        if args.device.type != "cpu":
            torch.get_device_module(args.device).manual_seed(seed)


class FollowRates(TrainerCallback):
    """Set the learning rate from the step and the count of stalls. There is no scheduler's state to restore."""

    def __init__(self, best: "KeepBest", rate_at: Callable[[int], float], stall_factor: float) -> None:
        self.best, self.rate_at, self.stall_factor = best, rate_at, stall_factor

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        rate = self.rate_at(state.global_step) * self.stall_factor**self.best.stalls
        self.best.trainer.extra_logs["learning_rate"] = rate
        for group in kwargs["optimizer"].param_groups:
            group["lr"] = rate * (group["initial_lr"] / args.learning_rate)


class FollowDropout(TrainerCallback):
    """Scale each dropout's rate by `factor_at(step)` during a step, and leave it as it was built between steps."""

    HIGHEST_RATE = 0.9

    def __init__(self, model: torch.nn.Module, factor_at: Callable[[int], float]) -> None:
        self.rates = {module: module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)}
        self.factor_at = factor_at

    def on_step_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        for module, rate in self.rates.items():
            module.p = min(rate * self.factor_at(state.global_step), self.HIGHEST_RATE)

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        for module, rate in self.rates.items():
            module.p = rate


class PlanPauses(TrainerCallback):
    """Decide which steps validate, save and log. Only those read from the device, and so wait for a GPU."""

    def __init__(self, batches: Steps, save_every: int, log_every: int) -> None:
        self.batches, self.save_every, self.log_every = batches, save_every, log_every

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        step = state.global_step
        control.should_save |= step % self.save_every == 0 or step == state.max_steps
        control.should_log |= (
            control.should_save or self.batches.validates_after(step) or step % self.log_every == 0
        )


class StopTogether(TrainerCallback):
    """All workers stop at the same step: after a signal to any of them, or at the first pause after a NaN loss."""

    def __init__(self, trainer: SharedBatchTrainer) -> None:
        self.trainer = trainer
        self.signalled = False

    def note_signal(self, number: int) -> None:
        if self.signalled and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signalled = True

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if workers.add_up(self.signalled)[0]:
            self.signalled = control.should_log = control.should_save = control.should_training_stop = True
        if control.should_log and (step := min(workers.gather(int(self.trainer.first_diverged_step)))) != NEVER:
            raise diverged(f"the loss is NaN or infinite at step {step}", args.fp16)
        # fp16's scaler skips each step whose gradients overflow, and would go on doing so to the end.
        if control.should_log and args.fp16 and self.trainer.accelerator.scaler.get_scale() < 1:
            raise diverged(f"by step {state.global_step} the gradients overflow even unscaled", args.fp16)


class KeepBest(TrainerCallback):
    """Validate when the batches say so and after the last step, and hold the weights that scored best.

    Given an `average`, it is that which is validated and held.
    """

    def __init__(
        self,
        trainer: SharedBatchTrainer,
        validate: Validate,
        lower_is_better: bool,
        validate_first: bool,
        average: AverageWeights | None = None,
    ) -> None:
        self.trainer, self.validate, self.sign = trainer, validate, -1 if lower_is_better else 1
        self.validate_first, self.average = validate_first, average
        self.best: dict[str, Any] | None = None
        self.weights: dict[str, Tensor] = {}
        self.stalls = 0  # validations that were worse than the best

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if self.validate_first and state.global_step == 0:
            self._compare(kwargs["model"], 0)

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        step = state.global_step
        if self.trainer.batches.validates_after(step) or step >= state.max_steps:
            with self.average.in_the_model() if self.average else nullcontext():
                scores = self._compare(kwargs["model"], step)
            self.trainer.extra_logs |= {f"validation_{name}": score for name, score in scores.items()}

    def _compare(self, model: nn.Module, step: int) -> dict[str, float]:
        scores = {name: float(score) for name, score in self.trainer.score(self.validate).items()}
        name, score = next(iter(scores.items()))
        if math.isfinite(score) and (self.best is None or self.sign * score >= self.sign * self.best["score"]):
            self.best = {"step": step, "metric": name, "score": score}
            self.weights = {}  # first, or there would be two copies for a moment
            self.weights = self.trainer.frozen.copy_the_rest(model)
        else:
            self.stalls += 1
        return scores

    def save(self, checkpoint: Path) -> None:
        if self.best and (self.average or self.best["step"] != checkpoints.step_of(checkpoint)):
            save_file(self.weights, checkpoint / BEST_WEIGHTS)

    def restore(self, checkpoint: Path, model: nn.Module) -> None:
        """Call it once `model` has the checkpoint's weights, which are the best if no others were saved."""
        manifest = read_json(checkpoint / MANIFEST)
        self.best, self.stalls = manifest["best"], manifest.get("stalls", 0)
        if self.average:
            self.average.restore(checkpoint)
        if self.best and not self.average and self.best["step"] == checkpoints.step_of(checkpoint):
            self.weights = self.trainer.frozen.copy_the_rest(model)
        elif self.best:
            # Copied out of the mapped file, which rotation will delete.
            self.weights = {name: value.clone() for name, value in load_file(checkpoint / BEST_WEIGHTS).items()}
        if self.best and manifest["format_version"] == 1:
            self._validate_best_again(model, self.best["step"])

    def _validate_best_again(self, model: nn.Module, step: int) -> None:
        """In format 1 the best score may be NaN, or have counted copies of training rows."""
        current, stalls = self.trainer.frozen.copy_the_rest(model), self.stalls
        model.load_state_dict(self.weights)
        self.best = None
        self._compare(model, step)
        model.load_state_dict(current)
        self.stalls = stalls


class SaveWhole(TrainerCallback):
    """Seal each checkpoint that Trainer writes, and only then delete the oldest."""

    def __init__(self, run: Run, keep: int | None, best: KeepBest, resumed_from: Path | None) -> None:
        self.run, self.keep, self.best, self.resumed_from = run, keep, best, resumed_from
        self.unsealed: Path | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.resumed_from:
            self.best.restore(self.resumed_from, kwargs["model"])
            self.best.trainer.carried.restore(self.resumed_from)

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        step = state.global_step
        if control.should_save:
            # A finite loss can still have had a gradient that ruined the weights.
            if not all(workers.gather(_has_finite_weights(kwargs["model"]))):
                raise diverged(f"the weights are NaN or infinite at step {step}")
            self.unsealed = checkpoints.path_for(self.run.folder.path, step)

    def on_save(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        workers.add_up(0)  # wait until every worker has written its files
        checkpoint = checkpoints.path_for(self.run.folder.path, state.global_step)
        self.best.trainer.carried.save(checkpoint)
        if self.best.average:
            self.best.average.save(checkpoint)
        if workers.is_main():
            self.best.save(checkpoint)
            checkpoints.seal(checkpoint, best=self.best.best, stalls=self.best.stalls, seconds=self.run.seconds)
        self.unsealed = None
        if workers.is_main() and self.keep:
            for old in checkpoints.list_all(self.run.folder.path)[: -self.keep]:
                remove_checkpoint(old)


class LogSteps(TrainerCallback):
    """`log.jsonl` and the progress bar."""

    def __init__(self, path: Path) -> None:
        self.path, self.note = path, ""

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if workers.is_main():
            rewind_log(self.path, state.global_step)
        self.progress = Progress("step", state.max_steps, done=state.global_step)

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if not control.should_log:
            self.progress.update(state.global_step, self.note)

    def on_log(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if "loss" not in logs or not workers.is_main():  # Trainer's closing summary has no loss
            return
        # Under fp16 a skipped step has an infinite gradient norm, which JSON cannot hold.
        line = {"step": state.global_step} | {name: value for name, value in logs.items() if np.isfinite(value)}
        append_whole(self.path, json.dumps(line) + "\n")
        self.note = f"loss {logs['loss']:.3f}"
        self.progress.update(state.global_step, self.note)


def _has_finite_weights(model: Any) -> bool:
    """Of a sharded model, in this worker's share."""
    trained = (weight.detach() for weight in model.parameters() if weight.requires_grad)
    shares = [weight.to_local() if hasattr(weight, "to_local") else weight for weight in trained]
    return bool(nn.utils.get_total_norm([share for share in shares if share.numel()], math.inf).isfinite())


def rewind_log(path: Path, step: int) -> None:
    """Drop the lines after `step`, which are about to be written again, and a last line cut short."""
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True) if path.exists() else []
    while lines and not (lines[-1].endswith("}\n") and json.loads(lines[-1])["step"] <= step):
        lines.pop()
    write_whole(path, "".join(lines))


def diverged(sign: str, in_fp16: bool = False) -> TrainbookError:
    in_fp32 = ' fp16 holds no number above 65,504: to train in fp32, add {"fp16": false} to training_args.'
    return TrainbookError(
        f"The training diverged: {sign}. Earlier checkpoints are untouched. "
        "Start a new run with a lower learning_rate, or check the loss function." + in_fp32 * in_fp16
    )
