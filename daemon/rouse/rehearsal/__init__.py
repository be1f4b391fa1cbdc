"""Runs workflows without the real world: the demo, its stand-in GitHub, scenarios."""
