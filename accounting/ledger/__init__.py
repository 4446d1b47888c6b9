"""The built-in bank."""

from accounting.allocations import Period
from accounting.ledger.accounts import AccountRef
from accounting.ledger.bank import Ledger
from accounting.reports import Scope

__all__ = ["AccountRef", "Ledger", "Period", "Scope"]
