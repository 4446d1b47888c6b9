"""Opening: a job gets its attempt, which is the one that it already has or a new one."""

import os
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from accounting.people import People
from accounting.users import GalaxyAccount, User
from galaxy_runner.attempts.analysis import Analysis
from galaxy_runner.attempts.attempt import (
    NEVER_SUBMITTED,
    Attempt,
    Billing,
    Outcome,
    UsageSource,
    make_job_key,
    split_external_id,
)
from galaxy_runner.attempts.backend import ending
from galaxy_runner.attempts.settlement import end_unsent
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import SENT_STATES, UNSENT_STATES, State, Transition
from galaxy_runner.attempts.store import AttemptStore, in_states
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.attempts.waivers import FreeRun, waive
from galaxy_runner.policy import Decision, Request
from galaxy_runner.policy.learned import is_sized
from galaxy_runner.pricing import Assessment, Funds, assess, with_learned_size
from galaxy_runner.spec import clusters_named_in, parse_spec

_OF_THE_JOB = (
    *("job_key", "billing", "handler", "created_at", "directory", "unix_uid", "galaxy_job_id", "generation"),
    *("tool", "tool_version", "input_bytes", "destination", "runner", "request", "user_id", "machine"),
)


@dataclass(frozen=True)
class Job:
    """What the portal knows of a job that it wants run."""

    id_tag: str
    created_at: float
    request: Request
    directory: str
    unix_uid: int
    # None for an anonymous user.
    user: GalaxyAccount | None
    billing: Billing = Billing.CHARGED
    galaxy_job_id: int | None = None
    generation: int = 0
    tool: str = ""
    # Needed only where its size may be learned.
    tool_version: str = ""
    input_bytes: int | None = None
    destination: str = ""
    analysis: Analysis = field(default_factory=Analysis)
    # Set where the portal has the backend's id on record, perhaps from the runner that it used before.
    external_id: str | None = None
    # The default project that the user has chosen in the portal.
    chosen_project: str | None = None
    # For a pilot, in place of `user`: the id under which the books know the person.
    user_id: int | None = None
    # Set if it is to run again, at the site's size, after that run.
    free_run: FreeRun | None = None
    # The specification that the portal has on record as sent, where a size may have been learned.
    given_spec: str = ""


def open_attempt(site: Site, handler: str, job: Job) -> Attempt:
    """Safe to repeat: a job has one attempt until that is given up or the portal runs the job anew."""
    store = site.store
    job = replace(job, request=job.request.under(site.config))
    if job.request.free_because and job.billing is Billing.CHARGED:
        job = replace(job, billing=Billing.FREE)
    job_key = make_job_key(store.installation, job.id_tag, job.created_at)
    last = store.last_of(job_key)
    if own := last and _continued(store, last, job):
        return own if own.handler == handler else store.move(own, Transition.ADOPT, handler=handler)
    if last and last.state in UNSENT_STATES:
        last = end_unsent(store, last, Outcome.HANDED_BACK)
    free_run = job.free_run
    if last and free_run and free_run.key == last.key:
        last = waive(store, last)  # The books are from a backup, or the waiver is in another host's spool.
    user = _user_of(job, site.books.people)
    request = replace(
        job.request,
        user_default_project=job.chosen_project or user.default_project,
        tool=job.tool,
        destination=job.destination,
        rerun_project=free_run.project if free_run else None,
        as_real_user=job.unix_uid != os.getuid(),
        rejected_in=_rejections_so_far(last, job) if last else [],
    )
    attempt = Attempt(
        job_key=job_key,
        number=max(last.number if last else 0, free_run.number if free_run else 0) + 1,
        state=State.WAITING,
        billing=job.billing,
        handler=handler,
        created_at=last.created_at if last and _leaves_its_place(last) else time.time(),
        directory=job.directory,
        unix_uid=job.unix_uid,
        galaxy_job_id=job.galaxy_job_id,
        generation=job.generation,
        tool=job.tool,
        tool_version=job.tool_version,
        input_bytes=job.input_bytes,
        destination=job.destination,
        runner=request.runner,
        request=asdict(request),
        user_id=user.id,
        machine=site.config.bank.machine,
        **vars(job.analysis),
    )
    if job.external_id:
        attempt = replace(attempt, **_lowered_in(job.given_spec, request, site))
        return store.add(_inherited(attempt, job.external_id, job.created_at))
    # A pilot is no Galaxy job, and its owner has sized it.
    if job.galaxy_job_id is not None and is_sized(request, site.config):
        attempt = _with_learned_size(site, attempt, request)
    return store.add(_observed(site, attempt) if job.billing is Billing.OBSERVED else _sized(site, attempt))


def request_for_elsewhere(site: Site, rejected: Attempt) -> Request | None:
    """The request of a job's next attempt, if a partition that has not yet rejected it is left."""
    # An observed job is sent as it was written, and a pilot's owner has placed it.
    if rejected.billing is Billing.OBSERVED or rejected.galaxy_job_id is None or not rejected.partitions:
        return None
    if rejected.has_learned_size:
        return None  # That may be the objection, so it first runs again at the site's size.
    request, pool = request_of(rejected), site.config.cluster.pool
    # The backend does not say which of several objects. The pool is only offered, so it goes first.
    culprits = [pool.name] if pool and pool.name in rejected.partitions else rejected.partitions
    request = replace(request, rejected_in=[*request.rejected_in, *culprits])
    decision = assess(request, site.config, site.cluster.view()).decision
    # Without the pool it may name no partition, and go to the default one. A rejection there is final.
    return request if decision and set(decision.spec.partitions).isdisjoint(request.rejected_in) else None


def open_next_attempt(site: Site, last: Attempt) -> Attempt:
    """For the same job, in the same place in the line. Raises Superseded if it has one already."""
    of_the_job = {name: getattr(last, name) for name in (*_OF_THE_JOB, *vars(Analysis()))}
    return site.store.add(_sized(site, Attempt(number=last.number + 1, state=State.WAITING, **of_the_job)))


def _rejections_so_far(last: Attempt, job: Job) -> list[str]:
    is_same_run = last.generation == job.generation and _leaves_its_place(last)
    is_same_run &= last.request.get("native_spec") == job.request.native_spec
    return list(last.request.get("rejected_in", ())) if is_same_run else []


def request_of(attempt: Attempt) -> Request:
    """The request that an attempt keeps. Release 0.1.0 kept some of it in other fields."""
    kept = {"as_real_user": attempt.unix_uid != os.getuid()} | attempt.request
    request = Request(**kept | {"tool": attempt.tool, "destination": attempt.destination})
    return (
        replace(request, free_because=request.free_because or "destination") if attempt.is_free else request
    )


def decided_fields(decision: Decision) -> dict[str, Any]:
    """What an attempt keeps of a decision."""
    return {
        "project": decision.project,
        "native_spec": "" if decision.is_wrapped else decision.spec.render(),
        "resources": decision.resources,
        "partitions": decision.spec.partitions,
        "time_chosen_by_user": decision.time_chosen_by_user,
        "seconds": decision.seconds,
        "sure_seconds": decision.sure_seconds,
        "site_memory_mb": decision.site_memory_mb,
        "site_seconds": decision.site_seconds,
        "clusters": decision.spec.clusters,
        "reasons": decision.reasons,
    }


def priced_fields(answer: Assessment) -> dict[str, Any]:
    """What an attempt keeps of its price."""
    return {"price": answer.price, "held_seconds": answer.held_seconds, "most_price": answer.most_price}


def budget_fields(answer: Assessment) -> dict[str, Any]:
    """What an attempt keeps of its payer's funds."""
    return {"budget": answer.budget, "cap_budget": answer.cap_budget}


def _user_of(job: Job, people: People) -> User:
    if job.user_id is not None:
        return people.get(job.user_id)
    if job.user is None:
        return people.anonymous()
    user = people.identify(job.user)
    people.note_chosen_project(user, job.chosen_project)
    return user


def _continued(store: AttemptStore, last: Attempt, job: Job) -> Attempt | None:
    if _continues(last, job):
        return last
    if last.submissions or not job.external_id:
        return None
    # A runner that woke from a stall may have opened the last one, after the job had been sent by another.
    was_sent = in_states(*SENT_STATES) | (attempts.c.external_id == job.external_id)
    sent = store.find(attempts.c.job_key == last.job_key, was_sent)
    return next((each for each in sent if _continues(each, job)), None)


def _continues(last: Attempt, job: Job) -> bool:
    """Whether the job's last attempt is still its attempt."""
    if last.generation != job.generation or last.outcome in NEVER_SUBMITTED:
        return False
    if last.runner != job.request.runner:
        return False
    if last.state not in UNSENT_STATES:
        # A wrapped runner cannot be asked for a job of which the portal has no id.
        return not last.runner or bool(job.external_id)
    # After a wait the portal chooses the destination again. A restart makes it forget a resubmission's.
    before = last.destination, last.request["native_spec"], last.billing, last.unix_uid
    same_destination = before == (job.destination, job.request.native_spec, job.billing, job.unix_uid)
    same_destination &= request_of(last).size == job.request.size
    # A wrapped runner goes by the destination that the job has now, and not by its attempt.
    return not job.external_id and (same_destination or (job.request.resubmission and not last.runner))


def _leaves_its_place(last: Attempt) -> bool:
    """Whether the job's next attempt takes this one's place in the line."""
    return last.outcome is Outcome.HANDED_BACK or last.was_stopped_unstarted or last.is_waived


def _inherited(attempt: Attempt, external_id: str, job_created_at: float) -> Attempt:
    """The attempt of a job that the backend has already."""
    cluster = None if attempt.runner else split_external_id(external_id)[1]
    return replace(
        attempt,
        state=State.SUBMITTED,
        billing=Billing.INHERITED,
        # The backend's records are searched from this time on.
        created_at=job_created_at,
        external_id=external_id,
        clusters=(cluster,) if cluster else (),
    )


def _lowered_in(given_spec: str, request: Request, site: Site) -> dict[str, Any]:
    """For a job that books from a backup do not know, which must still run again if it is too small."""
    sites = assess(request, site.config, site.cluster.view()).decision if given_spec else None
    if sites is None or request.rerun_project is not None:
        return {}
    given = replace(sites, spec=parse_spec(given_spec), at_sites_size=sites)
    return {"site_memory_mb": given.site_memory_mb, "site_seconds": given.site_seconds}


def _with_learned_size(site: Site, attempt: Attempt, request: Request) -> Attempt:
    request = site.unrepeated_runs.applied_to(request, attempt.user_id)
    history, view = site.past_runs.history(attempt.tool), site.cluster.view()
    request = with_learned_size(
        request, site.config, view, history, attempt.tool_version, attempt.input_bytes
    )
    return replace(attempt, request=asdict(request))


def _sized(site: Site, attempt: Attempt) -> Attempt:
    """With its size and partition, or refused. Funds are for admission, so the bank may be down for this."""
    answer = assess(request_of(attempt), site.config, site.cluster.view())
    if answer.decision:
        return replace(attempt, **decided_fields(answer.decision))
    ended = ending(Outcome.REFUSED, UsageSource.NOT_RUN, ())
    return replace(_with_message(attempt, answer), state=State.ENDED, **ended)


def _observed(site: Site, attempt: Attempt) -> Attempt:
    """With a record of what enforcing would have done. It goes on whatever that is."""
    request = request_of(attempt)
    funds = Funds(site.bank.quote, site.bank.balance, site.past_runs.run_times)
    answer = assess(request, site.config, site.cluster.view(), attempt.payer, funds)
    if answer.decision:
        attempt = replace(
            attempt, **decided_fields(answer.decision), **priced_fields(answer), **budget_fields(answer)
        )
    if site_size := answer.decision and answer.decision.at_sites_size:
        # Only its reasons and its price tell of the learned size, since it runs at the site's.
        as_run: dict[str, Any] = {
            "resources": site_size.resources,
            "seconds": site_size.seconds,
            "most_price": answer.rerun_price,
        }
        attempt = replace(attempt, **as_run, site_memory_mb=None, site_seconds=None)
    clusters = clusters_named_in(request.native_spec)
    return replace(_with_message(attempt, answer), partitions=(), clusters=clusters)


def _with_message(attempt: Attempt, answer: Assessment) -> Attempt:
    return replace(
        attempt, project=answer.project, message=answer.message, refusal_cause=answer.refusal_cause
    )
