"""What the end of a job means for its attempt. Pure."""

import re

from rouse.processes.executor import Fate
from rouse.processes.slurm.client import Job
from rouse.processes.wrapper import Status

# Unless it has EnforcePartLimits or DenyOnLimit, Slurm accepts these and keeps them in its queue for ever.
_NEVER = re.compile(
    r"BadConstraints|PartitionConfig|PartitionTimeLimit|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|MaxMemPerLimit"
    r"|AccountNotAllowed|QOSNotAllowed"
)
# What slurmstepd writes to the job's log, which outlasts the controller's memory of the job.
_MEMORY = re.compile(r"oom.kill|exceeded memory limit", re.IGNORECASE)
_TIME = "DUE TO TIME LIMIT"
_LOSSES = {
    "NODE_FAIL": "its node failed",
    "BOOT_FAIL": "its node did not boot",
    "PREEMPTED": "Slurm preempted it",
    "CANCELLED": "it was cancelled in Slurm",
}

REQUEUED = Fate(
    "lost", "The job was lost: Slurm put it back in its queue, and an attempt never starts twice."
)


def of_queued(job: Job) -> Fate | None:
    if not _NEVER.fullmatch(job.reason):
        return None
    remedy = "Ask for less, or for another partition."
    return Fate("failure", f"Slurm can never start job {job.id}: {job.reason}. {remedy}")


def of_ended(job: Job, node: str, status: Status | None, log: str) -> Fate | None:
    """None where the process ended by itself, so that its exit code says all."""
    if status and status.succeeded:
        return None
    on = f" on {node or job.node}" if node or job.node else ""
    if job.state == "OUT_OF_MEMORY" or _MEMORY.search(log):
        return Fate("failure", f"It ran out of memory{on}, and Slurm ended it. Raise slurm.memory.")
    if job.state in ("TIMEOUT", "DEADLINE") or _TIME in log:
        remedy = 'Raise it with "--time" or "--deadline" in slurm.options.'
        return Fate("failure", f"It reached Slurm's time limit{on}. {remedy}")
    if job.state in _LOSSES:
        return Fate("lost", f"The job{on} was lost: {_LOSSES[job.state]}.")
    if not (status and status.pid) and job.state in ("FAILED", "COMPLETED"):
        remedy = "Check with `rouse doctor` that the node has the shared folder, at the same path."
        return Fate("failure", f"The job ended{on} before its process began. {remedy}\n{log[-500:]}".rstrip())
    if not status or status.exit_code is None or status.cut:
        return Fate("lost", f"The job{on} was lost: something ended it before it had finished.")
    return None
