"""`bursar replay sizes`."""

import csv
import random
from pathlib import Path

import pytest

from benchmarks.sizes import DIRECTORY, against_the_targets, scores_of
from tests.accounting.gold.commands import bursar, facts

HEADER = "tool,input_bytes,cpus,asked_mb,asked_seconds,peak_mb,elapsed_seconds"


def write_trace(rows, header=HEADER):
    Path("t.csv").write_text("\n".join([header, *rows, ""]))


def policies():
    return {policy["name"]: policy for policy in facts("replay sizes t.csv")["policies"]}


def sizes(rows):
    write_trace(rows)
    return list(csv.reader(bursar("replay sizes t.csv --csv").splitlines()))


def test_waste_and_reruns_as_worked_out_by_hand():
    # 12 are history, and 28 are scored. The last is too large for every size but the one asked for.
    write_trace(["sort,5,1,4096,36000,1000,3600"] * 39 + ["sort,5,1,4096,36000,2048,3600"])
    found = policies()
    wasted_mb = {name: 1024 * each["wasted_gb_hours"] for name, each in found.items()}
    assert wasted_mb == pytest.approx(
        {
            "bursar": 27 * 30 + 1030 + 2048,
            "as-asked": 27 * 3096 + 2048,
            "percentile": 1000 + 2048,
            "regression": 1000 + 2048,
        }
    )
    assert [each["rerun_share"] for each in found.values()] == pytest.approx([1 / 28, 0, 1 / 28, 1 / 28])
    assert found["bursar"]["limit_ratio"] == pytest.approx(7800 / 36_000)
    assert "Run again for time" in bursar("replay sizes t.csv")


def test_the_csv_has_every_rows_first_try():
    found = sizes(["sort,5,1,4096,,1000,60"] * 10 + ["sort,5,1,4096,,4000,60", "sort,5,1,,600,,"])
    assert found[:2] == [["row", "memory_mb", "seconds"], ["1", "4096", "86400"]]
    assert found[10:] == [["10", "4096", "86400"], ["11", "1030", "720"], ["12", "", "600"]]


def test_no_size_depends_on_a_later_row_or_on_what_its_own_job_used():
    chance = random.Random(1)

    def use():
        return f"{chance.lognormvariate(7, 0.5):.0f},{chance.lognormvariate(5, 1):.0f}"

    def row():
        return f"{chance.choice('ab')},{chance.randrange(10**9)},1,16000,86400,{use()}"

    rows = [row() for _ in range(200)]
    whole = sizes(rows)
    assert len({memory_mb for _, memory_mb, _ in whole}) > 100
    for kept in (30, 90, 150):
        own = f"{rows[kept].rsplit(',', 2)[0]},{use()}"
        changed = sizes([*rows[:kept], own, *(row() for _ in range(300))])
        assert changed[: kept + 2] == sizes(rows[: kept + 1]) == whole[: kept + 2]
        assert changed[kept + 2 : 201] != whole[kept + 2 :]


def test_a_trace_of_memory_alone_weighs_each_job_as_an_hour():
    write_trace(["sort,,2048,1024"] * 10, "tool,input_bytes,asked_mb,peak_mb")
    assert policies()["as-asked"]["wasted_gb_hours"] == 7
    assert "Time limits" not in bursar("replay sizes t.csv")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["sort,5,1,4096,60,,60"], "peak_mb is blank in every row"),
        (["sort,5,1,4096,60,5,60", *["sort,5,1,4096,60,,60"] * 5], "no job can be scored"),
        (["sort,5,1,4G,60,5,60"], "line 2 has asked_mb"),
    ],
)
def test_a_trace_that_cannot_be_scored_is_turned_down(rows, cause):
    write_trace(rows)
    assert cause in bursar("replay sizes t.csv", status=2)


@pytest.mark.skipif(not DIRECTORY.is_dir(), reason="the public job traces are not here")
def test_the_targets_on_real_traces():
    figures = list(against_the_targets(scores_of(("bursar", "as-asked"))))
    assert [figure.passed for figure in figures] == [True] * 5, figures
