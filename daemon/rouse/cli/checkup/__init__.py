"""The checks of `rouse doctor`, in the order that it prints them. To add one, add a line."""

from collections.abc import Callable, Iterable

from rouse.cli.checkup import cluster, files, github, running
from rouse.cli.checkup.finding import Finding, Setup

CHECKS: list[tuple[str, Callable[[Setup], Iterable[Finding]]]] = [
    ("secrets", files.secrets),
    ("workflows", files.workflows),
    ("disk", files.disk),
    ("sandbox", running.sandbox_works),
    ("git", running.git_is_there),
    ("agents", running.agents_start),
    ("slurm", cluster.slurm),
    ("token", github.token),
    ("daemon", running.daemon),
    ("webhook", github.last_webhook),
]
