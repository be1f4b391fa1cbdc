"""Turns a scenario's results into the news that the engine would get, filling in what they leave out."""

import hashlib
from collections.abc import Mapping

from rouse.core import stimuli
from rouse.core.events import GITHUB, Event
from rouse.core.jobs import Report
from rouse.core.run import Run
from rouse.core.subscriptions import ForApproval, ForChecks, ForEvent
from rouse.core.values import Json
from rouse.core.workflow import Step, Uses
from rouse.rehearsal.scenario import Result, ending_of

_PLAIN: Mapping[str, Json] = {"summary": "", "tokens": 0, "by": "tester", "comment": None, "number": 1}
_ENDINGS: Mapping[str, Json] = {"success": "succeeded", "failure": "failed", "cancelled": "cancelled"}


def default_result(run: Run, step: Step, result: Result) -> dict[str, Json]:
    """The result of an attempt for which a scenario gives no field."""
    ending, state = ending_of(step, result.entry), run.step(step.name)
    assert ending
    failed = result.outcome != "success"
    if failed and isinstance(step.action, Uses):
        return dict.fromkeys(ending.result.fields)
    values = {
        **_PLAIN,
        "cost_usd": result.cost_usd or 0.0,
        "exit_code": int(failed),
        "sha": hashlib.blake2b(f"{step.name} {state.visit}".encode(), digest_size=20).hexdigest(),
        "url": f"https://example.com/{step.name}/{state.visit}",
    }
    if isinstance(wanted := (state.subscriptions or {}).get(result.entry), ForChecks):
        red = [{"name": "test", "conclusion": "failure", "url": values["url"]}]
        values |= {
            "sha": wanted.sha or values["sha"],
            "pull_request": wanted.pull_request,
            "total": 1,
            "failed": red if result.outcome == "failure" else [],
            "reason": f"CI ended as {result.outcome}.",
        }
    return {name: values.get(name, f"the {name} of {step.name}") for name in ending.result.fields}


def event_of(fields: Mapping[str, Json], name: str, now: int, wanted: ForEvent | None = None) -> Event:
    """What `fields` leave out is what the wait listens for. GitHub's senders are trusted by default."""
    if wanted:
        fields = {"source": wanted.source, "type": wanted.types[0], **fields}
    subjects = fields.get("subject") or ([wanted.subject] if wanted and wanted.subject else [])
    data = fields.get("data", {})
    if fields["source"] == GITHUB and isinstance(data, dict):
        data = {"trusted": True} | data
    return Event(
        id=fields.get("id", name),
        source=fields["source"],
        type=fields["type"],
        subjects=tuple(subjects),
        time=fields.get("time"),
        data=data,
        recorded_at=fields.get("recorded_at", now),
    )


def report_of(run: Run, step: Step, result: Result, now: int) -> Report:
    values = default_result(run, step, result) | dict(result.result)
    return Report(
        outcome=result.outcome,
        result=values if any(value is not None for value in values.values()) else None,
        updates=result.updates,
        error=result.error,
        cost_usd=result.cost_usd,
        resumable=result.resumable,
        not_before=None if result.usage_limit is None else now + result.usage_limit,
    )


def child_news(step: Step, index: int, child: str, result: Result) -> stimuli.ChildFinished:
    return stimuli.ChildFinished(
        step=step.name,
        index=index,
        child=child,
        status=_ENDINGS[result.outcome],
        output=result.output,
        error=result.error,
        cost_usd=result.cost_usd,
    )


def wait_news(run: Run, step: Step, result: Result, now: int) -> stimuli.Stimulus | None:
    """None where only the passing of time gives this result."""
    state = run.steps[step.name]
    wanted = (state.subscriptions or {})[result.entry]
    values = default_result(run, step, result) | dict(result.result)
    if isinstance(wanted, ForChecks):
        return stimuli.Judged(
            step=step.name,
            visit=state.visit,
            attempt=state.attempt,
            entry=result.entry,
            outcome=result.outcome,
            result=values,
            error=result.error or (None if result.outcome == "success" else values["reason"]),
        )
    if result.outcome == "timeout":
        return None
    if isinstance(wanted, ForEvent):
        event = event_of(result.event, f"{step.name}-{state.visit}", now, wanted)
        return stimuli.Heard(event, step.name)
    if isinstance(wanted, ForApproval):
        return stimuli.Answered(
            step=step.name,
            visit=state.visit,
            approved=result.outcome == "success",
            by=values["by"],
            comment=values["comment"],
            updates=result.updates,
        )
    return None
