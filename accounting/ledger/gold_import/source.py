"""Gold's database, read only and as of one moment, and the charge rates in it."""

import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import Any

import psycopg2
import psycopg2.errors
from psycopg2.extensions import connection as Connection  # noqa: N812
from psycopg2.extras import NamedTupleCursor
from pydantic import ValidationError

from accounting.bank import InvalidRequest, Resources, Unreachable
from accounting.database import error_cause, parse_url
from accounting.ledger.gold_import.target import ImportReport
from accounting.settings import MB_PER_GB, Rates

# Gold's own test for a row that has not been deleted.
LIVE = "g_deleted <> 'True'"

_ROWS_PER_FETCH = 5000
_DEFAULTS: dict[str, Any] = {
    "application_name": "bursar import-gold",
    "connect_timeout": 10,
    "client_encoding": "UTF8",
}
_FINGERPRINT = f"""
    SELECT 'allocation', g_id, g_amount, g_credit_limit FROM g_allocation WHERE {LIVE}
    UNION ALL SELECT 'hold', g_id, 0, 0 FROM g_reservation WHERE {LIVE}
    UNION ALL SELECT 'jobs', count(*), max(g_id), 0 FROM g_job WHERE {LIVE}
    ORDER BY 1, 2
"""


# Gold's property, our key, and how many of its units make one of ours.
_PER_SECOND = {
    "Processors": ("cpu", 1),
    "Memory": ("memory_gb", MB_PER_GB),
    "Nodes": ("node", 1),
    "GPUs": ("gpu", 1),
}
_MULTIPLIERS = {"Queue": "partitions", "QualityOfService": "qos", "Type": "destinations"}
_PLAIN_JOB = Resources(cpus=1, memory_mb=MB_PER_GB)


class InvalidSource(InvalidRequest):
    pass


class Source:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def rows(self, query: str, **values: object) -> Iterator[Any]:
        """Named tuples, from a cursor on the server. Read one query to its end before the next."""
        with self._connection.cursor("rows", cursor_factory=NamedTupleCursor) as cursor:
            cursor.itersize = _ROWS_PER_FETCH
            cursor.execute(query, values or None)  # type: ignore[no-untyped-call, unused-ignore]
            yield from cursor

    def table(self, name: str, columns: str, condition: str = LIVE) -> list[Any]:
        """A small table's rows, oldest first, without the `g_` of their names."""
        selected = ", ".join(f'g_{column} AS "{column}"' for column in columns.split())
        return list(
            self.rows(f"SELECT {selected} FROM g_{name} WHERE {condition} ORDER BY g_creation_time, 1")
        )

    def fingerprint(self) -> str:
        """Changes when credits move."""
        return hashlib.sha256(repr([tuple(row) for row in self.rows(_FINGERPRINT)]).encode()).hexdigest()


@contextmanager
def open_source(url: str) -> Iterator[Source]:
    try:
        with closing(psycopg2.connect(**_DEFAULTS | _parameters(url))) as connection:
            connection.set_session(isolation_level="REPEATABLE READ", readonly=True)
            with connection.cursor() as cursor:
                # Every cursor is read to its end, so it should be planned for that.
                cursor.execute("SET LOCAL cursor_tuple_fraction = 1; SET LOCAL statement_timeout = 0")
                cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield Source(connection)
    except (psycopg2.errors.UndefinedTable, psycopg2.errors.UndefinedColumn) as error:
        raise InvalidSource(f"That is not a database of Gold 2.2: {error_cause(error)}.") from None
    except psycopg2.errors.CharacterNotInRepertoire as error:
        advice = "Add ?client_encoding=LATIN1 to the URL"
        raise InvalidSource(
            f"Gold's database holds text that is not UTF-8: {error_cause(error)}. {advice}."
        ) from None
    except psycopg2.Error as error:
        raise Unreachable(f"Gold's database cannot be read: {error_cause(error)}.") from None


def _parameters(text: str) -> dict[str, Any]:
    url = parse_url(text, "Gold's database", allows_sqlite=False)
    _, parameters = url.get_dialect()().create_connect_args(url)
    return dict(parameters)


def read_rates(source: Source, report: ImportReport, configured: Rates) -> Rates:
    """The configured ones instead, if what is left of Gold's would make jobs free."""
    values: dict[str, Any] = {"cpu": 0}
    rows = source.table("charge_rate", "type name instance rate")
    for row in rows:
        rate = Decimal(repr(row.rate or 0))
        addition: dict[str, Any] = {}
        if row.type == "VBR" and row.name in _PER_SECOND and not row.instance:
            key, units = _PER_SECOND[row.name]
            addition = {key: rate * units}
        elif row.type == "NBM" and row.name in _MULTIPLIERS and row.instance:
            key = _MULTIPLIERS[row.name]
            addition = {key: values.get(key, {}) | {row.instance: rate}}
        if addition and _is_allowed(addition):
            values |= addition
            report.counts["rates"] += 1
        else:
            what = " ".join(filter(None, [row.type, row.name, row.instance]))
            report.note(
                "rate", f"Gold's rate {what} = {row.rate} cannot be expressed here, and was left out."
            )
    rates = Rates(**values)
    if rates.per_second(_PLAIN_JOB) or 0 < len(rows) == report.counts["rates"]:
        return rates
    report.note(
        "no_rates",
        "No rate of Gold's that can be expressed here prices an ordinary job, so none was taken over. "
        "The `rates` of bursar.yml apply, also to the imported holds: by default, a credit per CPU-second.",
    )
    return configured


def _is_allowed(values: dict[str, Any]) -> bool:
    try:
        Rates(**values)
    except ValidationError:
        return False
    return True
