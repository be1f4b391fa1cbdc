"""The rouse command."""
