"""Erases a person: from the bank, from the imported jobs, and from attempts that hold their address."""

import re
from contextlib import suppress
from typing import Any

from accounting.bank import Actor, Unreachable
from accounting.database import Database
from accounting.people import User
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.imported_jobs import ImportedJobs
from galaxy_runner.attempts.states import Transition
from galaxy_runner.attempts.store import AttemptStore, Superseded
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.books import Books

_TEXT_FIELDS = ("request", "native_spec", "reasons", "message")
# Earlier addresses are not on record. This never takes in the option before one, as in --mail-user=ADDRESS.
_ANY_ADDRESS = r"(?<![\w.+'%-])\w[\w.+'%-]*@[\w.-]+"


def erase_person(books: Books, user: User, actor: Actor) -> User:
    """Follow the last of these with `erase_from_files`."""
    actor.require_administrator("erase users")
    # First, so that an interrupted command can be repeated with the address.
    _erase_from_attempts(AttemptStore(books.database), user)
    ImportedJobs(books.database).erase_user(user)
    return books.admin.users.erase(user.id, actor)


def erase_from_files(database: Database, erased: User | None) -> None:
    try:
        database.scrub()
    except Unreachable as error:
        remedy = f"run `bursar user erase {erased.id}`" if erased else "run VACUUM on it"
        error.args = (f"{error} Its files may still hold the address: {remedy}.",)
        raise


def _erase_from_attempts(store: AttemptStore, user: User) -> None:
    known = [re.escape(email) for email in (user.address, user.former_email) if email]
    address = re.compile("|".join([*known, _ANY_ADDRESS]), re.IGNORECASE)

    def without_addresses(value: Any) -> Any:
        if isinstance(value, dict):
            return {without_addresses(name): without_addresses(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(without_addresses, value))
        return address.sub(f"user-{user.id}@erased.invalid", value) if isinstance(value, str) else value

    def changes_to(attempt: Attempt) -> dict[str, Any]:
        fields = {name: without_addresses(getattr(attempt, name)) for name in _TEXT_FIELDS}
        return {name: value for name, value in fields.items() if value != getattr(attempt, name)}

    for page in store.pages(attempts.c.user_id == user.id, by=attempts.c.created_at):
        for attempt in page:
            while changes := changes_to(attempt):
                with suppress(Superseded):
                    store.move(attempt, Transition.ERASE_ADDRESSES, **changes)
                    break
                attempt = store.get(attempt.key)
