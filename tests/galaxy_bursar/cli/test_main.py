"""The `bursar` command as a whole, in a process of its own."""

import subprocess
import sys
from importlib.metadata import version

# Each takes a good part of the half second in which the help should answer.
HEAVY = {"alembic", "galaxy", "jinja2", "matplotlib", "numpy", "psycopg2", "pydantic", "sqlalchemy", "yaml"}


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_the_help_imports_nothing_heavy():
    result = python("-X", "importtime", "-m", "galaxy_bursar", "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Spend project allocations" in result.stdout
    assert "typer" in imported
    assert imported & HEAVY == set()


def test_the_version():
    assert python("-m", "galaxy_bursar", "--version").stdout == f"galaxy-bursar {version('galaxy-bursar')}\n"


def test_a_crash_shows_no_local_variable(tmp_path):
    config = tmp_path / "bursar.yml"
    config.write_text("database: postgresql://bursar:s3cret@127.0.0.1:1/books\ndefaults: {time: 1h}")
    config.chmod(0o600)
    crash = (
        "import accounting.database, galaxy_bursar.cli;"
        "accounting.database.Database.__init__ = lambda self, url: 1 / 0;"
        "galaxy_bursar.cli.main()"
    )
    result = python("-c", crash, "init", "--config", str(config))
    assert "ZeroDivisionError" in result.stderr
    assert "s3cret" not in result.stdout + result.stderr
