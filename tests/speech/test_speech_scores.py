import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainbook.speech import align, count_errors, error_rates, normalize, substitutions

pytestmark = pytest.mark.offline
WORDS = st.sampled_from(["být", "byt", "Ano,", "ano", "it's", "किताब", "कताब", "4"])
PAIRS = st.lists(st.tuples(st.lists(WORDS, min_size=1, max_size=6), st.lists(WORDS, max_size=6)), min_size=1)


@given(PAIRS)
def test_both_rates_agree_with_jiwer(pairs):
    said, heard = ([" ".join(pair[side]) for pair in pairs] for side in (0, 1))
    counts = count_errors(said, heard)
    plain = [[text.lower().replace(",", "") for text in texts] for texts in (said, heard)]
    assert counts["word_errors"].sum() / counts["words"].sum() == pytest.approx(jiwer.wer(*plain))
    assert counts["character_errors"].sum() / counts["characters"].sum() == pytest.approx(jiwer.cer(*plain))
    errors = [sum(one != other for one, other in align(*texts)) for texts in zip(said, heard, strict=True)]
    assert errors == counts["word_errors"].tolist()


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("Příliš  ŽLUŤOUČKÝ kůň!", "příliš žluťoučký kůň"),
        ("cafe\u0301", "café"),
        ("मेरी किताब।", "मेरी किताब"),
        ("'It\u2019s' a well-known fact...", "it's a well known fact"),
        ("你好\uff0c 世界 ok", "你好世界ok"),
        ("ที่นี่ ดี", "ที่นี่ดี"),
        ("İstanbul", "istanbul"),
    ],
)
def test_normalizing_drops_case_and_punctuation_and_keeps_accents_and_vowel_signs(text, plain):
    assert normalize(text) == plain


def test_a_rate_is_over_all_the_words_and_not_a_mean_of_the_clips():
    scores = error_rates(count_errors(["a", "b c d e f g h i j"], ["x", "b c d e f g h i j"]))
    assert scores["word_error_rate"] == pytest.approx(0.1)


def test_no_errors_in_a_few_words_do_not_prove_a_rate_of_zero():
    scores = error_rates(count_errors(["a b c"] * 10, ["A b, c."] * 10))
    assert (scores["word_error_rate"], scores["word_error_rate_high"]) == (0, pytest.approx(0.1))


def test_a_script_without_spaces_is_scored_by_its_characters():
    assert error_rates(count_errors(["今天天气好"], ["今天天汽好"]))["word_error_rate"] == pytest.approx(0.2)


def test_substitutions_are_counted_commonest_first():
    counts = count_errors(["the hosta", "a hosta here", "big bay"], ["the hostel", "a hostel here too", "big day"])
    assert substitutions(counts).to_numpy().tolist() == [["hosta", "hostel", 2], ["bay", "day", 1]]
