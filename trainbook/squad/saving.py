"""Save the notebook's answering code beside the model, since transformers has no pipeline that would run it."""

from pathlib import Path

from transformers import PreTrainedTokenizerBase

from trainbook.run.saving.source import standalone_source
from trainbook.storage.files import write_whole


class TokenizerAndCode:
    """For `Run.finish`. Make it before training, so that code which cannot be saved is refused then."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, answerer: type) -> None:
        self._tokenizer, self._source = tokenizer, standalone_source(answerer)

    def save_pretrained(self, folder: Path, /) -> None:
        self._tokenizer.save_pretrained(folder)
        write_whole(folder / "answering.py", self._source)
