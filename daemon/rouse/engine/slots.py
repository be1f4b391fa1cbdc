"""Who holds a slot, and who is next. Runs take turns, so that a wide one starves no other."""

import itertools
from collections import OrderedDict
from collections.abc import Mapping

from rouse.config import Config
from rouse.core.jobs import LOCAL, AgentJob, CommandJob, Job
from rouse.core.run import Run
from rouse.core.schedule import Lane, lane_of

_ACTIONS = 32

type Used = dict[Lane, int]


class Slots:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.used: Used = dict.fromkeys(Lane, 0)
        # Only hints: a run named here may turn out to have nothing to launch.
        self._queues: dict[Lane, OrderedDict[str, int]] = {lane: OrderedDict() for lane in Lane}
        self._tickets = itertools.count()

    @property
    def depth(self) -> int:
        """How many runs wait for a slot."""
        return len(set[str]().union(*self._queues.values()))

    def executor_of(self, job: Job) -> str:
        if isinstance(job, AgentJob) and (profile := self.config.agents.get(job.profile)):
            return profile.executor
        return job.placement.executor if isinstance(job, CommandJob) and job.placement else LOCAL

    def want(self, run_id: str, lanes: int) -> None:
        if lanes & Lane.AGENT.value and self.config.has_cluster_agents:
            lanes |= Lane.CLUSTER.value
        for lane, queue in self._queues.items():
            if lanes & lane.value and run_id not in queue:
                queue[run_id] = next(self._tickets)

    def take(self, used: Mapping[Lane, int]) -> tuple[str, Lane] | None:
        """The run that has waited longest for a kind of slot that is free."""
        heads = [
            (next(iter(queue.values())), lane)
            for lane, queue in self._queues.items()
            if queue and self._is_free(lane, used)
        ]
        if not heads:
            return None
        _, lane = min(heads)
        return self._queues[lane].popitem(last=False)[0], lane

    def _is_free(self, lane: Lane, used: Mapping[Lane, int]) -> bool:
        if lane is Lane.ACTION:
            return used[lane] < _ACTIONS
        if lane is Lane.CLUSTER:
            return used[lane] < self.config.slurm.max_jobs
        if lane is Lane.AGENT and used[lane] >= self.config.max_agents:
            return False
        return used[Lane.AGENT] + used[Lane.COMMAND] < self.config.max_processes


def count_alive(used: Used, run: Run, sign: int) -> None:
    for alive in run.alive.values():
        used[lane_of(alive.job, alive.executor)] += sign
