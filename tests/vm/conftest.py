import pytest

from tests.support.parts import program
from tests.vm.guest import install, wheels
from tests.vm.machine import QEMU, Machine


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """One machine for all tests, with the system service set up as the docs say."""
    for name in (QEMU, "mmdebstrap", "mke2fs"):
        program(name)
    machine = Machine(tmp_path_factory.mktemp("machine"), wheels(tmp_path_factory.mktemp("shared")))
    try:
        install(machine.boot())
        yield machine
    finally:
        machine.cut_power()


@pytest.fixture
def vm(installed):
    """What a test leaves stopped is started for the next."""
    installed.run("systemctl start rouse")
    return installed
