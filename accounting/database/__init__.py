"""The product's database: SQLite for one host, PostgreSQL for several."""

from accounting.database.batches import BATCH_SIZE, in_batches
from accounting.database.connections import SCHEMA_REVISION, Database, SchemaMismatch, error_cause
from accounting.database.schema import VERSION_TABLE, Serial, metadata
from accounting.database.urls import InvalidDatabaseUrl, parse_url, without_password

__all__ = [
    "BATCH_SIZE",
    "SCHEMA_REVISION",
    "VERSION_TABLE",
    "Database",
    "InvalidDatabaseUrl",
    "SchemaMismatch",
    "Serial",
    "error_cause",
    "in_batches",
    "metadata",
    "parse_url",
    "without_password",
]
