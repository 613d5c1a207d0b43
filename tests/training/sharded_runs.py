"""What each worker does in test_sharding.py: short runs of a Llama whose embeddings are its output layer too."""

import shutil
import signal
from contextlib import suppress

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoModelForCausalLM, LlamaConfig

from trainbook import workers
from trainbook.batches import Batches
from trainbook.errors import RunStopped
from trainbook.inference import map_batches
from trainbook.run import Run
from trainbook.settings import Settings
from trainbook.storage import run_folder
from trainbook.training import train

IDS = torch.randint(51, (16, 6), generator=torch.Generator().manual_seed(0))
# Eleven, so that an epoch's last batch has one row, and a worker has none. Their targets differ in number.
ROWS = list(
    zip(IDS, IDS.roll(-1, 1).masked_fill(torch.arange(6) > torch.arange(16)[:, None] % 6, -100), strict=True)
)
TRAINING, HELD_OUT = ROWS[:11], ROWS[11:]
STEPS = 6


def llama():
    """No number of workers divides its 51 words and its inner width of 35 both."""
    sizes = {"hidden_size": 16, "intermediate_size": 35, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=51, tie_word_embeddings=True, initializer_range=0.2, **sizes)
    return AutoModelForCausalLM.from_config(config)


def with_lora():
    """Under a rank of 1, some workers have no row of an adapter."""
    return get_peft_model(llama(), LoraConfig(r=1, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"))


def collate(rows):
    return dict(zip(["ids", "labels"], map(torch.stack, zip(*rows, strict=True)), strict=True))


def loss_by_call(model, batch):
    logits = model(input_ids=batch["ids"], use_cache=False).logits
    return nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"].flatten(), reduction="sum")


def loss_by_parts(model, batch):
    """It never calls the model itself, and uses the output layer's weight."""
    logits = model.model(input_ids=batch["ids"]).last_hidden_state @ model.lm_head.weight.T
    return nn.functional.cross_entropy(logits.flatten(0, 1).float(), batch["labels"].flatten(), reduction="sum")


def held_out_loss(model):
    return {"loss": sum(map_batches(model, HELD_OUT, collate, 2, lambda *call: loss_by_call(*call).item()))}


def fit(
    folder, build=llama, loss=loss_by_call, validate=held_out_loss, at_step=None, extras=None, **training_args
):
    """`at_step(step, optimizer)` is called before each update, with steps counted from 1 in each attempt."""
    options = {"use_cpu": True, "bf16": False, "optim": "sgd", "save_total_limit": 2} | training_args
    rate = 0.3 if options["optim"] == "sgd" else 0.01
    common = {"preset": "sample", "data": "ids", "model": "tiny", "batch_size": 5, "epochs": 2, "save_steps": 2}
    run = Run("llama", Settings(**common, learning_rate=rate, output_dir=folder, training_args=options))
    steps = iter(range(1, STEPS + 1))

    def before_update(optimizer, *arguments):
        if at_step:
            at_step(next(steps), optimizer)

    def first_is_best(model):
        """So that a resumed run must take its best weights from the checkpoint."""
        return {"youth": -len(run.log())} | validate(model)

    try:
        with register_optimizer_step_pre_hook(before_update):
            batches = Batches(TRAINING, collate, 5, seed=0)
            model = train(run, build, batches, loss, validate=first_is_best, **extras or {})
        run.finish(model, None, held_out_loss(model), {"loss": 0})
        return model
    finally:
        run_folder.release()


RECIPES = {
    "sgd": {"loss": loss_by_parts},
    "lora": {"build": with_lora},
    "adamw": {"optim": "adamw_torch_fused", "adam_epsilon": 1e-3},  # or it would magnify rounding
    "adafactor": {"optim": "adafactor"},
    "muon": {
        "optim": "adamw_torch_fused",
        "adam_epsilon": 1e-3,
        "extras": {"muon_for": lambda name: ".layers." in name, "average_over": 0.8},
    },
}


def stop_after_four_steps(model):
    """The validation after the third step asks for the stop, which comes at the end of the next."""
    signal.raise_signal(signal.SIGTERM)
    return held_out_loss(model)


def begin_sharded():
    for name, recipe in RECIPES.items():
        with suppress(RunStopped):
            fit(name, **recipe, validate=stop_after_four_steps, fsdp=True)
        if workers.is_main():
            shutil.copytree(name, f"{name}-resumed-whole")


def resume_sharded():
    for name, recipe in RECIPES.items():
        fit(name, **recipe, fsdp=True, gradient_accumulation_steps=2, activation_checkpointing=name == "lora")


def look_inside():
    """Saves what this worker holds during a step."""
    seen = {}
    for name, build in {"llama": llama, "lora": with_lora}.items():
        seen[name] = held = {}
        fit(name, build, loss=_noting_shares(held), at_step=_noting_state(held), fsdp=True, optim="adamw_torch")
    seen["bf16"] = _dtypes_in_a_layer("bf16", bf16=True)
    seen["fp16"] = _dtypes_in_a_layer("fp16", fp16=True, optim="adamw_torch_fused")
    torch.save(seen, f"seen-by-{workers.rank()}.pt")


def _stored(tensor):
    """The numbers that it keeps in this worker's memory."""
    own = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return own.untyped_storage().nbytes() // own.element_size()


def _noting_shares(held):
    def loss(model, batch):
        def note(layer, inputs):
            held["while the last layer runs"] = {name: _stored(each) for name, each in model.named_parameters()}

        with model.get_decoder().layers[-1].mlp.register_forward_pre_hook(note if model.training else _nothing):
            return loss_by_call(model, batch)

    return loss


def _nothing(*arguments):
    pass


def _noting_state(held):
    def note(step, optimizer):
        held["at an update"] = [
            (weight.shape, [_stored(each) for each in (weight, state["exp_avg"], state["exp_avg_sq"])])
            for weight, state in optimizer.state.items()
        ]

    return note


def _dtypes_in_a_layer(folder, **training_args):
    """Under fp16, one number of worker 1's share of the second step's gradients overflows."""
    dtypes, calls = set(), []

    def loss(model, batch):
        def note(layer, inputs, output):
            dtypes.update([layer.weight.dtype, output.dtype])

        if not model.training:
            return loss_by_call(model, batch)
        calls.append(None)
        with model.model.layers[0].mlp.up_proj.register_forward_hook(note):
            total = loss_by_call(model, batch)
        overflows = "fp16" in training_args and len(calls) == 2
        last = model.model.norm.weight[-1]
        return total + (last - last.detach()) * (1e38 if overflows else 0)

    fit(folder, loss=loss, fsdp=True, **training_args)
    return dtypes


def misuse(kind):
    def reaching_into_a_layer(model, batch):
        return loss_by_call(model, batch) + (torch.ones(16) @ model.model.layers[0].mlp.up_proj.weight.T).sum()

    def once_for_each_row(model):
        def read(model, batch):
            return [model(row[None]).logits.sum().item() for row in batch["ids"]]

        return {"batches": len(map_batches(model, HELD_OUT, collate, 6, read))}

    def with_a_scalar():
        model = llama()
        model.temperature = nn.Parameter(torch.tensor(1.0))
        return model

    mistakes = {"reach": {"loss": reaching_into_a_layer}, "uneven": {"validate": once_for_each_row}}
    fit("run", **(mistakes | {"scalar": {"build": with_a_scalar}})[kind], fsdp=True)
