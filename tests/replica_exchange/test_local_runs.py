"""The manager with tasks as processes, and a stand-in for NAMD."""

import re
import signal
import struct
from collections import Counter

import pytest

from galaxy_bursar.cli.remd import _interrupted_once
from replica_exchange.ini import read_run_config
from replica_exchange.pilots.placement import HangLimit
from replica_exchange.run import open_run
from tests.replica_exchange.harness import energies, namd_run, remd, samples, walks, wrapper


@pytest.fixture(autouse=True)
def quickly(no_plot, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)


def started_as(directory):
    logs = ((directory / row["segment"] / "output.txt").read_text() for row in samples(directory))
    return {re.search("started as: (.*)", log)[1] for log in logs}


def test_remd_temp_out_keeps_its_format_and_replicas_follow_it(tmp_path):
    keep_velocities = "[ ! -e remd-start.vel ] || cp remd-start.vel scaled"
    path = namd_run(
        tmp_path,
        rounds=6,
        temperature="320.50 300 330 310",
        executable=wrapper(tmp_path / "namd", keep_velocities),
        cpr="False",
    )
    (tmp_path / "remd-temp.out").write_text(" 1 2 \n")
    report = remd(path)
    assert "Notice: cpr is ignored" in report["said"]
    assert (tmp_path / "remd-temp.out.1").read_text() == " 1 2 \n"
    assert re.fullmatch(r"(( (300|310|320\.50|330)){4} \n){6}", (tmp_path / "remd-temp.out").read_text())

    ladder, lines = ["300", "310", "320.50", "330"], [["320.50", "300", "330", "310"], *walks(tmp_path)]
    swaps = 0
    for row in samples(tmp_path):
        number, replica, segment = int(row["round"]), int(row["replica"]), tmp_path / row["segment"]
        before, now, after = (lines[at][replica] for at in (max(number - 2, 0), number - 1, number))
        assert row["kelvin"] == now
        assert f"set desired_temp {float(now)}\n" in (segment / "NPT.conf").read_text()
        potential = float((segment / "output.txt").read_text().splitlines()[2].split()[-1])
        assert float(row["potential_kj_per_mol"]) == pytest.approx(potential * 4.184)
        assert abs(ladder.index(after) - ladder.index(now)) <= 1
        swaps += after != now
        assert (segment / "scaled").exists() == (now != before)
        if now != before:
            velocity = struct.unpack("<i3d", (segment / "scaled").read_bytes())[1]
            assert velocity == pytest.approx(2 * (float(now) / float(before)) ** 0.5)
        assert (segment / "remd-end.coor").exists() == (number == 6)
    assert swaps == 2 * sum(pair["accepted"] for pair in report["pairs"]) > 0
    assert [pair["trials"] for pair in report["pairs"]] == [3, 3, 3]


def test_a_resumed_run_is_the_run_that_was_never_stopped(tmp_path):
    whole, parts, other = tmp_path / "whole", tmp_path / "parts", tmp_path / "other"
    remd(namd_run(whole, rounds=4))
    remd(namd_run(other, rounds=4, seed=8))
    remd(namd_run(parts, rounds=2))
    with (parts / "remd-work" / "checkpoint.jsonl").open("a") as checkpoint:
        checkpoint.write('{"samples":[{"rep')
    (parts / "remd-temp.out").write_text(" 300")
    remd(namd_run(parts, rounds=4), "--cores", 1)
    assert (walks(parts), energies(parts)) == (walks(whole), energies(whole))
    assert energies(other) != energies(whole)
    assert remd(parts / "remd.conf")["rounds"] == 4


@pytest.mark.parametrize(
    ("pattern", "change", "complaint"),
    [
        ("water.psf", lambda path: path.write_text("other"), "holds a run with other inputs"),
        ("remd.conf", lambda path: path.write_text(path.read_text().replace("310", "311")), "other inputs"),
        ("remd-work/segments/*/*/remd-end.vel", lambda path: path.unlink(), "remd-end.vel is gone"),
        ("remd-work/checkpoint.jsonl", lambda path: path.write_text(path.read_text() + "x\n"), "Line 3 of"),
    ],
)
def test_a_run_that_cannot_be_resumed_is_left_as_it_is(tmp_path, pattern, change, complaint):
    remd(namd_run(tmp_path, replicas=2, rounds=1))
    path, before = namd_run(tmp_path, replicas=2, rounds=2), walks(tmp_path)
    change(next(tmp_path.glob(pattern)))
    assert complaint in remd(path, status=2)["message"]
    assert walks(tmp_path) == before


def test_a_second_manager_is_kept_out(tmp_path):
    path = namd_run(tmp_path)
    with open_run(read_run_config(path), tmp_path):
        assert "Another `bursar remd run` is at work" in remd(path, status=1)["message"]


def test_a_second_signal_does_not_cut_the_cancelling_short():
    heard = []
    with _interrupted_once():
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
            try:
                signal.raise_signal(number)
            except KeyboardInterrupt:
                heard.append(number)
    assert heard == [signal.SIGTERM]


def test_a_failed_replica_is_retried_until_its_retries_run_out(tmp_path):
    script = (
        f"echo $round $replica >>{tmp_path}/starts\n"
        f'[ "$round $replica" != "1 2" ] || ! mkdir {tmp_path}/once || exit 0\n'
        '[ "$round $replica" != "2 1" ] || { echo "FATAL ERROR: Atoms moving too fast"; exit 1; }'
    )
    report = remd(namd_run(tmp_path, executable=wrapper(tmp_path / "namd", script)), status=1)
    assert "Replica 2 failed in round 1, on this host (NAMD's log has no ENERGY line)" in report["said"]
    assert re.search("Replica 1 failed in round 2.*Atoms moving too fast.*no retry left", report["message"])
    starts = Counter((tmp_path / "starts").read_text().splitlines())
    assert {name: count for name, count in starts.items() if count > 1} == {"1 2": 2, "2 1": 3}
    assert report["rounds"] == len(walks(tmp_path)) == 1
    assert remd(namd_run(tmp_path))["rounds"] == 3


def test_with_too_few_cores_replicas_take_turns(tmp_path):
    alone = f"mkdir {tmp_path}/busy && sleep 0.01 && rmdir {tmp_path}/busy || exit"
    path = namd_run(
        tmp_path, rounds=2, retries=0, number_of_mpi_processes=2, executable=wrapper(tmp_path / "n", alone)
    )
    assert [each["samples"] for each in remd(path, "--cores", 3)["temperatures"]] == [2] * 4
    assert started_as(tmp_path) == {"+p2 NPT.conf"}


def test_adaptive_size_shares_the_cores_of_a_fork_site(tmp_path):
    site = {"host": "localhost", "scheduler": "fork", "number_nodes": 13}
    remd(namd_run(tmp_path, rounds=1, adaptive_replica_size=True, sites={"here": site}))
    assert started_as(tmp_path) == {"+p3 NPT.conf"}


def test_adaptive_sampling_runs_as_many_as_fit(tmp_path):
    report = remd(namd_run(tmp_path, replicas=6, rounds=6, adaptive_sampling=True), "--cores", 4)
    assert set(Counter(row["round"] for row in samples(tmp_path)).values()) == {4}
    assert [each["samples"] for each in report["temperatures"]] == [4] * 6
    assert all(pair["trials"] for pair in report["pairs"])
    assert {len(set(line)) for line in walks(tmp_path)} == {6}


def test_a_hung_replica_is_stopped_and_retried_and_the_others_work_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("replica_exchange.pilots.placement.LEAST_SECONDS", 10)
    script = (
        f"echo $replica >>{tmp_path}/starts\n[ $replica != 2 ] || ! mkdir {tmp_path}/once || exec sleep 600"
    )
    report = remd(namd_run(tmp_path, rounds=1, executable=wrapper(tmp_path / "n", script)), "--cores", 2)
    assert "Replica 2 failed in round 1, on this host (it was stopped as hung" in report["said"]
    assert sorted((tmp_path / "starts").read_text().split()) == ["0", "1", "2", "2", "3"]


def test_replica_timeout_bounds_a_run_in_which_nothing_ever_finishes(tmp_path, monkeypatch):
    monkeypatch.setattr("galaxy_runner.spec.values.whole_minutes", lambda seconds: seconds)
    hanging = wrapper(tmp_path / "n", "exec sleep 600")
    report = remd(namd_run(tmp_path, executable=hanging, replica_timeout="1s", retries=0), status=1)
    assert re.search("stopped as hung.*no retry left", report["message"])


def test_the_limit_follows_the_slowest_success_in_a_pilot_that_still_runs():
    ended = set()
    pace = HangLimit(ended.__contains__)
    assert pace.limit_seconds(cores=8, failures=0) is None
    pace.note_success("fast", cores=8, seconds=1)
    assert pace.limit_seconds(cores=8, failures=0) == 600
    pace.note_success("slow", cores=8, seconds=100)
    pace.note_success("slow", cores=8, seconds=70)
    assert [pace.limit_seconds(cores, failures=0) for cores in (2, 8, 32)] == [4000, 1000, 1000]
    assert pace.limit_seconds(cores=8, failures=2) == 4000
    ended |= {"fast", "slow"}
    assert pace.limit_seconds(cores=8, failures=0) is None
