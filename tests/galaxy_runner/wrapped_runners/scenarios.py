"""What must hold on every wrapped runner. Runs last longer than a charge may be off, or any would pass."""

import json
import time

from accounting.groups import GroupRule
from accounting.ledger import AccountRef
from galaxy_runner.attempts.attempt import Billing, Outcome, UsageSource
from galaxy_runner.wrapped.records import STOPPING_FOR_FUNDS
from tests.galaxy_runner.attempts.harness import HOUR, TESTER
from tests.galaxy_runner.runner.groups import Group
from tests.galaxy_runner.wrapped_runners.acts import Act
from tests.galaxy_runner.wrapped_runners.portal import CPUS, LIMIT_SECONDS, WITHIN_SECONDS, Job

SECONDS = WITHIN_SECONDS + 3
OUTAGE_SECONDS = WITHIN_SECONDS + 3
OUT_OF_HOURS = "stopped because the project had run out of hours"
ONE_RUN = "began\ndone\n"


@Act
def steady(portal):
    """Steps: while a job that runs dry fails, while it is paused, and when the handler has little to do."""
    yield
    with portal.configured(dispatch={"when_short_of_funds": "pause"}):
        yield
    yield


@Act
def crash(portal):
    """Steps: before, as the outage begins, late in it, and after it."""
    yield
    portal.kill_handler()
    try:
        yield
        time.sleep(OUTAGE_SECONDS)
        yield
    finally:
        portal.start_handler()
    yield


@Act
def restart(portal):
    """Steps: before, as the handler stops, and after it is back."""
    yield
    try:
        portal.tell_handler_to_stop()
        yield
        portal.stop_handler()
    finally:
        portal.start_handler()
    yield


@Act
def way_back(portal):
    """Steps: on the billing runner, as it stops, on the stock runners, and after `reconcile --fix`."""
    yield
    portal.tell_handler_to_stop()
    yield
    with portal.on_stock_runners():
        yield
        portal.reconcile("--fix")
        yield


ACTS = [steady, crash, restart, way_back]


def cases(runner_names):
    return [case for act in ACTS for case in act.cases(runner_names)]


@steady.scenario
def ok_with_a_growing_hold(portal, runner):
    member = portal.member(hours=1)
    yield
    yield
    job = Job(member, runner, "growing").has_run(SECONDS)
    job.wait_until(lambda: job.entries(job.attempts[0], "growth"), "to have its hold grown")
    assert job.end().reaches("ok").paid_outcomes() == [Outcome.COMPLETED]
    (attempt,) = job.attempts
    assert (job.output, attempt.usage_source) == (ONE_RUN, UsageSource.RUNNER)
    assert (member.balance().amount, member.balance().reserved) == (HOUR - attempt.cost, 0)


@steady.scenario(only=["local"])
def paid_through_a_group(portal, runner):
    owner, guest = portal.member(), portal.member(hours=0)
    with portal.web_lock:
        group = Group(portal, owner.project, guest.client)
    portal.site.books.admin.groups.add([GroupRule(owner.project, "group", owner.project)], TESTER)
    assert (
        Job(guest, runner, project=owner.project, seconds=1).reaches("ok").attempts[0].project
        == owner.project
    )
    with portal.web_lock:
        group.set(guest.client, "DELETE")
    assert "not a member" in Job(guest, runner, project=owner.project).reaches("error").message


@steady.scenario
def failed(portal, runner):
    job = Job(portal.member(), runner, seconds=SECONDS, failing_runs=1).reaches("error")
    assert job.paid_outcomes() == [Outcome.FAILED]


@steady.scenario
def deleted(portal, runner):
    job = Job(portal.member(), runner).has_run(SECONDS).delete().reaches("deleted")
    assert job.paid_outcomes() == [Outcome.CANCELLED]


@steady.scenario
def stopped_for_funds(portal, runner):
    member = portal.member(seconds=SECONDS + 3)
    job = Job(member, runner, "stopped").reaches("error")
    assert OUT_OF_HOURS in job.message
    assert job.paid_outcomes() == [Outcome.OUT_OF_FUNDS]
    assert (job.state, member.balance().reserved) == ("error", 0)


@steady.scenario(only=["local", "mq"])
def stopped_at_its_cap_on_an_allowance(portal, runner):
    member, admin = portal.member(hours=0), portal.site.books.admin
    admin.allowances.add(AccountRef(member.project), HOUR, TESTER, each_member=True)
    admin.caps.set(member.project, None, (SECONDS + 3) * CPUS, None, TESTER)
    job = Job(member, runner, "stopped").reaches("error")
    assert "run out of hours under your cap" in job.message
    assert job.paid_outcomes() == [Outcome.OUT_OF_FUNDS]
    (attempt,) = job.attempts
    assert (member.balance().amount, member.balance().reserved) == (HOUR - attempt.cost, 0)

    def answer(*arguments):
        return json.loads(portal.bursar(*arguments, "-p", member.project, "--json").stdout)

    chosen = answer("jobs", "--outcome", "out_of_funds", "--tool", attempt.tool, "--since", "2020-01-01")
    assert [each["key"] for each in chosen["jobs"]] == [attempt.key]
    assert round(answer("usage")["cpu_hours"] * HOUR) == attempt.cost


@steady.scenario
def stopped_at_our_limit(portal, runner):
    job = Job(portal.member(), runner, "limited")
    yield
    assert "reached its time limit" in job.reaches("error").message
    assert job.paid_outcomes() == [Outcome.TIMEOUT]
    assert job.logged_seconds[0] > LIMIT_SECONDS - WITHIN_SECONDS


@steady.scenario
def resubmitted_at_our_limit(portal, runner):
    job = Job(portal.member(), runner, "retried")
    yield
    job.has_run(SECONDS, run=1).end().reaches("ok")
    assert job.paid_outcomes() == [Outcome.TIMEOUT, Outcome.COMPLETED]


@steady.scenario
def resubmitted_to_the_local_runner(portal, runner):
    job = Job(portal.member(), runner, "leaving")
    yield
    job.has_run(SECONDS, run=1).end().reaches("ok")
    assert job.paid_outcomes() == [Outcome.TIMEOUT, Outcome.COMPLETED]
    assert job.attempts[1].runner == "local"


@steady.scenario
def resubmitted_from_the_local_runner_and_deleted(portal, runner):
    job = Job(portal.member(), runner, "arriving", failing_runs=1)
    job.has_run(SECONDS).end()
    yield
    job.has_run(SECONDS, run=1).delete().reaches("deleted")
    assert job.paid_outcomes() == [Outcome.FAILED, Outcome.CANCELLED]


@steady.scenario
def refused(portal, runner):
    member, other = portal.member(), portal.member()
    stranger, wide = Job(member, runner, project=other.project), Job(member, runner, "wide")
    assert "but you are not a member of it" in stranger.reaches("error").message
    assert "asks for 9 CPUs" in wide.reaches("error").message
    for job in (stranger, wide):
        assert (job.unpaid_outcomes(), job.logged_seconds) == ([Outcome.REFUSED], [])


@steady.scenario
def waits_for_funds(portal, runner):
    member = portal.member(seconds=1.5 * HOUR)
    first = Job(member, runner, "whole").reaches("running")
    second = Job(member, runner, "whole", seconds=2).reaches("waiting")
    assert second.message.startswith("Waiting:")
    first.has_run(SECONDS)
    assert (second.state, second.logged_seconds) == ("waiting", [])
    first.end()
    for job in (first, second):
        assert job.reaches("ok").paid_outcomes() == [Outcome.COMPLETED]
    assert second.message == ""


@steady.scenario
def free_and_observed(portal, runner):
    member = portal.member(hours=0)
    free, observed = (Job(member, runner, variant, seconds=SECONDS) for variant in ("free", "observed"))
    for job, billing in ((free, Billing.FREE), (observed, Billing.OBSERVED)):
        assert job.reaches("ok").unpaid_outcomes() == [Outcome.COMPLETED]
        assert job.attempts[0].billing is billing
    assert abs(observed.attempts[0].cost / CPUS - observed.logged_seconds[0]) <= WITHIN_SECONDS
    # This Galaxy has only the `core` metrics, as by default.
    assert observed.wait_until(lambda: observed.attempts[0].measured_by, "to be measured") == "none"
    assert (observed.attempts[0].tool_version, observed.attempts[0].input_bytes) == ("1.0", 0)


@steady.scenario
def forging_its_metrics(portal, runner):
    yield
    yield
    job = Job(portal.member(), runner, seconds=2 * SECONDS, forge=2 * SECONDS - 1).reaches("ok")
    query = "SELECT metric_value FROM job_metric_numeric WHERE job_id = :id AND metric_name = :name"
    ((claimed,),) = portal.rows(query, id=job.number, name="runtime_seconds")
    assert claimed < job.logged_seconds[0] - WITHIN_SECONDS
    assert job.paid_outcomes() == [Outcome.COMPLETED]


@steady.scenario
def sized_by_tpv(portal, runner):
    job = Job(portal.member(), runner, "tpv", seconds=SECONDS).reaches("ok")
    assert job.paid_outcomes(cpus=3) == [Outcome.COMPLETED]
    resources = job.attempts[0].resources
    assert (resources.cpus, resources.memory_mb) == (3, 2048)


@steady.scenario
def paused_and_resumed(portal, runner):
    member = portal.member(seconds=SECONDS + 3)
    yield
    job = Job(member, runner, "paused").reaches("paused")
    assert job.message.startswith("Paused; resume it after a deposit.")
    assert job.paid_outcomes() == [Outcome.OUT_OF_FUNDS]
    member.deposit(hours=1)
    job.resume().has_run(SECONDS, run=1).end().reaches("ok")
    assert job.paid_outcomes() == [Outcome.OUT_OF_FUNDS, Outcome.COMPLETED]
    assert job.output == ONE_RUN


@crash.scenario
def ends_as_the_outage_begins(portal, runner):
    job = Job(portal.member(), runner).reaches("running").has_run(SECONDS)
    yield
    job.end()
    yield
    yield
    assert job.reaches("ok").paid_outcomes() == [Outcome.COMPLETED]
    assert job.output == ONE_RUN


@crash.scenario
def fails_late_in_the_outage(portal, runner):
    job = Job(portal.member(), runner, failing_runs=1).reaches("running")
    yield
    yield
    job.end()
    yield
    assert job.reaches("error").paid_outcomes() == [Outcome.FAILED]


@crash.scenario
def outlives_the_outage(portal, runner):
    job = Job(portal.member(), runner).reaches("running")
    yield
    yield
    yield
    job.runs_on(5).end().reaches("ok")
    assert (job.paid_outcomes(), job.output) == ([Outcome.COMPLETED], ONE_RUN)


@crash.scenario
def deleted_during_the_outage(portal, runner):
    job = Job(portal.member(), runner).reaches("running")
    yield
    job.delete()
    yield
    yield
    assert job.reaches("deleted").paid_outcomes() == [Outcome.CANCELLED]


@crash.scenario
def ended_and_deleted_during_the_outage(portal, runner):
    job = Job(portal.member(), runner).reaches("running").has_run(SECONDS)
    yield
    job.end().delete()
    yield
    yield
    assert job.reaches("deleted").paid_outcomes() == [Outcome.CANCELLED]


@crash.scenario
def runs_dry_during_the_outage(portal, runner):
    member = portal.member(hours=1)
    job = Job(member, runner).reaches("running")
    yield
    balance = member.balance()
    member.withdraw(hours=(balance.amount - balance.reserved) / HOUR)
    yield
    yield
    assert OUT_OF_HOURS in job.reaches("error").message
    assert job.paid_outcomes() == [Outcome.OUT_OF_FUNDS]


@crash.scenario
def resubmitted_after_the_outage(portal, runner):
    member = portal.member()
    portal.let_others_go_first()  # or it would reach its limit before the outage
    job = Job(member, runner, "retried").reaches("running")
    yield
    yield
    yield
    job.has_run(SECONDS, run=1).end().reaches("ok")
    assert job.paid_outcomes() == [Outcome.TIMEOUT, Outcome.COMPLETED]


@crash.scenario
def submitted_during_the_outage(portal, runner):
    member = portal.member()
    yield
    job = Job(member, runner, seconds=2)
    yield
    yield
    assert job.reaches("ok").paid_outcomes() == [Outcome.COMPLETED]


@crash.scenario
def waits_through_the_outage(portal, runner):
    member = portal.member(seconds=1.5 * HOUR)
    first = Job(member, runner, "whole").reaches("running")
    second = Job(member, runner, "whole", seconds=2).reaches("waiting")
    yield
    yield
    first.end()
    yield
    assert first.reaches("ok").paid_outcomes() == [Outcome.COMPLETED]
    assert second.reaches("ok").paid_outcomes() == [Outcome.COMPLETED]


@crash.scenario
def is_being_stopped_at_the_crash(portal, runner):
    job = Job(portal.member(), runner).reaches("running").has_run(SECONDS)
    yield
    # As the handler leaves it, if it dies just before the kill.
    portal.sql(
        "UPDATE bursar_attempts SET stopped_at = :now WHERE galaxy_job_id = :id",
        now=time.time(),
        id=job.number,
    )
    entry = (
        "INSERT INTO job_state_history (job_id, state, info, create_time) VALUES (:id, 'waiting', :note, {})"
    )
    portal.sql(entry.format("timezone('UTC', now())"), id=job.number, note=STOPPING_FOR_FUNDS)
    yield
    yield
    assert job.reaches("error").paid_outcomes() == [Outcome.OUT_OF_FUNDS]


@crash.scenario(but=["mq"])
def has_no_id_at_the_crash(portal, runner):
    job = Job(portal.member(), runner).reaches("running")
    yield
    job.forget_its_launch()
    yield
    yield
    job.reaches("running").end().reaches("ok")
    assert (job.paid_outcomes(), job.output) == ([Outcome.COMPLETED], ONE_RUN)


def _is_stopped_without_an_id(portal, runner, state):
    job = Job(portal.member(), runner).reaches("running")
    yield
    forget = "UPDATE job SET state = :state, job_runner_external_id = NULL WHERE id = :id"
    portal.sql(forget, state=state, id=job.number)
    yield
    yield
    assert job.reaches("deleted").paid_outcomes() == [Outcome.CANCELLED]


@crash.scenario(but=["mq"])
def has_no_id_and_is_deleted_during_the_outage(portal, runner):
    yield from _is_stopped_without_an_id(portal, runner, "deleting")


@crash.scenario(but=["mq"])
def has_no_id_and_was_deleted_before_the_crash(portal, runner):
    yield from _is_stopped_without_an_id(portal, runner, "deleted")


def _outlast_the_stop(job, runner):
    """Galaxy kills a local job as it shuts down. Any other must end by itself."""
    if runner.name != "local":
        job.runs_on(SECONDS).end()


@restart.scenario
def runs_at_a_restart(portal, runner):
    job = Job(portal.member(), runner).reaches("running")
    yield
    _outlast_the_stop(job, runner)
    yield
    if runner.name == "local":
        assert job.reaches("error").unpaid_outcomes() == [Outcome.NODE_FAIL]
    else:
        assert (job.reaches("ok").paid_outcomes(), job.output) == ([Outcome.COMPLETED], ONE_RUN)


@way_back.scenario
def runs_and_waits_on_the_way_back(portal, runner):
    member = portal.member(seconds=1.5 * HOUR)
    running = Job(member, runner, "whole").reaches("running")
    waiting = Job(member, runner, "whole", seconds=2).reaches("waiting")
    yield
    _outlast_the_stop(running, runner)
    yield
    running.reaches("error" if runner.name == "local" else "ok")
    waiting.reaches("ok")
    yield
    if runner.name == "local":
        assert running.unpaid_outcomes() == [Outcome.NODE_FAIL]
    else:
        assert (running.paid_outcomes(), running.output) == ([Outcome.COMPLETED], ONE_RUN)
    assert (len(waiting.unpaid_outcomes()), len(waiting.logged_seconds), waiting.output) == (1, 1, ONE_RUN)
    assert member.balance().reserved == 0
