"""The Bank interface, its values and its refusals. Amounts are whole credits, and times epoch seconds."""

import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from accounting.allocations import Allocation
    from accounting.allowances import Allowance
    from accounting.ledger.audit import Audit
    from accounting.periods import Every
    from accounting.reports import Reports, Review
    from accounting.settings import Rates
    from accounting.users import GalaxyAccount

CREDITS_PER_HOUR = 3600
# In a payer's balance, the id of the personal account that their first draw on an allowance will open.
UNOPENED = 0


@dataclass(frozen=True)
class Resources:
    """What a job occupies, in total over its nodes."""

    cpus: int
    nodes: int = 1
    memory_mb: int = 0
    # A fraction for a share of one.
    gpus: int | float = 0
    # Slurm allows a comma-separated list; it is priced at its dearest member.
    partition: str | None = None
    qos: str | None = None
    # The portal's id for where it runs. Given only where a rate may go by it.
    destination: str | None = None


@dataclass(frozen=True)
class Run:
    """One billable stretch on an allocation. A requeued job has several."""

    resources: Resources
    seconds: int


def dump_runs(runs: Sequence[Run]) -> str:
    """Equal runs give equal text, which is how a repeated call is recognised."""
    values = [{**vars(run.resources), "seconds": run.seconds} for run in runs]
    for each in values:
        # Release 0.1.0 had no such key.
        if each["destination"] is None:
            del each["destination"]
    return json.dumps(values, separators=(",", ":"), sort_keys=True)


def load_runs(text: str) -> list[Run]:
    runs = []
    for values in json.loads(text):
        seconds = values.pop("seconds")
        runs.append(Run(Resources(**values), seconds))
    return runs


@dataclass(frozen=True)
class Payer:
    """Who spends, from which project, on which machine."""

    user_id: int
    project: str
    machine: str


# How the reasons of the product's own entries begin. The journal keeps them, so they must not change.
RECONCILING = "reconcile: "
HOLD_EXPIRED = "the hold expired"
RAN_WITHOUT_HOLD = "the job ran although its hold had been released"
RUNS_AGAIN = "the job runs again, as it was given less than the site's size"


@dataclass(frozen=True)
class Actor:
    """Who makes a change or a repair, and why. Made by name alone, it has no authority."""

    name: str
    reason: str = ""
    is_administrator: bool = field(default=False, compare=False)
    # For somebody who has only the authority of their roles in projects.
    user_id: int | None = field(default=None, compare=False)
    # With one, only a single change can be made, however often it is asked for.
    ticket: str | None = field(default=None, compare=False)

    @classmethod
    def administrator(cls, name: str, reason: str = "") -> "Actor":
        """Whoever can run the commands, or is one of Galaxy's administrators."""
        return cls(name, reason, is_administrator=True)

    @classmethod
    def user(cls, user_id: int, reason: str = "") -> "Actor":
        return cls(f"user {user_id}", reason, user_id=user_id)

    @property
    def is_by_hand(self) -> bool:
        return not self.reason.startswith((RECONCILING, HOLD_EXPIRED, RAN_WITHOUT_HOLD, RUNS_AGAIN))

    def require_administrator(self, what: str) -> None:
        if not self.is_administrator:
            raise NotAuthorized(f"Only a site administrator may {what}. Ask one of them.")


@dataclass(frozen=True)
class AccountBalance:
    id: int
    name: str
    amount: int
    reserved: int
    credit_limit: int
    # Whether everyone who is logged in may draw on it. Only a payer's balance says so.
    is_open: bool = False

    @property
    def available(self) -> int:
        return self.amount + self.credit_limit - self.reserved


class Cap(NamedTuple):
    """The most that a member may spend in a project, whichever account pays."""

    project: str
    # None for each member who has no cap of their own.
    user_id: int | None
    credits: int
    # None for all time.
    every: "Every | None" = None
    # If so, only an administrator may change it.
    is_fixed: bool = False

    @property
    def how_often(self) -> str:
        return f"a {self.every.value}" if self.every else "in all"


@lru_cache(maxsize=4096)
def cap_id(project: str, user_id: int) -> int:
    """A number for whichever cap a member has in a project. It is negative, so that no account has it."""
    return -1 - int.from_bytes(hashlib.sha256(f"{project} {user_id}".encode()).digest()[:6], "big")


@dataclass(frozen=True)
class CapBalance:
    """Where one member stands against the cap that applies to them."""

    cap: Cap
    user_id: int
    # What the jobs that were charged in this period cost, with any refunds and corrections.
    used: int
    # By all of their open holds in the project, whenever taken.
    held: int
    # When the next period begins, if there are periods.
    ends_at: int | None = None

    @property
    def id(self) -> int:
        return cap_id(self.cap.project, self.user_id)

    @property
    def available_without_holds(self) -> int:
        return self.cap.credits - self.used

    @property
    def available(self) -> int:
        """Negative once the cap was lowered, or a job has overrun."""
        return self.available_without_holds - self.held


@dataclass(frozen=True)
class Balance:
    accounts: tuple[AccountBalance, ...]
    # Only a payer's balance has one. It counts in `spendable`, and in no other figure.
    cap: CapBalance | None = None
    # Likewise: the allowances that feed its accounts, and when one of them next brings more.
    allowances: "tuple[Allowance, ...]" = field(default=(), compare=False)
    renews_at: int | None = field(default=None, compare=False)
    # What they owe the user now. It counts in the figures, and is not among the accounts' allocations yet.
    undrawn: "tuple[Allocation, ...]" = field(default=(), compare=False)

    @property
    def amount(self) -> int:
        return sum(account.amount for account in self.accounts)

    @property
    def reserved(self) -> int:
        return sum(account.reserved for account in self.accounts)

    @property
    def available(self) -> int:
        return sum(account.available for account in self.accounts)

    @property
    def spendable(self) -> int:
        """The largest hold that would be granted now."""
        return min(self.available, max(self.cap.available, 0)) if self.cap else self.available

    @property
    def available_without_holds(self) -> int:
        return self.available + self.reserved

    def figures_of(self, accounts: Collection[AccountBalance]) -> list[AccountBalance]:
        """Those accounts, which must be among its own, with its figures."""
        own = {account.id: account for account in self.accounts}
        return [replace(own[each.id], name=each.name, is_open=each.is_open) for each in accounts]


class BookingState(str, Enum):
    HELD = "held"
    CHARGED = "charged"
    RELEASED = "released"


@dataclass(frozen=True)
class Booking:
    """All that the bank knows under one key."""

    key: str
    payer: Payer
    state: BookingState
    held_at: int
    held_credits: int
    # Corrections included, refunds not taken off.
    charged_credits: int = 0
    refunded_credits: int = 0
    # The run time that `held_credits` cover. Both include all growth.
    held_seconds: int = 0

    @property
    def cost(self) -> int | None:
        """None while it is held."""
        return None if self.state is BookingState.HELD else self.charged_credits - self.refunded_credits


class BankError(Exception):
    """The bank said no, and changed nothing. The text is a sentence for a person."""


class Denied(BankError):
    """This payer may not spend."""


class UnknownProject(Denied):
    pass


class InactiveProject(Denied):
    pass


class NotAMember(Denied):
    pass


class UnconfirmedAddress(NotAMember):
    """What was given to the user's address is not theirs until somebody confirms it."""


class DisabledUser(Denied):
    pass


class InsufficientFunds(Denied):
    def __init__(self, message: str, price: int, balance: Balance) -> None:
        super().__init__(message)
        self.price = price
        self.balance = balance


class OverCap(InsufficientFunds):
    """The payer's cap has too little left, whatever the accounts have."""


class InvalidRequest(BankError):
    """A value that could never be right: a negative amount, a malformed name, an end before its start."""


class KeptByGold(InvalidRequest):
    def __init__(self, tool: str) -> None:
        super().__init__(f"Gold is the bank and keeps its own books, so use `{tool}` instead.")


class NotAuthorized(BankError):
    """The change is not this actor's to make."""


class NotFound(BankError):
    """No such user, account or allocation."""


class UnknownKey(BankError):
    pass


class KeyConflict(BankError):
    """The key was used before with other values, or its booking is past this step."""


class Unreachable(Exception):
    """The bank or the database gave no answer. The call may have worked: repeat it with the same key."""


class Bank(Protocol):
    """A keeper of credits. Every call that moves any can be repeated: the same key and values act once."""

    # What its accounts call this cluster.
    machine: str
    # Whether somebody whom our database has never seen may be a member all the same.
    has_own_users: bool
    # Whether reports count a refund on its own day, and not on that of its charge.
    dates_refunds: bool

    @property
    def reports(self) -> "Reports": ...

    def quote(self, run: Run, payer: Payer | None = None) -> int:
        """The price at today's rates."""

    def membership(self, user_id: int, machine: str | None = None) -> list[str]:
        """The active projects in which the user may spend, by name."""

    def balance(self, payer: Payer) -> Balance:
        """The payer's accounts, and any cap. Raises Denied where `hold` would, funds aside."""

    def refreshed(self, accounts: Collection[AccountBalance]) -> list[AccountBalance]:
        """The same accounts with their figures as of now, at a cost that does not rise with their number."""

    def caps(self, payers: Collection[Payer]) -> dict[Payer, CapBalance]:
        """For those who have a cap, whether or not they may spend, in one statement for hundreds."""

    def access_mark(self) -> object:
        """Differs after any change in our database to who may spend on which accounts, or to a cap.

        It also differs once the calendar may have brought somebody an account.
        """

    def hold(self, key: str, payer: Payer, run: Run, actor: Actor | None = None) -> Booking:
        """Check and reserve the price in one step, fixing the rates. A denied hold leaves the key unused."""

    def grow(self, key: str, seconds: int) -> Booking:
        """Raise a hold towards the price of `seconds` in all, as far as the funds and any cap go.

        `held_seconds` shows how far that was. A booking that is no longer held stays as it is.
        """

    def charge(self, key: str, runs: Sequence[Run], actor: Actor | None = None) -> Booking:
        """Debit what the runs cost and drop the hold, whatever became of the project or the membership."""

    def release(self, key: str, actor: Actor | None = None) -> Booking:
        """Drop the hold without a charge."""

    def refund(self, key: str, refund_key: str, credits: int | None, actor: Actor) -> Booking:
        """Return credits of a charge to their source; all that is left of it for None."""

    def correct(self, key: str, runs: Sequence[Run], actor: Actor) -> Booking:
        """Bring a charged or released booking to what the runs cost at its rates, by new entries."""

    def bookings(self, keys: Collection[str]) -> dict[str, Booking]:
        """Those of the keys that the bank knows."""

    def rates_of(self, keys: Collection[str]) -> "dict[str, Rates]":
        """Those that were fixed at each hold, if the bank keeps them."""

    def settled_by_hand(self, booking: Booking) -> Actor | None:
        """Who last charged, released or corrected it by hand. No repair may undo that."""

    def open_holds(self) -> Iterator[Booking]:
        """Every booking that is still held."""

    def booking(self, key: str) -> Booking:
        """Raises UnknownKey."""

    def held_run(self, key: str) -> Run:
        """What the hold was first taken for."""

    def newcomer_id(self, address: str) -> int:
        """An id by which to ask about an address that has not been seen, creating nobody.

        For a single caller: a command, or whoever made an `onlooker`.
        """

    def onlooker(self) -> "Bank":
        """The same bank for one visitor's questions, which tie no address to anybody."""

    def welcomes(self, address: str | None) -> bool:
        """Whether a newcomer with this address, or with none, could be given anything."""

    def doubts(self, account: "GalaxyAccount") -> bool:
        """Whether the bank knew the account's unverified address before the account had it."""

    def audit(self) -> "Audit":
        """Recompute every stored figure from the journal."""

    def review(self, actor: Actor) -> "Review | None":
        """None for a bank whose only books are in our database."""
