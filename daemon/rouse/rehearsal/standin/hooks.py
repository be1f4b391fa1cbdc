"""The stand-in's one webhook. Like GitHub's, it tries each delivery once and keeps a record."""

import asyncio
import hmac
import uuid
from dataclasses import dataclass, field
from itertools import count

import aiohttp

from rouse.core.values import Json, encode
from rouse.rehearsal.standin.model import now

HOOK_ID = 7
_next_id = count(3804004623172239366).__next__  # as large as GitHub's, which a float can't hold


@dataclass(kw_only=True)
class Sent:
    event: str
    payload: Json
    guid: str = field(default_factory=lambda: str(uuid.uuid4()))
    id: int = field(default_factory=_next_id)
    at: str = field(default_factory=now)
    redelivery: bool = False
    status: int = 0  # 0: it never arrived

    def summary(self) -> dict[str, Json]:
        return {
            "id": self.id,
            "guid": self.guid,
            "delivered_at": self.at,
            "redelivery": self.redelivery,
            "duration": 0.1,
            "status": "OK" if 200 <= self.status < 300 else "failed to connect",
            "status_code": self.status,
            "event": self.event,
            "action": self.payload.get("action"),
            "installation_id": None,
            "repository_id": self.payload["repository"]["id"],
        }


class Hook:
    """Deliveries go out one at a time, in order."""

    def __init__(self, secret: str) -> None:
        self.secret = secret
        self.url: str | None = None
        self.dropping = False
        self.sent: list[Sent] = []
        self.queue = asyncio.Queue[tuple[Sent, str | None]]()

    def send(self, event: str, payload: Json) -> None:
        self.queue.put_nowait((Sent(event=event, payload=payload), None if self.dropping else self.url))

    def redeliver(self, sent: Sent) -> None:
        again = Sent(event=sent.event, payload=sent.payload, guid=sent.guid, redelivery=True)
        self.queue.put_nowait((again, self.url))

    async def run(self) -> None:
        connector = aiohttp.TCPConnector(force_close=True)
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(10)) as session:
            while True:
                sent, url = await self.queue.get()
                sent.status = await self._post(session, url, sent) if url else 0
                self.sent.append(sent)
                self.queue.task_done()

    async def _post(self, session: aiohttp.ClientSession, url: str, sent: Sent) -> int:
        body = encode(sent.payload)
        headers = {
            "Content-Type": "application/json",
            "X-GitHub-Event": sent.event,
            "X-GitHub-Delivery": sent.guid,
            "X-GitHub-Hook-ID": str(HOOK_ID),
            "X-GitHub-Hook-Installation-Target-Type": "repository",
            "X-GitHub-Hook-Installation-Target-ID": str(sent.payload["repository"]["id"]),
            "X-Hub-Signature-256": f"sha256={hmac.digest(self.secret.encode(), body, 'sha256').hex()}",
        }
        try:
            async with session.post(url, data=body, headers=headers) as response:
                return response.status
        except aiohttp.ClientError, TimeoutError:
            return 0
