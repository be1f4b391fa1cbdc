"""What steps and events give, as typed views. A test holds their fields to those that YAML knows."""

from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import TYPE_CHECKING, Any, ClassVar, get_args, get_origin, get_type_hints, overload

from rouse.authoring.python.codec import Codec
from rouse.authoring.python.text import Untrusted
from rouse.core import events
from rouse.core.errors import EvaluationError, Invalid
from rouse.core.values import Json, encode

if TYPE_CHECKING:
    from typing_extensions import TypeForm

type Data = Untrusted | int | float | bool | Sequence[Data] | Mapping[str, Data] | None
"""JSON from outside, in which each text is untrusted."""


class _Fields(dict[str, Any]):
    """Its keys are outsiders' text too, so it is marked as a whole."""

    def __init__(self, value: dict[str, Json]) -> None:
        super().__init__((key, outside(inner)) for key, inner in value.items())
        self._value = value

    def __repr__(self) -> str:
        return str(Untrusted(encode(self._value).decode()))


def outside(value: Json) -> Any:
    if isinstance(value, dict):
        return _Fields(value)
    if isinstance(value, list):
        return [outside(inner) for inner in value]
    return Untrusted(value) if isinstance(value, str) else value


class Result:
    """Read-only. A field that has no value is None where its type allows, and else fails the step."""

    _fields: ClassVar[dict[str, Any]]

    def __init__(self, value: Json, path: str) -> None:
        self._value, self._path = value, path

    def __init_subclass__(cls) -> None:
        cls._fields = {name: hint for name, hint in get_type_hints(cls).items() if name[0] != "_"}
        for name, hint in cls._fields.items():
            setattr(cls, name, _field(name, hint))

    def __json__(self) -> Json:
        return {name: getattr(self, name) for name in self._fields if self._value.get(name) is not None}

    def __repr__(self) -> str:
        return repr(self.__json__())


def _field(name: str, hint: Any) -> property:
    kinds = get_args(hint) or (hint,)

    def read(result: Result) -> object:
        value, path = result._value.get(name), f"{result._path}.{name}"
        if value is None and NoneType not in kinds and hint is not Data:
            raise EvaluationError(f"{path} has no value. Test the step's outcome first.")
        if get_origin(hint) is Sequence and isinstance(kinds[0], type):
            return [kinds[0](item, path) for item in value]
        return outside(value) if Untrusted in kinds or Data in kinds else value

    return property(read)


class AgentResult(Result):
    summary: str
    cost_usd: float | None
    tokens: int | None


class Turn(Result):
    agent: str
    summary: str
    to: str | None
    message: str | None


class CommandResult(Result):
    summary: str
    exit_code: int | None


class ApprovalResult(Result):
    by: str
    comment: str | None


class FailedCheck(Result):
    name: Untrusted
    conclusion: str
    url: Untrusted | None


class ChecksResult(Result):
    sha: str
    pull_request: int | None
    total: int
    failed: Sequence[FailedCheck]
    reason: Untrusted | None


class Issue(Result):
    title: Untrusted
    text: Untrusted


class PullRequest(Result):
    number: int
    sha: str
    url: str
    branch: Untrusted


class Logs(Result):
    text: Untrusted


class Comment(Result):
    url: str


class Merged(Result):
    sha: str


class ChildResult(Result):
    output: Data


class ChildResults(Result):
    output: Sequence[Data]


class GitHubData(Result):
    repo: str
    number: int | None
    comment_id: int | None
    sha: str | None
    status: str | None
    conclusion: str | None
    state: str | None
    url: str | None
    actor: str | None
    branch: Untrusted | None
    name: Untrusted | None
    label: Untrusted | None
    command: Untrusted | None
    environment: Untrusted | None
    tag: Untrusted | None
    merged: bool | None
    draft: bool | None
    fork: bool | None
    trusted: bool | None


class RouseData(Result):
    run: str | None
    workflow: str
    url: str | None
    status: str | None
    step: str | None
    outcome: str | None
    visit: int | None
    title: Untrusted | None
    error: Untrusted | None
    text: Untrusted | None
    key: Untrusted | None


class _Envelope(Result):
    id: Untrusted
    source: str
    type: str
    subject: Untrusted | None
    time: str
    recorded_at: str


class Event[D](_Envelope):
    def __init__(self, value: Json, path: str, source: Source[D]) -> None:
        super().__init__(value, path)
        self._source = source

    @property
    def data(self) -> D:
        return self._source._load(self._value.get("data") or {}, f"{self._path}.data")

    def __json__(self) -> Json:
        return {**super().__json__(), "data": outside(self._value.get("data"))}


class Source[D]:
    """A sender of events. With `data`, their data is read as that type."""

    @overload
    def __init__(self: Source[Mapping[str, Data]], name: str) -> None: ...
    @overload
    def __init__(self, name: str, data: TypeForm[D]) -> None: ...
    def __init__(self, name: str, data: Any = None) -> None:
        self.name = name
        self._load: Callable[[Json, str], D]
        if data is None:
            self._load = lambda value, _: outside(value)
        elif data in (GitHubData, RouseData):
            self._load = data
        else:
            self._codec = Codec(data)
            self._load = self._checked

    def _checked(self, value: Json, path: str) -> Any:
        try:
            return self._codec.parse(value, path)
        except Invalid as error:
            raise EvaluationError(str(error)) from None


GITHUB = Source(events.GITHUB, GitHubData)
ROUSE = Source(events.ROUSE, RouseData)
