"""A run, drawn for a person."""

import sys
from collections import Counter
from collections.abc import Iterator

import click
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from rouse.cli.client import Answer
from rouse.cli.hints import next_commands
from rouse.cli.statuses import look, styled
from rouse.cli.text import clock, console, line, now, plain, relative, to_json
from rouse.core.times import format_duration, parse_instant

_VALUE_CHARS = 300
_CHILDREN = 10
_NOTABLE = ("running", "queued", "waiting", "failed")


def print_report(run: Answer, *, past: bool = False) -> None:
    """With `past`, times are counted from the run's last record, and no command is offered."""
    present = parse_instant(run["updated_at"]) if past else now()
    parts = [_head(run, present, past), Text(), _steps(run["steps"], present)]
    output = run["output"] if isinstance(run["output"], dict | None) else {"value": run["output"]}
    for title, values in (("State", run["state"]), ("Output", output)):
        if values:
            rows = [(name, line(to_json(value), _VALUE_CHARS)) for name, value in values.items()]
            parts += [Text(), Text(title, "bold"), _pairs(rows)]
    screen = console()
    # A grid pads each line to its full width, which a pipe has no use for.
    with screen.capture() as drawn:
        screen.print(Group(*parts))
    click.echo("\n".join(each.rstrip(" ") for each in drawn.get().splitlines()))
    if not past and (commands := next_commands(run)):
        screen.print(_next(commands), soft_wrap=True)


def progress(run: Answer, height: int) -> RenderableType:
    """The live view. Where the steps don't fit on the screen, it keeps those at work and counts the rest."""
    present, steps = now(), run["steps"]
    parts = [_head(run, present, False), Text()]
    if len(steps) > height - 14:
        counts = Counter(step["status"] for step in steps.values())
        parts.append(Text("  " + ", ".join(f"{count} {status}" for status, count in counts.items()), "dim"))
        notable = [(name, step) for name, step in steps.items() if step["status"] in _NOTABLE]
        steps = dict(notable[:height])
    parts.append(_steps(steps, present))
    if run["needs_person"] or run["status"] == "paused":
        parts.append(_next(next_commands(run)))
    return Group(*parts)


def _next(commands: list[str]) -> Text:
    return Text.assemble(("\nNext", "bold"), *((f"\n  {plain(each)}", "cyan") for each in commands))


def _pairs(rows: list[tuple[str, str]]) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True, max_width=30)
    grid.add_column(overflow="fold")
    for name, value in rows:
        grid.add_row(Text(line(name)), Text(plain(value)))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def _when(instant: str, present: int) -> str:
    return f"{clock(instant)} ({relative(instant, present)})"


def _took(of: Answer, present: int) -> str:
    if not of.get("started_at"):
        return ""
    started = parse_instant(of["started_at"])
    if of.get("ended_at"):
        return format_duration(parse_instant(of["ended_at"]) - started)
    return format_duration(max(present - started, 1000))


def _head(run: Answer, present: int, past: bool) -> RenderableType:
    mark, style = look(run["status"])
    title = Text.assemble(
        (f"{mark} ", style), (line(run["workflow"]), "bold"), f" {run['id']} ", styled(run["status"])
    )
    if past:
        title.append(f" as of record {run['records']}", "dim")
    ended = run["ended_at"]
    # A step that failed gives its own reason below.
    told = any(step["error"] and step["error"] in (run["error"] or "") for step in run["steps"].values())
    rows = {
        "Title": run["title"],
        "Why": not told and run["error"],
        "Started": _when(run["started_at"], present),
        "Ended": ended and f"{clock(ended)} (after {_took(run, present)})",
        "Deadline": not ended and run["deadline"] and _when(run["deadline"], present),
        "Cost": run["cost_usd"] and f"${run['cost_usd']:.2f}",
        "Parent": run["parent"],
        "About": ", ".join(run["subjects"]),
    }
    return Group(title, _pairs([(name, value) for name, value in rows.items() if value]))


def _steps(steps: Answer, present: int) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True, max_width=30)
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True, justify="right", style="dim")
    grid.add_column(overflow="fold", ratio=1)
    grid.expand = sys.stdout.isatty()
    for name, step in steps.items():
        mark, style = look(step["status"])
        timed = step.get("ended_at") or step["status"] in _NOTABLE
        grid.add_row(
            Text.assemble((f"{mark} ", style), line(name)),
            Text(step["status"], style),
            _took(step, present) if timed and step["status"] != "pending" else "",
            Text("\n").join(Text(plain(text), tone) for text, tone in _details(step, present)),
        )
    return Padding(grid, (0, 0, 0, 2))


def _details(step: Answer, present: int) -> Iterator[tuple[str, str]]:
    if step["status"] == "blocked":
        yield f"by {', '.join(step['blocked_by'])}", ""
    if step["status"] in ("blocked", "pending", "unreached"):
        return
    if "approval" in step and "any" not in step["wait"]:
        yield f"for approval: {step['approval']}", "bold"
    elif "sleep" in step.get("wait", ()):
        yield f"sleeps until {_when(step['wait']['sleep']['until'], present)}", ""
    elif "wait" in step:
        yield f"for {step['waits_for']}", ""
        for entry in step["wait"].get("any", {"": step["wait"]}).values():
            if where := entry.get("event", {}).get("where"):
                yield f"where {where}", ""
    for key, word in (("listening_since", "since"), ("retry_at", "tries again"), ("deadline", "until")):
        if step.get(key):
            yield f"{word} {_when(step[key], present)}", "dim"
    if step.get("note"):
        yield step["note"], ""
    if step["error"]:
        yield step["error"], "red" if step["status"] == "failed" else ""
    elif step["outcome"] not in (None, "success", "skipped"):
        yield f"outcome: {step['outcome']}", ""
    elif said := _said(step):
        yield said, "dim"
    if step.get("blocks"):
        yield f"blocks {', '.join(step['blocks'])}", ""
    if children := step.get("children"):
        more = f" and {len(children) - _CHILDREN:,} more" if len(children) > _CHILDREN else ""
        yield f"children: {', '.join(children[:_CHILDREN])}{more}", ""
    counts = [f"{key} {step[key]}" for key in ("visit", "attempt") if step[key] > 1]
    if step.get("cost_usd"):
        counts.append(f"${step['cost_usd']:.2f}")
    if counts:
        yield ", ".join(counts), "dim"


def _said(step: Answer) -> str:
    """The gist of a step's result."""
    match step["result"]:
        case {"summary": str(summary)}:
            return line(summary.rpartition("\n")[2] if step["action"] == "run" else summary, 160)
        case {"by": str(by), "comment": comment}:
            return line(f"approved by {by}" + (f": {comment}" if comment else ""), 160)
        case {"source": str(source), "type": str(kind)}:
            return line(f"heard {source} {kind}")
        case {"url": str(url)}:
            return line(url)
    return ""
