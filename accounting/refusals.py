"""The refusals that both banks give, in the same words."""

from accounting.bank import (
    Balance,
    BankError,
    Booking,
    DisabledUser,
    InactiveProject,
    InsufficientFunds,
    KeyConflict,
    NotAMember,
    OverCap,
    Payer,
    UnconfirmedAddress,
    UnknownKey,
    UnknownProject,
)
from accounting.units import describe_credits


def unknown_project(name: str) -> UnknownProject:
    return UnknownProject(f"There is no project {name!r}. Check the spelling.")


def inactive_project(name: str) -> InactiveProject:
    return InactiveProject(f"Project {name} has been disabled. Choose another, or ask an administrator.")


def disabled_user() -> DisabledUser:
    return DisabledUser("This user's spending has been disabled. Ask the portal's administrators why.")


def not_a_member(project: str) -> NotAMember:
    return NotAMember(
        f"This user is not a member of project {project}. Choose another, or ask to be added to it."
    )


def unconfirmed_address(user_id: int) -> UnconfirmedAddress:
    return UnconfirmedAddress(
        f"User {user_id} is not a member, as their address is unverified and was invited before they had it. "
        f"If they are who was meant, run `bursar user confirm {user_id}`."
    )


def insufficient_funds(payer: Payer, price: int, balance: Balance) -> InsufficientFunds:
    message = (
        f"This needs {describe_credits(price)}, but project {payer.project} has "
        f"{describe_credits(balance.available)} available"
    )
    if not balance.accounts:
        message += f": none of its accounts is open to this user on {payer.machine}"
    elif balance.reserved:
        message += f", with {describe_credits(balance.reserved)} held for other jobs"
    advice = "Ask for less time or fewer resources, or ask the project's manager for more hours."
    return InsufficientFunds(f"{message}. {advice}", price, balance)


def over_cap(price: int, balance: Balance) -> OverCap:
    assert balance.cap
    cap, left, held = balance.cap.cap, max(balance.cap.available, 0), balance.cap.held
    message = (
        f"This needs {describe_credits(price)}, but this user's cap in project {cap.project}, of "
        f"{describe_credits(cap.credits)} {cap.how_often}, has {describe_credits(left)} left"
    )
    if held:
        message += f", with {describe_credits(held)} held for their other jobs"
    return OverCap(f"{message}. Ask for less time or fewer resources, or for a higher cap.", price, balance)


def unknown_key(key: str) -> UnknownKey:
    return UnknownKey(f"Nothing was reserved under the key {key!r}. `bursar holds` lists the open holds.")


def key_used_otherwise(key: str) -> KeyConflict:
    return KeyConflict(f"The key {key} was used before with other values. Choose a new one.")


def cannot_charge_released(key: str) -> KeyConflict:
    return KeyConflict(f"The hold {key} was released, so it cannot be charged.")


def charged_otherwise(booking: Booking) -> KeyConflict:
    charged = describe_credits(booking.charged_credits)
    return KeyConflict(f"{booking.key} was already charged {charged}, for other usage.")


def cannot_release_charged(key: str) -> KeyConflict:
    return KeyConflict(f"{key} was already charged, so it has no hold. `bursar refund` undoes a charge.")


def cannot_correct_held(key: str) -> KeyConflict:
    return KeyConflict(f"{key} is still held, so there is no charge to correct.")


def cannot_refund_uncharged(booking: Booking) -> KeyConflict:
    return KeyConflict(f"{booking.key} is {booking.state.value}, not charged, so there is nothing to refund.")


def refund_too_large(booking: Booking) -> BankError:
    left = describe_credits(booking.charged_credits - booking.refunded_credits)
    return BankError(f"Of the charge {booking.key}, only {left} are left to refund.")
