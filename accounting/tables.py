"""The tables of people and of the built-in ledger. Times are seconds since the epoch.

The migrations create them, with partial indexes on PostgreSQL too. Saying so here would load its dialect.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    false,
    literal_column,
    text,
)

from accounting.database.sql import Serial, metadata

# Stand-ins in `grants`.
ANY_PROJECT = "*"
ANYONE = -1
MEMBERS = -2

users = Table(
    "bursar_users",
    metadata,
    Column("id", Integer, primary_key=True),
    # In lower case. Null for the anonymous user, an erased one, or one whose address passed on.
    Column("email", Text, unique=True),
    # The address before, by which this user can still be found.
    Column("former_email", Text),
    Column("galaxy_user_id", BigInteger, unique=True),
    Column("default_project", Text),
    Column("active", Boolean, nullable=False),
    # The default project that they chose in Galaxy, as of their last job. It outranks the other.
    Column("chosen_project", Text),
    # Null until the account is next seen, where only its id was known.
    Column("galaxy_created_at", Double),
    # Since when the account has had its address at the latest. For an invitation, when it was made.
    Column("address_since", Double, nullable=False, server_default="0"),
    # Whether Galaxy or an administrator has vouched for the address.
    Column("verified", Boolean, nullable=False, server_default=false()),
    # In place of `email`, while that belongs to an invitation which is older than the account's hold on it.
    Column("claimed_email", Text),
    # When something was last given to this user by address, and not by number.
    Column("named_at", Double),
    Column("erased", Boolean, nullable=False, server_default=false()),
    Index("bursar_users_by_claim", "claimed_email"),
    Index("bursar_users_by_former_email", "former_email"),
)

# What stands behind Galaxy's addresses, as a handler last found it. At most one row.
vouching = Table(
    "bursar_vouching",
    metadata,
    Column("by_activation", Boolean, nullable=False),
    Column("by_provider", Boolean, nullable=False),
)

projects = Table(
    "bursar_projects",
    metadata,
    Column("name", Text, primary_key=True),
    Column("description", Text, nullable=False),
    Column("active", Boolean, nullable=False),
)

members = Table(
    "bursar_members",
    metadata,
    Column("project", Text, ForeignKey("bursar_projects.name"), primary_key=True),
    Column("user_id", Integer, primary_key=True),
    Column("manager", Boolean, nullable=False),
    # JSON: those of Galaxy's groups and roles that give this place. If null, so are the next two.
    Column("galaxy_groups", Text),
    Column("role_by_groups", Text),
    Column("role_by_hand", Text),
    Index("bursar_members_by_user", "user_id"),
    Index("bursar_members_by_groups", "project", sqlite_where=text("galaxy_groups IS NOT NULL")),
)

# Which of Galaxy's groups and roles make members.
group_rules = Table(
    "bursar_group_rules",
    metadata,
    Column("project", Text, ForeignKey("bursar_projects.name"), primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("pattern", Text, primary_key=True),
    Column("manager", Boolean, nullable=False),
)

# The project need not exist, since a request may be for a new one.
requests = Table(
    "bursar_requests",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("user_id", Integer, nullable=False),
    Column("project", Text, nullable=False),
    Column("credits", BigInteger),
    Column("ends_at", BigInteger),
    Column("reason", Text, nullable=False),
    Column("asked_at", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("decided_at", BigInteger),
    Column("decided_by", Text),
    Column("answer", Text, nullable=False),
    Column("granted_project", Text),
    Column("granted_credits", BigInteger),
    Column("granted_ends_at", BigInteger),
    # Whether its state is still news, and until when one process has taken it upon itself to tell.
    Column("is_untold", Boolean, nullable=False),
    Column("telling_until", BigInteger, nullable=False),
    Index("bursar_requests_by_user", "user_id"),
    Index("bursar_requests_by_state", "state", "project"),
    Index("bursar_requests_by_news", "is_untold"),
)

# Those that the page's latest actions came with.
tickets = Table(
    "bursar_tickets",
    metadata,
    Column("ticket", Text, primary_key=True),
    Column("used_at", BigInteger, nullable=False),
    Column("was_refused", Boolean, nullable=False),
    Index("bursar_tickets_by_time", "used_at"),
)

accounts = Table(
    "bursar_accounts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
)

# Who may draw on an account. Project and user come as a pair, so that one index finds a payer's
# accounts however many projects and personal accounts there are. An exclusion beats any grant.
grants = Table(
    "bursar_grants",
    metadata,
    Column("project", Text, primary_key=True),
    Column("user_id", Integer, primary_key=True),
    Column("account_id", Integer, ForeignKey("bursar_accounts.id"), primary_key=True),
    Column("allowed", Boolean, nullable=False),
    Index("bursar_grants_by_account", "account_id"),
    Index("bursar_grants_by_user", "user_id", "account_id"),
)

# An account that allows no machine by name is open to all that it does not exclude.
machines = Table(
    "bursar_machines",
    metadata,
    Column("account_id", Integer, ForeignKey("bursar_accounts.id"), primary_key=True),
    Column("machine", Text, primary_key=True),
    Column("allowed", Boolean, nullable=False),
)

# The most that a user may spend in a project. The row of ANYONE is for all who have none of their own.
caps = Table(
    "bursar_caps",
    metadata,
    Column("project", Text, ForeignKey("bursar_projects.name"), primary_key=True),
    Column("user_id", Integer, primary_key=True),
    Column("credits", BigInteger, nullable=False),
    # Null for all time.
    Column("every", Text),
    Column("fixed", Boolean, nullable=False),
)

# Hours that renew, or go to each member. With no account, they go to the personal accounts in the project.
allowances = Table(
    "bursar_allowances",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("project", Text, ForeignKey("bursar_projects.name")),
    Column("account_id", Integer, ForeignKey("bursar_accounts.id")),
    Column("credits", BigInteger, nullable=False),
    # Null for once.
    Column("every", Text),
    Column("starts_at", BigInteger, nullable=False),
    Column("ends_at", BigInteger, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("actor", Text, nullable=False),
    Column("reason", Text, nullable=False),
    # By hand.
    Column("ended_at", BigInteger),
    # For an account: the start of the first period that the journal does not have yet, if there is one.
    Column("due_at", BigInteger),
    Index("bursar_allowances_by_account", "account_id", "due_at"),
    Index("bursar_allowances_by_project", "project", "account_id"),
)

# What a user has had of one period of an allowance. ANYONE stands for the account of one that has its own.
draws = Table(
    "bursar_draws",
    metadata,
    Column("allowance_id", Integer, ForeignKey("bursar_allowances.id"), primary_key=True),
    Column("user_id", Integer, primary_key=True),
    Column("starts_at", BigInteger, primary_key=True),
    Column("credits", BigInteger, nullable=False),
    # What an earlier holder of their address has had.
    Column("forfeited_credits", BigInteger, nullable=False),
    Index("bursar_draws_by_user", "user_id"),
)

# `amount`, `reserved` and `credit_limit` are running totals of the journal's columns of the same names.
allocations = Table(
    "bursar_allocations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("account_id", Integer, ForeignKey("bursar_accounts.id"), nullable=False),
    Column("starts_at", BigInteger, nullable=False),
    Column("ends_at", BigInteger, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("reserved", BigInteger, nullable=False),
    Column("credit_limit", BigInteger, nullable=False),
    Index("bursar_allocations_by_account", "account_id"),
)

_HELD = text("state = 'held'")
bookings = Table(
    "bursar_bookings",
    metadata,
    Column("key", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("user_id", Integer, nullable=False),
    Column("machine", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("held_at", BigInteger, nullable=False),
    # Only for a hold that no attempt will end, such as one copied from another bank.
    Column("expires_at", BigInteger),
    Column("settled_at", BigInteger),
    Column("held_credits", BigInteger, nullable=False),
    Column("charged_credits", BigInteger, nullable=False),
    Column("refunded_credits", BigInteger, nullable=False),
    # JSON: the rates fixed at the hold, and the runs that were priced with them.
    Column("rates", Text, nullable=False),
    Column("held_runs", Text, nullable=False),
    Column("charged_runs", Text),
    Column("corrected_runs", Text),
    # What `held_credits` cover, once that is more than the seconds of `held_runs`.
    Column("grown_seconds", BigInteger),
    # JSON: when each correction but the last was replaced, and its runs. Past periods count those.
    Column("earlier_corrections", Text),
    Index("bursar_bookings_held", "key", sqlite_where=_HELD),
    Index("bursar_bookings_held_by_payer", "project", "user_id", "held_credits", sqlite_where=_HELD),
)
# Spelled out, or the indexes of open holds would not be seen to apply.
IS_HELD = bookings.c.state == literal_column("'held'")

# History is read without the holds, so these indexes leave them out.
MOVES_CREDITS = text("amount <> 0")
AMENDS_CHARGE = text("kind IN ('refund', 'correction')")
COSTS_NOTHING = text("amount = 0 AND kind IN ('charge', 'correction')")
IS_REPAYMENT = text("kind = 'repayment'")
journal = Table(
    "bursar_journal",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    # Null for a step that cost nothing.
    Column("allocation_id", Integer, ForeignKey("bursar_allocations.id")),
    # The allocation at the other end of a transfer or a repayment.
    Column("counterpart_id", Integer),
    Column("amount", BigInteger, nullable=False),
    Column("reserved", BigInteger, nullable=False),
    Column("credit_limit", BigInteger, nullable=False),
    Column("booking_key", Text),
    Column("project", Text),
    Column("user_id", Integer),
    Column("actor", Text),
    Column("reason", Text),
    # The allowance that brought the entry about.
    Column("allowance_id", Integer),
    Index("bursar_journal_by_booking", "booking_key"),
    Index("bursar_journal_of_no_cost", "project", "at", sqlite_where=COSTS_NOTHING),
    # A refund looks for these while it has the account locked.
    Index("bursar_journal_of_repayments", "allocation_id", sqlite_where=IS_REPAYMENT),
    Index("bursar_journal_amendments", "project", "user_id", "at", sqlite_where=AMENDS_CHARGE),
    *(
        Index(
            f"bursar_journal_by_{name}",
            column,
            "at",
            sqlite_where=MOVES_CREDITS,
        )
        for name, column in [("allocation", "allocation_id"), ("project", "project"), ("user", "user_id")]
    ),
)

# Charges less refunds, with either bank. The rows of ANYONE are the project's totals.
daily_use = Table(
    "bursar_daily_use",
    metadata,
    Column("project", Text, primary_key=True),
    Column("user_id", Integer, primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("credits", BigInteger, nullable=False),
)

# The keys of deposits, withdrawals, transfers and refunds, with what was asked under each.
operations = Table(
    "bursar_operations",
    metadata,
    Column("key", Text, primary_key=True),
    Column("request", Text, nullable=False),
)

# Changes by hand, and those that Galaxy's accounts bring about.
changes = Table(
    "bursar_changes",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("action", Text, nullable=False),
    Column("project", Text),
    Column("user_id", Integer),
    Column("account_id", Integer),
    Column("actor", Text, nullable=False),
    Column("reason", Text, nullable=False),
    # JSON objects.
    Column("value_before", Text),
    Column("value_after", Text),
    Index("bursar_changes_by_project", "project"),
    Index("bursar_changes_by_user", "user_id"),
    Index("bursar_changes_by_account", "account_id"),
)
