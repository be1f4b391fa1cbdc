"""The long simulation: `python -m tests.simulation [MOVES] [FIRST_SEED]`."""

import gc
import signal
import sys
import time
import traceback

from tests.simulation.search import Counts, search

_HISTORIES = 60  # to a seed


def soak(moves=1_000_000, first=1000):
    """SIGUSR1 prints the counts so far."""
    counts, number, failed = Counts(), first, []
    signal.signal(signal.SIGUSR1, lambda *_: show(counts))
    gc.set_threshold(50_000)
    while counts.moves.total() < moves:
        print(f"seed {number}, after {counts.moves.total():,} moves", file=sys.stderr, flush=True)
        try:
            search(number, _HISTORIES, counts, shrink=False)
        except Exception:
            traceback.print_exc()
            failed.append(number)
        number += 1
    show(counts)
    if failed:
        print(f"Seeds that failed: {failed}. Looking for a shorter history in the first.", flush=True)
        search(failed[0], _HISTORIES, Counts())
    return bool(failed)


def show(counts):
    for title, counted in (("Moves", counts.moves), ("What came of them", counts.seen)):
        print(f"\n{title}")
        for kind, times in counted.most_common():
            print(f"{times:>11,}  {kind}")
    total = counts.moves.total()
    print(f"\n{total:,} moves in {counts.histories:,} histories of {total / counts.histories:.1f} on average")
    print(f"{counts.seen['run.started']:,} runs, {time.process_time():.0f} s of CPU time", flush=True)


sys.exit(soak(*map(int, sys.argv[1:])))
