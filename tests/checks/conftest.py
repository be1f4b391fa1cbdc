import pytest

from rouse.rehearsal.standin import StandIn
from tests.support.daemon import WEBHOOK_SECRET


@pytest.fixture
async def github(tmp_path):
    async with StandIn(tmp_path / "github", secret=WEBHOOK_SECRET) as github:
        yield github


@pytest.fixture
async def repo(github):
    return await github.create_repo("acme/app", {"README.md": "Hello\n"})
