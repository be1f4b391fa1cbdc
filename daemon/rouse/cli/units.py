"""Fills the units that ship with Rouse in with this installation's paths."""

import os
import re
import socket
import sys

from rouse.bundled import bundled
from rouse.config import Config
from rouse.core.errors import Invalid

# Without -P, files in the service's working folder could pass for modules.
PROGRAM = (sys.executable, "-P", "-m", "rouse")


def units(scope: str, config: Config) -> dict[str, str]:
    """The text of each, by file name."""
    arguments = [word.replace("$", "$$") for word in (*PROGRAM[1:], "serve", "--config", str(config.path))]
    search = dict.fromkeys(folder for folder in os.get_exec_path() if folder.startswith("/"))
    values = {
        "ExecStart": _words(PROGRAM[0], *arguments),
        "ListenStream": _address(config),
        "ReadWritePaths": _words(
            *map(str, dict.fromkeys((config.state_dir, config.files_dir))), "/tmp", "/var/tmp"
        ),
        "Environment": _words(f"PATH={':'.join(search)}"),
    }
    setting = re.compile(rf"^({'|'.join(values)})=.*", re.MULTILINE)
    return {
        name: setting.sub(
            lambda found: f"{found[1]}={values[found[1]]}",
            (bundled("systemd") / scope / name).read_text(encoding="utf-8"),
        )
        for name in ("rouse.socket", "rouse.service")
    }


def _words(*words: str) -> str:
    """Quoted as in systemd.syntax(7)."""
    for word in words:
        if not word.isprintable() or re.search(r"""["'\\]""", word):
            raise Invalid(f"A unit can't name {word!r}. Use a path with no quote, backslash or line break.")
    return " ".join(f'"{word}"' if " " in word else word for word in words).replace("%", "%%")


def _address(config: Config) -> str:
    """A socket unit takes neither a host's name nor port 0."""
    remedy = 'Set `listen` to an address and a port, such as "127.0.0.1:8787".'
    if not config.port:
        raise Invalid(f"{config.path}: a service needs a fixed port. {remedy}")
    if ":" in config.host:
        return config.listen
    try:
        return f"{socket.gethostbyname(config.host)}:{config.port}"
    except OSError, UnicodeError:
        raise Invalid(f'{config.path}: the host "{config.host}" has no address. {remedy}') from None
