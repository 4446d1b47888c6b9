"""A real Galaxy with the runner, and the books beside it, as a test sees them."""

import itertools
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from sqlalchemy import create_engine, text

from accounting.bank import Payer
from accounting.ledger import AccountRef
from galaxy_bursar.sandbox.client import END_STATES
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import CLOSED_STATES
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.reconcile import GalaxyDatabase
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, fund, wait_for
from tests.services.galaxy import GalaxyClient

WAITS_FOR_A_FILE = [
    ("<inputs>", '<inputs><param name="gate" type="text"/>'),
    ("python -I", r"echo \$SLURM_TASK_PID > '${gate}.pid' && python -I"),
    # A test that ends at once takes the gate away again, with all that is beside it.
    ("echo done", "until [ -e '$gate' -o ! -e '${gate}.pid' ]; do sleep 0.3; done && sleep 1 && echo done"),
]

_numbers = itertools.count(1)


def write_tool(directory, tool_id, like, *replacements):
    """A copy of a sandbox tool, so that it can be sent to a destination of its own."""
    source = (files("galaxy_bursar.sandbox") / "tools" / f"{like}.xml").read_text()
    for old, new in [(f'<tool id="{like}"', f'<tool id="{tool_id}"'), *replacements]:
        assert old in source
        source = source.replace(old, new)
    path = directory / f"{tool_id}.xml"
    path.write_text(source)
    return path


def make_list(client, *words):
    """A collection's id. It needs the tool in list_words.xml, which costs nothing."""
    job_id = client.run_tool("list_words", {"words": " ".join(map(str, words))})
    assert client.wait(job_id) == "ok", client.job(job_id)["stderr"]
    return client.job(job_id)["output_collections"]["texts"]["id"]


@dataclass
class Member:
    """A new Galaxy user with a project of their own."""

    portal: "RealPortal"
    client: GalaxyClient
    email: str
    project: str
    password: str | None = None

    def run(self, tool="resources", inputs=None, **form):
        form = {name.replace("_", "-"): value for name, value in form.items()}
        return self.client.run_tool(tool, inputs, {"project": self.project, **form})

    def finished(self, tool, **form):
        job_id = self.run(tool, **form)
        assert self.client.wait(job_id) == "ok"
        return job_id

    def take_hours(self, hours, gate):
        """A job that holds them until the file exists."""
        job_id = self.run("work_until_told", {"gate": str(gate)}, time=hours)
        self.portal.slurm_id_once_running(self, job_id)
        return job_id

    def run_and_wait(self, tool="resources", inputs=None, **form):
        """A job that cannot be paid for yet."""
        job_id = self.run(tool, inputs, **form)
        assert self.client.wait(job_id, "waiting") == "waiting", self.client.message(job_id)
        return job_id

    def colleague(self, manager=False):
        """Another new user, in the same project."""
        other, books = self.portal.member(hours=0), self.portal.site.books
        books.admin.projects.add_members(
            self.project, [books.people.find(other.email).id], TESTER, manager=manager
        )
        return Member(self.portal, other.client, other.email, self.project)

    def deposit(self, hours):
        self.portal.site.books.admin.treasury.deposit(AccountRef(self.project), round(hours * HOUR), TESTER)

    def withdraw(self, hours):
        self.portal.site.books.admin.treasury.withdraw(AccountRef(self.project), round(hours * HOUR), TESTER)

    def balance(self):
        site = self.portal.site
        user = site.books.people.find(self.email)
        return site.bank.balance(Payer(user.id, self.project, site.config.bank.machine))


def _client_class(portal):
    class QuietClient(GalaxyClient):
        def wait(self, job_id, *states, **options):
            """First in the database, since asking the API four times a second takes a tenth of a core."""

            def has_come():
                rows = portal.sql("SELECT state FROM job WHERE id = :id", id=portal.number_of(job_id))
                return rows[0].state in (*states, *END_STATES)

            wait_for(has_come, f"job {job_id} to be {' or '.join(states or END_STATES)}", **options)
            return super().wait(job_id, *states, **options)

    return QuietClient


class RealPortal:
    def __init__(self, galaxy, slurm):
        self.galaxy = galaxy
        self.slurm = slurm
        self.site = Site(galaxy.bursar_config)
        self._engine = create_engine(galaxy.database_url, pool_pre_ping=True)
        self.number_of = cache(self._decode)
        # In SQLite, one more reader would be in the way of Galaxy's writers.
        if self._engine.name == "postgresql":
            galaxy.client_class = _client_class(self)

    def member(self, hours=1000, password=None):
        number = next(_numbers)
        email, project = f"member{number}@example.org", f"project{number}"
        # First, or the invitation would need confirming.
        client = self.galaxy.user(email, password)
        fund(self.site.books, project, hours, [email])
        return Member(self, client, email, project, password)

    @property
    def galaxy_database(self):
        return GalaxyDatabase(self.galaxy.database_url)

    def sql(self, statement, **values):
        """On Galaxy's database."""
        with self._engine.begin() as connection:
            result = connection.execute(text(statement), values)
            return result.all() if result.returns_rows else None

    def _decode(self, job_id):
        return self.galaxy.admin().get(f"/api/configuration/decode/{job_id}")["decoded_id"]

    def attempts(self, job_id):
        of_job = attempts.c.galaxy_job_id == self.number_of(job_id)
        return self.site.store.find(of_job, order=attempts.c.number)

    def closed_attempts(self, job_id):
        def all_closed():
            found = self.attempts(job_id)
            return found if found and all(attempt.state in CLOSED_STATES for attempt in found) else None

        return wait_for(all_closed, "the job's attempts to be settled")

    def slurm_id_once_running(self, member, job_id):
        assert member.client.wait(job_id, "running") == "running", member.client.message(job_id)
        return self.attempts(job_id)[-1].external_id

    def slurm_job_names(self, attempt):
        names = self.slurm.run("squeue", "-h", "-t", "all", "-o", "%j").stdout.split()
        return [name for name in names if attempt.job_key in name]
