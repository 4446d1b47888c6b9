"""Puts what a release stored into the current directory, and upgrades it as an administrator would."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, NullPool, create_engine, select

from accounting.database import Database
from tests.accounting.gold.commands import bursar, configure

SERVERS = ["sqlite", pytest.param("postgresql", marks=pytest.mark.service)]
# Where the samples say that they were written.
_SITE = "/srv/galaxy"


def unpack(release, directory):
    return shutil.copytree(Path(__file__).with_name(release), directory, symlinks=True, dirs_exist_ok=True)


def load(dump, into, edit=""):
    with closing(sqlite3.connect(into)) as database:
        database.executescript(Path(dump).read_text().replace(_SITE, str(Path.cwd())) + edit)
        return database.execute("SELECT version_num FROM bursar_schema_version").fetchone()[0]


def _configure(**sections):
    """On top of the sample's own settings, if it has any."""
    path = Path("bursar.yml")
    configure(**(yaml.safe_load(path.read_text()) if path.exists() else {}) | sections)
    path.chmod(0o600)


def upgrade_on_sqlite(dump="books.sql", edit=""):
    load(dump, "bursar.sqlite", edit)
    _configure()
    bursar("database claim")
    bursar("init")
    return Path("bursar.sqlite")


def upgrade_on_postgresql(postgres, dump="books.sql", edit=""):
    """The rows go into the tables that the release's own migrations make there."""
    url, revision = postgres.create_database(), load(dump, "old.sqlite", edit)
    sample, server = create_engine("sqlite:///old.sqlite"), create_engine(url, poolclass=NullPool)
    with sample.connect() as reading, server.begin() as writing:
        migrations, tables = Config(), MetaData()
        migrations.set_main_option("script_location", "accounting:migrations")
        migrations.attributes["connection"] = writing
        command.upgrade(migrations, revision)
        tables.reflect(writing)
        for table in tables.sorted_tables:
            writing.execute(table.delete())
            if rows := [row._asdict() for row in reading.execute(select(table))]:
                writing.execute(table.insert(), rows)
        writing.execute(tables.tables["bursar_custody"].update().values(host=None))
    sample.dispose()
    _configure(database=url)
    with closing(Database(url)) as database:
        database.upgrade()
    return url


def upgraded(request, server, dump="books.sql", edit=""):
    if server == "sqlite":
        return closing(Database(upgrade_on_sqlite(dump, edit)))
    return closing(Database(upgrade_on_postgresql(request.getfixturevalue("postgres"), dump, edit)))
