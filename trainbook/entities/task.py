"""A saved tagger in use: score it on other labelled texts, or find the entities of raw ones."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from trainbook.entities.decoding import Entity
from trainbook.entities.labelled import EntityLayout, as_raw_text
from trainbook.entities.scores import scores_of
from trainbook.entities.tagging import tag_texts
from trainbook.errors import TrainbookError
from trainbook.predicting import Evaluation, Predictions, Task
from trainbook.predicting.tables import existing_path, holds_plain_lines, open_inputs
from trainbook.pretrained import load_tokenizer
from trainbook.progress import say
from trainbook.readers.tables import Table
from trainbook.readers.tables.table import Row, Rows, is_blank, value_in
from trainbook.storage.text_files import Watch, read_lines

_ANSWERS = ["start", "end", "text", "type", "confidence"]
_ROWS_AT_ONCE = 256
_LONGEST_CARRIED = 200


class Tagger(Task):
    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(str(self.folder.model))

    def entities_in(self, texts: Iterable[str]) -> list[list[Entity]]:
        return tag_texts(self.model, self.tokenizer, texts)

    def evaluate(self, data: str) -> Evaluation:
        types = {name[2:] for name in self.model.config.id2label.values()} - {""}
        new = self.rows_to_score(data, EntityLayout(tag_names=self.settings["tag_names"], types=sorted(types)))
        if not (given := {span["type"] for spans in new.rows["spans"] for span in spans}) & types:
            raise TrainbookError(
                f"{data} has no entity of the model's types: {', '.join(sorted(types))}. Give others."
            )
        if unknown := sorted(given - types):
            say(f"The model does not know these types, so it misses them all: {', '.join(unknown[:20])}.")
        scores = scores_of(new.rows, self.entities_in(new.rows["text"]))
        return Evaluation(scores, len(new.rows), new.left_out, new.history)

    def predict(self, data: str) -> Predictions:
        """A row for each entity, or an empty one for a text that has none. Long cells are not repeated in each."""
        layout: Any = self._layout(EntityLayout())
        table = layout.unnested(self._inputs(data, layout))
        column = layout.text_column(table)
        carried = [
            name
            for name in table.columns
            if name not in (column, table.unit) and all(_is_brief(row.get(name)) for row in table.opening)
        ]

        def text_in(place: int | str, record: Row) -> str:
            try:
                return "" if is_blank(value := value_in(record, column)) else as_raw_text(value, column, table)
            except ValueError as error:
                raise TrainbookError(f"{table.where(place)}: {error}") from None

        def rows() -> Iterator[list[Any]]:
            records = table.rows("predicting")
            while some := list(islice(records, _ROWS_AT_ONCE)):
                found = self.entities_in([text_in(*each) for each in some])
                for (place, record), entities in zip(some, found, strict=True):
                    rounded = [each | {"confidence": round(each["confidence"], 4)} for each in entities]
                    for entity in rounded or [{}]:
                        yield [place, *map(record.get, carried), *map(entity.get, _ANSWERS)]

        return Predictions([table.unit, *carried], _ANSWERS, rows())

    def _inputs(self, data: str, layout: EntityLayout) -> Table:
        path, options = existing_path(data), self.options_for(data)
        names = [*layout.header_names(), *filter(None, [layout.first_choices["text"]])]

        def lines(watch: Watch) -> Rows:  # with any indent, since offsets count it
            found = read_lines(path, watch, options.get("encoding"))
            return enumerate(({"text": line.removesuffix("\n")} for line in found), start=1)

        if path.is_dir():
            return open_inputs(data, options, names, may_be_lines=False)
        if table := layout.as_conll(path, options):
            return table
        is_plain = not layout.fields[0].column and holds_plain_lines(path, names, options)
        if is_plain and (table := Table(str(path), lines, unit="line")).opening:
            return table
        return layout.open(path, options, names)


def _is_brief(value: Any) -> bool:
    return not isinstance(value, list | dict | bytes) and len(str(value)) <= _LONGEST_CARRIED
