"""`bursar report`."""

import base64
import re
from pathlib import Path
from xml.etree import ElementTree

from galaxy_runner.attempts.attempt import Billing, Outcome
from tests.accounting.gold.commands import bursar, facts
from tests.galaxy_bursar.reports.history import HOUR


def hours_by(label, found):
    return {row[label]: row["used"] / HOUR for row in found[f"by_{label}"]}


def test_the_figures_are_those_of_the_books(make_history, empty_url):
    history = make_history(database=empty_url)
    # The first charge is split between two allocations.
    bursar("deposit -p alpha --hours 1 --end 2999-01-01")
    refunded = history.run(2, "--ntasks=4", time=10)
    history.run(10, memory=100, time=10, tool="spades", user="second", outcome=Outcome.TIMEOUT)
    history.run(3, project="beta", time=4)
    history.run(5, billing=Billing.OBSERVED)
    history.run(7, billing=Billing.FREE)
    history.end(history.ask(), hours=1)
    history.ask(memory=2000, tool="trinity", project="beta")
    history.ask(memory=2000, billing=Billing.OBSERVED)
    history.ask(user="stranger")
    bursar(f"refund {refunded.key} --hours 2")
    bursar("reserve workshop -p alpha -u member@example.org --cpus 1 --seconds 3600")
    bursar("charge workshop --seconds 3600")

    found = facts("report")
    assert found["used"] == facts("usage")["used"] == 20 * HOUR
    assert [found[name] for name in ("jobs", "free_jobs", "unsettled_jobs", "refused")] == [5, 1, 1, 2]
    assert found["observed"] == 5 * HOUR
    assert hours_by("project", found) == {"alpha": 17, "beta": 3}
    assert hours_by("user", found) == {"member@example.org": 10, "second@example.org": 10}
    assert hours_by("tool", found) == {"bwa": 9, "spades": 10, "(no tool)": 1}
    assert hours_by("partition", found) == {"normal": 9, "hugemem": 10, "(not recorded)": 1}
    refusals = [(row["cause"], row["refused"], row["observed"]) for row in found["refusals"]]
    assert refusals == [("memory", 1, 1), ("not_a_member", 1, 0)]
    holds = [(row["tool"], row["held"] / HOUR, row["used"] / HOUR, row["timeouts"]) for row in found["holds"]]
    assert holds == [("bwa", 44, 9, 0), ("spades", 10, 10, 1)]
    assert found["holds"][0]["longest_seconds"] == 3 * HOUR

    beta = facts("report -p beta")
    assert (hours_by("user", beta), beta["refused"], beta["held"]) == ({"member@example.org": 3}, 1, 4 * HOUR)
    assert not Path("bursar-report.html").exists()


def test_stopped_jobs_and_the_hours_lost_in_them(history):
    history.stop(2)
    history.stop(None)
    history.stop(3, project="beta")
    bursar(f"refund {history.stop(4).key} --hours 1")
    history.run(7, time=8)
    found = facts("report")
    assert (found["stopped"], found["lost"]) == (3, 8 * HOUR)
    assert [tuple(row.values()) for row in found["stops"]] == [("alpha", 2, 5 * HOUR), ("beta", 1, 3 * HOUR)]
    assert [(row["jobs"], row["whole"]) for row in found["holds"]] == [(4, 1)]
    assert "3 stopped for lack of hours" in bursar("report")
    assert "They paid 8.00 hours for runs" in Path("bursar-report.html").read_text(encoding="utf-8")


def test_the_page_needs_nothing_else_and_names_stay_text(history):
    name = "<script>$\\x$ 植物 & é"
    history.run(2, tool=name)
    history.ask(memory=2000)
    assert "2.00 hours used, 1 job refused" in bursar("report")
    page = Path("bursar-report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;$\\x$ 植物 &amp; é" in page
    assert "Too much memory" in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 7
    charts = [base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")) for source in sources]
    assert sum(name in ElementTree.fromstring(chart).itertext() for chart in charts) == 2


def test_a_period_includes_its_last_day_and_no_more(history, mocker):
    for at in (1_600_041_599, 1_600_041_600):  # Either side of the midnight after 2020-09-13.
        mocker.patch.object(history.site.bank, "_clock", return_value=at)
        history.run(1)
    assert [row["day"] for row in facts("report --end 2020-09-13")["by_day"]] == ["2020-09-13"]
    assert [row["day"] for row in facts("report --start 2020-09-14")["by_day"]] == ["2020-09-14"]
    bursar("report --start 2019-01-01 --end 2019-12-31 -o empty.html")
    assert "Nothing was charged" in Path("empty.html").read_text(encoding="utf-8")


def test_bad_options_are_named_and_overwrite_nothing(history):
    for options, status, words in [
        ("-p nosuch", 1, "no project 'nosuch'"),
        ("--start 2999-01-01", 2, "in the future"),
        ("-o missing/page.html", 2, "cannot be written"),
        ("-o .", 2, "not a regular file"),
        ("-o bursar.sqlite", 2, "own configuration or database"),
    ]:
        assert words in bursar(f"report {options}", status)
    assert facts("audit")["ok"]


def test_the_page_is_not_world_readable(history):
    bursar("report")
    assert Path("bursar-report.html").stat().st_mode & 0o007 == 0
