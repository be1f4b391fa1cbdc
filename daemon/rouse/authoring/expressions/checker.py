"""Checks each node of Jinja's syntax tree against the known types, and turns it into a closure.

Only the nodes named here have a meaning. Fields are looked up in mappings, never on Python objects.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from jinja2 import nodes

from rouse.authoring import types
from rouse.authoring.expressions.builders import concatenated, constant, list_expr, mapping_expr, text_expr
from rouse.authoring.expressions.functions import (
    COMPARISONS,
    FILTERS,
    METHODS,
    OPERATORS,
    SEQUENCE,
    TESTS,
    WHOLE,
    Function,
    Kinds,
)
from rouse.authoring.expressions.runtime import (
    Expr,
    Frame,
    Run,
    Unusable,
    any_of,
    bounded,
    check_length,
)
from rouse.authoring.types import ANY, BOOLEAN, NOUNS, NULL, NUMERIC, STRING, Type, marked, origins_of, show
from rouse.core.errors import EvaluationError, did_you_mean
from rouse.core.values import Json

_MAX_DEPTH = 100
_SIGNS = {
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "lteq": "<=",
    "gt": ">",
    "gteq": ">=",
    "in": "in",
    "notin": "not in",
}
_ELSEWHERE = {
    "secrets": "a secret can be used only in env, as a whole ${{ secrets.NAME }}.",
    "event": '"event" exists only in "where" and in an event trigger. A wait gives its event as its result.',
    "result": '"result" exists only in "set" and "next". Write steps.NAME.result.',
    "item": '"item" exists only in the "with" of a step that has for_each.',
}
UNKNOWN = Expr(lambda _: None, ANY, "…")
"""Stands for what was refused, so that checking goes on."""

type Report = Callable[[str, int], None]
"""Takes a problem, and its line within the text."""


@dataclass(frozen=True, slots=True)
class Names:
    """What an expression may read. `absent` says why a name or path that exists elsewhere doesn't here."""

    types: Mapping[str, Type]
    absent: Mapping[str, str] = field(default_factory=dict)

    def including(self, **more: Type) -> Names:
        return Names({**self.types, **more}, self.absent)


class Checker:
    """Compiles the expressions of one text."""

    def __init__(self, names: Names, report: Report) -> None:
        self.names = names
        self.report = report
        self.locals: dict[str, Type] = {}
        self.size = 0  # nodes so far, by which a loop's body is priced
        self._depth = 0

    def refuse(self, node: nodes.Node, message: str) -> Expr:
        self.report(message, node.lineno or 1)
        return UNKNOWN

    def compile(self, node: nodes.Node) -> Expr:
        if self._depth >= _MAX_DEPTH:
            return self.refuse(
                node, f"the expression is more than {_MAX_DEPTH} operations deep. Simplify it."
            )
        self.size += 1
        self._depth += 1
        compiled = self._node(node)
        self._depth -= 1
        return compiled

    def expect(self, node: nodes.Node, value: Expr, kinds: Kinds) -> Run:
        """Refuses other kinds of value: now if the type tells, else when it runs."""
        if not kinds:
            return value.run
        if value.type.kind not in (*kinds, "any"):
            self.refuse(node, f"{value.text} is {NOUNS[value.type.kind]}, but {any_of(kinds)} is needed.")
        return value.needed(kinds)

    def is_captured(self, node: nodes.Node) -> bool:
        """Whether this part's value was taken ahead of time, as for `where`."""
        return False

    def _node(self, node: nodes.Node) -> Expr:
        match node:
            case nodes.Const(value=value):
                return self._constant(node, value)
            case nodes.Neg(node=nodes.Const(value=int() | float() as number)):
                return self._constant(node, -number)
            case nodes.Name(name="null"):
                return constant(None)
            case nodes.Name() | nodes.Getattr() | nodes.Getitem():
                return self._path(node)
            case nodes.List(items=items) | nodes.Tuple(items=items):
                return list_expr([self.compile(item) for item in items])
            case nodes.Dict():
                return self._mapping(node)
            case nodes.Not():
                operand = self.compile(node.node)
                return Expr(lambda frame: not operand.run(frame), BOOLEAN, f"not {operand.text}")
            case nodes.And() | nodes.Or():
                return self._logic(node)
            case nodes.CondExpr():
                return self._choice(node)
            case nodes.Concat():
                pieces = [text_expr(self.compile(piece)) for piece in node.nodes]
                return concatenated(pieces, " ~ ".join(piece.text for piece in pieces[:4]))
            case nodes.Compare(ops=[only]):
                return self._compare(node, self.compile(node.expr), _SIGNS[only.op], self.compile(only.expr))
            case nodes.Compare():
                return self.refuse(node, 'comparisons can\'t be chained. Join them with "and".')
            case nodes.Neg():
                operand = self.compile(node.node)
                return self._apply(node, OPERATORS["-"], [constant(0), operand], f"-{operand.text}")
            case nodes.BinExpr() if node.operator in OPERATORS:
                left, right = self.compile(node.left), self.compile(node.right)
                text = f"{left.text} {node.operator} {right.text}"
                return self._apply(node, OPERATORS[node.operator], [left, right], text)
            case nodes.Filter(node=nodes.Expr() as subject):
                return self._call(node, subject, node.name, FILTERS, "filter", " | {}")
            case nodes.Test():
                return self._call(node, node.node, node.name, TESTS, "test", " is {}")
            case nodes.Call(node=nodes.Getattr() as method):
                return self._call(node, method.node, method.attr, METHODS, "method", ".{}()")
            case nodes.Call():
                return self.refuse(node, 'expressions have no functions. Use a filter, as in "x | length".')
            case _:
                return self.refuse(node, f"expressions have no {getattr(node, 'operator', 'such')} operator.")

    def _constant(self, node: nodes.Node, value: Json) -> Expr:
        try:
            if isinstance(value, str):
                value.encode()
            elif value is not None:
                bounded(value)
        except UnicodeError, Unusable:
            return self.refuse(node, "a literal is not Unicode text or a finite 64-bit number. Correct it.")
        return constant(value)

    def _mapping(self, node: nodes.Dict) -> Expr:
        fields: dict[str, Expr] = {}
        for pair in node.items:
            match pair.key:
                case nodes.Const(value=str(name)) if name not in fields:
                    self._constant(pair, name)
                    fields[name] = self.compile(pair.value)
                case _:
                    return self.refuse(node, 'a mapping needs distinct keys in quotes, as in {"a": 1}.')
        return mapping_expr(fields)

    def _path(self, node: nodes.Node) -> Expr:
        keys: list[nodes.Node] = []
        while isinstance(node, nodes.Getattr | nodes.Getitem) and len(keys) <= _MAX_DEPTH:
            if self.is_captured(node):
                break
            keys.append(
                node.arg if isinstance(node, nodes.Getitem) else nodes.Const(node.attr, lineno=node.lineno)
            )
            node = node.node
        if len(keys) > _MAX_DEPTH:
            return self.refuse(node, f"the path is more than {_MAX_DEPTH} fields long. Shorten it.")
        self.size += len(keys)
        named = node if isinstance(node, nodes.Name) and not self.is_captured(node) else None
        value = self._name(named) if named else self.compile(node)
        for key in reversed(keys):
            if value is UNKNOWN:
                break
            value = self._slice(key, value) if isinstance(key, nodes.Slice) else self._index(key, value)
        return _as_data(value, named.name, len(keys)) if named and named.name not in self.locals else value

    def _name(self, node: nodes.Name) -> Expr:
        name = node.name
        if name in self.locals:
            return Expr(lambda frame: frame.locals[name], self.locals[name], name)
        if name in self.names.types:
            return Expr(lambda frame: frame.scope.get(name), self.names.types[name], name)
        if why := self.names.absent.get(name) or _ELSEWHERE.get(name):
            return self.refuse(node, why)
        for root in ("state", "steps"):
            if name in self.names.types.get(root, ANY).fields:
                return self.refuse(node, f'"{name}" is not a name here. Did you mean "{root}.{name}"?')
        known = [*self.locals, *self.names.types]
        return self.refuse(
            node, f"{show(name)} is not a name here. Text needs quotes.{did_you_mean(name, known)}"
        )

    def _index(self, node: nodes.Node, holder: Expr) -> Expr:
        key = self.compile(node)
        name = key.type.options[0] if key.constant and key.type.options else None
        text = f"{holder.text}.{name}" if str(name).isidentifier() and name else f"{holder.text}[{key.text}]"
        of = holder.type
        if of.kind == "object" and isinstance(name, str):
            if name not in of.fields:
                return self.refuse(node, self.names.absent.get(text) or _no_field(holder, name))
            type = marked(of.fields[name], of.origins)
        elif of.kind in ("object", "any"):
            type = marked(ANY, origins_of(of))
        elif of.kind in SEQUENCE and key.type.kind in ("integer", "any"):
            type = types.item_of(of) if of.kind == "list" else marked(STRING, of.origins)
        else:
            remedy = 'For its size, write "| length".' if name in ("length", "size") else "Remove that part."
            noun = "always null" if of.kind == "null" else NOUNS[of.kind]
            return self.refuse(node, f"{holder.text} is {noun}, and has no field {key.text}. {remedy}")
        outer, inner = holder.run, key.run if key.constant else key.needed()

        def look_up(frame: Frame) -> Json:
            value = outer(frame)
            if value is None:
                return None
            index = inner(frame)
            if isinstance(index, str) and isinstance(value, dict | Mapping):
                return value.get(index)
            if index.__class__ is int and isinstance(value, list | str):
                return value[index] if -len(value) <= index < len(value) else None
            raise EvaluationError(f"{text} does not exist, since {holder.text} is {show(value)}.")

        return Expr(look_up, type, text)

    def _slice(self, node: nodes.Slice, holder: Expr) -> Expr:
        parts = (node.start, node.stop, node.step)
        bounds = [self.expect(part, self.compile(part), WHOLE) if part else None for part in parts]
        whole = self.expect(node.start or node.stop or node, holder, SEQUENCE)

        def cut(frame: Frame) -> Json:
            start, stop, step = (bound(frame) if bound else None for bound in bounds)
            if step == 0:
                raise EvaluationError(f"a slice of {holder.text} has a step of 0. Use another.")
            return frame.weigh(whole(frame)[start:stop:step])

        return Expr(cut, replace(holder.type, options=()), f"{holder.text}[…]")

    def _logic(self, node: nodes.And | nodes.Or) -> Expr:
        left, right = self.compile(node.left), self.compile(node.right)
        first, second = left.run, right.run
        type, text = types.either(left.type, right.type), f"{left.text} {node.operator} {right.text}"[:200]
        if isinstance(node, nodes.And):
            return Expr(lambda frame: first(frame) and second(frame), type, text)
        return Expr(lambda frame: first(frame) or second(frame), type, text)

    def _choice(self, node: nodes.CondExpr) -> Expr:
        test, yes = self.compile(node.test), self.compile(node.expr1)
        no = self.compile(node.expr2) if node.expr2 else constant("" if yes.type.kind == "string" else None)
        return Expr(
            lambda frame: yes.run(frame) if test.run(frame) else no.run(frame),
            types.either(yes.type, no.type),
            f"({yes.text} if … else {no.text})"[:200],
        )

    def _compare(self, node: nodes.Node, left: Expr, sign: str, right: Expr) -> Expr:
        if sign not in ("in", "not in"):
            self._check_comparable(node, left, right, values=sign in ("==", "!="))
        elif right.type.kind == "list":
            item = replace(right, type=types.item_of(right.type), text=f"an item of {right.text}")
            self._check_comparable(node, left, item, values=True)
        return self._apply(node, COMPARISONS[sign], [left, right], f"{left.text} {sign} {right.text}")

    def _check_comparable(self, node: nodes.Node, a: Expr, b: Expr, *, values: bool) -> None:
        """Refuses a comparison whose answer is fixed, which is always a slip."""
        if a.constant:
            a, b = b, a
        kinds = {a.type.kind, b.type.kind}
        if len(kinds) == 2 and not kinds & {"any", NULL.kind} and kinds != set(NUMERIC):
            nouns = f"{a.text} is {NOUNS[a.type.kind]} and {b.text} is {NOUNS[b.type.kind]}"
            self.refuse(node, f"{nouns}, so they can't be compared. Convert one with int or string.")
        elif values and a.type.options and b.constant and not a.constant:
            for option in b.type.options:
                if option not in a.type.options:
                    hint = did_you_mean(str(option), map(str, a.type.options))
                    self.refuse(node, f"{a.text} is never {show(option)}.{hint}")

    def _call(
        self,
        node: nodes.Filter | nodes.Test | nodes.Call,
        subject: nodes.Node,
        name: str,
        table: Mapping[str, Function],
        noun: str,
        form: str,
    ) -> Expr:
        operand = self.compile(subject)
        if (function := table.get(name)) is None:
            return self.refuse(node, f"there is no {noun} {show(name)}.{did_you_mean(name, table)}")
        given = dict(zip(function.parameters, node.args, strict=False))
        given |= {str(keyword.key): keyword.value for keyword in node.kwargs}
        if (
            len(given) != len(node.args) + len(node.kwargs)
            or given.keys() | function.defaults.keys() != function.parameters.keys()
            or node.dyn_args
            or node.dyn_kwargs
        ):
            listed = ", ".join(p + "?" * (p in function.defaults) for p in function.parameters)
            return self.refuse(node, f"the {noun} {name} has other arguments. Write {name}({listed}).")
        arguments = [
            self.compile(given[p]) if p in given else constant(function.defaults[p])
            for p in function.parameters
        ]
        return self._apply(node, function, [operand, *arguments], operand.text + form.format(name))

    def _apply(self, node: nodes.Node, function: Function, operands: list[Expr], text: str) -> Expr:
        text = text[:200]
        wanted = (function.operand, *function.parameters.values())
        runs = [self.expect(node, operand, kinds) for operand, kinds in zip(operands, wanted, strict=True)]
        given = [operand.type for operand in operands]
        try:
            returns = function.returns
            type = marked(returns, origins_of(*given)) if isinstance(returns, Type) else returns(*given)
        except Unusable as error:
            return self.refuse(node, f"{text} {error}")
        call = function.call

        def walk(frame: Frame) -> Json:
            try:
                result = call(*[frame.weigh(run(frame)) for run in runs])
                if isinstance(result, str):
                    check_length(len(result))
                    frame.weigh(result)
                elif isinstance(result, list):
                    frame.spend(len(result))
            except Unusable as error:
                raise EvaluationError(f"{text} {error}") from None
            return result

        return Expr(walk if function.walks else lambda frame: call(*[run(frame) for run in runs]), type, text)


def _no_field(holder: Expr, name: str) -> str:
    known = holder.type.fields
    noun = {"state": "channel", "steps": "step"}.get(holder.text, "field")
    for other in known:
        if other.startswith(name + "-"):
            return f'"-" subtracts, so {holder.text}.{name} is no {noun}. Write {holder.text}["{other}"].'
    return f"{holder.text} has no {noun} {show(name)}.{did_you_mean(name, known)}"


def _as_data(value: Expr, root: str, depth: int) -> Expr:
    """`state` and `steps` are views. Where one is used whole, it becomes plain data."""
    run = value.run
    match root, depth:
        case ("state", 0) | ("steps", 1):
            return replace(
                value, run=lambda frame: None if (view := run(frame)) is None else frame.copy(view)
            )
        case "steps", 0:
            return replace(value, run=lambda frame: {k: frame.copy(v) for k, v in run(frame).items()})
        case _:
            return value
