"""Durable workflows of coding agents.

The names for writing workflows load on first use, so that the command line doesn't pay for them.
"""

TYPE_CHECKING = False  # saves importing `typing`

if TYPE_CHECKING:
    from rouse.authoring.python import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # `from rouse import store` asks here first.
        if name == "__all__" or name[0].isupper() or name.endswith("_channel"):
            from rouse.authoring import python

            if name in ("__all__", *python.__all__):
                return getattr(python, name)
        raise AttributeError(f"module 'rouse' has no attribute {name!r}")
