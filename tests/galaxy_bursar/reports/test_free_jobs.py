"""The dispatcher, observe mode, `what-if` and `explain` agree on which jobs are free."""

import pytest

from galaxy_runner.attempts.attempt import Billing
from galaxy_runner.attempts.states import State
from tests.accounting.gold.commands import facts
from tests.galaxy_bursar.reports.history import HOUR
from tests.galaxy_bursar.reports.test_what_if import what_if
from tests.galaxy_runner.attempts.planting import overwrite

UPLOAD = {"housekeeping": True}
CHARGING = {"charge_housekeeping": True}


@pytest.mark.parametrize("user", ["member", "stranger", None])
def test_housekeeping_is_free_for_anyone_and_no_form_enlarges_it(history, user):
    attempt = history.run(1, "--ntasks=2", user=user, facts=UPLOAD, cores=16, time=100, project="beta")
    assert (attempt.billing, attempt.project, attempt.cost) == (Billing.FREE, "", 0)
    assert (attempt.resources.cpus, attempt.seconds) == (2, 10 * HOUR)


def test_a_site_can_charge_for_housekeeping_except_on_a_free_destination(make_history):
    history = make_history(dispatch=CHARGING)
    assert history.run(1, facts=UPLOAD).cost == HOUR
    assert history.run(1, facts=UPLOAD | {"free_because": "destination"}).cost == 0


@pytest.mark.parametrize("free", [UPLOAD, {"free_because": "destination"}])
def test_observing_records_no_refusal_and_no_cost_for_a_job_that_would_be_free(history, free):
    attempt = history.run(1, user="stranger", billing=Billing.OBSERVED, facts=free)
    assert (attempt.billing, attempt.state) == (Billing.OBSERVED, State.SETTLED)
    assert (attempt.refusal_cause, attempt.price, attempt.cost) == ("", 0, 0)
    assert what_if("--recorded")["changes"] == []


def test_what_if_prices_charging_for_housekeeping(history):
    history.run(2, facts=UPLOAD)
    history.run(3, facts=UPLOAD, billing=Billing.OBSERVED)
    history.run(4, facts=UPLOAD | {"free_because": "destination"})
    found = what_if(dispatch=CHARGING)
    assert (found["changed"], found["cost_before"], found["cost_after"]) == (2, 0, 5 * HOUR)


def test_what_if_knows_an_upload_of_the_first_release_by_its_tool(history):
    for tool in ("__DATA_FETCH__", "bwa"):
        overwrite(history.site, history.run(2, tool=tool), request={"native_spec": ""})
    found = what_if("--recorded")
    assert (found["changed"], found["cost_before"] - found["cost_after"]) == (1, 2 * HOUR)


@pytest.mark.parametrize("who", ["", "-u member@example.org"])
@pytest.mark.parametrize(("dispatch", "payer", "price"), [({}, None, 0), (CHARGING, "alpha", 900)])
def test_explain_prices_housekeeping_as_the_runner_does(make_history, who, dispatch, payer, price):
    make_history(dispatch=dispatch)
    job = facts(f"explain --offline --housekeeping {who}")
    assert (job["decision"], job["project"], job["price"]) == ("submit", payer, price)
