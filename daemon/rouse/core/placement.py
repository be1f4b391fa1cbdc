"""What a profile or a step may ask of Slurm. Both are checked when their file loads."""

import re
from collections.abc import Mapping

from rouse.core.errors import did_you_mean
from rouse.core.values import Json

# These only choose resources and a place in the queue. All that a workflow may use, since a plan can be
# posted by an agent, and other options name files, users or programs outside the sandbox.
_FLAGS = ("contiguous", "exclusive", "oversubscribe")
_HARMLESS = (
    *("account", "begin", "comment", "constraint", "cpus-per-gpu", "deadline", "exclude", "gpus"),
    *("gpus-per-node", "gres", "hint", "licenses", "mem-per-cpu", "mem-per-gpu", "nice", "nodelist"),
    *("prefer", "qos", "reservation", "threads-per-core", "time", "time-min", "tmp", "wckey", *_FLAGS),
)
# Rouse sets these itself, or could not follow a job that has them.
_RESERVED = (
    *("array", "chdir", "clusters", "cpus-per-task", "error", "export", "export-file", "get-user-env"),
    *("gid", "help", "input", "job-name", "mem", "nodes", "ntasks", "open-mode", "output", "partition"),
    *("quiet", "requeue", "signal", "test-only", "uid", "usage", "version", "wait", "wrap"),
)
_KEYS = {"partition": "partition", "cpus": "cpus-per-task", "memory": "mem"}
_OPTION = re.compile(r"--([a-z][a-z0-9_-]{0,40})(?:=([^\x00-\x1f]{1,1000}))?")


def check_partition(name: str) -> str:
    if not re.fullmatch(r"[\w.,-]{1,200}", name):
        raise ValueError("Write a partition's name, or several with commas between.")
    return name


def check_memory(size: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,8}[KMGT]", size):
        raise ValueError('Write a whole number and K, M, G or T, such as "8G".')
    return size


def check_option(option: str) -> str:
    """For the config, whose author may also use a site's own options."""
    if not (match := _OPTION.fullmatch(option)):
        raise ValueError('Write one long option with its value, such as "--time=30".')
    name, value = match.groups()
    if name in _HARMLESS:
        if value is None and name not in _FLAGS:
            raise ValueError(f'Give it a value, as in "--{name}=VALUE".')
    elif reserved := [each for each in _RESERVED if each.startswith(name)]:  # sbatch takes abbreviations
        keys = [key for key, each in _KEYS.items() if each in reserved]
        raise ValueError(
            f"Use the key {keys[0]} for that." if keys else f"Rouse decides --{reserved[0]}. Remove it."
        )
    return option


def check_step_option(option: str) -> str:
    name, _, value = check_option(option)[2:].partition("=")
    if name not in _HARMLESS:
        hint = did_you_mean(name, _HARMLESS)
        raise ValueError(f"A workflow can't set --{name}, but the config's slurm.options can.{hint}")
    if "/" in value:  # sbatch reads a list of nodes from such a file
        raise ValueError(f'Write the value of --{name} without "/".')
    return option


def sbatch_options(*requests: Mapping[str, Json]) -> list[str]:
    """A later request overrides an earlier one, as a later option does."""
    keys = {key: request[key] for request in requests for key in _KEYS if request.get(key)}
    more = [option for request in requests for option in request.get("options", ())]
    return [*(f"--{_KEYS[key]}={value}" for key, value in keys.items()), *more]
