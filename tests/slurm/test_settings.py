"""What needs no cluster: what may be asked for, and the engine's side of a queue."""

import os

import pytest

from rouse.cli.checkup import cluster as checkup
from rouse.config import load_config
from rouse.core.errors import Invalid
from rouse.core.jobs import Placement, Whereabouts
from rouse.core.limits import MINUTE
from rouse.engine.folders import Folders
from rouse.processes import layout
from rouse.processes.slurm import fates
from rouse.processes.slurm.client import UNLISTED, Job
from rouse.processes.workspace_remote import other_remote
from rouse.processes.workspaces import Workspaces
from rouse.processes.wrapper import Status
from tests.python import programs
from tests.rehearsal.test_recorded import check_recording
from tests.support.authoring import load, problem

FAR = '[agents.far]\ncommand = ["true"]\nexecutor = "slurm"\n'
BUILD = "steps: {build: {run: make, executor: slurm, timeout: 10m}}"


def config_of(folder, text):
    (folder / "rouse.toml").write_text(text)
    return load_config(folder / "rouse.toml")


async def locate(rig, step, *where):
    await rig.engine.dispatcher.locate(rig.order(step), Whereabouts(*where))
    await rig.stage.settle()


def test_yaml_and_python_ask_for_the_same():
    written = load(
        "steps: {build: {run: make, executor: slurm, slurm: {cpus: 4, memory: 8G, options: [--time=30]}}}"
    )
    built = programs.load(
        programs.program("""
            class S(State): ...
            flow = Workflow("w", S)
            flow.run("build", "make", executor=Slurm(cpus=4, memory="8G", options=("--time=30",)))
        """)
    )
    asked = Placement("slurm", {"cpus": 4, "memory": "8G", "options": ["--time=30"]})
    assert written.steps["build"].action.placement == built.steps["build"].action.placement == asked


@pytest.mark.parametrize(
    "option",
    [
        *(
            "--output=x",
            "--out=x",
            "--error=x",
            "--wrap=id",
            "--prolog=x",
            "--uid=0",
            "--export=ALL",
            "--chdir=x",
        ),
        *(
            "--export-file=x",
            "--container=x",
            "--bbf=x",
            "--mail-user=x",
            "--array=1-9",
            "-ox",
            "script.sh",
            "--",
        ),
        *("--nodelist=/etc/passwd", "--comment", "--comment=a\\n#SBATCH --wrap=id", "--time=${{ run.id }}"),
    ],
)
def test_a_plan_gets_only_options_that_choose_resources(option):
    text = f'steps: {{build: {{run: make, executor: slurm, slurm: {{options: ["{option}"]}}}}}}'
    assert "is not allowed" in problem(text, posted=True)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("run: make, slurm: {cpus: 2}", "Add `executor: slurm`"),
        ("run: make, executor: slurm, slurm: {memory: 8 GB}", '"8G"'),
        ("run: make, executor: slurm, slurm: {partition: a b}", "partition's name"),
        ("run: make, executor: slurm, slurm: {cpu: 2}", 'Did you mean "cpus"'),
        ("run: make, executor: slurm, slurm: {options: --mem=1G}", "Use the key memory"),
        ("agent: coder, prompt: Work., executor: slurm", "profile says where"),
    ],
)
def test_a_wrong_request_names_its_remedy(step, words):
    assert words in problem(f"steps: {{build: {{{step}}}}}")


def test_the_config_may_use_a_sites_options_but_not_rouses_own(tmp_path):
    assert config_of(tmp_path, '[slurm]\noptions = ["--site-flag"]').slurm.options == ["--site-flag"]
    for text, words in {
        '[slurm]\noptions = ["--outp=x"]': "Rouse decides --output",
        "[slurm]\nmax_job = 1": 'Did you mean "max_jobs"',
        f"{FAR}slurm.cpu = 1": 'Did you mean "cpus"',
        '[agents.near]\ncommand = ["true"]\nslurm.cpus = 1': 'Add executor = "slurm"',
    }.items():
        with pytest.raises(Invalid, match=words):
            config_of(tmp_path, text)


async def test_jobs_have_a_bound_of_their_own_also_after_a_restart(rig):
    rig.configure(f"max_processes = 1\nmax_agents = 1\n[slurm]\nmax_jobs = 3\n{FAR}")
    far = "{agent: far, prompt: Work.}"
    await rig.start(
        f"steps: {{a: {far}, b: {far}, c: {{run: make, executor: slurm}}, d: {far}, here: {{run: make}}}}"
    )
    await rig.restart()
    assert {order.step: order.executor for order in rig.worker.working} == {
        "a": "slurm",
        "b": "slurm",
        "c": "slurm",
        "here": "local",
    }
    await rig.finish("here")
    assert "d" not in rig.working()
    await rig.finish("c")
    assert "d" in rig.working()


async def test_a_profile_that_moves_takes_only_its_waiting_steps_along(rig):
    rig.configure(f"[slurm]\nmax_jobs = 1\n{FAR}")
    await rig.start("steps: {a: {agent: far, prompt: Work.}, b: {agent: far, prompt: Work.}}")
    rig.configure(FAR.replace("slurm", "local"))
    await rig.engine.reconfigure(rig.config, rig.engine.world.catalog)
    await rig.stage.settle()
    assert [rig.order(step).executor for step in "ab"] == ["slurm", "local"]


@pytest.mark.parametrize("finishes", [True, False])
async def test_time_in_the_queue_is_free_and_the_run_replays_and_exports(rig, finishes):
    run = await rig.start(BUILD)
    await locate(rig, "build", "Slurm job 7 (Priority)")
    length = (await rig.show(run))["records"]
    await locate(rig, "build", "Slurm job 7 (Priority)")
    await rig.advance("1h")
    assert ((await rig.show(run))["records"], await rig.steps(run)) == (length, {"build": "queued"})
    await locate(rig, "build", "on n1", "n1", rig.clock.now - 4 * MINUTE)
    await rig.restart()
    await rig.advance("5m")
    await locate(rig, "build", "on n1 again", "n1")
    assert await rig.steps(run) == {"build": "running"}
    await (rig.finish("build") if finishes else rig.advance("1m"))
    assert (await rig.show(run))["steps"]["build"]["outcome"] == ("success" if finishes else "timeout")
    await check_recording(rig, run)


@pytest.mark.parametrize(
    ("job", "log", "words"),
    [
        (Job("7", "TIMEOUT"), "", "time limit on n1"),
        (
            UNLISTED,
            "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 12:00 DUE TO TIME LIMIT ***",
            "time limit",
        ),
        (UNLISTED, "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.batch.", "out of memory"),
    ],
)
def test_slurms_limits_are_failures_also_once_it_has_forgotten_the_job(job, log, words):
    fate = fates.of_ended(job, "n1", Status(100, "text", 143, cut=True), log)
    assert fate.outcome == "failure"
    assert words in fate.error


@pytest.mark.parametrize("key", ["state", "shared"])
def test_a_workspace_cannot_come_from_where_processes_write(tmp_path, key):
    config = config_of(tmp_path, 'shared_dir = "shared"')
    with pytest.raises(Invalid, match=f"inside {key}_dir"):
        other_remote(config, f"{tmp_path}/{key}/runs/r1/workspace", posted=False)


async def test_retention_finds_the_files_in_the_shared_folder(tmp_path):
    config = config_of(tmp_path, 'shared_dir = "shared"')
    mirror = Workspaces(config).mirror("https://example.org/app.git").path
    for folder in (layout.run_folder(config, "0" * 12), mirror):
        folder.mkdir(parents=True)
        os.utime(folder, (0, 0))
    folders = Folders(config)
    await folders.remove_runs(await folders.old_runs(1000))
    await folders.remove_mirrors(await folders.unused_mirrors(1000))
    assert sorted(path.name for path in (tmp_path / "shared").rglob("*")) == ["mirrors", "runs"]


@pytest.mark.parametrize(
    ("top", "options", "statuses"),
    [
        ("shared_dir", "rw", ["warning"]),
        ("shared_dir", "rw,acregmax=1", []),
        ("state_dir", "acregmax=0", ["problem"]),
    ],
)
def test_the_doctor_reads_how_nfs_is_mounted(tmp_path, monkeypatch, top, options, statuses):
    (mounts := tmp_path / "mounts").write_text(
        f"/dev/vda / ext4 rw 0 0\nfiler:/x {tmp_path}/on\\040nfs nfs4 {options} 0 0\n"
    )
    monkeypatch.setattr(checkup, "_MOUNTS", mounts)
    assert [
        each.status for each in checkup._mounts(config_of(tmp_path, f'{top} = "on nfs/rouse"'))
    ] == statuses
