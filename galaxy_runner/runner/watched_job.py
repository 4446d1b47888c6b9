"""WatchedJob, the runner's state for one Galaxy job."""

from collections.abc import Mapping

from galaxy import model
from galaxy.jobs import MinimalJobWrapper
from galaxy.jobs.runners.drmaa import DRMAAJobState
from galaxy.util import asbool

from galaxy_runner.attempts.attempt import Attempt


def is_outdated(
    offered: Mapping[str, MinimalJobWrapper], wrapper: MinimalJobWrapper, id_tag: str = ""
) -> bool:
    """Whether Galaxy has offered the job to this runner again, which it does in a new wrapper.

    A task needs its `id_tag`. The wrapper is not asked for that, since it would ask Galaxy's database.
    """
    return offered.get(id_tag or str(wrapper.job_id)) is not wrapper


def embeds_metadata(wrapper: MinimalJobWrapper) -> bool:
    return bool(asbool(wrapper.job_destination.params.get("embed_metadata_in_job", True)))


class WatchedJob(DRMAAJobState):
    """A Galaxy job in the runner's care, with its attempt. Either a worker or the monitor has it."""

    def __init__(
        self,
        wrapper: MinimalJobWrapper,
        offered: Mapping[str, MinimalJobWrapper],
        external_id: str | None = None,
    ) -> None:
        super().__init__(
            wrapper, wrapper.job_destination, files_dir=wrapper.working_directory, job_id=external_id
        )
        self._offered = offered
        # None while the books cannot be reached.
        self.attempt: Attempt | None = None
        self.has_script = False
        # Of a job that was recovered for a wrapped runner, which may end it before the books are asked.
        self.recovered_generation: int | None = None
        self.is_over = False
        self.is_parked = False
        self.shown_message = ""
        # Why Slurm cannot start the job as the cluster is set up.
        self.stuck_reason = ""
        # Over one of Galaxy's own limits: it fails once Slurm has stopped it and its usage is stored.
        self.is_over_limit = False
        self.stop_job = False
        # Galaxy would delete these before it finishes the job, which after a crash or an outage then fails
        # for lack of them. They go with the job's directory instead.
        self.cleanup_file_attributes = []
        self.id_tag: str = wrapper.get_id_tag()
        self.log_prefix = f"({self.id_tag})"

    def set_defaults(self, files_dir: str | None) -> None:
        """Galaxy's method, which would load the user for a `job_name` that nothing reads."""
        self.redact_email_in_job_name = True
        super().set_defaults(files_dir)  # type: ignore[no-untyped-call]

    @property
    def is_outdated(self) -> bool:
        return is_outdated(self._offered, self.job_wrapper, self.id_tag)

    def has_lost(self, job: model.Job) -> bool:
        """Whether the job has gone on without it, as when `reconcile` took a slow handler for dead."""
        is_elsewhere = job.job_runner_name not in (None, self.job_destination.runner)
        return self.is_outdated or (is_elsewhere and not self.job_wrapper.is_task)
