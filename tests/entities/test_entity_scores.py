import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from trainbook import entities
from trainbook.entities import plots as entity_plots
from trainbook.entities.spans import from_tags

pytestmark = pytest.mark.offline
RUN = st.sampled_from([["O"], ["B-X"], ["B-Y"], ["B-X", "I-X"], ["B-Y", "I-Y", "I-Y"]])
TAGS = st.lists(RUN, min_size=6, max_size=6).map(lambda runs: [tag for run in runs for tag in run][:6])


def spans(*triples):
    return [{"start": start, "end": end, "type": kind} for start, end, kind in triples]


def rows_of(texts, listed):
    return Dataset.from_dict({"text": texts, "spans": listed, "document": [None] * len(texts)})


@given(
    st.lists(st.tuples(TAGS, TAGS), min_size=1, max_size=1)
    | st.lists(st.tuples(TAGS, TAGS), min_size=4, max_size=6)
)
def test_the_scores_agree_with_seqeval_in_strict_mode(pairs):
    metrics, scheme = pytest.importorskip("seqeval.metrics"), pytest.importorskip("seqeval.scheme")
    true, given = ([["B-X", "O", "B-Y", "O", "O", "O"], *(pair[side] for pair in pairs)] for side in (0, 1))
    true_spans, found = ([spans(*from_tags(list("abcdef"), tags)[1]) for tags in side] for side in (true, given))
    rows = rows_of(["a b c d e f"] * len(true), true_spans)
    report = metrics.classification_report(true, given, mode="strict", scheme=scheme.IOB2, output_dict=True)
    scores = entities.scores_by_type(rows, found).set_index("type").to_dict("index")
    scores["micro avg"] = entities.scores_of(rows, found)
    for name, own in scores.items():
        expected = [report[name][score] for score in ("precision", "recall", "f1-score")]
        assert [own["precision"], own["recall"], own["f1"]] == pytest.approx(expected)


def test_errors_are_sorted_into_their_kinds():
    true = spans((0, 2, "X"), (4, 6, "X"), (8, 10, "X"), (12, 18, "X"))
    found = spans((0, 2, "X"), (6, 7, "Y"), (8, 10, "Y"), (12, 14, "X"), (16, 18, "Y"))
    errors = entities.errors_in(rows_of(["x" * 20], [true]), [found])
    assert errors["kind"].tolist() == ["missed", "wrong type", "wrong boundary", "spurious"]
    assert errors["found"].tolist() == [None, (8, 10, "Y"), (12, 14, "X"), (6, 7, "Y")]


def test_recall_on_unseen_entities_leaves_out_those_of_training_in_any_case():
    train = rows_of(["Wren"], [spans((0, 4, "X"))])
    test = rows_of(["wren kite crow"], [spans((0, 4, "X"), (5, 9, "X"), (10, 14, "X"))])
    unseen = entities.recall_on_unseen(test, [spans((0, 4, "X"), (5, 9, "X"))], train)
    assert (unseen["entities"], unseen["recall"]) == (2, 0.5)


def test_the_dictionary_takes_the_longest_whole_words_and_drops_what_is_seldom_an_entity():
    texts = ["barn owl", "owl", "May", "you may, you may", "北京"]
    train = rows_of(texts, [spans((0, 8, "X")), spans((0, 3, "Y")), spans((0, 3, "Z")), [], spans((0, 2, "Z"))])
    (found,) = entities.look_up(train, ["A Barn  Owl, a barn, an owl, a bowl, may 在北京"])
    assert [(each["text"], each["type"]) for each in found] == [("Barn  Owl", "X"), ("owl", "Y"), ("北京", "Z")]


def test_a_perfect_score_on_few_entities_has_an_interval():
    listed = [spans((0, 1, "X"))] * 10
    scores = entities.scores_of(rows_of(["a"] * 10, listed), listed)
    assert (scores["f1"], scores["f1_low"]) == (1, pytest.approx(0.7))


def test_highlighted_text_stays_text(monkeypatch):
    shown = []
    monkeypatch.setattr("trainbook.plots.show_markup", lambda markup, text: shown.append(markup))
    text, true = "<img> <script> <u>", [spans((6, 14, "<i>"))]
    entity_plots.highlighted([text], true, ["<i>"])
    entity_plots.errors(entities.errors_in(rows_of([text], true), [[]]), [text], ["<i>"])
    assert all("&lt;script&gt;" in markup for markup in shown)
    assert not any(tag in "".join(shown) for tag in ("<img>", "<script>", "<u>", "<i>"))
