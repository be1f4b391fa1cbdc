"""An event as senders write it, for the API and for other senders' webhooks."""

import uuid
from typing import Annotated, Any

from aiohttp import web
from pydantic import AfterValidator, AliasChoices, Field

from rouse.core import limits
from rouse.core.errors import Invalid, TooLarge
from rouse.core.events import Event
from rouse.core.times import format_instant, parse_instant
from rouse.core.values import encode
from rouse.web.bodies import Model, answer


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it must be one line, with no control characters")
    return text


Name = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_one_line)]


class EventBody(Model):
    id: Name | None = None
    source: Name | None = None
    type: Name
    subject: Name | Annotated[list[Name], Field(max_length=16)] | None = None
    # Standard Webhooks calls it `timestamp`.
    time: Annotated[str | None, Field(validation_alias=AliasChoices("time", "timestamp"))] = None
    data: Any = None
    # CloudEvents' envelope, which Rouse has no use for.
    specversion: str | None = None
    datacontenttype: str | None = None
    dataschema: str | None = None

    def event(self, source: str | None) -> Event:
        if not source:
            raise Invalid("source is missing. Name the sender.")
        if (size := len(encode(self.data))) > limits.EVENT_DATA:
            raise TooLarge(f"data is {size:,} bytes, over the limit of 8 KiB. Send a link to the rest.")
        subjects = [self.subject] if isinstance(self.subject, str) else self.subject or []
        try:
            time = None if self.time is None else format_instant(parse_instant(self.time))
        except (Invalid, OverflowError) as error:
            raise Invalid(f"time: {error}") from None
        return Event(
            id=self.id or str(uuid.uuid7()),
            source=source,
            type=self.type,
            subjects=tuple(dict.fromkeys(subjects)),
            time=time,
            data={} if self.data is None else self.data,
        )


def receipt(sent: Event, stored: Event | None) -> web.Response:
    return answer({"id": sent.id, "source": sent.source, "repeat": stored is None}, 202 if stored else 200)
