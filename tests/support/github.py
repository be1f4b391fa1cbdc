"""A real worker on a scratch config, beside a stand-in GitHub."""

import asyncio

from rouse.config import load_secrets
from rouse.core.jobs import ActionJob, Workspace
from rouse.core.values import encode
from rouse.github.webhooks import read_delivery
from rouse.github.worker import GitHubWorker
from rouse.processes import layout
from tests.support.processes import Bench

APP = Workspace("acme/app")


class Desk(Bench):
    def __init__(self, folder, github):
        config = (
            f'[github]\napi_url = "{github.api_url}"\ntoken_file = "secrets/github"\ntrusted = ["friend"]'
        )
        super().__init__(folder, config, {"secrets/github": github.token})
        self.worker = GitHubWorker(self.config, load_secrets(self.config), self.processes)
        self.client = self.worker.client

    async def perform(self, order, stop=None):
        return await self.worker.perform(order, stop or asyncio.Event())

    def action(self, name, arguments, workspace=APP, **fields):
        return self.order(ActionJob(f"github/{name}", arguments), workspace=workspace, **fields)

    async def act(self, name, workspace=APP, **arguments):
        return await self.perform(self.action(name, arguments, workspace))

    async def attempt(self, script, workspace=APP, **fields):
        return await self.perform(self.command(script, workspace=workspace, **fields))

    async def work(self, script, workspace=APP, **fields):
        """What the script printed. It must succeed."""
        report = await self.attempt(script, workspace, **fields)
        assert report.outcome == "success", report
        return report.result["summary"].strip()

    def clone(self, run="r1"):
        return layout.run_folder(self.config, run) / "workspace"


def read(kind, payload, trusted=(), guid="guid"):
    return read_delivery(kind, guid, encode(payload), "application/json", trusted)


async def heard(github, now=0):
    """The facts in every webhook so far."""
    await github.settled()
    return [fact for sent in github.hook.sent for fact in read(sent.event, sent.payload).facts(now)]
