import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.daemon import Daemon
from tests.support.rig import Rig

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# No command that a test runs may find the developer's own service. An environment made afresh must set it too.
os.environ["ROUSE_CONFIG"] = ""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("ROUSE_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"CI has every part, so a skip is a failure: {report.longrepr[2]}"
    return report


@pytest.fixture
async def rig(tmp_path):
    """Every test that uses it also shows that the cached rows equal the fold."""
    rig = Rig(tmp_path)
    await rig.open()
    yield rig
    await rig.close()
    assert await rig.differences() == []


@pytest.fixture
def daemon(tmp_path):
    """Not yet started, so that the test can first give it workflows and settings."""
    daemon = Daemon(tmp_path)
    yield daemon
    daemon.close()
