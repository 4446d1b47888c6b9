"""The choice between the two banks."""

from sqlalchemy import select

from accounting.bank import Bank
from accounting.database import Database
from accounting.gold.settings import GoldSettings
from accounting.gold.tables import imports
from accounting.ledger import Ledger
from accounting.settings import BankSettings, Rates
from accounting.tables import allocations


def open_bank(
    database: Database,
    gold: GoldSettings | None,
    rates: Rates,
    settings: BankSettings,
    default_project: str | None,
    anonymous_project: str | None,
) -> Bank:
    """Gold if one is named, and else the built-in ledger. Connects to nothing yet."""
    if gold:
        from accounting.gold.bank import GoldBank

        return GoldBank(database, gold)
    return Ledger(
        database, rates, settings, default_project=default_project, anonymous_project=anonymous_project
    )


def ledger_has_been_used(database: Database) -> bool:
    """Whether it was ever given credits, or Gold's books."""
    return bool(database.rows(select(allocations).limit(1)) or database.rows(select(imports)))
