"""From text to word pieces, tokens and windows."""

import pickle
import sys
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from tests.support.helpers import succeed
from trainbook.pretraining import cut_windows, tokenize_corpus, tokens, windows
from trainbook.pretraining.phases import share_out
from trainbook.pretraining.wordpiece import learn_pieces, train_wordpiece
from trainbook.readers import read_corpus
from trainbook.readers.python_docs import python_docs

pytestmark = pytest.mark.offline
LEARN = """
from trainbook.pretraining.wordpiece import learn_pieces
from trainbook.readers.python_docs import python_docs
print(ascii(learn_pieces(list(python_docs()), 2000)))
"""


def corpus_of(text, validation="Held out."):
    Path("train.txt").write_text(text)
    Path("valid.txt").write_text(validation)
    return read_corpus("train.txt", "valid.txt")


def cut(split, length, line_by_line=False):
    return cut_windows(split, length, SimpleNamespace(has_pairs=False, objective="mlm", line_by_line=line_by_line))


def test_the_same_text_gives_the_same_pieces_in_another_process():
    theirs = succeed(sys.executable, "-c", LEARN).stdout.splitlines()[-1]
    assert ascii(learn_pieces(list(python_docs()), 2000)) == theirs


def test_accents_and_case_survive_a_reload_and_validation_text_teaches_nothing():
    corpus = corpus_of("A avó viu o avô e um avo. Avó!\n" * 5, validation="zzz zzz zzz")
    train_wordpiece(corpus, 200, 512).save_pretrained("saved")
    tokenizer = AutoTokenizer.from_pretrained("saved")
    for form in ("NFC", "NFD"):
        text = unicodedata.normalize(form, "avó avô avo Avó zzz")
        assert tokenizer.tokenize(text) == ["avó", "avô", "avo", "Avó", "[UNK]"]
    assert tokenizer("avó", "avô")["token_type_ids"] == [0, 0, 0, 1, 1]


def test_windows_hold_whole_sentences_of_one_document():
    text = "One two. Three four. Five six.\nSeven.\n\nEight.\nA b c d e f g h i."
    corpus = corpus_of(f"{text}\n\n{text}", validation="One [SEP] two.")
    tokenizer = train_wordpiece(corpus, 200, 512)
    splits = tokenize_corpus(corpus, tokenizer)

    def texts(found):
        return [" ".join(tokenizer.convert_ids_to_tokens(found[n].ids.tolist())) for n in range(len(found))]

    long_line = ["A b c d e f g", "h i ."]
    assert (
        texts(cut(splits["train"], 9))
        == ["One two . Three four .", "Five six . Seven .", "Eight .", *long_line] * 2
    )
    by_line = ["One two . Three four .", "Five six .", "Seven .", "Eight .", *long_line]
    assert texts(cut(splits["train"], 9, line_by_line=True)) == by_line * 2
    assert texts(cut(splits["validation"], 9)) == ["One [UNK] two ."]


@pytest.mark.parametrize(("length", "line_by_line"), [(8, False), (50, True), (512, False)])
def test_every_token_is_in_one_window_across_the_chunks(length, line_by_line, monkeypatch):
    monkeypatch.setattr(tokens, "_CHUNK_CHARACTERS", 3000)
    monkeypatch.setattr(windows, "_CHUNK_TOKENS", 777)
    documents = list(python_docs())
    corpus = corpus_of("\n\n".join(documents))
    tokenizer = train_wordpiece(corpus, 300, 512)
    found = cut(tokenize_corpus(corpus, tokenizer)["train"], length, line_by_line)
    assert len(pickle.dumps(found)) < 1000  # other workers get the files' names, and not their content
    joined = [[] for _ in documents]
    for index in range(len(found)):
        assert 0 < len(found[index].ids) <= length - 2
        joined[found[index].document] += found[index].ids.tolist()
    assert joined == tokenizer(documents, add_special_tokens=False, verbose=False)["input_ids"]


def test_tokens_are_cached_by_text_and_tokenizer():
    corpus = corpus_of("\n\n".join(python_docs()))
    first, again, other = (
        tokenize_corpus(corpus, train_wordpiece(corpus, size, 512))["train"] for size in (300, 300, 900)
    )
    assert first.stem == again.stem and len(other.ids) < len(first.ids)


@given(total=st.integers(0, 500), weights=st.lists(st.integers(1, 100), min_size=1, max_size=4))
def test_the_phases_steps_add_up_and_none_is_skipped(total, weights):
    shares = np.array(weights) / sum(weights)
    steps = share_out(total, shares.tolist())
    assert sum(steps) == total and np.abs(steps - total * shares).max() <= len(weights)
    assert total < len(weights) or min(steps) > 0
