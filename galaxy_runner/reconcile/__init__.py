"""Reconciliation: the attempts and the bank compared with the scheduler and Galaxy, and differences fixed."""

from galaxy_runner.reconcile.context import Options
from galaxy_runner.reconcile.galaxy_database import GalaxyDatabase
from galaxy_runner.reconcile.report import Difference, Report
from galaxy_runner.reconcile.run import reconcile

__all__ = ["Difference", "GalaxyDatabase", "Options", "Report", "reconcile"]
