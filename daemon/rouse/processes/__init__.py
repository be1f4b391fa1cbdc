"""Launches, adopts and stops the processes of attempts."""
