"""The filters of `jobs`, and `refund` of such a selection, with either bank."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from accounting.administration.bookings import Bookings
from accounting.bank import BankError, Unreachable
from galaxy_runner.attempts.attempt import Billing, Outcome
from galaxy_runner.attempts.growth import STOPPED
from galaxy_runner.attempts.states import State
from tests.accounting.gold.commands import bursar, facts
from tests.accounting.harness import ADMIN
from tests.galaxy_bursar.reports.history import HOUR
from tests.galaxy_bursar.reports.test_costs import history  # noqa: F401
from tests.galaxy_runner.attempts.planting import overwrite

MIDNIGHT = 1_740_873_600  # 2025-03-02
NIGHT = "--since 2025-03-01T22:00 --until 2025-03-02T06:00"
BAD_NIGHT = f"refund --node n07 {NIGHT}"
BWA = "toolshed.example/repos/iuc/bwa/bwa_mem"


@pytest.fixture
def keys(history):  # noqa: F811
    """By name. Each job was sent two days before the night, and runs for as many hours as it costs."""

    def ran(hours, ended_hour, nodes, paid_nodes=None, **job):
        times = {"created_at": MIDNIGHT - 48 * HOUR + len(made), "ended_at": MIDNIGHT + ended_hour * HOUR}
        where = {"nodes": nodes, "paid_nodes": paid_nodes or nodes}
        made.append(overwrite(history.site, history.run(hours, **job), **times, **where))
        return made[-1].key

    made = []
    return {
        "evening": ran(1, -3, "n07"),
        "failed": ran(2, 1, "n07", outcome=Outcome.FAILED, tool=f"{BWA}/1.0"),
        "wide": ran(3, 8, "n[05-08],gpu1", outcome=Outcome.TIMEOUT, tool=f"{BWA}/2.0"),
        "morning": ran(1, 8, "n07"),
        "neighbour": ran(1, 1, "n070", outcome=Outcome.FAILED, tool="Bwa_mem"),
        "other_wide": ran(1, 1, "n[7-9]"),
        "free": ran(1, 1, "n07", billing=Billing.FREE),
        "moved": ran(1, 2, "n07,n09", "n09"),
        "unknown": ran(1, 1, ""),
    }


def names(keys, rows):
    return {name for name, key in keys.items() if key in {row["key"] for row in rows}}


def test_jobs_are_chosen_by_node_time_outcome_and_tool(keys):
    for options, expected in {
        "--node n07": "evening failed wide morning free moved",
        "--node n[08-09] --node n070": "wide neighbour moved",
        "--node 'gpu1 n8'": "wide other_wide",
        "--node n[1-40000]": "other_wide",
        '--node "o\'clock,%:x"': "",
        f"--node n07 {NIGHT}": "failed wide free moved",
        "--node n07 --since '2025-03-02 09:00+02:00'": "wide morning",
        "--node n07 --since 2025-03-02T08:00:01Z": "",
        "--node n07 --until 2025-03-01": "evening failed",
        "--outcome failed": "failed neighbour",
        "--outcome TIMEOUT,out-of-memory --outcome lost": "wide",
        "--tool bwa_mem": "failed wide",
        f"--tool {BWA}": "failed wide",
        f"--tool {BWA}/1.0 --tool Bwa_mem": "failed neighbour",
        "--tool bwa_mem/2.0": "wide",
        "--tool mem": "",
        "--tool bwa_mem --outcome failed -p alpha": "failed",
    }.items():
        assert names(keys, facts(f"jobs {options}")["jobs"]) == set(expected.split()), options
    assert [facts(f"jobs --node n07 -n {most}")["more"] for most in (5, 6)] == [True, False]
    [row] = csv.DictReader(io.StringIO(bursar("jobs --outcome timeout --csv")))
    assert (row["nodes"], row["ended"]) == ("n[05-08],gpu1", "2025-03-02T08:00:00Z")


def cost_in_hours(keys):
    return {name: facts(f"jobs {key}")["cost"] / HOUR for name, key in keys.items()}


def test_a_bad_night_is_refunded_once_and_the_rest_is_accounted_for(history, keys):  # noqa: F811
    bursar(f"refund {keys['wide']} --hours 1")
    overwrite(history.site, history.ask(), state=State.SUBMITTED, created_at=MIDNIGHT)
    before = cost_in_hours(keys)
    trial = facts(f"{BAD_NIGHT} --dry-run")
    assert (trial["changed"], trial["would_change"], cost_in_hours(keys)) == (False, True, before)
    assert "Would refund 4.00 hours (14,400 credits) for 2 jobs." in bursar(f"{BAD_NIGHT} --dry-run")

    done = facts(f"{BAD_NIGHT} --reason 'bad memory'")
    assert (done["changed"], done["refunded"], done["jobs"]) == (True, 4 * HOUR, trial["jobs"])
    assert {each["key"]: each["why"] for each in done["skipped"]} == {
        keys["free"]: "cost_nothing",
        keys["moved"]: "paid_for_other_nodes",
    }
    assert (done["not_ended"], done["without_nodes"]) == (1, 1)
    assert cost_in_hours(keys) == before | {"failed": 0, "wide": 0}

    assert facts(BAD_NIGHT)["changed"] is False
    again = bursar(BAD_NIGHT)
    assert "nothing changed" in again
    assert "Skipped 2 jobs refunded before." in again
    assert "Left out 1 job still queued or running" in again
    assert "Skipped 1 job not charged yet" in bursar(f"refund {NIGHT} --dry-run")
    assert cost_in_hours(keys) == before | {"failed": 0, "wide": 0}


@pytest.mark.parametrize(("fault", "status"), [(KeyboardInterrupt(), 1), (Unreachable("It is down."), 3)])
@pytest.mark.parametrize("has_landed", [False, True])
def test_an_interrupted_refund_is_finished_by_repeating_it(keys, mocker, fault, status, has_landed):
    before, waive, calls = cost_in_hours(keys), Bookings.waive, []

    def fail_the_second(*arguments):
        calls.append(arguments)
        returned = waive(*arguments) if len(calls) == 1 or has_landed else None
        if len(calls) == 2:
            raise fault
        return returned

    patch = mocker.patch.object(Bookings, "waive", fail_the_second)
    assert "for 1 job so far. Run the same command again" in bursar(BAD_NIGHT, status)
    mocker.stop(patch)
    assert facts(BAD_NIGHT)["refunded"] == (0 if has_landed else 2 * HOUR)
    assert cost_in_hours(keys) == before | {"failed": 0, "wide": 0}


def test_rival_refunds_return_a_charge_once(history):  # noqa: F811
    key, bookings = history.run(5).key, history.site.books.admin.bookings
    with ThreadPoolExecutor(8) as pool:
        returned = list(pool.map(lambda _: bookings.waive(key, ADMIN), range(8)))
    assert sorted(returned) == [0] * 7 + [5 * HOUR]
    assert history.site.bank.booking(key).refunded_credits == 5 * HOUR


def test_one_refusal_stops_no_other_refund(history, keys, mocker):  # noqa: F811
    bank = type(history.site.bank)
    refund = bank.refund

    def refuse_one(self, key, *arguments):
        if key == keys["wide"]:
            raise BankError("Not this one.")
        return refund(self, key, *arguments)

    mocker.patch.object(bank, "refund", refuse_one)
    done = facts(BAD_NIGHT, status=1)
    assert (names(keys, done["jobs"]), done["changed"]) == ({"failed"}, True)
    assert {"key": keys["wide"], "why": "refused", "message": "Not this one."} in done["skipped"]


def test_nothing_is_refunded_by_accident(keys):
    before = cost_in_hours(keys)
    for options, words in {
        "": "either a job's key, or filters",
        "--yes": "either a job's key, or filters",
        f"{keys['failed']} --node n07": "either a job's key, or filters",
        "-p alpha": "far more than you mean",
        "--node n07 --until 2025-03-03": "far more than you mean",
        "--since 2025-03-01 -p alpha": "far more than you mean",
        "--start 1970-01-01": "far more than you mean",
        f"{NIGHT} --hours 1": "refunded in full",
        f"{NIGHT} --key once": "safe to repeat",
        f"{NIGHT} --node ''": "--node must name hosts",
        f"{NIGHT} --node ,": "--node must name hosts",
        f"{NIGHT} --node 'n[07'": "--node must name hosts",
        f"{NIGHT} --tool ''": "--tool must be a name",
        f"{NIGHT} -p ''": "--project must be a name",
        f"{NIGHT} -u ''": "not an e-mail address",
        f"{NIGHT} --outcome ''": "--outcome is one of",
        f"{NIGHT} --outcome fail": "--outcome is one of",
        "--node n07 --since ''": "--since must be a time",
        "--node n07 --start ''": "--start must be a date",
        "--node n07 --since 2025-03-01T25:00": "--since must be a time",
        "--since 2025-03-02T06:00 --until 2025-03-02T05:00": "is not after",
    }.items():
        assert words in bursar(f"refund {options}", status=2), options
    assert "No jobs match; nothing changed." in bursar(f"refund {NIGHT} --node n99")
    assert cost_in_hours(keys) == before
    assert facts("refund --outcome timeout --yes")["refunded"] == 3 * HOUR


def test_a_dry_run_for_one_key_answers_as_the_real_one_would(history):  # noqa: F811
    key, held = history.run(5).key, history.ask().key
    for options, status in (
        (f"{key} --hours 6", 1),
        (f"{key} --hours 2 --key part", 0),
        (f"{key} --hours 2 --key part", 0),
        (f"{key} --hours 1 --key part", 1),
        (key, 0),
        (key, 0),
        (held, 1),
    ):
        trial, real = facts(f"refund {options} --dry-run", status), facts(f"refund {options}", status)
        if status:
            assert trial == real
        else:
            assert (trial["changed"], trial["would_change"]) == (False, real["changed"])


@pytest.mark.parametrize(("policy", "advice"), [("pause", "when resumed"), ("fail", "run this job again")])
def test_a_stopped_job_has_the_advice_that_the_page_gives(make_history, policy, advice):
    made = make_history(dispatch={"when_short_of_funds": policy})
    stopped = overwrite(made.site, made.stop(1), message=STOPPED.format(project="alpha"))
    assert advice in facts("jobs")["jobs"][0]["message"]
    assert advice in bursar(f"jobs {stopped.key}")
