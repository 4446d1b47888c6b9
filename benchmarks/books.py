"""Books with as much history as a benchmark needs, written inside the database since that is quick."""

from sqlalchemy import Connection, text

from accounting.administration import Administration
from accounting.bank import Actor, Payer, Resources, Run, dump_runs
from accounting.database import Database
from accounting.ledger import AccountRef, Ledger
from accounting.people import People
from accounting.settings import Rates

INSTALLATION = "0be9c4a1"
# Job n has the attempt KEY_START + n + KEY_END.
KEY_START, KEY_END = f"{INSTALLATION}-", "-19b6f3c2a10-1"
ASKED = Run(Resources(cpus=4, memory_mb=8192, partition="normal", qos="normal"), seconds=3600)
USED = Run(ASKED.resources, seconds=900)

_ENTRIES = """INSERT INTO bursar_journal
    (at, kind, allocation_id, amount, reserved, credit_limit, booking_key, project, user_id)"""
# Numbered from `first` to `last`.
NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT :first UNION ALL SELECT n + 1 FROM numbers WHERE n < :last)"
_HISTORY = (
    f"""INSERT INTO bursar_bookings (key, project, user_id, machine, state, held_at, held_credits,
            charged_credits, refunded_credits, rates, held_runs, charged_runs)
        {NUMBERS}
        SELECT '{KEY_START}' || n || '{KEY_END}', 'alpha', :user_id, :machine,
            CASE WHEN n <= :charged THEN 'charged' ELSE 'held' END, n, :price,
            CASE WHEN n <= :charged THEN :cost ELSE 0 END, 0, :rates, :asked,
            CASE WHEN n <= :charged THEN :used END
        FROM numbers""",
    f"{_ENTRIES} SELECT held_at, 'hold', 1, 0, :price, 0, key, project, user_id FROM bursar_bookings",
    f"""{_ENTRIES} SELECT held_at, 'charge', 1, -:cost, -:price, 0, key, project, user_id
        FROM bursar_bookings WHERE state = 'charged'""",
    """UPDATE bursar_allocations SET amount = (SELECT sum(amount) FROM bursar_journal),
        reserved = (SELECT sum(reserved) FROM bursar_journal)""",
)


class Books:
    """A ledger with one project and one member."""

    def __init__(self, url: str, charged: int = 0, held: int = 0) -> None:
        self.database = Database(url, timeout_seconds=600)
        self.database.upgrade()
        self.ledger = Ledger(self.database)
        user = People(self.database).invite("member@example.org")
        self.payer = Payer(user.id, "alpha", self.ledger.machine)
        admin = Administration(self.database, self.ledger)
        admin.projects.add("alpha", Actor.administrator("benchmark"), members=[user.id])
        admin.treasury.deposit(AccountRef("alpha"), 10**14, Actor.administrator("benchmark"))
        if charged or held:
            self.load(*_HISTORY, **self._history_values(charged, held))

    def close(self) -> None:
        self.database.close()

    def load(self, *statements: str, **values: object) -> None:
        """Run bulk statements, and leave the database as it would be had the rows come over time."""
        with self.database.transaction() as connection:
            _hurry(connection)
            for statement in statements:
                connection.execute(text(statement), values)
            if not self.database.is_sqlite:
                connection.exec_driver_sql("ANALYZE")
        # SQLite's setting goes with the connection, and its log is emptied.
        self.database.close()

    def _history_values(self, charged: int, held: int) -> dict[str, object]:
        return {
            "first": 1,
            "last": charged + held,
            "charged": charged,
            "user_id": self.payer.user_id,
            "machine": self.payer.machine,
            "price": self.ledger.quote(ASKED),
            "cost": self.ledger.quote(USED),
            "rates": Rates().model_dump_json(),
            "asked": dump_runs([ASKED]),
            "used": dump_runs([USED]),
        }


def _hurry(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA cache_size = -500000")
    else:
        # Foreign keys are not checked row by row.
        connection.exec_driver_sql("SET LOCAL session_replication_role = replica")
