"""Git over HTTP, by way of git's own CGI program."""

import asyncio
import os
import subprocess

from aiohttp import web

from rouse.rehearsal.standin.model import BOT
from rouse.rehearsal.standin.repo import Repo


async def serve_git(request: web.Request, repo: Repo) -> web.Response:
    body = await request.read()
    if request.match_info["rest"] != "git-receive-pack":
        return await _backend(request, repo, body)
    async with repo.pushing:
        response = await _backend(request, repo, body)
        await repo.announce_pushes(BOT)
        return response


async def _backend(request: web.Request, repo: Repo, body: bytes) -> web.Response:
    environment = {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_PROJECT_ROOT": str(repo.path),
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        "REMOTE_USER": BOT,
        "REQUEST_METHOD": request.method,
        "PATH_INFO": "/" + request.match_info["rest"],
        "QUERY_STRING": request.query_string,
        "CONTENT_TYPE": request.content_type,
        "CONTENT_LENGTH": str(len(body)),
    }
    # In a thread, it runs to its end even if the request is cancelled, and the loop's shutdown waits for it.
    process = await asyncio.to_thread(
        subprocess.run,
        ["git", "http-backend"],
        env=environment,
        input=body,
        capture_output=True,
        start_new_session=True,
    )
    head, _, content = process.stdout.partition(b"\r\n\r\n")
    headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
    return web.Response(status=int(headers.pop("Status", "200")[:3]), headers=headers, body=content)
