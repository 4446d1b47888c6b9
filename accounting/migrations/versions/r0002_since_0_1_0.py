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
    _follow_jobs()
    _index_waits()
    _wrap_runners()
    _record_analyses()
    _account_for_resources()
    _add_caps()
    _take_members_from_groups()
    _add_requests()
    _add_allowances()
    _measure_jobs()
    _name_tool_families()
    _keep_imported_jobs()
    _waive_runs()


def _waive_runs() -> None:
    op.add_column("bursar_attempts", sa.Column("waived_seconds", sa.BigInteger))
    is_waived = sa.text("waived_seconds IS NOT NULL")
    op.create_index(
        "bursar_attempts_by_waiver",
        "bursar_attempts",
        ["ended_at"],
        sqlite_where=is_waived,
        postgresql_where=is_waived,
    )


def _measure_jobs() -> None:
    for name in ("tool_version", "measured_by", "too_small"):
        op.add_column("bursar_attempts", sa.Column(name, sa.Text, nullable=False, server_default=""))
    for name in ("input_bytes", "peak_mb", "cpu_seconds", "site_memory_mb", "site_seconds"):
        op.add_column("bursar_attempts", sa.Column(name, sa.BigInteger))


def _keep_imported_jobs() -> None:
    texts = ("tool", "tool_family", "tool_version", "destination", "measured_by")
    asked = ("input_bytes", "cpus", "asked_mb", "asked_seconds")
    used = ("peak_mb", "elapsed_seconds", "cpu_seconds")
    op.create_table(
        "bursar_imported_jobs",
        sa.Column("galaxy_job_id", sa.BigInteger, primary_key=True),
        sa.Column("created_at", sa.Double, primary_key=True),
        sa.Column("ended_at", sa.Double, nullable=False),
        sa.Column("has_succeeded", sa.Boolean, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in texts),
        *(sa.Column(name, sa.BigInteger) for name in (*asked, *used)),
        sa.Column("account_id", sa.Integer),
        *(
            sa.Column(name, sa.Text, nullable=False, server_default="")
            for name in ("native_spec", "free_because", "timed_by")
        ),
        sa.Column("nodes", sa.BigInteger, nullable=False, server_default="1"),
        sa.Column("gpus", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("imported_at", sa.Double, nullable=False, server_default="0"),
    )
    op.create_index("bursar_imported_jobs_by_tool", "bursar_imported_jobs", ["tool_family", "ended_at"])
    op.create_index("bursar_imported_jobs_by_account", "bursar_imported_jobs", ["account_id"])
    op.create_table(
        "bursar_imported_accounts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("galaxy_user_id", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("address", sa.Text),
        sa.Column("galaxy_groups", sa.Text, nullable=False),
        sa.Column("is_erased", sa.Boolean, nullable=False),
    )
    identity = ["galaxy_user_id", "created_at"]
    op.create_index("bursar_imported_accounts_by_identity", "bursar_imported_accounts", identity, unique=True)


def _add_allowances() -> None:
    op.create_table(
        "bursar_allowances",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("project", sa.Text, sa.ForeignKey("bursar_projects.name")),
        sa.Column("account_id", sa.Integer, sa.ForeignKey("bursar_accounts.id")),
        sa.Column("credits", sa.BigInteger, nullable=False),
        sa.Column("every", sa.Text),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("starts_at", "ends_at", "created_at")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("actor", "reason")),
        *(sa.Column(name, sa.BigInteger) for name in ("ended_at", "due_at")),
    )
    op.create_index("bursar_allowances_by_account", "bursar_allowances", ["account_id", "due_at"])
    op.create_index("bursar_allowances_by_project", "bursar_allowances", ["project", "account_id"])
    op.create_table(
        "bursar_draws",
        sa.Column("allowance_id", sa.Integer, sa.ForeignKey("bursar_allowances.id"), primary_key=True),
        sa.Column("user_id", sa.Integer, primary_key=True),
        sa.Column("starts_at", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("credits", "forfeited_credits")),
    )
    op.create_index("bursar_draws_by_user", "bursar_draws", ["user_id"])
    op.add_column("bursar_journal", sa.Column("allowance_id", sa.Integer))


def _add_caps() -> None:
    op.create_table(
        "bursar_caps",
        sa.Column("project", sa.Text, sa.ForeignKey("bursar_projects.name"), primary_key=True),
        sa.Column("user_id", sa.Integer, primary_key=True),
        sa.Column("credits", sa.BigInteger, nullable=False),
        sa.Column("every", sa.Text),
        sa.Column("fixed", sa.Boolean, nullable=False),
    )
    for table, name, last_column, condition in [
        ("bursar_bookings", "held_by_payer", "held_credits", "state = 'held'"),
        ("bursar_journal", "amendments", "at", "kind IN ('refund', 'correction')"),
    ]:
        columns, where = ["project", "user_id", last_column], sa.text(condition)
        op.create_index(f"{table}_{name}", table, columns, sqlite_where=where, postgresql_where=where)
    op.add_column("bursar_attempts", sa.Column("cap_budget", sa.BigInteger))
    op.add_column("bursar_attempts", sa.Column("lacks", sa.Text, nullable=False, server_default="hours"))


def _take_members_from_groups() -> None:
    for name in ("galaxy_groups", "role_by_groups", "role_by_hand"):
        op.add_column("bursar_members", sa.Column(name, sa.Text))
    where = sa.text("galaxy_groups IS NOT NULL")
    op.create_index(
        "bursar_members_by_groups", "bursar_members", ["project"], sqlite_where=where, postgresql_where=where
    )
    op.create_table(
        "bursar_group_rules",
        sa.Column("project", sa.Text, sa.ForeignKey("bursar_projects.name"), primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("pattern", sa.Text, primary_key=True),
        sa.Column("manager", sa.Boolean, nullable=False),
    )


def _add_requests() -> None:
    op.create_table(
        "bursar_requests",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("user_id", sa.Integer, nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("credits", sa.BigInteger),
        sa.Column("ends_at", sa.BigInteger),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("asked_at", sa.BigInteger, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("decided_at", sa.BigInteger),
        sa.Column("decided_by", sa.Text),
        sa.Column("answer", sa.Text, nullable=False),
        sa.Column("granted_project", sa.Text),
        sa.Column("granted_credits", sa.BigInteger),
        sa.Column("granted_ends_at", sa.BigInteger),
        sa.Column("is_untold", sa.Boolean, nullable=False),
        sa.Column("telling_until", sa.BigInteger, nullable=False),
    )
    op.create_index("bursar_requests_by_user", "bursar_requests", ["user_id"])
    op.create_index("bursar_requests_by_state", "bursar_requests", ["state", "project"])
    op.create_index("bursar_requests_by_news", "bursar_requests", ["is_untold"])
    op.create_table(
        "bursar_tickets",
        sa.Column("ticket", sa.Text, primary_key=True),
        sa.Column("used_at", sa.BigInteger, nullable=False),
        sa.Column("was_refused", sa.Boolean, nullable=False),
    )
    op.create_index("bursar_tickets_by_time", "bursar_tickets", ["used_at"])
    op.create_index("bursar_changes_by_account", "bursar_changes", ["account_id"])


def _record_analyses() -> None:
    for kind in ("history", "invocation"):
        op.add_column("bursar_attempts", sa.Column(f"{kind}_id", sa.BigInteger))
        op.add_column("bursar_attempts", sa.Column(f"{kind}_encoded_id", sa.Text))
        op.add_column("bursar_attempts", sa.Column(f"{kind}_created_at", sa.Double))
    for name in ("workflow_encoded_id", "step"):
        op.add_column("bursar_attempts", sa.Column(name, sa.Text))
    for name, known, columns in [
        ("history", "history_encoded_id", ["history_encoded_id"]),
        ("invocation", "invocation_encoded_id", ["invocation_encoded_id"]),
        ("own_history", "history_id", ["user_id", "history_id", "history_created_at", "created_at"]),
        ("own_invocation", "invocation_id", ["user_id", "invocation_created_at", "invocation_id"]),
    ]:
        where = sa.text(f"{known} IS NOT NULL")
        op.create_index(
            f"bursar_attempts_by_{name}",
            "bursar_attempts",
            columns,
            sqlite_where=where,
            postgresql_where=where,
        )


def _account_for_resources() -> None:
    for name in ("nodes", "paid_nodes"):
        op.add_column("bursar_attempts", sa.Column(name, sa.Text, nullable=False, server_default=""))
    op.add_column("bursar_bookings", sa.Column("earlier_corrections", sa.Text))
    for name, columns, where in [
        ("no_cost", ["project", "at"], sa.text("amount = 0 AND kind IN ('charge', 'correction')")),
        ("repayments", ["allocation_id"], sa.text("kind = 'repayment'")),
    ]:
        op.create_index(
            f"bursar_journal_of_{name}", "bursar_journal", columns, sqlite_where=where, postgresql_where=where
        )


def _wrap_runners() -> None:
    op.add_column("bursar_attempts", sa.Column("runner", sa.Text, nullable=False, server_default=""))
    op.add_column("bursar_handlers", sa.Column("watched_until", sa.Double))


def _follow_jobs() -> None:
    for column in (
        sa.Column("most_price", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("held_seconds", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("sure_seconds", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("awaits_share", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("claimed_at", sa.Double),
        sa.Column("accounts", sa.Text, nullable=False, server_default="[]"),
        sa.Column("short_since", sa.Double),
        sa.Column("running_since", sa.Double),
        sa.Column("stopped_at", sa.Double),
        sa.Column("tool_family", sa.Text, nullable=False, server_default=""),
    ):
        op.add_column("bursar_attempts", column)
    op.add_column("bursar_handlers", sa.Column("polled_at", sa.Double))
    # Every hold was for the whole time limit.
    op.execute(
        "UPDATE bursar_attempts SET most_price = price, held_seconds = seconds, "
        "sure_seconds = seconds, tool_family = tool"
    )
    op.create_index("bursar_attempts_by_holder", "bursar_attempts", ["user_id", "state"])
    is_stopped = sa.text("stopped_at IS NOT NULL")
    op.create_index(
        "bursar_attempts_by_stop",
        "bursar_attempts",
        ["stopped_at"],
        sqlite_where=is_stopped,
        postgresql_where=is_stopped,
    )


def _name_tool_families() -> None:
    """A Tool Shed tool's id, less its version."""
    tells_of_size = sa.text("(outcome = 'completed' OR too_small <> '')")
    op.create_index("bursar_attempts_by_old_tool", "bursar_attempts", ["tool"])
    connection = op.get_bind()
    for tool in connection.scalars(sa.text("SELECT DISTINCT tool FROM bursar_attempts")).all():
        shed, repos, rest = tool.partition("/repos/")
        if repos:
            family = shed + repos + "/".join(rest.split("/")[:3])
            renaming = sa.text("UPDATE bursar_attempts SET tool_family = :family WHERE tool = :tool")
            connection.execute(renaming, {"family": family, "tool": tool})
    op.drop_index("bursar_attempts_by_old_tool", "bursar_attempts")
    op.create_index(
        "bursar_attempts_by_tool",
        "bursar_attempts",
        ["tool_family", "ended_at"],
        sqlite_where=tells_of_size,
        postgresql_where=tells_of_size,
    )


def _index_waits() -> None:
    op.create_table(
        "bursar_waits",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("awaited", sa.Text, primary_key=True),
        sa.Column("handler", sa.Text, nullable=False),
        sa.Column("user_id", sa.BigInteger),
        sa.Column("price", sa.BigInteger, nullable=False),
        sa.Column("claimed_at", sa.Double),
    )
    op.create_index("bursar_waits_by_price", "bursar_waits", ["awaited", "price"])
    op.create_index("bursar_waits_by_user", "bursar_waits", ["awaited", "user_id", "handler"])
    is_claim = sa.text("claimed_at IS NOT NULL")
    op.create_index(
        "bursar_waits_by_claim",
        "bursar_waits",
        ["awaited", "claimed_at"],
        sqlite_where=is_claim,
        postgresql_where=is_claim,
    )
    # Without its reason for waiting an attempt is assessed anew, which enters it here.
    op.execute("UPDATE bursar_attempts SET message = '' WHERE state = 'waiting' AND billing <> 'observed'")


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
