"""Specifications from public Galaxy configurations."""

import csv
from pathlib import Path

import pytest

from galaxy_runner.spec import NodeSize, SpecError, UnknownNodeSize, parse_spec

SURVEY = Path(__file__).parents[4] / "shared" / "data" / "native-specs.tsv"
NODE = NodeSize(cpus=16, memory_mb=64_000)

# For the lines without figures: CPUs, nodes, seconds and memory per node, or the error.
READINGS = {
    "--partition=normal --nodes=1 --cpus-per-task=2 --time=00:30:00 --mem-per-cpu=5120 --mem=147456": (
        2, 1, 1800, 147_456,
    ),
    "--partition=multi --nodes=1 --cpus-per-task=6 --time=36:00:00 --bork": (6, 1, 129_600, 0),
    "--partition=normal --nodes=1 --time=36:00:00 --exclusive": (16, 1, 129_600, 0),
    "--cpus-per-task=2 --time=00:30:00 --mem-per-cpu=5120 --mem=8192": (2, 1, 1800, 8192),
    "--time=24:00:00 --nodes=1 --exclusive --partition=nebula": (16, 1, 86_400, 0),
    "--nodes=1 --ntasks=1 --ntasks-per-node=1 --mem=3891.2 --partition=interactive_tools": (1, 1, 0, 3892),
    "--account=nn0000k --time=05:00 --mem-per-cpu=2 --nodes=1 --ntasks-per-node=1": (1, 1, 18_000, 2),
    "--ntasks=1 --share": (1, 1, 0, 0),
    "--partition=debug --ntasks=1 --share": (1, 1, 0, 0),
    "--mem-per-cpu=8000 --mincpus=4 -N 1=1 --time=02:00:00": "--nodes cannot be '1=1'",
    "--mem-per-cpu=8000 --mincpus=4 --time=02:00:00": (4, 1, 7200, 32_000),
    "--mem=16000 --mincpus=8 --time=12:00:00 -J align -N 1=1": "--nodes cannot be '1=1'",
    "--mem-per-cpu=2000 --array=1-3 --time=00:10:00": "--array is not supported",
}  # fmt: skip


def surveyed_lines():
    if not SURVEY.exists():
        reason = "the survey, ../shared/data/native-specs.tsv, is not part of the repository"
        return [pytest.param(None, None, marks=pytest.mark.skip(reason=reason))]
    with SURVEY.open(newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    return [pytest.param(row[4], row[:4], id=f"line {number}") for number, row in enumerate(rows, start=2)]


def figures(text):
    spec = parse_spec(text)
    assert parse_spec(spec.render()).render() == spec.render()
    footprint = spec.footprint(NODE)
    return footprint.cpus, footprint.nodes, spec.seconds or 0, footprint.memory_mb_per_node


@pytest.mark.parametrize(("text", "cells"), surveyed_lines())
def test_surveyed_line(text, cells):
    if "?" in cells:
        assert text in READINGS
    else:
        assert figures(text) == tuple(int(cell or 0) for cell in cells)


@pytest.mark.parametrize(("text", "reading"), READINGS.items())
def test_line_without_figures(text, reading):
    if isinstance(reading, str):
        with pytest.raises(SpecError, match=reading):
            parse_spec(text)
    else:
        assert figures(text) == reading


@pytest.mark.parametrize(
    ("text", "key"), [("--exclusive", "node_cpus"), ("-S 2", "node_cpus"), ("--mem=0", "node_memory")]
)
def test_whole_nodes_have_no_price_without_a_size(text, key):
    with pytest.raises(UnknownNodeSize, match=key):
        parse_spec(text).footprint()
