"""The local runner and Pulsar in its three forms, in one Galaxy."""

from pathlib import Path

import pytest

from tests.conftest import scratch
from tests.galaxy_runner.wrapped_runners import pulsar_scenarios
from tests.galaxy_runner.wrapped_runners.acts import Stage
from tests.galaxy_runner.wrapped_runners.portal import Runner, running_portal
from tests.galaxy_runner.wrapped_runners.scenarios import crash, restart, steady, way_back
from tests.services.pulsar import PulsarServer, RabbitMq, app_settings

pytestmark = pytest.mark.own_galaxy

RUNNERS = ["local", "embedded", "rest", "mq"]
MODULE = "galaxy.jobs.runners.pulsar"
# Its jobs stay in the queue until a test lets them go.
ON_SLURM = {"slurm": {"type": "queued_cli", "job_plugin": "Slurm", "job_--hold": ""}}
IMPORTS = {"PYTHONPATH": str(Path(__file__).with_name("site_code"))}


def runners(directory, rest, behind_queue, broker):
    queued = {"jobs_directory": behind_queue.settings["staging_directory"]}
    return [
        Runner(
            "embedded",
            f"{MODULE}:PulsarEmbeddedJobRunner",
            entry={"pulsar_app_config": app_settings(directory / "embedded")},
        ),
        Runner(
            "rest",
            f"{MODULE}:PulsarRESTJobRunner",
            params={"url": rest.url, "private_token": rest.token},
            variants={"on_slurm": {"manager": "slurm"}},
        ),
        Runner(
            "mq",
            f"{MODULE}:PulsarMQJobRunner",
            params=queued,
            entry={"amqp_url": broker.url},
        ),
        Runner("own", "own_runner:DetachedJobRunner"),
    ]


@pytest.fixture(scope="module")
def portal(postgres, slurm_without_accounting):
    slurm = slurm_without_accounting
    with (
        scratch("wrapped") as directory,
        RabbitMq(directory / "broker") as broker,
        PulsarServer(
            directory / "rest", slurm.environment, managers=app_settings(directory)["managers"] | ON_SLURM
        ) as rest,
        PulsarServer(directory / "mq", message_queue_url=broker.url) as behind_queue,
        running_portal(
            directory, postgres, runners(directory, rest, behind_queue, broker), IMPORTS
        ) as portal,
    ):
        for server in (broker, rest, behind_queue):
            server.wait_until_ready()
        portal.servers = {"rest": rest, "mq": behind_queue, "slurm": slurm}
        yield portal


@pytest.fixture(scope="module")
def stage(portal):
    return Stage(portal)


CASES = [
    case
    for act in (steady, pulsar_scenarios.pulsar_away, crash, restart, way_back)
    for case in act.cases([*RUNNERS, "own"] if act is steady else RUNNERS)
]


@pytest.mark.parametrize("case", CASES)
def test_scenario(stage, request, case):
    stage.check(request, case)
