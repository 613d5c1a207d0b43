"""The plumbing of `bert_pretraining`. Nothing that the other notebooks share imports it."""

from trainbook.pretraining.models import bert_config, pretraining_tokenizer
from trainbook.pretraining.phases import describe_unread_text, plan_steps
from trainbook.pretraining.scores import FixedExamples, score_model, score_unigram
from trainbook.pretraining.settings import PretrainingSettings
from trainbook.pretraining.task import MaskedWordPredictor
from trainbook.pretraining.tokens import tokenize_corpus
from trainbook.pretraining.windows import Window, Windows, cut_windows

__all__ = [
    "FixedExamples",
    "MaskedWordPredictor",
    "PretrainingSettings",
    "Window",
    "Windows",
    "bert_config",
    "cut_windows",
    "describe_unread_text",
    "plan_steps",
    "pretraining_tokenizer",
    "score_model",
    "score_unigram",
    "tokenize_corpus",
]
