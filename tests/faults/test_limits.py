"""Each limit just under and just over, through the API of a daemon whose memory and CPU time are capped."""

import json

import pytest

from rouse.core import limits
from tests.faults.capped import start_capped, troubles
from tests.support.daemon import Daemon, eventually


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("limits"))
    daemon.configure(tables='[agents.echo]\ncommand = ["wc", "-c"]')
    daemon.define(
        "state: {left: {input: integer}}\n"
        "steps: {down: {if: state.left > 0, workflow: deep, with: {left: '${{ state.left - 1 }}'}}}",
        "deep",
    )
    daemon.define(
        "state: {text: {input: string}}\noutput: '${{ state.text ~ state.text }}'\nsteps: {a: {}}", "double"
    )
    yield start_capped(daemon)
    daemon.close()
    assert troubles(daemon) == []


def post(api, plan, **given):
    plan = f"name: plan\n{plan}" if isinstance(plan, str) else {"name": "plan"} | plan
    return api.call("POST", "/api/runs", {"plan": plan, "input": given})


def outcome(api, plan, **given):
    """The run's status, or else the error that refused or failed it."""
    status, answer = post(api, plan, **given)
    if status != 201:
        return f"{status} {answer['error']['message']}"

    def ended():
        [row] = api.get(f"/api/runs?search={answer['id']}")["runs"]
        return row["status"] != "running" and row

    row = eventually(ended)
    return eventually(lambda: api.show(row["id"])["error"]) if row["status"] == "failed" else row["status"]


def test_bodies(api):
    def padded(size):
        return b'{"source": "ci", "type": "t"}'.ljust(size)

    assert api.deliver("ping", padded(limits.WEBHOOK_BODY)) == 202
    assert api.deliver("ping", padded(limits.WEBHOOK_BODY + 1)) == 413
    assert api.call("POST", "/api/events", padded(limits.BODY))[0] == 202
    assert api.call("POST", "/api/events", padded(limits.BODY + 1))[0] == 413


def test_an_events_data(api):
    assert [api.emit("t", data="x" * (limits.EVENT_DATA - 2 + over)) for over in (0, 1)] == [202, 413]


def test_steps(api):
    def chain(count):
        return {"steps": {f"s{n}": {"needs": [f"s{n - 1}"] if n else []} for n in range(count)}}

    assert outcome(api, chain(limits.STEPS)) == "succeeded"
    assert outcome(api, chain(limits.STEPS + 1)).startswith("422")


def test_the_deadline(api):
    assert outcome(api, "timeout: 90d\nsteps: {a: {}}") == "succeeded"
    assert "out of range" in outcome(api, "timeout: 90d1ms\nsteps: {a: {}}")


def test_child_depth(api):
    plan = "steps: {a: {workflow: deep, with: {left: %d}}}"
    assert outcome(api, plan % (limits.CHILD_DEPTH - 1)) == "succeeded"
    assert "nest 8 deep" in outcome(api, plan % limits.CHILD_DEPTH)


def text_of(size):
    """An expression for so many characters, out of an input `half` of HALF."""
    whole, rest = divmod(size, len(HALF))
    return "${{ state.half }}" * whole + f"${{{{ state.half[:{rest}] }}}}"


HALF = "x" * (limits.MIB // 2)


def test_updates(api):
    def plan(size):
        state = {"half": {"input": "string"}, "a": {"last": "string"}}
        return {"state": state, "steps": {"a": {"set": {"a": text_of(size - len('{"a":""}'))}}}}

    assert outcome(api, plan(limits.UPDATES), half=HALF) == "succeeded"
    assert "limit of 1 MiB" in outcome(api, plan(limits.UPDATES + 1), half=HALF)


def test_state(api):
    def plan(size):
        rest = size - 31 * (len(HALF) + 2) - 2
        values = {f"c{n}": text_of(len(HALF) if n else rest) for n in range(31)}
        state = {"half": {"input": "string"}} | {name: {"last": "string"} for name in values}
        return {"state": state, "steps": {name: {"set": {name: text}} for name, text in values.items()}}

    assert outcome(api, plan(limits.STATE), half=HALF) == "succeeded"
    assert "limit of 16 MiB" in outcome(api, plan(limits.STATE + 1), half=HALF)


def test_what_an_attempt_is_given(api):
    def plan(step):
        return {"state": {"half": {"input": "string"}}, "steps": {"a": step}}

    def waiting(size):
        entries = {
            "ask": {"approval": text_of(size // 2)},
            "hear": {"event": {"source": "ci", "type": "t", "subject": text_of(size // 2)}},
        }
        return plan({"wait": {"any": entries}, "timeout": "1h"})

    assert "limit of 4 MiB" in outcome(api, waiting(limits.ORDER), half=HALF)
    step = {"agent": "echo", "prompt": text_of(3_900_000), "env": {"A": text_of(limits.ORDER - 3_900_000)}}
    assert "limit of 4 MiB" in outcome(api, plan(step), half=HALF)
    assert outcome(api, plan(step | {"env": {}}), half=HALF) == "succeeded"


def test_kept_output(api):
    plan = "steps: {a: {run: head -c %d /dev/zero}}"
    assert outcome(api, plan % limits.OUTPUT) == "succeeded"
    assert "more than 64 MiB" in outcome(api, plan % (limits.OUTPUT + 1))


def test_the_outputs_of_a_for_each(api):
    def plan(items):
        step = {
            "workflow": "double",
            "for_each": list(range(items)),
            "with": {"text": "${{ state.half[1:] }}"},
        }
        return {"state": {"half": {"input": "string"}}, "steps": {"a": step | {"retry": {"attempts": 2}}}}

    assert outcome(api, plan(16), half=HALF) == "succeeded"
    assert "outputs are over the limit of 16 MiB" in outcome(api, plan(17), half=HALF)


def test_the_items_of_a_for_each(api):
    def plan(items):
        step = {"workflow": "double", "for_each": [0] * items, "with": {"text": ""}}
        return {"max_parallel": 1, "steps": {"a": step}}

    status, run = post(api, plan(limits.FOR_EACH_ITEMS))
    assert (status, api.call("POST", f"/api/runs/{run['id']}/cancel")[1]["status"]) == (201, "cancelled")
    assert "over the limit of 10,000" in outcome(api, plan(limits.FOR_EACH_ITEMS + 1))


@pytest.mark.parametrize("sleep", ["-5s", "90d1ms", "999999999999d", "1e9s", "nan", "", "5"])
def test_a_computed_sleep_that_makes_no_sense_fails_its_step(api, sleep):
    plan = "state: {t: {input: string}}\nsteps: {nap: {sleep: '${{ state.t }}'}}"
    assert outcome(api, plan, t=sleep).startswith("Step nap failed: sleep: ")


def test_nesting(api):
    def event(depth):
        return b'{"source": "ci", "type": "t", "data": %b}' % (b"[" * depth + b"]" * depth)

    assert [
        api.call("POST", "/api/events", event(n))[0] for n in (limits.NESTING, limits.NESTING + 1, 400_000)
    ] == [202, 400, 400]
    assert api.deliver("ping", b'{"issue":' * 400_000 + b"1" + b"}" * 400_000) == 400
    growing = "state: {v: {last: any}}\nsteps: {a: {set: {v: ['${{ state.v }}']}, next: a, max_visits: 1000}}"
    assert "levels deep" in outcome(api, growing)


def aliases():
    levels = "".join(f"  a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
    return f"steps: {{a: {{}}}}\noutput:\n  a0: &a0 [x]\n{levels}"


def output(text, state=""):
    return f"state: {{{state}}}\nsteps: {{a: {{}}}}\noutput: {json.dumps(text)}"


MANY = f"items: {{last: [integer], initial: {list(range(10_000))}}}"
HOSTILE = {
    "aliases": aliases(),
    "an alias in itself": "steps: &a {a: {set: *a}}",
    "flow nesting": "steps: " + "[" * 300_000,
    "block nesting": "steps:\n" + "- " * 300_000,
    "a deep type": "steps: {a: {}}\nstate: {a: {last: " + "[" * 5000 + "string" + "]" * 5000 + "}}",
    "brackets": output("${{ " + "(" * 100_000 + "1" + ")" * 100_000 + " }}"),
    "operators": output("${{ 1" + "+1" * 100_000 + " }}"),
    "blocks": output("{% if true %}" * 20_000 + "{% endif %}" * 20_000),
    "a power": output("${{ 9 ** 9 ** 9 }}"),
    "a repeat": output("${{ 'x' * 9999999999 }}"),
    "digits": output("${{ " + "9" * 500_000 + " }}"),
    "loops": output("{% for a in state.items %}" * 4 + "x" + "{% endfor %}" * 4, MANY),
    "doubling": "state: {t: {reduce: current ~ current, type: string, initial: x}}\nsteps: {a: {set: {t: x}, next: a, max_visits: 99}}",
    "work for each item": f"state: {{{MANY}}}\nsteps: {{a: {{workflow: double, for_each: '${{{{ state.items }}}}', with: {{text: '{{% for a in state.items %}}{{% endfor %}}'}}}}}}",
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_plan_that_would_run_long_or_grow_huge_is_stopped(api, name):
    said = outcome(api, HOSTILE[name])
    assert said.startswith(("422 ", "Step a", "output: "))
    assert "Error" not in said
    assert len(said) < 1000
