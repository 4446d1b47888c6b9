"""The database, the people and the bank that a configuration names."""

import os
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from accounting.allowances import Allowance
from accounting.bank import AccountBalance, Balance, Bank, Denied, Payer, UnknownProject
from accounting.banks import ledger_has_been_used, open_bank
from accounting.database import Database, SchemaMismatch
from accounting.people import NEWCOMER_ID, People
from galaxy_runner.config import Config, ConfigError

if TYPE_CHECKING:
    from accounting.administration import Administration


@dataclass(frozen=True)
class Books:
    database: Database
    people: People
    bank: Bank

    @cached_property
    def admin(self) -> "Administration":
        from accounting.administration import Administration

        return Administration(self.database, self.bank)

    def user_id_of(self, who: str) -> int:
        """For an address that has not been seen, one by which to ask the bank about it."""
        known = self.people.look_up(who)
        return known.id if known else self.bank.newcomer_id(who)

    def spendable(self, project: str | None, who: str, machine: str | None) -> tuple[Balance, str | None]:
        """What a hold would find, in one project or in all of the user's. With nothing, there is a reason."""
        user_id, machine = self.user_id_of(who), machine or self.bank.machine
        note = f"Nobody with the address {who} has been seen yet." if user_id == NEWCOMER_ID else None
        # By name too, since each project may have one that is not opened yet.
        accounts: dict[tuple[int, str], AccountBalance] = {}
        allowances: dict[Allowance, None] = {}
        cap = None
        for name in self.bank.membership(user_id, machine) if project is None else [project]:
            try:
                found = self.bank.balance(Payer(user_id, name, machine))
            except UnknownProject:
                raise
            except Denied as refusal:
                note = str(refusal)
            else:
                accounts.update(((account.id, account.name), account) for account in found.accounts)
                allowances.update(dict.fromkeys(found.allowances))
                cap = found.cap if project else None
        return Balance(tuple(accounts.values()), cap, tuple(allowances)), note


def open_books(config: Config, database: Database | None = None) -> Books:
    """Connects to nothing yet. Pass the open database to take up edited settings without new connections."""
    if database is None:
        refuse_to_overlook_gold(config)
        database = Database(config.database_url)
    defaults = config.defaults
    bank = open_bank(
        database, config.gold, config.rates, config.bank, defaults.project, defaults.anonymous_project
    )
    return Books(database, People(database), bank)


def refuse_to_overlook_gold(config: Config) -> None:
    """GOLDDB marks a site whose credits are in Gold, and whose jobs an empty ledger would all refuse."""
    if not os.environ.get("GOLDDB") or config.model_fields_set & {"gold", "database_url"}:
        return
    with closing(Database(config.database_url, opens_older=True)) as database, suppress(SchemaMismatch):
        if ledger_has_been_used(database):
            return
    raise ConfigError(
        f"GOLDDB is set, but {config.path} names no bank. To keep Gold, add a `gold` section with address, "
        "key_file, actor and machine. To leave it with every credit, run `bursar import-gold`. "
        "To start an empty ledger, add `database: bursar.sqlite` or unset GOLDDB."
    )
