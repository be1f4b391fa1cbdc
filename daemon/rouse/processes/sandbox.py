"""Puts a process in a bubblewrap sandbox.

The sandbox starts empty and gets only what is listed here: the system and its tools read-only, and the
attempt's own folders. So homes, /run, /var and their sockets are absent rather than masked one by one.
"""

# ruff: noqa: PTH110, PTH111, PTH113 (os.path is quicker here, and never raises)

import os
import re
import shlex
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from pathlib import Path

import rouse
from rouse.config import Config, Profile
from rouse.core.errors import Invalid
from rouse.processes.wrapper import NAME, Launch

REMEDY = (
    "Install bubblewrap and let this user create user namespaces, "
    'or set sandbox = "none" in the config to run processes unconfined.'
)
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc /etc/resolv.conf /opt /sys /nix/store /snap"
_ROOT_ONLY = (
    "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private /etc/credstore "
    "/etc/munge /etc/slurm/slurm.key"
)
_LOGINS = ".ssh .config/gh .config/git/credentials .git-credentials .netrc"  # in case a home is made readable
# These and the folders above them are never shown whole just because a program or the config lies there.
_SHARED = "/tmp /var/tmp /var/lib /run /home /dev/shm ~/.config ~/.cache ~/.local/share ~/.local/state"
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
_HIDDEN = "hidden"  # in state_dir: a link to each further file to hide
_OPTIONS = (
    *("--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev"),
)


def confine(
    config: Config,
    launch: Launch,
    readable: Iterable[Path],
    writable: Iterable[Path],
    *,
    elsewhere: bool = False,
) -> Launch:
    """`elsewhere` is for another machine, which may lack some of what this one shows read-only."""
    if not (bwrap := shutil.which("bwrap")):
        raise Invalid(f"The sandbox needs the program bwrap, which is not on the daemon's PATH. {REMEDY}")
    # The wrapper and bwrap start outside, where a step's LD_PRELOAD or BASH_ENV would run code unconfined.
    # So the variables travel under harmless names, and a shell inside gives them their own.
    carried = {f"ROUSE_{index}_": f"{name}={value}" for index, (name, value) in enumerate(launch.env.items())}
    values = " ".join(f'"${name}"' for name in carried)
    unpack = f'export {values}; unset {" ".join(carried)}; exec "$@"'
    mounts = _mounts(config, readable, writable)
    if elsewhere:
        argv = ["/bin/sh", "-c", _fitted_to_node(bwrap, mounts), NAME]
    else:
        argv = [bwrap, *_OPTIONS, *chain.from_iterable(mounts)]
    argv += ["--remount-ro", "/", "--chdir", str(launch.cwd), "/bin/sh", "-c", unpack, NAME, *launch.argv]
    return Launch(argv, carried | {"ROUSE_OUTPUT": launch.env["ROUSE_OUTPUT"]}, Path("/"))


def _fitted_to_node(bwrap: str, mounts: list[list[str]]) -> str:
    """A script that leaves out what its machine lacks: bwrap can neither show that nor hide it."""
    # Each line puts its mount before the others. The node's resolv.conf may lead elsewhere than this one's.
    lines = ['dns=$(command -p readlink -e /etc/resolv.conf) && set -- --ro-bind "$dns" "$dns" "$@"']
    for mount in reversed(mounts):
        check = "" if mount[0] == "--bind" else f"[ -e {shlex.quote(mount[-1])} ] && "
        lines.append(f'{check}set -- {shlex.join(mount)} "$@"')
    return "\n".join([*lines, f'exec {shlex.join([bwrap, *_OPTIONS])} "$@"'])


def program_paths(argv: list[str], profile: Profile, search: str) -> Iterator[Path]:
    """What a profile needs to see: the files that it names, and the surroundings of those in `command`."""
    yield from _named_by(profile.env)
    command = profile.command or []
    program = shutil.which(argv[0], path=search) or argv[0]
    for name in (program, *argv[1:]):
        if name.startswith("/") and os.path.isfile(name):
            yield Path(name)
            for path in (Path(name), Path(name).resolve()) if name in (program, *command) else ():
                packages = [folder for folder in path.parents if folder.name == "node_modules"]
                yield from _tools(packages[-1] if packages else path.parent)


def keep_hidden(config: Config, path: Path) -> None:
    """Hides a file from the launches that follow, if it lies where they would see it."""
    place = Path(os.path.realpath(path))
    if any(place.is_relative_to(os.path.realpath(folder)) for folder in _standard(config)):
        links = config.state_dir / _HIDDEN
        links.mkdir(exist_ok=True)
        (links / uuid.uuid4().hex).symlink_to(place)


def _home() -> Path:
    return Path(os.path.realpath(os.path.expanduser("~")))


def _tools(folder: Path) -> Iterator[Path]:
    """A folder of programs and their libraries, but not the rest of ~/.local or ~/.cargo."""
    if folder.name == "shims":  # of pyenv and its like, whose versions lie beside them
        yield folder
        folder = folder.parent
    if folder.name == "bin":
        yield from (folder, *(folder.parent / name for name in _BESIDE_BIN))
        return
    start, home = f"{os.path.realpath(folder).rstrip('/')}/", str(_home())
    if not any(f"{shared.replace('~', home)}/".startswith(start) for shared in _SHARED.split()):
        yield folder


def _named_by(env: Mapping[str, str]) -> Iterator[Path]:
    """The programs and certificates that the operator's variables point to."""
    for variable in ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"):
        for name in dict.fromkeys(env.get(variable, "").split(":")):
            if name.startswith("/"):
                yield from _tools(Path(name))


def _standard(config: Config) -> Iterator[Path]:
    yield from map(Path, _SYSTEM.split())
    yield from _named_by(os.environ)
    folders = [f"{sys.prefix}/bin", f"{sys.base_prefix}/bin", *rouse.__path__]
    if config.path:
        yield config.path
        folders.append(str(config.path.parent))
    for folder in dict.fromkeys(folders):
        if folder.startswith("/"):
            yield from _tools(Path(folder))
    yield config.workflows_dir
    yield from config.sandbox_readable


def _mounts(config: Config, readable: Iterable[Path], writable: Iterable[Path]) -> list[list[str]]:
    """Decides on real paths, so that no link leads round a mask. A deeper mount overrides those above."""
    plan: dict[str, str] = {}
    links: dict[str, str] = {}
    for kind, paths in (("--ro-bind", (*_standard(config), *readable)), ("--bind", writable)):
        for path in dict.fromkeys(paths):
            if os.path.exists(path):
                plan[real := os.path.realpath(path)] = kind
                if real != str(path):
                    links |= {str(path): real, **dict(_links_to(path))}
    _hide(config, plan, links)
    plan |= {"/tmp": "--tmpfs", "/var/tmp": "--tmpfs"}

    mounts: list[list[str]] = []
    made: dict[str, str] = {}
    for name in sorted(plan.keys() | links.keys(), key=lambda name: name.split("/")):
        kind, above = plan.get(name, "--symlink"), _kind_at(made, name)
        if kind == "--symlink" and above in (None, "--tmpfs", "hide"):
            mounts.append([kind, links[name], name])
        elif kind == "--tmpfs" or (kind == "hide" and above in ("--ro-bind", "--tmpfs")):
            mounts.append(["--ro-bind", os.devnull, name] if Path(name).is_file() else ["--tmpfs", name])
        elif kind == "--bind" or (kind == "--ro-bind" and above != kind):
            mounts.append([kind, name, name])
        else:
            continue
        made[name] = kind
    return mounts + [["--remount-ro", name] for name, kind in made.items() if kind == "hide"]


def _links_to(path: Path) -> Iterator[tuple[str, str]]:
    """Each link on the way to something that exists, by its real place, with where it leads."""
    for part in (*path.parents, path):
        if part.is_symlink():
            place = Path(os.path.realpath(part.parent), part.name)
            yield str(place), os.path.realpath(place)
            yield from _links_to(place.parent / place.readlink())


def _hide(config: Config, plan: dict[str, str], links: dict[str, str]) -> None:
    """Hides a secret by its folder, since a mask on a file falls off when the file is replaced."""
    files = (*config.secret_files.values(), *_munge_sockets(os.environ.get("SLURM_CONF")))
    secrets = {os.path.realpath(path) for path in files if os.path.exists(path.parent)}
    for name in secrets:
        plan.pop(name, None)
    for folder in sorted({Path(secret).parent for secret in secrets}, reverse=True):
        if plan.get(str(folder)) == "--ro-bind" and folder not in (
            config.state_dir.resolve(),
            config.files_dir.resolve(),
        ):
            for entry in folder.iterdir():
                if entry.is_symlink():
                    links[str(entry)] = str(entry.readlink())
                elif str(entry) not in secrets:
                    plan.setdefault(str(entry), "--ro-bind")
        plan[str(folder)] = "hide"
    home = _home()
    private = [config.state_dir, config.shared_dir, os.environ.get("CREDENTIALS_DIRECTORY")]
    private += [home / name for name in _LOGINS.split()]
    private += [config.path.with_name(name) for name in (".env", ".git")] if config.path else []
    private += (config.state_dir / _HIDDEN).glob("*")
    private += _ROOT_ONLY.split() if os.geteuid() == 0 else []
    for path in filter(None, private):
        if os.path.exists(path):
            plan[os.path.realpath(path)] = "hide"
    if os.path.exists(home):
        plan.setdefault(str(home), "hide")


@cache
def _munge_sockets(conf: str | None) -> list[Path]:
    """Whoever reaches one can submit a job, which runs outside the sandbox. The usual one is under /run."""
    try:
        text = Path(conf or "/etc/slurm/slurm.conf").read_text(errors="replace")
    except OSError:
        return []
    return [Path(name) for name in re.findall(r'(?im)^[ \t]*AuthInfo="?(?:\S*socket=)?(/[^,\s"]+)', text)]


def _kind_at(mounts: dict[str, str], name: str) -> str | None:
    while name:
        name = name.rpartition("/")[0]
        if kind := mounts.get(name or "/"):
            return kind
    return None
