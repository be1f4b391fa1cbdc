"""Jinja's parser, set up for `${{ }}`. Nothing else of Jinja is used."""

import re
from collections.abc import Callable

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.parser import Parser

# Comments are turned off, since "{#" is common in shell and Markdown.
_JINJA = Environment(variable_start_string="${{", comment_start_string="\ud800", keep_trailing_newline=True)
_WRAPPED = re.compile(r"\s*\$\{\{(.*)\}\}\s*", re.DOTALL)
_HINTS = {
    "end of print": 'Close it with "}}".',
    "needs to be closed": "Close it with {% endif %} or {% endfor %}.",
    "&&": 'Write "and" for "&&".',
    "||": 'Write "or" for "||".',
    "'!'": 'Write "not" for "!".',
    "'='": 'Write "==" to compare.',
    "'?'": 'Write "A if CONDITION else B".',
}


class Unparsable(Exception):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


def is_template(text: str) -> bool:
    return "${{" in text or "{%" in text


def parse_template(text: str) -> list[nodes.Node]:
    remedy = "To keep such text as it is, put it between {% raw %} and {% endraw %}."
    return _parsed(lambda: _JINJA.parse(text).body, text, remedy)


def parse_expression(text: str) -> nodes.Expr:
    """A bare expression. One `${{ }}` around it, a habit from other tools, is dropped."""
    if text.count("${{") == 1 and (wrapped := _WRAPPED.fullmatch(text)):
        text = wrapped[1]
    remedy = "Write it bare, without ${{ }}." if "{{" in text else "Check its quotes and brackets."
    return _parsed(lambda: _expression(text), text, remedy)


def _expression(text: str) -> nodes.Expr:
    parser = Parser(_JINJA, text, state="variable")
    node = parser.parse_expression()
    if not parser.stream.eos:
        parser.fail(f"unexpected {parser.stream.current.value!r}")
    return node


def _parsed[T](parse: Callable[[], T], text: str, remedy: str) -> T:
    try:
        return parse()
    except TemplateSyntaxError as error:
        cause = (error.message or "")[:200].replace("Jinja", "Rouse").rstrip(".")
        for sign, hint in _HINTS.items():
            if sign in cause or (sign in ("&&", "||") and sign in text and f"'{sign[0]}'" in cause):
                remedy = hint
        raise Unparsable(f"can't be read: {cause}. {remedy}", error.lineno) from None
    except RecursionError, ValueError, SyntaxError:
        raise Unparsable(
            "is nested too deeply, or holds a number that can't be read. Simplify it.", 1
        ) from None
