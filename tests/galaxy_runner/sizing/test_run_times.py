"""What a tool's past runs say of its next."""

import pytest

from galaxy_runner.sizing.run_times import RunTimes, run_times_of, tool_family


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ([], None),
        ([0], RunTimes(1, 0, 0)),
        ([70, 30], RunTimes(2, 30, 70)),
        (range(100, 0, -1), RunTimes(100, 50, 90)),
        # One long run in ten changes nothing, and two count for no more than 2.5 times the mean.
        ([10] * 9 + [9000], RunTimes(10, 10, 10)),
        ([10] * 8 + [960] * 2, RunTimes(10, 10, 500)),
    ],
)
def test_the_median_and_the_long_run(seconds, expected):
    assert run_times_of(seconds) == expected


@pytest.mark.parametrize(
    ("tool_id", "family"),
    [
        ("shed.example.org/repos/iuc/bwa/bwa_mem/0.7.17+galaxy1", "shed.example.org/repos/iuc/bwa/bwa_mem"),
        ("shed.example.org/repos/iuc/bwa/bwa_mem", "shed.example.org/repos/iuc/bwa/bwa_mem"),
        ("example.org/shed/repos/iuc/bwa/bwa_aln/1/2", "example.org/shed/repos/iuc/bwa/bwa_aln"),
        ("rnaseq/align/star/index/2", "rnaseq/align/star/index/2"),
        ("", ""),
    ],
)
def test_only_a_tool_shed_tool_loses_its_version(tool_id, family):
    assert tool_family(tool_id) == family
