import json
from types import MappingProxyType

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rouse.authoring.expressions.checker import Names
from rouse.authoring.expressions.conditions import compile_condition, compile_expression, compile_where
from rouse.authoring.expressions.functions import FILTERS, TESTS
from rouse.authoring.expressions.templates import compile_template
from rouse.authoring.types import ANY, parse_type
from rouse.core.errors import EvaluationError, Invalid
from tests.support.parts import ROOT

DECLARED = {
    "n": "integer",
    "text": "string",
    "notes": ["string"],
    "verdict": {"approved": "boolean", "reason": "string"},
    "size": {"one_of": ["small", "large"]},
    "checks": [{"name": "string", "ok": "boolean"}],
    "free": "any",
}
NAMES = Names({"state": parse_type(DECLARED, None), "event": ANY})
STATE = {
    "n": 3,
    "text": " Héllo ",
    "notes": ["b", "a", "b"],
    "verdict": None,
    "size": "small",
    "checks": [{"name": "lint", "ok": True}, {"name": "test", "ok": False}],
    "free": {"a": [1, 2.5], "items": 7},
}


def refuse(message, line):
    raise Invalid(message)


def scope(**changes):
    return {"state": MappingProxyType(STATE | changes)}


def evaluate(text, **changes):
    return compile_expression(text, NAMES, refuse).value()(scope(**changes))


def render(text, /, **changes):
    return compile_template(text, NAMES, refuse).value()(scope(**changes))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("state.n * 2 + 1 - 4 // 3 + 7 % 4", 9),
        ("-state.n / 2", -1.5),
        ("state.text | trim | upper ~ '!' ~ state.n ~ true", "HÉLLO!3true"),
        ("state.notes | unique | sort | join(', ')", "a, b"),
        ("[state.notes[-1], state.notes[9], state.notes | first, [] | last]", ["b", None, "b", None]),
        ("state.notes[1:] + ['c']", ["a", "b", "c"]),
        ("state.verdict.reason", None),
        ("state.verdict.reason | default('none')", "none"),
        ("[0 | default(5), 0 | default(5, true)]", [0, 5]),
        ("state.verdict is none and state.verdict == null and not state.verdict.approved", True),
        ("'big' if state.n > 5 else 'little'", "little"),
        ("state.size in ['small'] and 'a' in state.notes and 'x' not in state.text", True),
        ("state.free.a | sum", 3.5),
        ("[state.free.a | min, state.free.a | max, state.free.items]", [1, 2.5, 7]),
        ("state.free.missing.deeper", None),
        ("state.free.a[0] == true", False),
        ("state.checks | rejectattr('ok') | map(attribute='name') | list", ["test"]),
        ("state.checks | selectattr('name', 'eq', 'lint') | length", 1),
        ("['12' | int, 'x' | int(0), '1.5' | float, 2.567 | round(1), -2 | abs]", [12, 0, 1.5, 2.6, 2]),
        ("{'a': state.n, 'b': none} | tojson", '{"a":3,"b":null}'),
        ("'abcdefgh' | truncate(6) | replace('a', 'xx')", "xxbc..."),
        ("'a/b'.split('/')[1].startswith('b') and 'ab' is endingwith('b')", True),
        ("state", STATE),
        ("${{ state.n }}", 3),
    ],
)
def test_values(text, expected):
    assert json.dumps(evaluate(text)) == json.dumps(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state.verdict.aproved", 'state.verdict has no field "aproved". Did you mean "approved"?'),
        ("state.note", 'state has no channel "note". Did you mean "notes"?'),
        ("notes", 'Did you mean "state.notes"?'),
        ("state.notes.length", 'write "| length"'),
        ("state.size == 'smal'", 'state.size is never "smal". Did you mean "small"?'),
        ("state.size in ['small', 'huge']", 'state.size is never "huge"'),
        ("state.n == '3'", "can't be compared"),
        ("state.n | lower", "state.n is an integer, but text is needed"),
        ("state.notes | lenght", 'Did you mean "length"?'),
        ("state.text | replace('a')", "Write replace(old, new)"),
        ("state.checks | map(attribute='nam')", 'Did you mean "name"?'),
        ("state.text + 1", 'Join text with "~"'),
        ("state.n > 1 && true", 'Write "and"'),
        ("state.n > 1 || true", 'Write "or"'),
        ("!state.n", 'Write "not"'),
        ("state.n = 1", 'Write "=="'),
        ("secrets.TOKEN", "only in env"),
        ("state.text.__class__", "has no field"),
        ("state.free.pop()", "no method"),
        ("state.text | attr('__class__')", "no filter"),
        ("range(10)", "no functions"),
        ("9 ** 9 ** 9", "no ** operator"),
        ("'a' * 1000000000", "a number is needed"),
        ("'%999999999d' % 1", "a number is needed"),
        ("1e999", "finite"),
        ("'\\ud800'", "Unicode"),
        pytest.param("9" * 5000, "number", id="long number"),
        pytest.param("(" * 5000 + "1" + ")" * 5000, "too deeply", id="brackets"),
        pytest.param("1" + " + 1" * 5000, "deep", id="sums"),
        pytest.param("state.free" + ".a" * 5000, "fields long", id="fields"),
    ],
)
def test_refused_at_load(text, message):
    with pytest.raises(Invalid) as refusal:
        compile_expression(text, NAMES, refuse)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Why: ${{ state.verdict.reason }}", "state.verdict.reason is null, but text is needed"),
        ("${{ state.verdict.reason | lower }}", "state.verdict.reason is null"),
        ("${{ state.free.nothing > 1 }}", "state.free.nothing is null"),
        ("{% for x in state.free.nothing %}{% endfor %}", "state.free.nothing is null"),
        ("${{ state.free.items.x }}", "since state.free.items is 7"),
        ("${{ 1 / (state.n - 3) }}", "divides by zero"),
        ("${{ state.text | int }}", "can't convert"),
        ("${{ 9000000000000000000 * state.n }}", "64-bit"),
    ],
)
def test_failures_name_the_path(text, message):
    with pytest.raises(EvaluationError) as failure:
        render(text)
    assert message in str(failure.value)


def test_python_attributes_are_out_of_reach():
    assert evaluate("state.free.__class__") is None


@pytest.mark.parametrize(
    "text",
    [
        "{% for a in state.notes %}{% for b in state.notes %}{% endfor %}{% endfor %}",
        "{% for a in state.notes %}${{ state.text }}{% endfor %}",
        "{% for a in state.notes %}{% if 'z' in state.notes %}{% endif %}{% endfor %}",
        "${{ state.text | replace('a', state.text) }}",
        "${{ state.notes | join(state.text) }}",
        "${{ state.text | indent(999999999999) }}",
        "${{ [" + "state.text, " * 100 + "] }}",
        "${{ state.text" + " ~ state.text" * 50 + " }}",
    ],
    ids=range(8),
)
def test_work_and_size_are_bounded(text):
    with pytest.raises(EvaluationError, match=r"too much work|characters long"):
        render(text, notes=["x"] * 5000, text="a" * 1_000_000)


def test_the_length_and_ends_of_a_list_cost_nothing():
    text = "[state.notes | length, state.notes[-1], state.notes | last, state.notes[-1:]]"
    assert evaluate(text, notes=["x"] * 1_000_000) == [1_000_000, "x", "x", ["x"]]


def test_templates():
    assert render("${{ state.notes }}") == ["b", "a", "b"]
    assert render("${{ state.notes }} ${{ state.n > 1 }}\n") == '["b","a","b"] true\n'
    assert render("{% for n in state.notes %}${{ loop.index }}${{ n }}{% endfor %}") == "1b2a3b"
    assert render("{% for k, v in {'a': 1} | items %}${{ k }}=${{ v }}{% endfor %}") == "a=1"
    assert render("{% for n in [] %}x{% else %}none{% endfor %}") == "none"
    assert render("{% if state.verdict %}a{% elif state.n %}b{% else %}c{% endif %}") == "b"
    assert render("{% raw %}${{ x }}{% endraw %} {{ y }} ${#z}") == "${{ x }} {{ y }} ${#z}"


@pytest.mark.parametrize("text", ["{% set a = 1 %}", "{% include 'x' %}", "{% macro a() %}{% endmacro %}"])
def test_other_blocks_are_refused(text):
    with pytest.raises(Invalid, match="only"):
        render(text)


def test_null_is_false_except_as_a_whole_gate():
    def holds(text, gate):
        return compile_condition(text, NAMES, refuse, gate=gate).value()(scope())

    assert holds("state.verdict.approved", gate=False) is False
    assert holds("state.verdict and state.verdict.approved", gate=True) is False
    with pytest.raises(EvaluationError, match=r"state\.verdict\.approved is null"):
        holds("state.verdict.approved", gate=True)


def test_where_captures_only_what_it_reads():
    text = "event.n == state.n and state.notes | length == 3 and state.free[event.key] == 7"
    where = compile_where(text, NAMES, refuse)
    captured = where.capture(scope())
    assert captured == {"state.n": 3, "state.notes | length": 3, "state.free": STATE["free"]}
    assert where.holds(captured, {"n": 3, "key": "items"})
    assert not where.holds(captured, {"n": 4, "key": "items"})
    with pytest.raises(EvaluationError, match="smaller value"):
        where.capture(scope(free={"a": "x" * 100_000}))


def test_where_may_guard_what_has_no_value():
    where = compile_where("state.free is none or state.free | length == event.n", NAMES, refuse)
    assert where.holds(where.capture(scope(free=None)), {"n": 1})


@given(st.text() | st.sampled_from(["${{ state.n }}", "{% if true %}x{% endif %}"]))
def test_a_value_is_never_evaluated_again(value):
    assert render("<${{ state.text }}>", text=value) == f"<{value}>"


WORDS = "${{ }} {% %} if else endif for endfor in raw x state .n .free [ ] ( ) | ~ ' 1 : , - is not".split()  # noqa: SIM905


@given(st.lists(st.sampled_from([*WORDS, " ", "\n"])).map("".join))
def test_any_template_gives_a_value_or_a_clear_error(text):
    try:
        json.dumps(render(text), allow_nan=False)
    except (Invalid, EvaluationError) as error:
        assert str(error).endswith((".", "?"))


@pytest.mark.parametrize(
    "name", [*(f"| {name}" for name in FILTERS), *(f"is {n}" for n in TESTS if n.isalpha())]
)
def test_every_function_copes_with_every_kind_of_value(name):
    values = [
        None,
        True,
        -(2**63),
        0,
        10**400,
        1e308,
        "",
        "inf",
        "eq",
        [],
        [1, "a"],
        [{"eq": None}],
        {"a": 1},
    ]
    tried = 0
    for arguments in ("", "(state.free.b)", "(state.free.b, state.free.b)", "('eq', 'lt', state.free.b)"):
        try:
            run = compile_expression(f"state.free.a {name}{arguments}", NAMES, refuse).value()
        except Invalid:
            continue
        for a in values:
            for b in values:
                try:
                    json.dumps(run(scope(free={"a": a, "b": b})), allow_nan=False)
                    tried += 1
                except EvaluationError as error:
                    assert "state.free" in str(error)
    assert tried


def test_every_function_is_documented():
    page = (ROOT / "docs" / "expressions.md").read_text()
    assert [name for name in (*FILTERS, *TESTS) if f"`{name}" not in page] == []
