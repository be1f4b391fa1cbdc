"""The stand-in's listener: tokens, paging, ETags, and the faults that a test can order."""

import asyncio
import hashlib
import math
import re
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from aiohttp import web

from rouse.core.limits import MIB
from rouse.core.values import Json, encode
from rouse.processes.git import Remote, git
from rouse.rehearsal.standin.hooks import Hook
from rouse.rehearsal.standin.model import STRANGER
from rouse.rehearsal.standin.repo import Repo
from rouse.rehearsal.standin.rest import ROUTES, Ask, Download, Listing, Refusal, Route
from rouse.rehearsal.standin.smart_http import serve_git


@dataclass(kw_only=True)
class Exchange:
    method: str
    path: str
    route: str | None = None  # as OpenAPI names it; None for git and downloads
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: Json = None
    status: int = 0
    reply: Json = None


@dataclass
class _Fault:
    pattern: str
    response: Callable[[], web.Response]
    after: bool


def _json(status: int, body: Json, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(status=status, body=encode(body), content_type="application/json", headers=headers)


class StandIn:
    """Shaped like an Enterprise Server: git at `url`, and REST at `api_url`."""

    def __init__(self, folder: Path, token: str = "stand-in-token", secret: str = "stand-in-secret") -> None:
        self.token = token
        self.hook = Hook(secret)  # set its `url`; set `dropping` to lose deliveries
        self.repos: dict[str, Repo] = {}
        self.requests: list[Exchange] = []
        self.denied: set[str] = set()  # such as "checks", or only "contents:write"
        self.delay = 0.0  # seconds before each reply
        self.page_size = 100
        self.url = self.api_url = self.downloads_url = ""
        self._folder = folder
        self._tasks: set[asyncio.Task[None]] = set()
        self._faults: list[_Fault] = []
        self._downloads: list[str] = []
        self._reset = 0

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=1024 * MIB)
        for route in ROUTES:
            app.router.add_route(route.method, "/api/v3" + route.path, partial(self._serve, route))
        app.router.add_get("/downloads/{index}", partial(self._serve, None))
        app.router.add_route("*", "/{owner}/{repo}.git/{rest:.+}", partial(self._serve, None))
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        for _ in range(2):
            await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url, self.downloads_url = (f"http://127.0.0.1:{port}" for _, port in self._runner.addresses)
        self.api_url = f"{self.url}/api/v3"
        self._sending = asyncio.create_task(self.hook.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()
        for task in (tasks := [self._sending, *self._tasks]):
            task.cancel()
        await asyncio.wait(tasks)

    async def create_repo(self, name: str, files: Mapping[str, str] | None = None) -> Repo:
        """With no files, it has no commit."""
        repo = Repo(name=name, site=self.url, path=self._folder / name, hook=self.hook, tasks=self._tasks)
        repo.path.mkdir(parents=True)
        await git(repo.path, "init", "--quiet", "--bare", "--template=", "--initial-branch=main")
        self.repos[name.lower()] = repo
        if files:
            await repo.commit("main", files)
        return repo

    async def fork(self, parent: Repo, owner: str = STRANGER) -> Repo:
        repo = await self.create_repo(f"{owner}/{parent.name.partition('/')[2]}")
        repo.fork, repo.parent, repo.branches = True, parent, dict(parent.branches)
        source = Remote(str(parent.path), "file")
        await git(repo.path, "fetch", "--quiet", source.url, "refs/heads/*:refs/heads/*", remote=source)
        return repo

    async def settled(self) -> None:
        """Until the CI that pushes started has ended, and every webhook has been tried."""
        while self._tasks:
            await (task := next(iter(self._tasks)))
            self._tasks.discard(task)
        await self.hook.queue.join()

    def exhaust_rate_limit(self, seconds: float) -> None:
        self._reset = math.ceil(time.time() + seconds)

    def fail_once(
        self,
        pattern: str,
        status: int = 502,
        message: str = "Server Error",
        headers: Mapping[str, str] | None = None,
        *,
        after: bool = False,
    ) -> None:
        """The next request that `pattern` finds in `METHOD /path`; with `after`, once it took effect."""
        self._faults.append(_Fault(pattern, partial(_json, status, {"message": message}, headers), after))

    def count(self, pattern: str = "") -> int:
        """Of the requests so far whose `METHOD /path` holds this regular expression."""
        return sum(bool(re.search(pattern, f"{each.method} {each.path}")) for each in self.requests)

    async def _serve(self, route: Route | None, request: web.Request) -> web.Response:
        exchange = Exchange(
            method=request.method, path=request.path, query=request.query, headers=request.headers
        )
        self.requests.append(exchange)
        call = f"{request.method} {request.path}"
        if fault := next((fault for fault in self._faults if re.search(fault.pattern, call)), None):
            self._faults.remove(fault)
        await asyncio.sleep(self.delay)
        if fault and not fault.after:
            return fault.response()
        try:
            if route:
                response = await self._rest(route, request, exchange)
            elif "index" in request.match_info:
                response = web.Response(text=self._downloads[int(request.match_info["index"])])
            else:
                response = await self._git(request)
        except Refusal as refusal:
            response, exchange.reply = _json(refusal.status, refusal.body), refusal.body
        exchange.status = response.status
        spent = time.time() < self._reset
        reset = self._reset if spent else int(time.time()) + 3600
        limits = {"limit": 5000, "remaining": 0 if spent else 4999, "reset": reset}
        response.headers.update({f"x-ratelimit-{key}": str(value) for key, value in limits.items()})
        return fault.response() if fault else response

    def _admit(self, request: web.Request, permission: str, writes: bool) -> Repo:
        basic = b64encode(f"x-access-token:{self.token}".encode()).decode()
        accepted = (f"token {self.token}", f"Bearer {self.token}", f"Basic {basic}")
        if request.headers.get("Authorization") not in accepted:
            raise Refusal(401, "Bad credentials")
        if not (repo := self.repos.get("{owner}/{repo}".format_map(request.match_info).lower())):
            raise Refusal(404, "Not Found")
        if permission in self.denied or (writes and f"{permission}:write" in self.denied):
            raise Refusal(403, "Resource not accessible by personal access token")
        return repo

    async def _git(self, request: web.Request) -> web.Response:
        writes = "git-receive-pack" in request.path_qs
        repo = self._admit(request, "contents", writes)
        if writes and repo.parent:
            pulls = [pull for pull in repo.parent.pulls if pull.source is repo]
            if not any(pull.maintainer_can_modify for pull in pulls):
                raise Refusal(403, "Permission denied")
        return await serve_git(request, repo)

    async def _rest(self, route: Route, request: web.Request, exchange: Exchange) -> web.Response:
        exchange.route = route.path
        exchange.body = await request.json() if request.can_read_body else None
        if time.time() < self._reset:
            raise Refusal(403, "API rate limit exceeded")
        repo = self._admit(request, route.permission, route.method != "GET")
        async with repo.pushing:
            pass  # git may already show a push that has not been announced
        answer = await route.answer(Ask(repo, {**request.query, **request.match_info}, exchange.body))
        if isinstance(answer, Download):
            self._downloads.append(answer.text)
            location = f"{self.downloads_url}/downloads/{len(self._downloads) - 1}"
            return web.Response(status=route.status, headers={"Location": location})
        headers: dict[str, str] = {}
        if isinstance(answer, Listing):
            answer, headers = self._page(request, answer)
        if route.method == "GET":
            headers["ETag"] = f'W/"{hashlib.sha256(encode(answer)).hexdigest()}"'
            if request.headers.get("If-None-Match") == headers["ETag"]:
                return web.Response(status=304, headers={"ETag": headers["ETag"]})
        exchange.reply = answer
        return _json(route.status, answer, headers)

    def _page(self, request: web.Request, listing: Listing) -> tuple[Json, dict[str, str]]:
        size = min(int(request.query.get("per_page", 30)), self.page_size)
        if listing.by_cursor:
            ids = [f"v1_{item['id']}" for item in listing.items]
            start = ids.index(request.query["cursor"]) if "cursor" in request.query else 0
            following = {"cursor": "".join(ids[start + size :][:1])}
        else:
            start = (int(request.query.get("page", 1)) - 1) * size
            following = {"page": str(start // size + 2)}
        page = listing.items[start : start + size]
        more = start + size < len(listing.items)
        headers = {"Link": f'<{request.url.update_query(following)}>; rel="next"'} if more else {}
        if listing.key:
            return {"total_count": len(listing.items), listing.key: page, **listing.rest}, headers
        return page, headers
