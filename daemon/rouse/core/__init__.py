"""Workflows, records, folding and deciding. Pure: no I/O, no asyncio, no clock."""
