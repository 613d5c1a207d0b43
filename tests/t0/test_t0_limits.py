"""A template that would fill the memory or never end is refused, and any other renders as in stock Jinja."""

import tracemalloc
from pathlib import Path

import jinja2
import pytest
from jinja2.sandbox import SandboxedEnvironment

from trainbook.errors import TrainbookError
from trainbook.storage.structures import parse_yaml
from trainbook.t0 import Template, read_mixture

pytestmark = pytest.mark.offline
ROW = {"text": "The soup was cold.", "words": ["a", "b", "a"], "n": 2, "huge": 10**10, "pairs": {"k": [1, 2]}}


def doubled(start, step, end="{{ ns.x }}"):
    loop = "{% for _ in range(60) %}" + step + "{% endfor %}"
    return "{% set ns = namespace(x=" + start + ") %}" + loop + end


EXPRESSIONS = [
    "'x' * 10 ** 10", "huge * text", "[text] * huge", "(1,) * huge", "text * 999 * 999", "[[text] * 99] * 99",
    "9 ** (9 ** 9)", "n ** huge", "n | round(-huge)",
    "text | center(huge)", "'x' | center(width=10000000000)", "text.center(huge)", "text.ljust(huge)",
    "text.rjust(huge)", "text.zfill(huge)", "(text | safe).center(huge)", "words | map('center', huge) | list",
    "text | indent(huge, true)", "'\\t'.expandtabs(2000000000)", "pairs | tojson(huge)", "n.to_bytes(huge, 'big')",
    "'%9999999999s' % text", "'%*s' % (huge, text)", "'%.999999999f' | format(n)", "'%(k)9999999999s' % pairs",
    "'{:9999999999}'.format(text)", "'{:{}{}}'.format(text, '99999', '99999')",
    "'{k[0]:9999999999}'.format_map(pairs)", "('{0}' * 6000).format('x' * 19000)",
    "('x' * 19000).replace('', 'y' * 19000)", "('x' * 19000) | replace(new='y' * 19000, old='x')",
    "('x' * 19000) | join('y' * 19000)", "('x' * 19000).join('y' * 19000)",
    "words | batch(huge, 'x') | list", "words | slice(huge) | list",
]  # fmt: skip
STATEMENTS = [
    doubled("text", "{% set ns.x = ns.x ~ ns.x %}"),
    doubled("text", "{% set ns.x = ns.x + ns.x %}"),
    doubled("3", "{% set ns.x = ns.x * ns.x %}"),
    doubled("text", "{% set ns.x %}{{ ns.x }}{{ ns.x }}{% endset %}"),
    doubled("text", "{% set ns.x = ns.x | replace('o', 'oo') %}"),
    doubled("words", "{% set _ = ns.x.extend(ns.x) %}"),
    doubled("1", "{% set ns.x = [ns.x, ns.x] %}"),
    doubled("1", "{% set ns.x = (ns.x, ns.x) %}", "{% set _ = {ns.x: 1} %}"),
    doubled("1", "{% set ns.x = namespace(a=ns.x, b=ns.x) %}"),
    doubled("1, y=1", "{% set ns.x = [ns.x, ns.x] %}{% set ns.y = [ns.y, ns.y] %}", "{{ ns.x == ns.y }}"),
    "{% set x = text %}" + "{% set x = x ~ x %}" * 60 + "{{ x }}",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "{% macro f(d) %}{% if d %}{{ f(d - 1) }}{{ f(d - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    "{% for word in words recursive %}{{ loop(words) }}{% endfor %}",
    "{% for word in words %}{% set _ = words.append(word) %}{% endfor %}",
    "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "{% for a in range(9999) %}{% for b in range(9999) if false %}{% endfor %}{% endfor %}",
    "{% for a in text %}" * 15 + "{% endfor %}" * 15,
    "{% set x %}{% for a in range(9999) %}" + "word " * 10_000 + "{% endfor %}{% endset %}",
    "{% for a in range(5000) %}{{ text }}{% endfor %}",
]


@pytest.mark.parametrize(
    "jinja", ["{{ " + each + " }}" for each in EXPRESSIONS] + STATEMENTS, ids=lambda x: x[:70]
)
def test_a_runaway_template_is_refused_in_little_memory(jinja):
    tracemalloc.start()
    try:
        with pytest.raises(TrainbookError, match=r"it (makes a \w+ of over|takes over|calls itself)"):
            Template(jinja + " ||| b").apply(ROW)
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "jinja",
    ["{% for a in text %}" * 30 + "{% endfor %}" * 30, "{{ " + "(" * 999 + "1" + ")" * 999 + " }}", "x" * 100_001],
    ids=["loops", "brackets", "long"],
)
def test_a_template_too_deep_or_long_to_compile_is_explained(jinja):
    with pytest.raises(TrainbookError, match=r"Simplify it|Shorten it"):
        Template(jinja)


def test_a_limit_names_its_row_and_is_not_taken_for_a_missing_value():
    Path("a.csv").write_text("text,times\n" + "word,1\n" * 11 + ",99999999999\n")
    Path("a.yaml").write_text("""
        extends: sample:tasks
        train: {own: {data: a.csv, templates: {ask: "{{ text }} {{ '-' * times }} ||| b"}}}
    """)
    with pytest.raises(TrainbookError, match="own, template ask, row 12: it makes a value of over"):
        read_mixture("a.yaml", model="any", seed=0)


@pytest.mark.parametrize(
    "jinja",
    [
        "{{ 'good' }} or {{ 'bad' | upper }}, {{ ['a', 'b'] | join(', ') }}? {{ '-' * 9 }}{{ 1 ~ 2 }} {{ n }}",
        "{{ text[:n] ~ '…' ~ text[-n:] }} {{ words[-1] }} {{ words[-n] }} {{ words[n - 1] }} {{ 'abc'[1:] }}.",
        "{% for w in words %}{{ loop.index }}. {{ w }} after {{ words[loop.index0 - 1] }}, {% endfor %}end",
        "{% for k, v in pairs.items() if v %}{{ k }}={{ v | sum / 2 }}{% else %}none{% endfor %}",
        "{{ '%s has %03d' % (text, n) }} {{ '{:>{}} {x!r}'.format(n, 5, x=text) }} {{ '%.1f' | format(n) }}",
        "{{ ', '.join(words | map('upper')) }} {{ words | unique | join('/') }} {{ text | center(30) }}.",
        "{% macro say(w) %}<{{ w }}>{% endmacro %}{{ say(text) }} {{ 1 < n < 3 }} {{ (n**3 % 5) is odd }}",
        "{{ huge * 12 }} {{ huge * huge }} {{ 1.5 * huge }} {{ (huge / 3) | round(2) }} {{ 1 ** huge }}",
        "{% set x %}{{ text }}!{% endset %}{% filter upper %}{{ x }}{% endfilter %} {{ gone | default('no') }}",
        "{{ text.split()[1:] | join | replace('was', '_') }} {{ {'a': 1}.get(words[0]) }} {{ 'x' | int(7) }}",
    ],
)
def test_an_ordinary_template_gives_the_pieces_of_stock_jinja(jinja):
    stock = SandboxedEnvironment(undefined=jinja2.StrictUndefined, finalize=lambda value: value)
    expected = [piece for piece in stock.from_string(jinja + "|||b").generate(ROW) if piece]
    expected[-1] = expected[-1].removesuffix("|||b")
    assert Template(jinja + "|||b").apply(ROW).pieces == list(filter(None, expected))


def test_the_limits_grow_with_the_row():
    text = "one two three four " * 20_000
    jinja = "{% for word in text.split() %}{{ word | upper }} {% endfor %}{{ text | replace('one', '1') }} ||| b"
    assert Template(jinja).apply({"text": text}).input == text.upper() + text.replace("one", "1").strip()


@pytest.mark.parametrize(
    "anchored", ["&a " + "x" * 100_000, "&a {k: [" + "x" * 100_000 + "]}"], ids=["text", "nested"]
)
def test_aliases_may_repeat_a_long_text_only_so_often(anchored):
    assert len(parse_yaml(f"- {anchored}\n" + "- *a\n" * 50, "a.yaml", "")) == 51
    with pytest.raises(TrainbookError, match=r"a\.yaml, line 10[01]: .* over 10,000,000 characters"):
        parse_yaml(f"- {anchored}\n" + "- *a\n" * 50_000, "a.yaml", "")
