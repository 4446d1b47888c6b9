"""What `pool` and `power` share: the log, and how a pass is reported."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cluster_state.commands import NoAnswer
from galaxy_bursar.cli.common import AS_ASKED, CommandError, ExitStatus, Invocation
from galaxy_bursar.cli.output import print_json, print_table, say, warn

if TYPE_CHECKING:
    from cluster_state.control import NodeAction


class LogLevel(str, Enum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"
    CRITICAL = "critical"


@contextmanager
def logged(path: Path, level: LogLevel = LogLevel.INFO, dry_run: bool = False) -> Iterator[None]:
    """The log is opened first, so that no action goes unrecorded."""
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


@dataclass
class Pass(Invocation):
    """An invocation that may make one pass of a controller."""

    dry_run: Annotated[
        bool, typer.Option("--dry-run", "-n", help="Say what would be done; write nothing.")
    ] = False
    log_file: Annotated[
        Path | None,
        typer.Option("--log-file", "-l", metavar="FILE", help="Else one in cluster.state_directory."),
    ] = None
    log_level: Annotated[
        LogLevel, typer.Option("--log-level", "-L", case_sensitive=False, help="`debug` adds why nodes stay.")
    ] = LogLevel.INFO

    def logged(self, file_name: str) -> AbstractContextManager[None]:
        return logged(self.log_file or self.cluster.state_directory / file_name, self.log_level, self.dry_run)

    def report(
        self,
        outcomes: Sequence["NodeAction"],
        remarks: Sequence[str],
        failures: Sequence[str] = (),
        **more: object,
    ) -> None:
        """Only failures go to standard error, for cron to mail. They end the command with status 1."""
        errors = [f"{each.node} did not {each.action}: {each.error}" for each in outcomes if each.error]
        failures = [*failures, *errors]
        if self.as_json:
            facts = {"dry_run": self.dry_run, "actions": [outcome._asdict() for outcome in outcomes]}
            changed = not self.dry_run and any(not each.error for each in outcomes)
            print_json({**facts, "remarks": remarks, "failures": failures, **more, "changed": changed})
        else:
            for node, action, reason, error in outcomes:
                if not error:
                    say(f"{node}: {'would ' * self.dry_run}{action}, because {reason}")
            for remark in (*(() if outcomes else ("Nothing to do.",)), *remarks):
                say(remark)
            for failure in failures:
                warn(failure)
        if failures:
            raise typer.Exit(ExitStatus.REFUSED)


def show_nodes(
    call: Invocation,
    keys: Sequence[str],
    headings: Sequence[str],
    rows: Sequence[Sequence[object]],
    if_none: str,
    **outcome: bool,
) -> None:
    facts = {"nodes": [dict(zip(keys, row, strict=True)) for row in rows], **outcome}
    call.show(facts, (lambda: print_table(headings, rows)) if rows else if_none)
    if outcome.get("changed") is False and not call.as_json:
        say(AS_ASKED)
