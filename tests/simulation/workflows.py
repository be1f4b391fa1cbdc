"""Random workflows, as files. Every expression in them has a twin in Python, for the oracle."""

import json
from functools import lru_cache
from random import Random
from typing import NamedTuple

import yaml

from rouse.core.errors import Invalid
from rouse.core.workflow import Definition
from rouse.engine.catalog import Catalog, compile_entry

NAMES = ("top", "middle", "leaf")  # each may have those after it as children
TYPES = ("a", "b", "c")
SHAS = ("a" * 40, "b" * 40)
OUTSIDERS_TEXT = "$(touch pwned) `id` ${{ 7 * 7 }} OUTSIDER"
SPANS = {"1s": 1000, "1m": 60_000, "10m": 600_000, "15m": 900_000, "1h": 3_600_000, "2d": 172_800_000}
SPANS |= {"7d": 604_800_000, "40d": 3_456_000_000, "90d": 7_776_000_000}

STATE = {
    "n": {"input": "integer"},
    "items": {"input": ["integer"], "default": [0, 1]},
    "flag": {"last": "boolean", "initial": False},
    "said": {"last": "string", "initial": ""},
    "notes": {"list": "string"},
    "total": {"reduce": "(current * 2 + update) % 1000", "type": "integer", "initial": 0},
}
CONDITIONS = {
    "state.flag": lambda state: state["flag"],
    "not state.flag": lambda state: not state["flag"],
    "state.n > 0": lambda state: state["n"] > 0,
    "state.total % 2 == 0": lambda state: state["total"] % 2 == 0,
    "state.notes | length < 2": lambda state: len(state["notes"]) < 2,
}
WHERES = {
    "event.data.n == state.n": lambda data, state: data["n"] == state["n"],
    "event.data.n > 0": lambda data, state: data["n"] > 0,
    "event.data.n != state.total % 3": lambda data, state: data["n"] != state["total"] % 3,
}
SETS = {
    "total": ("${{ state.n + 1 }}", lambda state, result: state["n"] + 1),
    "flag": ("${{ not state.flag }}", lambda state, result: not state["flag"]),
    "notes": ("total ${{ state.total }}", lambda state, result: [f"total {state['total']}"]),
    "said": ("${{ result.data.text }}", lambda state, result: result["data"]["text"]),
}
ASKS_FOR_TEXT = "Answer this: ${{ state.said }}"

_ACTIONS = {"agent": 4, "run": 4, "uses": 1, "event": 6, "any": 3, "approval": 2, "sleep": 1, "checks": 2}
_ACTIONS |= {"team": 1, "workflow": 3, "none": 1}


class Plan(NamedTuple):
    """A workflow as it was written, and its graph."""

    spec: dict
    below: dict
    entry: object


class Scene(NamedTuple):
    catalogs: tuple  # before and after an edit
    plans: dict  # by digest


@lru_cache(maxsize=16)
def scene(number):
    rng = Random(number)
    plans = [_plan(rng, name) for name in (*NAMES, rng.choice(NAMES))]
    catalogs = Catalog(), Catalog()
    catalogs[0].entries = {plan.spec["name"]: plan.entry for plan in plans[:-1]}
    catalogs[1].entries = {plan.spec["name"]: plan.entry for plan in plans}
    return Scene(catalogs, {plan.entry.digest: plan for plan in plans})


def _plan(rng, name):
    for _ in range(50):
        spec, below = _workflow(rng, name)
        kind = "yaml" if rng.random() < 0.3 else "json"
        text = (
            json.dumps(spec) if kind == "json" else yaml.dump(spec, Dumper=yaml.CSafeDumper, sort_keys=False)
        )
        try:
            return Plan(spec, below, compile_entry(Definition(kind, text, f"{name}.{kind}", False), None))
        except Invalid as error:
            if "reached" not in str(error):
                raise
    raise AssertionError("no workflow could be made whose steps are all reached")


def _workflow(rng, name):
    names = [f"s{index}" for index in range(rng.randint(1, 3) if name == "leaf" else rng.randint(2, 7))]
    steps = {step: {} for step in names}
    below = {step: set() for step in names}
    for index, step in reversed(list(enumerate(names))):
        if index and rng.random() < 0.65:
            steps[step]["needs"] = rng.sample(names[:index], min(index, rng.choice((1, 1, 2))))
            for need in steps[step]["needs"]:
                below[need] |= {step, *below[step]}
    spec = {"name": name, "state": STATE, "steps": steps, "timeout": rng.choice(("1h", "7d", "7d", "90d"))}
    for key, chance, value in (
        ("workspace", 0.3, {"repo": "acme/app"}),
        ("max_parallel", 0.3, rng.randint(1, 2)),
        ("budget_usd", 0.1, 1),
        ("output", 0.5, "${{ state.total }}"),
        ("on", 0.35, [_trigger(rng, name) for _ in range(rng.randint(1, 2))]),
    ):
        if rng.random() < chance:
            spec[key] = value
    for step in names:
        targets = [each for each in names if each not in below[step]] * 2 + ["continue", "end", "fail"]
        _fill(rng, spec, step, targets)
    routed = {to for step in steps.values() for to in _targets(step)}
    spec["start"] = [
        step
        for step in names
        if "needs" not in steps[step] and (step == "s0" or step not in routed or rng.random() < 0.5)
    ]
    for step in names:
        if step not in spec["start"] and "needs" not in steps[step] and not below[step]:
            steps[step].setdefault("next", rng.choice(("end", "fail", "s0")))
    return spec, below


def _targets(step):
    routes = step.get("next", [])
    return [
        *step.get("catch", {}).values(),
        *([routes] if isinstance(routes, str) else [r["to"] for r in routes]),
    ]


def _trigger(rng, name):
    overlap = {"overlap": rng.choice(("queue", "skip"))}
    match rng.randrange(5):
        case 0:
            return {"cron": "0 3 * * *", "input": {"n": 0}} | overlap
        case 1:
            other = rng.choice([each for each in NAMES if each != name])
            event = {"source": "rouse", "type": rng.choice(("run.succeeded", "run.failed")), "subject": other}
            return {"event": event, "input": {"n": 1}} | overlap
    event = {"source": "ci", "type": rng.choice(TYPES), "where": "event.data.n > 0"}
    return {"event": event, "input": {"n": "${{ event.data.n }}"}} | overlap


def _fill(rng, spec, name, targets):
    step, children = spec["steps"][name], NAMES[NAMES.index(spec["name"]) + 1 :]
    [kind] = rng.choices(list(_ACTIONS), list(_ACTIONS.values()))
    if (kind == "workflow" and not children) or (
        kind == "team" and any("team" in s for s in spec["steps"].values())
    ):
        kind = "run"
    outcomes, settable = ["failure", "timeout", "exhausted", "any"], ["total", "flag", "notes"]
    match kind:
        case "agent" | "run":
            step |= (
                _agent(rng)
                if kind == "agent"
                else {"run": 'echo "$SAID"', "env": {"SAID": "${{ state.said }}"}}
            )
            step |= _process(rng)
            outcomes.append("lost")
        case "uses" if "workspace" in spec and rng.random() < 0.5:
            step |= {"uses": "github/pull-request", "with": {"title": "A change"}}
        case "uses":
            step |= {"uses": "github/label", "with": {"repo": "acme/app", "number": 1, "add": "seen"}}
        case "sleep":
            step["sleep"] = rng.choice(("1s", "10m", "40d"))
        case "team":
            members = {me: _agent(rng) | _process(rng) | {"pass_to": [you]} for me, you in ("xy", "yx")}
            step["team"] = {"entry": "x", "agents": members, "max_turns": rng.randint(1, 4)}
            if rng.random() < 0.4:
                step["team"]["next"] = [{"if": "state.flag", "to": rng.choice(("end", "fail"))}, {"to": "y"}]
        case "workflow":
            step |= {"workflow": rng.choice(children), "with": {"n": "${{ state.n }}"}}
            if rng.random() < 0.5:
                step |= {"for_each": "${{ state.items }}", "with": {"n": "${{ item }}"}}
        case "any":
            kinds = rng.sample(("event", "event", "approval", "sleep", "checks"), rng.randint(2, 3))
            step["wait"] = {"any": {f"e{n}": _wait(rng, spec, name, each) for n, each in enumerate(kinds)}}
            outcomes.append("e1")
        case "event" | "approval" | "checks":
            step["wait"] = _wait(rng, spec, name, kind)
            if kind == "approval":
                outcomes.append("rejected")
                step |= {"writes": ["total"]} if rng.random() < 0.4 else {}
            elif kind == "event" and step["wait"]["event"]["source"] == "ci":
                settable += ["said"] * 3
    if "wait" in step or (kind not in ("sleep", "none") and rng.random() < 0.4):
        step["timeout"] = rng.choice(("1m", "1h", "1h", "2d", "40d"))
    if kind not in ("sleep", "none") and rng.random() < 0.3:
        step["retry"] = {"attempts": rng.randint(2, 3)} | ({"delay": "1m"} if rng.random() < 0.5 else {})
    if kind in ("sleep", "none"):
        outcomes = ["exhausted"]
    elif kind in ("team", "workflow") and "timeout" not in step:
        outcomes.remove("timeout")
    if rng.random() < 0.15:
        step["if"] = rng.choice(list(CONDITIONS))
    if rng.random() < 0.4:
        step["set"] = {channel: SETS[channel][0] for channel in rng.sample(settable, 2)}
    if rng.random() < 0.35:
        conditions = rng.sample(list(CONDITIONS), rng.randint(1, 2))
        step["next"] = [{"if": condition, "to": rng.choice(targets)} for condition in conditions]
    elif rng.random() < 0.15:
        step["next"] = rng.choice(targets)
    if rng.random() < 0.5:
        step["catch"] = {rng.choice(outcomes): rng.choice(targets) for _ in range(2)}
    step["max_visits"] = rng.choice((1, 2, 3, 3, 5))


def _agent(rng):
    return {"agent": "coder", "prompt": ASKS_FOR_TEXT if rng.random() < 0.3 else "Work on ${{ state.n }}."}


def _process(rng):
    writes = {"writes": rng.sample(("total", "flag", "notes"), 2)} if rng.random() < 0.6 else {}
    return writes | ({"readonly": True} if rng.random() < 0.4 else {})


def _wait(rng, spec, name, kind):
    match kind:
        case "approval":
            return {"approval": "Go on with ${{ state.total }}?"}
        case "sleep":
            return {"sleep": rng.choice(("1m", "1h"))}
        case "checks":
            return {"checks": {"repo": "acme/app", "sha": rng.choice(SHAS), "settle": "1m"}}
    if rng.random() < 0.15:
        types = rng.sample(("run.succeeded", "run.failed", "step.succeeded"), 2)
        event = {"source": "rouse", "type": types, "subject": rng.choice(NAMES)}
    else:
        event = {"source": "ci", "type": rng.sample(TYPES, rng.randint(1, 2))}
        if rng.random() < 0.4:
            event["subject"] = rng.choice(("job0", "job${{ state.n }}"))
        if rng.random() < 0.4:
            event["where"] = rng.choice(list(WHERES))
    if (needs := spec["steps"][name].get("needs")) and rng.random() < 0.5:
        event["since"] = rng.choice(needs)
    return {"event": event}
