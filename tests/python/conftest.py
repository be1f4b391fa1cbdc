import pytest

from rouse.engine.catalog import Catalog
from tests.python.programs import program


@pytest.fixture
def define(rig):
    async def define(text, name="flow"):
        (rig.folder / "workflows" / f"{name}.py").write_text(program(text))
        catalog = Catalog.load(rig.config)
        assert not catalog.problems, catalog.problems
        await rig.engine.reconfigure(rig.config, catalog)

    return define
