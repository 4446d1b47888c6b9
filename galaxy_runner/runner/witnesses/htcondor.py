"""The witness for Galaxy's two HTCondor runners. What it sees counts only where the schedd does not say."""

import copy
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from galaxy.jobs import MinimalJobWrapper

from galaxy_runner.policy import Request
from galaxy_runner.runner.witnesses.base import Witness
from galaxy_runner.wrapped.schedd import Schedd
from galaxy_runner.wrapped.schedd_ads import KEY_ATTRIBUTE

_KEY_PARAM = f"+{KEY_ATTRIBUTE}"
_EVENT = re.compile(r"^(\d{3}) \(0*(\d+)\.", re.MULTILINE)
_SUBMITTED, _EXECUTING, _TERMINATED, _ABORTED, _UNSUSPENDED = "000", "001", "005", "009", "011"
# With those for an eviction, a lost shadow, a suspension and a hold.
_CHANGES_OF_STATE = {_SUBMITTED, _EXECUTING, _TERMINATED, _ABORTED, _UNSUSPENDED, "004", "007", "010", "012"}


class HTCondorWitness(Witness):
    """It puts each attempt's key into the submit description, for the schedd's records to be found by."""

    def bursar_request(self, request: Request, wrapper: MinimalJobWrapper) -> Request:
        schedd = Schedd()
        if hasattr(self, "_htcondor_params"):
            schedd = Schedd(True, *(each or "" for each in self._htcondor_params(wrapper.job_destination)))
        return replace(request, schedd=schedd._asdict())

    def bursar_find(self, wrapper: MinimalJobWrapper) -> str | None:
        """The log of an earlier run has gone with the rest of that run's files."""
        event, cluster_id = _last_change(wrapper)
        return None if event == _ABORTED else cluster_id

    def bursar_look(self, wrapper: MinimalJobWrapper) -> None:
        event, _ = _last_change(wrapper)
        if event in (_EXECUTING, _UNSUSPENDED):
            self.bursar_sighting(wrapper).note_running()
        elif event in (_TERMINATED, _ABORTED):
            self.bursar_sighting(wrapper).note_end()

    def queue_job(self, job_wrapper: MinimalJobWrapper) -> None:
        # A copy, since a site's rule may give the same destination to many jobs.
        destination = copy.copy(job_wrapper.job_destination)
        destination.params = {**destination.params, _KEY_PARAM: f'"{self.bursar_sighting(job_wrapper).key}"'}
        job_wrapper.job_runner_mapper.cached_job_destination = destination  # type: ignore[attr-defined]
        try:
            super().queue_job(job_wrapper)
        finally:
            del destination.params[_KEY_PARAM]  # or a resubmission would inherit it

    def check_watched_items(self) -> None:
        super().check_watched_items()
        for state in self.watched:
            if state.running:
                self.bursar_bound_sighting(state).note_running()


def _last_change(wrapper: MinimalJobWrapper) -> tuple[str | None, str | None]:
    """The code of the last change of state in the job's event log, and the id that it names."""
    path = Path(wrapper.working_directory, f"galaxy_{wrapper.get_id_tag()}.condor.log")
    with suppress(OSError):
        events = _EVENT.findall(path.read_text(errors="replace"))
        return next((each for each in reversed(events) if each[0] in _CHANGES_OF_STATE), (None, None))
    return None, None
