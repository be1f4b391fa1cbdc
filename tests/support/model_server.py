"""A model that follows a script, speaking Anthropic's Messages API and OpenAI's Responses API on loopback."""

import json
import threading
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100  # of every reply


@dataclass
class Say:
    text: str


@dataclass
class Shell:
    command: str


@dataclass
class Return:
    """Ends the turn with structured output."""

    updates: dict


@dataclass
class Refuse:
    status: int


@dataclass
class UsageLimit:
    resets_at: int  # seconds since the epoch


class ModelServer(ThreadingHTTPServer):
    """Gives one reply of `script` to each request, in order. A context manager that serves from a thread."""

    def __init__(self, *script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = list(script)
        self.requests = []
        self.credentials = []
        self.renewal = {}  # the answer to POST /token
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def heard(self):
        """The last request, as text to search."""
        return json.dumps(self.requests[-1], ensure_ascii=False)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/token":
            self._send(200, "application/json", json.dumps(self.server.renewal))
            return
        speak = {"/v1/messages": _messages, "/v1/responses": _responses}.get(self.path.partition("?")[0])
        if not speak:
            self.send_error(404)
            return
        request = json.loads(body)
        self.server.requests.append(request)
        self.server.credentials.append(self.headers["x-api-key"] or self.headers["Authorization"])
        match self.server.script.pop(0) if self.server.script else Refuse(400):
            case Refuse(status):
                kind = "authentication_error" if status == 401 else "api_error"
                self._refuse(status, {"type": kind, "message": f"scripted {status}"})
            case UsageLimit(resets_at):
                limit = {"status": "rejected", "reset": resets_at, "representative-claim": "five_hour"}
                error = {"type": "usage_limit_reached", "message": "limit", "plan_type": "plus"}
                headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
                self._refuse(429, {**error, "resets_at": resets_at}, headers)
            case reply:
                events = speak(reply, request, uuid.uuid4().hex)
                stream = (f"event: {kind}\ndata: {json.dumps({'type': kind, **e})}\n\n" for kind, e in events)
                self._send(200, "text/event-stream", "".join(stream))

    def _refuse(self, status, error, headers=None):
        self._send(status, "application/json", json.dumps({"type": "error", "error": error}), headers)

    def _send(self, status, content_type, text, headers=None):
        self.send_response(status)
        for name, value in {
            "Content-Type": content_type,
            "Content-Length": len(text),
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())


def _messages(reply, request, key):
    if isinstance(reply, Say):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}
    else:
        shell = isinstance(reply, Shell)
        name, given = ("Bash", {"command": reply.command}) if shell else ("StructuredOutput", reply.updates)
        block = {"type": "tool_use", "id": f"toolu_{key}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(given)}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 0}
    message = {"id": f"msg_{key}", "type": "message", "role": "assistant", "model": request["model"]}
    stop = {"stop_reason": "end_turn" if isinstance(reply, Say) else "tool_use"}
    yield "message_start", {"message": {**message, "content": [], "usage": usage}}
    yield "content_block_start", {"index": 0, "content_block": block}
    yield "content_block_delta", {"index": 0, "delta": delta}
    yield "content_block_stop", {"index": 0}
    yield "message_delta", {"delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield "message_stop", {}


def _responses(reply, request, key):
    if isinstance(reply, Shell):
        arguments = json.dumps({"cmd": reply.command})
        item = {
            "type": "function_call",
            "call_id": f"call_{key}",
            "name": "exec_command",
            "arguments": arguments,
        }
    else:
        text = reply.text if isinstance(reply, Say) else json.dumps(reply.updates)
        content = [{"type": "output_text", "text": text}]
        item = {"type": "message", "role": "assistant", "id": f"msg_{key}", "content": content}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    yield "response.created", {"response": {"id": f"resp_{key}"}}
    yield "response.output_item.done", {"item": item}
    yield "response.completed", {"response": {"id": f"resp_{key}", "usage": usage}}
