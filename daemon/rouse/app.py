"""Wires the daemon together, starts it, reloads it and stops it."""

import asyncio
import signal
import socket
from contextlib import AsyncExitStack

import structlog
import uvloop
from aiohttp import web

from rouse.config import Config, load_config, load_secrets
from rouse.core.errors import Invalid
from rouse.engine.catalog import Catalog
from rouse.engine.engine import Engine
from rouse.engine.link import Link
from rouse.engine.queries import Queries
from rouse.github.worker import GitHubWorker
from rouse.logs import configure_logging
from rouse.processes.launcher import Processes
from rouse.statedir import hold_state_dir, publish_address
from rouse.store.database import open_reader, open_writer
from rouse.web.context import Services
from rouse.web.server import build_application

log = structlog.get_logger()

_FIXED = ("listen", "state_dir", "log_level")


def serve(config: Config) -> None:
    """Runs until SIGTERM or SIGINT. Processes are left running, for the next daemon to adopt."""
    configure_logging(config.log_level)
    uvloop.run(_serve(config))


async def _serve(config: Config) -> None:
    signals: asyncio.Queue[signal.Signals] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    async with AsyncExitStack() as stack:
        secrets = load_secrets(config)
        token = stack.enter_context(hold_state_dir(config))
        listener = stack.enter_context(_bind(config))
        written = config
        config = config.model_copy(
            update={"listen": f"{config.listen.rpartition(':')[0]}:{listener.getsockname()[1]}"}
        )
        connection = await stack.enter_async_context(open_writer(config.database))
        reader = await stack.enter_async_context(open_reader(config.database))

        processes = Processes(config, secrets)
        worker = GitHubWorker(config, secrets, processes)
        stack.push_async_callback(worker.close)
        link = Link(client=worker.client, webhooks=bool(secrets.github_webhook), release=worker.release)
        engine = Engine(connection, config, _load_catalog(config, None), worker, link=link)
        await stack.enter_async_context(engine.running())

        services = Services(
            config=config,
            secrets=secrets,
            token=token,
            engine=engine,
            queries=Queries(engine.world, reader),
            processes=processes,
        )
        runner = web.AppRunner(
            build_application(services), access_log=None, auto_decompress=False, shutdown_timeout=1
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener, backlog=1024).start()
        publish_address(config, config.listener_url)
        log.info("daemon.ready", url=config.listener_url, workflows=len(engine.world.catalog.entries))

        while await signals.get() == signal.SIGHUP:
            await _reload(written, services, worker)
        log.info("daemon.stopping", attempts=len(engine.dispatcher.attempts))


def _bind(config: Config) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        return socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        raise Invalid(
            f"Can't listen on {config.listen}: {error.strerror}. Change `listen` in the config."
        ) from None


def _load_catalog(config: Config, previous: Catalog | None) -> Catalog:
    catalog = Catalog.load(config, previous)
    for file, problems in catalog.problems.items():
        log.error("workflow.refused", file=file, problems=problems)
    for entry in catalog.entries.values():
        if entry.warnings:
            log.warning("workflow.warned", file=entry.definition.filename, warnings=entry.warnings)
    return catalog


async def _reload(written: Config, services: Services, worker: GitHubWorker) -> None:
    """`written` is the config that the daemon started with. One that no longer loads changes nothing."""
    try:
        config = load_config(written.path)
        if changed := [key for key in _FIXED if getattr(config, key) != getattr(written, key)]:
            log.warning("config.needs_restart", keys=changed)
        config = config.model_copy(update={key: getattr(services.config, key) for key in _FIXED})
        secrets = load_secrets(config)
    except Invalid as error:
        log.error("config.refused", problems=error.problems)
        config, secrets = services.config, services.secrets
    catalog = await asyncio.to_thread(_load_catalog, config, services.engine.world.catalog)
    services.config, services.secrets = config, secrets
    services.processes.reconfigure(config, secrets)
    worker.reconfigure(config, secrets)
    services.engine.link.webhooks = bool(secrets.github_webhook)
    await services.engine.reconfigure(config, catalog)
    log.info("daemon.reloaded", workflows=len(catalog.entries))
