import re
from dataclasses import replace

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from accounting.bank import Resources
from galaxy_runner.spec import Memory, NodeSize, Option, Spec, SpecError, drmaa_problems, parse_spec
from galaxy_runner.spec.options import INTERPRETED, REFUSED


@pytest.mark.parametrize(
    ("text", "rendered"),
    [
        ("", "--ntasks=1"),
        ("  --ntasks=2 \t  --mem=500\n", "--ntasks=2 --mem=500"),
        ("-N2 -n 4 -c3 -pnormal", "--partition=normal --nodes=2-2 --ntasks=4 --cpus-per-task=3"),
        ("--time 90 --mem 4gb", "--ntasks=1 --mem=4096 --time=1:30:00"),
        (
            "-nodes=2 -mem-per-cpu=2G -time=2-03:04:05",
            "--nodes=2-2 --ntasks=2 --mem-per-cpu=2048 --time=51:05:00",
        ),
        (
            "--part=a,b --cpus-per-t=2 --mem-per-c=1500K",
            "--partition=a,b --ntasks=1 --cpus-per-task=2 --mem-per-cpu=2",
        ),
        ("--tasks-per-node=2 --time_limit=1:00:00", "--ntasks=2 --ntasks-per-node=2 --time=1:00:00"),
        ("--cluster=a -M b,c -A x -q y", "--clusters=b,c --account=x --qos=y --ntasks=1"),
        ("-t 1:00:00 -t 1-2:30", "--ntasks=1 --time=26:30:00"),
        ("--mem=1000 --mem-per-cpu=500", "--ntasks=1 --mem=1000"),
        ("--mem-per-cpu=1G --mem=1000", "--ntasks=1 --mem-per-cpu=1024"),
        ("--mem-per-cpu=0", "--ntasks=1 --mem=0"),
        ("--nodes=2 --ntasks=1", "--nodes=2-2 --ntasks=2"),
        ("--nodes=1-9 --ntasks=2", "--nodes=1-2 --ntasks=2"),
        ("--nodes=1 --ntasks=8 --ntasks-per-node=4", "--nodes=2-2 --ntasks=8 --ntasks-per-node=4"),
        ("-w n[1-2,5],m1", "--nodes=4-4 --ntasks=4 --nodelist=n[1-2,5],m1"),
        ("-w n[1-2],n1", "--nodes=2-2 --ntasks=2 --nodelist=n[1-2],n1"),
        ("-C a&b --cores=2 --bork --future 3", "--ntasks=1 --constraint=a&b --cores=2 --bork --future=3"),
        ("--comment='a b' --mail-user=it's", '--ntasks=1 --comment="a b" --mail-user=it\'s'),
        ("--comment='x --array=1-9'", '--ntasks=1 --comment="x --array=1-9"'),
        ("-o a=b", "--ntasks=1 -o a=b"),
        ("--exclusive --share", "--ntasks=1 --share"),
        ("-s --exclusive", "--ntasks=1 --exclusive"),
        ("-sN2", "--nodes=2-2 --ntasks=2 --share"),
    ],
)
def test_canonical_form(text, rendered):
    assert parse_spec(text).render() == rendered


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        *[
            (text, "--array is not supported")
            for text in ("--array=1-3", "-a1-3", "--arr=1", "-array=1", "-sa 1")
        ],
        *[(text, "--wait is not supported") for text in ("--wait", "-W", "-vW")],
        ("--wr=ls", "--wrap is not supported"),
        ("--external", "--external is not supported"),
        ("--test", "--test-only is not supported"),
        ("-n 1 : -n 2", "heterogeneous"),
        ("--bork : -n 2", "heterogeneous"),
        *[
            (f"--time={time}", "without a time limit")
            for time in ("0", "0:00:00", "UNLIMITED", "infinite", "-1")
        ],
        ("--time=1h", "write a time such as"),
        ("--time=99999-00", "longest time limit"),
        ("--ntask=4", "could mean --ntasks or"),
        ("--ti=5", "could mean --time or --time-min"),
        *[(f"--ntasks={count}", "whole number") for count in ("0", "-1", "1.5", "٣", "1k", "9" * 5000)],
        ("-c 65536", "from 1 to 65,533"),
        ("-n 1000000 -c 2", "at most 1,000,000 CPUs"),
        ("--mem=lots", "write a size"),
        ("--mem=9999T", "the most that can be asked for"),
        ("--nodes=4-2", "smaller number"),
        ("--nodes=1-1 --ntasks=8 --ntasks-per-node=4", "needs 2 nodes"),
        ("--partition=", "--partition needs a value"),
        ("--mem --ntasks=2", "--mem needs a value"),
        ("--partition=a,,b", "several with commas"),
        ("--gres=gpu:1k", "gpu:COUNT"),
        ("-w ./hosts", "the nodes themselves"),
        ("-w n[1-99999999]", "ranges of nodes"),
        ("job.sh", "not an option"),
        ("--exclusive user", "not an option"),
        ("-- -n 2", "not an option"),
        ("-Z", "not an option of sbatch"),
        ("--comment='a b", "quotes"),
        ("--comment=a\0b", "control character"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_problem(text, complaint):
    with pytest.raises(SpecError, match=re.escape(complaint)):
        parse_spec(text)


@pytest.mark.parametrize("name", sorted(INTERPRETED | REFUSED.keys()))
def test_no_abbreviation_passes_uninterpreted(name):
    passed = []
    for length in range(1, len(name) + 1):
        try:
            passed += [option.name for option in parse_spec(f"--{name[:length]}=2").options]
        except SpecError:
            continue
    assert set(passed) <= INTERPRETED | {"extra"}  # an option of its own


@pytest.mark.parametrize(
    ("text", "resources"),
    [
        ("-N 2-4 --ntasks-per-node=3 -c 2 --mem=100", Resources(24, 4, 400)),
        ("-n 5 --ntasks-per-node=3 --mem-per-cpu=10", Resources(6, 2, 60)),
        ("-N 2 --mincpus=4", Resources(8, 2)),
        ("-N 2 --gres=tmp:10G,gpu:a100:2,gres/gpu:1g.5gb", Resources(2, 2, gpus=6)),
        ("-G a100:2 --cpus-per-gpu=3 --mem-per-gpu=1G", Resources(6, 1, 2048, 2)),
        ("-n 3 --gpus-per-task=2 -p a,b -q high", Resources(3, 1, 0, 6, "a,b", "high")),
        ("--exclus -n 20 --mem-per-cpu=10", Resources(32, 2, 320, 8)),
        ("--exclusive --spread-j -n 3", Resources(48, 3, 0, 12)),
        ("--mem=0 -N 2", Resources(2, 2, 128_000)),
    ],
)
def test_priced_at_the_most(text, resources):
    spec = parse_spec(text)
    assert spec.resources_of(spec.footprint(NodeSize(16, 64_000, 4))) == resources


def test_name_and_project_are_kept_from_slurm():
    spec = parse_spec("-J align --project=alpha --clusters=a,b")
    assert (spec.job_name, spec.project, spec.clusters) == ("align", "alpha", ("a", "b"))
    assert spec.arguments() == ["--clusters=a,b", "--ntasks=1"]


def test_arguments_are_spelled_for_sbatch():
    spec = parse_spec("--share --gres=gres:gpu:1,gres/tmp:5 --comment='a b'")
    assert spec.arguments() == ["--ntasks=1", "--oversubscribe", "--gres=gpu:1,tmp:5", "--comment=a b"]


def test_a_new_time_limit_is_whole_minutes_and_never_unlimited():
    assert Spec().with_seconds(61).seconds == 120
    with pytest.raises(SpecError, match="no limit"):
        Spec().with_seconds(0)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("--export=ALL", "rejects --export"),
        ("--cores=2", "rejects --cores"),
        ("--mem-per-gpu=1G", "use --mem"),
        ("--comment=a=b", "cuts the value"),
        ("--comment='a b'", "no quotes"),
        ("--tmp=1G", "whole megabytes"),
        ("--mail-type=BEGIN,END", "ignores --mail-type"),
        ("--exclusive=user", "ignores the value"),
    ],
)
def test_drmaa_problems(text, problem):
    [found] = drmaa_problems(parse_spec(text))
    assert problem in found


def test_what_rendering_mends_is_no_problem_for_drmaa():
    assert drmaa_problems(parse_spec("-N2 --mem 4G -t 2-00 --job-name=x -C a --no-requeue -o a=b -s")) == []


def test_day_syntax_is_submitted_as_hours():
    assert parse_spec("--time=7-00").arguments()[-1] == "--time=168:00:00"
    assert parse_spec("--time=7-00:00:00").arguments()[-1] == "--time=168:00:00"


def test_memory_units_become_whole_megabytes():
    assert parse_spec("--mem=40G").arguments()[-1] == "--mem=40960"
    assert parse_spec("--mem=3891.2").arguments()[-1] == "--mem=3892"


def test_two_field_time_stays_hours_and_draws_a_warning():
    spec = parse_spec("--time=05:00")
    assert spec.seconds == 5 * 3600
    assert "write --time=5:00:00" in spec.warnings[0]
    assert parse_spec("--time=1-05:00").warnings == ()


def test_half_a_minute_rounds_up_and_never_to_zero():
    assert parse_spec("--time=00:00:30").arguments()[-1] == "--time=0:01:00"


def test_tasks_per_node_also_sends_the_total():
    spec = parse_spec("--nodes=2 --ntasks-per-node=8")
    assert "--ntasks=16" in spec.arguments()
    assert spec.footprint().cpus == 16


@pytest.mark.parametrize("gres", ["gpu:1", "gres:gpu:1", "gres/gpu:1"])
def test_gpu_spellings_count_as_one_and_pass_unchanged(gres):
    spec = parse_spec(f"--gres={gres}")
    assert spec.footprint().gpus == 1
    assert spec.render() == f"--ntasks=1 --gres={gres}"


def test_gpus_option_is_flagged_for_drmaa():
    assert drmaa_problems(parse_spec("--gpus=1")) == ["slurm-drmaa rejects --gpus: use --gres=gpu:N"]


names = st.from_regex(r"[a-z][a-z0-9_.@-]{0,5}", fullmatch=True)
counts = st.integers(1, 64)
free_text = st.text("ab =-:,&'\\$é", min_size=1, max_size=8)


@st.composite
def specs(draw):
    nodes = draw(st.none() | counts)
    per_node = draw(st.none() | counts)
    return Spec(
        ntasks=(nodes or 1) * (per_node or draw(counts)),
        nodes=nodes and (nodes, nodes),
        ntasks_per_node=per_node,
        cpus_per_task=draw(st.none() | counts),
        mincpus=draw(st.none() | counts),
        memory=draw(
            st.none() | st.builds(Memory, st.integers(1, 2**31 - 1), st.sampled_from(["node", "cpu", "gpu"]))
        ),
        seconds=draw(st.none() | st.integers(1, 10**6).map(lambda minutes: minutes * 60)),
        partitions=tuple(draw(st.lists(names, max_size=2))),
        qos=draw(st.none() | names),
        account=draw(st.none() | names),
        clusters=tuple(draw(st.lists(names, max_size=2))),
        options=tuple(
            draw(
                st.lists(
                    st.builds(Option, st.sampled_from(["comment", "output", "future"]), free_text), max_size=3
                )
            )
        ),
    )


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(specs())
def test_parsing_what_was_rendered_gives_the_same_value(spec):
    assert parse_spec(spec.render()) == spec


WORDS = [
    *(
        "-N2",
        "-N 1-3",
        "--nodes=4",
        "-n1",
        "-n 5",
        "--ntasks=12",
        "--ntasks-per-node=4",
        "--tasks-per-node 2",
    ),
    *("-c3", "--mincpus=2", "--mem=1.5G", "--mem-per-cpu=900", "--mem=0", "-t 90", "--time=1:30", "-t 2-1"),
    *(
        "-p a",
        "-s",
        "-k",
        "-koff",
        "--exclusive",
        "--gres=gpu:2",
        "-G1",
        "-w n[1-3]",
        "-w n1",
        "-J x",
        "--bork",
    ),
    *("--project=p", "-C 'a b'", "--nice", "--comment", "x", ":", "'", "--", '-o "\'a"'),
]


@seed(2)
@settings(max_examples=400, deadline=None, database=None)
@given(st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join) | st.text(max_size=20))
def test_any_text_is_an_error_or_survives_rendering(text):
    try:
        spec = parse_spec(text)
    except SpecError:
        return
    assert parse_spec(spec.render()) == replace(spec, job_name=None, project=None)
