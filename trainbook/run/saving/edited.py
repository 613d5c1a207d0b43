"""Save a model that no stock class can load: one with another head, or an `nn.Module` around an encoder.

`edited_model.py` is copied into its folder, and builds it again.
"""

import copy
import inspect
import pickle
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FunctionType
from typing import IO, Any

import torch
import transformers
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from trainbook.packing.dropout import CheapDropout
from trainbook.run.saving import edited_model
from trainbook.run.saving.edited_model import EditedConfig, EditedModel
from trainbook.run.saving.source import is_from_library, snapshot_source
from trainbook.run.saving.weights import save_weights
from trainbook.storage.files import write_whole

_PASSING_STATE = re.compile(r"_\w*hook\w*|_trainbook\w+|name_or_path")
_AUTO_CLASSES = (
    "AutoModel",
    "AutoModelForImageClassification",
    "AutoModelForMaskedLM",
    "AutoModelForQuestionAnswering",
    "AutoModelForSeq2SeqLM",
    "AutoModelForSequenceClassification",
)


def save_edited_model(model: nn.Module, folder: Path, inputs: Sequence[str], label_names: Sequence[str]) -> None:
    save_weights(model, folder)
    with (folder / "layers.pickle").open("wb") as file:
        layers = _LayerPickler(file)
        layers.dump(model)
    summary, _, loading = inspect.getsource(edited_model).partition("# Loading\n")
    own_code = snapshot_source(layers.own_code, model_folder=".", with_constructors=False)
    write_whole(folder / "model.py", f"{summary}{own_code}\n\n# Loading\n{loading}")

    inner = [part.config for part in model.modules() if isinstance(part, PreTrainedModel)]
    names = dict(enumerate(label_names)) or (inner[0].id2label if inner else None)
    auto_map = {"AutoConfig": "model.EditedConfig"} | dict.fromkeys(_AUTO_CLASSES, "model.EditedModel")
    values: dict[str, Any] = {"auto_map": auto_map, "inputs": list(inputs), "id2label": names}
    values["architectures"] = [type(model).__name__]
    values["problem_type"] = inner[0].problem_type if inner else None
    EditedConfig.from_dict(values).save_pretrained(folder)


def register_edited_models() -> None:
    """From here on, this process loads such a folder as it would any other, with no question about its code."""
    transformers.AutoConfig.register(EditedConfig.model_type, EditedConfig, exist_ok=True)
    for name in _AUTO_CLASSES:
        getattr(transformers, name).register(EditedConfig, EditedModel, exist_ok=True)


class _LayerPickler(pickle.Pickler):
    """Without weights or hooks. A stock model goes by its class and config, which outlast a library's insides."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.own_code: dict[str, Any] = {}

    def persistent_id(self, value: Any) -> str | None:
        """The name of what `model.py` will define."""
        if not isinstance(value, type | FunctionType):
            return None
        if not is_from_library(value):
            self.own_code[value.__name__] = value
        elif value.__module__ != edited_model.__name__:
            if value.__module__.startswith("trainbook."):
                raise pickle.PicklingError(f"it holds trainbook's {value.__name__}")
            return None
        return value.__name__

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, nn.Parameter):
            return edited_model.build_empty_weight, (tuple(value.shape), value.dtype)
        if isinstance(value, Tensor):
            return value.detach().cpu().__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        if isinstance(value, PreTrainedConfig):
            return edited_model.build_config, (type(value), value.to_dict() | {"_name_or_path": ""})
        if isinstance(value, CheapDropout):
            return nn.Dropout, (value.p,)
        if isinstance(value, PreTrainedModel) and is_from_library(type(value)):
            config = copy.deepcopy(value.config)
            config._attn_implementation = None
            with torch.device("meta"):
                stock = type(value)(config)
            return edited_model.build_stock_model, (type(value), value.config, dict(_changed_parts(value, stock)))
        if isinstance(value, nn.Module):
            state: Any = value.__getstate__()
            kept = {name: each for name, each in state.items() if not _PASSING_STATE.fullmatch(name)}
            return edited_model.build_empty_module, (type(value),), kept
        return NotImplemented


def _changed_parts(own: nn.Module, stock: nn.Module, path: str = "") -> Iterator[tuple[str, Any]]:
    for name in own._parameters.keys() - stock._parameters.keys():
        yield path + name, own._parameters[name]
    for name in own._modules | stock._modules:
        mine, theirs = own._modules.get(name), stock._modules.get(name)
        if _outline(mine) != _outline(theirs):
            yield path + name, mine
        elif mine is not None and theirs is not None:
            yield from _changed_parts(mine, theirs, f"{path}{name}.")


def _outline(part: nn.Module | None) -> Any:
    if part is None or isinstance(part, nn.Dropout):
        return part and nn.Dropout
    return type(part), part.extra_repr(), len(part) if isinstance(part, nn.ModuleList | nn.Sequential) else 0
