"""The database, the people and the bank that a configuration names."""

import os
from contextlib import closing, suppress
from dataclasses import dataclass

from sqlalchemy import select

from accounting.database import Database, SchemaMismatch
from accounting.gold.bank import GoldBank
from accounting.gold.tables import imports
from accounting.ledger import Ledger
from accounting.people import NEWCOMER_ID, People
from accounting.tables import allocations
from galaxy_runner.config import Config, ConfigError


@dataclass(frozen=True)
class Books:
    database: Database
    people: People
    bank: Ledger | GoldBank

    def newcomer_id(self, email: str) -> int:
        """For one command to ask the bank about an address that has not been seen, creating nobody."""
        if isinstance(self.bank, GoldBank):
            self.bank.users.newcomer_address = email
        return NEWCOMER_ID


def open_books(config: Config, database: Database | None = None) -> Books:
    """Connects to nothing yet. Pass the open database to take up edited settings without new connections."""
    if database is None:
        refuse_to_overlook_gold(config)
        database = Database(config.database_url)
    if config.gold:
        return Books(database, People(database), GoldBank(database, config.gold))
    ledger = Ledger(
        database,
        config.rates,
        config.bank,
        default_project=config.defaults.project,
        anonymous_project=config.defaults.anonymous_project,
    )
    return Books(database, People(database), ledger)


def refuse_to_overlook_gold(config: Config) -> None:
    """GOLDDB marks a site whose credits are in Gold, and whose jobs an empty ledger would all refuse."""
    if not os.environ.get("GOLDDB") or config.model_fields_set & {"gold", "database_url"}:
        return
    with (
        closing(Database(config.database_url, opens_older=True)) as database,
        suppress(SchemaMismatch),
        database.reading() as connection,
    ):
        if any(connection.execute(select(table).limit(1)).first() for table in (allocations, imports)):
            return
    raise ConfigError(
        f"GOLDDB is set, but {config.path} names no bank. To keep Gold, add a `gold` section with address, "
        "key_file, actor and machine. To leave it with every credit, run `bursar import-gold`. "
        "To start an empty ledger, add `database: bursar.sqlite` or unset GOLDDB."
    )
