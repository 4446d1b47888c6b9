"""A member's cap, from the command to the form, the line, a running job and the notifications."""

from functools import partial

from galaxy_runner.attempts.attempt import Outcome
from tests.galaxy_bursar.cli.test_bank_commands import bursar
from tests.galaxy_runner.attempts.harness import wait_for
from tests.galaxy_runner.portal.client import notifications
from tests.galaxy_runner.runner.test_portal import drop_down
from tests.galaxy_runner.runner.test_running_dry import PAUSING, STRICT, news, paid_outcomes, resume


def cap(member, options):
    bursar(f"project cap {member.project} {options} --config {member.portal.galaxy.bursar_config}")


def test_a_member_at_their_cap_waits_alone_and_starts_once_it_is_raised(portal, gate):
    member = portal.member(hours=100)
    client, colleague = member.client, member.colleague()
    cap(member, "--hours 3 --every month")
    assert f"{member.project}: 3 hours left of your cap of 3 hours a month" in drop_down(client)
    refused = member.run(time=4)
    assert client.wait(refused) == "error"
    assert "raise your cap. This job needs 4 hours, and your cap of 3 hours a month" in client.message(
        refused
    )

    running = member.take_hours(2, gate("go"))
    waiting = member.run_and_wait(time=2)
    assert "1 hour left while your other jobs hold 2 hours" in wait_for(
        partial(client.message, waiting), "why"
    )
    colleague.finished("resources", time=3)
    assert client.state(waiting) == "waiting"

    cap(member, f"-u {member.email} --hours 4")
    assert (client.wait(waiting), client.state(running)) == ("ok", "running")
    gate("go").touch()
    assert [paid_outcomes(member, job_id) for job_id in (waiting, running)] == [[Outcome.COMPLETED]] * 2
    costs = [portal.attempts(job_id)[0].cost for job_id in (waiting, running)]
    assert (member.balance().cap.used, member.balance().cap.held) == (sum(costs), 0)


def test_a_job_that_outruns_its_users_cap_is_paused_while_a_colleagues_goes_on(portal, edit_config, gate):
    edit_config(holds=STRICT, dispatch=PAUSING)
    member = portal.member(hours=100)
    client, manager, colleague = member.client, member.colleague(manager=True), member.colleague()
    cap(member, f"-u {member.email} --credits 6")
    job_id, others = (each.run("long_capped", {"gate": str(gate("go"))}) for each in (member, colleague))
    assert client.wait(job_id) == "paused"
    assert client.message(job_id).startswith("Paused; resume it once your cap allows. Ask for a higher cap")
    for person, whose in ((member, "your"), (manager, "a member's")):
        subject = f"Jobs of project P were stopped at {whose} cap"
        wait_for(lambda person=person, subject=subject: subject in news(person, 1), "the notification")
    assert (colleague.client.wait(others, "running"), notifications(colleague.client)) == ("running", [])

    cap(member, f"-u {member.email} --remove")
    gate("go").touch()
    resume(member, job_id)
    assert (client.wait(job_id, "ok"), colleague.client.wait(others)) == ("ok", "ok")
    assert paid_outcomes(member, job_id) == [Outcome.OUT_OF_FUNDS, Outcome.COMPLETED]
