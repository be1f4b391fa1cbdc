"""The scenarios that ship in config/, and those in the docs."""

import re
from pathlib import Path

import pytest

from rouse.authoring.files import workflow_files
from rouse.rehearsal.coverage import routes_of, routes_taken
from rouse.rehearsal.export import export
from rouse.rehearsal.history import Recording
from rouse.rehearsal.replay import replay
from rouse.rehearsal.suite import load_suite, load_workflow
from rouse.testing import scenarios

ROOT = Path(__file__).parents[2]
WORKFLOWS = ROOT / "config" / "workflows"


@pytest.mark.parametrize("file", workflow_files(WORKFLOWS), ids=lambda file: file.stem)
async def test_each_example_passes_scenarios_that_take_all_its_routes(file):
    suite = load_suite(file.with_suffix(".test.yaml"))
    workflow, played = suite.main.workflow, [await suite.play(each) for each in suite.scenarios]
    assert [problem for each in played for problem in each.problems] + suite.unused_defaults(played) == []
    assert set(routes_of(workflow)) <= {
        route for each in played for route in routes_taken(workflow, each.log)
    }
    for scenario, each in zip(suite.scenarios, played, strict=True):
        if each.log and not scenario.given_children:  # these logs have verdicts on CI, and triggers
            assert replay(workflow, each.log, load_workflow(file).workflow) == (len(each.log), None, 0, {})
            assert "manual" not in (await export(Recording(workflow, file.name, each.log))).text


@pytest.mark.parametrize(
    "scenario",
    scenarios(WORKFLOWS / "fix-issue.test.yaml", workflow=ROOT / "config" / "python" / "fix_issue.py"),
    ids=str,
)
def test_fix_issue_in_python_passes_the_same_scenarios(scenario):
    scenario.play()


def test_the_docs_scenarios_pass(tmp_path):
    blocks = re.findall(
        r"```yaml\n# (\S+)\.test\.yaml\n(.*?)```", (ROOT / "docs" / "testing.md").read_text(), re.DOTALL
    )
    assert blocks
    for name, text in blocks:
        (file := tmp_path / f"{name}.test.yaml").write_text(text)
        for scenario in scenarios(file, workflow=WORKFLOWS / f"{name}.yaml"):
            scenario.play()


async def test_a_yaml_run_replays_on_the_python_workflow():
    suite = load_suite(WORKFLOWS / "fix-issue.test.yaml")
    python = load_workflow(ROOT / "config" / "python" / "fix_issue.py").workflow
    for log in filter(None, [(await suite.play(each)).log for each in suite.scenarios]):
        assert replay(suite.main.workflow, log, python, path_only=True) == (len(log), None, 0, {})
