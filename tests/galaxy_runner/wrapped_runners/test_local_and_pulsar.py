"""The local runner and Pulsar in its three forms, in one Galaxy."""

from pathlib import Path

import pytest

from tests.conftest import scratch
from tests.galaxy_runner.wrapped_runners import scenarios
from tests.galaxy_runner.wrapped_runners.acts import Stage
from tests.galaxy_runner.wrapped_runners.portal import Runner, running_portal
from tests.services.pulsar import NARROW, PulsarServer, RabbitMq, app_settings

pytestmark = pytest.mark.own_galaxy

PULSARS = ["embedded", "rest", "mq"]
RUNNERS = ["local", *PULSARS]
MODULE = "galaxy.jobs.runners.pulsar"
IMPORTS = {"PYTHONPATH": str(Path(__file__).with_name("site_code"))}


def runners(directory, rest, behind_queue, broker):
    queued = {"jobs_directory": behind_queue.settings["staging_directory"]}
    return [
        Runner(
            "embedded",
            f"{MODULE}:PulsarEmbeddedJobRunner",
            params={"manager": "_default_"},
            entry={"pulsar_app_config": app_settings(directory / "embedded")},
            variants={NARROW: {"manager": NARROW}},
        ),
        Runner(
            "rest",
            f"{MODULE}:PulsarRESTJobRunner",
            params={"url": rest.url, "private_token": rest.token},
            variants={NARROW: {"manager": NARROW}},
        ),
        Runner(
            "mq",
            f"{MODULE}:PulsarMQJobRunner",
            params=queued,
            entry={"amqp_url": broker.url},
            variants={NARROW: {"runner": "mq_narrow"}},
        ),
        Runner(
            "mq_narrow",
            f"{MODULE}:PulsarMQJobRunner",
            params=queued,
            entry={"amqp_url": broker.url, "manager": NARROW},
        ),
        Runner("own", "own_runner:DetachedJobRunner"),
    ]


@pytest.fixture(scope="module")
def portal(postgres):
    with (
        scratch("wrapped") as directory,
        RabbitMq(directory / "broker") as broker,
        PulsarServer(directory / "rest") as rest,
        PulsarServer(directory / "mq", message_queue_url=broker.url) as behind_queue,
        running_portal(
            directory, postgres, runners(directory, rest, behind_queue, broker), IMPORTS
        ) as portal,
    ):
        for server in (broker, rest, behind_queue):
            server.wait_until_ready()
        yield portal


@pytest.fixture(scope="module")
def stage(portal):
    return Stage(portal)


@pytest.mark.parametrize("case", scenarios.cases(RUNNERS))
def test_scenario(stage, request, case):
    stage.check(request, case)
