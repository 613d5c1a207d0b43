"""`train`: start, resume or reopen the training that a run folder holds."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers import PreTrainedModel, TrainingArguments, set_seed

from trainbook import workers
from trainbook.batches import Steps
from trainbook.errors import RunFolderError, RunStopped, TrainbookError, first_line
from trainbook.progress import say
from trainbook.run import Run, training_args
from trainbook.run.finishing import try_saving
from trainbook.run.saving.models import Trial, saved_weights
from trainbook.run.saving.weights import ADAPTER_WEIGHTS, has_adapters
from trainbook.storage import run_folder
from trainbook.storage.files import read_json
from trainbook.storage.run_folder import MANIFEST, RunFolder, remove_checkpoint
from trainbook.training import callbacks, checkpoints, recipe
from trainbook.training.averaging import AverageWeights
from trainbook.training.frozen import FrozenPart
from trainbook.training.planning import plan_steps
from trainbook.training.trainer import SharedBatchTrainer, SummedLoss
from trainbook.workers.hardware import device_memory, return_freed_memory, reuse_freed_memory, safe_precision
from trainbook.workers.signals import handling_stop_signals

Model = TypeVar("Model", bound=torch.nn.Module)
CHECKPOINTS_KEPT = 2
TRIAL_ROWS = 3
COPIES_TO_SCORE = 2.5  # the model, the saved one that `finish` compares with it, and room to compute


def train(
    run: Run,
    build_model: Callable[[], Model],
    batches: Steps,
    summed_loss: SummedLoss,
    *,
    validate: callbacks.Validate,
    steps: int | None = None,
    auto_epochs: float | None = None,
    lower_is_better: bool = False,
    validate_first: bool = False,
    schedule: Mapping[str, Any] | None = None,
    rate_at: Callable[[int], float] | None = None,
    stall_factor: float = 1,
    learning_rate_of: Callable[[str], float] | None = None,
    muon_for: Callable[[str], bool] | None = None,
    average_over: float = 0,
    dropout_factor_at: Callable[[int], float] | None = None,
) -> Model:
    """Train a new model from `build_model`, and return it in fp32 with its best weights on validation.

    `summed_loss(model, batch)` is a sum over the batch's `labels`; the division by their global count is
    done here. A loss of several terms is a dict of sums, each under the name of its own `*labels` in the batch.
    It may return `(loss, state)`, with a row of state for each example: the next step's batch has it as `state`.
    `validate(model)` returns scores by name, and the best first score picks the weights; of equals, the
    later, and only a finite one counts. With `validate_first` the model as it was built is a candidate too.
    Unless `steps` is given, it is planned from `max_steps` and `epochs`, where `auto` means `auto_epochs`.
    `schedule` holds `TrainingArguments` that the `training_args` parameter may override.
    `rate_at(step)`, with steps counted from 0, replaces the scheduler that those describe. Each validation
    that is worse than the best multiplies that rate by `stall_factor` from then on.
    `learning_rate_of(parameter_name)` gives parts of the model their own peak rates.
    `muon_for(parameter_name)` picks the layers whose matrices or filters move by Muon, in place of AdamW.
    With `average_over`, a share such as 0.1, what is validated and returned is a running average of the weights
    over about that share of the steps so far.
    `dropout_factor_at(step)` multiplies the rate of each `nn.Dropout` in that step, up to a rate of 0.9.
    """
    run.cells.refuse_stale()
    run.steps = steps = plan_steps(run.settings, batches, auto_epochs) if steps is None else steps
    if rate_at:
        training_args.refuse_scheduler_keys(run.options, "Edit rate_at in the notebook")
    schedule = dict(schedule or {})
    rates = {"rates": recipe.sample_rates(rate_at, steps)} if rate_at else {}
    stalling = {"stall_factor": stall_factor} if stall_factor != 1 else {}
    rate_of = learning_rate_of or (lambda name: _base_rate(run))
    set_seed(run.settings.seed)
    model = build_model()
    is_sharded = _shards(schedule | run.options)
    frozen = FrozenPart(model)
    by_muon = [
        name for name, weight in model.named_parameters() if muon_for and muon_for(name) and weight.ndim > 1
    ]
    # Each of these joins the recipe only when it is used, so that a run without it keeps its signature.
    dropout_factors = dropout_factor_at and recipe.sample_rates(dropout_factor_at, steps)
    extras = {"muon": by_muon, "average_over": average_over, "dropout_factors": dropout_factors}
    extras = {name: value for name, value in extras.items() if value}
    if not run.options.get("fp16") and (precision := safe_precision(model, run.precision)) != run.precision:
        say(f"This model's numbers are too large for {run.precision}, so it trains in {precision}.")
        run.precision = precision
    run.trial = Trial(
        [batches.load(0, row) for row in batches.indices(0)[:TRIAL_ROWS, None]], summed_loss, type(model)
    )
    if not any(isinstance(part, PreTrainedModel) for part in model.modules()):
        schedule.setdefault("ddp_find_unused_parameters", False)  # the loss may use weights that forward does not

    def open_folder() -> tuple[Path, Path | None]:
        signature = recipe.describe(
            model, batches, summed_loss, rate_of, schedule | rates | stalling | extras | {"steps": steps}
        )
        path = run.bind(signature, recipe.difference)
        if not run.folder.holds_training and not has_adapters(model):  # which would copy its frozen part
            try_saving(run, model)
        return path, _starting_point(run.folder)

    path, start = workers.on_main(open_folder)
    run.folder = RunFolder(path)
    if start:
        _require_on_all_workers(start, "config.json" if start == run.folder.model else MANIFEST)
    run.was_finished = start == run.folder.model
    if start and run.was_finished:
        say(f"{run.folder.path} is already finished: training nothing, and reporting on its saved model.")
        if has_adapters(model):
            model.load_state_dict(load_file(start / ADAPTER_WEIGHTS), strict=False)
        else:
            model.load_state_dict(saved_weights(model, start))
    elif steps == 0:
        say("No steps to take: the model stays as it was loaded.")
        workers.on_main(callbacks.rewind_log, run.folder.log, 0)
    else:
        if run.device.type == "cpu":
            reuse_freed_memory()
        arguments, keep, log_every = _trainer_options(run, schedule | run.options)
        with _left_as_built(model):
            trainer = _trainer_class(is_sharded)(
                batches, summed_loss, rate_of, frozen, by_muon, model=model, args=arguments
            )
            average = AverageWeights(trainer, average_over) if average_over else None
            best = callbacks.KeepBest(trainer, validate, lower_is_better, validate_first, average)
            if average:
                trainer.add_callback(average)
            if rate_at:
                trainer.add_callback(callbacks.FollowRates(best, rate_at, stall_factor))
            if dropout_factor_at:
                trainer.add_callback(callbacks.FollowDropout(model, dropout_factor_at))
            weights = _fit(run, trainer, best, start, keep, log_every)
        del trainer, best, average  # and with them the optimizer's state, to make room for the whole model
        gc.collect()  # which reference cycles would otherwise keep
        return_freed_memory()
        if is_sharded or not frozen.names or frozen.unchanged(model) != frozen.names:
            set_seed(run.settings.seed)
            model = build_model()  # free of all that Trainer does to a model, such as sharding it
        with frozen.not_missed(model):
            model.load_state_dict(weights)
    torch.nn.Module.to(model, _device_with_room(model, run.device) if is_sharded else run.device).eval()
    if has_adapters(model):  # noted now, since the notebook may merge it before it calls `finish`
        run.adapter_weights = frozen.copy_the_rest(model)
        run.trial = replace(run.trial, before_merging=run.trial.outputs(model)[0])
    return model


def _shards(options: Mapping[str, Any]) -> bool:
    if not training_args.asks_for_sharding(options):
        return False
    count = workers.count()
    say(f"Sharding the model among {count} workers." if count > 1 else "fsdp does nothing on one worker.")
    return count > 1


def _trainer_class(is_sharded: bool) -> type[SharedBatchTrainer]:
    if not is_sharded:
        return SharedBatchTrainer
    from trainbook.training.sharded_trainer import ShardedTrainer  # other runs need not import all that

    return ShardedTrainer


def _device_with_room(model: torch.nn.Module, device: torch.device) -> torch.device:
    """Where a model that was trained in shares can be scored whole."""
    gc.collect()  # the shares are held by reference cycles
    if COPIES_TO_SCORE * sum(weight.nbytes for weight in model.parameters()) <= device_memory(device):
        return device
    say("The whole model is too large to score on one GPU, so it stays on the CPU, which is far slower.")
    return torch.device("cpu")


def _starting_point(folder: RunFolder) -> Path | None:
    """The saved model of a finished run, or else the newest whole checkpoint."""
    if folder.is_finished:
        if not (folder.model / "config.json").exists():
            raise RunFolderError(
                f"{folder.path} is finished, but its model folder is gone. Put it back, or delete "
                "results.json there to make the model again."
            )
        return folder.model
    checkpoint, broken = checkpoints.newest_whole(folder.path)
    for path in broken:
        say(f"{path.name} is incomplete or damaged, so it is discarded.")
        remove_checkpoint(path)
    if checkpoint:
        say(f"Resuming from {checkpoint.name}.")
    return checkpoint


def _require_on_all_workers(start: Path, telltale_file: str) -> None:
    seen = workers.gather((start / telltale_file).exists())
    if not all(seen):
        raise TrainbookError(
            f"Worker {seen.index(False)} cannot see {start}, which worker 0 continues from. "
            "Put output_dir on a disk that all the nodes share, or copy it to each node."
        )


def _base_rate(run: Run) -> float:
    """A notebook with `rate_at` may have no single peak, and then any rate serves to start the optimizer."""
    return run.settings.learning_rate or 1.0


def _trainer_options(run: Run, options: dict[str, Any]) -> tuple[TrainingArguments, int | None, int]:
    """Trainer's arguments, and two that the callbacks take over: the checkpoints kept and the log's interval."""
    keep = options.pop("save_total_limit", CHECKPOINTS_KEPT)
    log_every = int(options.pop("logging_steps", min(max(run.steps // 100, 1), 100)))
    fixed = {
        "output_dir": str(run.folder.path),
        "max_steps": run.steps,
        "learning_rate": _base_rate(run),
        "seed": run.settings.seed,
        # The callbacks decide when to log and save: Trainer would keep a checkpoint's old intervals.
        "logging_strategy": "no",
        "save_strategy": "no",
        "logging_nan_inf_filter": False,
    }
    if run.precision == "fp32":
        options.setdefault("fp16", False)
    return training_args.build(options | fixed), keep, log_every


def _fit(
    run: Run,
    trainer: SharedBatchTrainer,
    best: callbacks.KeepBest,
    checkpoint: Path | None,
    keep: int | None,
    log_every: int,
) -> dict[str, Tensor]:
    model: Any = trainer.model
    stop = callbacks.StopTogether(trainer)
    saver = callbacks.SaveWhole(run, keep, best, checkpoint)
    for callback in (
        callbacks.SeedEachStep(),
        callbacks.PlanPauses(trainer.batches, run.settings.save_steps, log_every),
        stop,
        best,
        saver,
        callbacks.LogSteps(run.folder.log),
    ):
        trainer.add_callback(callback)
    if checkpoint:
        run.count_earlier_time(read_json(checkpoint / MANIFEST)["seconds"])
    try:
        with handling_stop_signals(stop.note_signal), trainer.frozen.not_missed(model):
            summary = trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    except (OSError, RuntimeError, SafetensorError, TrainbookError) as error:  # each is some writer's full disk
        if saver.unsealed is None or not workers.is_main():
            raise
        remove_checkpoint(saver.unsealed)
        if isinstance(error, TrainbookError):
            raise
        raise TrainbookError(
            f"Could not write {saver.unsealed}: {first_line(error)}. If the disk is full, free some space; "
            "the same output_dir then resumes from the last whole checkpoint."
        ) from error
    if any(workers.gather(stop.signalled)):
        run_folder.release()  # so that a terminal can resume what an idle kernel stopped
        raise RunStopped(f"Stopped and saved at step {trainer.state.global_step}. Run again to resume.")
    if steps_taken := run.steps - (checkpoints.step_of(checkpoint) if checkpoint else 0):
        run.seconds_per_step = summary.metrics["train_runtime"] / steps_taken
    if best.best is None:
        raise callbacks.diverged("no validation score was a finite number", trainer.args.fp16)
    run.kept = best.best
    say("Keeping step {step}, with validation {metric} {score:.3f}.".format(**best.best))
    return best.weights


@contextmanager
def _left_as_built(model: Any) -> Iterator[None]:
    """Trainer gives a model a `forward` for mixed precision, and turns off the cache for generating text."""
    attributes, config = set(vars(model)), getattr(model, "config", None)
    use_cache = getattr(config, "use_cache", None)
    yield
    for name in set(vars(model)) - attributes:
        delattr(model, name)
    if config is not None and use_cache is not None:
        config.use_cache = use_cache
    model.zero_grad()
