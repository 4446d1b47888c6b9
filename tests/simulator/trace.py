"""The trace: all that happened in a world, in order."""

import hashlib
from collections import Counter
from typing import NamedTuple

from tests.simulator.timeline import START

WRAPPED_RUNS = "Wrapped runs, by witness"
SIZING = "Sizing"


class Event(NamedTuple):
    at: float
    who: str
    # None for what may concern any job, such as an outage.
    job_id: int | None
    text: str

    def __str__(self):
        job = "" if self.job_id is None else f"job {self.job_id}: "
        return f"{self.at - START:9.3f}  {self.who:<10} {job}{self.text}"


class Trace:
    def __init__(self, timeline):
        self._timeline = timeline
        self.events = []
        # By heading of the summary, then by name.
        self.counts = {
            each: Counter()
            for each in ("Faults", "Funds", WRAPPED_RUNS, SIZING, "Transitions", "Mended by reconcile")
        }

    def note(self, job_id, text):
        process = self._timeline.process
        self.events.append(Event(self._timeline.now, process.name if process else "", job_id, text))

    def story_of(self, job_id):
        """The job's own events, and what befell the services and its processes meanwhile."""
        own = [event for event in self.events if event.job_id == job_id]
        involved = {"", *(event.who for event in own)}
        return [
            event
            for event in self.events
            if event.job_id == job_id
            or (
                own and event.job_id is None and event.who in involved and own[0].at <= event.at <= own[-1].at
            )
        ]

    def digest(self, *also):
        return hashlib.sha256(repr((self.events, also)).encode()).hexdigest()[:16]


def job_id_in(key):
    """Of an attempt's key, or a submission's token."""
    return int(key.split("-")[1])
