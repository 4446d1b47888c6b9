"""Pure decisions: what a job gets, where it runs, who pays, and whether the funds suffice."""

from galaxy_runner.policy.decision import Decision, decide, paying_project
from galaxy_runner.policy.funds import Funding, affordable, fit_to_funds
from galaxy_runner.policy.pool import index_for_decisions
from galaxy_runner.policy.refusals import INTERNAL_ERROR_MESSAGE, Refusal, refusal_for
from galaxy_runner.policy.request import Request
from galaxy_runner.policy.view import ClusterView, Traffic

__all__ = [
    "INTERNAL_ERROR_MESSAGE",
    "ClusterView",
    "Decision",
    "Funding",
    "Refusal",
    "Request",
    "Traffic",
    "affordable",
    "decide",
    "fit_to_funds",
    "index_for_decisions",
    "paying_project",
    "refusal_for",
]
