"""The daemon's settings, read from one TOML file, and the secrets that it names."""

from rouse.config.loading import load_config
from rouse.config.model import Config, GitHub, NamedSecret, Profile, Retention, Source
from rouse.config.secrets import Secrets, load_secrets

__all__ = [
    "Config",
    "GitHub",
    "NamedSecret",
    "Profile",
    "Retention",
    "Secrets",
    "Source",
    "load_config",
    "load_secrets",
]
