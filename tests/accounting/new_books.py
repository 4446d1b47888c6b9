"""New books as a copy of ones that were migrated once, which is several times quicker."""

import secrets
import tempfile
import time
from contextlib import closing
from functools import cache
from pathlib import Path

from sqlalchemy import NullPool, create_engine, make_url, text

from accounting.database import Database

_TEMPLATE = "new_books"


def create_books(database: Database) -> None:
    """As `database.upgrade()`, which it is if anything is there already."""
    if not (_copy_file(database.path) if database.path else _copy_on_server(make_url(database.url))):
        database.upgrade()
        return
    # What the migrations draw anew each time. Tests that share a Slurm tell their jobs apart by the name.
    with database.transaction() as connection:
        values = {"name": secrets.token_hex(4), "now": time.time()}
        connection.execute(text("UPDATE bursar_installation SET name = :name, created_at = :now"), values)
        connection.execute(
            text("UPDATE bursar_gold_namespace SET prefix = 'bursar.' || :name || '.'"), values
        )


def _copy_file(path):
    if path.exists():
        return False
    path.touch(0o660)
    path.write_bytes(_migrated_file())
    return True


@cache
def _migrated_file():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "bursar.sqlite")
        with closing(Database(path)) as database:
            database.upgrade()
        return path.read_bytes()


def _copy_on_server(url):
    with _connect(url) as connection:
        if connection.scalar(text("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'")):
            return False
    server = url.set(database="postgres")
    _migrate_template(server)
    with _connect(server) as connection:
        connection.exec_driver_sql(f"DROP DATABASE {url.database} WITH (FORCE)")
        connection.exec_driver_sql(f"CREATE DATABASE {url.database} TEMPLATE {_TEMPLATE}")
    return True


@cache
def _migrate_template(server):
    with _connect(server) as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {_TEMPLATE}")
    with closing(Database(server.set(database=_TEMPLATE).render_as_string(hide_password=False))) as database:
        database.upgrade()


def _connect(url):
    return create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect()
