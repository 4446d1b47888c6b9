"""The architecture page and the source say the same."""

import re
from pathlib import Path

from galaxy_runner.attempts import states
from galaxy_runner.attempts.states import State, Transition

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text()
GROUPS = {"any": tuple(State), "any open": states.OPEN_STATES}


def drawn():
    for source, target, names in re.findall(r"^ +(\S+) --> (\w+): (.+)$", PAGE, re.MULTILINE):
        yield from ((name, None if source == "[*]" else source, target) for name in names.split(", "))


def tabulated():
    for name, sources, target in re.findall(r"^\| `([A-Z_]+)` \| (.+?) \| (\w+) \|", PAGE, re.MULTILINE):
        for source in GROUPS.get(sources) or map(State, sources.split(", ")):
            yield name, source.value, source.value if target == "same" else target


def test_the_diagram_and_its_table_show_every_transition_and_no_other():
    real = [
        (each.name, source and source.value, (each.target or source).value)
        for each in Transition
        for source in each.sources or [None]
    ]
    assert sorted([*drawn(), *tabulated()], key=str) == sorted(real, key=str)


def test_each_file_on_a_jobs_way_has_the_functions_that_the_page_names():
    stops = re.findall(r"^\d+\. \[.+?\]\(\.\./(\S+)\)(.+)$", PAGE, re.MULTILINE)
    assert stops
    for path, text in stops:
        names = re.findall(r"`(\w+)\(\)`", text)
        assert names, path
        assert [name for name in names if f"def {name}(" not in (ROOT / path).read_text()] == [], path


def test_the_life_cycle_names_no_scheduler():
    scheduler = re.compile("slurm|sacct|squeue|sbatch|scancel", re.IGNORECASE)
    files = sorted((ROOT / "galaxy_runner/attempts").glob("*.py"))
    assert files
    assert [path.name for path in files if scheduler.search(path.read_text())] == []
