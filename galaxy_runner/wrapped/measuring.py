"""What Galaxy's database says that the jobs of closed attempts read and used, on any runner."""

from collections.abc import Sequence

from sqlalchemy import Engine, bindparam, select

from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.measuring import JobFacts, Use
from galaxy_runner.galaxy_tables import job_table, read_jobs
from galaxy_runner.galaxy_usage import Metrics, read_input_bytes, read_metrics
from galaxy_runner.wrapped.records import ending_of, read_histories
from galaxy_runner.wrapped.sizes import KUBERNETES, LOCAL

_TOOLS = select(*job_table.c["id", "tool_version", "dynamic_tool_id"]).where(
    job_table.c.id.in_(bindparam("ids"))
)
_UNFINISHED_STATES = ("queued", "running", "finishing")


def read_job_facts(engine: Engine, attempts: Sequence[Attempt]) -> dict[str, JobFacts]:
    """By key, for one batch. It leaves out those whose job this Galaxy does not have."""
    job_ids = sorted({each.galaxy_job_id for each in attempts if each.galaxy_job_id is not None})
    in_pods = {each.galaxy_job_id or 0 for each in attempts if each.runner == KUBERNETES}
    with engine.connect() as connection:
        # The metrics come last. Galaxy stores them with the job's end, so an ended job's are all there.
        jobs, histories = read_jobs(connection, job_ids), read_histories(connection, job_ids)
        tools = {row.id: row for row in connection.execute(_TOOLS, {"ids": job_ids})}
        sizes, metrics = read_input_bytes(connection, job_ids), read_metrics(connection, job_ids, in_pods)
    facts = {}
    for attempt in attempts:
        job = jobs.get(attempt.galaxy_job_id or 0)
        if job is None or not job.is_job_of(attempt):
            continue
        ending = ending_of(histories[job.id], attempt.generation)
        use: Use | None = Use()
        if attempt.runs != () and ending and ending.state in ("ok", "error"):
            use = _own_use(attempt, metrics[job.id])
        elif attempt.runs != () and not ending and job.state in _UNFINISHED_STATES:
            use = None
        tool = tools[job.id]
        facts[attempt.key] = JobFacts(
            tool.tool_version or "",
            sizes[job.id],
            use,
            has_escaped=metrics[job.id].is_in_docker,
            is_own_tool=tool.dynamic_tool_id is not None,
        )
    return facts


def _own_use(attempt: Attempt, metrics: Metrics) -> Use:
    if attempt.runner == LOCAL:
        return Use()  # Its cgroup is Galaxy's.
    if attempt.runs:
        run = attempt.runs[-1]
        metrics = metrics.of_its_own(run.resources.cpus, run.resources.memory_mb, run.seconds)
    return Use(metrics.peak_mb, metrics.cpu_seconds, metrics.measured_by) if metrics.measured_by else Use()
