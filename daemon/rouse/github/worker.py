"""The engine's worker: carries out `github/*` actions itself, and gives processes their workspace."""

import asyncio

from rouse.config import Config, Secrets
from rouse.core.errors import RouseError
from rouse.core.jobs import ActionJob, Order, Report
from rouse.github.actions import act
from rouse.github.actions.call import Launcher
from rouse.github.checkout import Checkouts
from rouse.github.client import Client
from rouse.github.patience import persist


class GitHubWorker:
    def __init__(self, config: Config, secrets: Secrets, processes: Launcher) -> None:
        self.client = Client(config.github.api_url, secrets.github_token)
        self._checkouts = Checkouts(config, secrets, self.client)
        self._processes = processes

    def reconfigure(self, config: Config, secrets: Secrets) -> None:
        """Of this worker alone: whoever made `processes` reconfigures that."""
        self.client.configure(config.github.api_url, secrets.github_token)
        self._checkouts.config, self._checkouts.secrets = config, secrets

    async def close(self) -> None:
        await self.client.close()

    async def release(self, run_id: str) -> None:
        """Remove a finished run's clone, and with it any work that was not pushed."""
        await self._checkouts.remove(run_id)

    @property
    def boot(self) -> str:
        return self._processes.boot

    def has_ended(self, order: Order) -> bool:
        return not isinstance(order.job, ActionJob) and self._processes.has_ended(order)

    async def perform(self, order: Order, stop: asyncio.Event) -> Report:
        checkouts, workdir = self._checkouts, None
        try:
            if isinstance(order.job, ActionJob):
                return await act(order.job, order, stop, self.client, checkouts, self._processes)
            if workspace := order.workspace:
                # A process that has started has its clone, so adopting it never waits for the network.
                clone = checkouts.ready(order.run) or await persist(
                    lambda: checkouts.prepare(order, workspace), order, stop
                )
                workdir = checkouts.workspaces.workdir(clone)
        except RouseError as error:
            return Report(outcome="failure", error=str(error))
        except OSError as error:
            return Report(
                outcome="failure", error=f"{error}. Check the free space and permissions of state_dir."
            )
        return await self._processes.perform(order, stop, workdir)
