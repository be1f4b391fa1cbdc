"""Wires the daemon together, starts it, reloads it and stops it."""

import asyncio
import faulthandler
import gc
import signal
from contextlib import AsyncExitStack, closing

import structlog
import uvloop
from aiohttp import web

from rouse.config import Config, load_config, load_secrets
from rouse.core.errors import Invalid
from rouse.engine.catalog import Catalog
from rouse.engine.engine import Engine
from rouse.engine.folders import Folders
from rouse.engine.link import Link
from rouse.engine.queries import Queries
from rouse.github.worker import GitHubWorker
from rouse.logs import configure_logging
from rouse.processes.launcher import Processes
from rouse.service import activation, watchdog
from rouse.service.drain import Drain
from rouse.service.notify import Notifier
from rouse.statedir import hold_state_dir, publish_address
from rouse.store import marks
from rouse.store.database import StoreError, open_reader, open_writer, unusable
from rouse.web.connections import Site
from rouse.web.context import Services
from rouse.web.server import build_application

log = structlog.get_logger()

_FIXED = ("listen", "state_dir", "shared_dir", "log_level")


def serve(config: Config) -> None:
    """Runs until SIGTERM or SIGINT. Processes are left running, for the next daemon to adopt."""
    faulthandler.enable()  # the watchdog's SIGABRT then shows where each thread hung
    with closing(configure_logging(config.log_level)), closing(Notifier()) as notifier:
        try:
            uvloop.run(_serve(config, notifier))
        except StoreError as error:
            raise unusable(config.database, error) from None


async def _serve(config: Config, notifier: Notifier) -> None:
    signals: asyncio.Queue[signal.Signals] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    async with AsyncExitStack() as stack:
        secrets = load_secrets(config)
        token = stack.enter_context(hold_state_dir(config))
        listener, address = activation.listen(config)
        stack.enter_context(listener)
        written = config
        config = config.model_copy(update={"listen": address})
        connection = await stack.enter_async_context(open_writer(config.database))
        reader = await stack.enter_async_context(open_reader(config.database))

        processes = Processes(config, secrets)
        processes.boot += await marks.lineage(reader)
        worker = GitHubWorker(config, secrets, processes)
        stack.push_async_callback(worker.close)
        link = Link(client=worker.client, webhooks=bool(secrets.github_webhook), release=worker.release)
        engine = Engine(connection, config, _load_catalog(config, None), worker, link=link)
        processes.listen(engine.dispatcher.locate)
        engine.retention.folders = Folders(config)
        await stack.enter_async_context(engine.running())

        services = Services(
            config=config,
            secrets=secrets,
            token=token,
            engine=engine,
            queries=Queries(engine.world, reader),
            processes=processes,
        )
        application, drain = build_application(services), Drain()
        application.middlewares.insert(0, drain.watch)
        runner = web.AppRunner(application, access_log=None, auto_decompress=False, shutdown_timeout=1)
        await runner.setup()
        assert runner.server
        stack.push_async_callback(runner.cleanup)
        # First, since a client that systemd kept waiting is served as soon as the site starts.
        publish_address(config, config.listener_url)
        site = Site(runner, listener)
        await site.start()
        stack.push_async_callback(drain.run, site, runner.server)
        if seconds := notifier.watchdog_seconds:
            stack.callback(asyncio.create_task(watchdog.feed(engine, seconds, notifier.alive)).cancel)
        gc.freeze()  # modules and wiring live for ever, and would only lengthen the collector's pauses
        notifier.ready(_status(services))
        log.info("daemon.ready", url=config.listener_url, workflows=len(engine.world.catalog.entries))

        while await signals.get() == signal.SIGHUP:
            notifier.reloading()
            refusal = "" if await _reload(written, services, worker) else " The new config was refused."
            notifier.ready(_status(services) + refusal)
        notifier.stopping()
        log.info("daemon.stopping", attempts=len(engine.dispatcher.attempts))


def _status(services: Services) -> str:
    """The line that `systemctl status` shows."""
    catalog = services.engine.world.catalog
    refused = f" Refused files: {len(catalog.problems)}." if catalog.problems else ""
    return f"Listening on {services.config.listen}. Workflows: {len(catalog.entries)}.{refused}"


def _load_catalog(config: Config, previous: Catalog | None) -> Catalog:
    catalog = Catalog.load(config, previous)
    for file, problems in catalog.problems.items():
        log.error("workflow.refused", file=file, problems=problems)
    for entry in catalog.entries.values():
        if entry.warnings:
            log.warning("workflow.warned", file=entry.definition.filename, warnings=entry.warnings)
    return catalog


async def _reload(written: Config, services: Services, worker: GitHubWorker) -> bool:
    """`written` is the config that the daemon started with. One that no longer loads changes nothing."""
    accepted = True
    try:
        config = load_config(written.path)
        if changed := [key for key in _FIXED if getattr(config, key) != getattr(written, key)]:
            log.warning("config.needs_restart", keys=changed)
        config = config.model_copy(update={key: getattr(services.config, key) for key in _FIXED})
        secrets = load_secrets(config)
    except Invalid as error:
        log.error("config.refused", problems=error.problems)
        config, secrets, accepted = services.config, services.secrets, False
    catalog = await asyncio.to_thread(_load_catalog, config, services.engine.world.catalog)
    services.config, services.secrets = config, secrets
    services.processes.reconfigure(config, secrets)
    worker.reconfigure(config, secrets)
    services.engine.link.webhooks = bool(secrets.github_webhook)
    await services.engine.reconfigure(config, catalog)
    log.info("daemon.reloaded", workflows=len(catalog.entries))
    return accepted
