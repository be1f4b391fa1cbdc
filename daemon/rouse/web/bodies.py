"""Reading requests and writing answers."""

import asyncio
from collections.abc import Mapping

from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic import BaseModel, ConfigDict, ValidationError

from rouse.core import limits
from rouse.core.errors import Invalid, RouseError, TooLarge, did_you_mean
from rouse.core.values import Json, decode, encode
from rouse.web.connections import waiting_for_client

_READ_SECONDS = 30


class Malformed(RouseError):
    code = "malformed"


class Unauthorized(RouseError):
    code = "unauthorized"


class TooSlow(RouseError):
    code = "timeout"


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


def answer(value: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type="application/json", headers=headers)


async def read_bytes(request: web.Request, limit: int) -> bytes:
    """The body, refused as soon as it is known to be too large."""
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    chunks, size = [], 0
    try:
        # Most bodies arrive whole with their headers, and need no timer.
        async with asyncio.timeout(None if request.content.is_eof() else _READ_SECONDS):
            with waiting_for_client(request):
                while chunk := await request.content.readany():
                    chunks.append(chunk)
                    if (size := size + len(chunk)) > limit:
                        raise _too_large(limit)
        return b"".join(chunks)
    except TimeoutError:
        raise TooSlow(f"The body did not arrive within {_READ_SECONDS} s. Send it again.") from None
    except ConnectionError, HttpProcessingError, web.RequestPayloadError:
        raise Malformed("The body was cut off, or its chunks are malformed. Send it again.") from None
    finally:
        chunks.clear()  # a traceback would keep them until the next collection


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The body is over the limit of {limit // limits.MIB} MiB. Send less.")


async def read_body[M: Model](request: web.Request, model: type[M]) -> M:
    return parse_body(await read_bytes(request, limits.BODY), model)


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
