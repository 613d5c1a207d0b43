"""`train`: start, resume or reopen the training that a run folder holds."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import PreTrainedModel, set_seed

from trainbook import run_folder, training_args, workers
from trainbook.batches import Batches
from trainbook.errors import RunFolderError, RunStopped, TrainbookError, first_line
from trainbook.files import read_json
from trainbook.progress import say
from trainbook.run import Run
from trainbook.run_folder import RunFolder
from trainbook.signals import handling_stop_signals
from trainbook.training import callbacks, checkpoints, recipe
from trainbook.training.trainer import SharedBatchTrainer, SummedLoss

Model = TypeVar("Model", bound=PreTrainedModel)
CHECKPOINTS_KEPT = 2


def train(
    run: Run,
    build_model: Callable[[], Model],
    batches: Batches,
    summed_loss: SummedLoss,
    *,
    steps: int,
    validate: callbacks.Validate,
    schedule: Mapping[str, Any] | None = None,
    learning_rate_of: Callable[[str], float] | None = None,
) -> Model:
    """Train a new model from `build_model`, and return it in fp32 with its best weights on validation.

    `summed_loss(model, batch)` is a sum over the batch's targets; the division by their global count is
    done here. `validate(model)` returns scores by name, and the highest first score picks the weights.
    `schedule` holds `TrainingArguments` that the `training_args` parameter may override.
    `learning_rate_of(parameter_name)` gives parts of the model their own peak rates.
    """
    schedule = dict(schedule or {})
    rate_of = learning_rate_of or (lambda name: run.settings.learning_rate)
    set_seed(run.settings.seed)
    model = build_model()
    run.steps = steps

    def open_folder() -> tuple[Path, Path | None]:
        signature = recipe.describe(model, batches, summed_loss, rate_of, schedule | {"steps": steps})
        path = run.bind(signature, recipe.difference)
        return path, _starting_point(run.folder)

    path, start = workers.on_main(open_folder)
    run.folder = RunFolder(path)
    if start:
        _require_on_all_workers(start, "config.json" if start == run.folder.model else checkpoints.MANIFEST)
    if start == run.folder.model:
        say(f"{run.folder.path} is already finished: training nothing, and reporting on its saved model.")
        model.load_state_dict(type(model).from_pretrained(start).state_dict())
    elif steps == 0:
        say("No steps to take: the model stays as it was loaded.")
        workers.on_main(callbacks.rewind_log, run.folder.log, 0)
    else:
        options = schedule | run.options
        weights = _fit(run, model, batches, summed_loss, rate_of, validate, options, start)
        # A new model is free of Trainer's wrappers for mixed precision and sharding.
        model = build_model()
        model.load_state_dict(weights)
    return torch.nn.Module.to(model, run.device).eval()


def _starting_point(folder: RunFolder) -> Path | None:
    """The saved model of a finished run, or else the newest whole checkpoint."""
    if folder.is_finished:
        if not (folder.model / "config.json").exists():
            raise RunFolderError(
                f"{folder.path} is finished, but its model folder is gone. Put it back, or delete "
                "results.json there to save the model again from the last checkpoint."
            )
        return folder.model
    checkpoint, broken = checkpoints.newest_whole(folder.path)
    for path in broken:
        say(f"{path.name} is incomplete or damaged, so it is discarded.")
        checkpoints.remove(path)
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


def _fit(
    run: Run,
    model: PreTrainedModel,
    batches: Batches,
    summed_loss: SummedLoss,
    learning_rate_of: Callable[[str], float],
    validate: callbacks.Validate,
    options: dict[str, Any],
    checkpoint: Path | None,
) -> dict[str, Tensor]:
    keep = options.pop("save_total_limit", CHECKPOINTS_KEPT)
    log_every = int(options.pop("logging_steps", min(max(run.steps // 100, 1), 100)))
    fixed = {
        "output_dir": str(run.folder.path),
        "max_steps": run.steps,
        "learning_rate": run.settings.learning_rate,
        "seed": run.settings.seed,
        # The callbacks decide when to log and save: Trainer would keep a checkpoint's old intervals.
        "logging_strategy": "no",
        "save_strategy": "no",
        "logging_nan_inf_filter": False,
    }
    arguments = training_args.build(options | fixed)
    trainer = SharedBatchTrainer(batches, summed_loss, learning_rate_of, model=model, args=arguments)
    stop, best = callbacks.StopTogether(trainer), callbacks.KeepBest(trainer, validate)
    saver = callbacks.SaveWhole(run, keep, best, checkpoint)
    for callback in (
        callbacks.SeedEachStep(),
        stop,
        best,
        saver,
        callbacks.LogSteps(run.folder.log, log_every),
    ):
        trainer.add_callback(callback)
    if checkpoint:
        run.count_earlier_time(read_json(checkpoint / checkpoints.MANIFEST)["seconds"])
    try:
        with handling_stop_signals(stop.note_signal):
            summary = trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    except (OSError, RuntimeError, SafetensorError) as error:  # torch reports a full disk as RuntimeError
        if saver.unsealed is None or not workers.is_main():
            raise
        checkpoints.remove(saver.unsealed)
        raise TrainbookError(
            f"Could not write {saver.unsealed}: {first_line(error)}. If the disk is full, free some space; "
            "the same output_dir then resumes from the last whole checkpoint."
        ) from error
    if any(workers.gather(stop.signalled)):
        run_folder.release()  # so that a terminal can resume what an idle kernel stopped
        raise RunStopped(f"Stopped and saved at step {trainer.state.global_step}. Run again to resume.")
    if steps_taken := run.steps - (checkpoints.step_of(checkpoint) if checkpoint else 0):
        run.seconds_per_step = summary.metrics["train_runtime"] / steps_taken
    assert best.best is not None  # the last step is always validated
    say("Keeping step {step}, with validation {metric} {score:.3f}.".format(**best.best))
    return best.weights
