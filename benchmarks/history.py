"""One history of settled jobs, written both to our books and to slurmdbd's. Job 1 is the newest."""

import os
import secrets
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from benchmarks.books import ASKED, INSTALLATION, KEY_END, KEY_START, NUMBERS, USED, Books
from galaxy_bursar.sandbox.host import find_program
from galaxy_bursar.sandbox.processes import run
from galaxy_bursar.sandbox.slurm import DEFAULT_ACCOUNT
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome, UsageSource
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.policy import Request
from tests.services.galaxy import write_bursar_config
from tests.services.slurm import SlurmCluster

_SECONDS_BETWEEN_JOBS = 86.4
# A quiet 10,000 seconds before every 10,000 jobs, so that shorter books do not begin amid older jobs.
_PAUSES = "(n - 1 - (n - 1) % 10000)"
_SPEC = "--partition=normal --ntasks=4 --mem=8192 --time=1:00:00"
_FIRST_SLURM_ID = 2_000_000


class History:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        # As SQL, for job n. Ids rise with time, as Slurm's do.
        self._created_at = f"({int(time.time()) - 4 * 86_400} - n * {_SECONDS_BETWEEN_JOBS} - {_PAUSES})"
        self._slurm_id = f"({_FIRST_SLURM_ID} - n)"

    def load_into(self, slurm: SlurmCluster, jobs: int) -> None:
        used = USED.resources
        tres = f"'1={used.cpus},2={used.memory_mb},4=1'"
        association = f"SELECT max(id_assoc) FROM {slurm.name}_assoc_table WHERE user = ''"
        columns = {
            "id_job": self._slurm_id,
            "job_name": f"concat('g', n, '_cat1::alpha::{KEY_START}', n, '{KEY_END}')",
            "work_dir": "concat('/srv/galaxy/jobs/', n)",
            "account": f"'{DEFAULT_ACCOUNT}'",
            "id_assoc": f"({association})",
            "id_user": os.getuid(),
            "id_group": os.getgid(),
            "id_qos": 1,
            "`partition`": f"'{used.partition}'",
            "state": 3,  # COMPLETED
            "nodelist": "'node1'",
            "nodes_alloc": 1,
            "cpus_req": used.cpus,
            "tres_req": tres,
            "tres_alloc": tres,
            **dict.fromkeys(("time_submit", "time_eligible", "time_start"), f"floor{self._created_at}"),
            "time_end": f"floor{self._created_at} + {USED.seconds}",
        }
        statement = (
            f"INSERT IGNORE INTO {slurm.name}_job_table ({', '.join(columns)}) "
            f"SELECT {', '.join(map(str, columns.values()))} "
            f"FROM (SELECT CAST(seq AS SIGNED) AS n FROM seq_1_to_{jobs}) AS numbers ORDER BY n DESC; "
            f"ANALYZE TABLE {slurm.name}_job_table"
        )
        client = [find_program("mariadb", "mariadb-client-core"), "--no-defaults"]
        run([*client, f"--socket={slurm.directory}/mariadb/socket", "slurm_acct_db"], stdin=statement)

    def write_books(self, url: str, jobs: int) -> Path:
        """Books that have the newest jobs. Returns their bursar.yml."""
        with closing(Books(url, charged=jobs)) as books:
            books.load("UPDATE bursar_installation SET name = :name", name=INSTALLATION)
            if jobs:
                self._write_attempts(books, jobs)
        return write_bursar_config(self._directory / f"{secrets.token_hex(4)}.yml", {"database": url})

    def _write_attempts(self, books: Books, jobs: int) -> None:
        """Copies of one row that the product wrote."""
        AttemptStore(books.database).add(model_attempt(books))
        closed_at = f"{self._created_at} + {USED.seconds}"
        own = {
            "key": f"'{KEY_START}' || n || '{KEY_END}'",
            "job_key": f"'{KEY_START}' || n || '{KEY_END.removesuffix('-1')}'",
            "state": f"'{State.SETTLED.value}'",
            "galaxy_job_id": "n",
            "directory": "'/srv/galaxy/jobs/' || n",
            "external_id": f"'' || {self._slurm_id}",
            **dict.fromkeys(("created_at", "admitted_at"), self._created_at),
            **dict.fromkeys(("ended_at", "closed_at"), closed_at),
        }
        names = attempts.columns.keys()
        books.load(
            f"""INSERT INTO bursar_attempts ({", ".join(names)}) {NUMBERS}
                SELECT {", ".join(own.get(name, name) for name in names)}
                FROM numbers CROSS JOIN (SELECT * FROM bursar_attempts LIMIT 1) AS model""",
            "DELETE FROM bursar_attempts WHERE job_key = 'model'",
            "UPDATE bursar_installation SET created_at = (SELECT min(created_at) FROM bursar_attempts)",
            first=1,
            last=jobs,
        )


def model_attempt(books: Books) -> Attempt:
    return Attempt(
        job_key="model",
        number=1,
        state=State.ENDED,
        billing=Billing.CHARGED,
        handler="handler0/slurm",
        created_at=0,
        directory="",
        unix_uid=os.getuid(),
        tool="cat1",
        destination="slurm",
        request=asdict(Request(_SPEC, form={"project": "alpha"})),
        **vars(books.payer),
        native_spec=_SPEC,
        resources=ASKED.resources,
        seconds=ASKED.seconds,
        price=books.ledger.quote(ASKED),
        submissions=1,
        outcome=Outcome.COMPLETED,
        usage_source=UsageSource.CONTROLLER,
        runs=(USED,),
        cost=books.ledger.quote(USED),
    )
