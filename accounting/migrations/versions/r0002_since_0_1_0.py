"""The changes since release 0.1.0."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _date_addresses()
    _record_values()
    _let_holds_grow()
    _name_every_state()


def _name_every_state() -> None:
    op.execute("UPDATE bursar_attempts SET state = 'holding' WHERE state = 'waiting' AND hold_sent")
    op.execute(
        "UPDATE bursar_attempts SET state = 'missing' WHERE state = 'submitted' AND deadline_at IS NOT NULL"
    )
    op.execute(
        "UPDATE bursar_attempts SET state = 'measuring', usage_source = NULL "
        "WHERE state = 'ended' AND usage_source = 'pending'"
    )
    with op.batch_alter_table("bursar_attempts") as table:
        table.drop_column("hold_sent")
        table.alter_column("slurm_job_id", new_column_name="external_id")


def _date_addresses() -> None:
    for column in (
        sa.Column("galaxy_created_at", sa.Double),
        sa.Column("address_since", sa.Double, nullable=False, server_default="0"),
        sa.Column("verified", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("claimed_email", sa.Text),
        sa.Column("named_at", sa.Double),
        sa.Column("erased", sa.Boolean, nullable=False, server_default=sa.false()),
    ):
        op.add_column("bursar_users", column)
    op.create_index("bursar_users_by_claim", "bursar_users", ["claimed_email"])
    op.create_index("bursar_users_by_former_email", "bursar_users", ["former_email"])
    # A bound account existed by now. An invitation is as old as the first change that names it.
    op.execute(
        f"""
        UPDATE bursar_users SET address_since = CASE
            WHEN galaxy_user_id IS NOT NULL THEN {time.time()}
            ELSE COALESCE((SELECT MIN(at) FROM bursar_changes WHERE user_id = bursar_users.id), 0)
        END
        """
    )
    op.create_table(
        "bursar_vouching",
        sa.Column("by_activation", sa.Boolean, nullable=False),
        sa.Column("by_provider", sa.Boolean, nullable=False),
    )


def _let_holds_grow() -> None:
    for table in ("bursar_bookings", "bursar_gold_bookings"):
        op.add_column(table, sa.Column("grown_seconds", sa.BigInteger))


def _record_values() -> None:
    for name in ("value_before", "value_after"):
        op.add_column("bursar_changes", sa.Column(name, sa.Text))
