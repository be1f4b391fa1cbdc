"""Time and ids. The engine is given its clock, so that it also runs under virtual time."""

import re
import secrets
import time
from collections.abc import Callable

type Clock = Callable[[], int]

_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"
_RANDOM_BITS = 18

RUN_ID = re.compile(f"[{_DIGITS}]{{12}}")


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


class RunIds:
    """Twelve characters that sort in the order they were made, even when the clock is set back."""

    def __init__(self, clock: Clock, random_bits: Callable[[int], int] = secrets.randbits) -> None:
        self._clock = clock
        self._random_bits = random_bits
        self._last = 0

    def skip_past(self, run_id: str) -> None:
        self._last = sum(_DIGITS.index(digit) << 5 * place for place, digit in enumerate(reversed(run_id)))

    def __call__(self) -> str:
        fresh = self._clock() << _RANDOM_BITS | self._random_bits(_RANDOM_BITS)
        number = self._last = max(fresh, self._last + 1)
        return "".join([_DIGITS[number >> shift & 31] for shift in range(55, -1, -5)])
