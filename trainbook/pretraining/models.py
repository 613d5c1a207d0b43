"""The config and tokenizer to pretrain: new ones, or those of `model` once they are known to fit."""

from tokenizers.models import WordPiece
from transformers import BertConfig, PreTrainedConfig, PreTrainedTokenizerBase

from trainbook.errors import TrainbookError
from trainbook.pretrained import load_config, load_tokenizer
from trainbook.pretraining.settings import PretrainingSettings
from trainbook.pretraining.wordpiece import train_wordpiece
from trainbook.readers import Corpus

FEWEST_POSITIONS = 512


def bert_config(settings: PretrainingSettings) -> PreTrainedConfig:
    """A new config has the size of vocabulary that was asked for: set it to the tokenizer's once that is known.

    Call it before reading the corpus, so that a `model` that will not do is refused at once.
    """
    if settings.model is not None:
        return _loaded_config(settings, settings.model)
    config = BertConfig(**settings.architecture, vocab_size=settings.vocab_size)
    config.max_position_embeddings = max(config.max_position_embeddings, FEWEST_POSITIONS, settings.longest)
    if settings.dropout is not None:
        config.hidden_dropout_prob = config.attention_probs_dropout_prob = settings.dropout
    return config


def pretraining_tokenizer(
    settings: PretrainingSettings, config: PreTrainedConfig, corpus: Corpus
) -> PreTrainedTokenizerBase:
    """The tokenizer of `model`, or a new one trained on the corpus."""
    if settings.model is not None:
        return load_tokenizer(settings.model)
    return train_wordpiece(corpus, settings.vocab_size, config.max_position_embeddings)


def _loaded_config(settings: PretrainingSettings, model: str) -> PreTrainedConfig:
    config = load_config(model, settings.dropout)
    if config.model_type != "bert" or config.is_decoder:
        raise TrainbookError(
            f"model {model} is not a BERT encoder (its type is {config.model_type}). Choose one, such as "
            "google-bert/bert-base-multilingual-cased, or leave model out to start from scratch."
        )
    if settings.longest > (positions := config.max_position_embeddings):
        raise TrainbookError(
            f"A phase has length {settings.longest}, and model {model} has {positions} positions. "
            f"In phases, set each length to {positions} or less."
        )
    if settings.has_pairs and config.type_vocab_size < 2:
        raise TrainbookError(f"model {model} has one token type, so it cannot read pairs. Set objective to mlm.")
    tokenizer = load_tokenizer(model)
    is_wordpiece = tokenizer.is_fast and isinstance(tokenizer.backend_tokenizer.model, WordPiece)
    if not is_wordpiece or None in (tokenizer.mask_token, tokenizer.cls_token, tokenizer.sep_token):
        raise TrainbookError(
            f"model {model} needs a fast WordPiece tokenizer with [CLS], [SEP] and [MASK]. Choose another BERT."
        )
    if len(tokenizer) > config.vocab_size:
        raise TrainbookError(
            f"model {model} has {config.vocab_size:,} embeddings for {len(tokenizer):,} tokens. "
            "Call resize_token_embeddings on it, and save it again."
        )
    return config
