"""Checks of what the billing runner's entries wrap. Nothing of it is imported: Galaxy's code is only read."""

import difflib
import re
import sys
from importlib.util import find_spec
from pathlib import Path

from galaxy_runner.check.galaxy_setup import GalaxySetup
from galaxy_runner.check.job_conf import Runner
from galaxy_runner.check.report import Report
from galaxy_runner.parameters import SLURM_RUNNER, WRAPS_PARAM

_GALAXYS_RUNNERS = "galaxy.jobs.runners"
_EXAMPLE = f"`{WRAPS_PARAM}: {_GALAXYS_RUNNERS}.local:LocalJobRunner`"
_CLASS_NAME = re.compile(r"\w+(\.\w+)*:\w+")
# By the start of a runner's name among Galaxy's: the module that it imports, and the package that has it.
_NEEDS = {
    "aws:": ("boto3", "boto3"),
    "chronos:": ("chronos", "chronos-python"),
    **dict.fromkeys(("drmaa:", "univa:"), ("drmaa", "drmaa")),
    "htcondor:": ("htcondor2", "htcondor"),
    **dict.fromkeys(("kubernetes:", "pulsar:PulsarKubernetes"), ("pykube", "pykube-ng")),
    "pbs:": ("pbs", "pbs_python"),
}


def check_wrapped_classes(galaxy: GalaxySetup, report: Report) -> None:
    for runner in galaxy.billing_runners.values():
        if problem := _problem_with_name(runner) or _problem_with_code(runner, galaxy, report):
            report.fault("bad_wraps", f"runner {runner.id}", f"Galaxy will not start: {problem}")
        elif runner.wraps.startswith(f"{_GALAXYS_RUNNERS}.slurm:"):
            report.warn(
                "wrapped_slurm",
                f"runner {runner.id}",
                "when wrapped, Slurm's jobs are neither sized by the form nor charged by Slurm's records: "
                f"set `load` to {SLURM_RUNNER}, and remove `{WRAPS_PARAM}`",
            )
        else:
            _check_package(runner, report)


def _problem_with_name(runner: Runner) -> str | None:
    if not runner.wraps:
        return f"name the runner that is to run the jobs, as in {_EXAMPLE}"
    if not _CLASS_NAME.fullmatch(runner.wraps):
        return f"`{WRAPS_PARAM}` needs a module and a class, as in {_EXAMPLE}"
    if runner.wraps.startswith("galaxy_runner."):
        return f"the wrapped runner charges its jobs already: for Slurm, set `load` to {SLURM_RUNNER} instead"
    return None


def _problem_with_code(runner: Runner, galaxy: GalaxySetup, report: Report) -> str | None:
    module, _, name = runner.wraps.partition(":")
    roots = [*(root / "lib" for root in galaxy.possible_roots), *map(Path, sys.path)]
    if (source := _source_of(module, roots)) is None:
        if module.startswith("galaxy.") and _source_of(_GALAXYS_RUNNERS, roots):
            return f"Galaxy has no module {module}"
        report.skipped(f"whether {runner.wraps} can be loaded (its module is not on this command's path)")
    elif not re.search(rf"(?m)(class|import|as|,) {name}\b|^\s*{name} ?[,=]|import \*", source):
        close = difflib.get_close_matches(name, re.findall(r"(?m)^class (\w+)", source), n=1)
        return f"{module} has no class {name}" + (f"; did you mean {close[0]}?" if close else "")
    return None


def _source_of(module: str, roots: list[Path]) -> str | None:
    stem = module.replace(".", "/")
    for path in (root / name for root in roots for name in (f"{stem}.py", f"{stem}/__init__.py")):
        try:
            return path.read_text(errors="replace")
        except OSError:
            continue
    return None


def _check_package(runner: Runner, report: Report) -> None:
    for start, (module, package) in _NEEDS.items():
        if runner.wraps.startswith(f"{_GALAXYS_RUNNERS}.{start}") and find_spec(module) is None:
            report.warn(
                "missing_package",
                f"runner {runner.id}",
                f"the wrapped runner needs {package}, which this Python lacks and which Galaxy installs only "
                f"for a runner in `load`: run `pip install {package}` in Galaxy's environment",
            )
