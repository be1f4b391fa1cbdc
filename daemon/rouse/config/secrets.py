"""Reads the secret files that the config names. No value appears in a repr or an error."""

from dataclasses import dataclass, field
from pathlib import Path

from rouse.config.model import CREDENTIALS, Config
from rouse.core.errors import Invalid
from rouse.core.limits import KIB

_LARGEST = 64 * KIB  # the kernel takes no variable above 128 KiB


@dataclass(frozen=True, repr=False)
class Secrets:
    github_webhook: str | None = None
    github_token: str | None = None
    sources: dict[str, str] = field(default_factory=dict)
    named: dict[str, str] = field(default_factory=dict)
    agents: dict[str, str] = field(default_factory=dict)  # each profile's API key or OAuth token

    def values(self) -> set[str]:
        tables = [*self.sources.values(), *self.named.values(), *self.agents.values()]
        return {value for value in (self.github_webhook, self.github_token, *tables) if value}


def load_secrets(config: Config) -> Secrets:
    values: dict[Path | None, str] = {}
    problems = []
    optional = {f"secrets.{name}.file" for name, secret in config.secrets.items() if secret.optional}
    for key, path in config.secret_files.items():
        try:
            values[path] = (
                "" if key in optional and not path.exists() else _read(path, key.startswith("secrets."))
            )
        except Invalid as error:
            problems.append(f"{config.path}: {key}: {path} {error}")
    if problems:
        raise Invalid(*problems)
    return Secrets(
        github_webhook=values.get(config.github.webhook_secret_file),
        github_token=values.get(config.github.token_file),
        sources={name: values[source.secret_file] for name, source in config.sources.items()},
        named={name: values[secret.file] for name, secret in config.secrets.items()},
        agents={
            name: values[file]
            for name, profile in config.agents.items()
            if (file := profile.api_key_file or profile.oauth_token_file)
        },
    )


def _read(path: Path, for_steps: bool) -> str:
    """A secret for steps may be any text, such as a private key. The rest are tokens."""
    if path.parts[0] == CREDENTIALS:
        raise Invalid("needs systemd's credentials. Add LoadCredential= to the unit, or write a plain path.")
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
        if len(data) > _LARGEST:
            raise Invalid("is larger than 64 KiB. Put only the secret in it.")
        text = data.decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
    except OSError as error:
        raise Invalid(f"can't be read ({error.strerror}). Put the secret there, for this user.") from None
    except UnicodeError:
        raise Invalid("is not UTF-8. Save it as UTF-8.") from None
    if not text.strip():
        raise Invalid("is empty. Put the secret in it, or remove the key.")
    if "\0" in text:
        raise Invalid("holds a NUL character. Save it as UTF-8.")
    if len(lines := [line for line in text.splitlines() if line.strip()]) == 1:
        text = lines[0]
    if not for_steps and (len(lines) > 1 or text != text.strip()):
        cause = "has more than one line" if len(lines) > 1 else "has a space at its start or end"
        raise Invalid(f"{cause}. Put only the secret in it.")
    return text
