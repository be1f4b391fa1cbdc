import re
from pathlib import Path

import pytest
from pydantic import ValidationError

from rouse.config import load_config, load_secrets
from rouse.core.errors import Invalid
from rouse.core.limits import DAY
from tests.support.parts import ROOT

EXAMPLE = (ROOT / "config/rouse.toml").read_text()
FULL = re.sub(r"(?m)^# (?=\[|\w+ = )", "", EXAMPLE)


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "rouse.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(tmp_path / "rouse.toml")

    return load


def problems(function, argument):
    with pytest.raises(Invalid) as caught:
        function(argument)
    return caught.value.problems


def test_the_example_shows_the_defaults(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    defaults = load_config(None)
    assert dict(load(EXAMPLE)) | {"agents": {}, "secrets": {}} == dict(defaults)
    assert (defaults.path, defaults.url, defaults.retention.runs) == (None, "http://127.0.0.1:8787", 90 * DAY)
    assert (defaults.database, defaults.token_file) == (tmp_path / "state/rouse.db", tmp_path / "state/token")
    with pytest.raises(ValidationError):
        defaults.listen = "elsewhere:1"


def test_paths_start_from_the_file(load, tmp_path):
    config = load(FULL + '[agents.script]\ncommand = ["python3", "./agent.py", "a/b"]')
    assert config.path == tmp_path / "rouse.toml"
    assert config.github.token_file == tmp_path / "secrets/github"
    assert config.agents["custom"].command == [str(tmp_path / "my-agent"), "--quiet"]
    assert config.agents["script"].command == ["python3", str(tmp_path / "agent.py"), "a/b"]
    assert config.url == "https://rouse.example.org"


@pytest.mark.parametrize(
    ("listen", "host", "port", "url"),
    [("0.0.0.0:0", "0.0.0.0", 0, "http://127.0.0.1:0"), ("[::1]:80", "::1", 80, "http://[::1]:80")],
)
def test_splits_the_listener(load, listen, host, port, url):
    config = load(f'listen = "{listen}"')
    assert (config.host, config.port, config.url) == (host, port, url)


def test_a_missing_file_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "given.toml: No such file" in problems(load_config, Path("given.toml"))[0]


def test_gives_every_problem_at_once(load, tmp_path):
    found = problems(
        load,
        """
        listen = "8787"
        max_agents = 0
        max_processes = "4"
        sandbox = "docker"
        statedir = "x"
        public_url = "https://me:pasted@example.org"
        [github]
        token = "pasted"
        log_level = "debug"
        trusted = "octocat"
        [agents.a]
        [agents.b]
        command = "./agent"
        env = { KEY = ["pasted"] }
        [sources]
        other = "pasted"
        [sources.github]
        secret_file = "x"
        [secrets]
        A = "pasted"
        B = { workflows = [] }
        [retention]
        runs = 30
        """,
    )
    assert "pasted" not in "".join(found)
    assert {problem.removeprefix(f"{tmp_path}/rouse.toml: ") for problem in found} >= {
        "max_agents: 0 is not allowed. Write 1 or more.",
        'max_processes: "4" is not allowed. Write a whole number, without quotes.',
        """sandbox: "docker" is not allowed. Write 'bubblewrap' or 'none'.""",
        'statedir: there is no such key. Did you mean "state_dir"?',
        'github.token: there is no such key. Did you mean "token_file"?',
        "github.log_level: there is no such key. Move it above the first [table].",
        'agents.a: Give it preset = "claude" or "codex", or a command.',
        "sources.github: The sources github and rouse are built in. Choose another name.",
        "secrets.B.file: this key is missing. Add it.",
        'retention.runs: 30 is not allowed. Write a duration above zero, such as "12h" or "30d".',
    }
    assert len(found) == 17


def test_reads_a_file_as_people_save_it(load):
    text = FULL.replace('"state"', '"état"')
    assert load("\ufeff" + text.replace("\n", "\r\n")) == load(text)
    assert "Save it as UTF-8" in problems(load, text.encode("utf-16"))[0]
    assert re.search("rouse.toml:2: .*once", problems(load, "max_agents = 1\nmax_agents = 2\n")[0])
    assert "no-break space" in problems(load, "max_agents =\xa01")[0]
    assert "rouse.toml:1: not valid TOML" in problems(load, "sandbox = none")[0]


def test_reads_secrets_apart_from_the_config(load, tmp_path):
    config = load(FULL)
    assert len(problems(load_secrets, config)) == 5
    (tmp_path / "secrets").mkdir()
    texts = {
        "webhook": "hook\n",
        "github": "\ufefftoken\r\n",
        "deploys": "d e",
        "npm": "a\nb\n",
        "anthropic": "key",
    }
    for name, text in texts.items():
        (tmp_path / "secrets" / name).write_bytes(text.encode())
    secrets = load_secrets(config)
    assert (secrets.github_webhook, secrets.github_token) == ("hook", "token")
    named = {"NPM_TOKEN": "a\nb", "CHAT_WEBHOOK": ""}  # the optional one has no file
    assert (secrets.sources, secrets.named) == ({"deploys": "d e"}, named)
    assert secrets.agents == {"coder": "key"}
    assert "hook" not in repr(secrets)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"\n", "is empty"), (b"value\xff", "not UTF-8"), (b"value\0", "NUL"), (b"value" * 20_000, "64 KiB")],
    ids=range(4),
)
def test_refuses_a_bad_secret_without_showing_it(load, tmp_path, data, cause):
    (tmp_path / "s").write_bytes(data)
    [problem] = problems(load_secrets, load('github.token_file = "s"'))
    assert cause in problem
    assert "github.token_file" in problem
    assert "value" not in problem


def test_takes_secrets_from_systemds_credentials(load, tmp_path, monkeypatch):
    text = 'github.token_file = "$CREDENTIALS_DIRECTORY/github"'
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    assert "LoadCredential" in problems(load_secrets, load(text))[0]
    (tmp_path / "github").write_text("token")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert load_secrets(load(text)).github_token == "token"
