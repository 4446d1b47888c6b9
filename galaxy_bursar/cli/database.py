"""`bursar database`: backing up, restoring and moving the books."""

import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from accounting.bank import Unreachable
from cluster_state.times import timestamp
from galaxy_bursar.cli.common import CommandError, CommandGroup, ExitStatus, Invocation
from galaxy_bursar.cli.output import progress_bar

app = CommandGroup("Back up, restore and move the books.")

# For one statement on a table of millions of rows.
_MOVE_TIMEOUT_SECONDS = 3600


@app.command()
def backup(
    call: Invocation, file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")]
) -> None:
    """Copy the SQLite database while Galaxy runs, and audit the copy."""
    from accounting.database.files import back_up

    result = back_up(_sqlite_path(call, "Back it up with `pg_dump --table='bursar_*'`."), file.absolute())
    verdict = "They do not add up: see `bursar audit`." if result.fault_count else "They add up."
    message = f"Backed up the books, with {result.entries:,} entries, to {file}. {verdict}"
    call.conclude(
        message, changed=True, file=file.absolute(), entries=result.entries, ok=not result.fault_count
    )
    if result.fault_count:
        raise typer.Exit(ExitStatus.REFUSED)


@app.command()
def restore(
    call: Invocation, file: Annotated[Path, typer.Argument(metavar="FILE", help="The backup.")]
) -> None:
    """Put a backup in the SQLite database's place, keeping what was there. Stop Galaxy first."""
    from accounting.database import files
    from accounting.database.database_owner import refuse_another_hosts_file
    from galaxy_runner.attempts.store import AttemptStore

    path = _sqlite_path(call, "Restore it with `pg_restore`, then run `bursar reconcile --fix`.")
    refuse_another_hosts_file(path)
    _refuse_beside_handlers(path)
    done = files.restore(file.absolute(), path)
    with closing(files.open_unchecked(path)) as database:
        # A fresh backup has them as running, and `reconcile` would leave them their work.
        AttemptStore(database).forget_handlers()
    taken = timestamp(done.backed_up_at) if done.backed_up_at else None
    lines = [
        f"Restored {path}" + (f" as it was at {taken}." if taken else "."),
        *([f"The books that were there are kept as {done.replaced}."] if done.replaced else []),
        "Before starting Galaxy, repeat the deposits and other changes made by hand since then. Then book "
        f"the jobs since then: `bursar reconcile --fix {f'--since {taken[:10]}' if taken else '--all'} "
        "--galaxy-database URL`.",
    ]
    call.conclude("\n".join(lines), changed=True, database=path, backed_up_at=taken, replaced=done.replaced)


@app.command()
def move(
    call: Invocation,
    url: Annotated[str, typer.Argument(metavar="URL", help="An empty database: postgresql://USER@HOST/NAME")],
) -> None:
    """Copy the books whole to another database, verify the copy, and retire the original."""
    from accounting.database import Database
    from accounting.database.database_owner import refuse_another_hosts_file
    from accounting.database.moving import move_books

    settings = call.settings
    with (
        closing(Database(settings.database_url, _MOVE_TIMEOUT_SECONDS, checks_owner=False)) as source,
        closing(Database(url, _MOVE_TIMEOUT_SECONDS)) as target,
        progress_bar() as progress,
    ):
        if source.path:
            refuse_another_hosts_file(source.path)
        rows = move_books(source, target, progress)
    message = (
        f"Moved {sum(rows.values()):,} rows to {target}. They match the original, and add up.\n"
        f"{source} is retired. Set `database` in {settings.path} to the new one, and restart Galaxy."
    )
    call.conclude(message, changed=True, source=str(source), target=str(target), rows=rows)


@app.command()
def claim(call: Invocation) -> None:
    """Say that the SQLite database now belongs to this host, after a move or a change of name."""
    from accounting.database import files
    from accounting.database.database_owner import this_host

    path = _sqlite_path(call, "It serves any number of hosts.")
    _refuse_beside_handlers(path)
    former = files.claim(path)
    message = f"{path} serves {this_host()}."
    call.conclude(
        f"{message} If {former} still has a copy, delete it: both could be spent from.",
        unchanged=f"{message} It was so before; nothing changed.",
        changed=former != this_host(),
        database=path,
        host=this_host(),
        former_host=former,
    )


def _sqlite_path(call: Invocation, advice_for_postgresql: str) -> Path:
    from accounting.database import Database

    database = Database(call.settings.database_url)
    if database.path is None:
        raise CommandError(f"This is for SQLite, and {database} is PostgreSQL. {advice_for_postgresql}")
    return database.path.resolve()


def _refuse_beside_handlers(path: Path) -> None:
    from sqlalchemy import select

    from accounting.database.database_owner import owner_table
    from accounting.database.files import open_unchecked
    from galaxy_runner.attempts.tables import handlers

    # A backup remembers the handlers of its time, and none can work on a file that cannot be read.
    query = select(handlers).where(handlers.c.alive_until > time.time())
    query = query.where(select(owner_table).where(owner_table.c.backed_up_at.is_(None)).exists())
    with suppress(Unreachable), closing(open_unchecked(path)) as database, database.reading() as connection:
        if live := connection.execute(query.order_by(handlers.c.alive_until.desc())).first():
            raise CommandError(
                f"The handler {live.name} is using {path}. Stop Galaxy first. If it has just stopped, "
                f"try again in {live.alive_until - time.time() + 1:.0f} seconds.",
                ExitStatus.REFUSED,
            )
