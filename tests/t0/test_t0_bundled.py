"""The bundled mixtures, on one stand-in row. That finds slips in a template, and cannot vouch for the Hub."""

import pytest

from trainbook.t0.leaks import refuse_leaks
from trainbook.t0.mixture_files import read_entries

pytestmark = pytest.mark.offline

TEXTS = """
    answer article background choice1 choice2 combinedfact content context correct_answer ctx distractor1
    distractor2 distractor3 document_title fact1 fact2 highlights hypothesis input activity_label option1 option2
    para plot premise question question1 question2 review sentence1 sentence2 situation span1_text span2_text
    support text title word
"""
ROW = {name: f"The {name}." for name in TEXTS.split()} | {
    "answerKey": "B",
    "answer_index": 1,
    "answers": {"text": ["here"]},
    "choices": {"label": ["A", "B"], "text": ["this", "that"]},
    "concepts": ["cat", "roof"],
    "correct_answer_id": 1,
    "endings": ["sits.", "runs."],
    "label": 1,
    "output": [{"answer": "there"}],
    "sentence": "Then _ left.",
    "star": 5,
    "target": "A cat on a roof",
}
DIFFERENCES = {
    **{name: {"answers": ["here", "there"]} for name in ("quail", "duorc_paraphrase", "duorc_self")},
    "winogrande": {"answer": "2"},
    "hellaswag": {"label": "1"},
}


def row_for(name):
    return ROW | DIFFERENCES.get(name, {})


@pytest.mark.parametrize(
    ("mixture", "model", "counts"),
    [
        ("laptop", "google-t5/t5-small", (6, 3)),
        ("balanced", "google-t5/t5-small", (5, 3)),
        ("t0", "google/t5-xl-lm-adapt", (26, 10)),
    ],
)
def test_every_template_makes_a_prompt_and_held_out_ones_can_be_ranked(mixture, model, counts):
    training, held_out = read_entries(f"mixture:{mixture}")
    refuse_leaks(training, held_out, model)
    assert (len(training), len(held_out)) == counts
    for entry in (*training, *held_out):
        prompts = [template.apply(row_for(entry.name)) for template in entry.templates.values()]
        assert len(prompts) >= 3 and all(prompts), entry.name
        assert len({prompt.input for prompt in prompts}) == len(prompts), entry.name
        if entry in held_out:
            assert all(prompt.target in prompt.choices for prompt in prompts), entry.name
