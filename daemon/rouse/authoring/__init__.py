"""Turns what users write into the core's workflow objects."""
