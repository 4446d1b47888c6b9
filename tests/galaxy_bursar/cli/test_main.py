"""The `bursar` command as a whole, mostly in a process of its own."""

import re
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from galaxy_bursar.cli import app

# Each takes a good part of the half second in which the help should answer.
HEAVY = {"alembic", "galaxy", "jinja2", "matplotlib", "numpy", "psycopg2", "pydantic", "sqlalchemy", "yaml"}


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def output_and_imports(*arguments):
    script = (
        "import atexit, sys; from galaxy_bursar.cli import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    result = python("-c", script, *arguments)
    return result.stdout, set(result.stderr.split())


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "bursar.yml"
    assert python("-m", "galaxy_bursar", "init", "--config", path).returncode == 0
    return path


def test_a_progress_bar_leaves_nothing_for_cron_to_mail(config):
    result = CliRunner().invoke(app, ["--config", str(config), "what-if", str(config)])
    assert (result.exit_code, result.stderr) == (0, "")


def test_the_help_imports_nothing_heavy():
    output, imported = output_and_imports("--help")
    assert "Spend project allocations" in output
    assert "typer" in imported
    assert imported & HEAVY == set()


def test_balance_imports_no_other_command_and_nothing_heavy_that_it_does_not_use(config):
    output, imported = output_and_imports("balance", "--config", config)
    assert "gx_default" in output
    assert imported & HEAVY == {"pydantic", "sqlalchemy", "yaml"}
    needless = {
        *("galaxy_bursar.cli.remd", "galaxy_bursar.cli.status", "accounting.administration"),
        *("accounting.gold.bank", "cluster_state.snapshot", "galaxy_runner.attempts", "galaxy_runner.policy"),
        *("logfire", "rich.console", "sqlalchemy.dialects.postgresql", "sqlalchemy.orm"),
    }
    assert imported & needless == set()


def test_a_command_leaves_the_books_in_one_file(config):
    result = python("-m", "galaxy_bursar", "--config", config, "deposit", "-p", "gx_default", "--hours", "1")
    assert result.returncode == 0
    assert [path.name for path in config.parent.glob("bursar.sqlite*")] == ["bursar.sqlite"]


def test_a_misspelt_command_gets_a_suggestion():
    assert "Did you mean 'balance'" in python("-m", "galaxy_bursar", "balanse").stderr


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


def test_the_shared_options_follow_a_command_s_own():
    usage = CliRunner().invoke(app, ["account", "credit-limit", "--help"]).output
    own, shared = ["--hours", "--credits", "--start", "--end"], ["--reason", "--config", "--json"]
    assert re.findall(r"(?m)^  (--\S+)", usage) == own + shared


@pytest.mark.parametrize("command", ["deposit -p alpha --hours 1", "usage", "report", "what-if new.yml"])
def test_a_bad_argument_is_reported_before_the_configuration_is_read(command, tmp_path):
    arguments = [*command.split(), "--start", "soon", "--config", str(tmp_path / "absent.yml")]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 2
    assert result.output.startswith("--start must be a date")
