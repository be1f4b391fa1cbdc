import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("ROUSE_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"CI has every part, so a skip is a failure: {report.longrepr[2]}"
    return report
