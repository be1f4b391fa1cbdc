"""A stand-in for GitHub on loopback, with real repositories and signed webhooks, for tests and the demo.

async with StandIn(folder) as github:
    github.hook.url = "http://127.0.0.1:8787/webhooks/github"
    repo = await github.create_repo("acme/app", {"README.md": "Hello"})
    repo.ci = lambda sha: {"test": "success"}
    repo.label(repo.open_issue("It crashes").number, "agent")
"""

from rouse.rehearsal.standin.model import BOT, MAINTAINER, STRANGER
from rouse.rehearsal.standin.repo import Repo
from rouse.rehearsal.standin.server import StandIn

__all__ = ["BOT", "MAINTAINER", "STRANGER", "Repo", "StandIn"]
