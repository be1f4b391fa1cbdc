"""Codex, run headless."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

from rouse.core import limits
from rouse.core.errors import Invalid
from rouse.core.values import Json, decode, encode
from rouse.processes.presets import strict
from rouse.processes.presets.base import LOGIN, UNKNOWN_RESET, Ending, Event, Turn, count_tokens, excerpt

_RESET = re.compile(r"again at (?:(\w{3} \d\d?)\w\w(, \d{4}) )?(\d\d?:\d\d [AP]M)")
_REFUSED_LOGIN = re.compile(r"\b401\b|sign in again|could not be refreshed")


class Codex:
    name = "codex"
    package = "@openai/codex"
    login_arguments: tuple[str, ...] = ("login", "--device-auth")
    login_file = "auth.json"
    settings: tuple[str, ...] = ("config.toml", "AGENTS.md", "rules")
    transcripts = "sessions/*/*/*/*{}.jsonl*"
    tokens_accumulate = True

    def environment(self, settings: Path, login: Path) -> dict[str, str]:
        return {"CODEX_HOME": str(settings)}

    def furnish(self, settings: Path, lasting: Path, workdir: Path) -> None:
        (settings / self.login_file).symlink_to(lasting / LOGIN / self.login_file)
        for name in self.settings:
            if (lasting / name).exists():
                (settings / name).symlink_to(lasting / name)

    def command(self, turn: Turn) -> tuple[list[str], dict[str, str]]:
        arguments = ["exec", "--json", "--skip-git-repo-check"]
        if turn.confined:  # its own sandbox doesn't nest in Rouse's for root, and forbids commits
            arguments.append("--dangerously-bypass-approvals-and-sandbox")
        else:
            arguments.append("--sandbox=read-only" if turn.readonly else "--sandbox=workspace-write")
        # A snapshot would write the environment, with its secrets, to a file.
        arguments += ["--disable=shell_snapshot", "--disable=daemon_auto_start"]
        arguments.append("--disable=unbounded_connection_retries")
        if turn.profile.model:
            arguments.append(f"--model={turn.profile.model}")
        if turn.schema:
            (file := turn.inputs / "schema.json").write_bytes(encode(strict.tighten(turn.schema)))
            arguments.append(f"--output-schema={file}")
        arguments += turn.profile.args
        arguments += ["resume", turn.conversation, "-"] if turn.conversation else ["-"]
        return arguments, {"CODEX_API_KEY": turn.credential} if turn.credential else {}

    def conversation(self, event: Event) -> str | None:
        match event:
            case {"type": "thread.started", "thread_id": str(conversation)}:
                return conversation
        return None

    def conclude(self, events: Iterable[Event], schema: dict[str, Json] | None, now: int) -> Ending:
        ending = Ending()
        for event in events:
            match event:
                case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                    ending.summary = text
                case {"type": "turn.completed", "usage": dict(usage)}:
                    ending.finished = True
                    ending.tokens = count_tokens(usage, "input_tokens", "output_tokens")
                case {"type": "turn.failed", "error": {"message": str(message)}}:
                    ending.finished, ending.error = True, message
                    ending.refused_login = bool(_REFUSED_LOGIN.search(message))
                    if "hit your usage limit" in message:
                        ending.not_before = reset_time(message, now)
        if schema and not ending.error:
            try:
                ending.updates = strict.restore(decode(ending.summary, "The last message"), schema)
            except Invalid:  # Codex itself checks nothing
                ending.updates = None
        return ending

    def describe(self, event: Event) -> str:
        match event:
            case {"type": "thread.started"}:
                return "[Codex]"
            case {"type": "item.started", "item": {"type": "command_execution", "command": str(command)}}:
                return f"> {command[:2000]}"
            case {"type": "item.completed", "item": item}:
                return _describe_item(item)
            case {"type": "error", "message": str(message)}:
                return f"[{message}]"
            case {"type": "turn.completed"}:
                return "[finished]"
            case {"type": "turn.failed"}:
                return "[failed]"
        return ""


def reset_time(message: str, now: int) -> int:
    """Codex names the reset only in words: local time, to the minute, with a date unless it is today."""
    if match := _RESET.search(message):
        today = datetime.fromtimestamp(now // limits.SECOND).strftime("%b %d, %Y")
        day = match[1] + match[2] if match[1] else today
        try:
            reset = datetime.strptime(f"{day} {match[3]}", "%b %d, %Y %I:%M %p") + timedelta(minutes=1)
            return int(reset.timestamp()) * limits.SECOND
        except ValueError, OverflowError:
            pass
    return now + UNKNOWN_RESET


def _describe_item(item: Json) -> str:
    match item:
        case {"type": "agent_message", "text": str(text)}:
            return text
        case {"type": "command_execution", "aggregated_output": str(text)}:
            return excerpt(text)
        case {"type": "file_change", "changes": list(changes)}:
            return "\n".join(f"> {c.get('kind')} {c.get('path')}" for c in changes if isinstance(c, dict))
        case {"type": "mcp_tool_call", "server": str(server), "tool": str(tool)}:
            return f"> {server}.{tool}"
        case {"type": "web_search", "query": str(query)}:
            return f"> search {query}"
        case {"type": "error", "message": str(message)}:
            return f"[{message}]"
    return ""
