"""Compares a run with what a scenario expects of it."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rouse.authoring.document import Path
from rouse.core import records
from rouse.core.jobs import ActionJob, AgentJob, CommandJob, Secret
from rouse.core.records import Record
from rouse.core.subscriptions import ForApproval
from rouse.core.times import parse_duration
from rouse.core.values import Json, detached
from rouse.core.view import run_view
from rouse.engine.loader import Held
from rouse.rehearsal.scenario import Expectation

_SHOWN_CHARS = 2_000


class Trace(NamedTuple):
    """What a run did, in the terms that scenarios use."""

    path: list[str]
    prompts: dict[str, dict[int, str]]  # by step and visit; an approval's text counts as one
    arguments: dict[str, Json]  # of each step's latest attempt


def trace_of(log: Sequence[Record]) -> Trace:
    trace, visits = Trace([], {}, {}), {}
    for record in log:
        match record:
            case records.VisitStarted(step=step):
                trace.path.append(step)
                visits[step] = record.visit
            case records.VisitEnded(outcome="skipped" | "exhausted"):
                trace.path.pop()  # such a visit ends in the record after its first
            case records.Queued(step=step, job=AgentJob(prompt=text)):
                trace.prompts.setdefault(step, {})[visits[step]] = text
            case records.Subscribed(step=step):
                for each in record.subscriptions.values():
                    if isinstance(each, ForApproval):
                        trace.prompts.setdefault(step, {})[visits[step]] = each.text
            case records.Queued(step=step, job=ActionJob(arguments=arguments)):
                trace.arguments[step] = arguments
            case records.Queued(step=step, job=CommandJob(argv=argv, env=env)):
                trace.arguments[step] = {"argv": argv} | {name: _joined(parts) for name, parts in env.items()}
            case records.Delegated(step=step, inputs=list(inputs)):
                trace.arguments[step] = [each.get(GIVEN_INPUT, each) for each in inputs]
    return trace


GIVEN_INPUT = "given input"
"""The one channel of a given child's stand-in. No real channel has a space in its name."""


def _joined(parts: Sequence[str | Secret]) -> str:
    return "".join(part if isinstance(part, str) else f"secrets.{part.secret}" for part in parts)


def _shown(value: Json) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return (
        text if len(text) <= _SHOWN_CHARS else f"{text[: _SHOWN_CHARS // 2]} … {text[-_SHOWN_CHARS // 2 :]}"
    )


def _beside(expected: str, actual: str, what: str = "it differs.") -> str:
    return f"{what}\n  expected: {expected}\n  actual:   {actual}"


def _is_equal(expected: Json, actual: Json) -> bool:
    """To Python, true is 1."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(_is_equal(expected[k], actual[k]) for k in expected)
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_is_equal, expected, actual, strict=True))
    return bool(expected == actual) and isinstance(expected, bool) == isinstance(actual, bool)


def _differences(path: Path, expected: Json, actual: Json) -> Iterator[tuple[Path, str]]:
    if not _is_equal(expected, actual):
        yield path, _beside(_shown(expected), _shown(actual))


def _arguments(path: Path, expected: Json, actual: Json) -> Iterator[tuple[Path, str]]:
    """Only the arguments that are named. A list is that of a step's child runs."""
    if isinstance(expected, dict) and isinstance(actual, list) and len(actual) == 1:
        actual = actual[0]
    if isinstance(expected, dict) and isinstance(actual, dict):
        for name, value in expected.items():
            if name in actual:
                yield from _differences((*path, name), value, actual[name])
            else:
                yield (*path, name), _beside(_shown(value), _shown(actual), "there is no such argument.")
    else:
        yield from _differences(path, expected, actual)


def mismatches(
    expect: Expectation, held: Held, log: Sequence[Record], now: int
) -> Iterator[tuple[Path, str]]:
    values, at = expect.values, expect.path
    view, trace = detached(run_view(held.workflow, held.run, now)), trace_of(log)
    if values.get("status", view["status"]) != view["status"]:
        why = "" if view["status"] == "succeeded" else f" ({view['error'] or view['activity']})"
        yield (*at, "status"), _beside(values["status"], view["status"] + why)
    if (path := values.get("path", trace.path)) != trace.path:
        pairs = enumerate(zip([*path, None], [*trace.path, None], strict=False))
        first = next(place for place, (one, other) in pairs if one != other)
        start = max(first - 20, 0)
        shown = (" ".join(["…"] * bool(start) + each[start : first + 20]) for each in (path, trace.path))
        yield (*at, "path"), _beside(next(shown), next(shown), f"it differs from step {first + 1} on.")
    for name, value in values.get("state", {}).items():
        yield from _differences((*at, "state", name), value, view["state"][name])
    for name, fields in values["steps"].items():
        yield from _differences(
            (*at, "steps", name), fields, {key: view["steps"][name][key] for key in fields}
        )
    for name, arguments in values.get("with", {}).items():
        yield from _arguments((*at, "with", name), arguments, detached(trace.arguments.get(name)))
    if "output" in values:
        yield from _differences((*at, "output"), values["output"], view["output"])
    if "error" in values and values["error"] not in (view["error"] or ""):
        yield (*at, "error"), _beside(_shown(values["error"]), _shown(view["error"]), "the error lacks this.")
    if "cost_usd" in values:
        yield from _differences((*at, "cost_usd"), round(values["cost_usd"], 6), round(view["cost_usd"], 6))
    elapsed = (held.run.ended.at if held.run.ended else now) - held.run.started_at
    if values.get("elapsed", elapsed) != elapsed:
        yield (*at, "elapsed"), _beside(exact_duration(values["elapsed"]), exact_duration(elapsed))
    for check in expect.prompts:
        prompts = trace.prompts.get(check.step, {})
        if (prompt := prompts.get(check.visit or max(prompts, default=0))) is None:
            yield (
                check.path,
                f"{check.step} had no prompt" + (f" on visit {check.visit}." if check.visit else "."),
            )
            continue
        for text in check.has:
            if text not in prompt:
                yield check.path, _beside(_shown(text), _shown(prompt), "the prompt lacks this.")
        for text in check.lacks:
            if text in prompt:
                yield check.path, _beside(f"no {_shown(text)}", _shown(prompt), "the prompt has this.")


def exact_duration(duration: int) -> str:
    parts = []
    for unit in ("d", "h", "m", "s", "ms"):
        count, duration = divmod(duration, parse_duration(f"1{unit}"))
        parts.append(f"{count}{unit}" if count else "")
    return "".join(parts) or "0s"
