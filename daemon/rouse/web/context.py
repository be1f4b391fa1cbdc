"""What handlers share."""

from dataclasses import dataclass

from aiohttp import web

from rouse.config import Config, Secrets
from rouse.engine.engine import Engine
from rouse.engine.queries import Queries
from rouse.processes.launcher import Processes


@dataclass(slots=True, kw_only=True)
class Services:
    """A reload replaces `config` and `secrets`."""

    config: Config
    secrets: Secrets
    token: str
    engine: Engine
    queries: Queries
    processes: Processes


SERVICES = web.AppKey("services", Services)
