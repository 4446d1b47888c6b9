"""What Gold cannot remember for us. Times are seconds since the epoch."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, Table, Text

from accounting.database.sql import metadata

# One row: what our JobIds start with, since all users of a Gold share one set of them.
namespace = Table("bursar_gold_namespace", metadata, Column("prefix", Text, primary_key=True))

# The addresses under which Gold knows a person, which stay theirs when they take another in Galaxy.
addresses = Table(
    "bursar_gold_addresses",
    metadata,
    Column("address", Text, primary_key=True),
    Column("user_id", Integer, nullable=False),
    Index("bursar_gold_addresses_by_user", "user_id"),
)

# What Gold has confirmed under each key.
bookings = Table(
    "bursar_gold_bookings",
    metadata,
    Column("key", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    Column("project", Text, nullable=False),
    Column("user_id", Integer, nullable=False),
    Column("machine", Text, nullable=False),
    # Null until the hold is confirmed.
    Column("state", Text),
    Column("held_at", BigInteger, nullable=False),
    Column("held_credits", BigInteger, nullable=False),
    Column("charged_credits", BigInteger, nullable=False),
    Column("refunded_credits", BigInteger, nullable=False),
    Column("held_runs", Text, nullable=False),
    Column("charged_runs", Text),
    Column("corrected_runs", Text),
    Column("corrections", Integer, nullable=False),
    # Usage that Gold has not taken, and what it said.
    Column("owed_runs", Text),
    Column("refusal", Text),
    # What `held_credits` cover, once that is more than the seconds of `held_runs`.
    Column("grown_seconds", BigInteger),
    Index("bursar_gold_bookings_by_state", "state", "key"),
)

# Requests that may be under way, at most one for each key. A row is committed before its request is sent.
steps = Table(
    "bursar_gold_steps",
    metadata,
    Column("key", Text, primary_key=True),
    Column("token", Text, nullable=False),
    Column("intent", Text, nullable=False),
    Column("send_by", Double, nullable=False),
    # Set when the sender stops waiting for the reply.
    Column("patience_seconds", Double),
    # When Gold was first seen to be up with no trace of the request.
    Column("missing_since", Double),
)

# The Gold databases that were copied into the ledger.
imports = Table(
    "bursar_gold_imports",
    metadata,
    Column("source", Text, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("fingerprint", Text, nullable=False),
)
