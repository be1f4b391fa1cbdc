"""The daemon's own copy of a repository. Runs borrow its objects, so it never drops one."""

import asyncio
import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import BinaryIO

from rouse.core.errors import NotFound
from rouse.processes.git import GitFailed, Remote, git

_MAX_PACKS = 50
_MAX_PACK_BYTES = 2**31  # GitHub takes no larger push


def digest(name: str) -> str:
    return hashlib.blake2b(name.encode(errors="surrogateescape"), digest_size=16).hexdigest()


class Mirror:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.objects = path / "objects"
        self._writing = asyncio.Lock()

    async def default_branch(self, remote: Remote) -> str:
        async with self._writing:
            await self._create()
        listing = await git(self.path, "ls-remote", "--symref", "--", remote.url, "HEAD", remote=remote)
        for line in listing.split("\n"):
            if line.startswith("ref: refs/heads/") and line.endswith("\tHEAD"):
                return line.removeprefix("ref: refs/heads/").removesuffix("\tHEAD")
        raise NotFound(
            f"{remote.url} has no default branch. Push a first commit, or set the workspace's base."
        )

    async def fetch(self, remote: Remote, ref: str, *, tags: bool = False) -> str | None:
        """The commit that `ref` names there now, if any."""
        # Hashed, since a branch "a" may be replaced by a branch "a/b".
        kept = f"refs/tips/{digest(f'{remote.url} {ref}')}"
        refspecs = [f"+{ref}:{kept}", *(["+refs/tags/*:refs/tags/*"] if tags else [])]
        async with self._writing:
            await self._create()
            await asyncio.to_thread(self._unlock)
            try:
                options = (
                    "--quiet",
                    "--prune",
                    "--no-tags",
                    "--no-write-fetch-head",
                    "--no-recurse-submodules",
                )
                await git(self.path, "fetch", *options, "--", remote.url, *refspecs, remote=remote)
            except GitFailed as error:
                if "fatal: couldn't find remote ref" in str(error):
                    return None
                raise
            return await git(self.path, "rev-parse", "--verify", f"{kept}^{{commit}}")

    async def tags(self) -> str:
        """In the format of a packed-refs file."""
        return await git(self.path, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")

    async def take_pack(self, pack: BinaryIO, head: str) -> None:
        """Objects from a run. `--strict` checks each of them, and that all they refer to is here."""
        options = ("--stdin", "--fix-thin", "--strict", f"--max-input-size={_MAX_PACK_BYTES}")
        async with self._writing:
            await git(self.path, "index-pack", *options, stdin=pack)
        if await git(self.path, "cat-file", "-t", head) != "commit":
            raise GitFailed(f"{head} is not a commit.")

    async def contains(self, commit: str, ancestor: str) -> bool:
        return not await git(self.path, "rev-list", "--max-count=1", ancestor, f"^{commit}", "--")

    async def same_files(self, one: str, other: str) -> bool:
        trees = await git(self.path, "rev-parse", f"{one}^{{tree}}", f"{other}^{{tree}}")
        return len(set(trees.split())) == 1

    async def push(self, remote: Remote, commit: str, branch: str, replacing: str | None) -> None:
        """Fails unless the branch is still at `replacing`."""
        ref = f"refs/heads/{branch}"
        lease = f"--force-with-lease={ref}:{replacing or ''}"
        await git(self.path, "push", "--quiet", lease, "--", remote.url, f"{commit}:{ref}", remote=remote)

    async def tidy(self) -> None:
        """Each fetch and each bundle adds a pack, and many packs slow every clone."""
        async with self._writing:
            if sum(1 for _ in self.objects.glob("pack/*.pack")) > _MAX_PACKS:
                await git(self.path, "repack", "--quiet", "-a", "-d", "--keep-unreachable")

    async def _create(self) -> None:
        if self.path.exists():
            return
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix="new-", dir=self.path.parent))
        try:
            await git(draft, "init", "--quiet", "--bare", "--template=")
            draft.rename(self.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _unlock(self) -> None:
        """The daemon is the only writer, so a lock file is left from a git that was killed."""
        for lock in (*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")):
            lock.unlink(missing_ok=True)
