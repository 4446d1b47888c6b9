"""The portal's verdict on a tool, which replaces what Slurm made of the job's script."""

from dataclasses import replace

import pytest

from accounting.bank import Unreachable
from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.states import State
from tests.galaxy_runner.attempts.planting import ended_as, overwrite


def attempt_ended_as(portal, outcome):
    attempt = portal.open(portal.create()).attempt
    return overwrite(portal.site, attempt, **ended_as(outcome, UsageSource.CONTROLLER, (attempt.run_of(60),)))


@pytest.mark.parametrize(
    ("slurms", "has_succeeded", "kept"),
    [
        (Outcome.COMPLETED, False, Outcome.FAILED),
        (Outcome.FAILED, True, Outcome.COMPLETED),
        (Outcome.TIMEOUT, False, Outcome.TIMEOUT),
    ],
)
def test_a_verdict_that_comes_after_the_charge_changes_only_the_outcome(
    make_portal, slurms, has_succeeded, kept
):
    portal = make_portal()
    ended = attempt_ended_as(portal, slurms)
    settled = portal.life_cycle.run_round([]).attempts[ended.key]
    portal.site.spool.note_verdict(portal.site.store, ended, has_succeeded)
    assert replace(portal.site.store.get(ended.key), version=0) == replace(settled, outcome=kept, version=0)


def test_a_verdict_outlasts_an_outage(make_portal, mocker):
    portal = make_portal()
    ended = attempt_ended_as(portal, Outcome.COMPLETED)
    mocker.patch.object(portal.site.store, "get", side_effect=Unreachable)
    portal.site.spool.note_verdict(portal.site.store, ended, has_succeeded=False)
    portal.restart()
    settled = portal.life_cycle.run_round([]).attempts[ended.key]
    assert (settled.state, settled.outcome, settled.cost) == (State.SETTLED, Outcome.FAILED, 60)
