"""The parameters of `bert_squad`."""

from pydantic import NonNegativeInt, PositiveInt

from trainbook.settings import RowLimit, Settings


class QuestionSettings(Settings):
    data_config: str | None = None
    max_length: PositiveInt
    stride: NonNegativeInt
    max_answer_length: PositiveInt = 30
    max_train_examples: RowLimit
