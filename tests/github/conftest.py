import pytest

from rouse.github import patience
from rouse.github.client import Client
from rouse.rehearsal.standin import StandIn
from tests.support.github import Desk
from tests.support.parts import program


@pytest.fixture
async def github(tmp_path):
    async with StandIn(tmp_path / "github") as github:
        yield github


@pytest.fixture
async def repo(github):
    return await github.create_repo("acme/app", {"README.md": "Hello\n"})


@pytest.fixture
async def client(github):
    client = Client(github.api_url, github.token)
    yield client
    await client.close()


@pytest.fixture
async def desk(tmp_path, github, repo, monkeypatch):
    program("bwrap")
    monkeypatch.setattr(patience, "FIRST_DELAY", 0.01)
    desk = Desk(tmp_path / "rouse", github)
    yield desk
    await desk.worker.close()
