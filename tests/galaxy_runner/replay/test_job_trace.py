"""Job traces, as people save them."""

import gzip
from pathlib import Path

import pytest

from galaxy_runner.replay.job_trace import BadTrace, read_job_trace, split_history
from galaxy_runner.sizing.past_job import PastJob

PLAIN = "tool,cpus,elapsed_seconds\nbwa,8,8298.5\nfastqc,,30\n"


def read(content):
    Path("t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_job_trace(Path("t.csv"), needed=["elapsed_seconds"], optional=["cpus"])


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        gzip.compress(PLAIN.encode(), mtime=0),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " | "),
        PLAIN.replace(",", ";").replace("8298.5", "8.298,5"),
        PLAIN.replace("8298.5", '"8,298.5"'),
        PLAIN.replace("8298.5", "8.2985E+03").replace(",,", ",NULL,"),
        PLAIN.replace("\n", ",,\n"),
        PLAIN.replace("fastqc", ",,\n\n# the next day\ntool,cpus,elapsed_seconds\nfastqc"),
        f"Jobs of March, by tool\n\n{PLAIN}",
        ',"Elapsed seconds",Note,CPUs,Tool\n0,8298.5,"a, b",8.0,bwa\n1,30,,NA,fastqc\n',
    ],
    ids=lambda content: repr(content)[:20],
)
def test_every_way_of_saving_gives_the_same_jobs(content):
    assert read(content) == [
        PastJob(1, "bwa", cpus=8, elapsed_seconds=8298.5),
        PastJob(2, "fastqc", elapsed_seconds=30),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not a job trace"),
        ("1 0 -1 600 8 -1 -1 8 86400 -1\n", "not a job trace"),
        ("tool,cpus,elapsed_seconds\n", "no jobs below its header"),
        ("tool,cpus\nbwa,8\n", "has no column elapsed_seconds"),
        (PLAIN.replace("cpus", "cpus,CPUs"), "more than one column cpus"),
        (PLAIN + "sort,1", "line 4 has 2 cells, and the header has 3"),
        (PLAIN + "sort,1,2,5\n", "line 4 has 4 cells"),
        (PLAIN + ",1,2\n", "line 4 names no tool"),
        (PLAIN + "Total,8,8328.5\n", "line 4 looks like a total"),
        (PLAIN + '"sort,1,2\nsort,1,2\n', "line 4 is not valid CSV"),
        *(
            (PLAIN + f"sort,1,{each}\n", "line 4 has elapsed_seconds")
            for each in ("-5", "1:30", "inf", "1e99")
        ),
        ("tool;cpus;elapsed_seconds\nbwa;8;1,234\n", "line 2 has elapsed_seconds '1,234'"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-9], "cut off"),
    ],
    ids=lambda each: repr(each)[-20:],
)
def test_a_bad_trace_is_an_error_that_names_the_file_and_the_cause(content, cause):
    with pytest.raises(BadTrace, match=rf"^t\.csv: .*{cause}"):
        read(content)


def test_a_missing_file_is_named():
    with pytest.raises(BadTrace, match=r"gone\.csv cannot be read"):
        read_job_trace(Path("gone.csv"), [], [])


def test_history_is_three_tenths_of_each_tool_rounded_down():
    jobs = [PastJob(row, tool) for row, tool in enumerate("cba" * 3 + "ab" * 6 + "a", start=1)]
    history, scored = split_history(jobs)
    assert [job.row for job in history] == [2, 3, 5, 6, 9]
    assert scored == [job for job in jobs if job not in history]
