"""What all presets share: homes, logins, resuming, and the report.

Each conversation has a home of its own inside its run's folder. Of the profile's lasting folder it reads the
operator's settings and can write only the login, so no run leaves anything for another.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rouse.config import Config, Profile
from rouse.core import limits
from rouse.core.errors import Invalid, did_you_mean
from rouse.core.jobs import AgentJob, Order, Report
from rouse.core.times import format_instant
from rouse.core.values import encode
from rouse.processes import environment, layout, output, reports
from rouse.processes.masking import Masker
from rouse.processes.presets import PRESETS
from rouse.processes.presets.base import LOGIN, Ending, Preset, Turn
from rouse.processes.wrapper import Files, Status, size

_CONVERSATION = re.compile(r"[0-9a-f]{8}[0-9a-f-]{28}")
_CARRY_ON = "You were interrupted. Check what is already done, then finish the task, which was:\n\n"
_LONGEST_LIMIT = 32 * limits.DAY


@dataclass(frozen=True)
class Invocation:
    argv: list[str]
    env: dict[str, str]
    prompt: str | None = None
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()


def find_profile(config: Config, name: str) -> Profile:
    if profile := config.agents.get(name):
        return profile
    hint = did_you_mean(name, config.agents)
    raise Invalid(f'There is no agent "{name}".{hint} Add [agents.{name}] to the config.')


def login_command(config: Config, profile: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment that sign a profile in. Run it on a terminal, as the daemon's user."""
    settings = find_profile(config, profile)
    if not settings.preset:
        raise Invalid(
            f'The agent "{profile}" is a command, which Rouse can\'t sign in. Name one with a preset.'
        )
    if key := _key_setting(settings):
        raise Invalid(f"The agent would use its key and not the login. Remove agents.{profile}.{key} first.")
    state = config.state_dir
    if state.exists() and (owner := state.stat().st_uid) != os.geteuid():
        raise Invalid(
            f"{state} belongs to another user, whose daemon could not read the login. "
            f"Run `sudo -u '#{owner}' rouse login {profile}`."
        )
    preset, lasting = PRESETS[settings.preset], _lasting(config, profile)
    env = environment.inherited() | preset.environment(lasting, lasting) | settings.env
    return [*program(config, profile), *preset.login_arguments], env


def program(config: Config, name: str) -> list[str]:
    """A preset's CLI, by its full path."""
    profile = find_profile(config, name)
    preset = PRESETS[profile.preset or ""]
    first, *rest = profile.command or [preset.name]
    if found := shutil.which(first, path=profile.env.get("PATH")):
        return [found, *rest]
    raise Invalid(
        f'"{first}" was not found, or is not executable. Install it with `npm install -g {preset.package}`, '
        f"or give its path in agents.{name}.command."
    )


def invoke(
    config: Config, order: Order, files: Files, workdir: Path, credential: str | None, *, confined: bool
) -> Invocation:
    job = order.job
    assert isinstance(job, AgentJob)
    profile = find_profile(config, job.profile)
    preset, lasting = PRESETS[profile.preset or ""], _lasting(config, job.profile)
    command = program(config, job.profile)
    login = _shared_login(lasting, preset)
    home = layout.conversation_folder(config, order.run, order.step, order.visit)
    settings = home / f".{preset.name}"
    conversation = _resumable(config, order, preset, settings) if order.resumes else None
    if not conversation:
        if home.exists():  # a process wrote it, so the daemon must not write through what it finds there
            shutil.rmtree(files.folder / "earlier-home", ignore_errors=True)
            home.rename(files.folder / "earlier-home")
        settings.mkdir(parents=True)
        preset.furnish(settings, lasting, workdir)
    arguments, env = preset.command(
        Turn(
            profile=profile,
            credential=credential,
            inputs=Path(files.shared),
            schema=order.schema,
            conversation=conversation,
            budget_usd=order.budget_usd,
            readonly=job.readonly,
            confined=confined,
        )
    )
    return Invocation(
        [*command, *arguments],
        preset.environment(settings, login) | env | profile.env,
        _CARRY_ON + job.prompt if conversation else job.prompt,
        readable=tuple(lasting / name for name in preset.settings),
        writable=() if credential else (login,),
    )


def report(config: Config, order: Order, files: Files, status: Status, masker: Masker) -> Report:
    """For a preset agent, as if it had ended by itself."""
    assert isinstance(order.job, AgentJob)
    preset, name = PRESETS[status.format], order.job.profile
    now = Path(files.claim).stat().st_mtime_ns // 1_000_000
    ending = preset.conclude(output.events(files.stdout), order.schema, now)
    _leave_out_earlier_spending(config, order, files, preset, ending)
    summary = output.readable(ending.summary, masker).strip()[: limits.SUMMARY_CHARS]
    result = {"summary": summary, "cost_usd": ending.cost_usd, "tokens": ending.tokens}
    said = output.readable(ending.error or "", masker)[:1000].rstrip(".")
    not_before = None
    if ending.not_before is not None:
        not_before = min(max(ending.not_before, now + limits.MINUTE), now + _LONGEST_LIMIT)
        error = f"The usage limit of {name} is reached until {format_instant(not_before)}."
    elif said and ending.refused_login:
        remedy = f"Run `rouse login {name}`, or put a valid key in agents.{name}.api_key_file."
        if key := _key_setting(config.agents.get(name)):
            remedy = f"Put a valid key in agents.{name}.{key}, or remove that and run `rouse login {name}`."
        error = f"The login of {name} is missing, expired or wrong ({said}). {remedy}"
    elif said:
        error = f"{preset.name} failed.\n{said}."
    elif status.exit_code != 0:
        error = reports.describe_exit(files, status.exit_code, masker)
    elif not ending.finished:
        error = (
            f"{preset.name} ended without a result that Rouse can read. See `rouse logs {order.run}`, check "
            f"agents.{name}.command and args, and update {preset.package}."
        )
    elif order.schema and not isinstance(ending.updates, dict):
        error = f"{preset.name} finished without its updates. Say in the prompt what it is to return."
    elif len(encode(ending.updates)) > limits.UPDATES:
        error = "Its updates are larger than 1 MiB. Have it keep large data in files."
    else:
        updates = masker.json(ending.updates) if order.schema else None
        return Report(outcome="success", result=result, updates=updates, cost_usd=ending.cost_usd)
    # With its conversation gone it is as good as lost, and the next attempt starts afresh.
    outcome = "lost" if ending.forgotten else "failure"
    return Report(
        outcome=outcome, result=result, error=error, cost_usd=ending.cost_usd, not_before=not_before
    )


def _key_setting(profile: Profile | None) -> str | None:
    return next((key for key in ("api_key_file", "oauth_token_file") if getattr(profile, key, None)), None)


def _lasting(config: Config, profile: str) -> Path:
    folder = layout.profile_folder(config, profile)
    config.files_dir.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def _shared_login(lasting: Path, preset: Preset) -> Path:
    """Signing in is not sandboxed, so it stays out of the folder that agents write. Its file moves there now.

    All attempts share one file, because renewing a login can void the copies of it.
    """
    login = lasting / LOGIN
    login.mkdir(0o700, exist_ok=True)
    if (lasting / preset.login_file).exists():
        shutil.rmtree(login / preset.login_file, ignore_errors=True)  # in case an agent made it a folder
        with suppress(FileNotFoundError):  # another launch was quicker
            (lasting / preset.login_file).replace(login / preset.login_file)
    return login


def _earlier(config: Config, order: Order) -> Iterator[Files]:
    """This visit's attempts that wrote anything, newest first."""
    for attempt in range(order.attempt - 1, 0, -1):
        files = Files(layout.attempt_folder(config, order.run, order.step, order.visit, attempt))
        if files.output_size():
            yield files


def _conversation(files: Files, preset: Preset) -> str | None:
    for event in islice(output.events(files.stdout), 100):
        if found := preset.conversation(event):
            return found if _CONVERSATION.fullmatch(found) else None
    return None


def _resumable(config: Config, order: Order, preset: Preset, settings: Path) -> str | None:
    previous = next(_earlier(config, order), None)
    found = _conversation(previous, preset) if previous else None
    return found if found and any(map(size, settings.glob(preset.transcripts.format(found)))) else None


def _leave_out_earlier_spending(
    config: Config, order: Order, files: Files, preset: Preset, ending: Ending
) -> None:
    """A CLI counts from the start of the conversation, but forgets what a killed attempt spent."""
    conversation = _conversation(files, preset)
    for earlier in _earlier(config, order):
        if not conversation or _conversation(earlier, preset) != conversation:
            return
        before = preset.conclude(output.events(earlier.stdout), None, 0)
        if before.cost_usd is None and before.tokens is None:
            continue
        if ending.cost_usd and before.cost_usd and ending.cost_usd >= before.cost_usd:
            ending.cost_usd = round(ending.cost_usd - before.cost_usd, 9)
        if preset.tokens_accumulate and ending.tokens and before.tokens and ending.tokens >= before.tokens:
            ending.tokens -= before.tokens
        return
