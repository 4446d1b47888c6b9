"""What `pool` and `power` share: the log, and how a pass is reported."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from galaxy_bursar.cli.common import CommandError, ExitStatus, print_json, say, warn

if TYPE_CHECKING:
    from cluster_state.control import NodeAction


class LogLevel(str, Enum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"
    CRITICAL = "critical"


DryRunOption = Annotated[bool, typer.Option("--dry-run", "-n", help="Say what would be done; write nothing.")]
LogFileOption = Annotated[
    Path | None, typer.Option("--log-file", "-l", metavar="FILE", help="Else one in cluster.state_directory.")
]
LogLevelOption = Annotated[
    LogLevel, typer.Option("--log-level", "-L", case_sensitive=False, help="`debug` adds why nodes stay.")
]


@contextmanager
def logged(path: Path, level: LogLevel = LogLevel.INFO, dry_run: bool = False) -> Iterator[None]:
    """The log is opened first, so that no action goes unrecorded."""
    from cluster_state.commands import NoAnswer
    from cluster_state.control import CannotControl, PassIsRunning, writing

    handler: logging.Handler = logging.NullHandler()
    if not dry_run:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            handler = logging.FileHandler(path, encoding="utf-8")
    formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler.setFormatter(formatter)
    log = logging.getLogger("cluster_state")
    log.setLevel(level.name)
    log.addHandler(handler)
    try:
        yield
    except PassIsRunning as error:
        log.warning("%s", error)
        raise CommandError(str(error), ExitStatus.REFUSED) from None
    except (NoAnswer, CannotControl) as error:
        log.error("%s", error)
        raise
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        handler.close()


def report_pass(
    outcomes: Sequence["NodeAction"],
    remarks: Sequence[str],
    failures: Sequence[str],
    dry_run: bool,
    as_json: bool,
    **more: object,
) -> None:
    """Only failures go to standard error, for cron to mail. They end the command with status 1."""
    failures = [
        *failures,
        *(f"{each.node} did not {each.action}: {each.error}" for each in outcomes if each.error),
    ]
    if as_json:
        actions = [outcome._asdict() for outcome in outcomes]
        print_json({"dry_run": dry_run, "actions": actions, "remarks": remarks, "failures": failures, **more})
    else:
        for node, action, reason, error in outcomes:
            if not error:
                say(f"{node}: {'would ' * dry_run}{action}, because {reason}")
        for remark in (*(() if outcomes else ("Nothing to do.",)), *remarks):
            say(remark)
        for failure in failures:
            warn(failure)
    if failures:
        raise typer.Exit(ExitStatus.REFUSED)
