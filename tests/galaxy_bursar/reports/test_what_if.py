"""`bursar what-if`, on history that a real dispatcher made."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import yaml

from galaxy_bursar.reports.run_history import RunHistory
from galaxy_bursar.reports.verdicts import Judge
from galaxy_runner.attempts.attempt import Billing
from galaxy_runner.attempts.settlement import settle
from galaxy_runner.attempts.site import Site
from galaxy_runner.policy import ClusterView
from galaxy_runner.policy.request import Size
from tests.accounting.gold.commands import bursar, facts
from tests.galaxy_bursar.reports.history import HOUR
from tests.galaxy_runner.attempts.planting import overwrite, plant

NORMAL, HUGEMEM = ({"name": "normal", "max_memory_per_node": "61G"}, {"name": "hugemem"})


def propose(**sections):
    Path("new.yml").write_text(yaml.safe_dump(yaml.safe_load(Path("bursar.yml").read_text()) | sections))


def what_if(options="", **sections):
    propose(**sections)
    return facts(f"what-if new.yml --offline {options}")


def changes(found):
    return {(each["kind"], each["before"], each["after"]): each["requests"] for each in found["changes"]}


def test_the_same_settings_give_what_the_runner_decided_for_every_kind_of_request(history):
    history.run(2, "--ntasks=4")
    history.run(1, memory=100)
    history.run(1, billing=Billing.FREE)
    history.run(1, billing=Billing.OBSERVED)
    assert history.run(1, "--ntasks=4", project="beta").held_seconds == 2.5 * HOUR
    refused = [
        history.ask(memory=2000),
        history.ask(time="soon"),
        history.ask(project="beta", time=100),
        history.ask(user="stranger"),
        history.ask(project="nosuch"),
        history.ask(user=None),
    ]
    assert len({attempt.refusal_cause for attempt in refused} - {""}) == 6
    # Today's balances and members must not rewrite what a request met.
    bursar("deposit -p beta --hours 5000")
    bursar("project member add alpha stranger@example.org")
    bursar("project disable beta")
    found = what_if("--recorded")
    assert (found["requests"], found["changes"]) == (11, [])
    assert "none would fare otherwise" in bursar("what-if new.yml --offline")


def test_the_new_rates_price_the_hold_too_when_the_bank_has_other_prices(history):
    """As when the new file leaves out `gold`, and Gold still says who may spend."""
    attempt = history.run(1, time=2)
    propose(rates={"cpu": 3})
    past = RunHistory(history.site.books.database)
    verdict = Judge(Site(Path("new.yml")).config, history.site.bank, ClusterView(), past).verdict(attempt)
    assert (verdict.price, verdict.cost) == (3 * attempt.price, 3 * attempt.cost)


def test_other_limits_reroute_refuse_and_admit(make_history):
    history = make_history(holds={"whole": True})
    history.run(1, memory=8)
    history.run(2, memory=40, tool="toolshed.example.org/repos/iuc/spades/spades/3.15")
    history.run(3, "--ntasks=16", user="second")
    history.ask(memory=1000, tool="trinity")
    history.ask(memory=1000, tool="trinity", user="stranger")
    before = Path("bursar.sqlite-wal").read_bytes()
    found = what_if(
        partitions=[NORMAL | {"max_memory_per_node": "32G"}, HUGEMEM],
        limits={"max_cpus_per_job": 8},
        rates={"partitions": {"hugemem": 2}},
        database="elsewhere.sqlite",
    )
    assert changes(found) == {
        ("rerouted", "normal", "hugemem"): 1,
        ("repriced", "normal", "hugemem"): 1,
        ("refused", "normal", "cpus"): 1,
        ("accepted", "memory", "hugemem"): 1,
        ("still_refused", "memory", "not_a_member"): 1,
    }
    assert (found["changed"], found["cost_before"], found["cost_after"]) == (4, 51 * HOUR, 5 * HOUR)
    assert (found["held_before"], found["held_after"]) == (180 * HOUR, 50 * HOUR)
    assert {row["tool"]: row["changed"] for row in found["by_tool"]} == {"trinity": 2, "spades": 1, "bwa": 1}
    assert [row["user"] for row in found["by_user"] if row["refused"]] == ["second@example.org"]
    assert [(row["project"], row["changed"]) for row in found["by_project"]] == [("alpha", 4)]
    assert "Funds were not checked for 1 changed request" in found["notes"][0]

    printed = bursar("what-if new.yml --offline")
    assert "asks for 16 CPUs in all" in printed
    assert "normal: 2.00 hours used hugemem: 4.00 hours used" in " ".join(printed.split())
    rows = list(csv.DictReader(io.StringIO(bursar("what-if new.yml --offline --csv"))))
    assert [row["changes"] for row in rows] == ["rerouted repriced", "refused", "accepted", "still_refused"]
    assert (rows[0]["cost_before"], rows[0]["cost_after"]) == ("7200", "14400")
    assert facts("what-if new.yml --offline -p alpha -u stranger@example.org")["requests"] == 1
    assert facts("what-if new.yml --offline --end 2020-01-01")["requests"] == 0
    assert Path("bursar.sqlite-wal").read_bytes() == before
    assert not Path("elsewhere.sqlite").exists()


def test_attempts_that_share_their_time_are_listed_by_number(history):
    first = history.ask("--ntasks=4")
    for number in (10, 2, 9):
        plant(history.site, replace(first, number=number))
    propose(limits={"max_cpus_per_job": 2})
    rows = csv.DictReader(io.StringIO(bursar("what-if new.yml --offline --csv")))
    assert [row["key"] for row in rows] == [f"{first.job_key}-{number}" for number in (1, 2, 9, 10)]


def test_other_rates_are_judged_by_the_balance_that_each_request_met(history):
    history.ask(project="beta", time=20)
    history.run(6, project="beta", time=10)
    history.run(8, project="beta")
    assert changes(what_if(rates={"cpu": 0.5})) == {
        ("accepted", "low_balance", "normal"): 1,
        ("repriced", "normal", "normal"): 2,
    }
    assert changes(what_if(rates={"cpu": 2})) == {
        ("refused", "normal", "low_balance"): 2,
    }
    # The last job cannot hold what it is likely to cost, but has more than its tool's median.
    assert changes(what_if(rates={"cpu": 1.4})) == {("repriced", "normal", "normal"): 2}
    assert (
        "would have paid 3.50 hours more, and has only 1.00 left" in what_if(rates={"cpu": 1.25})["notes"][0]
    )


def test_other_defaults_move_jobs_and_stop_the_long_ones(history):
    history.run(1)
    history.run(5)
    history.run(1, user="second")
    found = what_if(defaults={"time": "2h", "project": "beta"})
    assert (found["reassigned"], found["timed_out"], found["refused"]) == (2, 1, 1)
    costs = {row["project"]: (row["cost_before"], row["cost_after"]) for row in found["by_project"]}
    assert costs == {"alpha": (7 * HOUR, 0), "beta": (0, 3 * HOUR)}


def test_a_job_stays_where_the_queue_sent_it_and_pays_for_what_slurm_gave(make_history):
    partitions = [NORMAL | {"max_jobs": 1, "overflow_to": "hugemem"}, HUGEMEM]
    history = make_history(partitions=partitions)
    history.ask()
    settle(history.store, history.site.bank, history.end(history.ask(), hours=1, cpus=2))
    found = what_if(rates={"partitions": {"hugemem": 3}})
    assert changes(found) == {("repriced", "hugemem", "hugemem"): 1}
    assert (found["cost_before"], found["cost_after"]) == (2 * HOUR, 6 * HOUR)
    assert changes(what_if(rates={"partitions": {"hugemem": 5000}})) == {("rerouted", "hugemem", "normal"): 1}
    found = what_if(partitions=[NORMAL, HUGEMEM])
    assert changes(found) == {("rerouted", "hugemem", "normal"): 1}
    assert "The queue is not replayed" in found["notes"][0]


def test_neither_later_runs_nor_grown_holds_are_a_change(history):
    first = history.run(1, project="beta")
    overwrite(history.site, first, price=2 * HOUR, held_seconds=2 * HOUR)
    for _ in range(3):
        history.run(9)
    # By now, this is what the first would be told.
    assert history.ask("--ntasks=2", project="beta").refusal_cause == "low_balance"
    history.run(1, "--ntasks=2", project="beta", tool="cat")
    history.run(9, tool="cat")
    history.run(9, tool="cat")
    history.stop(2)
    history.stop(None)
    for options in ("", "--recorded"):
        found = what_if(options)
        assert (found["requests"], found["changes"]) == (9, [])
        assert "otherwise than happened" not in str(found["notes"])


def test_other_holds_are_compared_by_their_kind_and_by_how_far_they_grow(history):
    history.run(1)
    history.run(0.5)
    history.run(1, time=2)
    history.run(1, billing=Billing.FREE)
    found = what_if(holds={"whole": True})
    assert changes(found) == {("held_otherwise", "likely cost", "whole limit"): 2}
    # 15 minutes grow by three fifths at a time, to 1.64 hours. The second job holds 1.25, and the third 2.
    assert (round(found["held_before"] / HOUR, 1), found["held_after"]) == (4.9, 22 * HOUR)
    assert "neither waits nor stopped jobs are compared" in found["notes"][0]
    assert "2 would hold otherwise" in bursar("what-if new.yml --offline")
    assert changes(what_if("--recorded", holds={"whole": True})) == changes(found)
    slices = ("held_otherwise", "a first slice of 15 minutes", "a first slice of 1 hour")
    assert changes(what_if(holds={"first_seconds": HOUR})) == {slices: 1}
    assert what_if(holds={"grace_percent": 0})["changes"] == []


def test_a_cap_is_replayed_as_it_stood(history):
    bursar("project cap beta --hours 5")
    assert history.ask(project="beta", time=6).refusal_cause == "over_cap"
    history.run(1, project="beta", time=4)
    bursar("project cap beta --remove")
    assert what_if("--recorded")["changes"] == []
    assert changes(what_if(rates={"cpu": 2})) == {("refused", "normal", "over_cap"): 1}


def test_the_share_of_an_open_project_is_replayed(history):
    bursar("project add commons --open")
    bursar("deposit -p commons --hours 100")
    assert history.ask(project="commons", time=60).refusal_cause == "over_share"
    history.run(1, project="commons", time=40)
    history.run(1, project="beta", time=10)
    assert what_if("--recorded")["changes"] == []
    assert changes(what_if(holds={"open_share_percent": 100})) == {("accepted", "over_share", "normal"): 1}
    assert changes(what_if(holds={"open_share_percent": 25})) == {("refused", "normal", "over_share"): 1}


def test_a_pilot_of_the_first_release_is_held_whole(history):
    pilot = history.run(1, tool="remd-pilot", facts={"whole_hold": True})
    overwrite(history.site, pilot, request={"native_spec": ""})
    assert what_if("--recorded")["changes"] == []


def test_observing_records_the_likely_hold(history):
    history.run(2, billing=Billing.OBSERVED)
    observed = history.ask(billing=Billing.OBSERVED)
    assert (observed.price, observed.most_price) == (2.5 * HOUR, 10 * HOUR)
    assert what_if("--recorded")["changes"] == []


def test_earlier_edits_are_not_laid_to_the_new_file(history):
    attempt = history.run(1, memory=40)
    plant(history.site, replace(attempt, job_key="found-in-slurm", request={}))
    propose(limits={"max_memory_per_job": "32G"})
    Path("new.yml").replace("bursar.yml")
    found = what_if()
    assert found["changed"] == 0
    assert "routes 1 request otherwise" in found["notes"][0]
    assert "Left out: 1 job" in found["notes"][1]
    assert changes(what_if("--recorded")) == {("refused", "normal", "memory"): 1}


def test_a_bad_proposal_is_named(history):
    assert "There is no file new.yml" in bursar("what-if new.yml", status=2)
    propose(limit={})
    assert "new.yml: limit: unknown key; did you mean limits?" in bursar("what-if new.yml", status=2)


def test_a_rate_for_a_destination_reprices_its_jobs_of_any_runner(history):
    wrapped = {"runner": "pulsar", "size": Size(cpus=2)}
    for destination, facts_of_job in (("cloud", wrapped), ("other", wrapped), ("cloud", {})):
        overwrite(history.site, history.run(1, facts=facts_of_job), destination=destination)
    assert what_if("--recorded")["changes"] == []
    found = what_if(rates={"destinations": {"cloud": 3}})
    assert changes(found) == {("repriced", "cloud", "cloud"): 1, ("repriced", "normal", "normal"): 1}
    assert (found["cost_before"], found["cost_after"]) == (5 * HOUR, 11 * HOUR)


def test_a_first_time_limit_for_wrapped_jobs_stops_only_those_that_pay(history):
    wrapped = {"runner": "local", "size": Size()}
    history.run(3, facts=wrapped)
    history.run(3, facts=wrapped | {"free_because": "destination"})
    found = what_if(limits={"max_time": "2h"})
    assert changes(found)["timed_out", "no time limit", "2 hours"] == found["changed"] == 1
    assert not any("cluster" in note for note in found["notes"])
    (row,) = csv.DictReader(io.StringIO(bursar("what-if new.yml --csv")))
    assert (row["seconds_before"], row["seconds_after"]) == ("", "7200")
