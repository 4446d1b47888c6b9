"""Using PostgreSQL over a network that may fall silent, and through a pool that lends sessions out.

Everything is set for one transaction, so that PgBouncer can pool by transaction.
"""

from typing import Any

from sqlalchemy import URL

_SHORTEST_IDLE_SECONDS = 2
# `pg_dump` and `pg_restore` empty it for their session, which a pool then lends to others. NULL resets it.
_MEND_SEARCH_PATH = (
    "CASE WHEN current_setting('search_path') = '' THEN set_config('search_path', NULL, true) END"
)
# A server tuned for Galaxy may confirm commits that a crash then loses. A stricter setting is kept.
_COMMIT_DURABLY = (
    "CASE WHEN current_setting('synchronous_commit') = 'off' "
    "THEN set_config('synchronous_commit', 'on', true) END"
)
BEGIN_MIGRATING = f"SELECT {_MEND_SEARCH_PATH}"


def connect_arguments(url: URL, timeout_seconds: float, **more: object) -> dict[str, Any]:
    """For a connection that never waits for ever. What the URL sets is left to it."""
    from accounting.database.watchdog import WatchedConnection

    class LimitedConnection(WatchedConnection):
        # Longer than the server's own limit, whose error says more.
        reply_limit_seconds = timeout_seconds * 1.5

    defaults = {
        "connection_factory": LimitedConnection,
        "application_name": "bursar",
        "connect_timeout": max(2, min(10, round(timeout_seconds))),
        "keepalives_idle": 30,
        "keepalives_interval": 10,
        "keepalives_count": 3,
        **more,
    }
    return {name: value for name, value in defaults.items() if name not in url.query}


def settings_for_reading(timeout_seconds: float) -> str:
    return f"SELECT {_limit('statement_timeout', timeout_seconds)}, {_MEND_SEARCH_PATH}"


def settings_for_writing(timeout_seconds: float) -> str:
    # A client that is frozen or cut off loses its locks before those who wait for them give up.
    idle_seconds = max(timeout_seconds * 2 / 3, _SHORTEST_IDLE_SECONDS)
    idle_limit = _limit("idle_in_transaction_session_timeout", idle_seconds)
    return f"{settings_for_reading(timeout_seconds)}, {idle_limit}, {_COMMIT_DURABLY}"


def _limit(name: str, seconds: float) -> str:
    return f"set_config('{name}', '{round(seconds * 1000)}', true)"
