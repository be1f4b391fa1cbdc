"""Profiles for the real Claude Code and Codex, pointed at a scripted model with all else turned off."""

import os
from pathlib import Path

import pytest

from tests.support.parts import program

KEY = "dummy-key-for-the-scripted-model"

_PROGRAMS = {"claude": "@anthropic-ai/claude-code-linux-*/claude", "codex": ".bin/codex"}
_CLAUDE_ENV = """\
CLAUDE_CODE_MAX_RETRIES = "0"
CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = "1"
CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL = "1"
DISABLE_TELEMETRY = "1"
DISABLE_ERROR_REPORTING = "1"
"""
_CODEX_SETTINGS = """\
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", trace_exporter = "none", metrics_exporter = "none" }
[features]
plugins = false
remote_plugin = false
plugin_sharing = false
apps = false
daemon_updates = false
in_app_updates = false
api_key_model_discovery = false
skill_mcp_dependency_install = false
[model_providers.scripted]
name = "scripted"
wire_api = "responses"
requires_openai_auth = true
request_max_retries = 0
stream_max_retries = 0
"""


def installed(preset):
    """Where .ci/install-agents put the CLI."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("ROUSE_TEST_AGENTS") or cache / "rouse-agents")
    if preset == "codex":
        program("node")
    found = sorted((folder / "node_modules").glob(_PROGRAMS[preset]), key=lambda path: len(str(path)))
    return found[0] if found else pytest.skip(f"{preset} is not installed: run .ci/install-agents")


def scripted_profile(preset, url, name="coder", credential="api_key_file"):
    """The profile's TOML, and the files to write beside a config that has the default state_dir.

    Run it only inside `only_loopback()`. With no `credential`, the profile depends on its login.
    """
    table = f'[agents.{name}]\npreset = "{preset}"\ncommand = ["{installed(preset)}"]\n'
    files = {}
    if credential:
        table += f'{credential} = "secrets/{name}"\n'
        files[f"secrets/{name}"] = KEY
    if preset == "claude":
        return f'{table}[agents.{name}.env]\nANTHROPIC_BASE_URL = "{url}"\n{_CLAUDE_ENV}', files
    files[f"state/agents/{name}/config.toml"] = (
        f'chatgpt_base_url = "{url}"\n{_CODEX_SETTINGS}base_url = "{url}/v1"\n'
    )
    return f'{table}model = "scripted-model"\n', files
