import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainbook.retrieval import Query, fuse, keyword_search, marks_of, nearest, ranking, shortlist

pytestmark = pytest.mark.offline


@given(st.dictionaries(st.integers(0, 29), st.integers(1, 3), min_size=1), st.permutations(range(30)))
def test_the_scores_agree_with_trec_eval(relevant, order):
    pytrec_eval = pytest.importorskip("pytrec_eval")
    scorer = pytrec_eval.RelevanceEvaluator(
        {"q": {str(number): grade for number, grade in relevant.items()}},
        {"ndcg_cut.10", "recall.10", "recip_rank"},
    )
    expected = scorer.evaluate({"q": {str(number): -float(rank) for rank, number in enumerate(order[:10])}})["q"]
    (found,) = marks_of([Query("", relevant, [])], np.array([order])).to_numpy()
    assert found == pytest.approx([expected[name] for name in ("ndcg_cut_10", "recall_10", "recip_rank")])


@pytest.mark.parametrize("depth", [3, 10, 100])
def test_a_search_in_blocks_is_a_search_of_the_whole(monkeypatch, depth):
    monkeypatch.setattr(ranking, "_QUERIES_AT_ONCE", 4)
    monkeypatch.setattr(ranking, "_PASSAGES_AT_ONCE", 7)
    queries, passages = (np.random.default_rng(n).normal(size=(n, 8)).astype(np.float32) for n in (9, 30))
    whole = queries @ passages.T
    numbers, similarities = nearest(queries, passages, depth)
    assert np.array_equal(numbers, np.argsort(-whole)[:, :depth])
    assert np.allclose(similarities, -np.sort(-whole)[:, :depth], atol=1e-5)
    limits = np.linspace(-9, 1, 9)
    for row, limit, found in zip(whole, limits, nearest(queries, passages, depth, below=limits)[0], strict=True):
        assert found[found >= 0].tolist() == [n for n in np.argsort(-row) if row[n] < limit][:depth]


def test_keyword_search_favours_rare_words_and_ranks_only_what_matches():
    passages = ["The boat floats.", "A boat with frayed halyards", "boat", "!!!", "北京的船"]
    found = keyword_search(["HALYARD boat", "the unknown", "北京"], passages)
    assert found.tolist() == [[1, 2, 0, -1, -1], [-1] * 5, [4, -1, -1, -1, -1]]


def test_fusion_puts_first_what_is_high_in_both():
    assert fuse(np.array([[1, 2, 3]]), np.array([[4, 2, -1]])).tolist() == [[2, 1, 4]]


def test_a_shortlist_has_every_relevant_passage_and_the_nearest_rivals():
    queries, ranks = [Query("", {900 + n: 1}, []) for n in range(10)], np.arange(500).reshape(10, 50)
    chosen = set(shortlist(queries, ranks, passages=1000, most=50))
    assert len(chosen) <= 50
    assert {*range(900, 910), *ranks[:, :3].flat} < chosen
    assert shortlist(queries, ranks, passages=1000, most=1000).tolist() == list(range(1000))
