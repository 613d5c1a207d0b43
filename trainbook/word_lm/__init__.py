"""The plumbing of `word_lm`. Nothing that the other notebooks share imports it."""

from trainbook.word_lm.ngram import kneser_ney_losses
from trainbook.word_lm.sampling import inclusion_chances
from trainbook.word_lm.scores import measure_tokens, perplexities
from trainbook.word_lm.settings import WordSettings, describe_unread_text, model_kind, plan_steps
from trainbook.word_lm.streams import Streams
from trainbook.word_lm.task import WordPredictor
from trainbook.word_lm.text import read_words
from trainbook.word_lm.vocabulary import Vocabulary

__all__ = [
    "Streams",
    "Vocabulary",
    "WordPredictor",
    "WordSettings",
    "describe_unread_text",
    "inclusion_chances",
    "kneser_ney_losses",
    "measure_tokens",
    "model_kind",
    "perplexities",
    "plan_steps",
    "read_words",
]
