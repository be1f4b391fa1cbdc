"""Signing a profile in, with a stand-in for its CLI."""

import os
import shutil

import pytest

from rouse.core.errors import Invalid
from rouse.processes.agents import login_command
from tests.support.parts import program
from tests.support.processes import Bench

PROFILE = '[agents.coder]\npreset = "codex"\ncommand = ["./codex"]\n'
FILES = {"codex": '#!/bin/sh\ncat "$CODEX_HOME/auth.json"', "secrets/key": "a-key-from-a-file"}


def test_another_user_is_refused_before_anything_is_made(tmp_path, monkeypatch):
    bench = Bench(tmp_path, PROFILE, FILES | {"state/token": ""})
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(Invalid, match="sudo -u"):
        login_command(bench.config, "coder")
    assert not (tmp_path / "state/agents").exists()


def test_a_login_that_a_key_would_override_is_refused(tmp_path):
    bench = Bench(tmp_path, f'{PROFILE}api_key_file = "secrets/key"', FILES)
    with pytest.raises(Invalid, match=r"Remove agents\.coder\.api_key_file"):
        login_command(bench.config, "coder")


async def test_two_launches_may_find_a_new_login_at_once(tmp_path, monkeypatch):
    program("bwrap")
    bench = Bench(tmp_path, PROFILE, FILES | {"state/agents/coder/auth.json": "signed in"})
    lasting = tmp_path / "state/agents/coder"

    def overtaken(path, **_):
        if path.name == "auth.json":
            (lasting / "auth.json").replace(path)

    monkeypatch.setattr(shutil, "rmtree", overtaken)
    await bench.perform(order := bench.agent("coder"))
    assert bench.output(order) == "signed in\n"
