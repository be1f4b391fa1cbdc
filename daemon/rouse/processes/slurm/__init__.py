"""Runs wrappers as jobs on a Slurm cluster."""
