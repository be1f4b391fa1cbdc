"""Durable workflows of coding agents."""
