"""A private Slurm and Galaxy, for trying the product and for testing it."""
