"""Which of Gold's users a person is. Gold tells names apart by case, and Galaxy's users do not."""

import re
from contextlib import suppress
from itertools import product

from sqlalchemy import select

from accounting import refusals
from accounting.bank import NotAMember, NotFound
from accounting.database import Database, insert_if_absent
from accounting.gold.client import GoldClient
from accounting.gold.tables import addresses
from accounting.gold.wire import END_OF_TIME, Where, is_safe, require_safe
from accounting.people import ANONYMOUS_USER_ID, NEWCOMER_ID, People, User
from accounting.tables import users

_MERGED_AWAY = select(users.c.id).filter_by(email=None, galaxy_user_id=None)
# Each doubles the patterns, and leaves about one in 26 of a university's look-alike addresses.
_LETTERS_SPELLED_OUT = 3


class GoldUsers:
    def __init__(self, client: GoldClient, database: Database) -> None:
        self._client = client
        self._database = database
        self._people = People(database)
        # Whom NEWCOMER_ID stands for: Gold may well know somebody whom we have never seen.
        self.newcomer_address: str | None = None
        # Off for a caller that only looks.
        self.binds_addresses = True

    def spending_names(self, user_id: int) -> list[str]:
        """Like `names`, for a person who is about to spend. Never empty: raises Denied."""
        try:
            if user_id != NEWCOMER_ID and not self._people.get(user_id).active:
                raise refusals.disabled_user()
            names = self.names(user_id)
        except NotFound:
            names = []
        if names:
            return names
        if user_id != NEWCOMER_ID and self._is_unconfirmed(user_id):
            raise refusals.unconfirmed_address(user_id)
        if user_id == ANONYMOUS_USER_ID:
            raise NotAMember("Anonymous users are not members of any project. Log in first.")
        raise NotAMember(
            "Gold does not know this user, who is therefore not a member of any project. "
            "Exactly one of its users must have their address, as the name or else as EmailAddress."
        )

    def names(self, user_id: int) -> list[str]:
        """Several if Gold has the address in several spellings, or knows a former one too."""
        if user_id == NEWCOMER_ID:
            return self.with_address(self.newcomer_address) if self.newcomer_address else []
        if user_id == ANONYMOUS_USER_ID:
            anonymous = self._client.settings.anonymous_user
            return [anonymous] if anonymous else []
        user = self._people.get(user_id)
        email = user.email
        with self._database.reading() as connection:
            own = select(addresses.c.address).filter_by(user_id=user_id).order_by(addresses.c.address)
            known = list(connection.scalars(own))
        names = [name for address in known for name in self.with_address(address)]
        if email and email not in known and (is_safe(email) or not names):
            found = self.with_address(email)
            if found and self._is_proven(user, email, found) and self._bind(email, user_id):
                names = found + names
        return list(dict.fromkeys(names))

    def with_address(self, address: str) -> list[str]:
        """Those named by the address, or else the one user who has it on record."""
        address = require_safe(address.strip().lower())
        columns = ["Name", "EmailAddress"]
        alike = (Where(*each, "Match", conj="Or") for each in product(columns, _patterns(address)))
        rows = self._client.query("User", columns, *alike)
        if named := {row["Name"] for row in rows if row["Name"].lower() == address}:
            return sorted(filter(is_safe, named), reverse=True)
        on_record = {row["Name"] for row in rows if row["EmailAddress"].lower() == address}
        return [require_safe(name) for name in on_record] if len(on_record) == 1 else []

    def known_since(self, names: list[str]) -> int:
        """When the first of these users was made. For none, never."""
        rows = (
            row for name in names for row in self._client.query("User", ["CreationTime"], Where("Name", name))
        )
        return min((row.number("CreationTime") for row in rows), default=END_OF_TIME)

    def holder_of(self, address: str) -> int | None:
        """The user to whom Gold's user of this address is bound."""
        query = select(addresses.c.user_id).filter_by(address=address.strip().lower())
        with self._database.reading() as connection:
            holder: int | None = connection.scalar(query.where(addresses.c.user_id.not_in(_MERGED_AWAY)))
        return holder

    def _is_proven(self, user: User, address: str, names: list[str]) -> bool:
        """A user of Gold counts as an invitation, which an unverified address takes only if it came first."""
        # With no Galaxy account, it is an administrator who names the address.
        if user.verified or user.galaxy_user_id is None or self.holder_of(address) is not None:
            return True
        # Gold has whole seconds only.
        given_at = self.known_since(names) + 1
        if user.address_since > given_at:
            self._people.await_confirmation(user, given_at)
        return user.address_since <= given_at

    def _is_unconfirmed(self, user_id: int) -> bool:
        with suppress(NotFound):
            return self._people.get(user_id).claimed_email is not None
        return False

    def _bind(self, address: str, user_id: int) -> bool:
        """Whoever takes over an address in Galaxy does not get its former holder's place in Gold."""
        if not self.binds_addresses:
            return self.holder_of(address) in (None, user_id)
        with self._database.transaction() as connection:
            stale = addresses.delete().filter_by(address=address).where(addresses.c.user_id.in_(_MERGED_AWAY))
            connection.execute(stale)
            insert_if_absent(connection, addresses, address=address, user_id=user_id)
            return bool(connection.scalar(select(addresses.c.user_id).filter_by(address=address)) == user_id)


def _patterns(address: str) -> list[str]:
    """Together they match every spelling, and little else: Gold has no comparison that ignores case."""
    choices = list(re.sub("[a-z]", "?", address))
    letters = list(re.finditer("[a-z]", address.partition("@")[0]))
    for letter in letters[-_LETTERS_SPELLED_OUT:]:
        choices[letter.start()] = letter[0] + letter[0].upper()
    return ["".join(characters) for characters in product(*choices)]
