"""What every executor must do: these tests of the local one, unchanged, on Slurm."""

import pytest

from tests.processes.test_launch import (  # noqa: F401
    CONFIG,
    FILES,
    test_a_command_agent_reads_its_prompt,
    test_a_failure_gives_its_code_and_last_words,
    test_a_secret_is_given_but_never_shown_or_kept,
    test_an_attempt_outlives_its_daemon_and_is_adopted,
    test_an_order_that_never_started_is_started,
    test_arguments_stay_text,
    test_attempts_side_by_side_leave_each_other_and_no_descriptors,
    test_cancelling_only_lets_go,
    test_endless_output_fails_that_attempt_alone,
    test_leftovers_end_with_the_command,
    test_reports_the_end_of_stdout_and_the_updates,
    test_stop_ends_the_whole_tree,
    test_stopped_before_the_launch_it_never_starts,
    test_the_environment_is_an_allow_list,
    test_what_cannot_start_says_why,
    test_works_in_the_given_folder,
)
from tests.support.daemon import eventually
from tests.support.parts import program
from tests.support.processes import Bench
from tests.support.slurm import QUICK


@pytest.fixture
def bench(cluster, tmp_path, monkeypatch):
    program("bwrap")
    monkeypatch.setenv("NOTIFY_SOCKET", "the daemon's own")
    bench = Bench(tmp_path, f"{CONFIG}\n{QUICK}", FILES, executor="slurm")
    yield bench
    eventually(lambda: not bench.survivors(), 20)  # the wrapper reports just before it exits
