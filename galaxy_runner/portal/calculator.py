"""Prices a job by the runner's own policy."""

from collections.abc import Mapping
from functools import partial

from accounting.bank import Run
from galaxy_runner.policy import Refusal, Request, affordable, decide, fit_to_funds
from galaxy_runner.policy.settings import FormField
from galaxy_runner.policy.wording import counted, duration
from galaxy_runner.portal.user_view import UserView
from galaxy_runner.portal.wording import Facts, amount

# Its own, since a site's form may give these names other meanings and units.
_FIELDS = {
    "cpus": FormField(means="cpus"),
    "memory": FormField(means="memory_per_node"),
    "gpus": FormField(means="gpus"),
    "hours": FormField(means="time"),
    "project": FormField(means="project"),
}
_LABELS = {"cpus": "CPUs", "memory": "Memory (GB)", "gpus": "GPUs", "hours": "Time (hours)"}
# For Slurm. Without its answer, the last one or else the configured limits decide.
_PATIENCE_SECONDS = 5


def quote(user_view: UserView, entered: Mapping[str, str]) -> Facts:
    own = user_view.balance_in(entered.get("project", ""))
    config = user_view.config.model_copy(update={"form": _FIELDS})
    try:
        decision = decide(
            Request("", form=entered, labels=_LABELS),
            config,
            user_view.site.cluster.view_on_demand(_PATIENCE_SECONDS),
        )
    except Refusal as refusal:
        return {"decision": "refuse", "price": None, "job": "", "message": str(refusal)}
    price_of = partial(user_view.books.bank.quote, payer=own.payer)
    decision = affordable(decision, own.balance, price_of)
    funding = fit_to_funds(
        decision,
        own.balance,
        lambda seconds: price_of(Run(decision.resources, seconds)),
        user_view.config.dispatch.min_cut_minutes * 60,
    )
    resources = decision.resources
    size = counted(resources.cpus, "CPU") + (
        f" and {counted(resources.gpus, 'GPU')}" if resources.gpus else ""
    )
    where = f" in partition {decision.spec.partition}" if decision.spec.partition else ""
    return {
        "decision": funding.action,
        "price": amount(funding.price),
        "job": f"{size} for {duration(funding.seconds)}{where}",
        "message": funding.message,
    }
