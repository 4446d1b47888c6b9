"""Runs the `bursar` commands of its input in one process, of whichever release is first on the path."""

import json
import shlex
import sys

from typer.testing import CliRunner

from galaxy_bursar.cli import app

if __name__ == "__main__":
    answers = {}
    for command in json.load(sys.stdin):
        result = CliRunner().invoke(app, [*shlex.split(command), "--json"], catch_exceptions=False)
        if result.exit_code:
            sys.exit(f"`bursar {command}` exited with {result.exit_code}: {result.output}")
        answers[command] = json.loads(result.stdout)
    json.dump(answers, sys.stdout)
