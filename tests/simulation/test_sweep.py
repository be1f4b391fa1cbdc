from random import Random

import pytest

from tests.simulation.sweep import sweep
from tests.support.parts import program

# GitHub has done it, and the daemon never learns so.
UNANSWERED = ["after POST pulls #1", "after POST comments #1", "after PUT merge #1", "after launch #1"]


@pytest.mark.timeout(300)
async def test_a_kill_around_a_commit_or_an_effect_changes_nothing():
    program("git")

    def choose(points):
        return UNANSWERED + Random(8).sample(sorted(points), 6)

    ends = await sweep(choose)
    assert ends.keys() >= set(UNANSWERED)
    assert {point: changed for point, changed in ends.items() if changed} == {}
