"""Tells systemd how the daemon is doing (sd_notify(3)). Without systemd it does nothing."""

import os
import socket
import time
from contextlib import suppress


class Notifier:
    def __init__(self) -> None:
        """Takes its variables out of the environment, so that no child can inherit them."""
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        # Made now, since a daemon that is out of descriptors must still be able to say that it lives.
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        microseconds, own = os.environ.pop("WATCHDOG_USEC", "0"), str(os.getpid())
        self.watchdog_seconds = int(microseconds) / 1e6 if os.environ.pop("WATCHDOG_PID", own) == own else 0

    def ready(self, status: str) -> None:
        self._send(f"READY=1\nSTATUS={status}")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def alive(self) -> None:
        self._send("WATCHDOG=1")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def close(self) -> None:
        self._socket.close()

    def _send(self, message: str) -> None:
        if self._address:
            with suppress(OSError):  # systemd's own timeouts deal with a message that is lost
                self._socket.sendto(message.encode(), self._address)
