"""`bursar reserve`, `charge` and `release`: by hand, what the runner does for a job."""

from typing import Annotated, Any

import typer

from accounting.bank import Booking, BookingState, Resources, Run
from accounting.units import describe_credits
from cluster_state.times import timestamp
from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import Changing

Key = Annotated[str, typer.Argument(metavar="KEY", help="Names the hold and its charge.")]
Seconds = Annotated[int, typer.Option(min=0, metavar="S", help="How long.")]
Nodes = Annotated[int | None, typer.Option(min=1, metavar="N", help="Nodes.")]
MemoryMb = Annotated[int | None, typer.Option(min=0, metavar="MB", help="Memory, over all nodes.")]
Gpus = Annotated[int | None, typer.Option(min=0, metavar="N", help="GPUs, over all nodes.")]
Partition = Annotated[str | None, typer.Option(metavar="NAME", help="For its multiplier.")]
Qos = Annotated[str | None, typer.Option(metavar="NAME", help="For its multiplier.")]
Destination = Annotated[str | None, typer.Option(metavar="ID", help="Galaxy's or TPV's, for its multiplier.")]


def reserve(
    call: Changing,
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
    destination: Destination = None,
    machine: options.Machine = None,
) -> None:
    """Hold the price of a job, until it is charged or released."""
    run = Run(
        Resources(cpus, nodes or 1, memory_mb or 0, gpus or 0, partition, qos, destination or None), seconds
    )
    booking = call.books.admin.bookings.reserve(key, project, user, run, call.actor, machine)
    message = f"Holding {describe_credits(booking.held_credits)} of {project} as {key}."
    since = "" if booking.state is BookingState.HELD else f" and has been {booking.state.value}"
    report_booking(call, booking, message, f"{key} was reserved before{since}; nothing changed.")


def charge(
    call: Changing,
    key: Key,
    seconds: Seconds,
    cpus: Annotated[int | None, typer.Option(min=0, metavar="N", help="CPUs, over all nodes.")] = None,
    nodes: Nodes = None,
    memory_mb: MemoryMb = None,
    gpus: Gpus = None,
    partition: Partition = None,
    qos: Qos = None,
    destination: Destination = None,
    correct: Annotated[bool, typer.Option("--correct", help="Correct an earlier charge or release.")] = False,
) -> None:
    """Charge what was used and drop the hold. Resources that are not given are the hold's."""
    used = {"cpus": cpus, "nodes": nodes, "memory_mb": memory_mb, "gpus": gpus}
    used_in = {"partition": partition or None, "qos": qos or None, "destination": destination or None}
    booking = call.books.admin.bookings.charge(key, seconds, call.actor, correct=correct, **used, **used_in)
    charged = describe_credits(booking.charged_credits)
    message = f"{key} is charged to {booking.payer.project}: {charged}."
    report_booking(call, booking, message, f"{message} It was so before; nothing changed.")


def release(call: Changing, key: Key) -> None:
    """Drop a hold without a charge. A job that goes on under this key is free."""
    booking = call.books.admin.bookings.release(key, call.actor)
    message = f"{key} is released; it held {describe_credits(booking.held_credits)}."
    report_booking(call, booking, message, f"{key} was released before; nothing changed.")


def report_booking(call: Changing, booking: Booking, message: str, unchanged: str, **facts: Any) -> None:
    call.conclude(
        message,
        unchanged=unchanged,
        key=booking.key,
        state=booking.state.value,
        **vars(booking.payer),
        held_at=timestamp(booking.held_at),
        held=booking.held_credits,
        charged=booking.charged_credits,
        refunded=booking.refunded_credits,
        **facts,
    )
