"""What Slurm is given for one attempt, and the files that its job leaves beside the wrapper's.

Nothing here needs a lock, a pipe or a notification to cross from one machine to another. The one thing asked
of the shared folder is that only one machine can create a given file.
"""

import hashlib
import os
import shlex
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from rouse.core import limits
from rouse.core.values import encode
from rouse.processes import wrapper
from rouse.processes.workspaces import write_durably
from rouse.processes.wrapper import Files, Launch, open_regular, read_bytes

REQUEST = "job"  # the options for sbatch, from before the submission until the attempt is over
_LAUNCH = "launch"  # the command and its environment, until the job has claimed the attempt
_NODE = "node"  # the job that holds the claim, and where it runs
_DONE = "done"  # every process has ended and all output is written
_LOG = "slurm.log"

# On a node no daemon ends what the command left behind, so the wrapper does: SIGTERM, and SIGKILL some 3
# seconds later. That also waits for `cat`. Slurm's own tracking finds whatever this misses.
SCRIPT = f"""{wrapper.CLAIM}echo "$SLURM_JOB_ID $SLURMD_NODENAME" >"$1/{_NODE}"
command -p rm -f "$1/{_LAUNCH}"
exec >>"$1/stdout" 2>>"$1/stderr"
{wrapper.RUN}exec >/dev/null 2>&1
PATH=/usr/bin:/bin
signal_rest() {{
  signal=$1 found=
  set -- /proc/[0-9]*/environ
  for each in $(grep -lsxzF "ROUSE_OUTPUT=$ROUSE_OUTPUT" "$@"); do
    each=${{each%/*}}; each=${{each##*/}}
    [ "$each" != $$ ] && kill "-$signal" "$each" && found=yes
  done
  [ "$found" ]
}}
rounds=0
signal_rest TERM && while signal_rest 0; do
  [ $((rounds += 1)) -le 60 ] || {{ signal_rest KILL; break; }}
  sleep 0.05
done
: >"$1/{_DONE}"
"""


class Sight(NamedTuple):
    """An attempt's folder as this machine sees it, which may lag behind the node."""

    claimed: bool = False
    job: str = ""
    node: str = ""
    since: int | None = None
    flooded: bool = False
    done: bool = False


def name_of(files: Files) -> str:
    """A later daemon works out the same name, so no job id needs to be recorded."""
    run = files.folder.parent
    digest = hashlib.blake2b(bytes(files.folder), digest_size=4).hexdigest()
    return f"rouse.{run.name[:40]}.{files.folder.name[-100:]}.{digest}"


def prepare(files: Files, launch: Launch) -> None:
    """Secrets travel in this private file, since Slurm stores a job's script and its environment."""
    write_durably(files.folder / REQUEST, encode(launch.options))
    lines = [f"export {name}={shlex.quote(value)}" for name, value in launch.env.items()]
    lines.append(f"cd {shlex.quote(str(launch.cwd))} && exec {shlex.join(launch.argv)}\n")
    try:
        write_durably(files.folder / _LAUNCH, os.fsencode("\n".join(lines)))
    except OSError:
        close(files)
        raise


def submission(files: Files) -> tuple[list[str], bytes]:
    """The options and the script for sbatch. Rouse's options come last, so they hold."""
    asked = msgspec.json.decode((files.folder / REQUEST).read_bytes(), type=list[str])
    # In a pattern "%" is special, unless there is a backslash, which is then special itself.
    log = str(files.folder / _LOG)
    pattern = log.replace("\\", "\\\\") if "\\" in log else log.replace("%", "%%")
    own = ["--parsable", f"--job-name={name_of(files)}", "--nodes=1", "--ntasks=1", "--no-requeue"]
    own += ["--export=ALL", "--chdir=/", f"--output={pattern}", "--open-mode=append"]
    script = f"#!/bin/sh\nexec /bin/sh {shlex.quote(str(files.folder / _LAUNCH))}\n"
    return [*asked, *own], os.fsencode(script)


def is_prepared(files: Files) -> bool:
    return not _names(files).isdisjoint((_LAUNCH, Path(files.claim).name))


def look(files: Files, before: Sight) -> Sight:
    names = _names(files)
    sight = before._replace(claimed=before.claimed or Path(files.claim).name in names, done=_DONE in names)
    if _NODE in names and not sight.node:
        with suppress(OSError, ValueError):  # not written yet
            job, node = read_bytes(files.folder / _NODE, 0, 300).decode().split()
            since = (files.folder / _NODE).stat().st_mtime_ns // 1_000_000
            sight = sight._replace(job=job, node=node, since=since)
    return sight._replace(flooded=sight.claimed and files.output_size() > limits.OUTPUT)


def forestall(files: Files) -> bool:
    """Takes the claim if no job has, so that none ever can. The file server decides this, not a cache."""
    try:
        with Path(files.claim).open("x") as claim:
            claim.write("0 text\n")
    except OSError:
        return False
    return True


def last_words(files: Files) -> str:
    """Of Slurm on the node, and of the shell before the wrapper began."""
    try:
        return read_bytes(files.folder / _LOG, 0, 16 * limits.KIB).decode(errors="replace").strip()
    except OSError:
        return ""


def close(files: Files) -> None:
    """Removes the secrets of a job that never ran, and has NFS check what it has cached of the results."""
    # A crash or a full disk leaves a draft of `launch`.
    drafts = [name for name in _names(files) if name.startswith(tempfile.gettempprefix())]
    for name in (*drafts, _LAUNCH, REQUEST):
        with suppress(OSError):
            (files.folder / name).unlink()
    with suppress(OSError):
        os.close(os.open(files.shared, os.O_RDONLY | os.O_DIRECTORY))
    for path in (files.stdout, files.stderr, files.updates):
        with suppress(OSError):
            os.close(open_regular(path))


def _names(files: Files) -> set[str]:
    """NFS checks its cache when a folder is opened, but not when asked whether a file exists."""
    try:
        return set(os.listdir(files.folder))  # noqa: PTH208 (several times faster)
    except OSError:
        return set()
