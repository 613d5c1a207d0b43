"""Whether a tokenizer can read some texts, and which encoder to take if it cannot."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from datasets import Dataset
from transformers import PreTrainedTokenizerBase

from trainbook.errors import TrainbookError
from trainbook.pretrained import load_tokenizer
from trainbook.progress import say
from trainbook.readers.labelled_texts import TEXT_FIELDS

SAMPLED_ROWS, SAMPLED_CHARACTERS = 1000, 1000
# English has about 1.1 tokens a word under an English tokenizer, and other languages in Latin letters 1.6 or more.
DOUBTFUL_TOKENS_PER_WORD, DOUBTFUL_UNKNOWN_SHARE = 1.3, 0.02
# Past these, words are lost or only spelt out, and what the model learnt of words is of no use.
MOST_TOKENS_PER_LETTER, MOST_UNKNOWN_SHARE = 0.8, 0.1


@dataclass(frozen=True)
class Fit:
    """How a tokenizer cuts some words."""

    unknown_share: float
    tokens_per_word: float
    is_spelt_out: bool

    @property
    def is_readable(self) -> bool:
        return self.unknown_share <= MOST_UNKNOWN_SHARE and not self.is_spelt_out

    @property
    def is_doubtful(self) -> bool:
        return self.unknown_share > DOUBTFUL_UNKNOWN_SHARE or self.tokens_per_word > DOUBTFUL_TOKENS_PER_WORD

    def __str__(self) -> str:
        return f"{self.tokens_per_word:.1f} tokens a word, {self.unknown_share:.0%} of them unknown"


def choose_encoder(rows: Dataset, model: str, multilingual: str, may_switch: bool) -> str:
    """`model`, or `multilingual` if that reads the texts better and `may_switch`. One that cannot is refused."""
    words = _sample_words(rows)
    fit = _fit(load_tokenizer(model), words)
    if may_switch and fit.is_doubtful and model != multilingual:
        other = _fit(load_tokenizer(multilingual), words)
        loses_less = fit.unknown_share - other.unknown_share > DOUBTFUL_UNKNOWN_SHARE
        if loses_less or other.tokens_per_word < fit.tokens_per_word:
            say(f"The English tokenizer does not fit these texts ({fit}), so the model is a multilingual one.")
            model, fit = multilingual, other
    if not fit.is_readable:
        problem = "spells them out letter by letter" if fit.is_spelt_out else "does not know their letters"
        other_models = "" if model == multilingual else f", or to a multilingual one such as {multilingual}"
        raise TrainbookError(
            f"model {model} cannot read these texts: its tokenizer {problem} ({fit}). "
            f"Set model to an encoder of their language{other_models}."
        )
    say(f"The model is {model}. Its tokenizer makes {fit}.")
    return model


def _sample_words(rows: Dataset) -> list[str]:
    """Numbers, links and emoji are left out, since they are alike in every language."""
    chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), SAMPLED_ROWS), replace=False)
    columns = rows[np.sort(chosen)]
    texts = (text[:SAMPLED_CHARACTERS] for field in TEXT_FIELDS for text in columns.get(field, []))
    chunks = (chunk for text in texts for chunk in text.split() if "://" not in chunk and chunk[0] not in "@#")
    return ["".join(run) for chunk in chunks for is_word, run in groupby(chunk, _is_letter) if is_word]


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"  # M has the vowel signs of Hindi and Thai


def _fit(tokenizer: PreTrainedTokenizerBase, words: Sequence[str]) -> Fit:
    if not words:
        return Fit(0, 1, is_spelt_out=False)
    text = " ".join(words)
    ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    # Chinese, Japanese and Korean have a syllable in a character, and words of about two. Thai has no spaces.
    syllables = sum(unicodedata.east_asian_width(each) == "W" for each in text)
    unspaced = sum("\u0e00" <= each < "\u0f00" for each in text)
    word_count = max(len(words), syllables / 2 + unspaced / 5)
    letters = sum(map(str.isalpha, text)) + syllables
    is_other_script = sum(each.isalpha() and each.isascii() for each in text) < letters / 2  # and not just codes
    is_meant_to_spell = len(tokenizer.tokenize("the")) == 3  # a model of characters or bytes
    is_spelt_out = is_other_script and len(ids) > max(MOST_TOKENS_PER_LETTER * letters, 2.5 * word_count)
    unknown_share = ids.count(tokenizer.unk_token_id) / max(len(ids), 1)
    return Fit(unknown_share, len(ids) / word_count, is_spelt_out and not is_meant_to_spell)
