"""The plumbing of `lora_chat`. Nothing that the other notebooks share imports it."""

from trainbook.chat.baselines import few_examples, general_questions, nearest_answers, with_examples
from trainbook.chat.conversations import Conversations, read_conversations
from trainbook.chat.evaluator import Evaluator
from trainbook.chat.formats import ChatFormat, load_chat_format
from trainbook.chat.planning import room_for_answers
from trainbook.chat.scores import mark, metrics_for, rouge_l, scores_of
from trainbook.chat.task import Assistant

__all__ = [
    "Assistant",
    "ChatFormat",
    "Conversations",
    "Evaluator",
    "few_examples",
    "general_questions",
    "load_chat_format",
    "mark",
    "metrics_for",
    "nearest_answers",
    "read_conversations",
    "room_for_answers",
    "rouge_l",
    "scores_of",
    "with_examples",
]
