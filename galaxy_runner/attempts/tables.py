"""The attempts' tables. They are the product's own with either bank."""

from typing import Any

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    Table,
    Text,
    TypeDecorator,
    false,
    text,
)

from accounting.bank import Resources, Run
from accounting.database import metadata
from accounting.users import GalaxyGroup


class Garbled(tuple[()]):
    """Stands for JSON that cannot be read. It is empty, so that counts over many rows pass it by."""


def are_numbers(*values: object) -> bool:
    """SQLite lets a damaged row have text in any column, which must not spoil a sum over many."""
    return str not in map(type, values)


class _Json(TypeDecorator[Any]):
    """A typed value as JSON text, which unlike PostgreSQL's own type can hold any string."""

    impl = Text
    cache_ok = True

    def __init__(self, value_type: Any) -> None:
        super().__init__()
        self.value_type = value_type
        self._adapter: TypeAdapter[Any] = TypeAdapter(value_type)

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else self._adapter.dump_json(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        try:
            return None if value is None else self._adapter.validate_json(value)
        except ValidationError:
            return Garbled()


# Spelled out, or the index of past runs would not be seen to apply.
COMPLETED = text("outcome = 'completed'")
TELLS_OF_SIZE = text("(outcome = 'completed' OR too_small <> '')")
WAS_WAIVED = text("waived_seconds IS NOT NULL")
attempts = Table(
    "bursar_attempts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("job_key", Text, nullable=False),
    Column("number", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("billing", Text, nullable=False),
    Column("handler", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("directory", Text, nullable=False),
    Column("unix_uid", BigInteger, nullable=False),
    Column("version", Integer, nullable=False),
    Column("galaxy_job_id", BigInteger),
    Column("generation", Integer, nullable=False),
    Column("tool", Text, nullable=False),
    Column("destination", Text, nullable=False),
    Column("request", _Json(dict[str, Any]), nullable=False),
    Column("user_id", BigInteger),
    Column("project", Text, nullable=False),
    Column("machine", Text, nullable=False),
    Column("native_spec", Text, nullable=False),
    Column("reasons", _Json(tuple[str, ...]), nullable=False),
    Column("resources", _Json(Resources)),
    Column("time_chosen_by_user", Boolean, nullable=False),
    Column("refusal_cause", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("seconds", BigInteger, nullable=False),
    Column("price", BigInteger, nullable=False),
    Column("budget", BigInteger),
    Column("awaited_accounts", _Json(tuple[int, ...]), nullable=False),
    Column("partitions", _Json(tuple[str, ...]), nullable=False),
    Column("awaited_partitions", _Json(tuple[str, ...]), nullable=False),
    Column("admitted_at", Double),
    Column("sent_at", Double),
    Column("clusters", _Json(tuple[str, ...]), nullable=False),
    Column("submissions", Integer, nullable=False),
    Column("lost_submissions", Integer, nullable=False),
    Column("deadline_at", Double),
    Column("external_id", Text),
    Column("outcome", Text),
    Column("restarts", Integer, nullable=False),
    Column("usage_source", Text),
    Column("runs", _Json(tuple[Run, ...])),
    Column("ended_at", Double),
    Column("cost", BigInteger),
    Column("closed_at", Double),
    Column("tool_family", Text, nullable=False, server_default=""),
    Column("most_price", BigInteger, nullable=False, server_default="0"),
    Column("held_seconds", BigInteger, nullable=False, server_default="0"),
    Column("sure_seconds", BigInteger, nullable=False, server_default="0"),
    Column("awaits_share", Boolean, nullable=False, server_default=false()),
    Column("claimed_at", Double),
    Column("accounts", _Json(tuple[int, ...]), nullable=False, server_default="[]"),
    Column("short_since", Double),
    Column("running_since", Double),
    Column("stopped_at", Double),
    Column("runner", Text, nullable=False, server_default=""),
    Column("history_id", BigInteger),
    Column("history_encoded_id", Text),
    Column("history_created_at", Double),
    Column("invocation_id", BigInteger),
    Column("invocation_encoded_id", Text),
    Column("invocation_created_at", Double),
    Column("workflow_encoded_id", Text),
    Column("step", Text),
    Column("nodes", Text, nullable=False, server_default=""),
    Column("paid_nodes", Text, nullable=False, server_default=""),
    Column("cap_budget", BigInteger),
    Column("lacks", Text, nullable=False, server_default="hours"),
    Column("tool_version", Text, nullable=False, server_default=""),
    Column("measured_by", Text, nullable=False, server_default=""),
    Column("too_small", Text, nullable=False, server_default=""),
    Column("input_bytes", BigInteger),
    Column("peak_mb", BigInteger),
    Column("cpu_seconds", BigInteger),
    Column("site_memory_mb", BigInteger),
    Column("site_seconds", BigInteger),
    Column("waived_seconds", BigInteger),
    *(
        Index(f"bursar_attempts_by_{name}", *columns, sqlite_where=text(f"{known} IS NOT NULL"))
        for name, known, columns in [
            ("history", "history_encoded_id", ["history_encoded_id"]),
            ("invocation", "invocation_encoded_id", ["invocation_encoded_id"]),
            ("own_history", "history_id", ["user_id", "history_id", "history_created_at", "created_at"]),
            ("own_invocation", "invocation_id", ["user_id", "invocation_created_at", "invocation_id"]),
        ]
    ),
    Index("bursar_attempts_by_job", "job_key", "number", unique=True),
    Index("bursar_attempts_by_state", "state", "handler"),
    Index("bursar_attempts_by_creation", "created_at"),
    Index("bursar_attempts_by_closing", "closed_at"),
    Index("bursar_attempts_by_turn", "user_id", "project", "admitted_at"),
    Index("bursar_attempts_by_user", "user_id", "created_at"),
    Index("bursar_attempts_by_holder", "user_id", "state"),
    Index("bursar_attempts_by_tool", "tool_family", "ended_at", sqlite_where=TELLS_OF_SIZE),
    Index("bursar_attempts_by_stop", "stopped_at", sqlite_where=text("stopped_at IS NOT NULL")),
    Index("bursar_attempts_by_waiver", "ended_at", sqlite_where=WAS_WAIVED),
)
IS_WRAPPED = attempts.c.runner != ""

# Galaxy's past jobs that have no attempt. They cost nothing, and tell what tools and users need.
imported_jobs = Table(
    "bursar_imported_jobs",
    metadata,
    Column("galaxy_job_id", BigInteger, primary_key=True),
    # Tells it from a job that reuses its id.
    Column("created_at", Double, primary_key=True),
    Column("ended_at", Double, nullable=False),
    Column("has_succeeded", Boolean, nullable=False),
    Column("tool", Text, nullable=False),
    Column("tool_family", Text, nullable=False),
    Column("tool_version", Text, nullable=False),
    Column("destination", Text, nullable=False),
    Column("measured_by", Text, nullable=False),
    # Null for an anonymous user.
    Column("account_id", Integer),
    Column("input_bytes", BigInteger),
    Column("cpus", BigInteger),
    Column("asked_mb", BigInteger),
    Column("asked_seconds", BigInteger),
    Column("peak_mb", BigInteger),
    Column("elapsed_seconds", BigInteger),
    Column("cpu_seconds", BigInteger),
    # Only the options that size or place it. Empty unless it had a specification with any.
    Column("native_spec", Text, nullable=False, server_default=""),
    Column("free_because", Text, nullable=False, server_default=""),
    # "metrics" or "states", if its run time is known.
    Column("timed_by", Text, nullable=False, server_default=""),
    Column("nodes", BigInteger, nullable=False, server_default="1"),
    Column("gpus", BigInteger, nullable=False, server_default="0"),
    Column("imported_at", Double, nullable=False, server_default="0"),
    Index("bursar_imported_jobs_by_tool", "tool_family", "ended_at"),
    Index("bursar_imported_jobs_by_account", "account_id"),
)

# The Galaxy accounts that ran them, in the order of ImportedAccount's fields.
imported_accounts = Table(
    "bursar_imported_accounts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("galaxy_user_id", BigInteger, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("address", Text),
    Column("galaxy_groups", _Json(tuple[GalaxyGroup, ...]), nullable=False),
    Column("is_erased", Boolean, nullable=False),
    Index("bursar_imported_accounts_by_identity", "galaxy_user_id", "created_at", unique=True),
)

# An index of the attempts by what they wait for, which may be several things.
waits = Table(
    "bursar_waits",
    metadata,
    Column("key", Text, primary_key=True),
    Column("awaited", Text, primary_key=True),
    Column("handler", Text, nullable=False),
    Column("user_id", BigInteger),
    Column("price", BigInteger, nullable=False),
    # Null without a claim, and 0 for a running job, which is ahead of every claim.
    Column("claimed_at", Double),
    Index("bursar_waits_by_price", "awaited", "price"),
    Index("bursar_waits_by_user", "awaited", "user_id", "handler"),
    Index("bursar_waits_by_claim", "awaited", "claimed_at", sqlite_where=text("claimed_at IS NOT NULL")),
)

# What each user has been told about a project's hours, as JSON.
warnings = Table(
    "bursar_warnings",
    metadata,
    Column("user_id", Integer, primary_key=True),
    Column("project", Text, primary_key=True),
    Column("state", Text, nullable=False),
)

# When a handler last took on a task that one of them is enough for.
turns = Table(
    "bursar_turns",
    metadata,
    Column("task", Text, primary_key=True),
    Column("taken_at", Double, nullable=False),
)

# A dead handler's waiting jobs must not keep their place ahead of the living.
handlers = Table(
    "bursar_handlers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("alive_until", Double, nullable=False),
    # Kept up only while it has jobs on accounts that are short.
    Column("polled_at", Double),
    # Of a wrapped runner: the least that its jobs ran for, should it die and they end unseen.
    Column("watched_until", Double),
)

# One row. Its random name starts every key, and updating it serialises the counts of jobs against caps.
installation = Table(
    "bursar_installation",
    metadata,
    Column("name", Text, primary_key=True),
    Column("created_at", Double, nullable=False),
)
