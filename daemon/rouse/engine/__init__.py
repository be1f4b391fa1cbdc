"""Applies the core's decisions to the store, and carries out their effects."""
