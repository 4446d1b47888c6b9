"""Galaxy's accounts, and how far their addresses can be trusted, read without Galaxy's code."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import Boolean, Connection, DateTime, Row, bindparam, column, select, table

from accounting.database import in_batches
from accounting.people import GalaxyAccount, Vouching
from galaxy_runner.galaxy_tables import epoch_seconds

user_table = table(
    "galaxy_user",
    *map(column, ("id", "email", "activation_token")),
    *(column(name, Boolean) for name in ("active", "purged", "deleted")),
    *(column(name, DateTime) for name in ("create_time", "update_time")),
)
role_table = table(
    "role",
    *map(column, ("id", "name", "type", "description")),
    column("deleted", Boolean),
    *(column(name, DateTime) for name in ("create_time", "update_time")),
)
user_role_table = table("user_role_association", column("user_id"), column("role_id"))
# Galaxy renames the private role when the address changes. The user's own row changes with each upload too.
_ACCOUNTS = (
    select(
        user_table,
        role_table.c.create_time.label("role_made"),
        role_table.c.update_time.label("role_changed"),
    )
    .add_columns(role_table.c.description.label("role_description"))
    .outerjoin_from(
        user_table,
        user_role_table.join(
            role_table, (role_table.c.id == user_role_table.c.role_id) & (role_table.c.type == "private")
        ),
        user_role_table.c.user_id == user_table.c.id,
    )
    .where(user_table.c.id.in_(bindparam("ids")))
    # Some old accounts have two such roles, and the later change counts.
    .order_by(role_table.c.update_time)
)
# A new row's two times come from two readings of the clock.
_SAME_MOMENT_SECONDS = 0.1
# Galaxy describes the role so at each change of address, also at one that comes within that moment.
_DESCRIPTION_AFTER_A_CHANGE = "Private role for "


def vouching_of(config: Any) -> Vouching:
    """Of a running Galaxy. No setting stops its users from changing their addresses through the API."""
    is_closed = config.use_remote_user or not config.allow_local_account_creation
    return Vouching(by_activation=bool(config.user_activation_on), by_provider=bool(is_closed))


def read_accounts(
    connection: Connection, user_ids: Collection[int], vouching: Vouching
) -> dict[int, GalaxyAccount]:
    return {
        row.id: _account(row, vouching)
        for batch in in_batches(user_ids)
        for row in connection.execute(_ACCOUNTS, {"ids": batch})
    }


def _account(row: Row[Any], vouching: Vouching) -> GalaxyAccount:
    created_at, changed_at = _seconds(row.create_time), _seconds(row.role_changed or row.update_time)
    is_first_address = (
        bool(row.role_made)
        and changed_at - _seconds(row.role_made) < _SAME_MOMENT_SECONDS
        and not (row.role_description or "").startswith(_DESCRIPTION_AFTER_A_CHANGE)
    )
    # Galaxy lets an account log in before it is activated.
    has_address = not row.purged and (row.active or not vouching.by_activation)
    # Only following the link clears the token. An account can be made active without that.
    is_activated = vouching.by_activation and row.activation_token is None
    return GalaxyAccount(
        row.id,
        created_at,
        email=row.email if has_address else None,
        address_since=changed_at,
        is_verified=bool(has_address and (is_activated or (vouching.by_provider and is_first_address))),
    )


def _seconds(stored: datetime | None) -> float:
    return epoch_seconds(stored) if stored else 0
