"""`bursar replay`, on traces small enough to work out by hand."""

import gzip
import random
import subprocess
from pathlib import Path

import pytest

from cluster_state.replay.cluster import Machine, SimulatedCluster
from cluster_state.replay.pool import Mcfloat, Thresholds
from cluster_state.replay.trace import BadReplay, TraceJob, read_trace
from tests.accounting.gold.commands import bursar, facts
from tests.cluster_state.control.scenes import POOL, node, running, scene, waiting


def swf(*jobs):
    """Each is the time of its submission, its run time and its cores."""
    return "; a comment\n" + "".join(
        f"1 {at} -1 {ran} {cores} -1 -1 {cores} 86400 -1\n" for at, ran, cores in jobs
    )


def policies(line):
    return {policy["name"]: policy for policy in facts(f"replay {line}")["policies"]}


def test_energy_and_waiting_of_two_jobs():
    Path("t.swf").write_text(swf((0, 600, 8), (7200, 600, 8)))
    found = policies("power t.swf --nodes 1x8 --try reserve_slots=8")
    # The node draws 92 W idle, 156 W busy and 10 W asleep. After a boot, the last job ends at 8,100 s.
    always_on = 92 * 8100 + (156 - 92) * 1200
    assert found["always-on"]["energy_kwh"] == pytest.approx(always_on / 3.6e6)
    assert found["sleep-after-idle"]["energy_kwh"] == pytest.approx((always_on - 82 * (7200 - 1260)) / 3.6e6)
    assert [policy["mean_wait_s"] for policy in found.values()] == [150, 0, 150, 0]
    assert list(found) == ["bursar", "always-on", "sleep-after-idle", "bursar reserve_slots=8"]


def test_where_only_the_controller_wakes_nodes_every_job_still_runs():
    chance = random.Random(1)
    jobs = [
        (chance.randrange(10**5), chance.randrange(1, 3000), chance.choice([1, 3, 8, 20])) for _ in range(60)
    ]
    Path("t.swf").write_text(swf(*jobs))
    found = policies("power t.swf --nodes 3x8,2x4 --no-wake-on-demand")
    assert found["always-on"]["mean_wait_s"] < found["bursar"]["mean_wait_s"] < 3600
    assert found["bursar"]["energy_kwh"] < found["always-on"]["energy_kwh"]


def test_under_a_backlog_only_a_pool_runs_a_wide_job():
    Path("t.swf").write_text(swf((0, 1000, 1), (0, 1700, 1), (0, 2900, 1), (10, 3600, 8), (30_000, 700, 1)))
    found = policies("pool t.swf --nodes 4x8 --backlog")
    hours = {name: policy["multicore_core_hours"] for name, policy in found.items()}
    assert hours == {"bursar": 8, "no-pool": 0, "static": 8, "mcfloat": 8}
    assert found["static"]["wasted_slot_hours"] == pytest.approx(8 * 30_700 / 3600 - 8)
    assert 0 < found["bursar"]["wasted_slot_hours"] < found["mcfloat"]["wasted_slot_hours"]


def test_a_controller_cannot_tell_true_run_times():
    def seen(run_seconds):
        cluster = SimulatedCluster(Machine({"a": 8}), [TraceJob(0, run_seconds, 8, 9000)] * 2)
        cluster.run_until(100)
        return cluster.snapshot()

    assert seen(200) == seen(8000)
    assert [job.needs.seconds for job in seen(200).jobs] == [9000, 9000]


def test_the_baseline_follows_mcfloats_rule():
    outside = [node(name, running(8)) for name in "bcde"]
    rule = Mcfloat(Thresholds(), "abcde", seed=1)
    assert [joins for _, joins in rule.moves(scene(outside, [waiting(8)]))] == [True] * 3
    one_short = scene([node("a", running(), queues=POOL), *outside], [waiting(8)])
    assert [rule.moves(one_short) for _ in range(2)] == [[], [("a", False)]]
    assert Mcfloat(Thresholds.for_width(8, 8), "a", seed=1).moves(one_short) == []


def test_the_table_says_what_was_done_to_the_trace_however_it_was_saved():
    text = swf((1000, 60, 1), (0, 60, 4), (5, -1, 1), (9, 60, 99))
    Path("t.swf").write_text(text)
    Path("saved.swf").write_bytes(
        gzip.compress(text.replace("\n", "\r\n").replace(" ", "\t").encode("utf-8-sig"))
    )
    printed = bursar("replay pool t.swf --nodes 2x8 --compress 2 --plot p.svg")
    assert "compressed by a factor of 2" in printed
    assert "Left out: 1 that never ran, and 1 too wide" in printed
    assert "###" in printed
    assert "mcfloat" in Path("p.svg").read_text()
    assert bursar("replay pool saved.swf --nodes 2x8 --compress 2") == printed


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("", "", "no job that ran"),
        ("job,cores\n", "", "line 1 does not start"),
        (swf((0, 1, 1), (5, 1, 1))[:-7], "", "cut off in line 3"),
        (swf((0, 1, 1)).encode("utf-16").decode("latin-1"), "", "neither UTF-8 text nor gzip"),
        (swf((0, "nan", 1)), "", "line 2 has a time"),
        (swf((0, 1, 99)), "", "No job of t.swf fits"),
        (swf((0, 1, 1)), "--nodes 8", "NODESxCORES"),
        (swf((0, 1, 1)), "--compress nan", "factor between"),
        (swf((0, 1, 1)), "--backlog", "it has none"),
        (swf((0, 1, 1)), "--try watts=1", "max_idle_slots"),
        (swf((0, 1, 1)), "--try share=2", "less than or equal to 1"),
        (swf((0, 1, 1)), "--plot t.swf", ".svg"),
    ],
)
def test_bad_input_is_named(text, options, words):
    Path("t.swf").write_text(text)
    assert words in bursar(f"replay pool t.swf --nodes 2x8 {options}", status=2)


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
@pytest.mark.parametrize("is_pipe", [False, True])
def test_a_trace_is_measured_before_it_is_parsed(monkeypatch, packed, is_pipe):
    monkeypatch.setattr("cluster_state.replay.trace._MOST_TRACE_MB", 1)

    def read(text):
        Path("t.swf").write_bytes(packed(text.encode()))
        with subprocess.Popen(["cat", "t.swf"], stdout=subprocess.PIPE) as cat:
            return read_trace(Path(f"/dev/fd/{cat.stdout.fileno()}" if is_pipe else "t.swf"))

    assert read("1 0 -1 60 4 -1 -1 4 90; é\n").jobs == [TraceJob(0, 60, 4, 90)]
    with pytest.raises(BadReplay, match="larger than 1 MB"):
        read("rubbish\n" * (2**17 + 1))


@pytest.mark.parametrize("summary", ["1 0 5 100 4 -1 -1 4 900 -1 1\n", ""])
@pytest.mark.parametrize("later_submitted_at", [-1, 0])
def test_a_preempted_job_that_is_listed_in_parts_counts_once(summary, later_submitted_at):
    Path("t.swf").write_text(
        f"; Preemption: {'Double' if summary else 'Yes'}\n{summary}"
        "1 0 5 30 4 -1 -1 4 900 -1 2\n"
        f"1 {later_submitted_at} 9 70 4 -1 -1 4 900 -1 3\n"
        "2 50 0 20 1 -1 -1 1 900 -1 5\n"
    )
    assert read_trace(Path("t.swf")) == ([TraceJob(0, 100, 4, 900), TraceJob(50, 20, 1, 900)], 0)


def test_days_count_from_the_first_job_wherever_it_is_listed():
    Path("t.swf").write_text(swf((200_000, 1, 1), (100, 2, 1), (90_000, 3, 1), (86_500, 4, 1)))
    assert [job[:2] for job in read_trace(Path("t.swf"), days=1).jobs] == [(0, 2), (86_400, 4)]


@pytest.mark.parametrize("options", ["--boot-seconds 2000", "--try timeout_seconds=100"])
def test_a_boot_that_would_always_count_as_failed_is_refused(options):
    Path("t.swf").write_text(swf((0, 100, 1)))
    assert "timeout_seconds" in bursar(f"replay power t.swf --nodes 3x8 {options}", status=2)
