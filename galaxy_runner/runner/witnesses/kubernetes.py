"""The witness for Galaxy's Kubernetes runner. A job is timed by its pod's status, where that can be read."""

import logging
import time
from dataclasses import replace
from datetime import datetime
from typing import Any

from galaxy.jobs import MinimalJobWrapper
from galaxy.jobs.runners import AsynchronousJobState, JobState
from galaxy.jobs.runners.util import pykube_util

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.policy import Request
from galaxy_runner.policy.wording import duration
from galaxy_runner.runner.witnesses.base import Witness

log = logging.getLogger(__name__)

_LIMIT_PARAM = "k8s_walltime_limit"
_KILL_AGAIN_SECONDS = 10
_PREEMPTED = "The cluster stopped this job to free its node, and it cost nothing. Run it again."


class KubernetesWitness(Witness):
    """The runner tells nobody if a job could not be stopped, so this one looks and tries again."""

    bursar_notices_kills = True

    def __init__(self, app: Any, nworkers: int, **params: Any) -> None:
        super().__init__(app, nworkers, **params)
        # Not the runner's default, which no site has chosen and which may be above the site's own limit.
        self.bursar_limit_seconds = int(params.get(_LIMIT_PARAM) or 0)
        # By the name in Kubernetes.
        self.bursar_killed_at: dict[str | None, float] = {}

    def bursar_request(self, request: Request, wrapper: MinimalJobWrapper) -> Request:
        """The time limit is the runner's, and the destination has no say in it."""
        size, seconds = request.size, self.bursar_limit_seconds
        if size is None or size.seconds or not seconds:
            return request
        sources = (*size.sources, f"a time limit of {duration(seconds)}, from {_LIMIT_PARAM}")
        return replace(request, size=replace(size, seconds=seconds, sources=sources))

    def bursar_find(self, wrapper: MinimalJobWrapper) -> str | None:
        """Another Galaxy may share the namespace. The job of an earlier run is gone, or scaled to 0."""
        labelled = pykube_util.Job.objects(self._pykube_api).filter(
            namespace=self.runner_params["k8s_namespace"],
            selector={"app.galaxyproject.org/job_id": wrapper.get_id_tag()},
        )
        for each in labelled.response["items"]:
            directory = each["spec"]["template"]["spec"]["containers"][0].get("workingDir")
            if directory == wrapper.working_directory and each["spec"].get("parallelism"):
                return str(each["metadata"]["name"])
        return None

    def bursar_look(self, wrapper: MinimalJobWrapper) -> None:
        sighting, status = self.bursar_sighting(wrapper), self.bursar_pod_status(wrapper)
        state: Any = next((each["state"] for each in status.get("containerStatuses") or ()), {})
        if "running" in state:
            sighting.note_running()
            sighting.reported_seconds = _run_seconds(state["running"].get("startedAt"), time.time())
        elif "terminated" in state:
            sighting.note_end(Outcome.PREEMPTED if _was_disrupted(status) else None)
            started, finished = (state["terminated"].get(name) for name in ("startedAt", "finishedAt"))
            sighting.reported_seconds = _run_seconds(started, _epoch_seconds(finished))

    def bursar_pod_status(self, wrapper: MinimalJobWrapper) -> Any:
        """Of the job's latest pod. Empty if that is gone, or if the cluster does not answer."""
        name = wrapper.get_job().job_runner_external_id
        try:
            found = pykube_util.find_pod_object_by_name(
                self._pykube_api, name, self.runner_params["k8s_namespace"]
            )
            pods = sorted(found.response["items"], key=lambda each: each["metadata"]["creationTimestamp"])
        except Exception as error:
            log.warning("(%s/%s) Its pod could not be read: %s", wrapper.get_id_tag(), name, error)
            return {}
        return pods[-1]["status"] if pods else {}

    def bursar_kill(self, wrapper: MinimalJobWrapper) -> None:
        name = wrapper.get_job().job_runner_external_id
        if name in self.bursar_killed_at:
            return
        self.bursar_killed_at[name] = time.time()
        if self.bursar_sighting(wrapper).is_doomed:
            # The runner leaves the deletion to its workers, which may all be setting metadata.
            named = {"metadata": {"name": name, "namespace": self.runner_params["k8s_namespace"]}}
            try:
                pykube_util.Job(self._pykube_api, named).patch({"spec": {"parallelism": 0}})
            except Exception as error:
                log.warning("(%s/%s) Could not be stopped yet: %s", wrapper.get_id_tag(), name, error)
        super().bursar_kill(wrapper)

    def check_watched_items(self) -> None:
        super().check_watched_items()
        for name in self.bursar_killed_at.keys() - {each.job_id for each in self.watched}:
            if self.monitor_queue.empty():
                del self.bursar_killed_at[name]

    def check_watched_item(self, job_state: AsynchronousJobState) -> Any:
        sighting = self.bursar_sighting(job_state.job_wrapper)
        if (kept := super().check_watched_item(job_state)) is None:
            sighting.note_end()
        elif time.time() > self.bursar_killed_at.get(job_state.job_id, time.time()) + _KILL_AGAIN_SECONDS:
            del self.bursar_killed_at[job_state.job_id]
            sighting.ended_at = sighting.reported_seconds = None
            self.stop_job(job_state.job_wrapper)
        elif job_state.running:
            sighting.note_running()
        return kept

    def mark_as_finished(self, job_state: JobState) -> None:
        self.bursar_look_once(job_state.job_wrapper)
        super().mark_as_finished(job_state)

    def _handle_job_failure(self, k8s_job: Any, job_state: JobState) -> Any:
        """True to fail it. A killed pod leaves no exit code, which Galaxy would take for a success."""
        self.bursar_look_once(job_state.job_wrapper)
        has_failed = super()._handle_job_failure(k8s_job, job_state)
        if self.bursar_sighting(job_state.job_wrapper).outcome is not Outcome.PREEMPTED:
            return has_failed
        job_state.runner_state = JobState.runner_states.UNKNOWN_ERROR
        job_state.fail_message = _PREEMPTED  # type: ignore[attr-defined]
        return True

    def bursar_look_once(self, wrapper: MinimalJobWrapper) -> None:
        """Before the runner has the pod deleted."""
        if self.bursar_sighting(wrapper).ended_at is None:
            self.bursar_look(wrapper)

    def bursar_tells_of_end(self, work: object, argument: object) -> bool:
        return not _is_deletion(argument) and super().bursar_tells_of_end(work, argument)

    def fail_job(self, job_state: JobState, *args: Any, **kwargs: Any) -> None:
        if not _is_deletion(job_state):
            super().fail_job(job_state, *args, **kwargs)


def _is_deletion(job_state: object) -> bool:
    """Galaxy also fails a job when its deletion has failed, which says nothing of the job's end."""
    return hasattr(job_state, "k8s_job")


def _was_disrupted(status: Any) -> bool:
    """Preempted, drained, or lost with its node."""
    conditions = {each["type"] for each in status.get("conditions") or () if each["status"] == "True"}
    return "DisruptionTarget" in conditions and status.get("phase") == "Failed"


def _run_seconds(started: str | None, until: float) -> int | None:
    """A container that never started, or that the node lost, has no start or one in 1970."""
    started_at = _epoch_seconds(started)
    return max(round(until - started_at), 1) if started_at > 0 and until else None


def _epoch_seconds(text: str | None) -> float:
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S%z").timestamp() if text else 0
