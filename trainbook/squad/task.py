"""A saved reader in use, through the `Answerer` that its notebook saved beside the weights."""

from functools import cached_property
from typing import Any

from trainbook.batches import Row
from trainbook.predicting import Evaluation, Predictions, Task
from trainbook.predicting.tables import answer_each_row, existing_path
from trainbook.progress import Progress
from trainbook.readers.tables import open_table
from trainbook.run.saving.edited import register_edited_models
from trainbook.run.saving.edited_model import import_file
from trainbook.squad.questions import QuestionLayout
from trainbook.squad.records import Records
from trainbook.squad.scores import squad_scores


class QuestionAnswerer(Task):
    def evaluate(self, data: str) -> Evaluation:
        new = self.rows_to_score(data, QuestionLayout(self._records("question", "context", "answer")))
        answers, progress = [], Progress("scoring question", len(new.rows), keep=False)
        for row in new.rows:
            answers.append(self._ask(row["question"], row["passage"])["answer"])
            progress.update(len(answers))
        scores = squad_scores(answers, new.rows["answers"][:], new.rows["passage"][:])
        return Evaluation(scores, len(answers), new.left_out, new.history)

    def predict(self, data: str) -> Predictions:
        records = self._records("question", "context")
        table = records.unnested(open_table(existing_path(data), records.header_names(), **self.options_for(data)))
        columns, answers = records.choose_columns(table, ()), ("answer", "start", "end", "doubt")
        return answer_each_row(table, records, columns, answers, lambda rows: map(self._answer, rows))

    def _records(self, *names: str) -> Records:
        """With the columns that the command names, and else with the run's own as the first choice."""
        named, own = (
            {name: each.get(f"{name}_column") for name in names} for each in (self.reading, self.settings)
        )
        return Records(named, own)

    @cached_property
    def _ask(self) -> Any:
        self.model  # noqa: B018 (it explains a folder that is damaged)
        del self.model
        register_edited_models()
        return import_file(self.folder.model / "answering.py").Answerer(self.folder.model, self.device.type)

    def _answer(self, row: Row) -> list[Any]:
        reply = self._ask(row["question"].strip(), row["context"])
        span = [reply["start"], reply["end"]] if reply["answer"] else [None, None]
        return [reply["answer"], *span, round(reply["doubt"], 4)]
