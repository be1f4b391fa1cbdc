"""Text with `${{ }}`, `{% if %}` and `{% for %}` in it."""

from collections.abc import Sequence
from dataclasses import replace

from jinja2 import nodes

from rouse.authoring import types
from rouse.authoring.expressions.builders import concatenated, constant, text_expr
from rouse.authoring.expressions.checker import UNKNOWN, Checker, Names, Report
from rouse.authoring.expressions.runtime import Expr, Frame, joined
from rouse.authoring.expressions.syntax import Unparsable, is_template, parse_template
from rouse.authoring.types import BOOLEAN, INTEGER, STRING, Type, marked, origins_of
from rouse.authoring.untrusted import Flows, fence_untrusted
from rouse.core.errors import EvaluationError
from rouse.core.jobs import Secret
from rouse.core.values import Json

_MAX_BLOCKS = 20
_TEXT = "the text"
_REFUSED = nodes.Const(None)  # stands for a template that could not be parsed
_LOOP = types.record(
    {"index": INTEGER, "index0": INTEGER, "length": INTEGER, "first": BOOLEAN, "last": BOOLEAN}
)


def compile_template(text: str, names: Names, report: Report) -> Expr:
    """One whole `${{ }}` keeps its value's type. Anything else is text."""
    if not is_template(text):
        return constant(text)
    templates = _Templates(names, report)
    match templates.parse(text):
        case []:
            return constant("")
        case [only] if isinstance(only, nodes.Expr) and not isinstance(only, nodes.TemplateData):
            return templates.compile(only)
        case body:
            return templates.body(body)


def compile_prompt(text: str, names: Names, report: Report, flows: Flows) -> Expr:
    """Text in which each value that holds outsiders' text is fenced."""
    if not is_template(text):
        return constant(text)
    templates = _Templates(names, report, flows)
    return templates.body(templates.parse(text))


def compile_pieces(text: str, names: Names, report: Report) -> list[Expr | Secret]:
    """A value of `env`, cut at each `${{ secrets.NAME }}`."""
    if not is_template(text):
        return [constant(text)]
    templates = _Templates(names, report)
    pieces: list[list[Expr] | Secret] = []
    for node in templates.parse(text):
        match node:
            case (
                nodes.Getattr(node=nodes.Name(name="secrets"), attr=name)
                | nodes.Getitem(node=nodes.Name(name="secrets"), arg=nodes.Const(value=str(name)))
            ):
                pieces.append(Secret(name))
            case _ if pieces and isinstance(before := pieces[-1], list):
                before.append(templates.piece(node))
            case _:
                pieces.append([templates.piece(node)])
    return [concatenated(piece, _TEXT) if isinstance(piece, list) else piece for piece in pieces]


def _flat(body: Sequence[nodes.Node]) -> list[nodes.Node]:
    return [part for node in body for part in (node.nodes if isinstance(node, nodes.Output) else [node])]


class _Templates(Checker):
    def __init__(self, names: Names, report: Report, flows: Flows | None = None) -> None:
        super().__init__(names, report)
        self._flows = flows
        self._blocks = 0

    def parse(self, text: str) -> list[nodes.Node]:
        try:
            return _flat(parse_template(text))
        except Unparsable as error:
            self.report(f"the template {error}", error.line)
            return [_REFUSED]

    def compile(self, node: nodes.Node) -> Expr:
        return UNKNOWN if node is _REFUSED else super().compile(node)

    def body(self, body: Sequence[nodes.Node]) -> Expr:
        if self._blocks > _MAX_BLOCKS and body:
            return self.refuse(body[0], f"blocks are nested more than {_MAX_BLOCKS} deep. Flatten them.")
        self._blocks += 1
        pieces = [self.piece(node) for node in _flat(body)]
        self._blocks -= 1
        return concatenated(pieces, _TEXT)

    def piece(self, node: nodes.Node) -> Expr:
        self.size += 1
        match node:
            case nodes.TemplateData():
                return text_expr(constant(node.data))
            case nodes.If():
                return self._if(node)
            case nodes.For(recursive=False):
                return self._for(node)
            case nodes.Expr():
                return self._fenced(text_expr(self.compile(node)))
            case _:
                return self.refuse(node, "text may hold only {% if %}, {% for %} and {% raw %} blocks.")

    def _fenced(self, value: Expr) -> Expr:
        flows, origins, run = self._flows, value.type.origins, value.run
        if flows is None or not origins:
            return value
        return replace(
            value,
            run=lambda frame: fence_untrusted(run(frame)) if flows.is_untrusted(origins) else run(frame),
        )

    def _if(self, node: nodes.If) -> Expr:
        branches = [(self.compile(branch.test).run, self.body(branch.body)) for branch in (node, *node.elif_)]
        otherwise = self.body(node.else_)

        def choose(frame: Frame) -> Json:
            for test, body in branches:
                if test(frame):
                    return body.run(frame)
            return otherwise.run(frame)

        return Expr(choose, marked(STRING, origins_of(otherwise.type, *(b.type for _, b in branches))), _TEXT)

    def _for(self, node: nodes.For) -> Expr:
        source = self.compile(node.iter)
        items = self.expect(node, source, ("list",))
        targets = node.target.items if isinstance(node.target, nodes.Tuple) else [node.target]
        names = [target.name for target in targets if isinstance(target, nodes.Name)]
        if len(names) != len(targets) or node.test:
            return self.refuse(node, "write a loop as {% for x in LIST %}, with any {% if %} inside it.")
        unpacks = isinstance(node.target, nodes.Tuple)
        item: Type = types.item_of(source.type)
        if unpacks:
            item = marked(types.ANY, origins_of(item))
        outer, before = self.locals, self.size
        self.locals = outer | dict.fromkeys(names, item) | {"loop": _LOOP}
        body = self.body(node.body)
        self.locals, cost = outer, self.size - before + 4
        otherwise = self.body(node.else_)

        def repeat(frame: Frame) -> Json:
            values, saved, pieces = items(frame), frame.locals, []
            if not (length := len(values)):
                return otherwise.run(frame)
            frame.spend(cost * length)
            frame.locals = bound = dict(saved)
            for index, value in enumerate(values, 1):
                if unpacks and not (isinstance(value, list) and len(value) == len(names)):
                    raise EvaluationError(
                        f"each item of {source.text} must be a list of {len(names)} values."
                    )
                bound.update(zip(names, value if unpacks else [value], strict=True))
                bound["loop"] = {
                    "index": index,
                    "index0": index - 1,
                    "length": length,
                    "first": index == 1,
                    "last": index == length,
                }
                pieces.append(body.run(frame))
            frame.locals = saved
            return joined(pieces)

        return Expr(repeat, marked(STRING, origins_of(body.type, otherwise.type)), _TEXT)
