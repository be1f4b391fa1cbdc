"""The rules for how steps connect. They are checked on core objects, whatever the workflow was written in."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from rouse.core.errors import did_you_mean
from rouse.core.workflow import SPECIAL_TARGETS, Agent, Command, Step, Team

type Finding = tuple[tuple[str, ...], str]
"""A path such as `("steps", "review", "next")`, and what is wrong there."""


@dataclass(slots=True)
class Graph:
    start: tuple[str, ...] = ()
    problems: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)


def check_graph(
    steps: Mapping[str, Step],
    start: Sequence[str] | None = None,
    *,
    never_release: Collection[str] = (),
    whole: bool = True,
) -> Graph:
    """Works out the start, and applies every rule. A team's members are left to `teams`.

    `never_release` are steps whose router always goes elsewhere. `whole` is false if edges may be missing
    because they were refused: then nothing is said of what can't be reached.
    """
    steps = {name: step for name, step in steps.items() if step.team is None}
    graph = Graph(problems=list(_unknown_names(steps, start or ())))
    needs = {name: [need for need in step.needs if need in steps] for name, step in steps.items()}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"{' needs '.join(cycle)}, so none can start. For a loop, route back with next or catch."
        graph.problems.append((("steps", cycle[0], "needs"), message))
        return graph
    layout = _Layout(steps, needs, order)
    graph.start = tuple(dict.fromkeys(start)) if start is not None else layout.default_start()
    whole = whole and not graph.problems
    graph.problems += layout.routes_below()
    if whole:
        graph.problems += layout.bad_start(graph.start, given=start is not None) or [
            *layout.unreachable(graph.start, never_release),
            *layout.dead_ends(graph.start),
        ]
    if not graph.problems:
        graph.warnings += layout.stale_siblings()
    return graph


def _routes(step: Step) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each route to a step, with its path."""
    for target in step.next.targets if step.next else ():
        if target not in SPECIAL_TARGETS:
            yield ("steps", step.name, "next"), target
    for outcome, target in step.catch.items():
        if target not in SPECIAL_TARGETS:
            yield ("steps", step.name, "catch", outcome), target


def _unknown_names(steps: Mapping[str, Step], start: Sequence[str]) -> Iterator[Finding]:
    named: list[Finding] = [(("start",), name) for name in start if name not in steps]
    routed: list[Finding] = []
    for step in steps.values():
        named += [(("steps", step.name, "needs"), need) for need in step.needs if need not in steps]
        routed += [(path, target) for path, target in _routes(step) if target not in steps]
    for found, known in ((named, [*steps]), (routed, [*steps, *SPECIAL_TARGETS])):
        for path, name in found[:100]:
            yield path, f'there is no step "{name[:80]}".{did_you_mean(name, known)}'


class _Layout:
    """Sets of steps are bit masks, which keeps a 500-step workflow quick."""

    def __init__(self, steps: Mapping[str, Step], needs: Mapping[str, list[str]], order: list[str]) -> None:
        self.steps = steps
        self.bit = {name: 1 << index for index, name in enumerate(steps)}
        self.routes = {name: [r for r in _routes(step) if r[1] in steps] for name, step in steps.items()}
        self.dependents: dict[str, list[str]] = {name: [] for name in steps}
        self.above = dict.fromkeys(steps, 0)
        self.below = dict.fromkeys(steps, 0)
        for name in order:
            for need in needs[name]:
                self.dependents[need].append(name)
                self.above[name] |= self.above[need] | self.bit[need]
        for name in reversed(order):
            for need in needs[name]:
                self.below[need] |= self.below[name] | self.bit[name]

    def _leads_to(self, target: str, name: str) -> bool:
        """Whether `target` is this step or above it."""
        return target == name or bool(self.above[name] & self.bit[target])

    def default_start(self) -> tuple[str, ...]:
        named = {t for name, routes in self.routes.items() for _, t in routes if not self._leads_to(t, name)}
        return tuple(name for name, step in self.steps.items() if not step.needs and name not in named)

    def routes_below(self) -> Iterator[Finding]:
        for name, routes in self.routes.items():
            for path, target in routes:
                if self.below[name] & self.bit[target]:
                    cause = f'"{target}" is below "{name}", which releases nobody when it routes'
                    yield path, f'{cause}. Go to "continue", and give the steps to skip an "if".'

    def bad_start(self, start: Sequence[str], *, given: bool) -> list[Finding]:
        if not self.steps:
            return [(("steps",), "there are no steps. Add one.")]
        if not start and given:
            return [(("start",), "it is empty. Name the first steps, or remove it.")]
        if not start:
            first = next(name for name, step in self.steps.items() if not step.needs)
            cause = "each has needs or is named by a route, so none starts."
            return [(("steps",), f'{cause} Name the first, as in "start: [{first}]".')]
        return [
            (("start",), f'"{name}" has needs, so it can\'t be first. Name the steps that it needs.')
            for name in start
            if self.steps[name].needs
        ]

    def unreachable(self, start: Sequence[str], never_release: Collection[str]) -> Iterator[Finding]:
        unmet = {name: set(step.needs) for name, step in self.steps.items()}
        reached, stack = set(start), list(start)
        while stack:
            name = stack.pop()
            following = [target for _, target in self.routes[name]]
            for dependent in () if name in never_release else self.dependents[name]:
                unmet[dependent].discard(name)
                following.append(dependent)
            for step in following:
                if not unmet[step] and step not in reached:
                    reached.add(step)
                    stack.append(step)
        for name in self.steps:
            if name in reached:
                continue
            if holding := sorted(unmet[name] & reached):
                cause = f'the "next" of "{holding[0]}" always goes elsewhere, so it never releases this step'
                yield ("steps", name), f'it can\'t be reached: {cause}. Give that route an "if".'
            elif not unmet[name]:  # those below it would only repeat the news
                yield (
                    ("steps", name),
                    'it can\'t be reached. Give it needs, route to it, or add it to "start".',
                )

    def dead_ends(self, start: Sequence[str]) -> Iterator[Finding]:
        routed = {target for routes in self.routes.values() for _, target in routes} - set(start)
        for name, step in self.steps.items():
            if name in routed and not step.needs and not step.next and not self.dependents[name]:
                yield (
                    ("steps", name),
                    'only routes reach it, and nothing follows it. Add "next": a step, "end" or "fail".',
                )

    def stale_siblings(self) -> Iterator[Finding]:
        """Loops that change the work on a detour, then come back in below where another branch forked."""
        for name, routes in self.routes.items():
            for path, target in routes if self.above[name] else ():
                detour, reentries = self._detour(name, target)
                if not reentries or not any(_changes_work(self.steps[step]) for step in detour):
                    continue
                forked = 0
                for step in self.steps:
                    if self.above[name] & self.bit[step]:
                        forked |= self.below[step]
                for step in (*detour, *reentries):
                    forked &= ~(self.below[step] | self.bit[step])
                if siblings := forked & ~self.above[name]:
                    sibling = next(step for step in self.steps if siblings & self.bit[step])
                    yield (
                        path,
                        f'the loop through "{target}" comes back at "{reentries[0]}", so "{sibling}" goes on '
                        "with the old work. Come back at a step above both, or make one need the other.",
                    )

    def _detour(self, name: str, target: str) -> tuple[list[str], list[str]]:
        """The steps that a route passes through, and where it comes back in at or above its own step."""
        detour: list[str] = []
        reentries: list[str] = []
        seen, stack = {target}, [target]
        while stack:
            step = stack.pop()
            if self._leads_to(step, name):
                reentries.append(step)
                continue
            detour.append(step)
            for following in (*self.dependents[step], *(to for _, to in self.routes[step])):
                if following not in seen:
                    seen.add(following)
                    stack.append(following)
        return detour, reentries


def _changes_work(step: Step) -> bool:
    return isinstance(step.action, Agent | Command | Team) and not step.readonly
