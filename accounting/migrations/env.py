"""Runs the migrations inside the transaction that `Database.upgrade` opened."""

from alembic import context

from accounting.database.sql import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
context.run_migrations()
