"""Channels, and the read-only view of a run that a workflow's functions are given."""

import annotationlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, Self, overload

from rouse.authoring.python.calls import guarded
from rouse.authoring.python.codec import Codec
from rouse.authoring.shapes import BatchShape
from rouse.core import workflow as core
from rouse.core.errors import EvaluationError, Invalid
from rouse.core.values import Json

if TYPE_CHECKING:
    from typing_extensions import TypeForm

_ABSENT: Any = object()


@dataclass(frozen=True, slots=True)
class RunInfo:
    id: str
    url: str


class State:
    """Declare channels in a subclass. On the class each is a `Channel`; on an instance, its value."""

    def __init_subclass__(cls) -> None:
        # Either would look like a channel, but be in no log and shared by all runs.
        hints = annotationlib.get_annotations(cls, format=annotationlib.Format.STRING)
        fields = [name for name, hint in hints.items() if not ("ClassVar" in hint or "Final" in hint)]
        mutable = [name for name, value in vars(cls).items() if isinstance(value, list | dict | set)]
        for name in (*fields, *mutable):
            if not (name.startswith("__") or isinstance(vars(cls).get(name), AnyChannel)):
                raise Invalid(
                    f"{cls.__name__}.{name} is no channel. Declare one, as in {name} = last_channel(int, 0), "
                    "or move it out of the class."
                )

    def __init__(self, scope: core.Scope) -> None:
        self._scope: core.Scope
        self._values: dict[str, Any]
        vars(self).update(_scope=scope, _values={})

    @property
    def run(self) -> RunInfo:
        return RunInfo(**self._scope["run"])

    if not TYPE_CHECKING:  # a type checker would then accept any name

        def __setattr__(self, name: str, value: object) -> NoReturn:
            raise AttributeError(
                f"a run's state is read-only. Update {name} with a step's `set` or `writes`."
            )


class AnyChannel:
    """A channel, whatever it holds."""

    name = ""

    def __set_name__(self, owner: type, name: str) -> None:
        if self.name or name.startswith("_"):
            raise Invalid(f'"{name}" can\'t name this channel. Give it one name, with no "_" first.')
        self.name = name

    def _as_value(self) -> NoReturn:
        raise EvaluationError(
            f"{self.name} is a channel here, not its value. "
            f"Read it in a function of the state, as in lambda s: s.{self.name}."
        )

    if not TYPE_CHECKING:  # with `__eq__`, a type checker would accept any comparison
        __str__ = __bool__ = _as_value
        __hash__ = object.__hash__

        def __eq__(self, other: object) -> bool:
            return self is other if isinstance(other, AnyChannel) else self._as_value()

    def _compiled(self) -> core.Channel:
        raise NotImplementedError


class Channel[V, U = V](AnyChannel):
    """A value of type V, into which `reduce` folds each update of type U.

    `reduce` and `initial` run again whenever a log is folded, so they must always give the same answer.
    """

    reduce: Callable[[V, U], V]
    initial: Callable[[], V]

    @overload
    def __init__[T](
        self: Channel[T, T], type: TypeForm[T], *, reduce: Callable[[T, T], T], initial: Callable[[], T]
    ) -> None: ...
    @overload
    def __init__(
        self, type: TypeForm[V], *, update: TypeForm[U], reduce: Callable[[V, U], V], initial: Callable[[], V]
    ) -> None: ...
    def __init__(self, type: Any, *, update: Any = _ABSENT, reduce: Any, initial: Any) -> None:
        if not (callable(reduce) and callable(initial)):
            raise Invalid("`reduce` and `initial` must be functions, as in initial=lambda: 0.")
        self.reduce, self.initial = reduce, initial
        self._value = Codec(type)
        self._update = self._value if update is _ABSENT else Codec(update)

    @overload
    def __get__(self, state: None, owner: type) -> Self: ...
    @overload
    def __get__(self, state: State, owner: type) -> V: ...
    def __get__(self, state: State | None, owner: type) -> Any:
        if state is None:
            return self
        if self.name not in state._values:
            state._values[self.name] = self._read(state._scope["state"][self.name])
        return state._values[self.name]

    if TYPE_CHECKING:

        def __set__(self, state: State, value: NoReturn) -> None: ...

    def _read(self, value: Json) -> Any:
        return self._value.load(value)

    def _encode(self, update: object) -> Json:
        return self._update.dump(update, f"state.{self.name}")

    def _start(self) -> Json:
        return self._value.dump(self.initial(), f"the first value of state.{self.name}")

    def _compiled(self) -> core.Channel:
        def reduce(current: Json, update: Json) -> Json:
            value = self.reduce(self._value.load(current), self._update.load(update))
            try:
                return self._value.dump(value, f"the new value of state.{self.name}")
            except Invalid as error:
                raise EvaluationError(str(error)) from None

        return core.Channel(kind="reduce", update=self._update, initial=self._start(), reduce=guarded(reduce))


class _Last[V](Channel[V, V]):
    def __init__(self, type: Any, initial: V, update: Any = _ABSENT) -> None:
        super().__init__(type, update=update, reduce=lambda _, update: update, initial=lambda: initial)

    def _compiled(self) -> core.Channel:
        return core.Channel(kind="last", update=self._update, initial=self._start())


class Input[V](_Last[V]):
    """A channel that starts as the run's input of the same name."""

    def _encode(self, update: object) -> Json:
        return None if update is None else super()._encode(update)  # None asks for the default

    def _compiled(self) -> core.Channel:
        required = self.initial() is _ABSENT
        initial = None if required else self._start()
        return core.Channel(kind="input", update=self._update, initial=initial, required=required)


class Items[T](Sequence[T]):
    """A list channel's value. An item is converted only when it is read."""

    __slots__ = ("_items", "_length", "_load")

    def __init__(self, items: list[Json], load: Callable[[Json], T]) -> None:
        self._items, self._length, self._load = items, len(items), load

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self._load(self._items[at]) for at in range(self._length)[index]]
        return self._load(self._items[range(self._length)[index]])

    def __iter__(self) -> Iterator[T]:
        return (self._load(self._items[at]) for at in range(self._length))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple | Items) and len(other) == len(self) and [*other] == [*self]

    def __repr__(self) -> str:
        return repr([*self])


class _List[T](Channel[Sequence[T], T | Sequence[T]]):
    def __init__(self, item: Any) -> None:
        self._item = Codec(item)
        self._value = Codec(list[item])
        self.reduce, self.initial = lambda current, update: [*current, *self._batch(update)], list

    def _batch(self, update: Any) -> Any:
        is_batch = isinstance(update, list | tuple | Items) or self._item.type.kind == "list"
        return [*update] if is_batch else [update]

    def _read(self, value: Json) -> Items[T]:
        return Items(value, self._item.load)

    def _encode(self, update: object) -> Json:
        return self._value.dump(self._batch(update), f"state.{self.name}")

    def _compiled(self) -> core.Channel:
        return core.Channel(kind="list", update=BatchShape(self._item, self._value), initial=[])


def input_channel[V](type: TypeForm[V], default: V = _ABSENT) -> Input[V]:
    """An input of the run, which an update overwrites. Without a default it is required."""
    return Input(type, default)


@overload
def last_channel[V](type: TypeForm[V]) -> Channel[V | None, V]: ...
@overload
def last_channel[V](type: TypeForm[V], initial: V) -> Channel[V, V]: ...
def last_channel(type: Any, initial: Any = _ABSENT) -> Channel[Any, Any]:
    """A value that each update overwrites. Without `initial` it is None until the first."""
    return _Last(type | None, None, type) if initial is _ABSENT else _Last(type, initial)


def list_channel[T](item: TypeForm[T]) -> Channel[Sequence[T], T | Sequence[T]]:
    """A list to which an update appends one item or a batch of them."""
    return _List(item)


def channels_of(state: type[State]) -> dict[str, AnyChannel]:
    members = {name: member for base in reversed(state.__mro__) for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if isinstance(member, AnyChannel)}
