"""`bursar reserve`, `charge`, `release` and `refund`: by hand, what the runner does for a job."""

from typing import Annotated

import typer

from accounting.bank import Booking, BookingState, Resources, Run
from accounting.units import describe_credits
from galaxy_bursar.cli.bank_options import (
    CreditsOption,
    HoursOption,
    KeyOption,
    MachineOption,
    amount,
    conclude,
    timestamp,
)
from galaxy_bursar.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    ReasonOption,
    open_configured_books,
    operator,
)

Key = Annotated[str, typer.Argument(metavar="KEY", help="Names the hold and its charge.")]
Seconds = Annotated[int, typer.Option(min=0, metavar="S", help="How long.")]
Nodes = Annotated[int | None, typer.Option(min=1, metavar="N", help="Nodes.")]
MemoryMb = Annotated[int | None, typer.Option(min=0, metavar="MB", help="Memory, over all nodes.")]
Gpus = Annotated[int | None, typer.Option(min=0, metavar="N", help="GPUs, over all nodes.")]
Partition = Annotated[str | None, typer.Option(metavar="NAME", help="For its multiplier.")]
Qos = Annotated[str | None, typer.Option(metavar="NAME", help="For its multiplier.")]


def reserve(
    key: Key,
    project: Annotated[str, typer.Option("--project", "-p", metavar="NAME", help="The project that pays.")],
    user: Annotated[str, typer.Option("--user", "-u", metavar="USER", help="Who spends.")],
    cpus: Annotated[int, typer.Option(min=0, metavar="N", help="CPUs, over all nodes.")],
    seconds: Seconds,
    nodes: Nodes = None,
    memory_mb: MemoryMb = None,
    gpus: Gpus = None,
    partition: Partition = None,
    qos: Qos = None,
    machine: MachineOption = None,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Hold the price of a job, until it is charged or released."""
    run = Run(Resources(cpus, nodes or 1, memory_mb or 0, gpus or 0, partition, qos), seconds)
    bookings = open_configured_books(config).admin.bookings
    booking = bookings.reserve(key, project, user, run, operator(reason), machine)
    if booking.state is BookingState.HELD:
        _report(as_json, f"Holding {describe_credits(booking.held_credits)} of {project} as {key}.", booking)
    else:
        _report(
            as_json,
            f"{key} was reserved before and has been {booking.state.value}; nothing changed.",
            booking,
        )


def charge(
    key: Key,
    seconds: Seconds,
    cpus: Annotated[int | None, typer.Option(min=0, metavar="N", help="CPUs, over all nodes.")] = None,
    nodes: Nodes = None,
    memory_mb: MemoryMb = None,
    gpus: Gpus = None,
    partition: Partition = None,
    qos: Qos = None,
    correct: Annotated[bool, typer.Option("--correct", help="Correct an earlier charge or release.")] = False,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Charge what was used and drop the hold. Resources that are not given are the hold's."""
    used = {"cpus": cpus, "nodes": nodes, "memory_mb": memory_mb, "gpus": gpus}
    used_in = {"partition": partition or None, "qos": qos or None}
    bookings = open_configured_books(config).admin.bookings
    booking = bookings.charge(key, seconds, operator(reason), correct=correct, **used, **used_in)
    _report(
        as_json,
        f"{key} is charged to {booking.payer.project}: {describe_credits(booking.charged_credits)}.",
        booking,
    )


def release(
    key: Key, reason: ReasonOption = "", config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False
) -> None:
    """Drop a hold without a charge. A job that goes on under this key is free."""
    booking = open_configured_books(config).admin.bookings.release(key, operator(reason))
    _report(as_json, f"{key} is released; it held {describe_credits(booking.held_credits)}.", booking)


def refund(
    key: Key,
    hours: HoursOption = None,
    credits: CreditsOption = None,
    refund_key: KeyOption = None,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Return a charge, or part of it, to the allocations that paid."""
    part = None if hours is None and credits is None else amount(hours, credits)
    bookings = open_configured_books(config).admin.bookings
    booking, returned = bookings.refund(key, part, operator(reason), refund_key)
    message = (
        f"Refunded {describe_credits(returned)}."
        if returned
        else "This was refunded before; nothing changed."
    )
    left = booking.charged_credits - booking.refunded_credits
    _report(as_json, f"{message} {key} now costs {describe_credits(left)}.", booking)


def _report(as_json: bool, message: str, booking: Booking) -> None:
    conclude(
        as_json,
        message,
        key=booking.key,
        state=booking.state.value,
        **vars(booking.payer),
        held_at=timestamp(booking.held_at),
        held=booking.held_credits,
        charged=booking.charged_credits,
        refunded=booking.refunded_credits,
    )
