"""One repository of the stand-in, and what people and CI can do to it."""

import asyncio
import inspect
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from rouse.core.values import Json
from rouse.processes.git import GitFailed, Remote, git
from rouse.rehearsal.standin import shapes
from rouse.rehearsal.standin.hooks import Hook
from rouse.rehearsal.standin.model import MAINTAINER, Check, Issue, Place, Pull, Remark, Status, Suite, now

type Jobs = Mapping[str, str | None]
"""Each job's conclusion, or None for one that is still running."""

_NOTHING = "0" * 40


@dataclass(kw_only=True, eq=False)
class Repo(Place):
    hook: Hook
    tasks: set[asyncio.Task[None]]
    ci: Callable[[str], Jobs | Awaitable[Jobs]] | None = (
        None  # given each pushed commit; it may take its time
    )
    log: str = "##[error]Process completed with exit code 1."  # of each job that fails
    ci_age: float = 0  # CI's times say that it ended so many seconds before it did
    parent: Repo | None = None
    branches: dict[str, str] = field(default_factory=dict)
    issues: dict[int, Issue] = field(default_factory=dict)
    suites: list[Suite] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    statuses: list[Status] = field(default_factory=list)
    pushing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def pulls(self) -> list[Pull]:
        return [item for item in self.issues.values() if isinstance(item, Pull)]

    def _emit(self, event: str, by: str, **payload: Json) -> None:
        self.hook.send(
            event, payload | {"repository": shapes.repository(self), "sender": shapes.user(self, by)}
        )

    def pull_shape(self, pull: Pull) -> shapes.Object:
        return shapes.pull(self, pull, self.branches[pull.base])

    def _changed(self, item: Issue, action: str, by: str, **payload: Json) -> None:
        item.updated = now()
        if isinstance(item, Pull):
            shape = self.pull_shape(item)
            self._emit("pull_request", by, action=action, number=item.number, pull_request=shape, **payload)
        else:
            self._emit("issues", by, action=action, issue=shapes.issue(self, item), **payload)

    # Issues and pull requests

    def open_issue(self, title: str, body: str = "", by: str = MAINTAINER) -> Issue:
        issue = Issue(number=len(self.issues) + 1, title=title, body=body, by=by)
        self.issues[issue.number] = issue
        self._changed(issue, "opened", by)
        return issue

    def label(self, number: int, name: str, by: str = MAINTAINER) -> None:
        if name not in (item := self.issues[number]).labels:
            item.labels.append(name)
            self._changed(item, "labeled", by, label=shapes.label(self, name))

    def unlabel(self, number: int, name: str, by: str = MAINTAINER) -> None:
        self.issues[number].labels.remove(name)
        self._changed(self.issues[number], "unlabeled", by, label=shapes.label(self, name))

    def close(self, number: int, by: str = MAINTAINER) -> None:
        self.issues[number].state = "closed"
        self._changed(self.issues[number], "closed", by)

    def comment(self, number: int, body: str, by: str = MAINTAINER) -> Remark:
        item, said = self.issues[number], Remark(by=by, body=body)
        item.comments.append(said)
        shape = shapes.remark(self, item, said)
        self._emit("issue_comment", by, action="created", issue=shapes.issue(self, item), comment=shape)
        return said

    def review(self, pull: Pull, body: str, state: str = "COMMENTED", by: str = MAINTAINER) -> Remark:
        pull.reviews.append(said := Remark(by=by, body=body, state=state))
        shape = shapes.remark(self, pull, said) | {"state": state.lower()}
        self._emit(
            "pull_request_review", by, action="submitted", review=shape, pull_request=self.pull_shape(pull)
        )
        return said

    def comment_on_line(self, pull: Pull, path: str, body: str, by: str = MAINTAINER) -> Remark:
        """Sends no webhook."""
        pull.line_comments.append(said := Remark(by=by, body=body, path=path))
        return said

    async def open_pull(
        self,
        branch: str,
        title: str = "A change",
        body: str = "",
        *,
        base: str = "main",
        source: Repo | None = None,
        draft: bool = False,
        by: str = MAINTAINER,
    ) -> Pull:
        origin, number = source or self, len(self.issues) + 1
        sha = origin.branches[branch]
        pull = Pull(
            number=number, title=title, body=body, by=by, source=origin, branch=branch, sha=sha, base=base
        )
        pull.draft = draft
        self.issues[number] = pull
        await self._take_head(pull)
        self._changed(pull, "opened", by)
        if origin is not self:
            self._start_ci(sha, branch, origin)
        return pull

    async def _take_head(self, pull: Pull) -> None:
        source, refspec = (
            Remote(str(pull.source.path), "file"),
            f"+{pull.branch}:refs/pull/{pull.number}/head",
        )
        await git(self.path, "fetch", "--quiet", source.url, refspec, remote=source)

    async def merged_tree(self, pull: Pull) -> str | None:
        """None where it conflicts with its base."""
        try:
            return await git(self.path, "merge-tree", "--write-tree", self.branches[pull.base], pull.sha)
        except GitFailed:
            return None

    async def merge(self, pull: Pull, method: str = "merge", by: str = MAINTAINER) -> str | None:
        """The base's new commit, or None for a conflict. A rebase makes one commit, as a squash does."""
        async with self.pushing:
            if not (tree := await self.merged_tree(pull)):
                return None
            parents = ["-p", self.branches[pull.base], *(["-p", pull.sha] if method == "merge" else [])]
            identity = ("-c", f"user.name={by}", "-c", "user.email=merge@example.org")
            sha = await git(self.path, *identity, "commit-tree", *parents, "-m", pull.title, tree)
            await git(self.path, "update-ref", f"refs/heads/{pull.base}", sha)
            pull.merge_commit = sha
            self.close(pull.number, by)
            await self.announce_pushes(by)
            return sha

    # Git

    async def commit(self, branch: str, files: Mapping[str, str], by: str = MAINTAINER) -> str:
        """Push one commit. A new branch starts from the default one."""
        async with self.pushing:
            with tempfile.TemporaryFile() as stream:
                head = f"commit refs/heads/{branch}\ncommitter {by} <{by}@example.org> now\ndata 6\nChange\n"
                parent = self.branches.get(branch) or self.branches.get(self.default_branch)
                stream.write((head + (f"from {parent}\n" if parent else "")).encode())
                for name, text in files.items():
                    stream.write(f"M 644 inline {name}\ndata {len(text.encode())}\n{text}\n".encode())
                stream.seek(0)
                await git(self.path, "fast-import", "--quiet", "--date-format=now", stdin=stream)
            await self.announce_pushes(by)
            return self.branches[branch]

    async def delete_branch(self, branch: str) -> None:
        await git(self.path, "update-ref", "-d", f"refs/heads/{branch}")
        del self.branches[branch]

    async def read(self, revision: str, path: str) -> str:
        """A file, less its last newline."""
        return await git(self.path, "show", f"{revision}:{path}")

    async def announce_pushes(self, by: str) -> None:
        """Act on every branch that has moved since the last look."""
        listing = await git(
            self.path, "for-each-ref", "--format=%(refname:strip=2) %(objectname)", "refs/heads"
        )
        before = self.branches
        self.branches = dict(line.split(" ") for line in listing.split("\n") if line)
        for branch, sha in self.branches.items():
            if (old := before.get(branch, _NOTHING)) == sha:
                continue
            commit = shapes.head_commit(self, sha) | {"distinct": True, "url": f"{self.web}/commit/{sha}"}
            change = {"ref": f"refs/heads/{branch}", "before": old, "after": sha, "base_ref": None}
            flags = {"created": old == _NOTHING, "deleted": False, "forced": False}
            details = {
                "commits": [commit],
                "head_commit": commit,
                "compare": self.web,
                "pusher": {"name": by},
            }
            self._emit("push", by, **change, **flags, **details)
            for target in filter(None, (self, self.parent)):
                for pull in target.pulls:
                    if (pull.source, pull.branch, pull.state) == (self, branch, "open"):
                        await target._take_head(pull)
                        pull.sha, pull.mergeable = sha, None
                        target._changed(pull, "synchronize", by, before=old, after=sha)
                        if target is not self:
                            target._start_ci(sha, branch, self)
            self._start_ci(sha, branch, self)

    # CI

    def _start_ci(self, sha: str, branch: str, source: Repo) -> None:
        if not (ci := self.ci):
            return
        suite = self.start_suite(sha, branch=branch, source=source)

        async def run() -> None:
            jobs = ci(sha)
            self._play(suite, await jobs if inspect.isawaitable(jobs) else jobs)

        self.tasks.add(asyncio.create_task(run()))

    def run_ci(self, sha: str, jobs: Jobs, name: str = "CI", app: str = "github-actions") -> Suite:
        """A whole workflow run at once, or another app's checks."""
        suite = self.start_suite(sha, name, app)
        self._play(suite, jobs)
        return suite

    def rerun(self, suite: Suite, jobs: Jobs) -> None:
        suite.attempt, suite.conclusion = suite.attempt + 1, None
        suite.started = suite.updated = now()
        self._run_changed(suite, "in_progress")
        self._play(suite, jobs)

    def _play(self, suite: Suite, jobs: Jobs) -> None:
        for check in [self.start_check(suite, name) for name in jobs]:
            if conclusion := jobs[check.name]:
                self.finish_check(check, conclusion)
        if None not in jobs.values():
            worst = (found for found in ("failure", "timed_out", "cancelled") if found in jobs.values())
            self.finish_suite(suite, next(worst, "success"))

    def pulls_of(self, suite: Suite) -> list[Pull]:
        """GitHub lists none for a fork."""
        mine = (self, self, suite.branch, "open")
        return [pull for pull in self.pulls if (suite.source, pull.source, pull.branch, pull.state) == mine]

    def start_suite(
        self,
        sha: str,
        name: str = "CI",
        app: str = "github-actions",
        *,
        branch: str | None = None,
        source: Repo | None = None,
    ) -> Suite:
        branch = branch or next((each for each, tip in self.branches.items() if tip == sha), None)
        suite = Suite(sha=sha, branch=branch, source=source or self, name=name, app=app)
        suite.trigger = "push" if suite.source is self else "pull_request"
        self.suites.append(suite)
        self._run_changed(suite, "in_progress")
        return suite

    def finish_suite(self, suite: Suite, conclusion: str) -> None:
        suite.conclusion, suite.updated = conclusion, now(self.ci_age)
        shape = shapes.check_suite(self, suite, self.pulls_of(suite))
        self._emit("check_suite", MAINTAINER, action="completed", check_suite=shape)
        self._run_changed(suite, "completed")

    def _run_changed(self, suite: Suite, action: str) -> None:
        if suite.app == "github-actions":
            run, workflow = (
                shapes.workflow_run(self, suite, self.pulls_of(suite)),
                shapes.workflow(self, suite),
            )
            self._emit("workflow_run", MAINTAINER, action=action, workflow_run=run, workflow=workflow)

    def start_check(self, suite: Suite, name: str) -> Check:
        self.checks.append(check := Check(suite=suite, name=name, attempt=suite.attempt))
        self._check_changed(check, "created")
        return check

    def finish_check(self, check: Check, conclusion: str, log: str | None = None) -> None:
        check.conclusion, check.updated = conclusion, now(self.ci_age)
        check.log = log or ("" if conclusion == "success" else self.log)
        self._check_changed(check, "completed")

    def _check_changed(self, check: Check, action: str) -> None:
        shape = shapes.check_run(self, check, self.pulls_of(check.suite))
        self._emit("check_run", MAINTAINER, action=action, check_run=shape)

    def set_status(self, sha: str, context: str, state: str) -> None:
        self.statuses.append(status := Status(sha=sha, context=context, state=state))
        branches = [
            {"name": name, "commit": {"sha": tip, "url": self.api}, "protected": False}
            for name, tip in self.branches.items()
            if tip == sha
        ]
        about = {"sha": sha, "name": self.name, "commit": shapes.commit(self, sha), "branches": branches}
        self._emit("status", MAINTAINER, **shapes.status(self, status), **about)
