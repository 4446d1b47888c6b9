"""Which attempts count as refused, and their causes in words."""

from sqlalchemy import func

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.store import in_states
from galaxy_runner.attempts.tables import attempts

CAUSES = {
    "memory": "Too much memory",
    "cpus": "Too many CPUs",
    "gpus": "Too many GPUs",
    "nodes": "Too many nodes",
    "time": "Too much time",
    "features": "No such nodes",
    "no_partition": "Not admitted to any partition",
    "invalid_value": "Invalid value on the form",
    "conflicting_values": "Conflicting values on the form",
    "bad_specification": "Fault in the destination",
    "unknown_node_size": "Size of a node unknown",
    "anonymous": "Not logged in",
    "unknown_project": "No such project",
    "inactive_project": "Project disabled",
    "not_a_member": "Not a member",
    "disabled_user": "User disabled",
    "low_balance": "Too few hours",
    "over_cap": "More than is left of a member's cap",
    "over_share": "More than one user's share of an open project",
    "hold_failed": "Declined by the bank",
    "rejected": "Rejected by Slurm",
}

# The states add nothing but the use of their index.
WAS_REFUSED = in_states(State.ENDED, State.RELEASED) & attempts.c.outcome.in_(
    [Outcome.REFUSED.value, Outcome.UNFUNDED.value, Outcome.REJECTED.value]
)
# Slurm's rejections have no cause of ours.
CAUSE = func.coalesce(func.nullif(attempts.c.refusal_cause, ""), attempts.c.outcome).label("cause")


def cause_in_words(cause: str) -> str:
    return CAUSES.get(cause, cause)
