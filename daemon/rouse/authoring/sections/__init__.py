"""Compiles each section of a YAML or JSON workflow."""
