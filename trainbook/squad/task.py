"""A saved reader in use, through the `Answerer` that its notebook saved beside the weights."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pandas as pd

from trainbook.errors import TrainbookError
from trainbook.predicting.task import Evaluation, Predictions, Task, existing_path, nothing_to_score
from trainbook.progress import Progress
from trainbook.readers.tables import Table, open_table
from trainbook.run.saving.edited import register_edited_models
from trainbook.run.saving.edited_model import import_file
from trainbook.squad.questions import checked_questions, question_history
from trainbook.squad.records import questions_of_article, respelt
from trainbook.squad.scores import squad_scores

_ANSWERS = ("answer", "start", "end", "doubt")


class QuestionAnswerer(Task):
    def evaluate(self, data: str) -> Evaluation:
        history = question_history(str(self.folder.path))
        given, noted = checked_questions(data, self.config_for(data))
        table = pd.concat(given.values())
        new = table[~history.includes(table["hash"])]
        left_out = {"trained_on": len(table) - len(new)} | {
            why: len(noted[why]) for why in ("skipped", "duplicates")
        }
        if new.empty:
            raise nothing_to_score(data, left_out)
        answers, progress = [], Progress("scoring question", len(new), keep=False)
        for question, passage in zip(new["question"], new["passage"], strict=True):
            answers.append(self._ask(question, passage)["answer"])
            progress.update(len(answers))
        return Evaluation(squad_scores(answers, new["answers"], new["passage"]), len(new), left_out, history)

    def predict(self, data: str) -> Predictions:
        table = open_table(existing_path(data), self.config_for(data))
        columns = list({name: None for row in _questions(table) for name in row})
        if not {"question", "context"} <= respelt(dict.fromkeys(columns)).keys():
            listed = ", ".join(map(repr, columns[:30]))
            raise TrainbookError(f"{data} needs the columns question and context. It has {listed}.")
        rows = ([*map(row.get, columns), *self._answer(row)] for row in _questions(table))
        return Predictions(columns, _ANSWERS, rows)

    @cached_property
    def _ask(self) -> Any:
        self.model  # noqa: B018 (it explains a folder that is damaged)
        del self.model
        register_edited_models()
        return import_file(self.folder.model / "answering.py").Answerer(self.folder.model, self.device.type)

    def _answer(self, row: dict[str, Any]) -> list[Any]:
        texts = (str(respelt(row).get(name) or "") for name in ("question", "context"))
        question, passage = (text.encode(errors="replace").decode() for text in texts)
        if not question.strip() or not passage.strip():
            return [None] * len(_ANSWERS)
        reply = self._ask(question.strip(), passage)
        span = [reply["start"], reply["end"]] if reply["answer"] else [None, None]
        return [reply["answer"], *span, round(reply["doubt"], 4)]


def _questions(table: Table) -> Iterator[dict[str, Any]]:
    """Flat rows as they were written, and a row for each question of SQuAD's nested layout."""
    for place, row in table.rows(with_blank=True):
        if "paragraphs" in respelt(row):
            yield from (question for _, question in questions_of_article(table.where(place), respelt(row)))
        else:
            yield row
