"""Learned sizes through a real Galaxy and Slurm. TPV gives each of these jobs 100 GB for a day."""

import os
import time

import pytest

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.states import State
from galaxy_runner.parameters import GIVEN_PARAM
from galaxy_runner.reconcile import Options, reconcile
from galaxy_runner.slurm.backend import SlurmBackend
from galaxy_runner.slurm.search import SlurmSearch
from tests.galaxy_runner.attempts.harness import HOUR, accounted_cpu_seconds, wait_for
from tests.galaxy_runner.attempts.planting import plant_history

SITE_MB = 100_000
USUAL, OUTLIER = {"memory_mb": 300, "seconds": 3}, {"memory_mb": 1200, "seconds": 1}
# What `LEAVES_TRACES` and `KNOWS_ITS_MEMORY` write in a clean directory, at the site's size.
CLEAN_OUTPUT = f"began\n{SITE_MB}\n"


@pytest.fixture(autouse=True)
def sizing(edit_config, slurm, monkeypatch):
    for name, value in slurm.environment.items():
        monkeypatch.setenv(name, value)
    edit_config(sizing={"apply": ["sized_*"]})


def states_of(portal, job_id):
    rows = portal.sql("SELECT state FROM job_state_history WHERE job_id = :id", id=portal.number_of(job_id))
    return {state for (state,) in rows}


def given_to(portal, job_id):
    return portal.sql("SELECT destination_params FROM job WHERE id = :id", id=portal.number_of(job_id))[0][0]


def entries_of(portal, attempt):
    rows = portal.sql("SELECT kind FROM bursar_journal WHERE booking_key = :key ORDER BY id", key=attempt.key)
    return [kind for (kind,) in rows]


def assert_ran_again_for_free(portal, job_id, outcome):
    first, second, *_ = portal.closed_attempts(job_id)
    assert (first.site_memory_mb, first.partitions, first.outcome) == (SITE_MB, ("normal",), outcome)
    assert (first.state, first.cost, entries_of(portal, first)) == (State.RELEASED, 0, ["hold", "release"])
    assert (second.resources.memory_mb, second.seconds, second.partitions) == (
        SITE_MB,
        24 * HOUR,
        ("hugemem",),
    )
    assert (second.created_at, second.project) == (first.created_at, first.project)


def assert_paid_for_all_but_free_runs(portal, member, job_ids):
    attempts = [each for job_id in job_ids for each in portal.closed_attempts(job_id)]
    paid = [each for each in attempts if each.external_id and not each.is_waived]
    used = sum(accounted_cpu_seconds(portal.slurm, each.external_id) for each in paid)
    assert (member.balance().amount, member.balance().reserved) == (1000 * HOUR - used, 0)
    assert [each for each in differences(portal) if each.key in {each.key for each in attempts}] == []


def differences(portal, **options):
    options = Options(galaxy=portal.galaxy_database, since=time.time() - HOUR, **options)
    report = reconcile(portal.site.config, portal.site.books, SlurmBackend(), SlurmSearch(), options)
    assert report.unanswered == []
    return report.differences


def test_a_tools_size_falls_with_its_history_and_an_outlier_runs_again(portal, member):
    client, tool = member.client, "sized_from_nothing"
    job_ids = [member.run(tool, USUAL) for _ in range(10)]
    assert {client.wait(job_id) for job_id in job_ids} == {"ok"}
    assert not portal.attempts(job_ids[0])[0].has_learned_size
    wait_for(lambda: all(portal.attempts(job_id)[0].peak_mb for job_id in job_ids), "their peaks")

    def a_smaller_job():
        job_ids.append(member.run(tool, USUAL))
        assert client.wait(job_ids[-1]) == "ok"
        return portal.attempts(job_ids[-1])[0].site_memory_mb

    wait_for(a_smaller_job, "the handler to learn of them")
    (usual,) = portal.closed_attempts(job_ids[-1])
    assert 300 < usual.resources.memory_mb < OUTLIER["memory_mb"]
    assert (usual.site_seconds, usual.partitions) == (24 * HOUR, ("normal",))
    longest_seconds = max(portal.closed_attempts(job_id)[0].cost for job_id in job_ids)
    assert usual.seconds in range(11 * 60, 11 * 60 + 2 * longest_seconds, 60)
    assert any("similar runs of this tool" in reason for reason in usual.reasons)
    assert client.output(job_ids[-1]) == f"began\n{usual.resources.memory_mb}\n"
    record = portal.galaxy.admin().get(f"/api/jobs/{job_ids[-1]}/destination_params")
    assert record[GIVEN_PARAM] == usual.native_spec
    assert f"--mem={SITE_MB}" in record["native_specification"]

    outlier = member.run(tool, OUTLIER)
    dependent = member.run(tool, {"input": {"src": "hda", "id": client.dataset(outlier)["id"]}})
    assert [client.wait(outlier), client.wait(dependent)] == ["ok", "ok"]
    assert_ran_again_for_free(portal, outlier, Outcome.OUT_OF_MEMORY)
    assert [each.too_small for each in portal.attempts(outlier)] == ["memory", ""]
    assert client.output(outlier) == CLEAN_OUTPUT
    assert not (states_of(portal, outlier) | states_of(portal, dependent)) & {
        "error",
        "resubmitted",
        "paused",
    }
    assert portal.attempts(dependent)[0].input_bytes == len(CLEAN_OUTPUT)
    assert_paid_for_all_but_free_runs(portal, member, [*job_ids, outlier, dependent])


def test_each_failure_that_may_be_ours_runs_again_once(portal, member, gate):
    client, tool = member.client, "sized_failing"
    plant_history(portal.site.books, tool, peak_mb=600)
    inputs = {
        "exits": {"needs_mb": 5000},
        "complains": {"needs_mb": 5000, "complains": True},
        "just fails": {"exit_code": 3},
        "needs the site's rule": {"exit_code": 42},
        "slow": {},
    }
    jobs = {
        name: member.run(tool, each | {"gate": str(gate("go")), "seconds": 1})
        for name, each in inputs.items()
    }
    chosen = member.run(tool, {"exit_code": 3, "seconds": 1}, memory=1, time=1)
    slurm_ids = {name: portal.slurm_id_once_running(member, job_id) for name, job_id in jobs.items()}
    # Slurm refuses it as past if the second changes on the way.
    end_now = ("scontrol", "update", f"jobid={slurm_ids['slow']}", "EndTime=now")
    wait_for(lambda: not portal.slurm.run(*end_now, check=False).returncode, "a new end time")
    wait_for(lambda: portal.attempts(jobs["slow"])[0].outcome, "the time limit")
    gate("go").touch()

    ends = {name: client.wait(job_id) for name, job_id in jobs.items()}
    assert ends == dict.fromkeys(jobs, "ok") | dict.fromkeys(["just fails", "needs the site's rule"], "error")
    for name, job_id in jobs.items():
        assert_ran_again_for_free(portal, job_id, Outcome.TIMEOUT if name == "slow" else Outcome.FAILED)
        assert ends[name] != "ok" or client.output(job_id) == CLEAN_OUTPUT
    assert client.job(jobs["complains"])["tool_stderr"] == ""
    blamed = {name: [each.too_small for each in portal.attempts(job_id)] for name, job_id in jobs.items()}
    assert blamed == {
        "exits": ["memory", ""],
        "complains": ["memory", ""],
        "just fails": ["", ""],
        # Its rule is for the first attempt alone, and gives 2 GB.
        "needs the site's rule": ["", "", ""],
        "slow": ["time", ""],
    }
    assert portal.attempts(jobs["needs the site's rule"])[2].resources.memory_mb == 2048
    assert client.wait(chosen) == "error"
    assert [each.has_learned_size for each in portal.closed_attempts(chosen)] == [False]
    assert_paid_for_all_but_free_runs(portal, member, [*jobs.values(), chosen])


def test_a_run_without_a_result_runs_again_and_leaves_nothing(portal, member):
    client = member.client
    cases = [("sized_spoiling", how) for how in ("says_so", "breaks_off", "output")]
    cases += [("sized_extended", how) for how in ("metadata", "says_so", "nothing")]
    if os.getuid() == 0:
        cases.append(("sized_as_real_user", "says_so"))
    for tool in dict(cases):
        plant_history(portal.site.books, tool, peak_mb=2000, seconds=600)
    jobs = {(tool, how): member.run(tool, {"spoils": how, "seconds": 1}) for tool, how in cases}
    assert {case: client.wait(job_id) for case, job_id in jobs.items()} == dict.fromkeys(cases, "ok")
    for (_, how), job_id in jobs.items():
        *free, paid = portal.closed_attempts(job_id)
        assert [each.cost for each in free] == ([] if how == "nothing" else [0])
        given_mb = paid.resources.memory_mb
        assert (given_mb == 8000) == bool(free)
        assert client.output(job_id) == f"began\n{given_mb}\n"
        extra_files = client.get(f"/api/datasets/{client.dataset(job_id)['id']}/extra_files")
        assert [each["path"] for each in extra_files] == [f"extra_{given_mb}"]
        collection_id = client.job(job_id)["output_collections"]["parts"]["id"]
        parts = client.get(f"/api/dataset_collections/{collection_id}")["elements"]
        assert {each["element_identifier"] for each in parts} == {f"part_{given_mb}", "trace"}
    assert_paid_for_all_but_free_runs(portal, member, jobs.values())


def test_between_its_runs_a_job_outlives_a_killed_handler_and_can_be_deleted(
    portal, member, gate, edit_config
):
    client, tool = member.client, "sized_across_a_crash"
    plant_history(portal.site.books, tool, peak_mb=600)
    partitions = [{"name": "normal", "max_memory_per_node": "61G"}, {"name": "hugemem", "max_jobs": 1}]
    edit_config(sizing={"apply": "all"}, partitions=partitions)
    in_the_way = member.run(tool, {"gate": str(gate("free"))}, memory=100)
    portal.slurm_id_once_running(member, in_the_way)
    late = {"gate": str(gate("go"))}
    killed_unseen, failed_unseen = (
        member.run(tool, OUTLIER | late),
        member.run(tool, {"needs_mb": 5000, "seconds": 1} | late),
    )
    parked, deleted = member.run(tool, OUTLIER), member.run(tool, OUTLIER)
    unseen_ids = [portal.slurm_id_once_running(member, job_id) for job_id in (killed_unseen, failed_unseen)]
    for job_id in (parked, deleted):
        wait_for(lambda job_id=job_id: len(portal.attempts(job_id)) == 2, "its second attempt")
        assert client.wait(job_id, "waiting") == "waiting"
    client.cancel(deleted)
    assert [(each.cost, bool(each.sent_at)) for each in portal.closed_attempts(deleted)] == [
        (0, True),
        (0, False),
    ]

    portal.galaxy.kill_handler()
    try:
        gate("go").touch()
        for slurm_id in unseen_ids:
            accounted_cpu_seconds(portal.slurm, slurm_id)
        portal.site.store.forget_handlers()
        for slurm_id in unseen_ids:
            wait_for(lambda slurm_id=slurm_id: portal.slurm.job_state(slurm_id) != "COMPLETING", "its end")
        mended = differences(portal, fix=True)
        # Only Galaxy can say that a tool has failed, so that run is charged for now.
        assert portal.attempts(failed_unseen)[0].cost, mended
    finally:
        portal.galaxy.start_handler()
    gate("free").touch()

    again = [parked, killed_unseen, failed_unseen]
    assert [client.wait(job_id) for job_id in again] == ["ok"] * 3
    assert [client.output(job_id) for job_id in again] == [CLEAN_OUTPUT] * 3
    for job_id in again:
        first, *_, last = attempts = portal.closed_attempts(job_id)
        assert (first.cost, first.too_small, last.cost > 0) == (0, "memory", True)
        assert sum(bool(each.sent_at) for each in attempts) == 2
    assert_paid_for_all_but_free_runs(portal, member, [*again, in_the_way, deleted])
