"""How each status of a run or step looks."""

_LOOKS = {
    "running": ("●", "cyan"),
    "queued": ("○", "cyan"),
    "waiting": ("◔", "yellow"),
    "paused": ("‖", "magenta"),
    "succeeded": ("✓", "green"),
    "failed": ("✗", "red"),
    "caught": ("↪", "yellow"),
    "blocked": ("⊘", "red"),
    "cancelled": ("■", "dim"),
    "skipped": ("-", "dim"),
}


def look(status: str) -> tuple[str, str]:
    """Its mark and its style."""
    return _LOOKS.get(status, ("·", "dim"))


def styled(status: str) -> tuple[str, str]:
    return status, look(status)[1]
