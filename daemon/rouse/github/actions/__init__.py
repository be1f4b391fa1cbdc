"""The built-in `github/*` actions. Each looks at what is there first, so it is safe to repeat."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from rouse.core.errors import Invalid, did_you_mean
from rouse.core.jobs import ActionJob, Order, Report
from rouse.github import fields
from rouse.github.actions import issues, logs, merge, pull_request
from rouse.github.actions.call import Arguments, Call, Launcher
from rouse.github.checkout import Checkouts, github_repo
from rouse.github.client import Client

ACTIONS: dict[str, tuple[type[Arguments], Callable[[Call, Any], Awaitable[Report]]]] = {
    "github/issue": (issues.Read, issues.read),
    "github/pull-request": (pull_request.Propose, pull_request.propose),
    "github/logs": (logs.Logs, logs.collect),
    "github/comment": (issues.Comment, issues.comment),
    "github/label": (issues.Label, issues.label),
    "github/merge": (merge.Merge, merge.merge),
}
_WORK_WITHOUT_TOKEN = ("github/issue",)


async def act(
    job: ActionJob,
    order: Order,
    stop: asyncio.Event,
    client: Client,
    checkouts: Checkouts,
    processes: Launcher,
) -> Report:
    if job.name not in ACTIONS:
        raise Invalid(f'There is no action "{job.name}".{did_you_mean(job.name, ACTIONS)}')
    shape, action = ACTIONS[job.name]
    try:
        arguments = msgspec.convert(job.arguments, shape, strict=False)
    except msgspec.ValidationError as error:
        names = ", ".join(shape.__struct_fields__)
        raise Invalid(f"{job.name}: {error}. Correct the step's `with`, which takes: {names}.") from None
    repo = arguments.repo or (order.workspace and github_repo(checkouts.config, order.workspace.repo))
    if not repo:
        raise Invalid(
            f"{job.name} needs a repository on GitHub. Give repo as owner/name, in `with` or the workspace."
        )
    if not client.has_token and job.name not in _WORK_WITHOUT_TOKEN:
        raise Invalid(f"{job.name} needs a token. Set github.token_file in the config.")
    return await action(Call(fields.check_repo(repo), order, stop, client, checkouts, processes), arguments)
