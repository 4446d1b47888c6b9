"""The hours that a user has without a deposit to them: the starter allowance, and those for each member."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from accounting import operations
from accounting.allocations import Allocation, balance_of
from accounting.allowances import Allowance, Draw, Offer
from accounting.bank import UNOPENED, Actor, Balance, Payer
from accounting.ledger.accounts import account_id_of, create_project, open_personal_account
from accounting.ledger.allowances import (
    drafts_by_account,
    entered_for,
    latest_draws,
    note_draws,
    offers_by_account,
    offers_to,
    offers_to_draw_on,
    total_drawn,
)
from accounting.ledger.entries import Draft, EntryKind
from accounting.ledger.posting import Posting, lock_accounts, read_allocations
from accounting.names import personal_account_name, starter_key
from accounting.tables import ANYONE
from accounting.users import ANONYMOUS_USER_ID

# In place of a starter allowance's account: the user's address has had its allowance.
_FORFEITED = "had by this address"


def starter_allowance(project: str, credits: int) -> Allowance:
    return Allowance(None, project, None, credits, actor="bursar", reason="starter allowance")


@dataclass(frozen=True)
class Entitlement:
    """What is on offer to one user in one project. A personal account that was closed to them gets nothing.

    A reader calls `shown_in`. A writer asks for one `to_draw`, locks the accounts, and calls `draw`.
    """

    connection: Connection
    project: str
    user_id: int
    offers: list[Offer]

    @classmethod
    def of(
        cls,
        connection: Connection,
        now: int,
        payer: Payer,
        gives_to_members: bool,
        starter: Allowance | None = None,
        *,
        to_draw: bool = False,
    ) -> "Entitlement":
        """`to_draw` opens the user's account if anything is due. It must come before any account's lock."""
        offers = []
        if starter and not operations.request_of(connection, starter_key(payer.user_id)):
            offers.append(Offer(starter))
        if gives_to_members and payer.user_id != ANONYMOUS_USER_ID:
            read = offers_to_draw_on if to_draw else offers_to
            offers += read(connection, now, payer.project, payer.user_id)
        found = cls(connection, payer.project, payer.user_id, offers)
        if to_draw and found._is_due(now) and not found._account_exists():
            # The first starter allowance also creates its project.
            create_project(connection, payer.project)
            open_personal_account(connection, payer.project, payer.user_id)
        return found

    @property
    def allowances(self) -> list[Allowance]:
        """Those that are stored."""
        return [offer.allowance for offer in self.offers if offer.allowance.id]

    def within(self, names: Mapping[int, str]) -> "Entitlement":
        """Without its offers if the user's account exists, and is not among those that they can use."""
        is_closed = self.offers and self._own_id(names) is None and self._account_exists()
        return replace(self, offers=[]) if is_closed else self

    def shown_in(
        self, now: int, names: Mapping[int, str], stored: list[Allocation], open_ids: Collection[int]
    ) -> Balance:
        """The balance of these accounts, as it will be once all that is due is drawn."""
        if not self._is_due(now):
            return balance_of(names, stored, now, open_ids)
        own_id = self._own_id(names) or UNOPENED
        if own_id == UNOPENED:
            is_starter = all(offer.allowance.id is None for offer in self.offers)
            names = {**names, UNOPENED: f"{self.project}/{'starter' if is_starter else 'allowance'}"}
        draft = Draft(stored, now)
        undrawn = []
        for offer in self.offers:
            if drawn := draft.draw(offer, own_id):
                period = offer.allowance.period_at(now)
                assert period
                undrawn.append(
                    Allocation(0, own_id, period.starts_at, period.ends_at, drawn[-1].credits, 0, 0)
                )
        return replace(balance_of(names, draft.allocations.values(), now, open_ids), undrawn=tuple(undrawn))

    def draw(self, posting: Posting, names: Mapping[int, str]) -> None:
        """Write what is due, if the user's account is among these, which the posting has locked."""
        own_id = self._own_id(names) if self._is_due(posting.now) else None
        if own_id is None:
            return
        # A rival may have drawn while this one waited for the lock.
        offers = offers_to(self.connection, posting.now, self.project, self.user_id)
        if self.offers[0].allowance.id is None and operations.note(
            self.connection, starter_key(self.user_id), names[own_id]
        ):
            offers.insert(0, self.offers[0])
        write_draws(posting, own_id, self.user_id, offers)

    def _is_due(self, now: int) -> bool:
        return any(offer.credits_due(now) for offer in self.offers)

    def _own_id(self, names: Mapping[int, str]) -> int | None:
        own_name = personal_account_name(self.project, self.user_id)
        return next((id_ for id_, name in names.items() if name == own_name), None)

    def _account_exists(self) -> bool:
        return _personal_account_id(self.connection, self.project, self.user_id) is not None


def write_draws(posting: Posting, account_id: int, user_id: int, offers: Iterable[Offer]) -> None:
    """Before the posting has entries of its own. The user is ANYONE for an account's own allowance."""
    posting.concerning(None, None if user_id == ANYONE else user_id)
    made = [draw for offer in offers for draw in posting.draw(offer, account_id)]
    posting.write()
    posting.concerning(None, None)
    note_draws(posting.connection, user_id, (draw for draw in made if draw.allowance.id))


def draw_for_owner(posting: Posting, account_id: int) -> None:
    """If it is a personal account."""
    for (_, user_id), offers in offers_by_account(posting.connection, posting.now, [account_id]).items():
        write_draws(posting, account_id, user_id, offers)


def read_with_undrawn(connection: Connection, account_ids: Collection[int], now: int) -> list[Allocation]:
    """The accounts' live allocations, with what their owners have yet to draw as members."""
    stored = read_allocations(connection, account_ids, now)
    if not (offers := offers_by_account(connection, now, account_ids)):
        return stored
    drafts = drafts_by_account(stored, now)
    for (account_id, _), own in offers.items():
        for offer in own:
            drafts[account_id].draw(offer, account_id)
    return [each for draft in drafts.values() for each in draft.allocations.values()]


def forfeit(connection: Connection, earlier_id: int, later_id: int) -> None:
    """What the earlier holder of an address has had, the later one does not get again."""
    if _starter_of(connection, earlier_id):
        operations.note(connection, starter_key(later_id), _FORFEITED)
    own = latest_draws(connection, later_id)
    for id_, (allowance, starts_at, credits) in latest_draws(connection, earlier_id).items():
        if id_ in own and own[id_].last_starts_at == starts_at:
            credits -= own[id_].last_credits
        if credits > 0:
            note_draws(connection, later_id, [Draw(allowance, starts_at or 0, credits)], forfeited=True)


def unite(connection: Connection, now: int, giver_id: int, heir_id: int) -> str | None:
    """For two users who prove to be one person. Returns the account of a second starter allowance.

    Of hours that both have drawn as members, what the giver has left is withdrawn.
    """
    own = latest_draws(connection, heir_id)
    for id_, (allowance, *_) in latest_draws(connection, giver_id).items():
        period = allowance.period_at(now)
        account_id = _personal_account_id(connection, allowance.project or "", giver_id)
        if not (period and account_id and total_drawn(connection, allowance, period, heir_id)[0]):
            continue
        lock_accounts(connection, [account_id])
        posting = Posting(
            connection, now, [account_id], Actor("bursar", f"user {heir_id} has had these hours")
        )
        for entered in entered_for(connection, allowance, period, account_id):
            allocation = posting.allocations[entered.allocation_id]
            left = min(allocation.free - entered.other_credits, entered.credits, own[id_].last_credits)
            if left > 0:
                posting.add(EntryKind.WITHDRAWAL, allocation, amount=-left)
        posting.write()
    has_own_starter = _starter_of(connection, heir_id) not in (None, _FORFEITED)
    forfeit(connection, giver_id, heir_id)
    return _starter_of(connection, giver_id) if has_own_starter else None


def accounts_with_allowances(connection: Connection, user_id: int) -> set[str | None]:
    """The names of the user's accounts that have had any."""
    projects = {offer.allowance.project or "" for offer in latest_draws(connection, user_id).values()}
    return {_starter_of(connection, user_id), *(personal_account_name(each, user_id) for each in projects)}


def _starter_of(connection: Connection, user_id: int) -> str | None:
    return operations.request_of(connection, starter_key(user_id))


def _personal_account_id(connection: Connection, project: str, user_id: int) -> int | None:
    return account_id_of(connection, personal_account_name(project, user_id))
