"""How far a hold can grow on the credits that there are. No database here."""

from collections.abc import Callable
from dataclasses import replace

from accounting.bank import Booking


def grown(hold: Booking, seconds: int, price_of: Callable[[int], int], most_credits: int) -> Booking:
    """The hold for `seconds`, or for as many as `most_credits` pay in all. It never shrinks."""
    price = price_of(seconds)
    if price > most_credits:
        if most_credits <= hold.held_credits:
            return hold
        seconds, price = _last_within(most_credits, price_of, hold.held_seconds, seconds, price)
        if seconds == hold.held_seconds or price <= hold.held_credits:
            return hold
    # Gold's rates can have fallen, and an imported hold has Gold's price.
    return replace(hold, held_seconds=seconds, held_credits=max(price, hold.held_credits))


def _last_within(
    credits: int, price_of: Callable[[int], int], low: int, high: int, high_price: int
) -> tuple[int, int]:
    """Seconds and their price. Each price may be a request to Gold, so this interpolates to need few."""
    low_price = price_of(low)
    while low_price <= credits and high - low > 1:
        # Prices are rounded, so the boundary lies half a credit on.
        step = (2 * (credits - low_price) + 1) * (high - low) // (2 * (high_price - low_price))
        guess = low + max(step, 1)
        if (price := price_of(guess)) <= credits:
            low, low_price = guess, price
        else:
            high, high_price = guess, price
    return low, low_price
