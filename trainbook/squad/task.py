"""A saved reader in use, through the `Answerer` that its notebook saved beside the weights."""

from functools import cached_property
from typing import Any

from trainbook.batches import Row
from trainbook.errors import TrainbookError
from trainbook.predicting import Evaluation, Predictions, Task
from trainbook.predicting.tables import answer_each_row, existing_path
from trainbook.progress import Progress
from trainbook.readers import Field, Layout
from trainbook.readers.fields import single
from trainbook.readers.tables import open_table
from trainbook.run.saving.edited import register_edited_models
from trainbook.run.saving.edited_model import import_file
from trainbook.squad.questions import QuestionLayout
from trainbook.squad.records import respelt
from trainbook.squad.scores import squad_scores


class QuestionAnswerer(Task):
    def evaluate(self, data: str) -> Evaluation:
        new = self.rows_to_score(data, QuestionLayout())
        answers, progress = [], Progress("scoring question", len(new.rows), keep=False)
        for row in new.rows:
            answers.append(self._ask(row["question"], row["passage"])["answer"])
            progress.update(len(answers))
        scores = squad_scores(answers, new.rows["answers"][:], new.rows["passage"][:])
        return Evaluation(scores, len(answers), new.left_out, new.history)

    def predict(self, data: str) -> Predictions:
        table = QuestionLayout().unnested(open_table(existing_path(data), **self.options_for(data)))
        columns = respelt({column: column for column in table.columns})
        if not {"question", "context"} <= columns.keys():
            listed = ", ".join(map(repr, table.columns[:30]))
            raise TrainbookError(f"{data} needs the columns question and context. It has {listed}.")
        layout = Layout([Field(name, convert=_as_written) for name in ("question", "context")])
        columns = {field.name: columns[field.name] for field in layout.fields}
        answers = ("answer", "start", "end", "doubt")
        return answer_each_row(table, layout, columns, answers, lambda rows: map(self._answer, rows))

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


def _as_written(value: Any) -> str:
    """An answer's offsets count the passage's own characters."""
    return str(single(value)).encode(errors="replace").decode()
