import numpy as np
import pytest

from trainbook.errors import TrainbookError
from trainbook.t0 import Template

pytestmark = pytest.mark.offline


def test_a_prompt_has_its_pieces_target_and_choices():
    template = Template("\n Read: {{ text }} Good? |||\n{{ answer_choices[label] }}\n", "no ||| yes")
    prompt = template.apply({"text": "Très bien", "label": 1})
    assert (prompt.pieces, prompt.target, prompt.choices) == (
        ["Read: ", "Très bien", " Good?"],
        "yes",
        ["no", "yes"],
    )


@pytest.mark.parametrize("jinja", ["{% if n %}a ||| b{% endif %}\n ", "a ||| {{ blank }}", "{{ blank }} ||| b"])
def test_an_empty_result_skips_the_row(jinja):
    assert Template(jinja).apply({"n": 0, "blank": " "}) is None


def test_the_data_is_never_a_separator_or_a_template_and_is_never_changed():
    row = {"a b": "x ||| {{ 7 * 7 }} <&>", "options": {"text": ["p|||q", "r"]}}
    template = Template("{{ row['a b'] }} ||| {{ options.text.pop(0) }}", "{{ options.text | join('|||') }}")
    prompt = template.apply(row)
    assert (prompt.input, prompt.target, prompt.choices) == ("x ||| {{ 7 * 7 }} <&>", "p|||q", ["p|||q", "r"])
    assert row["options"] == {"text": ["p|||q", "r"]}


@pytest.mark.parametrize("name", ["choice", "random"])
def test_a_random_choice_follows_the_rows_generator(name):
    template = Template("pick ||| {{ ['a', 'b', 'c'] | NAME }}".replace("NAME", name))
    first, again = ([template.apply({}, np.random.default_rng(n)).target for n in range(30)] for _ in range(2))
    assert first == again and set(first) == {"a", "b", "c"}


def test_promptsources_other_additions_are_there():
    template = Template(
        "{% for a, b in zip(xs, xs[1:]) %}{{ a }}{{ b }} {% endfor %}||| {{ (xs | most_frequent)[0] }}"
    )
    prompt = template.apply({"xs": ["p", "q", "q"]})
    assert (prompt.input, prompt.target) == ("pq qq", "q")


@pytest.mark.parametrize(
    "expression",
    [
        "text.__class__",
        "text | attr('__class__')",
        "zip.__base__",
        "cycler.__init__.__globals__",
        "self._TemplateReference__context",
        "'{0.__class__}'.format(text)",
        "(words | select).gi_frame",
    ],
)
def test_a_template_cannot_reach_python_objects(expression):
    for template in (Template("a ||| {{ " + expression + " }}"), Template("a ||| b", "{{ " + expression + " }}")):
        with pytest.raises(TrainbookError, match="is unsafe"):
            template.apply({"text": "a", "words": ["a"]})


def test_a_template_cannot_read_a_file(tmp_path):
    (tmp_path / "other.txt").write_text("words")
    with pytest.raises(TrainbookError, match="no loader"):
        Template("{% include 'other.txt' %} ||| b").apply({})
