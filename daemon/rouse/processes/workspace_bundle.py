"""How commits leave a run's clone: a process with no token bundles them, and the daemon checks the bundle."""

import os
import re
import stat
from contextlib import ExitStack
from pathlib import Path

from rouse.core.errors import Invalid
from rouse.core.jobs import CommandJob
from rouse.core.limits import MIB
from rouse.processes.git import GitFailed
from rouse.processes.workspace_mirror import Mirror
from rouse.processes.workspaces import Clone

_NAME = "rouse.bundle"
# It has the writer's turn, so a lock on the index is left from a process that was ended.
_SCRIPT = f"""
rm -f .git/{_NAME} .git/{_NAME}.lock .git/index.lock
if [ -n "$(git ls-files --unmerged)" ]; then
    echo "The workspace has unresolved merge conflicts. Resolve them in an earlier step."
    exit 1
fi
git add --all 2>&1
git diff --cached --quiet ||
    git -c core.hooksPath=/dev/null commit --quiet --no-gpg-sign --message="$2" 2>&1
new=$(git rev-list --max-count=1 HEAD "^$1" --)
[ -z "$new" ] || git bundle create --quiet .git/{_NAME} HEAD "^$1" 2>&1
"""
# https://git-scm.com/docs/gitformat-bundle
_HEADER = re.compile(rb"# v2 git bundle\n(?:-[^\n]*\n)*([0-9a-f]{40}) HEAD\n\n")


def bundling(clone: Clone, message: str) -> CommandJob:
    """Commits what is uncommitted, and bundles whatever is new since the run began."""
    return CommandJob(["sh", "-ec", _SCRIPT, "rouse-bundle", clone.start, message])


async def take_bundle(workspace: Path, mirror: Mirror) -> str | None:
    """Move the bundled commits into the mirror. Gives their head, or None if there are none."""
    with ExitStack() as opened:
        try:
            # A process chose what is at these paths: it may be a link to a file of the daemon's, or a pipe.
            folder = os.open(workspace / ".git", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            opened.callback(os.close, folder)
            file = os.open(_NAME, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            opened.callback(os.close, file)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise _refusal(error.strerror) from None
        if not (stat.S_ISREG(os.fstat(file).st_mode) and (header := _HEADER.match(os.read(file, MIB)))):
            raise _refusal("it is not a bundle of HEAD")
        os.lseek(file, header.end(), os.SEEK_SET)
        head = header[1].decode()
        try:
            with open(file, "rb", buffering=0, closefd=False) as pack:
                await mirror.take_pack(pack, head)
        except GitFailed as error:
            raise _refusal(str(error)) from None
        return head


def _refusal(cause: str | None) -> Invalid:
    return Invalid(
        f"The workspace's commits can't be taken ({cause}). Look at what earlier steps did to .git."
    )
