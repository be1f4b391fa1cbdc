"""The coding agents that Rouse knows how to drive."""

from rouse.processes.presets.base import Preset
from rouse.processes.presets.claude import Claude
from rouse.processes.presets.codex import Codex

PRESETS: dict[str, Preset] = {preset.name: preset for preset in (Claude(), Codex())}
