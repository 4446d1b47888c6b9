"""The keys of operations that are done once, each with the request that it stands for."""

import json

from sqlalchemy import Connection, bindparam, select

from accounting import refusals
from accounting.bank import InvalidRequest
from accounting.database import insert_if_absent
from accounting.names import KEY_RULE, is_key
from accounting.tables import operations

_REQUEST = select(operations.c.request).where(operations.c.key == bindparam("key"))


def check_key(key: str) -> None:
    if not is_key(key):
        raise InvalidRequest(f"{key!r} cannot be a key: use {KEY_RULE}.")


def claim(connection: Connection, key: str, *request: object) -> bool:
    """Whether a caller's operation is still to be done. A rollback frees the key again."""
    check_key(key)
    text = json.dumps(request)
    is_new = note(connection, key, text)
    if not is_new and request_of(connection, key) != text:
        raise refusals.key_used_otherwise(key)
    return is_new


def is_done(connection: Connection, key: str, *request: object) -> bool:
    """What `claim` would find, without claiming."""
    check_key(key)
    stored = request_of(connection, key)
    if stored not in (None, json.dumps(request)):
        raise refusals.key_used_otherwise(key)
    return stored is not None


def note(connection: Connection, key: str, request: str) -> bool:
    """Whether the key was free. A request that is there already stays."""
    return insert_if_absent(connection, operations, key=key, request=request)


def free(connection: Connection, key: str) -> None:
    connection.execute(operations.delete().filter_by(key=key))


def request_of(connection: Connection, key: str) -> str | None:
    return connection.scalar(_REQUEST, {"key": key})


def requests_under(connection: Connection, prefix: str) -> dict[str, str]:
    query = select(operations).where(operations.c.key.startswith(prefix))
    return dict(connection.execute(query).tuples().all())
