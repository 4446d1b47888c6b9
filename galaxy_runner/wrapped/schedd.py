"""An HTCondor schedd, reached in the way that the wrapped runner reaches it."""

import json
import sys
from collections.abc import Collection
from typing import Any, NamedTuple

from accounting.database import in_batches
from cluster_state.commands import NoAnswer, run_command
from galaxy_runner.wrapped import schedd_bindings
from galaxy_runner.wrapped.schedd_ads import ATTRIBUTES, KEY_ATTRIBUTE

_TIMEOUT_SECONDS = 20
_WANTED = ",".join(ATTRIBUTES)
_AS_JSON = ("-json", "-attributes", _WANTED)

Ad = dict[str, Any]


class Schedd(NamedTuple):
    """Its methods raise NoAnswer. The names in an ad are in lower case."""

    # Galaxy's `htcondor` runner has the bindings and these settings. Its `condor` runner has the commands.
    has_bindings: bool = False
    collector: str = ""
    name: str = ""
    config: str = ""

    def queue(self) -> list[Ad]:
        """All jobs that have a key. A list of keys would cost the schedd a search of it for every job."""
        constraint = f"{KEY_ATTRIBUTE} isnt undefined"
        command = ["condor_q", "-allusers", "-constraint", constraint, *_AS_JSON]
        return _ads(self._run(command, "queue", constraint))

    def history(self, keys: Collection[str], since: float) -> list[Ad]:
        """It is read from its end, until all are found or `since` is passed."""
        ads = []
        passed = f"EnteredCurrentStatus < {round(since)}"
        for batch in in_batches(keys):
            constraint, most = f'stringListMember({KEY_ATTRIBUTE}, "{",".join(batch)}")', str(len(batch))
            command = ["condor_history", "-constraint", constraint, "-match", most, "-since", passed]
            ads += _ads(self._run([*command, *_AS_JSON], "history", constraint, most, passed))
        return ads

    def remove(self, key: str, cluster_id: str) -> None:
        constraint = f'ClusterId == {cluster_id} && {KEY_ATTRIBUTE} == "{key}"'
        self._run(["condor_rm", "-constraint", constraint], "remove", constraint)

    def _run(self, command: list[str], *for_bindings: str) -> str:
        if self.has_bindings:
            config = ["env", f"CONDOR_CONFIG={self.config}"] if self.config else []
            program = [sys.executable, "-m", schedd_bindings.__name__]
            command = [*config, *program, self.collector, self.name, _WANTED, *for_bindings]
        return run_command(command, timeout_seconds=_TIMEOUT_SECONDS)


def _ads(output: str) -> list[Ad]:
    """Without any, the commands print nothing at all."""
    try:
        return [
            {name.lower(): value for name, value in ad.items()} for ad in json.loads(output.strip() or "[]")
        ]
    except (ValueError, TypeError, AttributeError):
        raise NoAnswer(f"the schedd's answer cannot be read: {output[:100]!r}") from None
