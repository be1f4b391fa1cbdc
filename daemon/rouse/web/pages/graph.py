"""Lays a workflow out from top to bottom on a grid, narrow enough for a phone.

Needs and routes lead down. A route that would close a cycle is a loop, and climbs a gutter between columns.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import accumulate
from typing import Literal

from rouse.authoring.mermaid import action_label
from rouse.core.workflow import CONTINUE, END, FAIL, Command, Step, Team, Wait, Workflow

WIDTH, HEIGHT, MEMBER = 150, 42, 24
_GUTTER, _GAP, _MARGIN = 34, 30, 12
_COLUMNS = 4
_CORNER = 8

type Point = tuple[float, float]


@dataclass(slots=True)
class Node:
    name: str
    shape: Literal["step", "wait", "team", "ending"]
    caption: str = ""
    members: tuple[str, ...] = ()
    row: int = 0
    column: int = 0
    y: int = 0

    @property
    def x(self) -> int:
        return _MARGIN + self.column * (WIDTH + _GUTTER)

    @property
    def height(self) -> int:
        return (
            26 if self.shape == "ending" else HEIGHT + (MEMBER * len(self.members) + 6 if self.members else 0)
        )


@dataclass(slots=True)
class Edge:
    source: str
    target: str
    kind: Literal["need", "route", "loop"]
    label: str = ""
    path: str = ""
    label_at: Point = (0, 0)


@dataclass(slots=True)
class Graph:
    nodes: list[Node]
    edges: list[Edge]
    width: int
    height: int


def caption(step: Step) -> str:
    match step.action:
        case Team(max_turns=turns):
            return f"team, up to {turns} turns"
        case Command():
            return "command"
        case _:
            return action_label(step)


def lay_out(workflow: Workflow) -> Graph:
    nodes, edges = _parts(workflow)
    _find_loops(workflow, edges)
    grid = _Grid(_rows(nodes, edges))
    for edge in edges:
        grid.draw(edge, nodes[edge.source], nodes[edge.target])
    right = max((node.x + WIDTH for node in nodes.values()), default=0)
    return Graph(
        list(nodes.values()), edges, max(right, grid.right) + _MARGIN, max(grid.tops[-1] - _GAP, 0) + _MARGIN
    )


def _parts(workflow: Workflow) -> tuple[dict[str, Node], list[Edge]]:
    """A team is one node that lists its members, since they may all pass work to each other."""
    nodes: dict[str, Node] = {}
    edges: list[Edge] = []
    for name, step in workflow.steps.items():
        if step.team:
            continue
        if isinstance(step.action, Team):
            nodes[name] = Node(name, "team", caption(step), step.action.members)
        else:
            nodes[name] = Node(name, "wait" if isinstance(step.action, Wait) else "step", caption(step))
        edges += [Edge(need, name, "need") for need in step.needs]
        reasons: dict[str, list[str]] = {
            target: ["next"] for target in (step.next.targets if step.next else ())
        }
        for outcome, target in step.catch.items():
            reasons.setdefault(target, []).append(outcome)
        edges += [Edge(name, to, "route", ", ".join(why)) for to, why in reasons.items() if to != CONTINUE]
    targets = {edge.target for edge in edges}
    return nodes | {ending: Node(ending, "ending") for ending in (END, FAIL) if ending in targets}, edges


def _find_loops(workflow: Workflow, edges: list[Edge]) -> None:
    """Takes routes in the order in which a run meets them, so the loop is the one that goes back."""
    leaving: dict[str, list[Edge]] = defaultdict(list)
    down: dict[str, list[str]] = defaultdict(list)
    for edge in edges:
        leaving[edge.source].append(edge)
        if edge.kind == "need":
            down[edge.source].append(edge.target)
    order = list(dict.fromkeys(workflow.start))
    met = set(order)
    for name in order:
        for edge in leaving[name]:
            if edge.target not in met:
                met.add(edge.target)
                order.append(edge.target)
    for name in (*order, *(name for name in workflow.steps if name not in met)):
        for edge in leaving[name]:
            if edge.kind == "route" and _reaches(down, edge.target, name):
                edge.kind = "loop"
            elif edge.kind == "route":
                down[name].append(edge.target)


def _reaches(down: dict[str, list[str]], start: str, goal: str) -> bool:
    seen, stack = {start}, [start]
    while stack and goal not in seen:
        fresh = [name for name in down[stack.pop()] if name not in seen]
        seen.update(fresh)
        stack += fresh
    return goal in seen


def _rows(nodes: dict[str, Node], edges: list[Edge]) -> list[list[Node]]:
    above: dict[str, list[Edge]] = {name: [] for name in nodes}
    for edge in edges:
        if edge.kind != "loop":
            above[edge.target].append(edge)
    depth: dict[str, int] = {}
    for name in TopologicalSorter({to: [e.source for e in its] for to, its in above.items()}).static_order():
        depth[name] = max((depth[edge.source] + 1 for edge in above[name]), default=0)
    levels: dict[int, list[Node]] = defaultdict(list)
    for name, node in nodes.items():
        levels[depth[name]].append(node)

    def wish(node: Node) -> tuple[bool, int]:
        """What needs hold together keeps to the left, and what only routes reach stands aside."""
        needs = [edge for edge in above[node.name] if edge.kind == "need"]
        return not needs, min((nodes[edge.source].column for edge in needs or above[node.name]), default=0)

    rows: list[list[Node]] = []
    for _, level in sorted(levels.items()):
        level.sort(key=wish)
        for start in range(0, len(level), _COLUMNS):
            row, column = level[start : start + _COLUMNS], -1
            for index, node in enumerate(row):
                column = min(max(column + 1, wish(node)[1]), _COLUMNS - len(row) + index)
                node.row, node.column = len(rows), column
            rows.append(row)
    return rows


class _Grid:
    """Draws edges along the gaps between rows and the gutters between columns, never through a node."""

    def __init__(self, rows: list[list[Node]]) -> None:
        self.tops = list(
            accumulate((max(node.height for node in row) + _GAP for row in rows), initial=_MARGIN)
        )
        self.taken = {(node.row, node.column) for row in rows for node in row}
        self.right = 0
        self._spans: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        for row in rows:
            for node in row:
                node.y = self.tops[node.row]

    def draw(self, edge: Edge, source: Node, target: Node) -> None:
        if edge.kind == "loop":
            edge.path = _rounded(self._climb(edge, source, target))
            return
        # Routes leave and arrive beside the needs, so that neither hides the other.
        aside = 0 if edge.kind == "need" else 34 * (1 if target.column >= source.column else -1)
        arrival = 0 if edge.kind == "need" or target.shape == "ending" else -aside
        straight = source.column == target.column
        x1 = source.x + WIDTH / 2 + (aside if not straight or target.shape != "ending" else 0)
        x2 = x1 if straight else target.x + WIDTH / 2 + arrival
        below = self.tops[source.row + 1] - _GAP / 2 + (0 if edge.kind == "need" else 3)
        over = target.y - _GAP / 2
        between = range(source.row + 1, target.row)
        if all((row, target.column) not in self.taken for row in between):
            middle = [(x1, below), (x2, below)]
        elif all((row, source.column) not in self.taken for row in between):
            middle = [(x1, over), (x2, over)]
        else:
            gutter = target.x - (5 if edge.kind == "need" else 9)
            middle = [(x1, below), (gutter, below), (gutter, over), (x2, over)]
        edge.path = _rounded([(x1, source.y + source.height), *middle, (x2, target.y - 1)])
        edge.label_at = (x1 + 6, source.y + source.height + 12)

    def _climb(self, edge: Edge, source: Node, target: Node) -> list[Point]:
        column = max(source.column, target.column)
        spans = self._spans[column]
        crossed = {lane for top, bottom, lane in spans[-8:] if top <= source.row and target.row <= bottom}
        lane = next((lane for lane in range(3) if lane not in crossed), 0)
        spans.append((target.row, source.row, lane))
        gutter = _MARGIN + column * (WIDTH + _GUTTER) + WIDTH + 15 + 5 * lane
        self.right = max(self.right, gutter - 6)
        shift = 8 if source is target else 0
        leaving, arriving = (
            self._side(source, column, gutter, shift),
            self._side(target, column, gutter, -shift),
        )
        edge.label_at = (gutter - 5, source.y + source.height + 12 if source is target else source.y - 6)
        return [*leaving, *reversed(arriving)]

    def _side(self, node: Node, column: int, gutter: int, shift: int) -> list[Point]:
        """From a node's right side to the gutter, over any neighbour in between."""
        x, y = node.x + WIDTH + 1, node.y + HEIGHT / 2 + shift
        if all((node.row, other) not in self.taken for other in range(node.column + 1, column + 1)):
            return [(x, y), (gutter, y)]
        return [(x, y), (x + 14, y), (x + 14, node.y - 7), (gutter, node.y - 7)]


def _rounded(points: list[Point]) -> str:
    points = [point for index, point in enumerate(points) if not index or point != points[index - 1]]

    def toward(corner: Point, other: Point) -> str:
        share = min(_CORNER / math.dist(corner, other), 0.5)
        return " ".join(f"{a + (b - a) * share:.0f}" for a, b in zip(corner, other, strict=True))

    def at(point: Point) -> str:
        return f"{point[0]:.0f} {point[1]:.0f}"

    corners = zip(points, points[1:], points[2:], strict=False)
    turns = [
        f"L{toward(corner, before)}Q{at(corner)} {toward(corner, after)}"
        for before, corner, after in corners
        if before[0] != after[0] and before[1] != after[1]
    ]
    return f"M{at(points[0])}{''.join(turns)}L{at(points[-1])}"
