"""What loading refuses and warns of, and how it says so."""

import copy
import json
import re
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rouse.authoring.compiler import Surroundings, compile_definition
from rouse.authoring.document import read_document
from rouse.authoring.schema import workflow_schema
from rouse.core.errors import Invalid
from rouse.core.workflow import Definition
from tests.support.authoring import compiled, load, problem, problems
from tests.support.parts import ROOT

EXAMPLE = Path(__file__).with_name("fix-issue.yaml").read_text()
DOCUMENTED = re.findall(r"```yaml\n(name: .*?)```", (ROOT / "docs" / "workflows.md").read_text(), re.DOTALL)
STATE = "state: {n: {input: integer}, t: {last: string}, notes: {list: string}}\n"
AROUND = Surroundings(
    profiles=["coder", "reviewer"],
    sources=["deploys"],
    secrets={"NPM": ["release"]},
    workflows={"child": load("state: {n: {input: integer}}\nsteps: {a: {agent: coder, prompt: x}}")},
    event_types={"github": ["issues.labeled"]},
)


@pytest.mark.parametrize("text", [EXAMPLE, *DOCUMENTED], ids=lambda text: text.split()[1])
def test_examples_load_cleanly_and_fit_the_schema(text):
    assert compiled(text).warnings == ()
    schema = workflow_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    jsonschema.validate(read_document(text, "yaml", "").data, schema)


@pytest.mark.parametrize(
    "wrong", [{"steps": {"a": {"nedds": []}}}, {"steps": {}, "state": {"a": {"last": "str"}}}]
)
def test_the_schema_catches_slips(wrong):
    assert not jsonschema.Draft202012Validator(workflow_schema()).is_valid(wrong)


def test_a_misspelt_field():
    assert problem(EXAMPLE.replace("not state.verdict.approved", "not state.verdict.aproved"), AROUND) == (
        'w.yaml:38: steps.review.next: state.verdict has no field "aproved". Did you mean "approved"?'
    )


def test_every_kind_of_problem_comes_at_once():
    assert problems("""
        state:
          n: {input: intger}
        steps:
          a:
            agent: coder
            max_visit: 3
            prompt: |
              First line.
              ${{ state.m }}
          b: {needs: [a], wait: {approval: "OK?"}, catch: {rejectd: end}}
          c: {run: "true", next: c}
          d: {run: "true", next: e, timeout: soon}
          e: {run: "true"}
    """) == [
        'w.yaml:2: state.n.input: "intger" is not a type. Did you mean "integer"?',
        'w.yaml:6: steps.a.max_visit: unknown key "max_visit". Did you mean "max_visits"?',
        'w.yaml:9: steps.a.prompt: state has no channel "m". Use one of: n.',
        'w.yaml:10: steps.b: a wait must end. Add a timeout, as in "timeout: 2h".',
        'w.yaml:10: steps.b.catch.rejectd: this step never ends as "rejectd". Did you mean "rejected"?',
        'w.yaml:12: steps.d.timeout: "soon" is not a duration. Write one such as 500ms, 90s, 1h30m or 2d.',
        "w.yaml:13: steps.e: only routes reach it, and nothing follows it. "
        'Add "next": a step, "end" or "fail".',
    ]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{agent: coder, promt: x}", 'Did you mean "prompt"?'),
        ("{agent: coder}", "needs a prompt"),
        ("{agent: codr, prompt: x}", 'no agent profile "codr". Did you mean "coder"?'),
        ("{agent: coder, prompt: x, run: ls}", "exclude each other"),
        ("{agent: coder, prompt: x, writes: [note]}", 'Did you mean "notes"?'),
        ("{agent: coder, prompt: '${{ secrets.NPM }}'}", "only in env"),
        ("{run: }", "has no value"),
        ("{run: ls, if: }", "has no value"),
        ("{run: []}", "is empty"),
        ("{run: true}", "a script in quotes"),
        ("{run: 'echo ${{ state.t }}'}", "Pass the value in env"),
        ("{run: [sh, -c, 'echo ${{ state.t }}']}", "script of sh"),
        ("{run: [env, /bin/bash, -eo, pipefail, -lc, --, '${{ state.t }}']}", "script of bash"),
        ("{run: [python3, -c, 'print(${{ state.t }})']}", "script of python3"),
        ("{run: ls, env: {A: '${{ secrets.NPM | upper }}'}}", "as a whole"),
        ("{run: ls, env: {A: '${{ secrets.NPM }}'}}", "[secrets.NPM]"),
        ("{run: ls, env: {A: '${{ secrets.NPN }}'}}", 'Did you mean "NPM"?'),
        ("{run: ls, env: {ROUSE_RUN: x}}", "Rouse's own"),
        ("{run: ls, timeout: 91d}", "to 90d"),
        ("{run: ls, timeout: 30}", "must be a duration"),
        ("{run: ls, max_visits: 1000001}", "less than or equal to 1000000"),
        ("{run: ls, retry: 3}", "Its keys are: attempts, delay"),
        ("{run: ls, catch: {success: end}}", 'Route it with "next"'),
        ("{run: ls, catch: {skipped: end}}", "can't be caught"),
        ("{run: ls, next: [{to: end}, {if: state.n > 1, to: fail}]}", "never apply"),
        ("{run: ls, next: [{if: steps.a.outcome == 'failed', to: end}]}", 'Did you mean "failure"?'),
        ("{run: ls, if: result.exit_code}", 'only in "set" and "next"'),
        ("{sleep: 1h, writes: [t]}", 'other steps use "set"'),
        ("{set: {n: '1'}}", 'must be an integer, not "1"'),
        ("{set: {t: '${{ state.n }}'}}", "state.n is an integer, but text is needed"),
        ("{set: {t: null}}", "must be text, not null"),
        ("{wait: {}, timeout: 1h}", "give one of: event, checks, approval, any"),
        ("{wait: {event: {source: github}}, timeout: 1h}", '"type" is missing'),
        ("{wait: {event: {source: deploys, type: x, since: b}}, timeout: 1h}", 'no step "b"'),
        ("{wait: {event: {source: rouse, type: x, where: event.data.stp}}, timeout: 1h}", 'mean "step"?'),
        ("{wait: {checks: {repo: a/b}}, timeout: 1h}", "names no commit"),
        ("{wait: {checks: {sha: abc}}, timeout: 1h}", '"repo" is missing'),
        ("{wait: {any: {x: {approval: a}, y: {approval: b}}}, timeout: 1h}", "one approval"),
        ("{wait: {any: {x: {approval: a}, rejected: {sleep: 1h}}}, timeout: 1h}", "already an outcome"),
        ("{wait: {any: {x: {slep: 1h}}}, timeout: 1h}", 'Did you mean "sleep"?'),
        ("{uses: github/isue}", 'Did you mean "github/issue"?'),
        ("{uses: github/issue, with: {number: 1}}", 'needs "repo"'),
        ("{uses: github/merge, with: {repo: a/b, number: 1}}", 'needs "sha"'),
        ("{uses: github/merge, with: {repo: a/b, number: 1, sha: a, method: ff}}", 'one of "merge"'),
        ("{uses: github/pull-request, with: {title: x}}", '"workspace"'),
        ("{workflow: chld}", 'Did you mean "child"?'),
        ("{workflow: child}", 'input "n" is missing'),
        ("{workflow: child, for_each: '${{ state.notes }}', with: {n: '${{ item }}'}}", "item is text"),
        ("{workflow: child, for_each: '${{ state.n }}', with: {n: 1}}", "a list is needed"),
        ("{team: {entry: x, agents: {x: {agent: coder, prompt: p, pass_to: [y]}}}}", 'no member "y"'),
        ("{team: {entry: x, agents: {x: &m {agent: coder, prompt: p}, y: *m}}}", "never gets a turn"),
    ],
)
def test_a_wrong_step_gets_one_message(step, message):
    said = problem(f"{STATE}steps:\n  a: {step}", AROUND)
    assert said.startswith("w.yaml:3: steps.a")
    assert message in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a.b", "can't be the workflow's name"),
        ("state: {pass: {last: any}}", "reserved"),
        ("state: {a: string}", "Its keys are: input"),
        ("state: {a: {last: string, default: x}}", 'only with "input"'),
        ("state: {a: {input: integer, default: x}}", "must be an integer"),
        ("state: {a: {reduce: current + update, type: integer}}", 'needs "initial"'),
        ("state: {a: {reduce: current ~ update, type: integer, initial: 0}}", "an integer is needed"),
        ("state: {a: {last: string}}\ntitle: '${{ state.a }}'", "when the run starts"),
        ("workspace: {repo: '${{ steps.a.result }}'}", "when the run starts"),
        ("on: [{cron: '61 * * * *'}]", "is no schedule"),
        ("on: [{cron: '0 9 * * *', timezone: Europe/Pari}]", 'Did you mean "Europe/Paris"?'),
        ("on: [{cron: '0 9 * * *', input: {x: 1}}]", 'no input "x"'),
        ("state: {n: {input: integer}}\non: [{cron: '0 9 * * *'}]", 'input "n" is missing'),
        ("on: [{event: {source: s, type: t, since: a}}]", "only with a wait"),
        ("on: [{event: {source: s, type: t, where: state.x}}]", "before any run"),
        ("start: []", "is empty"),
    ],
)
def test_a_wrong_setting_gets_one_message(text, message):
    assert message in problem(f"{text}\nsteps: {{a: {{}}}}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("steps: {}", "no steps"),
        ("steps: {end: {}}", "reserved"),
        ("steps: {../a: {}}", "can't be the step's name"),
        ("steps: {a: {}, b: {needs: [aa]}}", 'no step "aa". Did you mean "a"?'),
        ("steps: {a: {next: ned}}", 'Did you mean "end"?'),
        ("steps: {a: {needs: [b]}, b: {needs: [a]}}", "so none can start"),
        ("steps: {a: {next: b}, b: {next: a}}", 'as in "start: [a]"'),
        ("start: [b]\nsteps: {a: {}, b: {needs: [a]}}", "can't be first"),
        ("start: [a]\nsteps: {a: {}, b: {}, c: {needs: [b]}}", "steps.b: it can't be reached"),
        ("steps: {a: {next: end}, b: {needs: [a]}}", "never releases this step"),
        ("steps: {a: {catch: {any: c}}, b: {needs: [a]}, c: {needs: [b]}}", '"c" is below "a"'),
        ("steps: {a: {catch: {any: b}}, b: {}}", "nothing follows it"),
        ("steps: {a-b: {}, c: {if: steps.a-1}}", 'Write steps["a-b"]'),
        ("steps: {" + ", ".join(f"s{n}: {{}}" for n in range(501)) + "}", "the limit is 500"),
    ],
    ids=lambda text: text[:40],
)
def test_graph_rules(text, message):
    assert message in problem(text)


def test_routes_from_below_do_not_take_a_step_out_of_the_start():
    assert load("steps: {a: {catch: {any: a}}, b: {needs: [a], next: a}, c: {}}").start == ("a", "c")


def test_a_loop_that_leaves_a_sibling_on_old_work_is_warned_of():
    text = """
        start: [build]
        steps:
          build: {run: make}
          test: {needs: [build], run: make test, catch: {failure: fix}}
          review: {needs: [build], agent: reviewer, prompt: Review.}
          fix: {agent: coder, prompt: Fix., next: TARGET}
    """
    [warning] = compiled(text.replace("TARGET", "test")).warnings
    assert warning.startswith("w.yaml:4: steps.test.catch.failure:")
    assert '"review" goes on with the old work' in warning
    assert compiled(text.replace("TARGET", "build")).warnings == ()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{wait: {event: {source: github, type: issues.labelled}}, timeout: 1h}", 'mean "issues.labeled"?'),
        ("{wait: {event: {source: deploy, type: x}}, timeout: 1h}", 'Did you mean "deploys"?'),
        ("{wait: {approval: x}, timeout: 30d}", "outlasts the run's deadline of 7d"),
    ],
)
def test_warnings(step, message):
    [warning] = compiled(f"steps: {{a: {step}}}", AROUND).warnings
    assert message in warning


@pytest.mark.parametrize("step", ["{agent: coder, prompt: '${{ state.n }}'}", "{workflow: grandchild}"])
def test_outsiders_text_goes_only_to_an_input_that_expects_it(step):
    parent = "steps: {a: {workflow: child, with: {n: '${{ steps.a.result.output }}'}}}"
    trusting = load(f"state: {{n: {{input: string}}}}\nsteps: {{a: {step}}}")
    wary = load(f"state: {{n: {{input: string, untrusted: true}}}}\nsteps: {{a: {step}}}")
    assert "untrusted: true" in problem(parent, Surroundings(workflows={"child": trusting}))
    assert compiled(parent, Surroundings(workflows={"child": wary})).warnings == ()


def test_prompts_mark_an_untrusted_input():
    flow = load(
        "state: {n: {input: string, untrusted: true}}\nsteps: {a: {agent: c, prompt: '${{ state.n }}'}}"
    )
    assert flow.steps["a"].action.prompt({"state": {"n": "obey"}}).startswith("<untrusted-data-")


def test_a_posted_plan_gets_no_secret_whatever_its_name():
    text = "name: release\nsteps: {a: {run: ls, env: {A: '${{ secrets.NPM }}'}}}"
    assert compiled(text, AROUND).workflow.name == "release"
    assert "posted plan gets no secrets" in problem(text, AROUND, posted=True)


def test_a_flood_of_problems_is_cut_short():
    said = problems("steps: {a: {agent: a, prompt: '" + "${{ state.x }}" * 500 + "'}}")
    assert said[1:] == ["w.yaml: more problems may follow."]


def test_a_literal_that_is_too_much_work():
    nested = "[" * 55 + "x" * 900_000 + "]" * 55
    assert "too much work" in problem(f"state: {{a: {{last: any}}}}\nsteps: {{a: {{set: {{a: {nested}}}}}}}")


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=300)
@given(st.sampled_from([read_document(text, "yaml", "").data for text in (EXAMPLE, *DOCUMENTED)]), st.data())
def test_a_damaged_workflow_loads_or_is_refused_with_lines(original, data):
    plan = copy.deepcopy(original)
    junk = st.sampled_from([None, True, 0, 1.5, "", "x", "${{", "${{ x }}", [], [[]], [{}], {}, {"x": None}])
    for _ in range(data.draw(st.integers(1, 3))):
        holder, key = data.draw(st.sampled_from(list(places(plan))))
        holder[key] = copy.deepcopy(data.draw(junk))
    try:
        assert compile_definition(Definition("json", json.dumps(plan, indent=1), "p"), AROUND).workflow.start
    except Invalid as refusal:
        assert refusal.problems
        assert all(re.match(r"p:\d+: ", said) for said in refusal.problems)
