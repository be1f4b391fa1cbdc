"""A clone and a branch for each run, borrowing objects from the repository's mirror."""

import asyncio
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from rouse.config import Config
from rouse.core.errors import NotFound
from rouse.core.values import encode
from rouse.processes.git import Remote, check_branch, git
from rouse.processes.layout import Workdir, run_folder
from rouse.processes.workspace_mirror import Mirror, digest

ABSENT = ".absent"  # beside a workspace that a restore did not find
_IDENTITY = {"user.name": "Rouse", "user.email": "rouse@localhost"}


class PullHead(Struct, frozen=True):
    """The pull request that a workspace is on."""

    number: int
    branch: str
    base: str
    is_here: bool  # it is open, and its branch is the repository's own


class Clone(Struct, frozen=True, kw_only=True):
    """What the daemon knows of a run's clone. It is kept outside it, where no process can change it."""

    run: str
    url: str
    branch: str
    base: str
    base_commit: str
    start: str  # the commit that the run began on
    pull_request: int | None = None
    floor: str | None = None  # the latest commit on the branch that is someone else's
    pushed: tuple[str, ...] = ()  # noted before each push
    delivered: str | None = None  # the commit that `github/pull-request` last succeeded with
    delivered_by: str | None = None  # and in which visit
    delivered_to: int | None = None  # and to which pull request


def write_durably(path: Path, content: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class Workspaces:
    """Calls for one run must not overlap."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._mirrors: dict[str, Mirror] = {}

    def mirror(self, url: str) -> Mirror:
        if url not in self._mirrors:
            self._mirrors[url] = Mirror(self._config.files_dir / "mirrors" / f"{digest(url)}.git")
        return self._mirrors[url]

    def path(self, run: str) -> Path:
        return run_folder(self._config, run) / "workspace"

    def workdir(self, clone: Clone) -> Workdir:
        return Workdir(self.path(clone.run), readable=(self.mirror(clone.url).objects,))

    def load(self, run: str) -> Clone | None:
        try:
            return msgspec.json.decode(self.path(run).with_suffix(".json").read_bytes(), type=Clone)
        except FileNotFoundError:
            return None

    async def save(self, clone: Clone) -> None:
        await asyncio.to_thread(write_durably, self.path(clone.run).with_suffix(".json"), encode(clone))

    async def plan(self, run: str, remote: Remote, base: str | None, pull: PullHead | None = None) -> Clone:
        """Fetch what the run starts from, and note it. This is all that needs the network."""
        mirror = self.mirror(remote.url)
        base = check_branch(pull.base if pull else base or await mirror.default_branch(remote))
        start = base_commit = await mirror.fetch(remote, f"refs/heads/{base}", tags=True)
        if base_commit is None:
            raise NotFound(
                f'{remote.url} has no branch "{base}". Set the workspace\'s base to one that it has.'
            )
        if pull:
            # GitHub makes and moves the pull request's own ref a while after the branch.
            start = (
                await mirror.fetch(remote, f"refs/heads/{check_branch(pull.branch)}")
                if pull.is_here
                else None
            )
            start = start or await mirror.fetch(remote, f"refs/pull/{pull.number}/head")
        if start is None:
            raise NotFound(f"{remote.url} has no commits for that pull request. Check its number.")
        clone = Clone(
            run=run,
            url=remote.url,
            branch=check_branch(pull.branch if pull else "rouse/" + re.sub(r"[^\w-]", "-", run)),
            base=base,
            base_commit=base_commit,
            start=start,
            pull_request=pull.number if pull else None,
            floor=start if pull else None,
        )
        await self.save(clone)
        return clone

    async def check_out(self, clone: Clone) -> None:
        """Make the clone unless it is there. Git works on a draft, which no process has seen."""
        path = self.path(clone.run)
        if path.exists():
            return
        if path.with_suffix(ABSENT).exists():
            raise NotFound(
                "The run's workspace was not in the backup, and a new clone would lack its unpushed work. "
                f"Copy runs/ and mirrors/ of the old daemon into {self._config.files_dir}, and retry the run."
            )
        await asyncio.to_thread(_remove_drafts, path)
        # A new name each time: a git that outlived the last daemon may still be writing its draft.
        draft = Path(tempfile.mkdtemp(prefix="workspace-", dir=path.parent))
        await _fill(draft / ".git", clone, self.mirror(clone.url))
        draft.rename(path)

    async def remove(self, run: str) -> None:
        """A retry of the run gets a new clone, at the commit that was last delivered."""
        if clone := self.load(run):
            path = self.path(run)
            path.with_suffix(ABSENT).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                # Renamed first, so that a crash never leaves half a clone in its place.
                path.replace(tempfile.mkdtemp(prefix="workspace-", dir=path.parent))
            await asyncio.to_thread(_remove_drafts, path)
            await self.mirror(clone.url).tidy()


async def _fill(git_dir: Path, clone: Clone, mirror: Mirror) -> None:
    await git(git_dir, "init", "--quiet", "--template=", f"--initial-branch={clone.branch}")
    (git_dir / "objects/info/alternates").write_text(f"{mirror.objects}\n")
    refs = [
        f"{clone.delivered or clone.start} refs/heads/{clone.branch}",
        f"{clone.base_commit} refs/remotes/origin/{clone.base}",
        await mirror.tags(),
    ]
    (git_dir / "packed-refs").write_bytes(os.fsencode("".join(f"{line}\n" for line in refs if line)))
    for key, value in (_IDENTITY | {"remote.origin.url": clone.url}).items():
        await git(git_dir, "config", "--", key, value)
    await git(git_dir, "symbolic-ref", "refs/remotes/origin/HEAD", f"refs/remotes/origin/{clone.base}")
    await git(git_dir, "-c", "checkout.workers=0", "read-tree", "--reset", "-u", "HEAD")


def _remove_drafts(path: Path) -> None:
    for draft in path.parent.glob("workspace-*/"):
        if "." in draft.name:  # an attempt of a step with such a name
            continue
        shutil.rmtree(draft, ignore_errors=True)
        # Some tools, such as Go's, leave folders that their owner can't write.
        for folder, inner, _ in draft.walk():
            with suppress(OSError):
                for each in (folder, *(folder / name for name in inner)):
                    each.chmod(0o700)
        shutil.rmtree(draft, ignore_errors=True)
