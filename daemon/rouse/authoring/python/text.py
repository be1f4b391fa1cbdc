"""Text that needs care: what outsiders wrote, and secrets."""

from contextvars import ContextVar
from string.templatelib import Template, convert
from typing import NoReturn

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema as core

from rouse.authoring.untrusted import fence_untrusted

PLAIN = ContextVar("plain", default=False)
"""True while working out a value that reaches no prompt, such as a title or a command's argument."""


class Untrusted:
    """Outsiders' text. Formatted into a prompt, a channel or a child's input, it is marked as untrusted.

    It is no `str`, so that it can't lose the mark by accident. `raw` is the bare text.
    """

    __slots__ = ("_raw",)

    def __init__(self, text: str) -> None:
        self._raw = text

    @property
    def raw(self) -> str:
        return self._raw

    def __str__(self) -> str:
        return self._raw if PLAIN.get() else fence_untrusted(self._raw)

    def __format__(self, spec: str) -> str:
        return str(Untrusted(format(self._raw, spec)))

    def __repr__(self) -> str:
        return f"Untrusted({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return self._raw == (other._raw if isinstance(other, Untrusted) else other)

    def __hash__(self) -> int:
        return hash(self._raw)

    def __len__(self) -> int:
        return len(self._raw)

    def __contains__(self, part: str) -> bool:
        return part in self._raw

    def __getitem__(self, part: slice) -> Untrusted:
        return Untrusted(self._raw[part])

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: GetCoreSchemaHandler) -> core.CoreSchema:
        from_text = core.no_info_after_validator_function(cls, core.str_schema())
        return core.json_or_python_schema(
            from_text,
            core.union_schema([core.is_instance_schema(cls), from_text]),
            serialization=core.plain_serializer_function_ser_schema(
                str, when_used="json", return_schema=core.str_schema()
            ),
        )


class Secret:
    """A secret of the daemon's configuration, for a step's `env`. The workflow never sees its value."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> NoReturn:
        remedy = "Give it in `env`, alone or in a t-string, and outside any function."
        raise TypeError(f"the secret {self.name} is not text. {remedy}")


def render(template: Template) -> str:
    """What the same f-string would give."""
    if any(map(callable, template.values)):
        raise TypeError("only a t-string in `env` may hold a function. Put the text inside the function.")
    return "".join(
        part if isinstance(part, str) else format(convert(part.value, part.conversion), part.format_spec)
        for part in template
    )
