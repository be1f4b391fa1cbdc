import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rouse.authoring.compiler import compile_definition
from rouse.authoring.document import read_document
from rouse.authoring.files import read_definition, workflow_files
from rouse.authoring.mermaid import mermaid
from rouse.core.errors import Invalid

EXAMPLE = Path(__file__).with_name("fix-issue.yaml")
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 50))


def test_scalars_follow_yaml_1_2():
    text = "on: [no, yes, off, 2027-01-05, 1:30, 1_000, 0o17, 0x1f, 1e3, ~, True, '1', !!str 2]\nb: {c?: d}"
    assert read_document(text, "yaml", "f").data == {
        "on": ["no", "yes", "off", "2027-01-05", "1:30", "1_000", 15, 31, 1000.0, None, True, "1", "2"],
        "b": {"c?": "d"},
    }


def test_aliases_are_copies():
    data = read_document("a: &x {b: [1]}\nc: *x", "yaml", "f").data
    assert data == {"a": {"b": [1]}, "c": {"b": [1]}}
    assert data["a"]["b"] is not data["c"]["b"]


def test_lines():
    document = read_document('{"a": [\n1,\n\t{"b":\n2}]}', "json", "f")
    assert [document.line(p) for p in [("a",), ("a", 0), ("a", 1, "b"), ("a", 1, "absent")]] == [1, 2, 3, 3]


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("yaml", "a: 1\nb: 2\na: 3", "f:3: a: given twice, first on line 1"),
        ("json", '{"a": 1,\n"\\u0061": 2}', "f:2: a: given twice"),
        ("yaml", LAUGHS, "aliases expanded"),
        ("yaml", f"a: &a {'x' * 100_000}\nb: [{'*a,' * 100}]", "aliases expanded"),
        ("yaml", "a: &a [*a]", "no finished anchor"),
        ("yaml", "[" * 100_000, "levels deep"),
        ("json", "[" * 300_000 + "]" * 300_000, "levels deep"),
        ("yaml", "a: .nan", "not a finite"),
        ("yaml", "a: " + "9" * 5000, "not a finite"),
        ("json", '{"a": 1e999}', "not a finite"),
        ("json", '{"a": NaN}', "not a finite"),
        ("json", '["\\ud800"]', "surrogate"),
        ("yaml", 'a: "\\ud800"', "Unicode"),
        ("yaml", "a: \ud800", "Unicode"),
        ("yaml", "1: a", 'Write it as "1"'),
        ("yaml", "a: {{ b }}", "a key must be text"),
        ("yaml", "a: &a {b: 1}\nc: {<<: *a}", "no merge key"),
        ("yaml", "a: !!python/object/apply:os.getcwd []", "YAML tag"),
        ("yaml", "if: !state.done", 'write "not"'),
        ("yaml", "a: 1\n---\nb: 2", "f:2: a second document"),
        ("yaml", "a:\xa0b\nc: 1", "no-break space"),
        ("yaml", "```yaml\na: 1\n```", "Markdown fence"),
        ("yaml", "a:\n\tb: 1", "not tabs"),
        ("yaml", "a: {b: ${{ c }}}", "put quotes"),
        ("yaml", "a: 1\nb: \0", "f:2: not valid YAML"),
        ("json", '{"a": 1,\n}', "not valid JSON"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_refusals(format, text, message):
    with pytest.raises(Invalid) as refusal:
        read_document(text, format, "f")
    assert message in str(refusal.value)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-1e300, 1e300) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    )
)
def test_json_is_read_as_json_does(value):
    assert read_document(json.dumps(value, indent=1), "json", "f").data == value


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("w.yaml", lambda text: text.encode("utf-8-sig")),
        ("w.YML", lambda text: text.replace("\n", "\r\n").encode()),
        ("w.yml", lambda text: f"---\n# Équipe\n{text.rstrip()}".encode()),
        ("w.json", lambda text: json.dumps(read_document(text, "yaml", "").data, indent="\t").encode()),
    ],
)
def test_files_as_people_save_them(tmp_path, name, save):
    (tmp_path / name).write_bytes(save(EXAMPLE.read_text()))
    saved, clean = (compile_definition(read_definition(p)).workflow for p in (tmp_path / name, EXAMPLE))
    scope = {"state": {"verdict": {"reason": "é"}}, "steps": {}}
    assert saved.steps["fix"].action.prompt(scope) == clean.steps["fix"].action.prompt(scope)
    assert mermaid(saved) == mermaid(clean)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("w.yaml", "a: é".encode("utf-16"), "Save the file as UTF-8"),
        ("w.yaml", "\na: é".encode("cp1252"), "w.yaml:2: this is not UTF-8"),
        ("w.yaml", b" " * (2**20 + 1), "over 1 MiB"),
        ("w.txt", b"", "must end in"),
    ],
    ids=range(4),
)
def test_files_that_cannot_be_read(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(Invalid, match=message):
        read_definition(tmp_path / name)


def test_only_workflows_are_listed(tmp_path):
    for name in ("b.yml", "a.yaml", "c.json", ".#a.yaml", "a.yaml~", "a.test.yaml", "notes.md"):
        (tmp_path / name).touch()
    (tmp_path / "old.yaml").mkdir()
    assert [path.name for path in workflow_files(tmp_path)] == ["a.yaml", "b.yml", "c.json"]
