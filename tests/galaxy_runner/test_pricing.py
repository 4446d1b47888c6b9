"""Everyone who asks what would become of a request hears what the life cycle then does with it."""

import json
import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from accounting.bank import Resources, Run
from accounting.ledger import AccountRef
from accounting.ledger.bookings import checked_price
from cluster_state.commands import NoAnswer
from galaxy_bursar.cli import app
from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.states import State
from galaxy_runner.config import LiveConfig
from galaxy_runner.policy import Request
from galaxy_runner.policy.request import Size
from galaxy_runner.policy.view import ClusterView
from galaxy_runner.portal.calculator import BlankJob, quote
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.destinations import blank_job_of
from galaxy_runner.portal.user_view import UserView
from galaxy_runner.pricing import Funds, assess
from replica_exchange.errors import RunFailed
from replica_exchange.pilots import orders
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, email_of, write_config
from tests.galaxy_runner.attempts.planting import ended_as, overwrite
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
    *("ask for more hours", "Ask for less memory", "enough of your other jobs", "hours of your own"),
)
BASES = ("whole_limit", "entered_time", "hours_left", "past_runs", "first_slice")
SHED_TOOL = "shed.example.org/repos/iuc/spades/spades"
ACTIONS = {State.HELD: "submit", State.WAITING: "wait", State.ENDED: "refuse"}
CALCULATORS_NAMES = {"cores": "cpus", "memory": "memory", "time": "hours"}


@pytest.fixture(autouse=True)
def without_slurm(mocker):
    mocker.patch("galaxy_runner.snapshot_cache.read_cluster", side_effect=NoAnswer("no controller"))


def bursar(portal, *arguments):
    options = ("--offline", "--json", "--config", str(portal.config_path))
    return json.loads(CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False).stdout)


def explain(portal, user, job):
    request = job.job.request
    options = [f"--param={name}={value}" for name, value in request.form.items()]
    options += ["--resources-final"] * request.resources_final + ["--whole-holds"] * bool(request.whole_hold)
    options += ["-u", email_of(user)] if user else []
    return bursar(portal, "explain", f"--spec={request.native_spec}", f"--tool={job.job.tool}", *options)


def calculate(portal, user, project, blank, form):
    entered = {CALCULATORS_NAMES[name]: value for name, value in form.items()}
    user_view = UserView(portal.site, Viewer(account(user, email_of(user))))
    blank = BlankJob(blank, has_destination=True) if isinstance(blank, Request) else blank
    return quote(user_view, {"project": project, **entered}, blank)


def quote_pilot(portal, user, request):
    """Its price and message, or only the text of its refusal."""
    order = orders.Order("one", "", request, workspace=None, unix_uid=0, settings=None)
    try:
        found = orders.quote(portal.site, order, portal.site.books.people.get(email_of(user)).id)
    except RunFailed as refusal:
        return None, str(refusal).removeprefix("Pilot one is refused. ")
    return found.price, found.message


def random_job(portal, chance):
    """Its user, project, blank request and form, and the job itself."""
    spec = chance.choice(["", "--ntasks=2 --time=3:00:00", "-c 2 -t 30", "-t 1:00:00", TWO_DAYS])
    values = {
        "cores": ["", "1", "3"],
        "memory": ["", "", "", "2", "200", "400", "2000"],
        "time": ["", "", "0.5", "2", "9"],
    }
    form = {name: chance.choice(options) for name, options in values.items()}
    user, project = chance.choice((1, 2)), chance.choice(("alpha", "alpha", "beta", "commons", "commons"))
    blank = Request(
        spec,
        tool=chance.choice(("new", "quick", f"{SHED_TOOL}/2")),
        resources_final=chance.random() < 0.2,
        whole_hold=chance.choice((None, None, None, True)),
    )
    job = portal.create(spec=spec, project=project, user=user, form=form, tool=blank.tool)
    job.job = replace(job.job, request=replace(blank, form=job.job.request.form))
    return user, project, blank, form, job


def with_past_runs(portal):
    """Of a quick tool, and of an earlier version of a slow one. Also opens a project to all."""
    portal.fund("past", 1000)
    for tool, hours in [("quick", 0.1), *((f"{SHED_TOOL}/1", hours) for hours in (1, 2, 5))]:
        job = portal.open(portal.create(project="past", tool=tool))
        runs = (Run(Resources(1), round(hours * HOUR)),)
        job.attempt = overwrite(
            portal.site, job.attempt, **ended_as(Outcome.COMPLETED, UsageSource.ACCOUNTING, runs)
        )
        portal.watch()
    portal.site.books.admin.projects.add("commons", TESTER, open_to_all=True)
    portal.site.books.admin.treasury.deposit(AccountRef("commons"), 24 * HOUR, TESTER)
    portal.jobs.clear()
    portal.restart()
    portal.watch()
    return portal


def test_explain_the_calculator_and_pilots_foretell_what_the_life_cycle_does(make_portal):
    portal = make_portal(hours=15, users=(1, 2), dispatch={"max_jobs_in_slurm": 9})
    with_past_runs(with_partitions(portal, PARTITIONS, rates={"partitions": {"dear": 3}}))
    portal.fund("beta", 2000, users=(1, 2))
    chance, seen = random.Random(1), Counter()
    for _ in range(200):
        user, project, blank, form, job = random_job(portal, chance)
        explained = explain(portal, user, job)
        calculated = calculate(portal, user, project, blank, form)
        pilots_price, pilots_message = quote_pilot(portal, user, job.job.request)
        attempt = portal.open(job).attempt

        assert explained["decision"] == calculated["decision"] == ACTIONS[attempt.state]
        assert pilots_message == attempt.message
        # The calculator's user has run nothing.
        assert calculated["message"] == attempt.message.replace(" and run it again", "")
        assert explained["message"] == attempt.message or not attempt.message
        assert (explained["cause"] or "") == attempt.refusal_cause
        assert explained["hold"] == calculated["hold"]
        if attempt.state is not State.ENDED:
            assert explained["price"] == calculated["price"]["credits"] == pilots_price == attempt.price
            assert explained["most_price"] == calculated["most"]["credits"] == attempt.most_price
            assert (explained["partition"],) == attempt.partitions
            assert explained["hold"]["may_be_stopped"] == attempt.is_stoppable
            seen[explained["hold"]["basis"]] += 1
        if attempt.state is State.HELD:
            booking = portal.booking(job)
            assert (explained["price"], explained["held_seconds"], explained["seconds"]) == (
                booking.held_credits,
                booking.held_seconds,
                attempt.seconds,
            )
        seen.update(words for words in REASONS if words in attempt.message)
        seen["overflow"] += attempt.partitions == ("dear",)

        live = [each for each in portal.jobs if not each.attempt.outcome]
        if len(live) > 12:
            for each in chance.sample(live, chance.randint(1, 7)):
                each.is_wanted = False
            portal.watch()
    assert [words for words in (*REASONS, *BASES, "overflow") if not seen[words]] == []


def test_all_foretell_which_jobs_may_pass_one_that_has_claimed_its_turn(make_portal):
    portal = make_portal(hours=10)

    def foretold_and_opened(hours):
        job = portal.create(spec="", form={"time": hours})
        calculated = calculate(portal, 1, "alpha", Request(""), {"time": hours})
        told = {explain(portal, 1, job)["decision"], calculated["decision"]}
        attempt = portal.open(job).attempt
        assert (told, calculated["message"]) == ({ACTIONS[attempt.state]}, attempt.message)
        return job

    first, large, passing = map(foretold_and_opened, ("4", "8", "3"))
    first.is_wanted = False
    portal.watch()
    assert (passing.attempt.state, bool(large.attempt.claimed_at)) == (State.HELD, True)
    # Of the seven free hours, later jobs may have half if they end before the one that passed, and else two.
    assert [foretold_and_opened(hours).attempt.state for hours in ("2", "1")] == [State.HELD] * 2
    assert "ahead of this one" in foretold_and_opened("1").attempt.message


def test_explain_goes_by_past_runs_without_a_user_and_for_one_who_is_turned_away(make_portal):
    portal = with_past_runs(make_portal())
    job = portal.create(spec=TWO_DAYS, tool=f"{SHED_TOOL}/2")
    for user, cause in [(None, None), (1, None), (7, "not_a_member")]:
        found = explain(portal, user, job)
        assert (found["cause"], found["price"], found["most_price"]) == (cause, 25 * HOUR, 192 * HOUR)
        assert "3 past runs" in found["hold"]["why"]


def test_what_if_finds_no_change_between_what_happened_and_the_same_settings(make_portal):
    portal = with_past_runs(with_partitions(make_portal(hours=15, users=(1, 2)), PARTITIONS[:1]))
    chance = random.Random(3)
    for _ in range(80):
        portal.open(random_job(portal, chance)[-1]).is_wanted = False
        portal.watch()
    assert {"", "low_balance", "over_share", "unknown_project", "memory"} <= {
        job.attempt.refusal_cause for job in portal.jobs
    }
    found = bursar(portal, "what-if", str(portal.config_path), "--recorded")
    assert (found["requests"], found["changed"]) == (84, 0)


def test_with_blank_fields_the_calculator_prices_the_destinations_own_specification(make_portal):
    portal = make_portal(hours=200)
    blank = dict.fromkeys(CALCULATORS_NAMES, "")
    calculated = calculate(portal, 1, "alpha", Request(TWO_DAYS), blank)
    assert (calculated["price"]["text"], calculated["most"]["text"]) == ("1 hour", "192 hours")
    assert (calculated["job"], calculated["caveat"]) == ("4 CPUs for 48 hours in partition normal", None)
    assert portal.booking(portal.open(portal.create(spec=TWO_DAYS))).held_credits == HOUR
    assert "only what you enter" in calculate(portal, 1, "alpha", None, blank)["caveat"]


def test_the_calculator_heeds_a_destination_that_is_free_or_final(make_portal):
    portal = make_portal(hours=200)
    final = calculate(portal, 1, "alpha", Request(TWO_DAYS, resources_final=True), {"cores": "1"})
    free = calculate(portal, 1, "alpha", Request(TWO_DAYS, free_because="destination"), {"cores": "8"})
    assert final["most"]["text"] == "192 hours"
    assert (free["decision"], free["price"]["credits"], free["message"]) == ("submit", 0, "This job is free.")
    assert free["hold"] is None


def galaxy_with(params, runner="slurm", fields=("cores", "time"), wraps=None):
    """As much of Galaxy as the calculator reads. Every tool has this destination and these fields."""
    destination = SimpleNamespace(id="main", runner=runner, params=params, env=[])
    case = SimpleNamespace(inputs={name: SimpleNamespace(name=name) for name in fields})
    inputs = {"__job_resource": SimpleNamespace(cases=[case])}
    runners = [{"id": "slurm", "load": "galaxy_runner.runner:BursarJobRunner"}]
    if wraps:
        runners = [
            {"id": "billing", "load": "galaxy_runner.runner:BillingJobRunner", "kwds": {"wraps": wraps}}
        ]
    return SimpleNamespace(
        config=SimpleNamespace(drmaa_external_runjob_script=None),
        job_config=SimpleNamespace(runner_plugins=runners, get_destination=lambda _: destination),
        toolbox=SimpleNamespace(
            get_tool=lambda id_: SimpleNamespace(
                id=id_, tool_type="default", inputs=inputs, get_job_destination=lambda: destination
            )
        ),
    )


def test_a_free_default_destination_does_not_make_the_calculator_call_every_job_free(make_portal):
    galaxy, portal, form = galaxy_with({"bursar_free": True}), make_portal(), {"cores": "8", "time": "2"}
    any_tool, its_tool = (
        calculate(portal, 1, "alpha", blank_job_of(galaxy, id_), form) for id_ in ("", "cat")
    )
    assert any_tool["price"]["text"] == "16 hours"
    assert "only what you enter" in any_tool["caveat"]
    assert its_tool["message"] == "This job is free."


@pytest.mark.parametrize("runner", ["slurm", "dynamic"])
def test_the_calculator_goes_by_its_tools_past_runs_and_fields(make_portal, runner):
    blank = blank_job_of(galaxy_with({}, runner, fields=["ntasks-per-node"]), "quick")
    found = calculate(with_past_runs(make_portal()), 1, "alpha", blank, {"cores": "2", "time": "9"})
    assert (found["price"]["credits"], found["hold"]["basis"]) == (2 * 450, "past_runs")
    assert found["caveat"].endswith("no such field: Time (hours).")
    assert "no time to choose" in found["hold"]["advice"]


def test_behind_a_rule_the_calculator_goes_by_the_users_last_job_of_the_tool(make_portal):
    portal, blank = make_portal(hours=1000), blank_job_of(galaxy_with({}, "dynamic"), "cat")

    def opened(cpus, tool="cat", user=1, form=None, **fields):
        job = portal.create(
            spec=f"--ntasks={cpus} --time=148:00:00", tool=tool, user=user, form=form, **fields
        )
        job.job = replace(job.job, request=replace(job.job.request, resources_final=True))
        return portal.open(job).attempt

    opened(1)
    opened(8, form={"time": "5"})
    opened(2, tool="other")
    opened(3, user=2)
    opened(16, generation=1)
    overwrite(portal.site, opened(32), request={})  # As `reconcile` enters one that only Slurm had.
    form = {"cores": "4", "time": "2"}
    found, attempt = calculate(portal, 1, "alpha", blank, form), opened(8, form=form)
    assert found["price"]["credits"] == attempt.price == 16 * HOUR
    assert found["most"]["credits"] == attempt.most_price == 8 * 148 * HOUR
    assert (found["hold"]["may_be_stopped"], attempt.is_stoppable) == (True, True)
    assert "your last job of this tool" in found["caveat"]
    assert found["caveat"].endswith("as the portal sizes this tool's jobs: CPUs.")


@pytest.mark.parametrize("form", [{}, {"time": "2"}])
@pytest.mark.parametrize("whole", [False, True])
def test_the_calculator_promises_only_the_entered_time_where_it_cannot_know_the_limit(
    make_portal, form, whole
):
    portal = make_portal(hours=200, holds={"whole": whole})
    found = calculate(portal, 1, "alpha", blank_job_of(galaxy_with({}, "dynamic"), "cat"), form)
    assert found["hold"]["may_be_stopped"] is not whole
    assert ("never within a time that you enter" in found["hold"]["advice"]) is not whole
    assert "a longer limit, and it can then cost more" in found["caveat"]


@pytest.mark.parametrize(
    ("everywhere", "params", "decision"),
    [
        (True, {}, "submit"),
        (False, {"bursar_observe": "true"}, "submit"),
        (True, {"bursar_observe": False}, "refuse"),
    ],
)
def test_the_calculator_refuses_no_job_that_is_only_observed(make_portal, everywhere, params, decision):
    portal = make_portal(hours=1, dispatch={"observe": everywhere})
    found = calculate(portal, 1, "alpha", blank_job_of(galaxy_with(params), "cat"), {"time": "2"})
    assert (found["decision"], "pays nothing" in found["message"]) == (decision, decision == "submit")


def test_a_job_is_decided_from_one_reading_of_the_configuration_and_so_is_a_round(make_portal, mocker):
    portal = make_portal(hours=1, dispatch={"max_jobs_in_slurm": 5})
    readings = mocker.spy(LiveConfig, "current")
    held = portal.open(portal.create(form={"time": 1}))
    assert (held.attempt.state, readings.call_count) == (State.HELD, 1)
    waiting = portal.open(portal.create(form={"time": 1}))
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
    jobs = [portal.open(portal.create(form={"time": 1})) for _ in range(2)]
    assert [portal.booking(job).held_credits for job in jobs] == [HOUR, 3 * HOUR]


def test_a_job_with_no_time_limit_may_be_too_dear_to_book_for_ten_years(tmp_path):
    path = tmp_path / "bursar.yml"
    path.write_text("{defaults: {time: 1h}, rates: {cpu: 100000}}")
    config = LiveConfig(path).current()
    request = Request("", form={"project": "lab"}, runner="local", size=Size(cpus=64))
    funds = Funds(lambda run, _: checked_price(config.rates, [run]), lambda _: None)
    answer = assess(request, config, ClusterView(), funds=funds)
    assert (answer.action, answer.most_price) == ("submit", 6_400_000 * answer.decision.seconds)
