"""What must hold on Pulsar alone, which has a server and directories of its own."""

import json
import os
import signal
import time

import kombu
import psutil
import requests

from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.wrapped.records import FINISHING, FINISHING_IN
from tests.galaxy_runner.wrapped_runners.acts import Act
from tests.galaxy_runner.wrapped_runners.portal import WITHIN_SECONDS, Job
from tests.galaxy_runner.wrapped_runners.scenarios import ONE_RUN, OUTAGE_SECONDS, SECONDS, crash, steady


@Act
def pulsar_away(portal):
    """The REST server does not answer. Steps: before, as the outage begins, late in it, and after it."""
    yield
    (worker,) = psutil.Process(portal.servers["rest"].daemon.process.pid).children()
    worker.suspend()
    try:
        yield
        time.sleep(OUTAGE_SECONDS)
        yield
    finally:
        worker.resume()
    yield


@steady.scenario(only=["rest"])
def cancelled_in_pulsar(portal, runner):
    job, server = Job(portal.member(), runner).has_run(SECONDS), portal.servers["rest"]
    with requests.Session() as session:
        session.trust_env = False
        session.put(f"{server.url}jobs/{job.number}/cancel", params={"private_token": server.token})
    assert "cancelled on the remote job server" in job.reaches("error").message
    assert job.paid_outcomes() == [Outcome.CANCELLED]


@steady.scenario(only=["rest"])
def waits_in_a_remote_queue_for_free(portal, runner):
    job, slurm = Job(portal.member(), runner, "on_slurm"), portal.servers["slurm"]
    listing = ("squeue", "--noheader", "--format=%A", f"--name=pulsar_{job.number}")
    slurm_id = job.wait_until(lambda: slurm.run(*listing).stdout.strip(), "to be in Slurm")
    time.sleep(2 * WITHIN_SECONDS)
    assert job.logged_seconds == []
    slurm.run("scontrol", "release", slurm_id)
    assert job.has_run(SECONDS).end().reaches("ok").paid_outcomes() == [Outcome.COMPLETED]


@steady.scenario(only=["local"])
def an_upload_is_free(portal, runner):
    member = portal.member(hours=0)
    with portal.web_lock:
        pasted = {"src": "pasted", "paste_content": "text", "ext": "txt"}
        target = {"destination": {"type": "hdas"}, "elements": [pasted]}
        request = {"history_id": member.client.history_id, "targets": [target]}
        job_id = member.client.post("/api/tools/fetch", request)["jobs"][0]["id"]
    yield
    assert member.client.wait(job_id) == "ok"
    assert [(each.is_free, each.cost or 0) for each in portal.closed_attempts(job_id)] == [(True, 0)]


@pulsar_away.scenario(only=["rest"])
def ends_unseen(portal, runner):
    job = Job(portal.member(), runner).has_run(SECONDS)
    yield
    job.end()
    yield
    yield
    assert job.reaches("ok").paid_outcomes() == [Outcome.COMPLETED]
    assert job.attempts[0].usage_source in (UsageSource.METRICS, UsageSource.LAST_SEEN)


@pulsar_away.scenario(only=["rest"])
def deleted_while_it_is_staged(portal, runner):
    member = portal.member()
    yield
    job = Job(member, runner)
    job.wait_until(lambda: any(each.sent_at for each in job.attempts), "to be handed over")
    yield
    job.delete().reaches("deleted")
    yield
    assert job.closed_attempts()[0].outcome is Outcome.CANCELLED
    assert job.is_dead()
    assert sum(job.logged_seconds) < SECONDS


@crash.scenario(only=["local", "embedded"])
def dies_with_the_handler(portal, runner):
    job = Job(portal.member(), runner).reaches("running").has_run(1)
    yield
    os.killpg(os.getpgid(job.pid), signal.SIGKILL)
    yield
    yield
    assert job.reaches("error").unpaid_outcomes() == [Outcome.NODE_FAIL]


@crash.scenario(only=["local"])
def dies_with_the_handler_before_its_id_is_stored(portal, runner):
    job = Job(portal.member(), runner).reaches("running").has_run(1)
    yield
    os.killpg(os.getpgid(job.pid), signal.SIGKILL)
    job.forget_its_launch()
    yield
    yield
    assert job.reaches("error").unpaid_outcomes() == [Outcome.NODE_FAIL]
    assert len(job.logged_seconds) == 1


@crash.scenario(only=["mq"])
def runs_anew_without_an_id(portal, runner):
    """Nothing tells that it was submitted, so the first run is killed, and is free."""
    job = Job(portal.member(), runner).reaches("running").has_run(1)
    yield
    job.forget_its_launch()
    yield
    yield
    job.has_run(2, run=1).end().reaches("ok")
    assert (job.paid_outcomes(free_runs=1), job.output) == ([Outcome.HANDED_BACK, Outcome.COMPLETED], ONE_RUN)


@crash.scenario(only=["mq"])
def is_being_finished_at_the_crash(portal, runner):
    earlier = Job(portal.member(), runner, seconds=1)
    job = Job(portal.member(), runner).reaches("running").has_run(SECONDS)
    notes = "SELECT count(*) FROM job_state_history WHERE job_id = :id AND info = :note"
    assert portal.rows(notes, id=earlier.reaches("ok").number, note=FINISHING) == [(1,)]
    yield
    _drop_its_end(job, runner, FINISHING)
    yield
    yield
    assert (job.reaches("ok").paid_outcomes(), job.output) == ([Outcome.COMPLETED], ONE_RUN)


@crash.scenario(only=["mq"])
def is_being_finished_for_another_handler_at_the_crash(portal, runner):
    job = Job(portal.member(), runner).reaches("running").has_run(SECONDS)
    yield
    [(handler,)] = portal.rows("SELECT handler FROM job WHERE id = :id", id=job.number)
    portal.sql("UPDATE job SET handler = 'another' WHERE id = :id", id=job.number)
    _drop_its_end(job, runner, f"{FINISHING_IN}{handler}")
    yield
    yield
    assert (job.reaches("ok").paid_outcomes(), job.output) == ([Outcome.COMPLETED], ONE_RUN)


def _drop_its_end(job, runner, note):
    """As a handler leaves it that has read the message, and dies before a worker has finished the job."""
    job.end().wait_until(lambda: _take_message(runner, job.number, "complete"), "to be reported complete")
    job.portal.sql(
        "INSERT INTO job_state_history (job_id, state, info, create_time)"
        " VALUES (:id, 'waiting', :note, timezone('UTC', now()))",
        id=job.number,
        note=note,
    )


def _take_message(runner, job_number, status):
    """The others go back to the queue as the connection closes."""
    with kombu.Connection(runner.entry["amqp_url"]) as connection:
        channel = connection.channel()
        while message := channel.basic_get("pulsar__status_update"):
            update = json.loads(message.body)
            if (update["job_id"], update["status"]) == (str(job_number), status):
                channel.basic_ack(message.delivery_tag)
                return True
    return False
