"""Loading workflows from text in tests."""

import textwrap

import pytest

from rouse.authoring.compiler import compile_definition
from rouse.core.errors import Invalid
from rouse.core.workflow import Definition


def compiled(text, surroundings=None, *, posted=False):
    definition = Definition("yaml", textwrap.dedent(text).lstrip("\n"), "w.yaml", posted)
    return compile_definition(definition, surroundings)


def load(text):
    return compiled(text).workflow


def problems(text, surroundings=None, *, posted=False):
    with pytest.raises(Invalid) as refusal:
        compiled(text, surroundings, posted=posted)
    return list(refusal.value.problems)


def problem(text, surroundings=None, *, posted=False):
    [only] = problems(text, surroundings, posted=posted)
    return only
