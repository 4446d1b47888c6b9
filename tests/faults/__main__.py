"""`make faults`: the campaigns at full size. Exits with 1 if the books or the jobs come out wrong."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from functools import partial

from galaxy_bursar.sandbox.host import make_directory, scratch_directory
from tests.faults.bare_portal import BarePortal
from tests.faults.campaign import run_campaign
from tests.faults.cutting import Cutting
from tests.faults.galaxy_portal import GalaxyPortal
from tests.faults.hosts import SpreadPortal, services_on
from tests.faults.network import Network, NoNamespaces
from tests.faults.plan import FULL, THROUGH_GALAXY, make_plan
from tests.faults.scenes import HOSTS, make_scenes
from tests.services.postgres import PostgresServer
from tests.services.slurm import SlurmCluster

_SLURM_CONF = {
    # The controller soon forgets an ended job, so that a handler which was away must go to `sacct`.
    "MinJobAge": "10",
    # Sampling every job's memory would take much of a small machine.
    "JobAcctGatherType": "jobacct_gather/none",
    "JobAcctGatherParams": "NoShared",
}


def on_one_host(size, make_portal, seed, directory):
    with (
        SlurmCluster(directory / "slurm", extra_conf=_SLURM_CONF) as slurm,
        PostgresServer(directory / "postgres") as postgres,
    ):
        stage = make_directory(directory / "stage")
        return run_campaign(make_plan(size, seed), make_portal, stage, slurm, postgres)


def on_several_hosts(network, seed, directory):
    plan, scenes = make_scenes(seed)
    with services_on(network, directory, _SLURM_CONF) as (slurm, postgres, pool):
        make_portal, make_campaign = partial(SpreadPortal, network), partial(Cutting, network, scenes)
        stage = make_directory(directory / "stage")
        return run_campaign(plan, make_portal, stage, slurm, postgres, make_campaign, pool)


def is_clean(campaign, *arguments):
    directory, began_at = scratch_directory("faults"), time.monotonic()
    print(f"Logs are in {directory}, which is kept if anything is wrong.", flush=True)
    result = campaign(*arguments, directory)
    print(result.summary(), *result.problems, sep="\n")
    print(f"{len(result.problems) or 'No'} problems, after {time.monotonic() - began_at:.0f} s.", flush=True)
    if not (result.problems or os.environ.get("BURSAR_KEEP_TEST_FILES")):
        shutil.rmtree(directory)
    return not result.problems


def hosts_are_clean(seed):
    try:
        with Network(HOSTS) as network:
            return is_clean(on_several_hosts, network, seed)
    except NoNamespaces as refusal:
        print(f"Not run. {refusal}", flush=True)
        return False


def collection_completes():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "tests/galaxy_runner/runner/test_waiting.py",
        "-k",
        "collection",
    ]
    return not subprocess.call(
        command, env=os.environ | {"BURSAR_FULL_SIZE": "1", "BURSAR_REQUIRE_SERVICES": "1"}
    )


def main():
    parts = {
        "dispatchers": lambda seed: is_clean(on_one_host, FULL, BarePortal, seed),
        "galaxy": lambda seed: is_clean(on_one_host, THROUGH_GALAXY, GalaxyPortal, seed),
        "hosts": hosts_are_clean,
        "collection": lambda _: collection_completes(),
    }
    parser = argparse.ArgumentParser(prog="python -m tests.faults")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all: {', '.join(parts)}")
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in parts]:
        parser.error(f"no part is called {unknown[0]}; there are {', '.join(parts)}")
    failed = []
    for part in arguments.parts or parts:
        print(f"== {part}, seed {arguments.seed}", flush=True)
        if not parts[part](arguments.seed):
            failed.append(part)
    print(f"Failed: {', '.join(failed)}" if failed else "Clean.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
