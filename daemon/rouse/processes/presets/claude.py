"""Claude Code, run headless."""

from collections.abc import Iterable
from pathlib import Path

from rouse.core import limits
from rouse.core.values import Json, encode
from rouse.processes.presets.base import UNKNOWN_RESET, Ending, Event, Turn, count_tokens, excerpt

_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
_MAIN_INPUTS = ("command", "file_path", "pattern", "url", "query", "description")


class Claude:
    name = "claude"
    package = "@anthropic-ai/claude-code"
    login_arguments: tuple[str, ...] = ("auth", "login")
    login_file = ".credentials.json"
    settings: tuple[str, ...] = ("settings.json", "CLAUDE.md", "skills", "agents", "commands")
    transcripts = "projects/*/{}.jsonl"
    tokens_accumulate = False

    def environment(self, settings: Path, login: Path) -> dict[str, str]:
        return {
            "CLAUDE_CONFIG_DIR": str(settings),
            "CLAUDE_SECURESTORAGE_CONFIG_DIR": str(login),
            "DISABLE_AUTOUPDATER": "1",
            "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
        }

    def furnish(self, settings: Path, lasting: Path, workdir: Path) -> None:
        for name in self.settings:
            if name != "CLAUDE.md" and (lasting / name).exists():
                (settings / name).symlink_to(lasting / name)
        # The option that stops a repository's hooks drops its instructions too, so import them.
        files = [lasting / "CLAUDE.md", workdir / "CLAUDE.md", workdir / ".claude/CLAUDE.md"]
        files.append(workdir / "AGENTS.md")
        imports = (f"@{file}\n".replace(" ", "\\ ") for file in files)
        (settings / "CLAUDE.md").write_text("".join(imports), encoding="utf-8")

    def command(self, turn: Turn) -> tuple[list[str], dict[str, str]]:
        arguments = ["--print", "--output-format=stream-json", "--verbose"]
        arguments += ["--setting-sources=user", "--strict-mcp-config"]
        arguments += ["--permission-mode=acceptEdits", "--allowedTools=Bash,WebFetch,WebSearch"]
        if turn.profile.model:
            arguments.append(f"--model={turn.profile.model}")
        if turn.schema:
            arguments.append(f"--json-schema={encode(turn.schema).decode()}")
        if turn.budget_usd is not None:
            arguments.append(f"--max-budget-usd={max(turn.budget_usd, 0.000001):f}")
        if turn.conversation:
            arguments.append(f"--resume={turn.conversation}")
        variable = "CLAUDE_CODE_OAUTH_TOKEN" if turn.profile.oauth_token_file else "ANTHROPIC_API_KEY"
        return [*arguments, *turn.profile.args], {variable: turn.credential} if turn.credential else {}

    def conversation(self, event: Event) -> str | None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(conversation)}:
                return conversation
        return None

    def conclude(self, events: Iterable[Event], schema: dict[str, Json] | None, now: int) -> Ending:
        ending, result = Ending(), None
        for event in events:
            match event:
                case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"} as limit}:
                    reset = limit.get("resetsAt")
                    ending.not_before = (
                        reset * limits.SECOND if isinstance(reset, int) else now + UNKNOWN_RESET
                    )
                case {"type": "assistant", "error": "authentication_failed"}:
                    ending.refused_login = True
                case {"type": "result"}:
                    result = event
        if result:
            _read_result(result, ending)
        if not result or result.get("api_error_status") != 429:  # it went on, with extra usage
            ending.not_before = None
        return ending

    def describe(self, event: Event) -> str:
        match event:
            case {"type": "assistant" | "user" as speaker, "message": {"content": list(blocks)}}:
                return "\n".join(filter(None, (_describe_block(speaker, block) for block in blocks)))
            case {"type": "system", "subtype": "init", "model": str(model)}:
                return f"[Claude Code, {model}]"
            case {"type": "system", "subtype": "api_retry"}:
                return f"[API error {event.get('error_status')}, trying again]"
            case {"type": "result"}:
                _read_result(event, ending := Ending())
                return f"[failed: {ending.error}]" if ending.error else "[finished]"
        return ""


def _read_result(result: Event, ending: Ending) -> None:
    ending.finished = True
    ending.updates = result.get("structured_output")
    if isinstance(summary := result.get("result"), str):
        ending.summary = summary
    if isinstance(cost := result.get("total_cost_usd"), int | float) and 0 <= cost < 1e9:
        ending.cost_usd = float(cost)
    if isinstance(usage := result.get("usage"), dict):
        ending.tokens = count_tokens(usage, *_TOKENS)
    match result:
        case {"subtype": "error_max_budget_usd"}:
            ending.error = "It spent what was left of the run's budget_usd. Raise that, or retry the run."
        case {"subtype": "error_max_structured_output_retries"}:
            ending.error = "Its updates never matched their types. Say in the prompt what each channel holds."
        case {"is_error": True, "errors": [str(error), *_]}:
            ending.error = error
            ending.forgotten = error.startswith("No conversation found")
        case {"is_error": True}:  # an API error has the subtype "success"
            ending.error = ending.summary or str(result.get("subtype"))


def _describe_block(speaker: str, block: Json) -> str:
    match block:
        case {"type": "text", "text": str(text)} if speaker == "assistant":
            return text
        case {"type": "tool_use", "name": str(name), "input": dict(given)}:
            main = [given[key] for key in _MAIN_INPUTS if key in given and name != "StructuredOutput"]
            return f"> {name} {str(main[0] if main else encode(given).decode())[:2000]}"
        case {"type": "tool_result", "content": str(text) | [{"text": str(text)}, *_]}:
            return excerpt(text)
    return ""
