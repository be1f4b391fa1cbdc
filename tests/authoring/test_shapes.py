import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rouse.authoring.shapes import BatchShape, TypeShape
from rouse.authoring.types import parse_type
from rouse.core.errors import Invalid

KEYS = st.sampled_from(["a", "b"])
DECLARATIONS = st.recursive(
    st.sampled_from(["string", "integer", "number", "boolean", "any", {"one_of": ["x", 1]}]),
    lambda inner: inner.map(lambda t: [t]) | st.dictionaries(st.sampled_from(["a", "b?"]), inner, min_size=1),
    max_leaves=4,
)
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 2.5, "x", "1", "string", "one_of"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    max_leaves=4,
)


def shape(declared):
    return TypeShape(parse_type(declared, None))


@given(DECLARATIONS, st.lists(VALUES, min_size=10, max_size=10))
def test_the_check_and_the_schema_agree(declared, values):
    checker = shape(declared)
    validator = jsonschema.Draft202012Validator(checker.schema())
    for value in values:
        if validator.is_valid(value):
            assert checker.check(value, "x") == value
        else:
            with pytest.raises(Invalid, match=r"^x"):
                checker.check(value, "x")


@given(VALUES)
def test_any_declaration_gives_a_usable_type(declared):
    jsonschema.Draft202012Validator.check_schema(TypeShape(parse_type(declared, lambda *_: None)).schema())


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("integer", "1"),
        ("integer", True),
        ("integer", 2**63),
        ("number", True),
        ("number", float("nan")),
        ("boolean", 1),
        ("string", None),
        ("string", "\ud800"),
        ("any", [float("inf")]),
        ("any", {1, 2}),
        ({"one_of": [1, 2]}, True),
    ],
    ids=ascii,
)
def test_nothing_is_coerced(declared, value):
    with pytest.raises(Invalid):
        shape(declared).check(value, "x")


def test_every_problem_is_named():
    with pytest.raises(Invalid) as refusal:
        shape({"approved": "boolean", "notes": ["string"]}).check(
            {"aproved": True, "notes": ["a", 2]}, "verdict"
        )
    assert refusal.value.problems == (
        "verdict.approved: is missing. Give true or false.",
        "verdict.notes[1]: must be text, not 2.",
        'verdict.aproved: no such field. Did you mean "approved"?',
    )


def test_a_list_channel_takes_one_or_a_batch():
    assert BatchShape.of(parse_type("string", None)).check("a", "x") == ["a"]
    assert BatchShape.of(parse_type("string", None)).check(["a", "b"], "x") == ["a", "b"]
    nested = BatchShape.of(parse_type(["string"], None))
    assert nested.check([["a"]], "x") == [["a"]]
    with pytest.raises(Invalid):
        nested.check(["a"], "x")
