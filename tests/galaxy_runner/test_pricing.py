"""Everyone who asks what would become of a request hears what the life cycle then does with it."""

import json
import random
from collections import Counter
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from cluster_state.commands import NoAnswer
from galaxy_bursar.cli import app
from galaxy_runner.attempts.states import State
from galaxy_runner.config import LiveConfig
from galaxy_runner.policy import Request
from galaxy_runner.portal.calculator import quote
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.destinations import blank_request_of
from galaxy_runner.portal.user_view import UserView
from replica_exchange.errors import RunFailed
from replica_exchange.pilots import orders
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import HOUR, email_of, write_config
from tests.galaxy_runner.partitions import with_partitions

TWO_DAYS = "--ntasks=4 --time=48:00:00"
PARTITIONS = [
    {"name": "normal", "max_memory_per_node": "61G"},
    {"name": "hugemem", "max_memory_per_node": "900G", "max_jobs_per_user": 1, "overflow_to": "dear"},
    {"name": "dear", "max_memory_per_node": "300G", "max_jobs": 1},
]
# Words of each message that the seeded requests must bring about.
REASONS = (
    *(
        "takes at most",
        "when enough other jobs have ended",
        "ahead of this one",
        "as many jobs on the cluster",
    ),
    *("was cut from", "ask for more hours", "Ask for less memory"),
)
ACTIONS = {State.HELD: "submit", State.WAITING: "wait", State.ENDED: "refuse"}
CALCULATORS_NAMES = {"cores": "cpus", "memory": "memory", "time": "hours"}


@pytest.fixture(autouse=True)
def without_slurm(mocker):
    mocker.patch("galaxy_runner.snapshot_cache.read_cluster", side_effect=NoAnswer("no controller"))


def bursar(portal, *arguments):
    options = ("--offline", "--json", "--config", str(portal.config_path))
    return json.loads(CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False).stdout)


def explain(portal, user, project, spec, form):
    fields = [f"--param={name}={value}" for name, value in form.items()]
    return bursar(portal, "explain", "-u", email_of(user), "-p", project, f"--spec={spec}", *fields)


def calculate(portal, user, project, blank, form):
    entered = {CALCULATORS_NAMES[name]: value for name, value in form.items()}
    user_view = UserView(portal.site, Viewer(account(user, email_of(user))))
    return quote(user_view, {"project": project, **entered}, blank)


def quote_pilot(portal, user, request):
    """Its price and message, or only the text of its refusal."""
    order = orders.Order("one", "", request, workspace=None, unix_uid=0, settings=None)
    try:
        found = orders.quote(portal.site, order, portal.site.books.people.get(email_of(user)).id)
    except RunFailed as refusal:
        return None, str(refusal).removeprefix("Pilot one is refused. ")
    return found.price, found.message


def random_job(chance):
    spec = chance.choice(["", "--ntasks=2 --time=3:00:00", "-c 2 -t 30", "-t 1:00:00", TWO_DAYS])
    values = {
        "cores": ["", "1", "3"],
        "memory": ["", "", "2", "200", "400", "2000"],
        "time": ["", "0.5", "2", "9"],
    }
    form = {name: chance.choice(options) for name, options in values.items()}
    return chance.choice((1, 2)), chance.choice(("alpha", "beta")), spec, form


def test_explain_the_calculator_and_pilots_foretell_what_the_life_cycle_does(make_portal):
    portal = make_portal(hours=15, users=(1, 2), dispatch={"max_jobs_in_slurm": 6})
    with_partitions(portal, PARTITIONS, rates={"partitions": {"dear": 3}})
    portal.fund("beta", 2000, users=(1, 2))
    portal.watch()
    chance, seen = random.Random(1), Counter()
    for _ in range(120):
        user, project, spec, form = random_job(chance)
        job = portal.create(spec=spec, project=project, user=user, form=form)
        explained = explain(portal, user, project, spec, form)
        calculated = calculate(portal, user, project, Request(spec), form)
        pilots_price, pilots_message = quote_pilot(portal, user, job.job.request)
        attempt = portal.open(job).attempt

        assert explained["decision"] == calculated["decision"] == ACTIONS[attempt.state]
        assert calculated["message"] == pilots_message == attempt.message
        assert explained["message"] == attempt.message or not attempt.message
        assert (explained["cause"] or "") == attempt.refusal_cause
        if attempt.state is not State.ENDED:
            assert explained["price"] == calculated["price"]["credits"] == pilots_price == attempt.price
            assert (explained["partition"],) == attempt.partitions
        if attempt.state is State.HELD:
            assert (explained["price"], explained["seconds"]) == (
                portal.booking(job).held_credits,
                attempt.seconds,
            )
        seen.update(words for words in REASONS if words in attempt.message)
        seen["overflow"] += attempt.partitions == ("dear",)

        live = [each for each in portal.jobs if not each.attempt.outcome]
        if len(live) > 7:
            for each in chance.sample(live, chance.randint(1, 5)):
                each.is_wanted = False
            portal.watch()
    assert [words for words in (*REASONS, "overflow") if not seen[words]] == []


def test_what_if_finds_no_change_between_what_happened_and_the_same_settings(make_portal):
    portal = with_partitions(make_portal(hours=15, users=(1, 2)), PARTITIONS[:1])
    chance = random.Random(3)
    for _ in range(40):
        user, project, spec, form = random_job(chance)
        portal.open(portal.create(spec=spec, project=project, user=user, form=form)).is_wanted = False
        portal.watch()
    assert {"", "low_balance", "unknown_project", "memory"} <= {
        job.attempt.refusal_cause for job in portal.jobs
    }
    found = bursar(portal, "what-if", str(portal.config_path), "--recorded")
    assert (found["requests"], found["changed"]) == (40, 0)


def test_with_blank_fields_the_calculator_prices_the_destinations_own_specification(make_portal):
    portal = make_portal(hours=200)
    blank = dict.fromkeys(CALCULATORS_NAMES, "")
    calculated = calculate(portal, 1, "alpha", Request(TWO_DAYS), blank)
    assert (calculated["price"]["text"], calculated["caveat"]) == ("192 hours", None)
    assert calculated["job"] == "4 CPUs for 48 hours in partition normal"
    assert portal.booking(portal.open(portal.create(spec=TWO_DAYS))).held_credits == 192 * HOUR
    assert "only what you enter" in calculate(portal, 1, "alpha", None, blank)["caveat"]


def test_the_calculator_heeds_a_destination_that_is_free_or_final(make_portal):
    portal = make_portal(hours=200)
    final = calculate(portal, 1, "alpha", Request(TWO_DAYS, resources_final=True), {"cores": "1"})
    free = calculate(portal, 1, "alpha", Request(TWO_DAYS, free_because="destination"), {"cores": "8"})
    assert final["price"]["text"] == "192 hours"
    assert (free["decision"], free["price"]["credits"], free["message"]) == ("submit", 0, "This job is free.")


def test_a_free_default_destination_does_not_make_the_calculator_call_every_job_free(make_portal):
    free = SimpleNamespace(runner="slurm", params={"bursar_free": True})
    runners = [{"id": "slurm", "load": "galaxy_runner.runner:BursarJobRunner"}]
    galaxy = SimpleNamespace(
        job_config=SimpleNamespace(runner_plugins=runners, get_destination=lambda _: free),
        toolbox=SimpleNamespace(get_tool=lambda _: SimpleNamespace(get_job_destination=lambda: free)),
    )
    portal, form = make_portal(), {"cores": "8", "time": "2"}
    any_tool, its_tool = (
        calculate(portal, 1, "alpha", blank_request_of(galaxy, id_), form) for id_ in ("", "cat")
    )
    assert any_tool["price"]["text"] == "16 hours"
    assert "only what you enter" in any_tool["caveat"]
    assert its_tool["message"] == "This job is free."


def test_a_job_is_decided_from_one_reading_of_the_configuration_and_so_is_a_round(make_portal, mocker):
    portal = make_portal(hours=1, dispatch={"max_jobs_in_slurm": 5})
    readings = mocker.spy(LiveConfig, "current")
    held = portal.open(portal.create())
    assert (held.attempt.state, readings.call_count) == (State.HELD, 1)
    waiting = portal.open(portal.create())
    assert (waiting.attempt.state, readings.call_count) == (State.WAITING, 2)
    held.is_wanted = False
    portal.watch()
    assert (held.attempt.state, waiting.attempt.state, readings.call_count) == (State.RELEASED, State.HELD, 3)


def test_an_edit_while_a_job_is_decided_counts_from_the_next_job_on(make_portal, mocker):
    portal = make_portal()
    add = portal.site.store.add

    def add_and_edit(attempt):
        write_config(portal.config_path.parent, rates={"cpu": 3})
        return add(attempt)

    mocker.patch.object(portal.site.store, "add", add_and_edit)
    jobs = [portal.open(portal.create()) for _ in range(2)]
    assert [portal.booking(job).held_credits for job in jobs] == [HOUR, 3 * HOUR]
