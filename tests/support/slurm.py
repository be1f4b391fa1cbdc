"""A real Slurm of two nodes, with its own munge, in a network namespace of its own."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.daemon import eventually
from tests.support.namespace import only_loopback
from tests.support.parts import program
from tests.support.processes import process_files

NODES = ("n1", "n2")
CPUS = 16  # a node
QUICK = '[slurm]\npoll = "100ms"\nsettle = "300ms"\n'

_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge/socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
MessageTimeout=2
KillWait=1
NodeName=DEFAULT CPUs={cpus} RealMemory=16000
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=7001
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=7002
PartitionName=main Nodes=n1,n2 Default=YES MaxTime=60
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
PartitionName=crowded Nodes=n1,n2 OverSubscribe=FORCE:8
PartitionName=closed Nodes=n1,n2 State=DOWN
"""
# Each call leaves a line. Slurm's clients are given few variables, so the paths are written in.
_COUNTER = """#!/bin/sh
echo {name} >>{folder}/calls
exec {program} "$@"
"""


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.conf = folder / "slurm.conf"
        self.services = {}
        self._network = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        for name in ("munge", "state", "bin", "spool-n1", "spool-n2"):
            (folder / name).mkdir()
        (folder / "calls").touch()
        (folder / "munge/key").touch(0o600)
        (folder / "munge/key").write_bytes(os.urandom(128))
        self.conf.write_text(_CONF.format(folder=folder, host=socket.gethostname().split(".")[0], cpus=CPUS))
        self.clients = {name: program(name) for name in ("sbatch", "squeue", "scancel", "scontrol", "sinfo")}
        for name in ("sbatch", "squeue", "scancel"):
            (folder / "bin" / name).write_text(
                _COUNTER.format(name=name, folder=folder, program=self.clients[name])
            )
            (folder / "bin" / name).chmod(0o755)

    def start(self, name):
        munge = [
            f"--{key}={self.folder}/munge/{key.removesuffix('-file')}"
            for key in ("socket", "key-file", "pid-file", "seed-file")
        ]
        argv = {
            "munged": [program("munged"), "--foreground", "--force", *munge],
            "slurmctld": [program("slurmctld"), "-D"],
        }.get(name) or [program("slurmd"), "-D", "-N", name]
        with (self.folder / f"{name}.log").open("ab") as log:
            self.services[name] = subprocess.Popen(
                argv,
                env={"PATH": os.defpath, "SLURM_CONF": str(self.conf)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self, name, how=signal.SIGTERM):
        service = self.services.pop(name)
        service.send_signal(how)
        service.wait(30)

    def call(self, name, *arguments, check=True):
        """As an administrator would, so it is not counted."""
        done = subprocess.run(
            [self.clients[name], *arguments],
            env={"SLURM_CONF": str(self.conf)},
            cwd="/",
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def calls(self, name):
        return (self.folder / "calls").read_text().split().count(name)

    def jobs(self):
        """The state of each that has not ended, by id."""
        return dict(line.split() for line in self.call("squeue", "--noheader", "--format=%A %T").splitlines())

    def wait_until_idle(self):
        eventually(
            lambda: (
                self.call("sinfo", "-h", "-p", "main", "-o", "%D %t", check=False).split() == ["2", "idle"]
            )
        )

    def crash(self, node):
        """Kills a node's slurmd and all that it has launched."""
        mark = f"\0SLURMD_NODENAME={node}\0".encode()
        self.stop(node, signal.SIGKILL)
        self._kill(lambda pid, environment: mark in environment, with_parents=True)

    def _kill(self, chosen=lambda *_: True, with_parents=False):
        """Only processes that carry this cluster's config, or the slurmstepd above them."""
        own = f"\0SLURM_CONF={self.conf}\0".encode()
        found = [
            pid
            for pid, data in process_files("environ")
            if own in b"\0" + data and pid != os.getpid() and chosen(pid, b"\0" + data)
        ]
        parents = []
        for pid in found if with_parents else ():
            with suppress(OSError):
                parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])
                if Path(f"/proc/{parent}/comm").read_text() == "slurmstepd\n":
                    parents.append(parent)
        for pid in (*parents, *found):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    @contextmanager
    def entered(self):
        """Moves this thread into the cluster's network, and points Slurm's clients at it."""
        before = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
            stack.callback(os.close, before)
            os.setns(self._network, os.CLONE_NEWNET)
            stack.callback(os.setns, before, os.CLONE_NEWNET)
            patch.setenv("SLURM_CONF", str(self.conf))
            patch.setenv("PATH", str(self.folder / "bin"), prepend=":")
            yield self

    def clear(self):
        """Mends whatever a test has broken, and cancels what it has left."""
        for name in ("slurmctld", *NODES):
            if name not in self.services:
                self.start(name)

        def answers():
            for name, service in self.services.items():
                assert service.poll() is None, (self.folder / f"{name}.log").read_text()
            return "UP" in self.call("scontrol", "ping", check=False)

        eventually(answers)
        if jobs := self.jobs():
            self.call("scancel", *jobs, check=False)
        self.wait_until_idle()

    def close(self):
        for name in list(self.services):
            self.stop(name, signal.SIGKILL)
        self._kill(with_parents=True)
        os.close(self._network)


@contextmanager
def started_cluster():
    """Leaves the caller outside its network: see `Cluster.entered`."""
    ip = program("ip")
    for name in ("munged", "slurmctld", "slurmd", "sbatch"):
        program(name)
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="rouse-slurm-"))  # short, for the sockets in it
        stack.callback(shutil.rmtree, folder)
        with only_loopback():
            # Slurm resolves names with AI_ADDRCONFIG, which wants some address other than 127.0.0.1.
            subprocess.run([ip, "address", "add", "127.0.0.2/32", "dev", "lo"], check=True)
            cluster = Cluster(folder)
            stack.callback(cluster.close)
            cluster.start("munged")
            eventually((folder / "munge/socket").exists)
            cluster.clear()
        yield cluster
