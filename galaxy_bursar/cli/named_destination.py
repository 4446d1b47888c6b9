"""The destination at which `explain` decides a job: from its options, or from Galaxy's job configuration."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from galaxy_bursar.cli.common import CommandError
from galaxy_runner.parameters import BILLING_RUNNER, OBSERVE_PARAM, RESOURCES_FINAL_PARAM, SPEC_PARAMS

if TYPE_CHECKING:
    from galaxy_runner.check.job_conf import Destination
    from galaxy_runner.policy import Request


class NamedDestination(NamedTuple):
    # That of a job whose user enters nothing.
    request: "Request"
    # None where it leaves that to the site.
    is_observed: bool | None
    notes: list[str]


def find_destination(
    name: str, job_conf: Path | None, wrapped_kind: str, spec: str, params: dict[str, str]
) -> NamedDestination:
    """`spec` and `params` replace what the file has."""
    from galaxy_runner.check.job_conf import Destination
    from galaxy_runner.parameters import as_bool
    from galaxy_runner.wrapped.sizes import KINDS

    if not name.isprintable():
        raise CommandError(f"--destination takes an id, not {name!r}.")
    if wrapped_kind and wrapped_kind not in KINDS.values():
        kinds = ", ".join(dict.fromkeys(KINDS.values()))
        raise CommandError(f"--runner is one of {kinds}. For another, give --job-conf and --destination.")
    found, its_kind, as_real_user = (
        _read(name, job_conf) if job_conf else (Destination(name, "", {}), "", False)
    )
    wrapped_kind = wrapped_kind or its_kind
    if spec and wrapped_kind:
        raise CommandError(
            "--spec is for the Slurm runner. Size a wrapped runner's job by --destination-param."
        )
    found = replace(found, params={**found.params, **params, **({SPEC_PARAMS[0]: spec} if spec else {})})
    is_final = as_bool(found.params.get(RESOURCES_FINAL_PARAM, found.from_tpv))
    blank = found.blank_request(wrapped_kind)
    computed = ["the specification"] * found.is_template
    if blank.size:
        used = {source.rpartition(" ")[2].lower() for source in blank.size.sources}
        computed = sorted(found.computed_params & used)
    return NamedDestination(
        replace(blank, resources_final=bool(is_final), as_real_user=as_real_user),
        as_bool(found.params.get(OBSERVE_PARAM)),
        [f"what TPV computes in {', '.join(computed)} is read as 1: --destination-param gives other values"]
        * bool(computed),
    )


def _read(name: str, job_conf: Path) -> tuple["Destination", str, bool]:
    """With the kind of its wrapped runner, if it has one, and whether its jobs run as the real user."""
    from galaxy_runner.check import read_galaxy_setup

    galaxy = read_galaxy_setup(job_conf)
    paying = {each.id: each for each in (*galaxy.destinations, *galaxy.wrapped_destinations)}
    if name not in paying:
        known = ", ".join(each.id for each in paying.values() if each.rule_of is None) or "none"
        raise CommandError(f"--destination needs one whose runner charges jobs. {job_conf} has {known}.")
    runner = (galaxy.runners | galaxy.billing_runners)[paying[name].runner]
    kind = runner.kind if runner.load == BILLING_RUNNER else ""
    return paying[name], kind, galaxy.runs_as_real_user(paying[name])
