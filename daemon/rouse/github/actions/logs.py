"""`github/logs`: why a commit's CI failed."""

import re

from rouse.core.jobs import Report
from rouse.core.limits import KIB
from rouse.github import fields
from rouse.github.actions.call import Arguments, Call, shorten
from rouse.github.client import Refused, clock
from rouse.github.facts import CheckRun, Result
from rouse.github.survey import survey
from rouse.github.verdict import failures

TEXT_CHARS = 40_000
_JOB_CHARS = 12_000
_JOBS = 10
_TAIL_BYTES = 512 * KIB
_NOISE = re.compile(
    r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?|\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f]", re.MULTILINE
)


class Logs(Arguments, frozen=True, kw_only=True):
    sha: str


async def collect(call: Call, given: Logs) -> Report:
    return Report(outcome="success", result={"text": await call.persist(lambda: _collect(call, given.sha))})


async def _collect(call: Call, sha: str) -> str:
    failed = failures((await survey(call.client, call.repo, sha=sha, now=clock())).facts)
    # One job's failure cancels the rest of its matrix, whose logs tell nothing.
    failed = tuple(check for check in failed if check.conclusion != "cancelled") or failed
    if not failed:
        return "No check of this commit has failed."
    shown = failed[:_JOBS]
    room = min(_JOB_CHARS, (TEXT_CHARS - 100) // len(shown))
    parts = []
    for check in shown:
        heading = f"## {check.name}: {check.conclusion}\n{check.url or ''}".strip()
        parts.append(f"{heading}\n{await _explain(call, check, room - len(heading) - 3)}".strip())
    if len(failed) > _JOBS:
        parts.append(f"[{len(failed) - _JOBS} more failed checks were left out.]")
    return "\n\n".join(parts)


async def _explain(call: Call, check: Result, room: int) -> str:
    if not isinstance(check, CheckRun):
        return ""
    if not check.job:
        run = await call.get("/check-runs/{id}", "Checks: read", id=check.id)
        said = (fields.text(run, "output", key) for key in ("title", "summary", "text"))
        return shorten("\n".join(filter(None, said)), room)
    try:
        path = "/repos/{+repo}/actions/jobs/{id}/logs"
        tail = await call.client.tail(path, "Actions: read", _TAIL_BYTES, repo=call.repo, id=check.id)
    except Refused as refusal:
        if refusal.status not in (404, 410):
            raise
        return "[GitHub has no log of this job.]"
    return telling_end(tail.decode(errors="replace"), room)


def telling_end(log: str, room: int) -> str:
    """Up to the last error: what follows it is the runner cleaning up."""
    log = _NOISE.sub("", log)
    if (error := log.rfind("##[error]")) >= 0:
        log = log[:error] + log[error:].partition("\n")[0]
    log = log.strip()
    return log if len(log) <= room else "…" + log[1 - room :]
