"""What a tool's past jobs in the books would say of a job that came now, for those who only ask."""

from accounting.database import Database
from galaxy_runner.attempts.past_jobs import latest_past_jobs
from galaxy_runner.attempts.past_runs import PastRuns
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.attempts.waivers import UnrepeatedRuns
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView, Request
from galaxy_runner.policy.learned import is_sized
from galaxy_runner.pricing import with_learned_size
from galaxy_runner.sizing.run_times import tool_family


def as_it_would_come(
    request: Request,
    config: Config,
    view: ClusterView,
    database: Database,
    user_id: int | None = None,
    tool_version: str | None = None,
    input_bytes: int | None = None,
) -> Request:
    """With its learned size. Without a version, it has that of the tool's latest job."""
    if not is_sized(request, config):
        return request
    if tool_version is None:
        latest = latest_past_jobs(database, tool_family(request.tool), 1)
        tool_version = latest[0].tool_version if latest else ""
    if user_id is not None:
        request = UnrepeatedRuns(database).applied_to(request, user_id)
    history = PastRuns(AttemptStore(database)).history(request.tool)
    return with_learned_size(request, config, view, history, tool_version, input_bytes)
