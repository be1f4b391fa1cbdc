"""A browser without a browser: plain HTTP, a cookie, and forms sent as a page offers them."""

import html
import http.client
import json
import re
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

TICKET = """
    title: "Ticket ${{ state.ticket }}"
    state:
      ticket: {input: string}
      verdict: {last: {ship: boolean, count: integer, "why?": string}}
    steps:
      ci: {wait: {event: {source: ci, type: done, subject: "${{ state.ticket }}"}}, timeout: 1h}
      gate:
        needs: [ci]
        wait: {approval: "Ship ${{ state.ticket }}?"}
        writes: [verdict]
        timeout: 1d
        catch: {rejected: gate}
"""
SOURCES = '[sources.ci]\nsecret_file = "webhook"\n'


class Page(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    html: str

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.html)).split())

    @property
    def runs(self):
        return re.findall(r'<li id="run-(\w+)"', self.html)

    def link(self, text):
        return html.unescape(re.search(rf'href="([^"#]*)[^>]*>{text}</a>', self.html)[1])


class Visitor:
    def __init__(self, daemon):
        self.daemon = daemon
        self.cookie = ""

    @contextmanager
    def _response(self, method, path, body=None, headers=None):
        sent = {"Accept": "text/html", "Cookie": self.cookie} | (headers or {})
        with closing(http.client.HTTPConnection(urlsplit(self.daemon.url).netloc, timeout=30)) as connection:
            connection.request(method, path, body, sent)
            with connection.getresponse() as response:
                yield response

    def ask(self, method, path, body=None, headers=None):
        with self._response(method, path, body, headers) as response:
            return Page(response.status, response.headers, response.read().decode())

    def get(self, path, status=200):
        page = self.ask("GET", path)
        assert page.status == status, page.text
        return page

    def post(self, path, fields, headers=None):
        token = re.search(r'name="form-token" content="(\w*)"', self.ask("GET", "/").html)[1]
        return self.ask("POST", path, urlencode({"token": token} | fields), headers)

    def code(self, **body):
        return self.daemon.call("POST", "/api/sign-in-links", body)[1]["url"].partition("code=")[2]

    def sign_in(self, **fields):
        page = self.post("/sign-in", {"code": self.code()} | fields)
        self.cookie = page.headers["Set-Cookie"].partition(";")[0]
        return self

    @contextmanager
    def stream(self, path):
        """The pages that a live stream sends."""
        with self._response("GET", f"{path}?live=1") as response:
            assert response.status == 200
            yield (Page(200, None, json.loads(line[6:])) for line in response if line.startswith(b'data: "'))
