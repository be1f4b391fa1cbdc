"""Runs git for the daemon, only ever in repositories that no process of a run can write."""

import asyncio
import os
import re
import signal
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import BinaryIO

from rouse.core.errors import Invalid, RouseError, Unavailable

# No HOME: it would bring the operator's ~/.netrc to whatever host a workflow names.
_INHERITED = (
    *("PATH", "TMPDIR", "SSH_AUTH_SOCK", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("http_proxy", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"),
)
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_SSH_COMMAND": "ssh -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=30",
}
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsync": "committed,reference",
    # Clones borrow a mirror's objects, so git must never tidy up by itself.
    "gc.auto": "0",
    "maintenance.auto": "false",
    "fetch.unpackLimit": "1",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
}
# Only git's and ssh's own lines: those that start with "remote:" are the server's.
_TRANSIENT = re.compile(
    r"^(?:fatal|error|ssh): .*(?:returned error: (?:5\d\d|429|408)|RPC failed; (?!HTTP 4)|Could not resolve"
    r"|Failed to connect|Connection (?:refused|reset|timed out)|Operation too slow|Empty reply|early EOF)",
    re.MULTILINE,
)
_BRANCH = re.compile(
    r"(?![-/.])(?!.*(?:\.\.|//|/\.|@\{|\.lock(?:/|$)|[/.]$))[^\x00-\x20\x7f~^:?*\[\\]{1,250}"
)


class GitFailed(RouseError):
    """The message is the end of what git said."""


@dataclass(frozen=True)
class Remote:
    url: str
    protocol: str  # as GIT_ALLOW_PROTOCOL names it
    token: str | None = field(default=None, repr=False)

    @property
    def settings(self) -> dict[str, str]:
        if not self.token:
            return {}
        login = b64encode(f"x-access-token:{self.token}".encode()).decode()
        # Git would send the header on to wherever a redirect leads.
        return {"http.extraHeader": f"Authorization: Basic {login}", "http.followRedirects": "false"}


def check_branch(name: str) -> str:
    if not _BRANCH.fullmatch(name):
        raise Invalid(f'"{name[:80]}" is not the name of a branch. Write one such as main or release/2.x.')
    return name


async def git(
    git_dir: Path, *arguments: str, remote: Remote | None = None, stdin: BinaryIO | None = None
) -> str:
    """Git's output. Raises `Unavailable` if the network or the server failed. Cancelling ends git."""
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    environment |= _ENVIRONMENT | _as_variables(_SETTINGS | (remote.settings if remote else {}))
    environment |= {"GIT_DIR": str(git_dir), "GIT_ALLOW_PROTOCOL": remote.protocol if remote else "none"}
    try:
        process = await asyncio.create_subprocess_exec(
            *("git", *arguments),
            cwd=git_dir.parent,
            env=environment,
            stdin=stdin or DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise GitFailed("git was not found. Install it, and put it on the daemon's PATH.") from None
    try:
        output, errors = await process.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.communicate()
        raise
    if process.returncode:
        said = (errors[-1500:] + output[-500:]).decode(errors="replace").strip()
        raise Unavailable(said) if remote and _TRANSIENT.search(said) else GitFailed(said)
    return os.fsdecode(output).removesuffix("\n")


def _as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """Unlike a command line or a file, the environment shows the token to no other user."""
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for index, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables
