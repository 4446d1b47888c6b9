"""The product's database: SQLite for one host, PostgreSQL for several."""

from accounting.database.connections import Database, SchemaMismatch, error_cause, mark_as_change
from accounting.database.sql import (
    in_batches,
    in_pages,
    insert_absent,
    insert_if_absent,
    insert_row,
    metadata,
    streamed,
)
from accounting.database.urls import InvalidDatabaseUrl, parse_url, without_password

__all__ = [
    "Database",
    "InvalidDatabaseUrl",
    "SchemaMismatch",
    "error_cause",
    "in_batches",
    "in_pages",
    "insert_absent",
    "insert_if_absent",
    "insert_row",
    "mark_as_change",
    "metadata",
    "parse_url",
    "streamed",
    "without_password",
]
