"""Pure decisions: what a job gets, where it runs, who pays, and whether the funds suffice."""

from galaxy_runner.policy.decision import Decision, decide
from galaxy_runner.policy.pool import index_for_decisions
from galaxy_runner.policy.refusals import INTERNAL_ERROR_MESSAGE, Refusal, refusal_for
from galaxy_runner.policy.request import Request
from galaxy_runner.policy.view import ClusterView, Traffic

__all__ = [
    "INTERNAL_ERROR_MESSAGE",
    "ClusterView",
    "Decision",
    "Refusal",
    "Request",
    "Traffic",
    "decide",
    "index_for_decisions",
    "refusal_for",
]
