"""The listening socket: the one that systemd passes (sd_listen_fds(3)), or else a new one."""

import os
import socket

import structlog

from rouse.config import Config
from rouse.core.errors import Invalid

log = structlog.get_logger()

_FIRST_PASSED = 3
_REMEDY = "Give rouse.socket one ListenStream= with an address and a port, and no Accept=yes."


def listen(config: Config) -> tuple[socket.socket, str]:
    """The socket, and its address in the form of the key `listen`."""
    if passed := _passed():
        host, port = passed.getsockname()[:2]
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if config.listen not in (address, f"localhost:{port}"):
            log.warning("config.listen_ignored", listen=config.listen, socket=address)
        return passed, address
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        made = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        raise Invalid(
            f"Can't listen on {config.listen}: {error.strerror}. Change `listen` in the config."
        ) from None
    return made, f"{config.listen.rpartition(':')[0]}:{made.getsockname()[1]}"


def _passed() -> socket.socket | None:
    told = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("LISTEN_")}
    if told.get("LISTEN_PID") != str(os.getpid()):
        return None
    if (count := told.get("LISTEN_FDS")) != "1":
        raise Invalid(f"systemd passed {count} sockets, and Rouse takes one. {_REMEDY}")
    passed = socket.socket(fileno=_FIRST_PASSED)
    passed.set_inheritable(False)
    is_tcp = passed.family in (socket.AF_INET, socket.AF_INET6)
    if not (is_tcp and passed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)):
        passed.close()
        raise Invalid(f"The socket that systemd passed is not a TCP listener. {_REMEDY}")
    return passed
