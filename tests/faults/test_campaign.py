"""The campaign of `make faults` in small, and proof that its checks can fail."""

import copy
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from tests.conftest import scratch
from tests.faults.bare_portal import BarePortal, never_fence
from tests.faults.campaign import Campaign, run_campaign
from tests.faults.checks import _differences_from_logs, faults_left_out, problems_in
from tests.faults.evidence import Evidence
from tests.faults.plan import JOB_FAULTS, OUTAGES, PULSAR, SHORT, Size, make_plan
from tests.faults.scenes import make_scenes


def kinds_of(problems):
    return {problem.partition(":")[0] for problem in problems}


@pytest.fixture(scope="module")
def result(slurm, postgres):
    with scratch("faults") as directory:
        yield run_campaign(make_plan(SHORT, seed=1), BarePortal, directory, slurm, postgres)


def test_a_short_campaign_meets_every_fault_and_is_clean(result):
    assert result.problems == []
    assert result.evidence.attempts_that_waited


@pytest.mark.parametrize("fault", [*JOB_FAULTS, *OUTAGES, "killed_at_random", "reconcile_run"])
def test_a_fault_that_was_never_injected_is_a_problem(result, fault):
    faults = result.faults.copy()
    del faults[fault]
    (problem,) = faults_left_out(make_plan(SHORT, seed=1), faults)
    assert fault in problem


def test_so_is_a_cut_between_hosts_that_never_bit():
    plan, scenes = make_scenes(seed=1)
    problems = " ".join(faults_left_out(plan, Counter()))
    cuts = [cut.name for scene in scenes for cut in scene.cuts]
    assert [name for name in (*cuts, "node_lost", "lock_left_behind") if name not in problems] == []


class UntilAJobStartsTwice(Campaign):
    """Keeps the jobs running until then, since a late submission that finds its job over does no harm."""

    GATE = "twice"

    def _troubles(self):
        return [*super()._troubles(), self._open_the_gate]

    def _open_the_gate(self):
        while not any(len(self._stage.starts(job)) > 1 for job in self._plan.jobs):
            self._pause(0.2)
        self._stage.open_gate(self.GATE)

    def _reconcile(self):
        """It has all its guards, and might cancel the late jobs before they start."""


def test_without_the_fence_late_submissions_run_twice_and_are_caught(slurm, postgres, open_tmp_path):
    plan = make_plan(Size(jobs=4, handlers=2, seconds=0, jobs_by_fault={"late_request": 4}), seed=1)
    plan = replace(plan, jobs=[replace(job, runs_until=UntilAJobStartsTwice.GATE) for job in plan.jobs])
    portal = partial(BarePortal, tamper=never_fence)
    result = run_campaign(plan, portal, open_tmp_path, slurm, postgres, UntilAJobStartsTwice)
    assert "duplicate job" in kinds_of(result.problems)


def charge_of_a_finished_job(evidence):
    keys = {attempt["key"] for attempt in evidence.attempts if attempt["outcome"] == "completed"}
    return next(each for each in evidence.journal if each["kind"] == "charge" and each["booking_key"] in keys)


FALSIFICATIONS = {
    "overdraft": lambda evidence: evidence.journal[2].update(amount=1),
    "lost job": lambda evidence: evidence.endings.popitem(),
    "stray job": lambda evidence: evidence.slurm_runs.append(
        evidence.slurm_runs[0]._replace(state="RUNNING")
    ),
    "stray hold": lambda evidence: evidence.bookings[0].update(state="held"),
    "unheld run": lambda evidence: charge_of_a_finished_job(evidence).update(at=0),
    "wrong hold": lambda evidence: evidence.bookings[0].update(held_credits=1),
    "wrong stop": lambda evidence: [attempt.update(short_since=None) for attempt in evidence.attempts],
    "missing event": lambda evidence: [attempt.update(outcome="failed") for attempt in evidence.attempts],
    "difference": lambda evidence: (charge := charge_of_a_finished_job(evidence)).update(
        amount=charge["amount"] + 1
    ),
}


@pytest.mark.parametrize("kind", FALSIFICATIONS)
def test_each_check_notices_one_false_record(result, kind):
    evidence = copy.deepcopy(result.evidence)
    FALSIFICATIONS[kind](evidence)
    assert kind in kinds_of(problems_in(evidence))


@pytest.mark.parametrize(
    ("ending", "has_finished", "restarts", "paid_seconds", "is_problem"),
    [
        ("deleted", True, [120], 20, False),
        ("deleted", True, [120], 5, True),
        ("deleted", True, [120], 75, True),
        ("deleted", True, [90, 170], 20, True),
        ("deleted", False, [120], 20, True),
        ("ok", True, [120], 20, True),
    ],
)
def test_only_a_deleted_job_that_ended_unwatched_may_pay_less_than_it_logged(
    ending, has_finished, restarts, paid_seconds, is_problem
):
    job = replace(make_plan(SHORT, seed=1).jobs[0], runner=PULSAR, cpus=1)
    evidence = Evidence(
        jobs=[job],
        credits_by_project={},
        endings={job.number: ending},
        starts={job.number: [("1", "0")]},
        slurm_runs=[],
        logged_times={job.number: [100, 160]},
        finished={job.number: has_finished},
        restarts={job.number: restarts},
        attempts=[{"key": "key", "galaxy_job_id": job.number}],
        bookings=[],
        journal=[{"booking_key": "key", "project": job.project, "amount": -paid_seconds}],
        allocations=[],
    )
    assert bool(list(_differences_from_logs(evidence))) == is_problem
