"""What users are told of a hold."""

from xml.etree import ElementTree

import pytest

from accounting.bank import AccountBalance, Balance
from galaxy_bursar.samples import read_sample
from galaxy_runner.policy import Request
from galaxy_runner.policy.hold_terms import IN_GENERAL, hold_terms
from galaxy_runner.sizing.run_times import RunTimes
from tests.galaxy_runner.policy.funds import assessed

HOUR = 3600
PAST = RunTimes(12, HOUR, 4 * HOUR)
FINAL = {"resources_final": True}


@pytest.mark.parametrize(
    ("facts", "run_times", "hours", "why", "advice"),
    [
        ({}, None, 99, "15 minutes, a first slice", "choose its time on the form"),
        ({}, PAST, 99, "5 hours, going by 12 past runs of its tool. The hold grows", "choose its time"),
        ({}, PAST, 2, "2 hours, less than is usual", "choose its time"),
        ({"form": {"time": 3}}, PAST, 99, "whole time limit, as you chose", "It is never stopped"),
        ({"whole_hold": True}, PAST, 99, "whole time limit, as the portal", "It is never stopped"),
        ({"offered": {"cores": ()}}, PAST, 99, "past runs", "no time to choose"),
        (FINAL, PAST, 99, "past runs", "never within a time that you enter"),
        (FINAL | {"form": {"time": 2}}, PAST, 99, "5 hours, going by", "not in its first 2 hours"),
        (FINAL | {"form": {"time": 7}}, PAST, 99, "7 hours, the time that you", "whole limit of 24 hours"),
        (FINAL | {"form": {"time": 24}}, PAST, 99, "whole time limit", "It is never stopped"),
    ],
)
def test_why_so_much_is_held_and_how_never_to_be_stopped(site, facts, run_times, hours, why, advice):
    request = Request("", **facts)
    job = assessed(request, site, Balance((AccountBalance(1, "alpha", hours * HOUR, 0, 0),)), run_times)
    terms = hold_terms(request, site, job.decision, job.held_seconds, job.run_times)
    assert why in terms.why
    assert advice in terms.advice
    assert terms.may_be_stopped == (advice != "It is never stopped")


def test_the_forms_help_is_the_pages():
    form = ElementTree.fromstring(read_sample("job_resource_params_conf.xml"))
    assert form.find("param[@name='time']").get("help") == IN_GENERAL
