"""A model of which little trains: a real PEFT model, and a plain one."""

import signal
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from torch import nn
from transformers import AutoModelForCausalLM, LlamaConfig

from tests.support.helpers import largest_gap
from trainbook.batches import Batches
from trainbook.errors import RunFolderError, RunStopped, TrainbookError
from trainbook.run import Run
from trainbook.settings import Settings
from trainbook.training import train

pytestmark = pytest.mark.offline
IDS = torch.randint(50, (12, 6), generator=torch.Generator().manual_seed(0))


def with_lora(targets=("q_proj", "v_proj"), alpha=8):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    base = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=50, tie_word_embeddings=True, **sizes))
    adapters = LoraConfig(r=2, lora_alpha=alpha, target_modules=list(targets), task_type="CAUSAL_LM")
    return get_peft_model(base, adapters)


class WithAverage(nn.Module):
    """Its table is frozen, and so is a running average that it moves by itself."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(500, 8).requires_grad_(False), nn.Linear(8, 50)
        self.average = nn.Parameter(torch.zeros(50), requires_grad=False)

    def forward(self, input_ids):
        if self.training:
            self.average.data.lerp_(self.head.bias.data, 0.5)
        return self.head(self.table(input_ids)) + self.average


class Training:
    """Six steps, of which the third validates best."""

    def __init__(self, build, folder, stop_at=None, **training_args):
        common = {"preset": "sample", "data": "ids", "model": "tiny", "batch_size": 4, "learning_rate": 0.05}
        settings = Settings(**common, epochs=2, save_steps=1, output_dir=folder, training_args=training_args)
        self.run, self.builds, self.steps = Run("frozen", settings), 0, 0
        batches = Batches(list(IDS), lambda rows: {"labels": torch.stack(rows)}, 4, seed=0)

        def build_model():
            self.builds += 1
            return build()

        def summed_loss(model, batch):
            self.steps += model.training
            if self.steps == stop_at:
                signal.raise_signal(signal.SIGINT)
            output = model(input_ids=batch["labels"])
            logits = getattr(output, "logits", output)
            return nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"].flatten(), reduction="sum")

        def validate(model):
            return {"score": -len(Path(folder, "log.jsonl").read_text())}

        self.model = train(self.run, build_model, batches, summed_loss, validate=validate)


@pytest.mark.parametrize("build", [with_lora, WithAverage])
def test_checkpoints_hold_only_what_changes_and_resume_exactly(build):
    with pytest.raises(RunStopped):
        Training(build, "stopped", stop_at=4)
    model = build()
    changing = {name for name, weight in model.named_parameters() if weight.requires_grad or name == "average"}
    for file in ("model.safetensors", "best.safetensors"):
        assert load_file(f"stopped/checkpoint-4/{file}").keys() == changing
    resumed, unbroken = Training(build, "stopped"), Training(build, "unbroken")
    assert (resumed.steps, unbroken.steps) == (2, 6)
    assert largest_gap(resumed.model.state_dict(), unbroken.model.state_dict()) == 0
    best = load_file("unbroken/checkpoint-6/best.safetensors")
    assert largest_gap({name: unbroken.model.state_dict()[name] for name in best}, best) == 0


def test_the_frozen_part_is_loaded_once_and_comes_back_as_it_was_built():
    done = Training(with_lora, "run", bf16=True, use_cpu=True)
    assert done.builds == 1 and done.model.config.use_cache
    torch.manual_seed(0)
    fresh = with_lora().eval()
    untrained = fresh(input_ids=IDS).logits
    assert not torch.equal(done.model(input_ids=IDS).logits, untrained)
    with done.model.disable_adapter():  # which would differ under a mixed-precision forward too
        assert torch.equal(done.model(input_ids=IDS).logits, untrained)


@pytest.mark.parametrize("merges_itself", [False, True])
def test_a_peft_model_is_saved_as_a_stock_one_and_its_run_opens_again(merges_itself):
    for expected_steps in (6, 0):
        done = Training(with_lora, "run", use_cpu=True)
        logits = done.model(input_ids=IDS).logits
        done.run.finish(done.model.merge_and_unload() if merges_itself else done.model, None, {"a": 1}, {"a": 0})
        assert done.steps == expected_steps
        torch.testing.assert_close(AutoModelForCausalLM.from_pretrained("run/model")(IDS).logits, logits)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("target", ["embed_tokens", "lm_head"])
def test_an_adapter_on_a_tied_weight_changes_only_its_own_layer(target):
    done = Training(lambda: with_lora([target]), "run", use_cpu=True)
    logits = done.model(input_ids=IDS).logits
    done.run.finish(done.model, None, {"a": 1}, {"a": 0})
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained("run/model")(IDS).logits, logits)


def test_a_model_that_lost_its_adapters_is_not_saved():
    done = Training(with_lora, "run", use_cpu=True)
    with pytest.raises(TrainbookError, match="other outputs than the one that was trained"):
        done.run.finish(done.model.unload(), None, {"a": 1}, {"a": 0})


def test_a_resume_with_adapters_of_another_scale_is_refused():
    with pytest.raises(RunStopped):
        Training(with_lora, "run", stop_at=2)
    with pytest.raises(RunFolderError, match=r"another model\. "):
        Training(lambda: with_lora(alpha=9), "run")
