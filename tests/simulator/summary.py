"""What a run prints: the totals of its worlds, or the one that failed."""

import itertools
from collections import Counter, defaultdict

from galaxy_runner.attempts.states import Transition
from tests.simulator.faults import RATES
from tests.simulator.trace import WRAPPED_RUNS

# In so many attempts the rarest fault is due dozens of times.
LONG_RUN_ATTEMPTS = 5000
# What even a short run must have come to.
FUNDS_EVENTS = ("growth", "shortage", "recovery", "stop", "claim")
WITNESSES = ("runner", "metrics", "last_seen")
_WORLDS_PER_SEED = 1_000_000
_MOST_PROBLEMS_SHOWN = 10


def world_seeds(seed):
    return itertools.count(seed * _WORLDS_PER_SEED)


class Summary:
    def __init__(self):
        self.worlds = self.attempts = 0
        self.counts = defaultdict(Counter)

    def add(self, result):
        self.worlds += 1
        self.attempts += result.attempts
        for heading, counts in result.counts.items():
            self.counts[heading] += counts

    @property
    def missing_faults(self):
        return [name for name in RATES if not self.counts["Faults"][name]]

    @property
    def problems(self):
        """A run that is clean because nothing happened proves nothing."""
        is_long = self.attempts >= LONG_RUN_ATTEMPTS
        return [
            *(f"missing fault: {name} never struck" for name in self.missing_faults if is_long),
            *(
                f"missing event: there was no {name}"
                for name in FUNDS_EVENTS
                if not self.counts["Funds"][name]
            ),
            *(
                f"missing event: no wrapped run was timed by {name}"
                for name in WITNESSES
                if not self.counts[WRAPPED_RUNS][name]
            ),
        ]

    def __str__(self):
        lines = [f"{self.attempts:,} attempts in {self.worlds:,} worlds"]
        for heading, counts in self.counts.items():
            lines += [heading, *(f"{count:>10,} {name}" for name, count in counts.most_common())]
        untaken = [each.name for each in Transition if not self.counts["Transitions"][each.name]]
        return "\n".join([*lines, f"Transitions never taken: {', '.join(untaken) or 'none'}"])


def describe_failure(result):
    return "\n".join(
        [
            *result.story,
            *result.problems[:_MOST_PROBLEMS_SHOWN],
            f"World {result.seed} failed (trace {result.digest}).",
            f"To replay it: make simulate WORLD={result.seed}",
        ]
    )
