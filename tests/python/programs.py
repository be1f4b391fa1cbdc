import re
import textwrap

from rouse.authoring.compiler import compile_definition
from rouse.core.workflow import Definition
from tests.support.parts import ROOT

EXAMPLE = ROOT / "config" / "python" / "fix_issue.py"
DOCUMENTED = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
IMPORTS = "import operator, sys; from dataclasses import dataclass; from rouse import *\n"


def program(text):
    """Its own text starts on line 2."""
    return IMPORTS + textwrap.dedent(text).lstrip("\n")


def load(text, surroundings=None, posted=False):
    return compile_definition(Definition("python", text, "w.py", posted), surroundings).workflow
