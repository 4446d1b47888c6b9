"""Runs as a scientist sets them up, and ways to watch and disturb them."""

import csv
import json
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from typer.testing import CliRunner

from galaxy_bursar.cli import app
from tests.galaxy_runner.attempts.harness import wait_for
from tests.services.waiting import PATIENCE_SECONDS

NAMD = Path(__file__).with_name("namd_stand_in.sh")
NPT_CONF = """\
structure      water.psf
set desired_temp 298
temperature    $desired_temp
langevinTemp   $desired_temp
outputname     NPT
run 100
"""


def write_ini(path, defaults, **sites):
    sections = {"DEFAULT": defaults, **sites}
    path.write_text(
        "".join(
            f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items())
            for name, keys in sections.items()
        )
    )
    return path


def ladder(replicas, step_kelvin=10):
    temperatures = " ".join(str(300 + step_kelvin * rung) for rung in range(replicas))
    return {"total_number_replica": replicas, "temperature": temperatures}


def namd_run(directory, replicas=4, rounds=3, sites=None, **keys):
    directory.mkdir(exist_ok=True)
    (directory / "NPT.conf").write_text(NPT_CONF)
    (directory / "water.psf").write_text("PSF\n")
    defaults = {"arguments": "NPT.conf", "stage_in_file": "NPT.conf water.psf", "executable": NAMD, "seed": 7}
    defaults |= {**ladder(replicas), "exchange_count": rounds, **keys}
    return write_ini(directory / "remd.conf", defaults, **(sites or {}))


def wrapper(path, script, program=NAMD):
    """An executable that first runs the script, which knows its $round and $replica."""
    where = "round=${PWD%/*}; round=$((1${round##*/} - 1000000)); replica=${PWD##*/}; replica=${replica%-*}"
    path.write_text(f'#!/bin/sh\n{where}\n{script}\nexec {shlex.quote(str(program))} "$@"\n')
    path.chmod(0o755)
    return path


class Gate:
    """An executable that notes each start, and holds replicas back until their round is allowed."""

    def __init__(self, directory, program=NAMD, allowed=0):
        self._starts, self._directory = directory / "starts", directory
        self._starts.touch()
        script = (
            f'[ "${{SLURM_PROCID:-0}}" != 0 ] || echo "$round $replica ${{SLURM_JOB_ID:-0}} '
            f'${{SSH_CONNECTION:+ssh}}" >>{self._starts}\n'
            f"until [ -e {directory}/allow-$round ] || [ ! -d {directory} ]; do sleep 0.3; done"
        )
        self.executable = wrapper(directory / "gated", script, program)
        self.allow(allowed)

    def allow(self, last_round):
        for number in range(1, last_round + 1):
            (self._directory / f"allow-{number}").touch()

    def starts(self, round_number):
        """Replica, Slurm job, and whether it was started over ssh."""
        rows = [line.split() for line in self._starts.read_text().splitlines()]
        return [(int(row[1]), row[2], row[-1] == "ssh") for row in rows if int(row[0]) == round_number]

    def wait_for_starts(self, round_number, count=1):
        wait_for(lambda: len(self.starts(round_number)) >= count, f"{count} starts in round {round_number}")


def bursar(*arguments):
    return CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)


def remd(path, *options, status=0):
    """The JSON of a run in this process, with what it said on the way."""
    result = bursar("remd", "run", path, "--json", *options)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) | {"said": result.stderr}


class Background:
    def __init__(self, path, *options):
        self._output, self._errors = path.with_name("manager.json"), path.with_name("manager.log")
        # A shell that starts the tests in the background has them ignore Ctrl-C.
        program = (
            "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
            "import replica_exchange.results as r; r.write_results = lambda *_: None;"
            "from galaxy_bursar.cli import main; main()"
        )
        command = [sys.executable, "-c", program, "remd", "run", str(path), "--json", *map(str, options)]
        with self._output.open("w") as output, self._errors.open("w") as errors:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
            )

    @property
    def said(self):
        return self._errors.read_text()

    def wait_to_say(self, text, times=1):
        def has_said():
            has_ended = self.process.poll() is not None
            assert self.said.count(text) >= times or not has_ended, self.said + self._output.read_text()
            return self.said.count(text) >= times

        wait_for(has_said, f"the manager to say {text!r}")

    def report(self, status=0):
        assert self.process.wait(PATIENCE_SECONDS) == status, self.said + self._output.read_text()
        return json.loads(self._output.read_text())

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def in_background(path, *options):
    """A manager in a process of its own, which spares itself the plot."""
    manager = Background(path, *options)
    try:
        yield manager
    finally:
        manager.kill()


def walks(directory):
    return [line.split() for line in (directory / "remd-temp.out").read_text().splitlines()]


def samples(directory):
    with (directory / "remd-energies.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def energies(directory):
    return [
        (row["round"], row["replica"], row["kelvin"], row["potential_kj_per_mol"])
        for row in samples(directory)
    ]
