"""The report and the commands name people so that they can be told apart."""

import base64
import re
from pathlib import Path

from galaxy_bursar.reports.charts import ranking
from tests.accounting.gold.commands import bursar, facts


def test_the_report_says_whose_jobs_were_refused(history):
    for user in ("second", "member", "second"):
        history.ask(memory=2000, user=user)
    [memory] = facts("report")["refusals"]
    assert memory["whose"] == [
        {"user": "second@example.org", "jobs": 2},
        {"user": "member@example.org", "jobs": 1},
    ]
    bursar("report")
    assert "second@example.org (2), member@example.org (1)<" in Path("bursar-report.html").read_text("utf-8")


def test_long_addresses_that_begin_alike_stay_apart_in_a_chart():
    labels = [f"bioinformatics.core.facility.{n}@{place}.example.org" for n in (1, 2) for place in "ab"]
    drawing = base64.b64decode(ranking(labels, {"Used": [4, 3, 2, 1]}, "Hours").partition(",")[2]).decode()
    shown = re.findall(r">(bioinf[^<]*)<", drawing)
    assert len(set(shown)) == 4
    assert max(map(len, shown)) <= 26


def test_an_empty_project_becomes_a_default_with_a_warning(history):
    bursar("project add empty")
    bursar("project member add empty member@example.org")
    assert "empty has no hours for member@" in bursar("user default-project member@example.org empty")
    assert "no hours" not in bursar("user default-project member@example.org alpha")
