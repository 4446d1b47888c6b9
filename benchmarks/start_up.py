"""How long `bursar balance` takes on small books, from the start of its process to the end.

The books are an SQLite file with ten projects, made from the sample configuration by the commands. The
baseline is a process that imports SQLAlchemy and pydantic's BaseModel, opens the same file and counts its
tables and indexes. It defines no model, and so builds no schema and loads none of pydantic's plug-ins.

Both run from compiled modules, as an installed package does. They take turns, and the figure is the ratio
of the median times on the clock.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import Figure, median_seconds, ratio_at_most

PROJECTS = 10
ROUNDS = 40

_BURSAR = Path(sys.executable).with_name("bursar")
_BASELINE = """
from pydantic import BaseModel
from sqlalchemy import create_engine, text

with create_engine("sqlite:///bursar.sqlite").connect() as connection:
    print(connection.scalar(text("SELECT count(*) FROM sqlite_master")))
"""


def figures() -> list[Figure]:
    with tempfile.TemporaryDirectory() as directory:
        ignored = ("BURSAR_CONFIG", "PYTHONDONTWRITEBYTECODE")
        environment = {name: value for name, value in os.environ.items() if name not in ignored}
        environment["PYTHONPYCACHEPREFIX"] = f"{directory}/compiled"

        def run(*command: str | Path) -> None:
            subprocess.run(command, cwd=directory, env=environment, stdout=subprocess.DEVNULL, check=True)

        run(_BURSAR, "init")
        for number in range(PROJECTS):
            run(_BURSAR, "project", "add", f"project{number}")
            run(_BURSAR, "deposit", "--project", f"project{number}", "--hours", "100")
        work = {
            "balance": lambda _: run(_BURSAR, "balance"),
            "baseline": lambda _: run(sys.executable, "-c", _BASELINE),
        }
        seconds = median_seconds(work, ROUNDS, warm_up=2)
    name = "`bursar balance`, against importing SQLAlchemy and pydantic and opening the database"
    return [ratio_at_most(name, seconds["balance"], seconds["baseline"], 1.5)]
