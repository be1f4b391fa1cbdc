import os
import subprocess

import pytest

from tests.support.parts import program

pytest.register_assert_rewrite("tests.faults.ledger", "tests.faults.storm")


@pytest.fixture
def small_disk(tmp_path):
    """A 16 MiB disk as `state_dir`, in a mount namespace of this test's. Ask for it before `daemon`."""
    mount, state = program("mount"), tmp_path / "state"
    state.mkdir()
    before, here = os.open("/proc/thread-self/ns/mnt", os.O_RDONLY), os.open(".", os.O_RDONLY)
    try:
        try:
            os.unshare(os.CLONE_NEWNS)
        except PermissionError:
            pytest.skip("only root can make a mount namespace")
        try:
            subprocess.run([mount, "--make-rprivate", "/"], check=True)
            subprocess.run([mount, "-t", "tmpfs", "-o", "size=16m,mode=700", "small", state], check=True)
            yield state
        finally:
            os.unshare(os.CLONE_FS)  # threads that began meanwhile share it, and setns refuses that
            os.setns(before, os.CLONE_NEWNS)
            os.fchdir(here)
    finally:
        os.close(before)
        os.close(here)
