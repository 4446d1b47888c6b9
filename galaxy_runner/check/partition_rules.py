"""Checks of the listed partitions against Slurm's rules on who may use them, and on preemption."""

from collections.abc import Iterator
from contextlib import suppress

from cluster_state.slurm.standing import WALL_SECONDS
from cluster_state.slurm.terms import Applicant, is_preemptible, terms_of
from galaxy_runner.check.galaxy_setup import GalaxySetup
from galaxy_runner.check.report import Report
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView
from galaxy_runner.policy.hardware import applicant_of
from galaxy_runner.policy.wording import duration
from galaxy_runner.spec import SpecError, parse_spec


def check_partition_rules(config: Config, galaxy: GalaxySetup, view: ClusterView, report: Report) -> None:
    snapshot, standing = view.snapshot, view.standing
    assert snapshot
    if standing.trouble:
        message = f"associations and QoS cannot be read, so jobs are routed without them: {standing.trouble}"
        report.warn("unread_associations", "Slurm's accounting", message)
    applicants = set(_applicants(config, galaxy))
    listed = [entry for entry in config.partitions if entry.name in snapshot.queues_by_name]
    for entry in listed if applicants else ():
        queue, where = snapshot.queues_by_name[entry.name], f"partition {entry.name}"
        terms = [terms_of(queue, snapshot.rules, standing, each) for each in applicants]
        walls = [each.limits.get(WALL_SECONDS) for each in terms if not each.bar]
        if not walls:
            # Only a destination that is not known here could name it with another account or QoS.
            if galaxy.job_conf or not entry.only_when_named:
                report.warn(
                    "closed_partition", where, f"it gets no job, as it {min(each.bar for each in terms)}"
                )
        elif all(walls) and (most := max(filter(None, walls))) < config.defaults.seconds:
            message = (
                f"its QoS or Galaxy's association allows {duration(most)}, which is less than `defaults.time`"
            )
            report.warn("short_partition", where, f"{message}, so jobs that name no time cannot use it")
    routed = [snapshot.queues_by_name[entry.name] for entry in listed if not entry.only_when_named]
    risky = [is_preemptible(queue, snapshot.rules, standing) for queue in routed]
    for index, queue in enumerate(routed):
        if risky[index] and not all(risky[index:]):
            report.warn(
                "preemptible_partition",
                f"partition {queue.name}",
                "Slurm may preempt its jobs, and it is listed before a partition that is safe from that: "
                "move it to the end, or mark it `only_when_named`",
            )


def _applicants(config: Config, galaxy: GalaxySetup) -> Iterator[Applicant]:
    """The accounts and QoS under which the portal submits."""
    own = [] if galaxy.job_conf else [Applicant()]
    for destination in galaxy.destinations:
        with suppress(SpecError):
            own.append(applicant_of(parse_spec(destination.sample_spec), galaxy.hides_identity(destination)))
    for applicant in own:
        yield applicant
        yield from (applicant._replace(account=account) for account in config.slurm_accounts.values())
