"""A model that a notebook changed or built itself. transformers loads it with `trust_remote_code=True`.

`layers.pickle` says which layers it has, and `model.safetensors` holds their weights. `load` gives the network as
the notebook had it. Above the comment "Loading", this file holds the notebook's own classes.
"""

# Loading

import pickle
import sys
import types
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
import transformers


class EditedConfig(transformers.PreTrainedConfig):
    """`inputs` names what the network was called with in training."""

    model_type = "trainbook_edited"


class EditedModel(transformers.PreTrainedModel):
    """Takes what a tokenizer or an image processor gives, and returns `logits`, as a pipeline expects."""

    config_class = EditedConfig

    @classmethod
    def from_pretrained(cls, folder: Any, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        folder = Path(folder if Path(folder).is_dir() else huggingface_hub.snapshot_download(folder))
        network = import_file(folder / "model.py").load(folder)
        if type(network).forward.__module__.startswith("transformers."):  # only its parts were changed
            return network
        model = cls(EditedConfig.from_pretrained(folder))
        model.network = network
        return model.eval()

    def forward(self, **inputs: torch.Tensor) -> Any:
        wanted = {name: value for name, value in inputs.items() if name in self.config.inputs}
        calls: list[dict[str, Any]] = [wanted]
        if "lengths" in self.config.inputs:  # it reads packed rows, and one example alone is such a row
            calls = [
                {name: value[row, is_real][None] for name, value in wanted.items()}
                | {"lengths": [is_real.sum().item()]}
                for row, is_real in enumerate(
                    inputs.get("attention_mask", torch.ones_like(inputs["input_ids"])).bool()
                )
            ]
        outputs = [self.get_submodule("network")(**call) for call in calls]
        logits: Any = torch.cat([getattr(output, "logits", output) for output in outputs])
        return transformers.modeling_outputs.SequenceClassifierOutput(logits=logits)


def load(folder: str | Path) -> torch.nn.Module:
    class Layers(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            return globals()[name]

    with Path(folder, "layers.pickle").open("rb") as file:
        network = Layers(file).load()
    network.load_state_dict(safetensors.torch.load_file(Path(folder, "model.safetensors")))
    return network.eval()


def import_file(path: Path) -> Any:
    """As a real module, since transformers looks up the module of a model's class."""
    module = types.ModuleType(f"saved_code_{len(sys.modules)}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_text(encoding="utf-8"), path, "exec"), vars(module))
    return module


def build_stock_model(model_class: Any, config: Any, changed_parts: dict[str, Any]) -> torch.nn.Module:
    model = model_class(config)
    for path, part in changed_parts.items():
        parent, _, name = path.rpartition(".")
        setattr(model.get_submodule(parent), name, part)
    return model


def build_empty_module(module_class: Any) -> torch.nn.Module:
    """Its own constructor is not called, since that may need the notebook or the model that it started from."""
    module = module_class.__new__(module_class)
    torch.nn.Module.__init__(module)
    return module


def build_empty_weight(shape: tuple[int, ...], dtype: torch.dtype) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.empty(shape, dtype=dtype))


def build_config(config_class: Any, values: dict[str, Any]) -> Any:
    return config_class.from_dict(values)
