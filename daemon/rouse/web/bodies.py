"""Reading requests and writing answers."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from aiohttp import web
from pydantic import BaseModel, ConfigDict, ValidationError

from rouse.core import limits
from rouse.core.errors import Invalid, RouseError, TooLarge, Unavailable, did_you_mean
from rouse.core.values import Json, decode, encode

_READ_SECONDS = 30


class Malformed(RouseError):
    code = "malformed"


class Unauthorized(RouseError):
    code = "unauthorized"


class TooSlow(RouseError):
    code = "timeout"


class Allowance:
    """How many bytes of unverified bodies may be held at once."""

    def __init__(self, size: int) -> None:
        self.left = size


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


def answer(value: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type="application/json", headers=headers)


@asynccontextmanager
async def reading(
    request: web.Request, limit: int, allowance: Allowance | None = None
) -> AsyncIterator[bytes]:
    """The body, refused as soon as it is known to be too large."""
    allowance = allowance or Allowance(limit)
    chunks, size = [], 0
    try:
        if (request.content_length or 0) > limit:
            raise _too_large(limit)
        # Most bodies arrive whole with their headers, and need no timer.
        async with asyncio.timeout(None if request.content.is_eof() else _READ_SECONDS):
            while chunk := await request.content.readany():
                chunks.append(chunk)
                size += len(chunk)
                allowance.left -= len(chunk)
                if size > limit:
                    raise _too_large(limit)
                # Small bodies always get in, so large ones can't crowd them out.
                if allowance.left < 0 and size > limits.BODY // 4:
                    raise Unavailable(
                        "Too many large bodies are arriving at once. Send this one again shortly."
                    )
        body = b"".join(chunks)
        chunks.clear()
        yield body
    except TimeoutError:
        raise TooSlow(f"The body did not arrive within {_READ_SECONDS} s. Send it again.") from None
    finally:
        allowance.left += size


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The body is over the limit of {limit // limits.MIB} MiB. Send less.")


async def read_body[M: Model](request: web.Request, model: type[M]) -> M:
    async with reading(request, limits.BODY) as body:
        return parse_body(body, model)


def parse_body[M: Model](body: bytes, model: type[M]) -> M:
    try:
        value = decode(body or b"{}", "The body")
    except Invalid as error:
        raise Malformed(str(error)) from None
    if not isinstance(value, dict):
        raise Malformed("The body must be one JSON object.")
    return validate(value, model)


def read_query[M: Model](request: web.Request, model: type[M]) -> M:
    return validate({name: value for name, value in request.query.items() if value}, model, strict=False)


def validate[M: Model](value: Mapping[str, Json], model: type[M], *, strict: bool = True) -> M:
    try:
        return model.model_validate(value, strict=strict)
    except ValidationError as error:
        problems = {}
        for each in error.errors()[:20]:
            name = str(each["loc"][0])[:80] if each["loc"] else "The body"
            if each["type"] == "extra_forbidden":
                problems[name] = f'"{name}" is not expected here.{did_you_mean(name, model.model_fields)}'
            elif each["type"] == "missing":
                problems[name] = f"{name} is missing. Give it a value."
            else:
                problems.setdefault(name, f"{name}: {each['msg'].removeprefix('Value error, ').rstrip('.')}.")
        raise Invalid(*problems.values()) from None
