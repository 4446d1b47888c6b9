"""The tickets that the page's actions come with. Each is good for one change, or for one refusal."""

from sqlalchemy import Connection, select

from accounting.bank import BankError
from accounting.database import insert_if_absent
from accounting.tables import tickets
from accounting.units import SECONDS_PER_DAY

VALID_SECONDS = 3600
# Far longer, since the hosts' clocks differ.
_KEPT_SECONDS = 2 * SECONDS_PER_DAY


class UsedTicket(BankError):
    """The action is a repeat, and changes nothing."""

    def __init__(self, was_refused: bool) -> None:
        super().__init__("This was refused before. Ask anew." if was_refused else "This is done already.")
        self.was_refused = was_refused


def use_up(connection: Connection, ticket: str, now: float, *, is_refused: bool = False) -> None:
    """Raises UsedTicket. A rollback makes the ticket good again."""
    if not insert_if_absent(connection, tickets, ticket=ticket, used_at=int(now), was_refused=is_refused):
        raise UsedTicket(bool(connection.scalar(select(tickets.c.was_refused).filter_by(ticket=ticket))))
    connection.execute(tickets.delete().where(tickets.c.used_at < int(now) - _KEPT_SECONDS))
