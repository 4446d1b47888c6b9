"""How long tests wait for a condition. Only a failing test waits it out, so it suits the slowest machine."""

from functools import partial

from galaxy_bursar.sandbox import processes

PATIENCE_SECONDS = 600

wait_until = partial(processes.wait_until, timeout_seconds=PATIENCE_SECONDS)
