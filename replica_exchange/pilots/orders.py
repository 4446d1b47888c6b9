"""Turns sites into the pilots to ask for, and prices them by the site's policy. Nothing is held here."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cluster_state.commands import CommandFailed, NoAnswer, run_command
from cluster_state.remote import LOGIN, cluster_behind
from galaxy_runner.attempts.jobs_ahead import assess_newcomer
from galaxy_runner.attempts.site import Site
from galaxy_runner.policy import Request
from galaxy_runner.spec import Memory, Option, SpecError, parse_spec
from replica_exchange.errors import BadInput, RunFailed
from replica_exchange.pilots.workspace import Workspace
from replica_exchange.settings import SiteSettings

# An executable with a bare name is not looked for, since only the nodes may have it.
_INSPECT_SITE = """
for program in sbatch srun ${1:+rsync}; do
    command -v $program >/dev/null || { echo "$program is not on its PATH" >&2; exit 1; }
done
case $2 in
/*) [ -x "$2" ] || { echo "there is no program $2" >&2; exit 1; } ;;
*/*) echo "executable must be a bare name or a full path" >&2; exit 1 ;;
esac
id -un && id -u && pwd
"""


@dataclass(frozen=True)
class Order:
    name: str
    # The same for the same order, so that a resumed run finds its pilots, and changed ones are replaced.
    id_tag: str
    request: Request
    workspace: Workspace
    unix_uid: int
    settings: SiteSettings


@dataclass(frozen=True)
class Quote:
    """The most that a pilot can cost."""

    name: str
    project: str
    partition: str | None
    cpus: int
    seconds: int
    price: int
    available: int
    message: str
    # What the user may still hold, if the project is open to all.
    share_available: int | None
    # What any cap of theirs has left.
    cap_available: int | None


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:12]


def make_orders(
    sites: Mapping[str, SiteSettings],
    home: Path,
    run_name: str,
    user_id: int,
    project_field: str,
    threads_per_task: Mapping[str, int],
) -> list[Order]:
    """Asks each site who we are there, and so raises NoAnswer for one that cannot be reached."""
    orders = []
    for name, site in sites.items():
        workspace, unix_uid = _visit(name, site, home, f"remd-{run_name}-{digest(name)[:6]}")
        native_spec = _native_spec(name, site, workspace.login, threads_per_task[name])
        form = {project_field: site.project} if site.project else {}
        request = Request(native_spec, form=form, whole_hold=True)
        for number in range(1, site.pilots + 1):
            tag = f"pilot_{digest(run_name, name, number, request, workspace, user_id)}"
            label = f"{name} {number}" if site.pilots > 1 else name
            orders.append(Order(label, tag, request, workspace, unix_uid, site))
    return orders


def _visit(name: str, site: SiteSettings, home: Path, directory_name: str) -> tuple[Workspace, int]:
    host = site.host if site.is_remote else None
    inspect = ["sh", "-c", _INSPECT_SITE, "sh", site.working_dir_root or "", site.executable or ""]
    try:
        user, uid, start = run_command(inspect, login=host).splitlines()
    except CommandFailed as failure:
        raise BadInput(f"[{name}] {site.host} cannot run pilots: {failure.stderr}.") from None
    except NoAnswer as silence:
        raise NoAnswer(f"[{name}] {silence}") from None
    if not site.working_dir_root:
        return Workspace(home, home), int(uid)
    if host is None:
        root = home.parent / os.path.expanduser(site.working_dir_root)
        return Workspace(home, root / directory_name), int(uid)
    # With the user's name, so that `reconcile` looks with the same eyes whoever runs it.
    login = f"{user}@{host.rpartition('@')[2]}"
    if not LOGIN.fullmatch(login):
        raise BadInput(f"[{name}] The user name {user!r} on {site.host} cannot be given to ssh.")
    root = Path(start, site.working_dir_root.removeprefix("~/"), directory_name)
    return Workspace(home, root, login), int(uid)


def _native_spec(name: str, site: SiteSettings, login: str | None, threads: int) -> str:
    """A task's threads must share a node, which --cpus-per-task ensures."""
    size = f"--ntasks={site.cores_per_pilot // threads}" + (
        f" --cpus-per-task={threads}" if threads > 1 else ""
    )
    try:
        spec = parse_spec(f"{site.pilot_options} {size}")
    except SpecError as error:
        raise BadInput(f"[{name}] pilot_options: {error}.") from None
    if spec.clusters or spec.project:
        raise BadInput(
            f"[{name}] pilot_options: name the cluster with host, and the project with allocation."
        )
    spec = replace(
        spec,
        clusters=(cluster_behind(login),) if login else (),
        partitions=(site.partition,) if site.partition else spec.partitions,
        seconds=site.seconds or spec.seconds,
        memory=Memory(site.memory_mb_per_cpu, "cpu") if site.memory_mb_per_cpu else spec.memory,
        # Its work moves to another pilot, and a second run would cost more than was quoted.
        options=(*spec.without("requeue", "no-requeue").options, Option("no-requeue", None)),
    )
    return spec.render()


def quote(site: Site, order: Order, user_id: int) -> Quote:
    """Raises RunFailed for a pilot that would be refused."""
    request = replace(order.request, user_default_project=site.books.people.get(user_id).preferred_project)
    with site.frozen_config():
        answer = assess_newcomer(request, site.config, site.cluster.view(), site.books, user_id)
    if answer.action == "refuse":
        raise RunFailed(f"Pilot {order.name} is refused. {answer.message}")
    assert answer.decision
    assert answer.balance
    return Quote(
        order.name,
        answer.project,
        answer.decision.spec.partition,
        answer.decision.resources.cpus,
        answer.seconds,
        answer.price,
        answer.balance.available,
        answer.message,
        answer.share_available,
        max(answer.cap.available, 0) if answer.cap else None,
    )
