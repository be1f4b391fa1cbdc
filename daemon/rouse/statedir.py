"""The state folder: private, and held by one daemon at a time."""

import fcntl
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rouse.config import Config
from rouse.core.errors import Conflict, Invalid

_NOTED = ("PATH", "CREDENTIALS_DIRECTORY")


@contextmanager
def lock_state_dir(config: Config) -> Iterator[None]:
    folder = config.state_dir
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise Invalid(
            f"Can't use state_dir {folder}: {error.strerror}. Choose a folder that Rouse may write."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(
                f"Another Rouse daemon is using {folder}. Stop it, or choose another state_dir."
            ) from None
        yield


@contextmanager
def hold_state_dir(config: Config) -> Iterator[str]:
    """Gives the API's token, which is made on first use."""
    with lock_state_dir(config):
        # Touching a new database sets its mode, which SQLite gives to its other files too.
        for path in (config.database, config.token_file):
            if not path.exists():
                path.touch(mode=0o600)
        if config.shared_dir:
            _make_shared(config.shared_dir)
        with suppress(OSError):  # a full disk must not stop a restart
            noted = {name: os.environ[name] for name in _NOTED if name in os.environ}
            (config.state_dir / "environment").write_text(json.dumps(noted))
        yield _token(config.token_file)


def daemons_environment(config: Config) -> dict[str, str]:
    """Where the running daemon finds programs and credentials. Empty if none runs as this user."""
    with suppress(OSError, ValueError), (config.state_dir / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            if config.state_dir.stat().st_uid == os.geteuid():
                noted = json.loads((config.state_dir / "environment").read_text())
                return {name: noted[name] for name in _NOTED if name in noted}
    return {}


def _make_shared(folder: Path) -> None:
    """A cluster has other users, and the folder itself may be open to them."""
    try:
        for name in ("runs", "mirrors", "agents"):
            (folder / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Invalid(
            f"Can't use shared_dir {folder}: {error.strerror}. Check that it is mounted, and writable."
        ) from None


def _token(path: Path) -> str:
    if not (token := path.read_text().strip()):
        token = secrets.token_urlsafe(32)
        path.write_text(token + "\n")
    return token


def publish_address(config: Config, url: str) -> None:
    """Tells the CLI where the daemon listens, which the config alone can't say for port 0."""
    published, draft, line = config.state_dir / "url", config.state_dir / "url.new", f"{url}\n".encode()
    if not published.exists() or published.read_bytes() != line:  # else a full disk would stop a restart
        draft.write_bytes(line)
        draft.replace(published)
