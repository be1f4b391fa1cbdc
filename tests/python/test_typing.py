"""What mypy says of right and wrong programs."""

import subprocess
import sys

from tests.python.programs import DOCUMENTED, EXAMPLE, program
from tests.support.parts import ROOT

START = """
from typing import assert_type
from collections.abc import Sequence
@dataclass
class Verdict:
    approved: bool
class Fix(State):
    issue = input_channel(int)
    verdict = last_channel(Verdict | None, None)
    latest = last_channel(Verdict)
    notes = list_channel(str)
    spent = Channel(float, reduce=operator.add, initial=lambda: 0.0)
    chars = Channel(int, update=str, reduce=lambda total, text: total + len(text), initial=lambda: 0)
def join(a: str, b: str) -> str: return a + b
flow = Workflow("fix", Fix)
read = flow.github.issue("read", number=lambda s: s.issue)
def use(s: Fix) -> None:
"""
RIGHT = """\
    assert_type(s.verdict, Verdict | None)
    assert_type(s.latest, Verdict | None)
    assert_type(s.notes, Sequence[str])
    assert_type(s.spent, float)
    assert_type(Fix.chars, Channel[int, str])
    assert_type(read.result(s).text, Untrusted)
    read.set(Fix.notes, "one").set(Fix.notes, lambda s, issue: [f"{issue.title}"])
"""
WRONG = {
    "misspelt_channel": ("s.verdcit", "attr-defined"),
    "misspelt_channel_of_the_class": ('flow.agent("a", "b", "c", writes=[Fix.nots])', "attr-defined"),
    "misspelt_channel_in_a_lambda": ('flow.agent("a", "b", lambda s: f"{s.isue}")', "attr-defined"),
    "misspelt_field": ("s.verdict and s.verdict.aproved", "attr-defined"),
    "misspelt_result": ("read.result(s).txet", "attr-defined"),
    "misspelt_option": ('flow.step("a", need=[read])', "call-arg"),
    "misspelt_event_field": ('flow.on(GITHUB, "x", where=lambda e: e.data.lable == "a")', "attr-defined"),
    "nullable": ("s.verdict.approved", "union-attr"),
    "reducer": ("Channel(int, reduce=join, initial=lambda: 0)", "arg-type"),
    "update": ("read.set(Fix.issue, lambda s, issue: issue.title)", "arg-type"),
    "assignment": ("s.issue = 2", "assignment"),
    "append": ('s.notes.append("x")', "attr-defined"),
    "no_input": ('flow.cron("* * * * *").input(Fix.spent, 1.0)', "arg-type"),
    "untrusted": ('"Fix " + read.result(s).text', "operator"),
    "router": ("read.router(END)(lambda s: 'end')", "arg-type"),
}


def test_mypy_passes_right_programs_and_finds_each_fault(tmp_path):
    right = {f"right_{index}": text for index, text in enumerate([EXAMPLE.read_text(), *DOCUMENTED])}
    programs = right | {"right": program(START + RIGHT)}
    programs |= {name: program(f"{START}    {line}\n") for name, (line, _) in WRONG.items()}
    for name, text in programs.items():
        (tmp_path / f"{name}_flow.py").write_text(text)
    modules = ",".join(f"{name}_flow" for name in programs if name.startswith("right"))
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nstrict = True\nmypy_path = {ROOT / 'daemon'}\ncache_dir = {ROOT / '.mypy_cache' / 'flows'}\n"
        f"follow_imports = silent\n[mypy-{modules}]\ndisallow_any_explicit = True\n"
        "disallow_any_decorated = True\n[mypy-right_0_flow]\ndisallow_any_expr = True\n"
    )
    command = [sys.executable, "-m", "mypy", *(f"{name}_flow.py" for name in programs)]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    errors = [line for line in output.splitlines() if ": error: " in line]
    assert [line for line in errors if line.startswith("right")] == []
    last = program(START).count("\n") + 1
    for name, (_, code) in WRONG.items():
        own = [line for line in errors if line.startswith(f"{name}_flow.py:{last}:")]
        assert any(line.endswith(f"[{code}]") for line in own), (name, own or output)
