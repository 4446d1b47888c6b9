"""What jobs used, by a real Slurm's accounting and by rows in Galaxy's tables."""

import sys
import time
from functools import partial

import pytest

from cluster_state.slurm.steps import sampling_seconds_in
from galaxy_runner.attempts.attempt import Billing
from galaxy_runner.attempts.measuring import PATIENCE_SECONDS, Measurer
from galaxy_runner.attempts.past_jobs import latest_past_jobs
from galaxy_runner.attempts.states import Transition
from galaxy_runner.attempts.tables import IS_WRAPPED
from galaxy_runner.slurm import measuring
from galaxy_runner.wrapped.measuring import read_job_facts
from tests.galaxy_runner.attempts.harness import wait_for
from tests.galaxy_runner.attempts.planting import overwrite
from tests.galaxy_runner.galaxy_rows import MB, GalaxyRows

ROOMY = "--time=1:00:00 --mem=1000"
CGROUP = {"memory.peak": 77 * MB, "cpu.stat.usage_usec": 2 * 10**6}


def using(megabytes, seconds=4):
    return f"{sys.executable} -Sc 'import time; kept = b\"x\" * ({megabytes} << 20); time.sleep({seconds})'"


class Scene:
    def __init__(self, portal):
        self.portal, self.galaxy = portal, GalaxyRows()
        self.restart()

    def restart(self):
        ask_galaxy = partial(read_job_facts, self.galaxy.engine)
        self.measurer = Measurer(self.portal.site.store, ~IS_WRAPPED, ask_galaxy, measuring.SacctUse())

    def finish(self, job, states=("ok",), cgroup=None, **core):
        self.galaxy.add_job(job.job.galaxy_job_id, job.job.created_at, states, tool_version="1.2")
        self.galaxy.add_input(job.job.galaxy_job_id, file_size=1234)
        self.galaxy.add_metrics(job.job.galaxy_job_id, cgroup, **core)

    def measure(self, seconds_later=0):
        now = time.time() + seconds_later
        keys = self.measurer.due(now)
        self.measurer.measure(keys, now)
        return keys

    def stored(self, job):
        return self.portal.site.store.get(job.attempt.key)

    def use_of(self, job):
        wait_for(lambda: self.stored(job).measured_by, "the job to be measured", between=self.measure)
        attempt = self.stored(job)
        return attempt.peak_mb, attempt.cpu_seconds, attempt.measured_by


def test_one_sacct_measures_many_jobs_whatever_they_write_and_changes_no_charge(
    make_portal, slurm, intercept, open_tmp_path
):
    scene = Scene(portal := make_portal(slurm))
    plain = portal.start(using(100), ROOMY)
    observed = portal.start(using(50), ROOMY, billing=Billing.OBSERVED)
    # Unless Slurm was built for several nodes on a host, the second node takes a step for a replay.
    nodes = 2 if "MULTIPLE_SLURMD" in slurm.run("scontrol", "show", "config").stdout else 1
    two_tasks = f"{ROOMY} --nodes={nodes} --ntasks=2"
    steps = portal.start(f"srun -n2 {using(60)}; srun -N1 -n1 {using(80)}", two_tasks)
    first_run = f"{using(200, 3)}; scontrol requeue $SLURM_JOB_ID; sleep 60"
    requeued = portal.start(f'if [ -z "$SLURM_RESTART_COUNT" ]; then {first_run}; fi; {using(30)}', ROOMY)
    in_docker = portal.start(using(10), ROOMY)
    refused = portal.start(project="unknown")
    portal.run_until_closed()
    for job in (plain, observed, steps, requeued, refused):
        scene.finish(job, cgroup={"memory.peak": 2 * MB})
    scene.finish(in_docker, cgroup=CGROUP, container_type="docker")
    balance = portal.balance()

    intercept("sacct", f'echo >> {open_tmp_path}/calls; exec $REAL "$@"')
    assert len(scene.measure()) == 6
    assert (open_tmp_path / "calls").read_text() == "\n"
    for job, least_mb in [(plain, 100), (observed, 50), (steps, 120), (requeued, 30)]:
        peak_mb, cpu_seconds, source = scene.use_of(job)
        assert least_mb <= peak_mb < least_mb + 60
        assert 1 <= cpu_seconds < 5
        assert source == "sacct"
    assert scene.use_of(in_docker) == scene.use_of(refused) == (None, None, "none")
    assert (scene.stored(plain).tool_version, scene.stored(plain).input_bytes) == ("1.2", 1234)
    assert portal.balance() == balance
    # The handler's own copy is still good for a step.
    portal.site.store.move(plain.attempt, Transition.JUDGE, outcome=plain.attempt.outcome)
    assert scene.stored(plain).peak_mb
    scene.restart()
    assert scene.measure() == []

    # By default Slurm looks every 30 seconds, and would hardly have seen such short jobs.
    intercept("scontrol", '$REAL "$@" | sed "/^JobAcctGatherFrequency/s/= .*/= 30/"')
    for job in (plain, observed):
        overwrite(portal.site, scene.stored(job), measured_by="")
    with scene.galaxy.engine.begin() as connection:
        connection.exec_driver_sql(f"DELETE FROM job_metric_numeric WHERE job_id = {plain.job.galaxy_job_id}")
    scene.restart()
    assert [scene.use_of(job)[::2] for job in (plain, observed)] == [(None, "sacct"), (2, "cgroup")]


def test_without_accounting_the_metrics_count_for_the_run_that_wrote_them(
    make_portal, slurm_without_accounting
):
    scene = Scene(portal := make_portal(slurm_without_accounting))
    unfinished, first_run, second_run = portal.start(), portal.start(), portal.start(generation=1)
    on_a_shared_cgroup, of_another_galaxy = portal.start(), portal.start()
    portal.run_until_closed()
    scene.finish(unfinished, ["running"])
    for job in (first_run, second_run):
        scene.finish(job, ["resubmitted", "ok"], CGROUP)
    scene.finish(on_a_shared_cgroup, cgroup={"memory.peak": 9000 * MB, "cpu.stat.usage_usec": 10**12})
    scene.galaxy.add_job(of_another_galaxy.job.galaxy_job_id, 1e9)
    scene.galaxy.add_metrics(of_another_galaxy.job.galaxy_job_id, CGROUP)
    assert scene.use_of(second_run) == (77, 2, "cgroup")
    for job in (first_run, on_a_shared_cgroup, of_another_galaxy):
        assert scene.use_of(job) == (None, None, "none")

    assert not scene.stored(unfinished).measured_by
    scene.galaxy.add_metrics(unfinished.job.galaxy_job_id, CGROUP)
    scene.galaxy.add("job_state_history", job_id=unfinished.job.galaxy_job_id, state="ok")
    assert scene.use_of(unfinished) == (77, 2, "cgroup")


def test_a_tool_that_a_user_wrote_teaches_nothing_of_the_tool_whose_id_it_took(
    make_portal, slurm_without_accounting
):
    scene = Scene(portal := make_portal(slurm_without_accounting))
    real, own = portal.start(tool="bwa"), portal.start(tool="bwa")
    portal.run_until_closed()
    scene.finish(real, cgroup=CGROUP)
    scene.galaxy.add_job(own.job.galaxy_job_id, own.job.created_at, dynamic_tool_id=1)
    scene.galaxy.add_metrics(own.job.galaxy_job_id, {"memory.peak": 2 * MB})
    assert scene.use_of(own)[0] == 2
    assert [job.peak_mb for job in latest_past_jobs(portal.site.books.database, "bwa", 10)] == [77]


def test_a_backlog_is_worked_off_in_parts_past_a_job_that_is_still_awaited(make_portal, monkeypatch):
    monkeypatch.setattr("galaxy_runner.attempts.measuring.MOST_AT_ONCE", 2)
    scene = Scene(portal := make_portal())
    jobs = [portal.open(portal.create()) for _ in range(5)]
    for hours_ago, job in enumerate(jobs):
        overwrite(portal.site, job.attempt, closed_at=time.time() - 600 - hours_ago * 7200)
    scene.finish(jobs[0], ["running"])
    keys = [job.attempt.key for job in jobs]
    assert [scene.measure() for _ in range(4)] == [keys[:2], keys[2:4], keys[4:], []]


def test_sacct_is_asked_ever_more_rarely_and_then_galaxys_metrics_stand(make_portal, slurm, intercept):
    scene = Scene(portal := make_portal(slurm))
    job = portal.start()
    portal.run_until_closed()
    scene.finish(job, cgroup=CGROUP)
    another_job_of_that_id = '$REAL "$@" | sed "s/::[^\x1f]*/::x/; s,/jobs/,/,"'
    answers = ["exit 0", another_job_of_that_id, "echo 'sacct: error: Connection refused' >&2; exit 1"]
    tries = 0
    for seconds in range(30, PATIENCE_SECONDS - 30, 30):
        intercept("sacct", answers[min(tries, 2)])
        tries += bool(scene.measure(seconds))
    assert 5 < tries < 15
    assert not scene.stored(job).measured_by
    scene.measure(PATIENCE_SECONDS + 600)
    assert scene.use_of(job) == (77, 2, "cgroup")


@pytest.mark.parametrize(
    ("gatherer", "frequency", "seconds"),
    [
        ("jobacct_gather/cgroup", "30", 30),
        ("jobacct_gather/linux", "energy=5,task=15", 15),
        ("jobacct_gather/linux", "energy=5", 30),
        ("jobacct_gather/linux", "task=0", None),
        ("(null)", "30", None),
    ],
)
def test_how_often_slurm_looks(gatherer, frequency, seconds):
    assert (
        sampling_seconds_in({"JobAcctGatherType": gatherer, "JobAcctGatherFrequency": frequency}) == seconds
    )
