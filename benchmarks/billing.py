"""A handler's CPU time for each job on Galaxy's local runner, with billing and without.

One real Galaxy on PostgreSQL, at default settings, has two handlers. Each has a runner: the stock one,
or the billing runner around it. Both get the same jobs at the same time, which copy one small dataset. A
handler's time is its process's, without its children. What the stock handler spends while idle is taken off
both, so all of billing's idle time counts.

By default a job sets its own metadata, which takes it seconds. Jobs that leave that to the handler come many
times faster, so both are measured.
"""

import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.figures import Figure, ratio_at_most, report
from galaxy_bursar.sandbox.host import scratch_directory
from galaxy_bursar.sandbox.processes import wait_until
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.store import in_states
from galaxy_runner.parameters import BILLING_RUNNER
from tests.galaxy_runner.attempts.harness import fund
from tests.galaxy_runner.runner.portal import write_tool
from tests.services.galaxy import GalaxyServer, write_bursar_config
from tests.services.postgres import PostgresServer

# By who sets the metadata.
JOBS = {"handler": 100, "job": 30}
WARM_UP_JOBS = 2
IDLE_SECONDS = 30
LOCAL_RUNNER = "galaxy.jobs.runners.local:LocalJobRunner"
# In the order of the handlers.
RUNNERS = ("stock", "billing")
EMAIL = "member@example.org"
# The sandbox changes these.
DEFAULTS = (
    *("job_handler_monitor_sleep", "job_runner_monitor_sleep", "workflow_monitor_sleep"),
    *("check_job_script_integrity", "log_level"),
)


def figures() -> Iterator[Figure]:
    directory = scratch_directory("bench")
    try:
        with PostgresServer(directory / "postgres") as server:
            config = write_bursar_config(directory / "bursar.yml", {"database": server.create_database()})
            site = Site(config)
            site.books.database.upgrade()
            with _galaxy(directory, config, server.create_database()) as galaxy:
                galaxy.user(EMAIL)
                fund(site.books, site.config.defaults.project, 1000, [EMAIL])
                yield from (_compare(galaxy, site, setter) for setter in JOBS)
            site.books.database.close()
    finally:
        shutil.rmtree(directory)


def _galaxy(directory: Path, config: Path, database_url: str) -> GalaxyServer:
    handlers = {name: f"handler{number}" for number, name in enumerate(RUNNERS)}
    billing = {"load": BILLING_RUNNER, "wraps": LOCAL_RUNNER, "config": str(config), "workers": 1}
    tools = [(f"{name}_{setter}", name, setter) for name in RUNNERS for setter in JOBS]
    # The list of projects is part of billing.
    groups = {"stock": "none", "billing": "all"}
    job_conf = {
        "resources": {"groups": {"none": []}},
        "runners": {"slurm": None, "stock": {"load": LOCAL_RUNNER, "workers": 1}, "billing": billing},
        "handling": {
            "processes": {handler: {"plugins": [name, "local"]} for name, handler in handlers.items()}
        },
        "execution": {
            "default": "local",
            "environments": {"slurm": None}
            | {
                tool: {"runner": name, "use_metadata_binary": setter == "handler"}
                for tool, name, setter in tools
            },
        },
        "tools": [
            {"id": tool, "environment": tool, "handler": handlers[name], "resources": groups[name]}
            for tool, name, _ in tools
        ],
    }
    return GalaxyServer(
        directory / "galaxy",
        config,
        {},
        database_url=database_url,
        job_conf=job_conf,
        settings=dict.fromkeys(DEFAULTS),
        extra_tools=[write_tool(directory, tool, "copy") for tool, _, _ in tools],
        handlers=len(RUNNERS),
    )


def _compare(galaxy: GalaxyServer, site: Site, setter: str) -> Figure:
    user = galaxy.user(EMAIL)
    element = user.get(f"/api/dataset_collections/{user.upload_collection(['text'])}")["elements"][0]
    inputs = {"input": {"src": "hda", "id": element["object"]["id"]}}
    handlers = [psutil.Process(each.process.pid) for each in galaxy.handlers]

    def run(jobs: int) -> None:
        settled = site.store.count(in_states(State.SETTLED))
        job_ids = [user.run_tool(f"{name}_{setter}", inputs) for _ in range(jobs) for name in RUNNERS]
        assert all(user.wait(each, timeout_seconds=1800) == "ok" for each in job_ids)
        wait_until(lambda: site.store.count(in_states(State.SETTLED)) == settled + jobs, "the last charge")

    def readings() -> list[float]:
        return [time.monotonic(), *(sum(each.cpu_times()[:2]) for each in handlers)]

    run(WARM_UP_JOBS)
    first = readings()
    time.sleep(IDLE_SECONDS)
    second = readings()
    run(JOBS[setter])
    elapsed, stock, billing = (after - before for before, after in zip(second, readings(), strict=True))
    idle = (second[1] - first[1]) / (second[0] - first[0]) * elapsed
    name = f"a handler's CPU time for a local job with billing against without, metadata set by the {setter}"
    return ratio_at_most(name, (billing - idle) / JOBS[setter], (stock - idle) / JOBS[setter], 1.1)


if __name__ == "__main__":
    sys.exit(report(figures()))
