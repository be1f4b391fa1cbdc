"""How Python files load, and what is refused."""

import gc
import linecache
import subprocess
import sys
import weakref

import pytest

import rouse
from rouse.authoring import results
from rouse.authoring.compiler import Surroundings, compile_definition
from rouse.authoring.files import read_definition
from rouse.core.errors import Invalid
from rouse.core.workflow import Definition
from tests.python.programs import DOCUMENTED, EXAMPLE, load, program
from tests.support import authoring

AROUND = Surroundings(
    profiles=["coder", "reviewer"],
    sources=["deploys", "monitor"],
    secrets={"DEPLOY_TOKEN": ["release"]},
    workflows={"mend": load(DOCUMENTED[0])},
)
START = 'class S(State): n = input_channel(int)\nflow = Workflow("w", S); a = flow.step("a")\n'


@pytest.mark.parametrize("text", DOCUMENTED, ids=range(len(DOCUMENTED)))
def test_the_documented_examples_load(text):
    assert compile_definition(Definition("python", text, "w.py"), AROUND).warnings == ()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("def broken(:", "SyntaxError"),
        ("1 / 0", "ZeroDivisionError"),
        ("sys.exit(3)", "stopped while loading"),
        ("raise KeyboardInterrupt", "stopped while loading"),
        ("import my_helpers", "can't import its neighbours"),
        ("from . import my_helpers", "can't import its neighbours"),
        ('other = Workflow("x", S)', "second workflow"),
        ('flow.step("a")', "given twice, first on line 3"),
        ('flow.step("end")', "reserved"),
        ('flow.step("b", needs=["a"])', "not their names"),
        ('flow.step("b", needs=a)', "needs=[a]"),
        ('flow.step("b", max_visit=3)', 'Did you mean "max_visits"?'),
        ('flow.step("b", max_visits=0)', "greater than or equal to 1"),
        ('flow.step("b", next=a)', ".next("),
        ('flow.agent("b", "codr", "Go.")', 'Did you mean "coder"?'),
        ('flow.run("b", "x", env={"T": Secret("DEPLOY_TOKEN")})', "may not use this secret"),
        ('flow.run("b", "x", env={"T": f"{Secret(\'T\')}"})', "is not text"),
        ('flow.agent("b", "coder", t"{Secret(\'T\')}")', "is not text"),
        ('flow.run("b", lambda s: "ls")', "could run as code"),
        ('flow.run("b", ["sh", "-c", lambda s: "ls"])', "would run a value as code"),
        ('flow.github.issue("b", number=1)', 'needs "repo"'),
        ('flow.github.issue("b", number="1", repo="a/b")', "must be an integer"),
        ('flow.wait("b", "Ship it?", timeout="1h")', "say what to wait for"),
        ('flow.sleep("b", "soon")', "not a duration"),
        ('flow.child("b", "mend").input("tsak", "x").input("task", "x")', 'Did you mean "task"?'),
        ('flow.for_each("b", "mend", [1])', 'the input "task" is missing'),
        ('flow.cron("0 9 * * *")', 'the input "n" is missing'),
        ("a.catch(rejected=END)", 'never ends as "rejected"'),
        ('a.router(flow.step("b", needs=[a]))(lambda s: None)', "is below"),
        ("a.router(END)", "has no function"),
        ("a.router(lambda s: None)", "names every step"),
        ('a.set(S.n, "many")', "state.n: must be a valid integer"),
        (
            't = flow.team("t"); t.member("x", "coder", "Go."); t.member("y", "coder", "Go.")',
            "never gets a turn",
        ),
        ('flow.team("t")', '"entry" is missing'),
        ("last_channel(type(sys))", "can't be held as JSON"),
        ("class T(State): task: str", "T.task is no channel"),
        ("class T(State): task: input_channel(str)", "T.task is no channel"),
        ("class T(State): notes = []", "T.notes is no channel"),
        ('flow.agent("b", "coder", f"Fix {S.n}")', "n is a channel here, not its value"),
    ],
)
def test_problems_name_their_line(line, message):
    with pytest.raises(Invalid) as refusal:
        load(program(START + line), AROUND)
    assert refusal.value.problems[0].startswith("w.py:4: ")
    assert message in refusal.value.problems[0]


def test_a_state_may_have_constants_and_annotated_channels():
    text = """
        from typing import Final
        class S(State):
            MOST: Final = 3
            n: Channel[int] = last_channel(int, MOST)
        flow = Workflow("w", S); flow.step("a")
    """
    assert {name: each.initial for name, each in load(program(text)).channels.items()} == {"n": 3}


def test_a_file_without_a_workflow():
    with pytest.raises(Invalid, match="defines no workflow"):
        load("")


def test_posted_python_is_not_run(tmp_path):
    with pytest.raises(Invalid, match="can't be posted"):
        load(f"open({str(tmp_path / 'ran')!r}, 'w').close()", posted=True)
    assert not (tmp_path / "ran").exists()


def test_a_file_from_windows(tmp_path):
    text = program(START + 'flow.agent("b", "coder", """Café\n${{ state.n }} {% if""")\n')
    (tmp_path / "w.py").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    workflow = compile_definition(read_definition(tmp_path / "w.py")).workflow
    assert workflow.steps["b"].action.prompt({}) == "Café\n${{ state.n }} {% if"


def test_reloads_leave_nothing_behind():
    load(EXAMPLE.read_text())
    modules, versions, held = set(sys.modules), set(linecache.cache), []
    for edit in range(5):
        workflow = load(f"{EXAMPLE.read_text()}# {edit}")
        held.append(weakref.ref(workflow.channels["verdict"].update))
    del workflow
    gc.collect()
    assert [each() for each in held] == [None] * 5
    assert set(sys.modules) == modules
    assert not [name for name in linecache.cache.keys() - versions if name.startswith("w.py@")]


def test_the_command_line_does_not_import_the_builder():
    check = "import sys, rouse.cli.main, rouse.cli.runs; from rouse import logs; sys.exit('rouse.authoring' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_yaml_parent_may_hand_outsiders_text_to_an_untrusted_input():
    parent = "steps: {a: {workflow: kid, with: {n: '${{ steps.a.result.output }}'}}}"

    def around(type):
        text = program(START.replace("int", type) + 'flow.agent("b", "coder", lambda s: s.n)')
        return Surroundings(workflows={"kid": load(text)})

    assert "untrusted" in authoring.problem(parent, around("str"))
    assert authoring.compiled(parent, around("list[Untrusted]")).warnings == ()


@pytest.mark.parametrize(
    ("view", "declared"),
    [
        (rouse.AgentResult, results.agent().result),
        (rouse.CommandResult, results.COMMAND.result),
        (rouse.ApprovalResult, results.APPROVAL.result),
        (rouse.ChecksResult, results.CHECKS.result),
        (rouse.FailedCheck, results.CHECKS.result.fields["failed"].item),
        (rouse.ChildResult, results.child(many=False).result),
        (rouse.GitHubData, results.event("github").fields["data"]),
        (rouse.RouseData, results.event("rouse").fields["data"]),
        (rouse.Issue, results.BUILT_INS["github/issue"].ending.result),
        (rouse.PullRequest, results.BUILT_INS["github/pull-request"].ending.result),
        (rouse.Logs, results.BUILT_INS["github/logs"].ending.result),
        (rouse.Comment, results.BUILT_INS["github/comment"].ending.result),
        (rouse.Merged, results.BUILT_INS["github/merge"].ending.result),
    ],
)
def test_results_have_the_fields_and_the_distrust_of_yaml(view, declared):
    marked = {name: "Untrusted" in str(hint) or hint is rouse.Data for name, hint in view._fields.items()}
    assert marked == {name: bool(type.origins) for name, type in declared.fields.items()}
