"""What the stand-in remembers, beside its git repositories."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

MAINTAINER = "maintainer"
BOT = "rouse-bot"  # whose token Rouse has
STRANGER = "stranger"  # like every login but those two, it has no rights

next_id = count(1001).__next__


def now(less: float = 0) -> str:
    return (datetime.now(UTC) - timedelta(seconds=less)).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(kw_only=True, eq=False)
class Thing:
    id: int = field(default_factory=next_id)
    created: str = field(default_factory=now)
    updated: str = field(default_factory=now)


@dataclass(kw_only=True, eq=False)
class Place(Thing):
    """A repository, as others refer to it."""

    name: str  # owner/name
    site: str
    path: Path
    fork: bool = False
    default_branch: str = "main"
    merge_methods: tuple[str, ...] = ("merge", "squash", "rebase")

    @property
    def api(self) -> str:
        return f"{self.site}/api/v3/repos/{self.name}"

    @property
    def web(self) -> str:
        return f"{self.site}/{self.name}"


@dataclass(kw_only=True, eq=False)
class Remark(Thing):
    """A comment; with `state` a review; with `path` a comment on a line."""

    by: str
    body: str
    state: str | None = None
    path: str | None = None


@dataclass(kw_only=True, eq=False)
class Issue(Thing):
    number: int
    title: str
    body: str
    by: str
    state: str = "open"
    labels: list[str] = field(default_factory=list)
    comments: list[Remark] = field(default_factory=list)


@dataclass(kw_only=True, eq=False)
class Pull(Issue):
    source: Place
    branch: str
    sha: str
    base: str
    draft: bool = False
    mergeable: bool | None = None
    standing: str = "clean"  # its `mergeable_state` while it has no conflict
    computing: int = 0  # so many more replies say that `mergeable` is not known yet
    merge_commit: str | None = None
    maintainer_can_modify: bool = True
    reviews: list[Remark] = field(default_factory=list)
    line_comments: list[Remark] = field(default_factory=list)


@dataclass(kw_only=True, eq=False)
class Suite(Thing):
    """One app's checks on a commit. That of GitHub Actions is also a workflow run, with the same id."""

    sha: str
    branch: str | None
    source: Place
    app: str = "github-actions"
    name: str = "CI"
    trigger: str = "push"
    attempt: int = 1
    started: str = field(default_factory=now)
    conclusion: str | None = None


@dataclass(kw_only=True, eq=False)
class Check(Thing):
    suite: Suite
    name: str
    attempt: int = 1
    conclusion: str | None = None
    log: str | None = None


@dataclass(kw_only=True, eq=False)
class Status(Thing):
    sha: str
    context: str
    state: str
