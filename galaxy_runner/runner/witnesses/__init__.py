"""Witnesses: mixins that let a wrapped runner tell what it sees of its jobs."""

from pkgutil import resolve_name

from galaxy.jobs.runners import BaseJobRunner

from galaxy_runner.parameters import WRAPS_PARAM
from galaxy_runner.runner.paying import PayingJobRunner
from galaxy_runner.runner.witnesses.base import Witness
from galaxy_runner.runner.witnesses.htcondor import HTCondorWitness
from galaxy_runner.runner.witnesses.kubernetes import KubernetesWitness
from galaxy_runner.runner.witnesses.local import LocalWitness
from galaxy_runner.runner.witnesses.pulsar import PolledPulsarWitness, QueuePulsarWitness
from galaxy_runner.wrapped.sizes import HTCONDOR, KINDS, KUBERNETES, LOCAL, PULSAR

_WITNESSES: dict[str, type[Witness]] = {
    LOCAL: LocalWitness,
    PULSAR: PolledPulsarWitness,
    HTCONDOR: HTCondorWitness,
    KUBERNETES: KubernetesWitness,
}


class CannotWrap(Exception):
    """Not a TypeError, after which Galaxy would try another signature and hide the cause."""


def witnessed_class(name: object) -> tuple[str, type[Witness]]:
    """The kind of the named runner, and a subclass of it with the witness for that kind."""
    example = f"such as `{WRAPS_PARAM}: galaxy.jobs.runners.local:LocalJobRunner`"
    if not isinstance(name, str) or ":" not in name:
        raise CannotWrap(f"The billing runner needs the module and class of the runner to wrap, {example}.")
    try:
        runner = resolve_name(name.strip())
    except (ImportError, AttributeError, ValueError) as error:
        raise CannotWrap(f"`{WRAPS_PARAM}` is {name}, which cannot be loaded: {error}") from error
    if not (isinstance(runner, type) and issubclass(runner, BaseJobRunner)):
        raise CannotWrap(f"`{WRAPS_PARAM}` is {name}, which is not a job runner. Name one, {example}.")
    if issubclass(runner, PayingJobRunner):
        raise CannotWrap(f"`{WRAPS_PARAM}` is {name}, which charges its jobs already. Name it in `load`.")
    kind = next(
        (KINDS[each.__module__] for each in runner.__mro__ if each.__module__ in KINDS), runner.__name__
    )
    has_queue = kind == PULSAR and getattr(runner, "use_mq", False)
    witness = QueuePulsarWitness if has_queue else _WITNESSES.get(kind, Witness)
    # Under its own name, which Galaxy puts into the names of its timers.
    return kind, type(runner.__name__, (witness, runner), {})
