"""Gives a run its workspace, asking GitHub where the workflow names a pull request."""

import asyncio
from weakref import WeakValueDictionary

from rouse.config import Config, Secrets
from rouse.core.errors import Invalid
from rouse.core.jobs import Order, Workspace
from rouse.github import fields
from rouse.github.client import Client
from rouse.github.survey import get_pull
from rouse.processes.git import GitFailed, Remote
from rouse.processes.workspace_remote import github_remote, github_url, other_remote
from rouse.processes.workspaces import Clone, PullHead, Workspaces


def github_repo(config: Config, repo: str) -> str | None:
    """`owner/name`, if a workspace's `repo` is that or an address on the configured GitHub."""
    home = github_url(config.github.api_url) + "/"
    if repo.lower().startswith(home.lower()):
        repo = repo[len(home) :].removesuffix("/").removesuffix(".git")
    return repo if fields.REPO.fullmatch(repo) else None


class Checkouts:
    def __init__(self, config: Config, secrets: Secrets, client: Client) -> None:
        self.config = config
        self.secrets = secrets
        self.workspaces = Workspaces(config)
        self._client = client
        self._turns = WeakValueDictionary[str, asyncio.Lock]()

    def remote(self, repo: str) -> Remote:
        return github_remote(self.config, repo, self.secrets.github_token)

    def ready(self, run: str) -> Clone | None:
        return self.workspaces.load(run) if self.workspaces.path(run).exists() else None

    async def prepare(self, order: Order, workspace: Workspace) -> Clone:
        # A run's first steps may be readers that start together.
        async with self._turns.setdefault(order.run, asyncio.Lock()):
            clone = self.workspaces.load(order.run) or await self._plan(order, workspace)
            await self.workspaces.check_out(clone)
            return clone

    async def remove(self, run: str) -> None:
        async with self._turns.setdefault(run, asyncio.Lock()):
            await self.workspaces.remove(run)

    async def _plan(self, order: Order, workspace: Workspace) -> Clone:
        repo = github_repo(self.config, workspace.repo)
        remote = self.remote(repo) if repo else other_remote(self.config, workspace.repo, posted=order.posted)
        pull = None
        if workspace.pull_request is not None:
            if not repo:
                raise Invalid(
                    "A workspace's pull_request needs a repository on GitHub. Write repo as owner/name."
                )
            pull = await self._pull_head(repo, workspace.pull_request, workspace.allow_forks)
        try:
            return await self.workspaces.plan(order.run, remote, workspace.base, pull)
        except GitFailed as error:
            access = (
                'github.token_file has the permission "Contents: read"' if repo else "the daemon may read it"
            )
            raise GitFailed(
                f"{remote.url} can't be fetched. Check its name, and that {access}.\n{error}"
            ) from None

    async def _pull_head(self, repo: str, number: int, allow_forks: bool) -> PullHead:
        pull = await get_pull(self._client, repo, number)
        if is_fork(pull) and not allow_forks:
            raise Invalid(
                f"{repo}#{number} comes from a fork, so a stranger's code would run here. "
                "To allow that, set allow_forks: true in the workspace."
            )
        is_here = fields.text(pull, "state") == "open" and not is_fork(pull)
        return PullHead(number, fields.text(pull, "head", "ref"), fields.text(pull, "base", "ref"), is_here)


def is_fork(pull: object) -> bool:
    """A fork that was deleted is null."""
    return fields.number(pull, "head", "repo", "id") != (fields.number(pull, "base", "repo", "id") or 0)
