"""Every key of the config file, with its type and default."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from rouse.core import placement
from rouse.core.errors import Invalid
from rouse.core.times import parse_duration

CREDENTIALS = "$CREDENTIALS_DIRECTORY"


def _folder(info: ValidationInfo) -> Path:
    return info.context["folder"] if info.context else Path.cwd()


def _path(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not value or "\0" in str(value):
        raise ValueError("Write a path in quotes.")
    return Path(os.path.normpath(_folder(info) / os.path.expanduser(value)))  # noqa: PTH111 (never raises)


def _secret_path(value: object, info: ValidationInfo) -> Path:
    if isinstance(value, str) and value.startswith(f"{CREDENTIALS}/"):
        # Only the service has this variable, and the CLI must still load the file.
        if not (folder := os.environ.get(CREDENTIALS[1:])):
            return Path(value)
        value = folder + value.removeprefix(CREDENTIALS)
    return _path(value, info)


def _command(argv: list[str], info: ValidationInfo) -> list[str]:
    if not argv or not argv[0]:
        raise ValueError('Name the program first, as in ["./my-agent", "--quiet"].')
    program = str(_path(argv[0], info)) if "/" in argv[0] else argv[0]
    return [
        program,
        *(str(_path(word, info)) if word.startswith(("./", "../")) else word for word in argv[1:]),
    ]


def _duration(value: object) -> int:
    try:
        if duration := parse_duration(value if isinstance(value, str) else ""):
            return duration
    except Invalid:
        pass
    raise ValueError('Write a duration above zero, such as "12h" or "30d".')


def _listen(text: str) -> str:
    match = re.fullmatch(r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})", text)
    if not match or int(match[1]) > 65535:
        raise ValueError('Write a host and a port up to 65535, such as "127.0.0.1:8787" or "[::1]:8787".')
    return text


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", text) or not urlsplit(text).hostname:
        raise ValueError('Write an address with no login or query, such as "https://example.org".')
    return text.rstrip("/")


def _matching(pattern: str, remedy: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(remedy)
        return text

    return AfterValidator(check)


def _not_reserved(name: str) -> str:
    if name in ("github", "rouse"):
        raise ValueError("The sources github and rouse are built in. Choose another name.")
    return name


FilePath = Annotated[Path, PlainValidator(_path)]
SecretPath = Annotated[Path, PlainValidator(_secret_path)]
Duration = Annotated[int, PlainValidator(_duration)]
Url = Annotated[str, AfterValidator(_url)]
Count = Annotated[int, Field(ge=1)]
Name = Annotated[
    str,
    _matching(r"\w[\w.-]{0,63}", 'Use up to 64 letters, digits, "_", "-" and ".", starting with a letter.'),
]
Variable = Annotated[
    str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", 'Use letters, digits and "_", starting with a letter.')
]


class Table(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, validate_default=True, defer_build=True
    )


class GitHub(Table):
    webhook_secret_file: SecretPath | None = None
    token_file: SecretPath | None = None
    api_url: Url = "https://api.github.com"
    trusted: list[str] = []


class Resources(Table):
    """What a job asks of Slurm. What is left out is the cluster's default."""

    partition: Annotated[str, AfterValidator(placement.check_partition)] | None = None
    cpus: Count | None = None
    memory: Annotated[str, AfterValidator(placement.check_memory)] | None = None
    options: list[Annotated[str, AfterValidator(placement.check_option)]] = []


class Slurm(Resources):
    """The defaults of every job, and how jobs are followed. Durations are in milliseconds."""

    max_jobs: Count = 200
    poll: Duration = Field(default="2s")  # type: ignore[assignment]
    settle: Duration = Field(default="70s")  # type: ignore[assignment]


class Profile(Table):
    """How to launch one kind of agent: a preset, or any command."""

    preset: Literal["claude", "codex"] | None = None
    command: Annotated[list[str], AfterValidator(_command)] | None = None
    model: str | None = None
    args: list[str] = []
    env: dict[Variable, str] = {}
    api_key_file: SecretPath | None = None
    oauth_token_file: SecretPath | None = None
    executor: Literal["local", "slurm"] = "local"
    slurm: Resources | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.preset and not self.command:
            raise ValueError('Give it preset = "claude" or "codex", or a command.')
        if not self.preset and (self.model or self.api_key_file):
            raise ValueError("Only a preset takes model and api_key_file. Use args and env with a command.")
        if self.oauth_token_file and self.preset != "claude":
            raise ValueError('Only preset = "claude" takes oauth_token_file. Remove it.')
        if self.oauth_token_file and self.api_key_file:
            raise ValueError("It has both api_key_file and oauth_token_file. Keep one.")
        if self.slurm and self.executor != "slurm":
            raise ValueError('It has a slurm table but would run here. Add executor = "slurm", or remove it.')
        return self


class Source(Table):
    secret_file: SecretPath


class NamedSecret(Table):
    file: SecretPath
    workflows: list[str] = []
    optional: bool = False


class Retention(Table):
    """In milliseconds."""

    events: Duration = Field(default="30d")  # type: ignore[assignment]
    runs: Duration = Field(default="90d")  # type: ignore[assignment]


class Config(Table):
    listen: Annotated[str, AfterValidator(_listen)] = "127.0.0.1:8787"
    state_dir: FilePath = Path("state")
    shared_dir: FilePath | None = None
    workflows_dir: FilePath = Path("workflows")
    max_processes: Count = 32
    max_agents: Count = 4
    sandbox: Literal["bubblewrap", "none"] = "bubblewrap"
    sandbox_readable: list[FilePath] = []
    public_url: Url | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    github: GitHub = Field(default_factory=GitHub)
    agents: dict[Name, Profile] = {}
    sources: dict[Annotated[Name, AfterValidator(_not_reserved)], Source] = {}
    secrets: dict[Variable, NamedSecret] = {}
    retention: Retention = Field(default_factory=Retention)
    slurm: Slurm = Field(default_factory=Slurm)

    _path: Path | None = PrivateAttr(None)

    @property
    def path(self) -> Path | None:
        """The file that this was read from."""
        return self._path

    @property
    def host(self) -> str:
        return self.listen.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])

    @property
    def listener_url(self) -> str:
        """Where a client on this machine finds the daemon."""
        host = self.listen.rpartition(":")[0]
        return f"http://{ {'0.0.0.0': '127.0.0.1', '[::]': '[::1]'}.get(host, host) }:{self.port}"

    @property
    def url(self) -> str:
        """The start of links."""
        return self.public_url or self.listener_url

    @property
    def files_dir(self) -> Path:
        """Holds runs/, mirrors/ and agents/: all that a cluster's nodes must reach."""
        return self.shared_dir or self.state_dir

    @property
    def has_cluster_agents(self) -> bool:
        return any(profile.executor != "local" for profile in self.agents.values())

    @property
    def database(self) -> Path:
        return self.state_dir / "rouse.db"

    @property
    def token_file(self) -> Path:
        return self.state_dir / "token"

    @property
    def secret_files(self) -> dict[str, Path]:
        """Every secret file, by the key that names it."""
        files = {
            "github.webhook_secret_file": self.github.webhook_secret_file,
            "github.token_file": self.github.token_file,
            **{f"sources.{name}.secret_file": source.secret_file for name, source in self.sources.items()},
            **{f"secrets.{name}.file": secret.file for name, secret in self.secrets.items()},
        }
        for name, profile in self.agents.items():
            files[f"agents.{name}.api_key_file"] = profile.api_key_file
            files[f"agents.{name}.oauth_token_file"] = profile.oauth_token_file
        return {key: path for key, path in files.items() if path}
