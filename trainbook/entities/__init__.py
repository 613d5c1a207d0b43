"""The plumbing of `entity_tagger`. Nothing that the other notebooks share imports it."""

from trainbook.entities.decoding import cut_into_windows, decode, find_entities
from trainbook.entities.dictionary import look_up
from trainbook.entities.labelled import read_entities
from trainbook.entities.scores import (
    count_errors,
    errors_in,
    f1_of,
    gain_in_f1,
    recall_on_unseen,
    scores_by_type,
    scores_of,
)
from trainbook.entities.tagging import WithDecoding, are_whole_words, load_tagger_tokenizer, tag_texts, types_in
from trainbook.entities.task import Tagger
from trainbook.workers.hardware import limit_kernel_caches

__all__ = [
    "Tagger",
    "WithDecoding",
    "are_whole_words",
    "count_errors",
    "cut_into_windows",
    "decode",
    "errors_in",
    "f1_of",
    "find_entities",
    "gain_in_f1",
    "limit_kernel_caches",
    "load_tagger_tokenizer",
    "look_up",
    "read_entities",
    "recall_on_unseen",
    "scores_by_type",
    "scores_of",
    "tag_texts",
    "types_in",
]
