"""Checks of both directions to GitHub: the token, and the webhook."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack

from rouse.cli.checkup.finding import Finding, Setup, ok, problem, warning
from rouse.cli.text import relative
from rouse.config import Config, load_secrets
from rouse.core.errors import RouseError
from rouse.core.events import GITHUB, Event
from rouse.core.times import format_instant
from rouse.core.values import Json
from rouse.github import fields
from rouse.github.client import Client, Refused
from rouse.store import events as stored_events
from rouse.store.database import StoreError, UnusableDatabase, open_reader

_MOST_REPOS = 3
_NO_COMMIT = "0" * 40

# GitHub has no call that lists a token's permissions, so each is tried, and 403 is the answer.
# A write names number 0 or no branch, so it can change nothing.
# Where Rouse can do without a permission, the last column says what is lost.
_PROBES: tuple[tuple[str, str, str, Json, str | None], ...] = (
    ("Contents: write", "PUT", "/pulls/0/merge", {"sha": _NO_COMMIT}, None),
    ("Pull requests: write", "POST", "/pulls", {"head": "", "base": ""}, None),
    ("Issues: read", "GET", "/issues/0", None, None),
    ("Issues: write", "POST", "/issues/0/labels", {"labels": []}, "issues get no comments or labels"),
    ("Actions: read", "GET", f"/actions/runs?head_sha={_NO_COMMIT}", None, None),
    ("Commit statuses: read", "GET", f"/commits/{_NO_COMMIT}/status", None, None),
    (
        "Checks: read",
        "GET",
        f"/commits/{_NO_COMMIT}/check-runs",
        None,
        "other apps' checks come only by webhook",
    ),
    ("Webhooks: read", "GET", "/hooks/0/deliveries", None, "deliveries that failed are not fetched"),
)
_REMEDIES = {"Checks: read": "Fine-grained tokens can't have it. Set up the webhook, or use a classic token."}


def token(setup: Setup) -> Iterator[Finding]:
    config = setup.config
    if not config.github.token_file:
        yield warning(
            "There is no GitHub token, so Rouse can't push, comment or merge.",
            "Put one in a file, and name that in github.token_file.",
        )
        return
    try:  # only this one: another's fault is reported by the check of secrets
        alone = config.model_copy(update={"agents": {}, "sources": {}, "secrets": {}})
        secret = load_secrets(alone).github_token
    except RouseError:
        yield warning("It was not tried, since it can't be read.", "See to the secrets first.")
        return
    seen = (fields.text(event.data, "repo") for event in _latest(config))
    if not (repos := list(setup.repos) or [repo for repo in dict.fromkeys(seen) if repo][:_MOST_REPOS]):
        yield warning(
            "It was not tried, since no repository is known yet.", "Name one with --repo OWNER/NAME."
        )
    for repo in repos:
        yield from asyncio.run(_try_token(Client(config.github.api_url, secret, timeout=10), repo))


async def _try_token(client: Client, repo: str) -> list[Finding]:
    owner, _, name = repo.partition("/")
    findings = []
    async with AsyncExitStack() as stack:
        stack.push_async_callback(client.close)
        try:
            about = await client.get("/repos/{owner}/{name}", "Metadata: read", owner=owner, name=name)
            if fields.at(about, "permissions", "push") is False:
                return [problem(f"{repo}: the token's account can't push.", "Give it the role Write there.")]
            for needs, method, path, body, loss in _PROBES:
                try:
                    await client.send(
                        method, "/repos/{owner}/{name}" + path, needs, body, owner=owner, name=name
                    )
                except Refused as error:
                    if error.status == 403:
                        said = f'{repo}: the token lacks "{needs}"{f", so {loss}" if loss else ""}.'
                        findings.append(
                            (warning if loss else problem)(
                                said, _REMEDIES.get(needs, "Add that permission to it.")
                            )
                        )
        except Refused as error:
            return [problem(f"{repo}: {error}")]
        except RouseError as error:
            return [problem(f"{repo}: {error}", "Check the network and github.api_url, or try again later.")]
    return findings or [ok(f"{repo}: GitHub refused none of the permissions that Rouse uses.")]


def last_webhook(setup: Setup) -> Iterator[Finding]:
    config = setup.config
    if not config.github.webhook_secret_file:
        yield warning(
            "There is no secret, so every GitHub webhook is refused.",
            "Set github.webhook_secret_file, and give GitHub the same secret.",
        )
    elif events := _latest(config):
        last = events[0]
        about = f" for {last.subjects[0]}" if last.subjects else ""
        yield ok(f"The last was {last.type}{about}, {relative(format_instant(last.recorded_at))}.")
    else:
        yield warning(
            "None has come from GitHub, or none within retention.events.",
            f"Point a webhook at {config.public_url or 'https://YOUR-HOST'}/webhooks/github.\n"
            "In its Recent Deliveries, 401 means another secret, and no answer a fault of the proxy.",
        )


def _latest(config: Config) -> list[Event]:
    """From the database, so that it works while the daemon is down."""

    async def read() -> list[Event]:
        async with open_reader(config.database) as reader:
            only = stored_events.EventFilter(source=GITHUB)
            return [stored.event for stored in await stored_events.newest(reader, only, None, 100)]

    try:
        return asyncio.run(read()) if config.database.exists() else []
    except StoreError as error:
        raise UnusableDatabase(f"Can't read {config.database}: {error}. Restore it from a backup.") from None
