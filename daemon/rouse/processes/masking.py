"""Keeps secrets' values out of what is shown and recorded."""

from collections.abc import Iterable

from rouse.config import Secrets
from rouse.core.values import Json, encode

MASK = "***"
_TELLING = 8  # a shorter piece is too likely to be ordinary text


class Masker:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values = sorted(set(values) - {""}, key=len, reverse=True)
        self._bytes = [value.encode() for value in self._values]
        self.longest = max(map(len, self._bytes), default=0)

    def extended(self, secrets: Secrets) -> Masker:
        """Earlier values stay, for the attempts that were given them."""
        values = {*secrets.named.values(), *(value for value in secrets.values() if len(value) >= _TELLING)}
        lines = {line.strip() for value in values for line in value.splitlines()}
        values |= {line for line in lines if len(line) >= _TELLING}
        return Masker({*self._values, *values, *(encode(value).decode()[1:-1] for value in values)})

    def for_json(self) -> Masker:
        """For a stream that is yet to be parsed, where a short value could as well be a number or a key."""
        return Masker(value for value in self._values if len(value) >= _TELLING)

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return text

    def json(self, value: Json) -> Json:
        if not self._values:
            return value
        match value:
            case str():
                return self.text(value)
            case list():
                return [self.json(item) for item in value]
            case dict():
                return {self.text(key): self.json(item) for key, item in value.items()}
        return value

    def padded(self, data: bytes) -> bytes:
        """Masks without moving anything, so that offsets hold. Readers drop the padding of NULs."""
        for value in self._bytes:
            data = data.replace(value, MASK.encode()[: len(value)].ljust(len(value), b"\0"))
        return data

    def unfinished(self, data: bytes) -> int:
        """How many bytes at the end could be the start of a secret."""
        held = 0
        for value in self._bytes:
            start = data.find(value[:1], max(len(data) - len(value) + 1, 0))
            while start >= 0 and not value.startswith(data[start:]):
                start = data.find(value[:1], start + 1)
            if start >= 0:
                held = max(held, len(data) - start)
        return held
