"""`make test-upgrade`: upgrades a busy portal from 0.1.0. Exits with 1 if a job or a figure is wrong."""

import argparse
import shutil
import sys
from contextlib import ExitStack

from galaxy_bursar.sandbox.host import scratch_directory
from tests.services.postgres import PostgresServer
from tests.services.slurm import SlurmCluster
from tests.upgrade.portal import Portal
from tests.upgrade.scenario import NODES, Scenario

_DATABASES = ("sqlite", "postgresql")


def upgrade_is_clean(database, kill):
    directory = scratch_directory("upgrade")
    print(f"== {database}. Logs are in {directory}, which is kept if anything is wrong.", flush=True)
    is_clean = True
    with ExitStack() as stack:
        slurm = stack.enter_context(SlurmCluster(directory / "slurm", nodes=NODES))
        postgres = None
        if database == "postgresql":
            postgres = stack.enter_context(PostgresServer(directory / "postgres", fsync=False))
        portal = Portal(directory / "portal", slurm, postgres)
        stack.callback(portal.galaxy.stop)
        for problem in Scenario(portal, slurm).problems(kill):
            print(f"Problem: {problem}", flush=True)
            is_clean = False
    if is_clean:
        shutil.rmtree(directory)
    return is_clean


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.upgrade")
    parser.add_argument("--database", choices=_DATABASES, help="by default both")
    parser.add_argument("--kill", action="store_true", help="give the old Galaxy no time to shut down")
    arguments = parser.parse_args()
    chosen = [arguments.database] if arguments.database else _DATABASES
    failed = [database for database in chosen if not upgrade_is_clean(database, arguments.kill)]
    print(f"Failed: {', '.join(failed)}" if failed else "Clean.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
