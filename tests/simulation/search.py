"""Hypothesis chooses the histories, and shortens one that fails."""

import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from tests.simulation.simulator import simulating

_MEMORY = Path("/dev/shm")
_SCENES = 12  # to a search, since compiling workflows costs as much as many moves
_MOVES = 120


@dataclass
class Counts:
    histories: int = 0
    moves: Counter = field(default_factory=Counter)
    seen: Counter = field(default_factory=Counter)  # records by type and outcome, and removals


def search(number, histories, counts, *, shrink=True):
    """The same number gives the same histories."""
    with (
        tempfile.TemporaryDirectory(dir=_MEMORY if _MEMORY.is_dir() else None) as folder,
        simulating(Path(folder)) as play,
    ):
        # A move is a byte, which seeds its choices. As Hypothesis shrinks, bytes turn to 0, which is no move.
        @seed(number)
        @settings(
            max_examples=histories,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
            phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
            report_multiple_bugs=False,
        )
        @given(
            st.integers(0, _SCENES - 1),
            st.binary(min_size=4, max_size=4),
            st.binary(min_size=_MOVES, max_size=_MOVES),
        )
        def history(scene, temper, moves):
            numbered = [place << 8 | move for place, move in enumerate(moves) if move]
            play(number * _SCENES + scene, number << 32 | int.from_bytes(temper), numbered, counts)

        history()
