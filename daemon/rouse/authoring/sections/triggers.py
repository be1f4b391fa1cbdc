"""`on`: what starts runs."""

from datetime import datetime

from rouse.authoring import results
from rouse.authoring.context import Context
from rouse.authoring.document import Path
from rouse.authoring.expressions.checker import Names
from rouse.authoring.models import TriggerSpec
from rouse.authoring.sections.channels import compile_input
from rouse.authoring.sections.waits import compile_filter
from rouse.authoring.types import show
from rouse.core.errors import did_you_mean
from rouse.core.workflow import Cron, EventFilter, Trigger

_NO_RUN = Names(
    {}, dict.fromkeys(("state", "steps", "run"), "a trigger comes before any run, so it can't read one.")
)


def compile_trigger(context: Context, path: Path, spec: TriggerSpec) -> Trigger:
    context.one_of(
        path, [key for key in ("event", "cron") if getattr(spec, key) is not None], ("event", "cron")
    )
    context.only_with(path, spec, "timezone", spec.cron is not None, '"cron"')
    on: EventFilter | Cron = Cron(expression=" ".join((spec.cron or "").split()), timezone=spec.timezone)
    names = _NO_RUN
    if spec.event:
        context.only_with((*path, "event"), spec.event, "since", False, "a wait")
        on = compile_filter(context, (*path, "event"), spec.event, names)
        names = names.including(event=results.event(spec.event.source))
    elif spec.cron is not None:
        _check_cron(context, path, spec.cron, spec.timezone)
    return Trigger(
        on=on,
        input=compile_input(context, (*path, "input"), spec.input, names).value(),
        key=None if spec.key is None else context.text((*path, "key"), spec.key, names).value(),
        overlap=spec.overlap or ("queue" if spec.event else "skip"),
    )


def _check_cron(context: Context, path: Path, expression: str, timezone: str) -> None:
    import zoneinfo

    from cronsim import CronSim, CronSimError

    try:
        zoneinfo.ZoneInfo(timezone)
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
        hint = did_you_mean(timezone, sorted(zoneinfo.available_timezones()))
        context.refuse((*path, "timezone"), f"there is no time zone {show(timezone)}.{hint}")
    try:
        next(CronSim(expression, datetime(2000, 1, 1)))
    except (CronSimError, ValueError, StopIteration) as error:
        cause = str(error)[:80].lower() or "it never fires"
        remedy = 'Give minute, hour, day, month and weekday, as in "0 9 * * MON-FRI".'
        context.refuse((*path, "cron"), f"{show(expression)} is no schedule: {cause}. {remedy}")
