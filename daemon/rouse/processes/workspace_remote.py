"""Where a workspace's `repo` points, and whether it may."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rouse.config import Config
from rouse.core.errors import Invalid
from rouse.processes.git import Remote

_REST = r"[\w.~/%+@=,-]+"
_HOST = r"(?:\w[\w.-]*|\[[0-9a-fA-F:]+\])"
_USER = r"(?:\w[\w.-]*@)?"
_FORMS = {
    "https": re.compile(rf"https://{_HOST}(?::\d+)?/{_REST}"),
    "http": re.compile(rf"http://{_HOST}(?::\d+)?/{_REST}"),
    "git": re.compile(rf"git://{_HOST}(?::\d+)?/{_REST}"),
    "ssh": re.compile(rf"ssh://{_USER}{_HOST}(?::\d+)?/{_REST}|{_USER}{_HOST}:(?!//|-){_REST}"),
    "file": re.compile(r"(?:file://)?/[^\x00-\x1f]+"),
}


def github_url(api_url: str) -> str:
    """Where git finds the repositories of the GitHub with this API."""
    if api_url.endswith("/api/v3"):
        return api_url.removesuffix("/api/v3")
    return api_url.replace("://api.", "://", 1)


def github_remote(config: Config, repo: str, token: str | None) -> Remote:
    url = github_url(config.github.api_url)
    return Remote(f"{url}/{repo.lower()}.git", urlsplit(url).scheme, token and token.strip())


def other_remote(config: Config, url: str, *, posted: bool) -> Remote:
    """It never has the token."""
    protocol = next((name for name, form in _FORMS.items() if len(url) < 2000 and form.fullmatch(url)), None)
    if protocol is None:
        # Not quoted, since it may hold a password.
        raise Invalid(
            "The workspace's repo is not a repository. Write owner/name, an absolute path, or an https, "
            "ssh or git URL with no password in it."
        )
    if posted and protocol in ("file", "ssh"):
        raise Invalid(
            "A posted plan can't use the daemon's files or SSH keys for its workspace. "
            "Give repo as owner/name or an https URL, or put the workflow in workflows_dir."
        )
    if protocol == "file":
        path = Path(unquote(url.removeprefix("file://")) if url.startswith("file://") else url).resolve()
        # A process could have written a repository there.
        for key, folder in (("state_dir", config.state_dir), ("shared_dir", config.files_dir)):
            if path.is_relative_to(folder.resolve()):
                raise Invalid(f"The workspace's repo is inside {key}. Name a repository outside it.")
        url = str(path)
    return Remote(url, "http:https" if protocol == "http" else protocol)
