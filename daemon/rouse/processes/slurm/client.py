"""Calls sbatch, squeue and scancel."""

import asyncio
import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rouse.core.errors import Invalid

# Slurm stores sbatch's environment with the job, and SBATCH_* or SQUEUE_* would change what the clients do.
_PASSED = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
_SECONDS = 120
_AT_ONCE = 4
_PASSING = re.compile(
    r"Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted|temporarily"
    r"|Communication connection failure|Connection (refused|reset)|Message (send|receive) failure"
    r"|standby mode|Protocol authentication error|MaxSubmitJob|GrpSubmitJobs|Slurm job queue full",
    re.IGNORECASE,
)
_ROW = re.compile(r"^(\d+)\|(rouse\.[^|\n]+)\|(\w+)\|([^|\n]*)\|(.*)$", re.MULTILINE)
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"),
    *("PREEMPTED", "REVOKED", "TIMEOUT"),
}
_QUEUED = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}


class Unanswered(Exception):
    """Nothing is known, not even whether the call took effect. A later one may work."""


class Job(NamedTuple):
    id: str
    state: str
    node: str = ""
    reason: str = ""

    @property
    def ended(self) -> bool:
        return self.state in _ENDED or self is UNLISTED

    @property
    def queued(self) -> bool:
        return self.state in _QUEUED


UNLISTED = Job("", "")  # never submitted, or forgotten after MinJobAge


class Client:
    def __init__(self) -> None:
        self.turns = asyncio.Semaphore(_AT_ONCE)
        """To hold round `submit` and `cancel`, which come in bursts."""

    async def submit(self, options: Sequence[str], script: bytes) -> None:
        """Raises `Invalid`, with Slurm's words, if it refuses."""
        worked, said = await _call("sbatch", *options, given=script)
        if not worked and _PASSING.search(said):
            raise Unanswered(said)
        if not worked:
            raise Invalid(f"Slurm refused the job: {said}. Correct its partition, cpus, memory or options.")

    async def cancel(self, name: str) -> bool:
        """By name, which also finds a job whose submission was never confirmed."""
        with suppress(Unanswered, Invalid):
            return (await _call("scancel", f"--user={os.geteuid()}", f"--name={name}"))[0]
        return False

    async def jobs(self) -> dict[str, list[Job]]:
        """All of Rouse's that the controller remembers, by name. Accounting is never asked."""
        only = (f"--user={os.geteuid()}", "--all", "--states=all")
        worked, said = await _call("squeue", *only, "--noheader", "--format=%A|%j|%T|%N|%r")
        if not worked:
            raise Unanswered(said)
        jobs: dict[str, list[Job]] = {}
        for row in _ROW.finditer(said):
            jobs.setdefault(row[2], []).append(Job(row[1], row[3], row[4], row[5]))
        return jobs


async def _call(program: str, *arguments: str, given: bytes = b"") -> tuple[bool, str]:
    """Whether it worked, and its output or else its complaints."""
    try:
        child = await asyncio.create_subprocess_exec(
            program,
            *arguments,
            env={name: os.environ[name] for name in _PASSED if name in os.environ},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except FileNotFoundError:
        raise Invalid(
            f"{program} is not on the daemon's PATH. Install Slurm's client, or use executor = \"local\"."
        ) from None
    except OSError as error:
        raise Unanswered(f"{program}: {error.strerror}") from None
    try:
        async with asyncio.timeout(_SECONDS):
            out, err = await child.communicate(given)
    except TimeoutError:
        raise Unanswered(f"{program} gave no answer in {_SECONDS} s") from None
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
    if child.returncode == 0:
        return True, out.decode(errors="replace")
    lines = err.decode(errors="replace").replace(f"{program}: error: ", "").splitlines()
    said = "; ".join(dict.fromkeys(line.strip(" .") for line in lines if line.strip()))[-600:]
    if child.returncode and child.returncode < 0:  # killed, perhaps after the controller had heard it
        raise Unanswered(f"{program} was killed")
    return False, said or f"{program} failed"
