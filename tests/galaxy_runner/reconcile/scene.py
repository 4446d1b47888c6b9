"""A portal whose books can be reconciled, and a stand-in for Galaxy with Galaxy's own tables."""

import itertools
import json
from datetime import datetime, timezone

from sqlalchemy import Column, MetaData, NullPool, Table, create_engine, select
from typer.testing import CliRunner

from accounting.database import metadata
from accounting.tables import bookings, journal
from galaxy_bursar.cli import app
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.reconcile import GalaxyDatabase, Options, reconcile
from galaxy_runner.slurm.backend import SlurmBackend
from galaxy_runner.slurm.search import SlurmSearch
from tests.galaxy_runner.attempts.harness import accounted_cpu_seconds, email_of, wait_for
from tests.galaxy_runner.attempts.planting import overwrite


def bursar(portal, *arguments, **options):
    return CliRunner().invoke(app, [*map(str, arguments), "--config", str(portal.config_path)], **options)


def bursar_json(portal, *arguments, **options):
    result = bursar(portal, *arguments, "--json", **options)
    return result.exit_code, json.loads(result.stdout)


def run(portal, galaxy=None, kill_script=None, **options):
    galaxy = galaxy and GalaxyDatabase(galaxy.url)
    backend = SlurmBackend(lambda attempt: kill_script)
    return reconcile(
        portal.site.config, portal.site.books, backend, SlurmSearch(), Options(galaxy=galaxy, **options)
    )


def kinds(differences):
    return sorted((each.kind.value, each.key) for each in differences)


def everything_stored(portal):
    with portal.site.books.database.reading() as connection:
        rows = {
            name: set(map(repr, connection.execute(select(table)))) for name, table in metadata.tables.items()
        }
    directory = portal.config_path.parent
    return rows, sorted([*directory.glob("jobs/*/bursar/*/*"), *directory.glob("bursar-spool/*")])


def assert_mends(portal, expected, **options):
    """A look names exactly these differences and changes nothing; one fix leaves nothing for a second."""
    expected = sorted(
        (kind, getattr(subject, "key", None) or subject.attempt.key) for kind, subject in expected
    )
    before = everything_stored(portal)
    look = run(portal, **options)
    assert (kinds(look.remaining), look.unanswered) == (expected, []), look
    assert everything_stored(portal) == before

    fix = run(portal, fix=True, **options)
    assert (fix.remaining, fix.unanswered) == ([], []), fix
    assert set(expected) <= set(kinds(fix.differences))
    assert_clean(portal, **options)


def assert_listed_once(portal, *jobs):
    """As settled by hand: by every look, and by one fix, which moves no credit."""
    expected = sorted(("by_hand", job.attempt.key) for job in jobs)
    balance = portal.balance()
    for fix in (False, True):
        assert kinds(run(portal, fix=fix).remaining) == expected
    assert portal.balance() == balance
    assert_clean(portal)


def assert_clean(portal, **options):
    before = everything_stored(portal)
    again = run(portal, fix=True, **options)
    assert (again.differences, again.unanswered) == ([], []), again
    assert everything_stored(portal) == before
    assert not portal.bank.audit().faults


def stored(portal, job):
    return portal.site.store.get(job.attempt.key)


def alter(portal, job, **changes):
    job.attempt = overwrite(portal.site, stored(portal, job), **changes)


def forget(portal, job):
    with portal.site.books.database.transaction() as connection:
        connection.execute(attempts.delete().where(attempts.c.key == job.attempt.key))


def lose_booking(portal, job):
    """As in a bank that was restored from before the job."""
    key = job.attempt.key
    portal.bank.release(key)
    with portal.site.books.database.transaction() as connection:
        connection.execute(bookings.delete().where(bookings.c.key == key))
        connection.execute(journal.delete().where(journal.c.booking_key == key))


def kill_handler(portal):
    portal.site.store.report_alive(portal.handler, 0)


def wait_until_running(*jobs):
    wait_for(lambda: all(job.starts for job in jobs), "the jobs to start")


def used(slurm, job):
    """Waits until the controller and `sacct` both have the job's end."""
    job_id = job.attempt.external_id
    wait_for(lambda: slurm.job_state(job_id) not in ("PENDING", "RUNNING", "COMPLETING"), "the job to end")
    # If a job's end reaches slurmdbd before its start, the row has no name for a few seconds.
    name = ("sacct", "-nPX", "-j", job_id, "-o", "JobName")
    wait_for(lambda: job.attempt.key in slurm.run(*name).stdout, "sacct to have the job's name")
    return accounted_cpu_seconds(slurm, job_id)


class GalaxyTables:
    def __init__(self, url):
        from galaxy import model

        self.url = url
        self._row_ids = itertools.count(1)
        self._engine = create_engine(url, poolclass=NullPool)
        tables = self._tables = MetaData()
        self._jobs, self._users, *_ = (
            Table(table.name, tables, *(Column(column.name, column.type) for column in table.columns))
            for table in (
                *(model.Job.__table__, model.User.__table__, model.Dataset.__table__),
                *(model.Role.__table__, model.UserRoleAssociation.__table__),
                *(model.HistoryDatasetAssociation.table, model.InteractiveToolEntryPoint.__table__),
                *(model.JobStateHistory.__table__, model.JobMetricNumeric.__table__, model.Task.__table__),
            )
        )
        tables.create_all(self._engine)
        with self._engine.begin() as connection:
            connection.execute(self._users.insert().values(id=1, email=email_of(1)))

    def execute(self, statement):
        with self._engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    def add(self, job, state, seconds_off=0, **values):
        created = datetime.fromtimestamp(job.job.created_at + seconds_off, timezone.utc).replace(tzinfo=None)
        row = {"id": job.job.galaxy_job_id, "create_time": created, "user_id": 1, "tool_id": "cat1"}
        with self._engine.begin() as connection:
            connection.execute(self._jobs.insert().values(state=state, **row | values))

    def add_rows(self, table, *rows):
        with self._engine.begin() as connection:
            numbered = [{"id": next(self._row_ids)} | row for row in rows]
            connection.execute(self._tables.tables[table].insert(), numbered)

    def update_job(self, job_id, **values):
        with self._engine.begin() as connection:
            connection.execute(self._jobs.update().filter_by(id=job_id).values(**values))
