"""Where a service's files lie, unless its config says otherwise."""

import os
from pathlib import Path
from typing import NamedTuple


class Places(NamedTuple):
    scope: str  # "system" or "user", as systemd calls them
    config: Path
    state: Path
    units: Path


SYSTEM = Places("system", Path("/etc/rouse/rouse.toml"), Path("/var/lib/rouse"), Path("/etc/systemd/system"))


def of_user() -> Places:
    def base(variable: str, default: str) -> Path:
        return Path(os.environ.get(variable) or os.path.expanduser(default))  # noqa: PTH111 (never raises)

    config, state = base("XDG_CONFIG_HOME", "~/.config"), base("XDG_STATE_HOME", "~/.local/state")
    return Places("user", config / "rouse/rouse.toml", state / "rouse", config / "systemd/user")
