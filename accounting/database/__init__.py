"""The product's database: SQLite for one host, PostgreSQL for several."""

from accounting.database.connections import SCHEMA_REVISION, Database, SchemaMismatch, error_cause
from accounting.database.sql import VERSION_TABLE, Serial, in_batches, in_pages, insert_if_absent, metadata
from accounting.database.urls import InvalidDatabaseUrl, parse_url, without_password

__all__ = [
    "SCHEMA_REVISION",
    "VERSION_TABLE",
    "Database",
    "InvalidDatabaseUrl",
    "SchemaMismatch",
    "Serial",
    "error_cause",
    "in_batches",
    "in_pages",
    "insert_if_absent",
    "metadata",
    "parse_url",
    "without_password",
]
