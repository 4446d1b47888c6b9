"""The order in which a job that has ended in Pulsar is stored and removed. `make faults` kills between."""

from types import SimpleNamespace

import pytest

from galaxy_runner.runner.witnesses.pulsar import PolledPulsarWitness
from galaxy_runner.wrapped.sightings import Sighting


class Runner:
    """Finishes a job in the steps of Galaxy's runner."""

    def __init__(self, removes=True, clean_error=None):
        self.steps, self._removes, self._clean_error = [], removes, clean_error
        self.bursar_sightings = {1: Sighting("key")}

    def get_client_from_state(self, job_state):
        return SimpleNamespace(clean=self._clean)

    def finish_job(self, job_state):
        client = self.get_client_from_state(job_state)
        if self._removes:
            client.clean()
        self.steps.append("stored")

    def _clean(self):
        if self._clean_error:
            raise self._clean_error
        self.steps.append("removed")


class Witnessed(PolledPulsarWitness, Runner):
    pass


@pytest.mark.parametrize(
    ("ways", "steps"),
    [({}, ["stored", "removed"]), ({"removes": False}, ["stored"]), ({"clean_error": OSError()}, ["stored"])],
)
def test_a_job_is_removed_from_pulsar_only_once_its_end_is_stored(ways, steps):
    runner = Witnessed(**ways)
    runner.finish_job(SimpleNamespace(job_wrapper=SimpleNamespace(job_id=1)))
    assert runner.steps == steps
