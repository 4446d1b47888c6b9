"""Keeps the jobs that were imported from Galaxy, and the accounts that ran them.

Those accounts are no users of the books, so an import can neither accept an invitation nor earn an allowance.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, select

from accounting.database import Database, in_batches, insert_absent
from accounting.users import GalaxyAccount, GalaxyGroup, User, normal_address
from galaxy_runner.attempts.tables import imported_accounts, imported_jobs

_JOB, _ACCOUNT = imported_jobs.c, imported_accounts.c
_IDS_PER_PART = 100_000


class Identity(NamedTuple):
    """Of a job or an account. A restored Galaxy gives the same id to another."""

    galaxy_id: int
    created_at: float


class ImportedAccount(NamedTuple):
    """As Galaxy had it at the last import."""

    id: int
    galaxy_user_id: int
    created_at: float
    address: str | None
    galaxy_groups: tuple[GalaxyGroup, ...]
    # Its row then stays, so that no later import brings the person back.
    is_erased: bool

    @property
    def identity(self) -> Identity:
        return Identity(self.galaxy_user_id, self.created_at)

    @property
    def label(self) -> str:
        return self.address or f"Galaxy's user {self.galaxy_user_id}"

    def is_of(self, user: User) -> bool:
        account = GalaxyAccount(self.galaxy_user_id, self.created_at, self.address, 0, is_verified=False)
        return user.is_tied_to(account) or (self.address is not None and self.address == user.address)


class ImportedJobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def parts(self) -> list[ColumnElement[bool]]:
        """Conditions that together cover all jobs, so that no reading of them takes long."""
        job_id, parts = _JOB.galaxy_job_id, []
        first = self._database.rows(select(func.min(job_id)))[0][0]
        while first is not None:
            end = first + _IDS_PER_PART
            parts.append((job_id >= first) & (job_id < end))
            first = self._database.rows(select(func.min(job_id)).where(job_id >= end))[0][0]
        return parts

    def accounts(self) -> list[ImportedAccount]:
        """Those that are not erased."""
        return self._accounts(~_ACCOUNT.is_erased)

    def accounts_with(self, address: str) -> list[ImportedAccount]:
        return self._accounts(_ACCOUNT.address == normal_address(address)) if address.isprintable() else []

    def accounts_of(self, user: User) -> list[ImportedAccount]:
        alike = (_ACCOUNT.galaxy_user_id == user.galaxy_user_id) | (_ACCOUNT.address == (user.address or ""))
        return [each for each in self._accounts(alike) if each.is_of(user)]

    def note_accounts(
        self, accounts: Sequence[GalaxyAccount], groups: Mapping[int, Collection[GalaxyGroup]]
    ) -> dict[int, int]:
        """Add them or bring them up to date. Returns the numbers of those not erased, by Galaxy's id."""
        latest = {
            Identity(each.id, each.created_at): {
                "address": each.address,
                "galaxy_groups": tuple(sorted(groups.get(each.id, ()))),
            }
            for each in accounts
        }
        rows = [
            {"galaxy_user_id": galaxy_id, "created_at": created_at, "is_erased": False, **values}
            for (galaxy_id, created_at), values in sorted(latest.items())
        ]
        is_among = _ACCOUNT.galaxy_user_id.in_([each.id for each in accounts])
        kept = select(imported_accounts).where(is_among, ~_ACCOUNT.is_erased).order_by(_ACCOUNT.id)
        numbers = {}
        with self._database.transaction() as connection:
            insert_absent(connection, imported_accounts, rows)
            for known in [ImportedAccount(*row) for row in connection.execute(kept.with_for_update())]:
                if values := latest.get(known.identity):
                    numbers[known.galaxy_user_id] = known.id
                    if known._replace(**values) != known:  # type: ignore[arg-type]
                        connection.execute(imported_accounts.update().filter_by(id=known.id).values(values))
        return numbers

    def seconds_since_end(self, first_id: int, last_id: int) -> dict[Identity, float]:
        """For each job with such an id, how long it had been over when it was imported."""
        query = select(_JOB.galaxy_job_id, _JOB.created_at, _JOB.imported_at - _JOB.ended_at)
        rows = self._database.rows(query.where(_JOB.galaxy_job_id.between(first_id, last_id)))
        return {Identity(job_id, created_at): seconds for job_id, created_at, seconds in rows}

    def replace(self, outdated: Collection[Identity], rows: Sequence[Mapping[str, Any]]) -> None:
        """All or nothing. The jobs of a person who has been erased meanwhile are left out."""
        if not (outdated or rows):
            return
        with self._database.transaction() as connection:
            allowed: set[int | None] = {None}
            for batch in in_batches(sorted({row["account_id"] for row in rows} - allowed)):
                kept = select(_ACCOUNT.id).where(_ACCOUNT.id.in_(batch), ~_ACCOUNT.is_erased)
                allowed.update(connection.scalars(kept.order_by(_ACCOUNT.id).with_for_update()))
            for job_id, made_at in outdated:
                connection.execute(imported_jobs.delete().filter_by(galaxy_job_id=job_id, created_at=made_at))
            insert_absent(connection, imported_jobs, [row for row in rows if row["account_id"] in allowed])

    def erase_user(self, user: User) -> None:
        identities = {each.identity for each in self.accounts_of(user)}
        if user.galaxy_user_id is not None and user.galaxy_created_at is not None:
            # An import may be about to meet them.
            identities.add(Identity(user.galaxy_user_id, user.galaxy_created_at))
        for identity in sorted(identities):
            self.erase(identity)

    def erase(self, account: Identity) -> None:
        """Their jobs go too, since no sum in the books depends on them."""
        which = {"galaxy_user_id": account.galaxy_id, "created_at": account.created_at}
        blank = {"address": None, "galaxy_groups": (), "is_erased": True}
        with self._database.transaction() as connection:
            insert_absent(connection, imported_accounts, [{**which, **blank}])
            connection.execute(imported_accounts.update().filter_by(**which).values(blank))
            number = connection.execute(select(_ACCOUNT.id).filter_by(**which)).scalar_one()
            connection.execute(imported_jobs.delete().filter_by(account_id=number))

    def _accounts(self, condition: Any) -> list[ImportedAccount]:
        rows = self._database.rows(select(imported_accounts).where(condition))
        return [ImportedAccount(*row) for row in rows]
