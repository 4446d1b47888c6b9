"""Copies Gold's PostgreSQL database into the built-in ledger."""

from accounting.gold.importing.copying import ImportOptions, import_gold
from accounting.gold.importing.report import ImportReport
from accounting.gold.importing.source import open_source
from accounting.gold.importing.target import ImportRefused

__all__ = ["ImportOptions", "ImportRefused", "ImportReport", "import_gold", "open_source"]
