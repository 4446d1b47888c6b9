"""`bursar init`."""

import os
import re
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from cluster_state.commands import DEFAULT_TIMEOUT_SECONDS
from cluster_state.readers import read_cluster
from galaxy_bursar.cli.common import Invocation, operator, writing
from galaxy_bursar.cli.output import print_json, say
from galaxy_bursar.samples import read_sample
from galaxy_runner.config_file import mark_as_saved


def init(
    call: Invocation,
    from_slurm: Annotated[
        bool, typer.Option("--from-slurm", help="Draft the partitions from the live cluster.")
    ] = False,
) -> None:
    """Write bursar.yml unless there is one; create or upgrade the database."""
    from accounting.database.moving import INIT_REASON
    from galaxy_runner.slurm.presence import is_installed

    text = read_sample("bursar.yml")
    drafted: list[dict[str, object]] = []
    if from_slurm:
        from cluster_state.slurm.standing import read_portals_standing
        from galaxy_runner.policy.draft import draft_partitions, most_seconds

        snapshot = read_cluster()
        standing = read_portals_standing(snapshot, DEFAULT_TIMEOUT_SECONDS)
        drafted = draft_partitions(snapshot, standing)
        first = snapshot.queues_by_name[str(drafted[0]["name"])] if drafted else None
        text = _adapted(text, drafted, most_seconds(first, snapshot, standing) if first else None)
    wrote_config = _write_new(call.config, text)
    settings = call.settings
    books, defaults = call.books, settings.defaults
    with closing(books.database) as database:
        database.upgrade()
        created = books.admin.projects.add_defaults(
            defaults.project, defaults.anonymous_project, operator(INIT_REASON)
        )
    warnings = [f"{key} in {settings.path}: {advice}." for key, advice in settings.retired_settings.items()]
    changed = wrote_config or database.was_changed
    if call.as_json:
        facts = {"config": settings.path, "wrote_config": wrote_config, "database": str(database)}
        lists = {"created_projects": created, "drafted_partitions": drafted, "warnings": warnings}
        print_json({**facts, **lists, "changed": changed})
        return
    to_do = "put your cluster's partitions in it" if is_installed() else "set your limits and rates in it"
    to_do = "review the partitions drafted in it" if drafted else to_do
    say(f"Wrote {settings.path}; {to_do}." if wrote_config else f"Kept {settings.path}.")
    if drafted and not wrote_config:
        say(f"These are the cluster's partitions, to copy into it:\n{_as_yaml(drafted)}")
    say(f"The database {database} is ready." + ("" if changed else " It was so before; nothing changed."))
    for project in created:
        say(f"Created project {project}. Give it shared hours with `bursar deposit -p {project} --hours H`.")
    for warning in warnings:
        say(warning)


def _as_yaml(partitions: list[dict[str, object]]) -> str:
    import yaml

    entries = (
        yaml.safe_dump(each, default_flow_style=True, sort_keys=False, width=1000) for each in partitions
    )
    return "partitions:\n" + "".join(f"  - {entry}" for entry in entries)


def _adapted(sample: str, drafted: list[dict[str, object]], most: int | None) -> str:
    """The sample with these partitions, and a default time within the `most` seconds of the first."""
    from galaxy_runner.policy.draft import SAMPLE_DEFAULT_SECONDS, written_time

    text = re.sub(r"(?m)^partitions:\n(  - .*\n)+", lambda _: _as_yaml(drafted), sample)
    if most and most < SAMPLE_DEFAULT_SECONDS:
        return text.replace("time: 24h", f"time: {written_time(most)}", 1)
    return text


def _write_new(path: Path, text: str) -> bool:
    if os.path.lexists(path):
        return False
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # It may come to hold the database's password.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640), "wb") as file:
            file.write(text.encode())
        mark_as_saved(path)
    return True
