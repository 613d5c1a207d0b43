"""Model folders built from configs, for the tests and benchmarks that have no network."""

import json
import re
import string
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    BertTokenizer,
    BitImageProcessorPil,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedTokenizerFast,
    T5Tokenizer,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperProcessor,
    WhisperTokenizer,
)

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
# Like SmolLM2's, it opens a conversation with a system message of its own.
CHAT_TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|start|>system\nYou are a small assistant.<|end|>\n{% endif %}"
    "{% for turn in messages %}<|start|>{{ turn.role }}\n{{ turn.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def encoder_config(family: str, vocab_size: int, width: int, layers: int, heads: int) -> PreTrainedConfig:
    feed_forward = "hidden_dim" if family == "distilbert" else "intermediate_size"
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    return AutoConfig.for_model(family, vocab_size=vocab_size, **sizes, **{feed_forward: 4 * width})


def save_encoder(folder: Path, config: PreTrainedConfig, texts: Iterable[str]) -> Path:
    """Random weights, and a WordPiece vocabulary of single characters and the commonest words in `texts`."""
    characters = string.ascii_lowercase + string.digits
    pieces = [*SPECIAL_TOKENS, *characters, *string.punctuation, *(f"##{each}" for each in characters)]
    words = Counter(word for text in texts for word in re.findall(r"[a-z]{2,}", text.lower()))
    pieces += [word for word, count in words.most_common(config.vocab_size - len(pieces))]
    tokenizer = BertTokenizer({piece: index for index, piece in enumerate(pieces)}, model_max_length=512)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(folder)
    return folder


def save_t5(folder: Path, config: PreTrainedConfig, texts: Iterable[str]) -> Path:
    """Random weights, and a unigram vocabulary of single characters and the commonest words in `texts`."""
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *string.digits, *string.punctuation]
    words = Counter(word for text in texts for word in re.findall(r"[A-Za-z]+", text))
    pieces += [f"▁{word}" for word, count in words.most_common(config.vocab_size - len(pieces))]
    T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0).save_pretrained(folder)
    config.decoder_start_token_id = 0
    torch.manual_seed(0)
    model = AutoModelForSeq2SeqLM.from_config(config)
    if config.is_gated_act:  # as in T5 1.1, whose output layer has weights of its own
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * config.d_model**-0.5)
    model.save_pretrained(folder)
    return folder


def chat_config(family: str, **changes: Any) -> PreTrainedConfig:
    """Two narrow layers, unless `changes` says otherwise."""
    sizes = {"vocab_size": 400, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    tokens = {"eos_token_id": 0, "pad_token_id": None, "bos_token_id": 1, "tie_word_embeddings": True}
    return AutoConfig.for_model(family, **sizes | heads | tokens | {"initializer_range": 0.2} | changes)


def save_chat_model(folder: Path, config: PreTrainedConfig, texts: Iterable[str]) -> Path:
    """Random weights, and a byte-level vocabulary from `texts`. As in SmolLM2, the stop also pads."""
    pieces = ByteLevelBPETokenizer()
    learnt_from = [*texts, *[CHAT_TEMPLATE, "user"] * 50]
    pieces.train_from_iterator(learnt_from, config.vocab_size, 2, False, ["<|end|>", "<|start|>"])
    ends = {"eos_token": "<|end|>", "pad_token": "<|end|>", "bos_token": "<|start|>"}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, chat_template=CHAT_TEMPLATE, **ends)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def save_whisper(folder: Path, texts: Iterable[str], width: int, layers: int, heads: int, **changes: Any) -> Path:
    """Random weights at the stock window, and a byte-level vocabulary from `texts`. It has two languages."""
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator([f" {text}" for text in texts], vocab_size=1000, show_progress=False)
    learnt = json.loads(pieces.to_str())["model"]
    names = ["startoftranscript", "en", "cs", "translate", "transcribe", "startofprev", "nospeech", "notimestamps"]
    tokenizer = WhisperTokenizer(learnt["vocab"], list(map(tuple, learnt["merges"])), pad_token="<|endoftext|>")
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{name}|>" for name in names]})
    WhisperProcessor(WhisperFeatureExtractor(), tokenizer).save_pretrained(folder)

    number = {name: tokenizer.get_vocab()[f"<|{name}|>"] for name in ["endoftext", *names]}
    tokens: dict[str, Any] = {f"{role}_token_id": number["endoftext"] for role in ("bos", "eos", "pad")}
    tokens |= {"decoder_start_token_id": number["startoftranscript"], "begin_suppress_tokens": None}
    sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * width}
    shape: dict[str, Any] = {
        f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()
    }
    torch.manual_seed(0)
    shape |= {"vocab_size": len(tokenizer), "d_model": width}
    config = WhisperConfig(**shape | tokens | changes)
    model = WhisperForConditionalGeneration(config)
    torch.nn.init.normal_(model.proj_out.weight, std=config.init_std)  # or the end, which also pads, would be zero
    model.generation_config = GenerationConfig(
        **tokens,
        max_length=config.max_target_positions,
        is_multilingual=True,
        lang_to_id={f"<|{code}|>": number[code] for code in ("en", "cs")},
        task_to_id={task: number[task] for task in ("translate", "transcribe")},
        no_timestamps_token_id=number["notimestamps"],
        suppress_tokens=list(range(len(tokenizer), config.vocab_size)),
    )
    model.save_pretrained(folder)
    return folder


def save_backbone(folder: Path, config: PreTrainedConfig, side: int) -> Path:
    """Random weights, and a processor that crops a square of this side as DINOv2's does."""
    BitImageProcessorPil(size={"shortest_edge": side * 8 // 7}, crop_size=side).save_pretrained(folder)
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(folder)
    return folder
