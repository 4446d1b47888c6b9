"""The side of a run that a project pays for: its quote, its pilots and its bill."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.settlement import costs_of
from galaxy_runner.attempts.site import Site
from replica_exchange.errors import BadInput
from replica_exchange.manager import uses_mpi
from replica_exchange.pilots.fleet import Fleet, pilots_of
from replica_exchange.pilots.orders import Order, Quote, digest, make_orders, quote
from replica_exchange.pilots.placement import plan_lanes
from replica_exchange.run import Run


@dataclass(frozen=True)
class Charge:
    name: str
    key: str
    project: str
    slurm_job_id: str | None
    state: str
    outcome: str | None
    cpu_seconds: int
    # None while it is not settled.
    cost: int | None


class PaidRun:
    def __init__(self, run: Run, bursar_config: Path) -> None:
        self._run = run
        self._site = Site(bursar_config)
        # A copy of the directory is another run, and must not take this one's pilots.
        self._name = digest(run.history.heading.run_id, str(run.home))
        self._orders: list[Order] = []
        self._user_id = 0

    def quote(self, email: str | None) -> list[Quote]:
        """Checks the payer and every site, and holds nothing."""
        run, settings = self._run, self._run.config.settings
        self._user_id = self._find_user(email)
        sites = {name: site for name, site in run.config.sites.items() if site.uses_slurm}
        threads = {
            name: 1
            if settings.adaptive_replica_size or uses_mpi(run.engine, site)
            else settings.cores_per_replica
            for name, site in sites.items()
        }
        self._orders = make_orders(sites, run.home, self._name, self._user_id, self._project_field(), threads)
        if not all(site.is_remote for site in sites.values()):
            self._site.cluster.refresh()
        return [quote(self._site, order, self._user_id) for order in self._orders]

    def idle_cores(self, quotes: Sequence[Quote]) -> int:
        """Those that no replica gets when all the pilots run."""
        settings, cores = self._run.config.settings, [quote.cpus for quote in quotes]
        lanes = plan_lanes(cores, settings.replicas, settings.fixed_replica_cores)
        return sum(cores) - sum(lane.cores for lane in lanes)

    @contextlib.contextmanager
    def pilots(self, tell: Callable[[str], None]) -> Iterator[Fleet]:
        """Those of the last quote."""
        fleet = Fleet(
            self._site,
            self._orders,
            run_name=self._name,
            created_at=self._run.history.heading.created_at,
            user_id=self._user_id,
            idle_seconds=self._run.config.settings.idle_seconds,
            tell=tell,
        )
        with fleet:
            yield fleet
        for workspace in fleet.workspaces:
            try:
                workspace.clear()
            except NoAnswer as silence:
                tell(f"{workspace.root} could not be emptied, and can be deleted: {silence}")

    def bill(self) -> list[Charge]:
        pilots = pilots_of(self._site, self._name, self._run.history.heading.created_at)
        costs = costs_of(self._site.bank, pilots)
        return [
            Charge(
                attempt.destination,
                attempt.key,
                attempt.project,
                attempt.external_id,
                attempt.state.shown,
                attempt.outcome.value if attempt.outcome else None,
                sum(run.resources.cpus * run.seconds for run in attempt.runs or ()),
                costs[attempt.key],
            )
            for attempt in pilots
        ]

    def _find_user(self, email: str | None) -> int:
        if not email:
            raise BadInput("Pilots are paid for in somebody's name: give -u EMAIL, or the key user.")
        people = self._site.books.people
        user = people.invite(email) if self._site.bank.has_own_users else people.find(email)
        if user is None:
            raise BadInput(f"The bank does not know {email}. An administrator can add them to a project.")
        return user.id

    def _project_field(self) -> str:
        """On the form, a project outranks the user's default, as one that the file names must."""
        config = self._site.config
        name = config.field_for("project")
        if name is None and any(site.project for site in self._run.config.sites.values()):
            raise BadInput(
                f"allocation cannot be used, since no field under `form` in {config.path} means project."
            )
        return name or ""
