"""Compares Galaxy's and Slurm's releases with those that docs/installation.md supports."""

import contextlib
import re
from importlib import metadata
from pathlib import Path

from galaxy_runner.check.galaxy_setup import GalaxySetup
from galaxy_runner.check.report import Report, Severity

# The oldest and the newest.
_SUPPORTED = {"Galaxy": ("26.0", "26.1"), "Slurm": ("22.05", "26.05")}
_VERSION_FILES = ("lib/galaxy/version/__init__.py", "lib/galaxy/version.py")
_MAJOR = re.compile(r"""^VERSION_MAJOR = ["']([^"']+)""", re.MULTILINE)


def check_galaxy_version(galaxy: GalaxySetup, report: Report) -> None:
    """Imports nothing: a Galaxy that runs from a clone is not on this command's path."""
    for root in galaxy.possible_roots:
        if version := _version_of_clone(root):
            check_version("Galaxy", version, f" in {root}", report)
            return
    try:
        check_version("Galaxy", metadata.version("galaxy-app"), "", report)
    except metadata.PackageNotFoundError:
        report.skipped("Galaxy's version (name a galaxy.yml that has `gravity.galaxy_root`)")


def check_version(program: str, version: str, location: str, report: Report) -> None:
    oldest, newest = _SUPPORTED[program]
    release, what = _release(version), f"{program} {version}{location}"
    if not release:
        report.skipped(f"{program}'s version")
    elif _release(oldest) <= release <= _release(newest):
        report.passed(f"{what} is supported")
    else:
        is_older = release < _release(oldest)
        advice = f"upgrade {program}" if is_older else "look for a newer galaxy-bursar, or observe first"
        message = f"this release is not supported, only {oldest} to {newest}: {advice}"
        report.add(Severity.FAULT if is_older else Severity.WARNING, "unsupported_version", what, message)


def _version_of_clone(root: Path) -> str | None:
    for name in _VERSION_FILES:
        with contextlib.suppress(OSError):
            if found := _MAJOR.search((root / name).read_text(errors="replace")):
                return found[1]
    return None


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
