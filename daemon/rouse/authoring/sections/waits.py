"""`wait` and `sleep`, and the event filters that triggers share."""

from dataclasses import replace

from rouse.authoring import results
from rouse.authoring.context import Context, bounded_duration
from rouse.authoring.document import Path
from rouse.authoring.expressions.checker import Names
from rouse.authoring.expressions.conditions import compile_where
from rouse.authoring.models import ChecksSpec, EventSpec, SingleWait, WaitSpec
from rouse.authoring.results import Ending
from rouse.authoring.types import INTEGER, STRING, Type, either, list_of, show
from rouse.core.errors import EvaluationError, Invalid, did_you_mean
from rouse.core.events import GITHUB, ROUSE, ROUSE_TYPES
from rouse.core.values import Json
from rouse.core.workflow import Approval, Checks, EventFilter, Scope, Sleep, Value, Wait

_OUTCOMES = ("success", "failure", "timeout", "exhausted", "skipped", "lost", "cancelled", "any")


def wait_ending(spec: SingleWait) -> Ending:
    if spec.event:
        return Ending(results.event(spec.event.source), ("timeout",))
    if spec.checks:
        return results.CHECKS
    if spec.approval is not None:
        return results.APPROVAL
    if isinstance(spec, WaitSpec) and spec.any:
        endings = [wait_ending(entry) for entry in spec.any.values()]
        rejected = ["rejected"] if any(entry.approval is not None for entry in spec.any.values()) else []
        outcomes = dict.fromkeys((*endings[0].own, *list(spec.any)[1:], *rejected))
        return Ending(either(*(ending.result for ending in endings)), tuple(outcomes))
    return results.SLEEP


def compile_wait(context: Context, path: Path, spec: WaitSpec) -> Wait:
    if _kind(context, path, spec) != "any" or spec.any is None:
        return Wait({"": entry} if (entry := _entry(context, path, spec)) else {})
    path = (*path, "any")
    if not spec.any and not context.is_damaged(*path):
        context.refuse(path, "it has no entries. Add some, as in {done: {event: …}, late: {sleep: 1h}}.")
    taken = {*_OUTCOMES, *(wait_ending(next(iter(spec.any.values()))).own if spec.any else ())}
    if any(inner.approval is not None for inner in spec.any.values()):
        taken.add("rejected")
    entries = {}
    for index, (name, inner) in enumerate(spec.any.items()):
        context.check_name((*path, name), name, "entry")
        if index and name in taken:
            context.refuse((*path, name), f'"{name}" is already an outcome. Give the entry another name.')
        _kind(context, (*path, name), inner)
        if entry := _entry(context, (*path, name), inner):
            entries[name] = entry
    for name in [name for name, entry in entries.items() if isinstance(entry, Approval)][1:]:
        context.refuse(
            (*path, name), "an answer names only its step, so there can be one approval. Keep one."
        )
    return Wait(entries)


def _kind(context: Context, path: Path, spec: SingleWait) -> str | None:
    keys = type(spec).model_fields
    return context.one_of(path, [key for key in keys if getattr(spec, key) is not None], keys)


def _entry(context: Context, path: Path, spec: SingleWait) -> EventFilter | Approval | Sleep | Checks | None:
    if spec.event:
        return compile_filter(context, (*path, "event"), spec.event, context.names)
    if spec.checks:
        return _checks(context, (*path, "checks"), spec.checks)
    if spec.approval is not None:
        return Approval(context.text((*path, "approval"), spec.approval, context.names).value())
    if (sleep := getattr(spec, "sleep", None)) is not None:
        return compile_sleep(context, (*path, "sleep"), sleep)
    return None


def compile_sleep(context: Context, path: Path, text: str) -> Sleep:
    compiled = context.text(path, text, context.names)
    if compiled.constant:
        fixed = context.duration(path, compiled.literal(), least=0)
        context.check_within_deadline(path, fixed)
        return Sleep(lambda _: fixed)
    evaluate = compiled.value()

    def duration(scope: Scope) -> int:
        try:
            return bounded_duration(evaluate(scope))
        except Invalid as error:
            raise EvaluationError(f"sleep: {error}") from None

    return Sleep(duration)


def compile_filter(context: Context, path: Path, spec: EventSpec, names: Names) -> EventFilter:
    _check_types(context, path, spec)
    if spec.since is not None and "steps" in names.types:
        context.is_known((*path, "since"), spec.since, names.types["steps"].fields, "step")
    compiled = EventFilter(
        source=spec.source,
        types=tuple(dict.fromkeys(spec.type)),
        anyone=spec.from_ == "anyone",
        since=spec.since,
    )
    if spec.subject is not None:
        compiled = replace(compiled, subject=context.text((*path, "subject"), spec.subject, names).value())
    if context.functions:
        compiled = replace(compiled, where=context.functions.filters.get((*path, "where")))
    elif spec.where is not None:
        names = names.including(event=results.event(spec.source))
        compiled = replace(
            compiled, where=compile_where(spec.where, names, context.reporter((*path, "where")))
        )
    return compiled


def _check_types(context: Context, path: Path, spec: EventSpec) -> None:
    if not spec.source:
        context.refuse((*path, "source"), "it is empty. Name the sender, such as github.")
    if not spec.type or not all(spec.type):
        context.refuse((*path, "type"), "it is empty. Name at least one type of event.")
    if len(context.warnings) > context.MAX_PROBLEMS:
        return
    around = context.surroundings
    if around and spec.source not in (sources := [GITHUB, ROUSE, *around.sources]):
        cause = f"no source {show(spec.source)} is configured, so its events can come only through the API."
        context.warn((*path, "source"), cause + did_you_mean(spec.source, dict.fromkeys(sources)))
    known = ROUSE_TYPES if spec.source == ROUSE else around.event_types.get(spec.source) if around else None
    for name in spec.type[:100]:
        if known is not None and name not in known and f"{name.partition('.')[0]}.*" not in known:
            context.warn((*path, "type"), f"{spec.source} sends no {show(name)}.{did_you_mean(name, known)}")


def _checks(context: Context, path: Path, spec: ChecksSpec) -> Checks:
    if not context.is_damaged(*path):
        if spec.sha is None and spec.pull_request is None:
            context.refuse(path, 'it names no commit. Give "sha", "pull_request" or both.')
        if spec.repo is None and not context.has_workspace:
            context.refuse(path, '"repo" is missing. Add it, or give the workflow a workspace.')

    def text(key: str, value: Json) -> Value[Json] | None:
        return None if value is None else context.text((*path, key), value, context.names).value()

    def typed(key: str, value: Json, wanted: Type) -> Value[Json] | None:
        return None if value is None else context.typed((*path, key), value, context.names, wanted).value()

    return Checks(
        repo=text("repo", spec.repo),
        sha=text("sha", spec.sha),
        pull_request=typed("pull_request", spec.pull_request, INTEGER),
        require=typed("require", spec.require, list_of(STRING)),
        ignore=typed("ignore", spec.ignore, list_of(STRING)),
        settle=context.duration((*path, "settle"), spec.settle, least=0),
    )
