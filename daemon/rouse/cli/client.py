"""Calls the daemon's API. http.client loads quickly, follows no redirect and knows no proxy."""

import fcntl
import http.client
import json
import os
import time
import tomllib
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from rouse.cli.options import config_path
from rouse.core import limits
from rouse.core.errors import Conflict, Invalid, NotFound, RouseError, TooLarge, Unavailable

type Answer = dict[str, Any]

_SECONDS = 60  # longer than the daemon holds a long poll
_ERRORS = {kind.code: kind for kind in (NotFound, Conflict, TooLarge, Unavailable)}


class Unreachable(Unavailable):
    """The daemon is not running, or went away before it answered."""


class Client:
    def __init__(self, config: Path | None) -> None:
        self.config = config
        self.state_dir = _state_dir(config)
        self.on_outage: Callable[[], None] | None = None
        """Once set, a GET waits for a daemon that is down, and calls this when it begins to."""

    @property
    def url(self) -> str:
        """Read anew for each call, since a restarted daemon may have another port."""
        return self._read("url")

    def get(self, path: str, **query: object) -> Answer:
        """Query values that are None are left out."""
        given = urlencode({key: value for key, value in query.items() if value is not None}, errors="replace")
        told = False
        while True:
            try:
                return self._call("GET", f"{path}?{given}" if given else path, None)
            except Unavailable:
                if not self.on_outage:
                    raise
                if not told:
                    self.on_outage()
                told = True
                time.sleep(0.25)

    def post(self, path: str, **body: object) -> Answer:
        """Fields that are None are left out."""
        given = {key: value for key, value in body.items() if value is not None}
        try:
            data = json.dumps(given, ensure_ascii=False).encode()
        except UnicodeError:
            raise Invalid("A value is not UTF-8 text. Convert it, or set your terminal to UTF-8.") from None
        if len(data) > limits.BODY:
            raise TooLarge("The request is over the limit of 1 MiB. Keep large data in files.")
        return self._call("POST", path, data)

    def _call(self, method: str, path: str, body: bytes | None) -> Answer:
        url, token = self.url, self._read("token")
        if not (token.isascii() and token.isprintable()):
            raise RouseError(f"{self.state_dir / 'token'} is not a token. Delete it and restart the daemon.")
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=_SECONDS)) as connection:
            try:
                connection.connect()
            except OSError:
                raise self._not_running() from None
            if not self._is_held():
                raise self._not_running()
            try:
                connection.request(method, path, body, headers)
                response = connection.getresponse()
                answer: Answer = json.loads(response.read())
            except OSError, http.client.HTTPException, ValueError:
                unsure = " It may have done what was asked: look before you repeat it." if body else ""
                raise Unreachable(f"The daemon at {url} did not answer. Check its log.{unsure}") from None
        if response.status == 401:
            raise RouseError(f"The daemon at {url} refused {self.state_dir / 'token'}. Restart the daemon.")
        if response.status >= 400:
            error = answer["error"]
            if "problems" in error:
                raise Invalid(*error["problems"])
            raise _ERRORS.get(error["code"], RouseError)(error["message"])
        return answer

    def _is_held(self) -> bool:
        """Whether a daemon lives. If none does, another program has its port, and must not get the token."""
        with (self.state_dir / "lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _read(self, name: str) -> str:
        try:
            return (self.state_dir / name).read_text(errors="replace").strip()
        except OSError as error:
            if name == "url" and isinstance(error, FileNotFoundError):
                _checked_state_dir(self.config)  # a misspelt key may be why it isn't here
                raise self._not_running() from None
            raise RouseError(
                f"Can't read {error.filename}: {error.strerror}. "
                "Run this as the daemon's user; if the file is gone, restart the daemon."
            ) from None

    def _not_running(self) -> Unreachable:
        return Unreachable(
            f"No daemon is running on {self.state_dir}. "
            "Start it with `rouse serve`, or name its config with --config or ROUSE_CONFIG."
        )


def connect() -> Client:
    """The client for the command that is running."""
    return Client(config_path())


def run_path(run: str, *more: str) -> str:
    if not run:
        raise Invalid("The run's id is empty. `rouse ls` lists the runs.")
    return "/api/runs/" + "/".join(quote(part, safe="", errors="replace") for part in (run, *more))


def _state_dir(config: Path | None) -> Path:
    """Checking the whole config takes pydantic, so that is left for when this one key can't be read."""
    if config is None:
        return Path("state").absolute()
    try:
        written = tomllib.loads(config.read_text(encoding="utf-8-sig")).get("state_dir", "state")
        return Path(os.path.normpath(config.absolute().parent / Path(written).expanduser()))
    except OSError, ValueError, TypeError, RuntimeError:
        return _checked_state_dir(config)


def _checked_state_dir(config: Path | None) -> Path:
    from rouse.config import load_config

    return load_config(config).state_dir
