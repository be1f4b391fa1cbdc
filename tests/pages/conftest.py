import pytest

from tests.pages.visitor import SOURCES, TICKET, Visitor


@pytest.fixture
def visitor(daemon):
    """Signed in to a daemon that has the ticket workflow."""
    daemon.configure(tables=SOURCES)
    daemon.define(TICKET)
    return Visitor(daemon.start()).sign_in()
