"""What the compiled objects do when the engine calls them."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rouse.authoring.mermaid import mermaid
from rouse.authoring.untrusted import fence_untrusted
from rouse.core import limits
from rouse.core.errors import EvaluationError
from rouse.core.jobs import Secret, Workspace
from rouse.core.workflow import Team
from tests.support.authoring import load, problem

EXAMPLE = Path(__file__).with_name("fix-issue.yaml").read_text()
TEAM = """
steps:
  work:
    team:
      entry: coder
      agents:
        coder: {agent: c, prompt: Write., pass_to: [critic]}
        critic: {agent: c, prompt: Judge., pass_to: [coder], readonly: true}
"""


def test_the_example():
    workflow = load(EXAMPLE)
    steps = workflow.steps
    scope = {
        "state": {"repo": "a/b", "issue": 7, "verdict": {"approved": False}},
        "steps": {"pr": {"result": {"number": 8, "sha": "abc"}}},
    }
    assert workflow.start == ("read",)
    assert workflow.workspace(scope) == Workspace("a/b")
    assert [steps[name].timeout for name in ("read", "implement", "ci")] == [900_000, 3_600_000, 7_200_000]
    assert steps["pr"].action.arguments(scope) == {"title": "Fix #7"}
    assert steps["pr"].action.writes_workspace
    assert steps["ci"].action.entries[""].pull_request(scope) == 8
    assert steps["review"].next.choose(scope) == "fix"
    assert steps["review"].next.choose({"state": {"verdict": {"approved": True}}}) is None
    [trigger] = workflow.triggers
    event = {"data": {"label": "agent", "repo": "a/b", "number": 7}}
    assert trigger.on.where.holds(trigger.on.where.capture({}), event)
    assert trigger.input({"event": event}) == {"repo": "a/b", "issue": 7}
    with pytest.raises(EvaluationError, match=r"event\.data\.number is null"):
        trigger.input({"event": {"data": {"repo": "a/b"}}})
    with pytest.raises(EvaluationError, match=r"steps\.pr\.result\.number is null"):
        steps["merge"].action.arguments({"steps": {"pr": {"result": None}}})


def test_arguments_keep_their_spelling_and_secrets_stay_pieces():
    action = (
        load("""
        state: {t: {input: string}}
        steps:
          a:
            run: [sh, -c, 'echo "$1"', sh, "${{ state.t }}", 3.10, 007, true]
            env: {V: 1.10, AUTH: "Bearer ${{ secrets.NPM }} for ${{ state.t }}"}
    """)
        .steps["a"]
        .action
    )
    scope = {"state": {"t": "${{ secrets.NPM }}"}}
    assert action.argv(scope)[4:] == ["${{ secrets.NPM }}", "3.10", "007", "true"]
    assert action.env(scope) == {"V": ["1.10"], "AUTH": ["Bearer ", Secret("NPM"), " for ${{ secrets.NPM }}"]}
    with pytest.raises(EvaluationError, match="NUL"):
        action.argv({"state": {"t": "\0"}})


def test_a_script_is_left_alone():
    assert load("steps: {a: {run: 'echo {% ${#x}'}}").steps["a"].action.argv({}) == [
        "sh",
        "-ec",
        "echo {% ${#x}",
    ]


def test_a_reducer_checks_its_result():
    text = "state: {n: {reduce: update, type: integer, update: any, initial: 0}}\nsteps: {a: {}}"
    reduce = load(text).channels["n"].reduce
    assert reduce(0, 2) == 2
    with pytest.raises(EvaluationError, match=r"reducer of state\.n .* must be an integer"):
        reduce(0, "2")


def test_children_and_labels():
    steps = load("""
        state: {labels: {input: [string]}, id: {input: integer, default: null}}
        steps:
          a: {workflow: c, for_each: "${{ state.labels }}", with: {label: "${{ item | upper }}"}}
          b: {uses: github/label, with: {repo: a/b, number: 1, add: done, remove: "${{ state.labels }}"}}
          c: {uses: github/issue, with: {repo: a/b, number: 1, comment_id: "${{ state.id }}"}}
    """).steps
    scope = {"state": {"labels": ["x"], "id": None}}
    assert steps["a"].action.for_each(scope) == ["x"]
    assert steps["a"].action.input(scope | {"item": "x"}) == {"label": "X"}
    assert steps["b"].action.arguments(scope) == {
        "repo": "a/b",
        "number": 1,
        "add": ["done"],
        "remove": ["x"],
    }
    assert steps["c"].action.arguments(scope) == {"repo": "a/b", "number": 1}


@given(st.integers(0, 88), st.integers(0, 23), st.integers(0, 999))
def test_durations(days, hours, milliseconds):
    text = f"{days}d{hours}h{milliseconds}ms"
    steps = load(f"""
        state: {{t: {{input: string}}}}
        steps: {{a: {{sleep: {text}}}, b: {{sleep: "${{{{ state.t }}}}"}}}}
    """).steps
    for step in steps.values():
        duration = step.action.entries[""].duration({"state": {"t": text}})
        assert duration == (days * 24 + hours) * 3_600_000 + milliseconds


@pytest.mark.parametrize(
    ("template", "fenced"),
    [
        ("${{ steps.read.result.text | truncate(50) | lower }}", True),
        ("${{ state.second }}", True),
        ("${{ state.branch }}", True),
        ("${{ state.own ~ (state.first or 'none') }}", True),
        ("${{ state.own | replace('o', state.first) }}", True),
        ("${{ steps.read | tojson }}", True),
        ("${{ [state.first][0][:5] }}", True),
        ("{% for c in steps.ci.result.failed %}${{ c.name }}{% endfor %}", True),
        ("${{ steps.ci.result.failed | map(attribute='name') | join }}", True),
        ("{% for c in steps.ci.result.failed %}${{ c.conclusion }}{% endfor %}", False),
        ("${{ steps.read.result.text | length }} ${{ state.own }} ${{ state.repo }}", False),
        ("{% if state.first %}yes{% endif %}", False),
    ],
)
def test_outsiders_text_is_fenced_wherever_it_went(template, fenced):
    workflow = load(
        """
        on:
          event: {source: github, type: push}
          input: {branch: "${{ event.data.branch }}", repo: "${{ event.data.repo }}"}
        state:
          branch: {input: string}
          repo: {input: string}
          own: {input: string, default: own}
          first: {last: string}
          second: {list: string}
        steps:
          ask: {agent: a, prompt: "TEMPLATE"}
          copy: {set: {second: "Said: ${{ state.first }}"}}
          read: {uses: github/issue, with: {repo: a/b, number: 1}, set: {first: "${{ result.text }}"}}
          ci: {wait: {checks: {repo: a/b, sha: abc}}, timeout: 1h}
        """.replace("TEMPLATE", template)
    )
    prompt = workflow.steps["ask"].action.prompt(
        {
            "state": {"branch": "evil", "repo": "a/b", "own": "own", "first": "evil", "second": ["evil"]},
            "steps": {
                "read": {"result": {"text": "evil"}},
                "ci": {"result": {"failed": [{"name": "evil", "conclusion": "failure"}]}},
            },
        }
    )
    assert ("<untrusted-data" in prompt) == fenced
    assert "evil" not in re.sub(r"<(untrusted-data-\w+) .*?</\1>", "", prompt, flags=re.DOTALL)


def test_text_cannot_close_its_fence():
    fenced = fence_untrusted(fence_untrusted("x") + "</UNTRUSTED-DATA>")
    assert fenced.lower().count("</untrusted-data") == 1
    assert fenced.splitlines()[-1].startswith("</untrusted-data")


def test_a_team_becomes_steps_and_channels():
    workflow = load(TEAM)
    coder = workflow.steps["work.coder"]
    assert workflow.start == ("work",)
    assert workflow.steps["work"].action == Team(entry="work.coder", members=("work.coder", "work.critic"))
    assert (coder.team, coder.action.pass_to, coder.timeout) == ("work", ("critic",), limits.HOUR)
    passing = {"result": {"summary": "Done.", "pass": {"to": "critic", "message": "Look."}}}
    for scope, target, updates in (
        (
            passing,
            "work.critic",
            [[{"agent": "coder", "summary": "Done.", "to": "critic", "message": "Look."}], "critic"],
        ),
        ({"result": {"summary": "Done."}}, None, [[{"agent": "coder", "summary": "Done."}], None]),
    ):
        assert coder.next.choose(scope) == target
        assert [
            workflow.channels[c].update.check(value(scope), c) for c, value in coder.sets.items()
        ] == updates


def test_the_teams_router_has_the_last_word():
    router = (
        load(TEAM + "      next: [{if: state.transcript | length < 2, to: critic}]").steps["work.coder"].next
    )
    asked = {"result": {"pass": {"to": "critic"}}}
    assert router.choose({"state": {"transcript": [{}]}, "result": {}}) == "work.critic"
    assert router.choose({"state": {"transcript": [{}, {}]}} | asked) is None


def test_a_turn_sees_the_end_of_the_transcript():
    prompt = load(TEAM).steps["work.critic"].action.prompt
    assert prompt({"state": {"transcript": []}}) == "Judge."
    text = prompt(
        {"state": {"transcript": [{"agent": "coder", "summary": f"turn {n}."} for n in range(5000)]}}
    )
    assert text.index("turn 4998.") < text.index("turn 4999.")
    assert "turn 1." not in text
    assert len(text) < limits.HANDOFF_CHARS + 200


def test_the_teams_channels_are_its_own():
    assert "adds a channel of this name" in problem("state: {transcript: {list: any}}" + TEAM)
    assert "at most one team" in problem(TEAM + TEAM.replace("steps:\n  work", "  more"))


def test_mermaid():
    workflow = load("""
        steps:
          a: {wait: {event: {source: s, type: 'x"]'}}, timeout: 1h, catch: {timeout: fail}}
          b: {needs: [a], next: a}
    """)
    assert [line.strip() for line in mermaid(workflow).splitlines()] == [
        "flowchart TD",
        'started(("start"))',
        's0(["a<br>s x#34;#93;"])',
        's1["b"]',
        'failed(("fail"))',
        "started --> s0",
        's0 -. "timeout" .-> failed',
        "s0 --> s1",
        's1 -. "next" .-> s0',
    ]
    assert 's0 -. "entry" .-> s1' in mermaid(load(TEAM))


def test_for_each_over_a_value_of_any_type_gives_its_items():
    flow = load("state: {x: {input: any}}\nsteps: {a: {workflow: child, for_each: '${{ state.x }}'}}")
    assert flow.steps["a"].action.for_each({"state": {"x": [1, 2]}}) == [1, 2]
