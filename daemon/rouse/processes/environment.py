"""Builds a process's environment. Nothing of the daemon's gets in but what is listed here."""

import os
import re
from collections.abc import Mapping

from rouse.config import Config, Secrets
from rouse.core.errors import Invalid, did_you_mean
from rouse.core.jobs import Env, Order, Secret

_ALLOWED = {
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "TMPDIR"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
}
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def inherited() -> dict[str, str]:
    allowed = {
        name: value for name, value in os.environ.items() if name in _ALLOWED or name.startswith("LC_")
    }
    return {"PATH": os.defpath} | allowed


def of_attempt(order: Order, updates: str) -> dict[str, str]:
    return {
        "ROUSE_RUN": order.run,
        "ROUSE_STEP": order.step,
        "ROUSE_VISIT": order.visit_id,
        "ROUSE_ATTEMPT": str(order.attempt),
        "ROUSE_OUTPUT": updates,
    }


def of_step(env: Env, order: Order, config: Config, secrets: Secrets) -> dict[str, str]:
    def reveal(name: str) -> str:
        if order.posted:
            raise Invalid(f'A posted plan can\'t use the secret "{name}". Put the workflow in workflows_dir.')
        if name not in config.secrets:
            hint = did_you_mean(name, config.secrets)
            raise Invalid(f'There is no secret "{name}".{hint} Add it to the config as [secrets.{name}].')
        if order.workflow not in config.secrets[name].workflows:
            raise Invalid(
                f'The workflow "{order.workflow}" may not use the secret "{name}". '
                f"Add it to secrets.{name}.workflows in the config."
            )
        return secrets.named[name]

    return {
        name: "".join(reveal(piece.secret) if isinstance(piece, Secret) else piece for piece in pieces)
        for name, pieces in env.items()
    }


def check(argv: list[str], env: Mapping[str, str]) -> None:
    """Refuses what the kernel or the shell can't pass on. Names no value, since it may be a secret."""
    if not argv or not argv[0]:
        raise Invalid("The command is empty. Name a program first.")
    for index, argument in enumerate(argv):
        if "\0" in argument:
            raise Invalid(f"Argument {index} holds a NUL character, which no command can take. Remove it.")
    for name, value in env.items():
        if not _NAME.fullmatch(name):
            raise Invalid(f'"{name[:80]}" can\'t name a variable. Use letters, digits and "_".')
        if "\0" in value:
            raise Invalid(f"The variable {name} holds a NUL character, which no variable can. Remove it.")
