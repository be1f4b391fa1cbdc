"""Cuts a test off from every network but loopback."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.parts import program


@contextmanager
def only_loopback():
    """Moves this thread into a new network namespace, with the threads, sockets and processes that it starts.

    Enter it in a plain fixture, before anything listens. It needs root, and skips the test without.
    """
    ip = program("ip")
    before = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        try:
            os.unshare(os.CLONE_NEWNET)
        except PermissionError:
            pytest.skip("only root can make a network namespace")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            os.setns(before, os.CLONE_NEWNET)
    finally:
        os.close(before)
