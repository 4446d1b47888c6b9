"""Slurm as a backend of the life cycle: it submits, polls and cancels jobs, and reports their usage."""
