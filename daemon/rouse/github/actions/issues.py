"""`github/issue`, `github/comment` and `github/label`. Each also takes a pull request's number."""

import asyncio
import re
import secrets
from collections.abc import Collection
from contextlib import aclosing
from pathlib import Path
from threading import Lock

from rouse.core.errors import NotFound
from rouse.core.jobs import Report
from rouse.core.values import Json
from rouse.github import fields, trust
from rouse.github.actions.call import BODY_CHARS, Arguments, Call, Number, Text, shorten
from rouse.github.client import Refused
from rouse.processes.workspaces import write_durably

TEXT_CHARS = 60_000
_PART_CHARS = 20_000
_READ = "Issues: read (Pull requests: read, for a pull request)"
_WRITE = "Issues: write (Pull requests: write, for a pull request)"
_HIDDEN = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_SALTING = Lock()


class Read(Arguments, frozen=True, kw_only=True):
    number: Number
    comment_id: Number | None = None


class Comment(Arguments, frozen=True, kw_only=True):
    number: Number
    body: Text


class Label(Arguments, frozen=True, kw_only=True):
    number: Number
    add: list[Text] | str | None = None
    remove: list[Text] | str | None = None


async def read(call: Call, given: Read) -> Report:
    return Report(outcome="success", result=await call.persist(lambda: _read(call, given)))


async def _read(call: Call, given: Read) -> dict[str, str]:
    trusted = call.checkouts.config.github.trusted
    issue = await call.get("/issues/{number}", _READ, number=given.number)
    lists = ["/issues/{number}/comments"]
    if fields.at(issue, "pull_request"):
        lists += ["/pulls/{number}/reviews", "/pulls/{number}/comments"]
    remarks: list[tuple[int, str]] = []
    request = None
    for path in lists:
        async for remark in call.pages(path, _READ, number=given.number):
            if given.comment_id and fields.number(remark, "id") == given.comment_id:
                request = f"The comment to act on. {_quote(remark, trusted)}"
            elif _is_worth_reading(remark, trusted):
                remarks.append(
                    (fields.instant(remark, "submitted_at", "created_at"), _quote(remark, trusted))
                )
    if given.comment_id and not request:
        raise NotFound(
            f"{call.repo}#{given.number} has no comment {given.comment_id}. It may have been deleted."
        )

    title = fields.text(issue, "title")[:1000]
    opening = f"# {title}\n\n{_body(issue, trusted)}"
    room = TEXT_CHARS - len(opening) - len(request or "") - 100
    latest: list[str] = []
    for _, quoted in reversed(sorted(remarks, key=lambda remark: remark[0])):  # noqa: C413 (keeps ties in order)
        if (room := room - len(quoted) - 2) < 0:
            latest.append(f"[{len(remarks) - len(latest)} earlier comments were left out.]")
            break
        latest.append(quoted)
    return {"title": title, "text": "\n\n".join(filter(None, (opening, *reversed(latest), request)))}


def _is_worth_reading(remark: Json, trusted: Collection[str]) -> bool:
    body = fields.text(remark, "body")
    unsent = fields.text(remark, "state") == "PENDING"
    return bool(body) and not unsent and not trust.is_own(body) and trust.trusts_author(remark, trusted)


def _body(written: Json, trusted: Collection[str]) -> str:
    body = fields.text(written, "body").replace("\r\n", "\n")
    if not trust.trusts_author(written, trusted):
        # The maintainer who vouched for this text never saw what GitHub hides of it.
        body = _HIDDEN.sub("[hidden text left out]", body)
    return shorten(body.strip(), _PART_CHARS - 2000)


def _quote(remark: Json, trusted: Collection[str]) -> str:
    heading = f"{fields.name(remark, 'user', 'login') or 'Someone'} wrote"
    if path := fields.name(remark, "path"):
        line = fields.number(remark, "line") or fields.number(remark, "original_line")
        heading += f" on {path}:{line}" if line else f" on {path}"
    elif state := fields.name(remark, "state"):
        heading += f" in a review ({state.lower().replace('_', ' ')})"
    return f"{heading}:\n{_body(remark, trusted)}"


async def comment(call: Call, given: Comment) -> Report:
    # Salted, or a stranger could work out the marker, post it first, and so keep Rouse quiet.
    salt = await asyncio.to_thread(_salt, call.checkouts.config.state_dir / "comment-salt")
    marker = trust.marker(f"{salt} {call.order.visit_id}")
    path = "/issues/{number}/comments"

    async def post_once() -> Json:
        async with aclosing(call.pages(path, _READ, number=given.number)) as comments:
            async for existing in comments:
                if marker.strip() in fields.text(existing, "body"):
                    return existing
        body = shorten(given.body, BODY_CHARS) + marker
        return await call.send("POST", path, _WRITE, {"body": body}, number=given.number)

    return Report(outcome="success", result={"url": fields.text(await call.persist(post_once), "html_url")})


def _salt(path: Path) -> str:
    with _SALTING:
        if not path.exists():
            write_durably(path, secrets.token_hex().encode())
        return path.read_text()


async def label(call: Call, given: Label) -> Report:
    add, remove = (
        list(filter(None, [names] if isinstance(names, str) else names or ()))
        for names in (given.add, given.remove)
    )

    async def relabel() -> None:
        issue = await call.get("/issues/{number}", _READ, number=given.number)
        present = [fields.text(each, "name") for each in fields.items(issue, "labels")]
        if add:
            await call.send("POST", "/issues/{number}/labels", _WRITE, {"labels": add}, number=given.number)
        unwanted = {name.lower() for name in remove} - {name.lower() for name in add}
        for name in (name for name in present if name.lower() in unwanted):
            try:
                await call.send(
                    "DELETE", "/issues/{number}/labels/{name}", _WRITE, None, number=given.number, name=name
                )
            except Refused as refusal:
                if refusal.said != "Label does not exist":
                    raise

    await call.persist(relabel)
    return Report(outcome="success")
