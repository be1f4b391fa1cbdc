"""A workflow's graph as a Mermaid flowchart."""

import re

from rouse.core.workflow import (
    CONTINUE,
    END,
    FAIL,
    Agent,
    Approval,
    Checks,
    Child,
    Command,
    EventFilter,
    Sleep,
    Step,
    Team,
    Uses,
    Wait,
    Workflow,
)


def mermaid(workflow: Workflow) -> str:
    """Solid arrows are `needs`, dotted ones are routes, and waits are rounded."""
    # Names don't serve as ids, since Mermaid has keywords of its own.
    ids = {name: f"s{index}" for index, name in enumerate(workflow.steps)} | {END: "ended", FAIL: "failed"}
    nodes = ['started(("start"))']
    edges = [f"started --> {ids[name]}" for name in workflow.start]
    endings: set[str] = set()
    for name, step in workflow.steps.items():
        label = "<br>".join(_escaped(line) for line in (name, action_label(step)) if line)
        nodes.append(
            f'{ids[name]}(["{label}"])' if isinstance(step.action, Wait) else f'{ids[name]}["{label}"]'
        )
        edges += [f"{ids[need]} --> {ids[name]}" for need in step.needs]
        if isinstance(step.action, Team):
            edges.append(f'{ids[name]} -. "entry" .-> {ids[step.action.entry]}')
        routes = [("next", target) for target in (step.next.targets if step.next else ())]
        for why, target in (*routes, *step.catch.items()):
            if step.team and target not in workflow.steps:
                why, target = target, step.team  # a turn ends its team, not the run
            elif target in (END, FAIL):
                endings.add(target)
            for to in workflow.dependents[name] if target == CONTINUE else [target]:
                edges.append(f'{ids[name]} -. "{_escaped(why)}" .-> {ids[to]}')
    nodes += [f'{ids[ending]}(("{ending}"))' for ending in sorted(endings)]
    return "flowchart TD\n" + "".join(f"    {line}\n" for line in (*nodes, *edges))


def action_label(step: Step) -> str:
    match step.action:
        case Agent(profile=profile):
            return f"agent {profile}"
        case Command():
            return "run"
        case Team():
            return "team"
        case Uses(name=name):
            return name
        case Child(workflow=name, for_each=items):
            return f"workflow {name}, for each" if items else f"workflow {name}"
        case Wait(entries=entries):
            return " or ".join(map(_awaiting, entries.values()))
        case None:
            return ""


def _awaiting(entry: EventFilter | Approval | Sleep | Checks) -> str:
    if isinstance(entry, EventFilter):
        return f"{entry.source} {', '.join(entry.types)}"
    return type(entry).__name__.lower()


def _escaped(text: str) -> str:
    return re.sub(r"[^\w ,./-]", lambda sign: f"#{ord(sign[0])};", text)
