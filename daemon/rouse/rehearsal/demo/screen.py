"""The demo's lines, and the Enter key."""

import asyncio
import sys
import termios
import textwrap
import time

from rich.console import Console
from rich.text import Text

_BEAT = 0.35  # seconds between lines on a terminal, so that a person can follow
_STYLES = {"github": "magenta", "rouse": "cyan", "demo": "yellow", "you": "yellow"}
_MARGIN = 17


class Screen:
    def __init__(self) -> None:
        self.interactive = sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()
        self._console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._began = time.monotonic()

    def say(self, text: str = "", style: str = "") -> None:
        self._console.print(text, style=style)

    def detail(self, text: str) -> None:
        for line in textwrap.wrap(text, max(self._console.width - _MARGIN, 40)):
            self.say(" " * _MARGIN + line, "dim")

    async def tell(self, who: str, text: str, style: str = "") -> None:
        if self.interactive:
            await asyncio.sleep(_BEAT)
        clock = f"{time.monotonic() - self._began:5.1f}s "
        name = who.ljust(_MARGIN - len(clock))
        self._console.print(Text.assemble((clock, "dim"), (name, _STYLES.get(who, "blue")), (text, style)))

    async def enter(self, question: str, link: str = "") -> bool:
        """Waits for a line typed after the question. False if the input was closed instead."""
        loop, typed = asyncio.get_running_loop(), asyncio.Event()
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        self.say(f"\n{question}", "bold")
        if link:
            self.say(f"{link}\n", "underline")
        loop.add_reader(sys.stdin, typed.set)
        try:
            await typed.wait()
        finally:
            loop.remove_reader(sys.stdin)
        return bool(sys.stdin.readline())
