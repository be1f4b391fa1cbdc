"""What workflows, steps and channels may be called. Names go into URLs, paths and branch names."""

import re
from typing import Literal

from rouse.authoring.types import show
from rouse.core.workflow import SPECIAL_TARGETS

type Named = Literal["workflow", "step", "member", "entry", "channel"]

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}")
_CHANNEL = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_RESERVED: dict[Named, tuple[str, ...]] = {
    "step": SPECIAL_TARGETS,
    "member": SPECIAL_TARGETS,
    "channel": ("pass",),
}


def name_problem(name: str, of: Named) -> str | None:
    if name in _RESERVED.get(of, ()):
        return f'"{name}" is reserved. Give the {of} another name.'
    if of == "channel" and not _CHANNEL.fullmatch(name):
        return (
            f'{show(name)} can\'t name a channel. Use up to 64 of A-Z, a-z, 0-9 and "_", with no digit first.'
        )
    if not _NAME.fullmatch(name):
        return f'{show(name)} can\'t be the {of}\'s name. Use up to 64 of A-Z, a-z, 0-9, "_" and "-".'
    return None
