"""The plumbing of `bert_squad`. Nothing that the other notebooks share imports it."""

from trainbook.squad.questions import Questions, read_questions
from trainbook.squad.saving import TokenizerAndCode
from trainbook.squad.scores import compare, squad_scores
from trainbook.squad.settings import QuestionSettings
from trainbook.squad.task import QuestionAnswerer
from trainbook.squad.windows import describe_windows, map_questions, window_sizes

__all__ = [
    "QuestionAnswerer",
    "QuestionSettings",
    "Questions",
    "TokenizerAndCode",
    "compare",
    "describe_windows",
    "map_questions",
    "read_questions",
    "squad_scores",
    "window_sizes",
]
