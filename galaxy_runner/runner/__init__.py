"""The part that faces Galaxy: `galaxy_runner.runner:BursarJobRunner` for Slurm, and `BillingJobRunner`."""

from galaxy_runner.runner.billing import BillingJobRunner
from galaxy_runner.runner.plugin import BursarJobRunner

__all__ = ["BillingJobRunner", "BursarJobRunner"]
