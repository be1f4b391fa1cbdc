"""Conditions, templates and reducers: parsed by Jinja, checked against types, and run as plain closures."""
