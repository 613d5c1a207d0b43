from itertools import pairwise, product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainbook.entities import cut_into_windows, decode, load_tagger_tokenizer
from trainbook.entities.decoding import best_tags

pytestmark = pytest.mark.offline
TAGS = ["O", "B-X", "I-X", "B-Y", "I-Y"]


@given(st.integers(0, 1000), st.lists(st.booleans(), max_size=4))
def test_viterbi_finds_what_trying_every_valid_sequence_finds(seed, is_bound):
    is_bound = [False, *is_bound]
    scores = np.random.default_rng(seed).normal(size=(len(is_bound), len(TAGS)))

    def is_valid(numbers):
        for (before, tag), bound in zip(pairwise(["O", *(TAGS[n] for n in numbers)]), is_bound, strict=True):
            continues = tag[0] == "I" and before[2:] == tag[2:]
            if not continues and (tag[0] == "I" or (bound and (before, tag) != ("O", "O"))):
                return False
        return True

    valid = filter(is_valid, product(range(len(TAGS)), repeat=len(is_bound)))
    assert tuple(best_tags(scores, TAGS, is_bound)) == max(valid, key=lambda n: scores[range(len(n)), n].sum())


def decoded(text, offsets, favourites, whole_words=True):
    logits = torch.zeros(len(offsets), len(TAGS))
    for place, (tag, logit) in enumerate(favourites):
        logits[place, TAGS.index(tag)] = logit
    config = SimpleNamespace(id2label=dict(enumerate(TAGS)), whole_words=whole_words)
    return [(each["text"], each["start"], each["type"]) for each in decode(text, offsets, logits, config)]


def test_an_entity_is_whole_words_unless_the_datas_are_not():
    case = ("a kestrel", [(0, 1), (1, 5), (5, 9)], [("O", 9), ("B-X", 9), ("O", 2)])
    assert decoded(*case) == [("kestrel", 2, "X")]
    assert decoded(*case, whole_words=False) == [("kes", 2, "X")]


def test_an_entity_may_end_anywhere_in_chinese_but_not_within_a_character():
    favourites = [("B-X", 9), ("I-X", 9), ("B-Y", 1), ("O", 9)]
    assert decoded("北京人", [(0, 1), (1, 2), (1, 2), (2, 3)], favourites) == [("北京", 0, "X")]


@pytest.mark.parametrize(
    ("tokens", "entity"), [(["Inc", ".,"], "Inc."), (["C", "++"], "C++"), (["($", "5", "%)."], "$5%")]
)
def test_an_entity_takes_only_its_own_mark_from_a_token_of_several(tokens, entity):
    offsets = list(pairwise(np.cumsum([0, *map(len, tokens)]).tolist()))
    favourites = [("B-X", 9), *[("I-X", 9)] * (len(tokens) - 1)]
    assert decoded("".join(tokens), offsets, favourites)[0][0] == entity


def test_each_token_is_owned_once_and_has_context_on_both_sides(tiny_bert):
    tokenizer = load_tagger_tokenizer(str(tiny_bert), 18)
    for count in range(70):
        text = " ".join("abcdefg"[n % 7] for n in range(count))
        offsets, windows = cut_into_windows(tokenizer, text)
        owned = [token for window in windows for token in window.input_ids[window.own]]
        assert owned == tokenizer.encode(text, add_special_tokens=False)
        assert [n for window in windows for n in range(count)[window.tokens]] == list(range(len(offsets)))
        assert all(len(each.input_ids) <= 18 and each.input_ids[-1] == tokenizer.sep_token_id for each in windows)
        assert all(one.own.stop == 15 and other.own.start == 3 for one, other in pairwise(windows))


def test_a_special_token_in_a_text_is_only_text(tiny_bert):
    tokenizer = load_tagger_tokenizer(str(tiny_bert), 64)
    _, (window,) = cut_into_windows(tokenizer, "a [SEP] b")
    assert window.input_ids.count(tokenizer.sep_token_id) == 1
