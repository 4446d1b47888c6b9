"""The calculator: what `assess` says of the job that a user describes on the page."""

from collections.abc import Mapping
from dataclasses import replace

from galaxy_runner.attempts.jobs_ahead import assess_newcomer
from galaxy_runner.policy import Request
from galaxy_runner.policy.wording import counted, duration
from galaxy_runner.portal.user_view import NotYours, UserView
from galaxy_runner.portal.wording import Facts, amount
from galaxy_runner.pricing import Assessment
from galaxy_runner.settings import FormField

# Its own, since a site's form may give these names other meanings and units.
_FIELDS = {
    "cpus": FormField(means="cpus"),
    "memory": FormField(means="memory_per_node"),
    "hours": FormField(means="time"),
    "project": FormField(means="project"),
}
_LABELS = {"cpus": "CPUs", "memory": "Memory (GB)", "gpus": "GPUs", "hours": "Time (hours)"}
# Without Slurm's answer, its last one or else the configured limits decide.
_SLURM_TIMEOUT_SECONDS = 5
_SIZE_IS_UNKNOWN = "This counts only what you enter. The portal may give the job more."


def quote(user_view: UserView, entered: Mapping[str, str], blank: Request | None = None) -> Facts:
    """`blank` is the request that the job's destination makes by itself, if that is known."""
    payer = user_view.payers.get(entered.get("project", ""))
    if payer is None:
        raise NotYours
    # The site's own field says which type of GPU a job gets.
    gpus = user_view.config.form.get(user_view.config.field_for("gpus") or "", FormField(means="gpus"))
    config = user_view.config.model_copy(update={"form": _FIELDS | {"gpus": gpus}})
    request = replace(blank or Request(""), form=entered, labels=_LABELS)
    view = user_view.site.cluster.view_on_demand(_SLURM_TIMEOUT_SECONDS)
    answer = assess_newcomer(request, config, view, user_view.books, payer.user_id)
    is_free = answer.action == "submit" and request.free_because
    return {
        "decision": answer.action,
        "price": amount(answer.price) if answer.decision else None,
        "job": _in_words(answer),
        "message": "This job is free." if is_free else answer.message,
        "caveat": None if blank else _SIZE_IS_UNKNOWN,
    }


def _in_words(answer: Assessment) -> str:
    if answer.decision is None:
        return ""
    resources, partition = answer.decision.resources, answer.decision.spec.partition
    gpus = f" and {counted(resources.gpus, 'GPU')}" if resources.gpus else ""
    where = f" in partition {partition}" if partition else ""
    return f"{counted(resources.cpus, 'CPU')}{gpus} for {duration(answer.seconds)}{where}"
