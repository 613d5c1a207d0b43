"""A saved BERT's loss on other text, under its own notebook's masks and pairs."""

from functools import partial

from trainbook.errors import TrainbookError
from trainbook.packing import accept_packed
from trainbook.predicting.task import Evaluation, Task
from trainbook.pretrained import load_tokenizer
from trainbook.pretraining.scores import FixedExamples, score_model
from trainbook.pretraining.settings import PretrainingSettings
from trainbook.pretraining.tokens import tokenize_corpus
from trainbook.pretraining.windows import cut_windows
from trainbook.readers.corpus import survey
from trainbook.readers.text_sources import find_parts


class MaskedWordPredictor(Task):
    """It calls the notebook's `make_example`, `collate` and `predict`."""

    def evaluate(self, data: str) -> Evaluation:
        make_example, collate, predict = map(self.saved_function, ("make_example", "collate", "predict"))
        settings = PretrainingSettings(**self.settings)
        column = self.reading.get("text_column", settings.text_column)
        parts = [part for each in find_parts(data, column, self.options_for(data)).values() for part in each]
        corpus = survey(data, {"train": [], "validation": parts}, str(self.folder.path))
        if not corpus.sizes["validation"]["lines"] or corpus.history.scores_copies:
            raise TrainbookError(f"{data} has no line that the model has not trained on. Give other text.")
        tokens = tokenize_corpus(corpus, load_tokenizer(str(self.folder.model)))
        windows = cut_windows(tokens["validation"], settings.longest, settings)
        examples = FixedExamples(windows, partial(make_example, windows=windows), limit="all")
        accept_packed(self.model)
        batch_size = min(phase.batch_size for phase in settings.phases)
        metrics = score_model(self.model, predict, examples, collate, batch_size).metrics
        left_out = {"trained_on": len(corpus.copies)}
        return Evaluation(metrics, corpus.rows["validation"], left_out, corpus.history, unit="lines")
