"""The rouse command. A command's module is imported only when it runs, so that the rest start quickly."""

import importlib
import io
import sys
from typing import Any

import click

from rouse.cli.options import config_option
from rouse.cli.text import plain
from rouse.core.errors import RouseError, did_you_mean

# By section of the help: a command's name, its module in this package, and its line.
# The module has a click command under that name.
COMMANDS = {
    "Set up": {
        "demo": ("demo", "Watch a whole run, with no account or network."),
        "init": ("init", "Write a config, secrets, example workflows and systemd's units."),
        "doctor": ("doctor", "Check the set-up, and say how to mend it."),
        "serve": ("serve", "Run the daemon."),
        "kill": ("kill", "End the agents that a stopped daemon left running."),
        "login": ("login", "Sign an agent profile in."),
        "mcp": ("mcp", "Let a chat write and start plans, over MCP."),
    },
    "Write workflows": {
        "check": ("check", "Find every problem in workflow files."),
        "test": ("rehearse", "Play scenarios under virtual time."),
        "export": ("recorded", "Print a finished run as a scenario."),
        "replay": ("recorded", "Find where an edited workflow would leave a run's path."),
        "schema": ("check", "Print the JSON Schema of workflow files."),
    },
    "Start and follow runs": {
        "run": ("start", "Start a workflow, or a file as a one-off plan."),
        "ls": ("runs", "List runs."),
        "show": ("runs", "Show what a run is doing, or why it failed."),
        "open": ("open", "Print a link that signs a browser in to the pages."),
        "logs": ("logs", "Print what a run's agents and commands wrote."),
        "events": ("events", "List events, and what each one started or woke."),
        "triggers": ("triggers", "List triggers, or resume one that is paused."),
        "emit": ("events", "Send an event."),
    },
    "Steer runs": {
        "approve": ("steering", "Approve what a run waits for."),
        "reject": ("steering", "Refuse what a run waits for."),
        "pause": ("steering", "Start nothing more in a run."),
        "resume": ("steering", "Let a paused run go on."),
        "cancel": ("steering", "End a run and its processes."),
        "retry": ("steering", "Go back to a run's failed steps."),
    },
    "Look after the data": {
        "backup": ("backup", "Write a consistent copy of the database."),
        "restore": ("backup", "Put a backup in the database's place."),
        "verify": ("verify", "Compare every run's cached rows with its log."),
    },
}

_MODULES = {name: module for section in COMMANDS.values() for name, (module, _) in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f'There is no command "{plain(cmd_name)}".{did_you_mean(cmd_name, _MODULES)}')
        module = importlib.import_module(f"rouse.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command if any(each.name == "config" for each in command.params) else config_option(command)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), line) for name, (_, line) in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RouseError as error:
            raise click.ClickException(plain(str(error))) from None
        except KeyboardInterrupt:
            click.echo(err=True)
            ctx.exit(130)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(plain(f"{where}{error.strerror or error}.")) from None


@click.group("rouse", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@config_option
@click.version_option(package_name="roused", message="rouse %(version)s")
def main() -> None:
    """Durable workflows of coding agents."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
