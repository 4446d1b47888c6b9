"""A job on a real Slurm, whose hold in a real Gold follows it until the hours run out."""

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.states import State
from tests.accounting.gold.commands import facts
from tests.accounting.gold.real import NEEDS_GOLD
from tests.galaxy_runner.attempts.harness import Portal, accounted_cpu_seconds, email_of, set_up_books

pytestmark = NEEDS_GOLD

FUNDS = 30


def test_a_hold_grows_twice_and_its_job_is_stopped_when_the_hours_run_out(
    gold, slurm, open_tmp_path, monkeypatch
):
    for name, value in slurm.environment.items():
        monkeypatch.setenv(name, value)
    gold.add_project("alpha", FUNDS, email_of(1))
    settings = {"gold": gold.section, "bank": {"starter_hours": None}, "holds": {"first_seconds": 3}}
    portal = Portal(set_up_books(open_tmp_path, **settings))
    job = portal.start("sleep 600")
    assert (job.attempt.held_seconds, gold.balance()) == (3, FUNDS - 3)

    portal.run_until(lambda: job.attempt.short_since, "the hours to run out")
    assert len(gold.holds()) >= 3
    assert (job.attempt.held_seconds, portal.booking(job).held_credits, gold.balance()) == (FUNDS, FUNDS, 0)
    assert job.attempt.stopped_at is None

    portal.run_until_closed()
    assert (job.attempt.state, job.attempt.outcome, job.starts) == (State.SETTLED, Outcome.OUT_OF_FUNDS, 1)
    used = accounted_cpu_seconds(slurm, job.attempt.external_id, ["CANCELLED"])
    assert used >= FUNDS
    assert (gold.charges(), gold.holds(), portal.balance().amount) == ([used], [], FUNDS - used)
    assert facts(f"reconcile --config {portal.config_path}")["differences"] == []
    portal.site.books.database.close()
