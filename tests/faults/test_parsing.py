"""Whatever is typed or sent gives a value or a clear refusal."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rouse.config import load_config, load_secrets
from rouse.core import limits
from rouse.core.errors import Invalid, RouseError
from rouse.core.times import format_duration, format_instant, parse_duration, parse_instant
from rouse.core.updates import check_updates
from rouse.core.values import decode, detached, encode
from rouse.web.bodies import parse_body
from rouse.web.events import EventBody
from tests.support.authoring import load

ANY_TEXT = st.text(st.characters(), max_size=5)  # with halves of surrogate pairs
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from([2**64, -(10**400)]) | st.floats() | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("ok") | ANY_TEXT, inner, max_size=3),
    max_leaves=5,
)
TIMES = st.builds(
    "{}T{}{}".format,
    st.sampled_from(["0001-01-01", "1970-01-01", "2027-02-29", "9999-12-31"]),
    st.sampled_from(["00:00", "23:59:59.9999", "23:59:60", "24:00:00"]),
    st.sampled_from(["", "Z", "+23:59", "-23:59"]),
)


@given(st.text("0123456789.dhms -+e٣\n", max_size=20))
def test_a_duration_is_refused_or_holds_only_digits_and_units(text):
    try:
        duration = parse_duration(text)
    except Invalid as error:
        assert "is not a duration" in str(error)
    else:
        assert duration >= 0
        assert set(text) <= set("0123456789.dhms ")


@given(st.integers(0, limits.DEADLINE))
def test_a_shown_duration_can_be_typed_in_again(duration):
    assert duration / 2 <= parse_duration(format_duration(duration)) <= duration


@given(st.integers(0, 250_000_000_000_000))
def test_a_shown_time_can_be_typed_in_again(instant):
    assert parse_instant(format_instant(instant)) == instant


@given(
    st.dictionaries(st.sampled_from([*EventBody.model_fields, "timestamp"]), VALUES | TIMES, max_size=2),
    TIMES,
)
def test_any_field_of_an_event_may_be_missing_null_or_odd(fields, time):
    for sent in (fields, {"type": "t"} | fields, {"type": "t", "time": time}):
        with suppress(RouseError):
            event = parse_body(json.dumps(sent).encode(), EventBody).event("ci")
            assert event.id and event.type and event.data is not None
            assert detached(event.data) == event.data
            assert event.digest()


CHANNELS = {"i": "last: integer", "n": "last: number", "a": "last: any", "l": "list: {ok?: boolean}"}


@pytest.fixture(scope="module")
def workflow():
    state = ", ".join(f"{name}: {{{declared}}}" for name, declared in CHANNELS.items())
    return load(f"state: {{{state}}}\nsteps: {{a: {{}}}}")


@given(st.dictionaries(st.sampled_from(list(CHANNELS)), VALUES, max_size=2))
def test_a_processs_updates_are_refused_or_survive_the_log(workflow, written):
    with suppress(Invalid):
        updates = check_updates(workflow, decode(json.dumps(written), "ROUSE_OUTPUT"), CHANNELS, ())
        assert decode(encode(updates), "The log") == updates
        assert {name: updates[name] for name in written if name != "l"} == {
            name: written[name] for name in written if name != "l"
        }


def test_plain_input_is_not_refused(workflow):
    """The properties above would also hold for parsers that refuse everything."""
    assert parse_duration("1h30m") == 90 * limits.MINUTE
    assert parse_body(b'{"type": "t", "data": {"n": 1}}', EventBody).event("ci").data == {"n": 1}
    assert check_updates(workflow, {"i": 1, "l": {"ok": True}}, CHANNELS, ()) == {"i": 1, "l": [{"ok": True}]}


def secrets_from(folder, saved):
    (folder / "secret").write_bytes(saved.encode())
    (folder / "rouse.toml").write_text('[github]\nwebhook_secret_file = "secret"')
    return load_secrets(load_config(folder / "rouse.toml"))


@pytest.mark.parametrize("saved", ["clé\n\n\n", "clé\r\n  \r\n", "\nclé"])
def test_blank_lines_round_a_secret_are_not_part_of_it(tmp_path, saved):
    assert secrets_from(tmp_path, saved).github_webhook == "clé"


@pytest.mark.parametrize("saved", ["clé  \n", "\xa0clé", "# GitHub\nclé\n"])
def test_a_secret_that_could_never_match_is_refused(tmp_path, saved):
    with pytest.raises(Invalid, match="Put only the secret in it"):
        secrets_from(tmp_path, saved)


def test_a_scenario_from_windows_plays_the_same(daemon):
    daemon.define("state: {who: {input: string}}\noutput: '${{ state.who }}'\nsteps: {a: {}}")
    scenario = "scenarios:\n  Zoë:\n    input: {who: René}\n    expect: {output: René}\n"
    file = daemon.folder / "workflows/flow.test.yml"
    file.write_bytes(scenario.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "Passed: 1. Failed: 0." in daemon.cli("test").stdout
    file.write_text(scenario + "    expect: {output: other}\n")
    refused = daemon.cli("test")
    assert (refused.returncode, "flow.test.yml:5" in refused.stdout + refused.stderr) == (1, True)
