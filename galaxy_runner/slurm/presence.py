"""Whether a portal has Slurm at all, for commands that are not given its job configuration."""

import os
import shutil
import time

from galaxy_runner.attempts.states import OPEN_STATES
from galaxy_runner.attempts.store import AttemptStore, in_states
from galaxy_runner.attempts.tables import IS_WRAPPED, attempts

# Where Slurm's commands look for their cluster. With none of these they would search the network for one.
_SLURM_CONFS = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/usr/local/etc/slurm.conf")
_RECENT_SECONDS = 30 * 86_400


def is_configured() -> bool:
    return bool(os.environ.get("SLURM_CONF")) or any(map(os.path.exists, _SLURM_CONFS))


def is_installed() -> bool:
    return is_configured() or shutil.which("squeue") is not None


def uses_slurm(store: AttemptStore) -> bool:
    """The books count too, so that a wrong PATH, as under cron, hides no cluster. Raises Unreachable."""
    lately = (in_states(*OPEN_STATES), attempts.c.created_at > time.time() - _RECENT_SECONDS)
    return is_installed() or any(store.find(~IS_WRAPPED, when, limit=1) for when in lately)
