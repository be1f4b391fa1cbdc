"""The fix-issue workflow is the same in Python and in YAML."""

from rouse.authoring.compiler import compile_definition
from rouse.authoring.files import read_definition
from tests.python.programs import EXAMPLE
from tests.support.parts import ROOT

TWIN = ROOT / "config" / "workflows" / "fix-issue.yaml"


def described(path, ci):
    workflow = compile_definition(read_definition(path)).workflow
    results = {
        "read": {"title": "Crash", "text": "It crashes."},
        "implement": {"summary": "Done."},
        "pr": {"number": 8, "sha": "abc", "url": "https://example.org/8"},
        "logs": {"text": "1 failed"},
    }
    event = {"data": {"repo": "a/b", "number": 7, "label": "agent"}}
    scope = {
        "state": {"repo": "a/b", "issue": 7, "verdict": {"approved": ci == "failure", "reason": "Typo"}},
        "steps": {name: {"result": results.get(name), "outcome": ci, "visit": 1} for name in workflow.steps},
        "event": event,
    }

    def plain(value):
        if callable(value):
            return value(scope)
        if hasattr(value, "holds"):
            return value.holds(None, event)
        if hasattr(value, "schema"):
            return None  # pydantic words the same schema otherwise
        if isinstance(value, dict):
            return {key: plain(inner) for key, inner in value.items()}
        if isinstance(value, tuple):
            return [plain(inner) for inner in value]
        return {
            key: plain(getattr(value, key)) for key in getattr(value, "__dataclass_fields__", ())
        } or value

    return plain(workflow)


def test_both_give_the_same_steps_prompts_arguments_and_routes():
    for ci in ("success", "failure"):
        assert described(EXAMPLE, ci) == described(TWIN, ci)
