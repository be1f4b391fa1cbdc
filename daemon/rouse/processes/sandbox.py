"""Puts a process in a bubblewrap sandbox.

The sandbox starts empty and gets only what is listed here: the system and its tools read-only, and the
attempt's own folders. So homes, /run, /var and their sockets are absent rather than masked one by one.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import rouse
from rouse.config import Config
from rouse.core.errors import Invalid
from rouse.processes.wrapper import NAME, Launch

REMEDY = (
    "Install bubblewrap and let this user create user namespaces, "
    'or set sandbox = "none" in the config to run processes unconfined.'
)
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc /etc/resolv.conf /opt /sys /nix/store /snap"
_ROOT_ONLY = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private /etc/credstore"
_SHARED = {Path(name) for name in ("/tmp", "/var", "/var/tmp", "/var/lib", "/run", "/home", "/dev/shm")}
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
_OPTIONS = (
    *("--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev"),
)


def confine(config: Config, launch: Launch, readable: Iterable[Path], writable: Iterable[Path]) -> Launch:
    if not (bwrap := shutil.which("bwrap")):
        raise Invalid(f"The sandbox needs the program bwrap, which is not on the daemon's PATH. {REMEDY}")
    # The wrapper and bwrap start outside, where a step's LD_PRELOAD or BASH_ENV would run code unconfined.
    # So the variables travel under harmless names, and a shell inside gives them their own.
    carried = {f"ROUSE_{index}_": f"{name}={value}" for index, (name, value) in enumerate(launch.env.items())}
    values = " ".join(f'"${name}"' for name in carried)
    unpack = f'export {values}; unset {" ".join(carried)}; exec "$@"'
    argv = [bwrap, *_OPTIONS, *_mounts(config, readable, writable), "--chdir", str(launch.cwd)]
    argv += ["/bin/sh", "-c", unpack, NAME, *launch.argv]
    return Launch(argv, carried | {"ROUSE_OUTPUT": launch.env["ROUSE_OUTPUT"]}, Path("/"))


def program_paths(command: list[str], search: str) -> Iterator[Path]:
    """What a profile's command needs to see: its program and the files it names, with their surroundings."""
    for name in (shutil.which(command[0], path=search) or "", *command[1:]):
        if name.startswith("/") and os.path.isfile(name):  # noqa: PTH113 (never raises)
            for path in (Path(name), Path(name).resolve()):
                packages = [folder for folder in path.parents if folder.name == "node_modules"]
                yield path
                yield from _tools(packages[-1] if packages else path.parent)


def _tools(folder: Path) -> Iterator[Path]:
    """A folder of programs and their libraries, but not the rest of ~/.local or ~/.cargo."""
    if folder in _SHARED or Path(os.path.expanduser("~")).is_relative_to(folder):  # noqa: PTH111
        return
    yield folder
    if folder.name == "bin":
        yield from (folder.parent / name for name in _BESIDE_BIN)


def _standard(config: Config) -> Iterator[Path]:
    yield from map(Path, _SYSTEM.split())
    folders = [*os.get_exec_path(), f"{sys.prefix}/bin", f"{sys.base_prefix}/bin", *rouse.__path__]
    if config.path:
        yield config.path
        folders.append(str(config.path.parent))
    for folder in dict.fromkeys(folders):
        if folder.startswith("/"):
            yield from _tools(Path(folder))
    yield from (Path(name) for name in map(os.environ.get, ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")) if name)
    yield config.workflows_dir
    yield from config.sandbox_readable


def _mounts(config: Config, readable: Iterable[Path], writable: Iterable[Path]) -> list[str]:
    """Decides on real paths, so that no link leads round a mask. A deeper mount overrides those above."""
    plan: dict[str, str] = {}
    links: dict[str, str] = {}
    for kind, paths in (("--ro-bind", (*_standard(config), *readable)), ("--bind", writable)):
        for path in dict.fromkeys(paths):
            if os.path.exists(path):  # noqa: PTH110 (never raises)
                plan[real := os.path.realpath(path)] = kind
                if real != str(path):
                    links[str(path)] = real
    _hide(config, plan, links)
    plan.setdefault("/tmp", "--tmpfs")
    plan.setdefault("/var/tmp", "--tmpfs")

    arguments: list[str] = []
    made: dict[str, str] = {}
    for name in sorted(plan.keys() | links.keys(), key=lambda name: name.split("/")):
        kind, above = plan.get(name, "--symlink"), _kind_at(made, name)
        if kind == "--symlink" and above in (None, "--tmpfs", "hide"):
            arguments += [kind, links[name], name]
        elif kind == "--tmpfs" or (kind == "hide" and above == "--ro-bind"):
            arguments += ["--tmpfs", name] if Path(name).is_dir() else ["--ro-bind", os.devnull, name]
        elif kind == "--bind" or (kind == "--ro-bind" and above != kind):
            arguments += [kind, name, name]
        else:
            continue
        made[name] = kind
    for name, kind in made.items():
        if kind == "hide" and Path(name).is_dir():
            arguments += ["--remount-ro", name]
    return [*arguments, "--remount-ro", "/"]


def _hide(config: Config, plan: dict[str, str], links: dict[str, str]) -> None:
    """Hides a secret by its folder, since a mask on a file falls off when the file is replaced."""
    secrets = {os.path.realpath(path) for path in config.secret_files.values()}
    for name in secrets:
        plan.pop(name, None)
    for folder in {Path(secret).parent for secret in secrets}:
        if plan.get(str(folder)) == "--ro-bind" and folder != config.state_dir.resolve():
            for entry in folder.iterdir():
                if entry.is_symlink():
                    links[str(entry)] = str(entry.readlink())
                elif str(entry) not in secrets:
                    plan.setdefault(str(entry), "--ro-bind")
        plan[str(folder)] = "hide"
    private = [config.state_dir, os.environ.get("CREDENTIALS_DIRECTORY")]
    private += _ROOT_ONLY.split() if os.geteuid() == 0 else []
    for path in filter(None, private):
        if os.path.exists(path):  # noqa: PTH110
            plan[os.path.realpath(path)] = "hide"
    plan.setdefault(os.path.realpath(os.path.expanduser("~")), "hide")  # noqa: PTH111


def _kind_at(mounts: dict[str, str], name: str) -> str | None:
    while name:
        name = name.rpartition("/")[0]
        if kind := mounts.get(name or "/"):
            return kind
    return None
