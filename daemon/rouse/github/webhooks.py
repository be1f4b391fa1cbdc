"""GitHub's deliveries as events. Nothing here does I/O, and no title, body or message is kept."""

import hmac
import re
from collections.abc import Collection, Iterable

from msgspec import Struct

from rouse.core.errors import Invalid
from rouse.core.events import GITHUB, Event
from rouse.core.times import format_instant
from rouse.core.values import Json
from rouse.github import facts, fields, trust
from rouse.github.facts import Fact
from rouse.github.fields import REPO, SHA, URL, WORD
from rouse.github.payload import read_payload

_KIND = re.compile(r"\w{1,100}", re.ASCII)
_GUID = re.compile(r"[!-~]{1,200}")
_COMMAND = re.compile(r"\s*(/[A-Za-z][\w-]{0,63})(?![\w/-])", re.ASCII)
_MAX_LINKS = 20  # pull requests or branches of one commit

# What a delivery is about: the first of these that it holds.
_TOPICS = (
    *("comment", "review", "check_run", "check_suite", "workflow_job", "deployment_status", "deployment"),
    *("workflow_run", "pull_request", "issue", "discussion", "release"),
)


class Delivery(Struct, frozen=True):
    event: Event
    repo: str | None = None  # owner/name, as GitHub spells it
    repo_id: int | None = None
    news: tuple[Fact, ...] = ()  # not yet dated: store `facts(now)`

    def facts(self, now: int) -> list[Fact]:
        return [facts.heard(fact, now) for fact in self.news]


class _About(Struct):
    """Where in the repository something happened."""

    data: dict[str, Json] = {}
    numbers: list[int] = []
    sha: str | None = None
    branches: list[str] = []  # the repository's own
    fork: bool | None = None


def signature_matches(secret: str, body: bytes, header: str | None) -> bool:
    """`header` is X-Hub-Signature-256. With no secret, nothing matches."""
    if not (secret and header and header.isascii()):
        return False
    return hmac.compare_digest(f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}", header)


def read_delivery(kind: str, guid: str, body: bytes, content_type: str, trusted: Collection[str]) -> Delivery:
    """`kind` is X-GitHub-Event and `guid` is X-GitHub-Delivery."""
    if not _KIND.fullmatch(kind):
        raise Invalid("The X-GitHub-Event header is missing or malformed. Send the event's name, as in push.")
    if not _GUID.fullmatch(guid):
        raise Invalid("The X-GitHub-Delivery header is missing or malformed. Send the delivery's GUID.")
    payload = read_payload(body, content_type)
    repo = fields.shaped(REPO, payload, "repository", "full_name")
    repo_id = fields.number(payload, "repository", "id")
    topic = next((payload[key] for key in _TOPICS if isinstance(payload.get(key), dict)), None)
    about = _about(kind, payload, repo_id)
    data = {
        "repo": repo,
        "number": about.numbers[0] if about.numbers else None,
        "sha": about.sha,
        "branch": about.branches[0] if about.branches else None,
        "fork": about.fork,
        "label": fields.name(payload, "label", "name"),
        "url": fields.shaped(URL, topic, "html_url") or fields.shaped(URL, topic or payload, "target_url"),
        "actor": fields.shaped(WORD, payload, "sender", "login"),
        "trusted": trust.trusts_sender(kind, payload, about.fork, trusted),
        **about.data,
        **_remark(payload),
    }
    subjects = [f"#{number}" for number in about.numbers]
    subjects += [f"@{about.sha}"] if about.sha else []
    subjects += [f":{branch}" for branch in about.branches]
    action = fields.name(payload, "action")
    time = fields.instant(topic or payload, "submitted_at", "completed_at", "updated_at", "started_at")
    event = Event(
        id=guid,
        source=GITHUB,
        type=f"{kind}.{action}" if action else kind,
        subjects=tuple(dict.fromkeys(repo + subject for subject in (*subjects, ""))) if repo else (),
        time=format_instant(time) if time else None,
        data={key: value for key, value in data.items() if value is not None},
    )
    return Delivery(event, repo, repo_id, tuple(_news(kind, payload)) if repo else ())


def _news(kind: str, payload: Json) -> Iterable[Fact]:
    match kind:
        case "check_run":
            return facts.of_check_run(payload.get(kind))
        case "workflow_run":
            return facts.of_workflow_run(payload.get(kind))
        case "status":
            return facts.of_status(payload, fields.shaped(SHA, payload, "sha"))
        case "pull_request":
            return facts.of_pull(payload.get(kind), left=fields.shaped(SHA, payload, "before"))
    return ()


def _about(kind: str, payload: Json, repo_id: int | None) -> _About:
    match kind:
        case "check_run" | "check_suite" | "workflow_run" | "workflow_job":
            return _about_ci(kind, payload.get(kind), repo_id)
        case "status":
            return _about_status(payload)
        case "push" | "workflow_dispatch":
            return _about_ref(fields.name(payload, "ref") or "", fields.shaped(SHA, payload, "after"))
        case "create" | "delete":
            key = "tag" if fields.text(payload, "ref_type") == "tag" else "branch"
            return _About({key: fields.name(payload, "ref")})
        case "release":
            tag, draft = fields.name(payload, kind, "tag_name"), fields.flag(payload, kind, "draft")
            return _About({"tag": tag, "draft": draft})
        case "deployment" | "deployment_status":
            data = {
                "environment": fields.name(payload, "deployment", "environment"),
                "state": fields.shaped(WORD, payload, "deployment_status", "state"),
            }
            return _About(data, sha=fields.shaped(SHA, payload, "deployment", "sha"))
        case "merge_group":
            return _About(sha=fields.shaped(SHA, payload, kind, "head_sha"))
        case "commit_comment":
            return _About(sha=fields.shaped(SHA, payload, "comment", "commit_id"))
    return _about_thread(payload, repo_id)


def _about_ref(ref: str, sha: str | None) -> _About:
    if ref.startswith("refs/tags/"):
        return _About({"tag": ref.removeprefix("refs/tags/")}, sha=sha)
    return _About(sha=sha, branches=[ref.removeprefix("refs/heads/")] if ref else [])


def _about_thread(payload: Json, repo_id: int | None) -> _About:
    pull = payload.get("pull_request")
    thread = pull or payload.get("issue")
    number = fields.number(thread, "number")
    # A review's own state says more than "open" does.
    state = fields.shaped(WORD, payload, "review", "state") or fields.shaped(WORD, thread, "state")
    data = {
        "state": state and state.lower(),
        "draft": fields.flag(thread, "draft"),
        "merged": fields.flag(pull, "merged"),
        "branch": fields.name(pull, "head", "ref"),
    }
    # A deleted fork is null.
    fork = fields.number(pull, "head", "repo", "id") != (repo_id or 0) if pull else None
    return _About(data, [number] if number else [], fields.shaped(SHA, pull, "head", "sha"), fork=fork)


def _about_ci(kind: str, run: Json, repo_id: int | None) -> _About:
    suite = fields.at(run, "check_suite") if kind == "check_run" else run
    listed = fields.items(run, "pull_requests") or fields.items(suite, "pull_requests")
    # The list also holds pull requests from this repository into others.
    pulls = [pull for pull in listed if repo_id and fields.number(pull, "base", "repo", "id") == repo_id]
    numbers = [number for pull in pulls[:_MAX_LINKS] if (number := fields.number(pull, "number"))]
    branch = fields.name(suite, "head_branch")
    fork: bool | None = None
    if kind == "workflow_run":
        fork = fields.number(run, "head_repository", "id") != (repo_id or 0)
    elif pulls:
        fork = all(fields.number(pull, "head", "repo", "id") != repo_id for pull in pulls)
    elif kind != "workflow_job" and not branch:
        fork = True  # the Checks API names no branch and no pull request for a fork
    data = {
        "name": fields.name(run, "name") or fields.name(run, "app", "name"),
        "status": fields.shaped(WORD, run, "status"),
        "conclusion": fields.shaped(WORD, run, "conclusion"),
        "branch": branch,
    }
    # A job doesn't say whose branch it names.
    branches = [branch] if branch and not fork and kind != "workflow_job" else []
    return _About(data, numbers, fields.shaped(SHA, run, "head_sha"), branches, fork)


def _about_status(payload: Json) -> _About:
    sha = fields.shaped(SHA, payload, "sha")
    tips = [tip for tip in fields.items(payload, "branches") if fields.text(tip, "commit", "sha") == sha]
    branches = [branch for tip in tips[:_MAX_LINKS] if (branch := fields.name(tip, "name"))]
    data = {"name": fields.name(payload, "context"), "state": fields.shaped(WORD, payload, "state")}
    return _About(data, sha=sha, branches=branches, fork=False if branches else None)


def _remark(payload: Json) -> dict[str, Json]:
    """Of a comment or review."""
    body = fields.text(payload, "comment", "body") or fields.text(payload, "review", "body")
    command = _COMMAND.match(body[:1000])
    return {
        "comment_id": fields.number(payload, "comment", "id"),
        "command": command and command[1],
        "own": trust.is_own(body) or None,
    }
