"""Reading what a process wrote, and the presets' readings of their streams."""

import json
import os
import time
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rouse.core import limits
from rouse.core.errors import Invalid
from rouse.processes import output
from rouse.processes.presets import PRESETS, strict
from rouse.processes.presets.base import UNKNOWN_RESET
from rouse.processes.presets.codex import reset_time
from tests.support.processes import Bench

SECRET = "s3cret-välue"


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, '[secrets.S]\nfile = "secret"', {"secret": SECRET})


def written(bench, stdout, stderr=b"", output_format="text"):
    order = bench.command("")
    files = bench.files(order)
    files.folder.mkdir(parents=True)
    Path(files.claim).write_text(f"0 {output_format}\n")
    Path(files.stdout).write_bytes(stdout)
    Path(files.stderr).write_bytes(stderr)
    return order


def test_pieces_add_up_wherever_they_are_cut(bench):
    for shift in range(24):
        start = "x" * (output.CHUNK - shift)
        order = written(bench, f"{start}€{SECRET}€\n".encode(), b"warning\n")
        assert len(bench.read(order)[0]) <= output.CHUNK
        assert bench.output(order) == f"{start}€***€\nwarning\n"


def test_a_follower_never_sees_half_a_secret_or_character(bench):
    order, text, offset = written(bench, b""), "", 0
    for byte in f"s€ s3c {SECRET} end".encode():
        with Path(bench.files(order).stdout).open("ab") as file:
            file.write(bytes([byte]))
        piece, offset = bench.read(order, offset, final=False)
        text += piece
    assert text == "s€ s3c *** end"


def test_terminal_controls_and_broken_bytes_are_made_harmless(bench):
    order = written(bench, b"\x1b[31ms3cret\x07\x1b[0m-v\xc3\xa4lue\x07 \xff\r\n")
    assert bench.output(order) == "*** \ufffd\r\n"


def test_reads_only_plain_files_of_real_attempts(bench):
    order = written(bench, b"")
    files = bench.files(order)
    Path(files.stdout).unlink()
    Path(files.stdout).symlink_to(bench.config.path)
    Path(files.stderr).unlink()
    os.mkfifo(files.stderr)
    assert bench.read(order) == ("", 0)
    assert bench.processes.read_output("..", "../x", 1, 1, 0, final=True) == ("", 0)
    with pytest.raises(Invalid, match="offset"):
        bench.read(order, -1)


def test_a_transcript_waits_for_whole_lines_and_bounds_long_ones(bench):
    def message(text):
        return json.dumps({"type": "item.completed", "item": {"type": "agent_message", "text": text}})

    stream = f"{message(SECRET)}\nnot json\n{message('y' * 5 * limits.MIB)}\n{message('last')}"
    order = written(bench, stream.encode(), output_format="codex")
    following = bench.output(order, final=False)
    assert following.startswith("***\nnot json\n")
    assert len(following) < 3000
    assert bench.output(order) == following + "last\n"


async def test_a_short_secret_does_not_break_a_stream(tmp_path):
    bench = Bench(tmp_path, '[secrets.PIN]\nfile = "pin"', {"pin": "1234"})
    stream = b'{"type": "result", "result": "It is 1234", "total_cost_usd": 0.1234}\n'
    order = written(bench, stream)
    Path(bench.files(order).claim).write_text("0 claude\n0 \n")
    report = await bench.perform(bench.agent("coder", step=order.step))
    assert report.result == {"summary": "It is ***", "cost_usd": 0.1234, "tokens": None}


WORDS = st.sampled_from(
    "type subtype system init result assistant user message content text tool_use tool_result name input "  # noqa: SIM905
    "is_error errors usage input_tokens total_cost_usd rate_limit_event rate_limit_info status rejected "
    "resetsAt item item.completed agent_message file_change changes turn.completed turn.failed error".split()
)
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
)
EVENTS = st.builds(lambda kind, rest: {**rest, "type": kind}, WORDS, st.dictionaries(WORDS, VALUES))


@given(st.lists(EVENTS, max_size=3))
def test_no_stream_breaks_a_preset(events):
    for preset in PRESETS.values():
        ending = preset.conclude(events, {"type": "object", "properties": {}}, 0)
        assert (ending.cost_usd or 0) >= 0
        assert (ending.tokens or 0) >= 0
        assert all(isinstance(preset.describe(event), str) for event in events)


def test_reads_the_reset_time_from_codexs_words():
    def local(*parts):
        return int(time.mktime((*parts, 0, 0, 0, -1))) * 1000

    now = local(2027, 1, 5, 8, 0)
    assert reset_time("or try again at 9:19 PM.", now) == local(2027, 1, 5, 21, 20)
    assert reset_time("Try again at Feb 2nd, 2027 12:05 AM.", now) == local(2027, 2, 2, 0, 6)
    assert reset_time("Try again later.", now) == now + UNKNOWN_RESET


def test_a_schema_survives_the_trip_through_strict_mode():
    item = {"properties": {"line": {"type": "integer", "title": "Line"}, "why": {"type": "string"}}}
    note = {"$ref": "#/$defs/Note"}
    schema = {
        "$defs": {"Note": {**item, "type": "object", "required": ["line"]}},
        "type": "object",
        "properties": {
            "notes": {"anyOf": [note, {"type": "array", "items": note}]},
            "extra": {},
            "kind": {"enum": ["a", "b"]},
            "pass": {"type": "object", "properties": {"to": {"const": "x"}}, "required": ["to"]},
        },
        "required": ["notes", "extra", "kind"],
    }
    answer = {"notes": [{"line": 1, "why": None}], "extra": '{"a": [null]}', "kind": "a", "pass": None}
    tight = strict.tighten(schema)
    jsonschema.validate(answer, tight)
    assert (tight["required"], tight["additionalProperties"]) == (list(answer), False)
    assert tight["properties"]["notes"]["anyOf"][0]["required"] == ["line", "why"]
    restored = strict.restore(answer, schema)
    assert restored == {"notes": [{"line": 1}], "extra": {"a": [None]}, "kind": "a"}
    jsonschema.validate(restored, schema)
