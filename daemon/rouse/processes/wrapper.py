"""The shell wrapper around every process, and the files through which it talks to any daemon."""

import os
import shutil
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rouse.core import limits

NAME = "rouse-wrapper"  # starts the shell's own complaints

# Arguments: the attempt's folder, the output's format, the file for stdin, `cat` or nothing, the command.
# The status file is the claim (`set -C` creates it exclusively) and, with its second line, the result. One
# short write can't be seen half done, and a rename would cost an exec. A bare name goes through `exec`, so
# that it is never taken for a builtin; a path needs no such subshell. Where `cat` can't write, an empty
# file says so, which needs no room, and the rest is thrown away so that the command can go on.
CLAIM = """set -C
echo "$$ $2" >"$1/status" || exit
set +C
"""
RUN = f"""if [ "$4" ]; then
  trap '' TERM
  keep() {{
    ulimit -c 0; ulimit -f {limits.OUTPUT // 512 + 1}
    "$2" 2>/dev/null || {{ [ $? = 1 ] && {{ true >"$1/$3.unkept"; exec "$2" >/dev/null; }}; }}
  }}
  keep "$1" "$4" stdout <"$1/stdout.pipe" &
  keep "$1" "$4" stderr <"$1/stderr.pipe" >&2 &
  exec >"$1/stdout.pipe" 2>"$1/stderr.pipe"
fi
rouse_cut=
trap 'rouse_cut=cut' TERM HUP
run() {{ shift 4; case $1 in */*) "$@" ;; *) (exec "$@") ;; esac; }}
run "$@" <"$3"
echo "$? $rouse_cut" >>"$1/status"
trap '' TERM
kill 0
"""
SCRIPT = CLAIM + RUN


@dataclass(frozen=True, slots=True)
class Status:
    pid: int
    format: str  # "text", or the preset whose JSON stream stdout is
    exit_code: int | None = None
    cut: bool = False  # the wrapper was told to end too, as at a shutdown

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and not self.cut


class Files:
    """One attempt's folder. A sandboxed process sees only `shared`.

    The names are plain text, since as Path objects they would add a tenth to the cost of a launch.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.claim = f"{folder}/status"
        self.lock = f"{folder}/lock"
        self.stdout = f"{folder}/stdout"
        self.stderr = f"{folder}/stderr"
        self.shared = f"{folder}/out"
        self.updates = f"{folder}/out/updates.json"

    def status(self) -> Status | None:
        """None until the attempt is claimed."""
        try:
            claim, *rest = read_bytes(self.claim, 0, 200).decode().split("\n")
            pid, output_format = claim.split()
            if len(rest) < 2:
                return Status(int(pid), output_format)
            return Status(int(pid), output_format, int(rest[0].split()[0]), rest[0].endswith("cut"))
        except FileNotFoundError:
            return None
        except OSError, ValueError, IndexError:  # torn by a power cut or a full disk
            return Status(0, "text")

    def unkept(self, stream: str) -> bool:
        """Whether some of stdout or stderr could not be written."""
        return os.access(f"{self.folder}/{stream}.unkept", os.F_OK)

    def output_size(self) -> int:
        return size(self.stdout) + size(self.stderr)


@dataclass(frozen=True, slots=True)
class Launch:
    """What an executor starts, once `wrap` has put the files in place."""

    argv: list[str]
    env: dict[str, str]  # may hold secrets
    cwd: Path
    options: Sequence[str] = ()  # for the executor


def wrap(
    files: Files, launch: Launch, *, output_format: str, prompt: str | None, relay: bool, script: str = SCRIPT
) -> Launch:
    """With `relay`, output reaches its files through pipes and `cat`, at the price of four more processes.

    The kernel then holds the limit even while no daemon runs, and `> /dev/stderr` truncates nothing.
    """
    stdin = os.devnull
    if prompt is not None:
        stdin = str(files.folder / "prompt")
        Path(stdin).write_text(prompt, encoding="utf-8", errors="replace")
    if relay:
        make_fifo(files.folder / "stdout.pipe")
        make_fifo(files.folder / "stderr.pipe")
    cat = shutil.which("cat", path=os.defpath) or "cat" if relay else ""
    argv = ["/bin/sh", "-c", script, NAME, str(files.folder), output_format, stdin, cat, *launch.argv]
    return Launch(argv, launch.env, launch.cwd)


def disk_is_full(folder: Path) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    # Some network file systems give no size.
    return disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < limits.ROOM_TO_LAUNCH


def make_fifo(path: Path | str) -> None:
    try:
        os.mkfifo(path, 0o600)
    except FileExistsError:  # a daemon died before it could launch
        return


def open_regular(path: Path | str, flags: int = os.O_RDONLY) -> int:
    """Opens what a process may have replaced: follows no link and waits for no pipe."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(0, "Not a regular file")
    return descriptor


def read_bytes(path: Path | str, offset: int, count: int) -> bytes:
    descriptor = open_regular(path)
    try:
        return os.pread(descriptor, count, offset)
    finally:
        os.close(descriptor)


def size(path: Path | str) -> int:
    """0 for anything but a regular file."""
    try:
        found = os.lstat(path)
    except OSError:
        return 0
    return found.st_size if stat.S_ISREG(found.st_mode) else 0
