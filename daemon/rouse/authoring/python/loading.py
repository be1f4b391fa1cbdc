"""Runs a workflow's stored source in a module of its own."""

import hashlib
import io
import itertools
import linecache
import sys
import weakref
from types import ModuleType
from typing import Any

from rouse.authoring.context import Functions
from rouse.authoring.document import Document, place
from rouse.authoring.python.calls import MODULE, described, raised_at
from rouse.authoring.python.workflow import Workflow
from rouse.core.errors import EvaluationError, Invalid
from rouse.core.workflow import Definition

_ALONE = (
    "A run stores only this file, so it can't import its neighbours. "
    "Put the code in this file, or in a package that is installed with Rouse."
)
_numbers = itertools.count()


class _Source:
    """Lends tracebacks the stored lines for as long as a module holds it. The file may have changed."""

    def __init__(self, name: str, text: str) -> None:
        lines = io.StringIO(text, newline=None).readlines()
        linecache.cache[name] = (len(text), None, lines, name)
        weakref.finalize(self, linecache.cache.pop, name, None)


_sources: weakref.WeakValueDictionary[str, _Source] = weakref.WeakValueDictionary()


def read_program(definition: Definition) -> tuple[Document, Functions]:
    filename = definition.filename
    if definition.posted:
        raise Invalid(f"{filename}: Python can't be posted. Save it in workflows_dir, or post YAML or JSON.")
    names = _execute(definition.text, filename)
    workflows: list[Workflow[Any]] = list(
        {each: None for each in names.values() if isinstance(each, Workflow)}
    )
    if not workflows:
        remedy = 'Add one, as in flow = Workflow("name", MyState), or move the file out of workflows_dir.'
        raise Invalid(place(filename, 1, (), f"it defines no workflow. {remedy}"))
    outline = workflows[-1]._outline
    document = outline.document
    document.filename = filename
    if len(workflows) > 1:
        raise Invalid(document.locate((), "this is a second workflow. Give it its own file."))
    for path in outline.bare_routers:
        raise Invalid(document.locate(path, "the router has no function. Use it as a decorator."))
    return document, outline.functions


def _execute(text: str, filename: str) -> dict[str, object]:
    version = f"{filename}@{hashlib.blake2b(text.encode(), digest_size=4).hexdigest()}"
    module = ModuleType(f"{MODULE}{next(_numbers)}")
    source = _sources[version] = _sources.get(version) or _Source(version, text)
    vars(module).update(__source__=source, __package__="")
    sys.modules[module.__name__] = module  # dataclasses and pydantic look for it there
    try:
        exec(compile(text, version, "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        raise Invalid(_explained(error, filename, version)) from None
    finally:
        sys.modules.pop(module.__name__, None)
    return vars(module)


def _explained(error: BaseException, filename: str, version: str) -> str:
    line, message = (raised_at(error) or ("", 1))[1], described(error)
    match error:
        case SyntaxError() if error.filename in (version, None):
            line, message = error.lineno or line, f"{type(error).__name__}: {error.msg}."
        case ModuleNotFoundError() | ImportError(name=None):
            message = f"{message}. {_ALONE}"
        case Invalid() | EvaluationError():
            message = str(error)
        case SystemExit() | KeyboardInterrupt():
            message = f"it stopped while loading ({message}). A workflow file only defines its workflow."
    return place(filename, line, (), message)
