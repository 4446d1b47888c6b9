"""`bursar glue`: a BDII plugin for any of the four batch systems."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cluster_state.files import UnreadableFile, read_text
from cluster_state.snapshot import describe
from galaxy_bursar.cli import options
from galaxy_bursar.cli.cluster_source import ClusterSource, cluster_settings
from galaxy_bursar.cli.common import CommandError, Invocation, expecting
from galaxy_bursar.cli.output import print_json, warn
from galaxy_bursar.cli.status import print_groups, print_totals

if TYPE_CHECKING:
    from cluster_state.glue import Target

_MOST_LDIF_MB = 20


def glue(
    call: Invocation,
    glue1_ldif: Annotated[
        Path | None, typer.Option("--glue1-ldif", metavar="FILE", help="The site's static GLUE 1.3 entries.")
    ] = None,
    glue2_ldif: Annotated[
        Path | None, typer.Option("--glue2-ldif", metavar="FILE", help="The site's static GLUE 2.0 entries.")
    ] = None,
    console: Annotated[
        bool, typer.Option("--console", help="Print slots and jobs per VO, for people.")
    ] = False,
    batch_system: options.System = None,
    scheduler: options.Scheduler = None,
    nodes_file: options.NodesFile = None,
    jobs_file: options.JobsFile = None,
    queues_files: options.QueuesFile = None,
) -> None:
    """Publish the cluster's state to the grid information system."""
    from cluster_state.glue import dynamic_entries, find_queue, format_ldif, glue1_targets, glue2_targets

    if not (glue1_ldif or glue2_ldif or console):
        raise CommandError("Say what to print: --glue1-ldif FILE, --glue2-ldif FILE or --console")
    settings = cluster_settings(call)
    source = ClusterSource(settings, batch_system, scheduler, nodes_file, jobs_file, queues_files or ())
    targets = _read_targets(glue1_ldif, glue1_targets) + _read_targets(glue2_ldif, glue2_targets)
    snapshot = source.read()
    if targets and source.is_saved and not (snapshot.nodes and (jobs_file or snapshot.lists_all_jobs)):
        raise CommandError("Publishing from saved output needs both --nodes-file and --jobs-file")
    if targets and not snapshot.lists_all_jobs:
        warn("The job counts may be too low: the scheduler hides other users' jobs, or the list is partial.")
    for name in sorted({each.queue for each in targets if not find_queue(snapshot, each, settings.glue)}):
        known = ", ".join(snapshot.queues_by_name) or "none"
        warn(f"The queue {name!r} is published as closed: the scheduler's queues are {known}.")
    entries = dynamic_entries(snapshot, targets, settings.glue, time.time())
    if call.as_json:
        facts = describe(snapshot)
        print_json({key: facts[key] for key in ("slots", "jobs", "groups")} | {"entries": entries})
        return
    if console:
        print_totals(snapshot)
        print_groups(snapshot)
    if entries:
        typer.echo("\n" * console + format_ldif(entries), nl=False)


def _read_targets(path: Path | None, find: Callable[[str], list["Target"]]) -> list["Target"]:
    from cluster_state.glue import BadStaticFile

    try:
        with expecting(UnreadableFile):
            return find(read_text(path, _MOST_LDIF_MB)) if path else []
    except BadStaticFile as error:
        raise CommandError(f"{path}: {error}") from None
