"""The calculator: what `assess` says of the job that a user describes on the page."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from galaxy_runner.attempts.jobs_ahead import assess_newcomer
from galaxy_runner.attempts.learning import as_it_would_come
from galaxy_runner.attempts.opening import request_of
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView, Request
from galaxy_runner.policy.hold_terms import hold_terms
from galaxy_runner.policy.request import Offered
from galaxy_runner.policy.wording import counted, duration
from galaxy_runner.portal.user_view import UserView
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
# By meaning, the field that stands for one of the site's.
_STANDS_FOR = {
    **dict.fromkeys(("cpus", "tasks_per_node"), "cpus"),
    **dict.fromkeys(("memory_per_node", "memory_per_cpu"), "memory"),
    "gpus": "gpus",
    "time": "hours",
}
# Before three digits a comma may part thousands, so that is left to be refused.
_DECIMAL_COMMA = re.compile(r"^\s*(\d*),(\d\d?)\s*$")
# The refusals are the runner's, but here no job has been run.
_RUN_AGAIN = re.compile(r",? and run (?:it|the job|this job) again")
# Without Slurm's answer, its last one or else the configured limits decide.
_SLURM_TIMEOUT_SECONDS = 5
_SIZE_IS_UNKNOWN = (
    "This counts only what you enter. "
    "The portal may give the job more CPUs or a longer limit, and it can then cost more."
)
_AS_LAST_TIME = "This goes by your last job of this tool. The portal may give the next one another size."
_SIZE_IS_LEARNED = (
    "Its size goes by the tool's past jobs, and varies with the input. "
    "If that proves too small, the job runs again with more, and the first run is free."
)
_ONLY_OBSERVED = "For now such a job holds and pays nothing. These figures apply once the portal charges."


class BlankJob(NamedTuple):
    """A job before its user enters anything."""

    request: Request = Request("")
    # If not, a rule chooses it, and the request has only what the tool gives.
    has_destination: bool = False
    # The destination's word, if it has one.
    is_observed: bool | None = None
    # Whether the portal has the Slurm runner. Partitions mean nothing without it.
    has_slurm: bool = True


def quote(user_view: UserView, entered: Mapping[str, str], blank: BlankJob | None = None) -> Facts:
    payer = user_view.balance_in(entered.get("project", "")).payer
    entered = {name: _DECIMAL_COMMA.sub(r"\1.\2", text) for name, text in entered.items()}
    site, blank = user_view.config, blank or BlankJob()
    # The site's own field says which type of GPU a job gets.
    gpus = site.form.get(site.field_for("gpus") or "", FormField(means="gpus"))
    partitions = site.partitions if blank.has_slurm else ()
    config = site.model_copy(update={"form": _FIELDS | {"gpus": gpus}, "partitions": partitions})
    offered = _own_fields(blank.request.offered, site)
    last = None if blank.has_destination else _as_last_time(user_view, blank.request.tool)
    request = replace(last or blank.request, form=entered, labels=_LABELS, offered=offered)
    is_for_slurm = blank.has_slurm and not request.runner
    view = user_view.site.cluster.view_on_demand(_SLURM_TIMEOUT_SECONDS) if is_for_slurm else ClusterView()
    if blank.has_destination or last:
        request = as_it_would_come(request, config, view, user_view.books.database, payer.user_id)
    answer = assess_newcomer(request, config, view, user_view.books, payer.user_id)
    action, message = answer.action, _RUN_AGAIN.sub("", answer.message)
    if action == "submit" and request.free_because:
        message = "This job is free."
    elif site.dispatch.observe if blank.is_observed is None else blank.is_observed:
        action, message = "submit", f"{_ONLY_OBSERVED} {message}".strip()
    terms = None
    if answer.decision and answer.held_seconds:
        knows_limit = blank.has_destination or last is not None
        terms = hold_terms(
            request, config, answer.decision, answer.held_seconds, answer.run_times, knows_limit
        )
    caveats = [] if blank.has_destination else [_AS_LAST_TIME if last else _SIZE_IS_UNKNOWN]
    if answer.decision and answer.decision.at_sites_size:
        caveats.append(_SIZE_IS_LEARNED)
    return {
        "decision": action,
        "price": amount(answer.price) if answer.decision else None,
        "most": amount(answer.most_cost) if answer.decision and answer.decision.has_time_limit else None,
        "hold": terms and terms._asdict(),
        "job": _in_words(answer),
        "message": message,
        "caveat": " ".join([*caveats, *_not_counted(request)]) or None,
    }


def _as_last_time(user_view: UserView, tool: str) -> Request | None:
    """What the rule's destination gave the viewer's last job of the tool, before any resubmission."""
    if not tool or user_view.user_id is None:
        return None
    own = attempts.c.user_id == user_view.user_id, attempts.c.tool == tool, attempts.c.generation == 0
    # One that `reconcile` found in Slurm has no request.
    found = user_view.site.store.newest(*own, attempts.c.request != {}, limit=1)
    if not found:
        return None
    last = request_of(found[0])
    return Request(
        last.native_spec,
        resources_final=last.resources_final,
        free_because=last.free_because,
        tool=tool,
        whole_hold=last.whole_hold,
        destination=last.destination,
        runner=last.runner,
        size=last.size,
        keeps_size=last.keeps_size,
        keeps_memory=last.keeps_memory,
        as_real_user=last.as_real_user,
    )


def _own_fields(offered: Offered | None, site: Config) -> Offered | None:
    if offered is None:
        return None
    meanings = (field.means for name, field in site.form.items() if name in offered)
    return {_STANDS_FOR[meaning]: () for meaning in meanings if meaning in _STANDS_FOR}


def _not_counted(request: Request) -> Iterator[str]:
    labels_by_reason = defaultdict(list)
    for name in filter(request.form.get, _LABELS):
        if (request.resources_final or request.runner) and name != "hours":
            labels_by_reason["the portal sizes this tool's jobs"].append(_LABELS[name])
        elif request.offered is not None and name not in request.offered:
            labels_by_reason["this tool's form has no such field"].append(_LABELS[name])
    for reason, labels in labels_by_reason.items():
        yield f"Not counted, as {reason}: {', '.join(labels)}."


def _in_words(answer: Assessment) -> str:
    if answer.decision is None:
        return ""
    resources, partition = answer.decision.resources, answer.decision.spec.partition
    gpus = f" and {counted(resources.gpus, 'GPU')}" if resources.gpus else ""
    where = f" in partition {partition}" if partition else ""
    limit = f"for {duration(answer.seconds)}" if answer.decision.has_time_limit else "with no time limit"
    return f"{counted(resources.cpus, 'CPU')}{gpus} {limit}{where}"
