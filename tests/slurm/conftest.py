import pytest

from rouse.processes.slurm import executor
from tests.support.slurm import started_cluster


@pytest.fixture(scope="session")
def shared_cluster():
    """One for each xdist worker, since tests stop its controller and its nodes."""
    with started_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    monkeypatch.setattr(executor, "_EXPLAIN_SECONDS", 60)  # a busy controller is slow to name a cause
    with shared_cluster.entered():
        yield shared_cluster
        shared_cluster.clear()
