"""Load configs, preprocessors and weights by Hub id or from a folder, with errors that say what to do."""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import torch
import transformers
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import cached_file

from trainbook.errors import TrainbookError, first_line
from trainbook.labels import class_of
from trainbook.progress import without_load_report
from trainbook.storage.full_disk import writing
from trainbook.storage.run_folder import RunFolder

# Placeholders that CamemBERT's and T5's tokenizers bring along, whether or not the model has room for them.
_PLACEHOLDER = re.compile(r"</?\w+>NOTUSED|<extra_id_\d+>")
MEAN_POOLING = "last_layer_is_mean_pooling"  # in the config of a classifier that was given such a layer


def load_config(model: str, dropout: float | None = None, **changes: Any) -> PreTrainedConfig:
    """The model's config with `changes` applied. `dropout` replaces every dropout rate in it."""
    with _explained(model) as source:
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    if dropout is not None:
        rates = [name for name, value in config.to_dict().items() if _is_dropout_rate(name, value)]
        changes = dict.fromkeys(rates, dropout) | changes
    config.update(changes)
    return config


def load_tokenizer(
    model: str, may_pad_with_end: bool = False, length: int | None = None
) -> PreTrainedTokenizerBase:
    """The tokenizer, whose `model_max_length` is what the model's positions can really hold.

    Many models that write text have no padding token. With `may_pad_with_end`, their end-of-text token serves.
    `length` replaces the limit that the tokenizer was saved with, as far as the positions allow.
    """
    config = load_config(model)
    with _explained(model) as source:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    # Given a config and no vocabulary, transformers builds a tokenizer that knows no words.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise TrainbookError(
            f"model {model} has no tokenizer. Put the one that it was trained with in the same folder: "
            "tokenizer.save_pretrained(folder). Of a trainbook run, give model/ and not a checkpoint."
        )
    if tokenizer.pad_token is None and may_pad_with_end:
        tokenizer.pad_token = tokenizer.eos_token
    if tokenizer.pad_token is None:
        raise TrainbookError(f"model {model} has no padding token. Choose an encoder, such as a BERT.")
    _check_embeddings(model, tokenizer, config)
    positions = getattr(config, "max_position_embeddings", None) or 512
    if config.model_type in ("roberta", "xlm-roberta", "camembert", "mpnet"):
        positions -= config.pad_token_id + 1  # these count positions from just after the padding id
    tokenizer.model_max_length = min(length or tokenizer.model_max_length, positions)
    return tokenizer


def load_generation_config(model: str) -> GenerationConfig:
    """The model's settings for writing text, such as the tokens at which it stops."""
    with _explained(model) as source, suppress(OSError):  # not every model has a file of them
        return GenerationConfig.from_pretrained(source)
    return GenerationConfig.from_model_config(load_config(model))


def load_json(model: str, name: str) -> Any:
    """The content of one of the model's files, or None if it has no such file."""
    with _explained(model) as source:
        file = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
        return json.loads(Path(file).read_text(encoding="utf-8")) if file else None


def load_speech_processor(model: str) -> Any:
    """A Whisper's feature extractor and tokenizer."""
    if (kind := load_config(model).model_type) != "whisper":
        raise TrainbookError(f"model {model} is a {kind}, and this needs a Whisper. Try openai/whisper-base.")
    with _explained(model) as source:
        # Whisper's files ask for a cleaning that transformers skips, with a warning in every pipeline.
        return transformers.WhisperProcessor.from_pretrained(source, clean_up_tokenization_spaces=False)


def load_image_processor(model: str) -> Any:
    """On Pillow, so that installing torchvision changes no pixel."""
    config = load_config(model)
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise TrainbookError(
            f"model {model} is a {config.model_type}, which cannot classify images. Try facebook/dinov2-small."
        )
    with _explained(model) as source:
        return transformers.AutoImageProcessor.from_pretrained(source, backend="pil", trust_remote_code=False)


def load_model(auto_class: Any, model: str, config: PreTrainedConfig) -> PreTrainedModel:
    """The weights in fp32, under `config`.

    A class in `config.id2label` that the model knows by name keeps its row of the head. Others get new rows.
    """
    return _load(auto_class, model, config)[0]


def new_weights(auto_class: Any, model: str, config: PreTrainedConfig) -> list[str]:
    """The names of the weights that `load_model` starts at random."""
    return _load(auto_class, model, config)[1]


def knows_classes(model: str, label_names: Sequence[str]) -> bool:
    """Whether `model` is a trained classifier of texts that has most of these classes."""
    config = load_config(model)
    is_classifier = any(name.endswith("ForSequenceClassification") for name in config.architectures or [])
    has_classes = len(_class_names(config)) > 1 and config.problem_type in (None, "single_label_classification")
    shared = set(map(_class_of_row, _class_names(config))) & set(map(_class_of_row, label_names))
    return is_classifier and has_classes and 2 * len(shared) > len(label_names)


def _check_embeddings(model: str, tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig) -> None:
    """Some stock models have no embedding for a token that no text leads to, such as <mask>, and work well."""
    if (embeddings := getattr(config.get_text_config(), "vocab_size", None)) is None:
        return
    beyond = {number: token for token, number in tokenizer.get_vocab().items() if number >= embeddings}
    needed = {*tokenizer("a", "a")["input_ids"], tokenizer.pad_token_id, tokenizer.unk_token_id}
    spare = (tokenizer.mask_token, tokenizer.bos_token, tokenizer.eos_token)
    for number, token in sorted(beyond.items()):
        if number in needed or not (token in spare or _PLACEHOLDER.fullmatch(token)):
            size = max(beyond) + 1
            raise TrainbookError(
                f"model {model} has {embeddings:,} embeddings for {size:,} tokens, so it cannot read {token!r}. "
                f"If you added tokens, call resize_token_embeddings({size}) on the model and save it again. "
                "Otherwise, put the tokenizer that it was trained with in its folder."
            )


def _load(auto_class: Any, model: str, config: PreTrainedConfig) -> tuple[PreTrainedModel, list[str]]:
    if getattr(config, MEAN_POOLING, False) and not auto_class.__name__.endswith("SequenceClassification"):
        config = copy.deepcopy(config)  # to leave out that layer, which gives every token the same state
        config.update({MEAN_POOLING: False, "num_hidden_layers": config.num_hidden_layers - 1})
    with _explained(model) as source:
        loaded, report = auto_class.from_pretrained(
            source,
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            # Or the first step on a GPU downloads compiled kernels from the Hub, and fails without it.
            use_kernels=False,
        )
    new = [*report["missing_keys"], *(name for name, *shapes in report["mismatched_keys"])]
    lost = sorted(name for name in new if name.startswith(f"{loaded.base_model_prefix}.") and "pooler" not in name)
    if lost:
        raise TrainbookError(
            f"model {model} lacks {len(lost)} of the weights that its config describes, such as {lost[0]}. "
            "Save it again with save_pretrained, or choose another model."
        )
    if not report["missing_keys"] & _head_weights(loaded).keys():
        _keep_classes_by_name(loaded, auto_class, model)
    return loaded, sorted(new)


def _head_weights(model: PreTrainedModel) -> dict[str, torch.Tensor]:
    """Those of a classifier's last layers, which have a row for each class."""
    if not type(model).__name__.endswith(("Classification", "ClassificationWithTeacher")):
        return {}
    layers = {name: part for name, part in model.named_modules() if isinstance(part, torch.nn.Linear)}
    outside = [name for name in layers if not name.startswith(f"{model.base_model_prefix}.")]
    last = [name for name in outside if name in (outside[-1], "cls_classifier")]  # a distilled DeiT has two
    return {f"{name}.{kind}": weight for name in last for kind, weight in layers[name].named_parameters()}


@torch.no_grad()
def _keep_classes_by_name(loaded: PreTrainedModel, auto_class: Any, model: str) -> None:
    """transformers keeps a head of the right size as it lies, whatever its rows meant, and drops any other."""
    if not (head := _head_weights(loaded)):
        return
    before, now = _class_names(load_config(model)), _class_names(loaded.config)
    plain = {_class_of_row(name): row for row, name in enumerate(before)}
    rows = [before.index(name) if name in before else plain.get(_class_of_row(name)) for name in now]
    is_all_new = len(before) != len(now) and all(row is None for row in rows)
    if is_all_new or rows == list(range(len(before))):
        return
    with _explained(model) as source:
        trained = _head_weights(auto_class.from_pretrained(source, use_kernels=False))
    for name, weight in head.items():
        weight.zero_()  # on features that are already trained, a random row would give sure and arbitrary answers
        for new_row, old_row in enumerate(rows):
            if old_row is not None:
                weight[new_row] = trained[name][old_row]
    cast(Any, loaded).has_rearranged_head = True


def _class_names(config: PreTrainedConfig) -> list[str]:
    return [str(name) for _, name in sorted((config.id2label or {}).items())]


def _class_of_row(name: str) -> str:
    """LABEL_3 is what transformers calls a class that was only ever the number 3."""
    return class_of(name.removeprefix("LABEL_"))


def _is_dropout_rate(name: str, value: Any) -> bool:
    return ("dropout" in name or name.endswith(("drop", "drop_path_rate"))) and type(value) in (int, float)


@contextmanager
def _explained(model: str) -> Iterator[str]:
    folder = Path(model).expanduser()
    if not folder.is_dir() and (folder.exists() or model.startswith((".", "/", "~")) or model.count("/") > 1):
        raise TrainbookError(f"model {model} is not a folder. Give a save_pretrained folder or a Hub id.")
    if RunFolder(folder).record.exists():
        folder = RunFolder(folder).model
        if not folder.is_dir():
            raise TrainbookError(f"model {model} is a run that has not finished. Resume it first.")
    if (folder / "layers.pickle").exists():
        raise TrainbookError(
            f"model {model} has layers of its notebook's own, so it cannot stand in for a stock model. "
            "Set model to the one that it started from, and train on all the rows."
        )
    try:
        with writing(f"model {model} to the Hugging Face cache"), without_load_report():
            yield str(folder) if folder.is_dir() else model
    except ImportError as error:
        raise TrainbookError(
            f"Cannot load model {model}: {first_line(error).split('. ')[0]}. Install it."
        ) from error
    except (OSError, ValueError, SafetensorError) as error:
        fix = (
            "The folder should hold what save_pretrained writes for the model and its tokenizer or processor."
            if folder.is_dir()
            else "Check the id and the connection to the Hub, set HF_TOKEN if it is private, or give a folder."
        )
        raise TrainbookError(f"Cannot load model {model}: {first_line(error)}. {fix}") from error
