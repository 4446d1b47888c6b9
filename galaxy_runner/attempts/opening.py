"""Turns a job into its attempt: the one it already has, or a new one with the policy's decision."""

import re
import time
from dataclasses import asdict, dataclass, replace

from accounting.bank import Denied
from accounting.people import GalaxyAccount
from galaxy_runner.attempts.admission import check_funds, decided_fields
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
from galaxy_runner.attempts.states import UNSENT_STATES, State, Transition
from galaxy_runner.policy import Decision, Refusal, Request, affordable, decide, paying_project, refusal_for

_CLUSTERS_OPTION = re.compile(r"(?:^|\s)(?:--?clusters?[= ]|-M ?)([\w,.-]+)")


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
    destination: str = ""
    # Set where the portal has the backend's id on record, perhaps from the runner that it used before.
    external_id: str | None = None
    # The default project that the user has chosen in the portal.
    chosen_project: str | None = None
    # For a pilot, in place of `user`: the id under which the books know the person.
    user_id: int | None = None


def open_attempt(site: Site, handler: str, job: Job) -> Attempt:
    """Safe to repeat: a job has one attempt until that is given up or the portal runs the job anew."""
    store = site.store
    job = _with_billing(job, site)
    job_key = make_job_key(store.installation, job.id_tag, job.created_at)
    last = store.last_of(job_key)
    if last and _continues(last, job):
        return last if last.handler == handler else store.move(last, Transition.ADOPT, handler=handler)
    if last and last.state in UNSENT_STATES:
        last = end_unsent(store, last, Outcome.HANDED_BACK)
    people = site.books.people
    if job.user_id is not None:
        user = people.get(job.user_id)
    else:
        user = people.identify(job.user) if job.user else people.anonymous()
    if job.user:
        people.note_chosen_project(user, job.chosen_project)
    request = replace(job.request, user_default_project=job.chosen_project or user.default_project)
    attempt = Attempt(
        job_key=job_key,
        number=last.number + 1 if last else 1,
        state=State.WAITING,
        billing=job.billing,
        handler=handler,
        # Its place in the line.
        created_at=last.created_at if last and last.outcome is Outcome.HANDED_BACK else time.time(),
        directory=job.directory,
        unix_uid=job.unix_uid,
        galaxy_job_id=job.galaxy_job_id,
        generation=job.generation,
        tool=job.tool,
        destination=job.destination,
        request=asdict(request),
        user_id=user.id,
        machine=site.config.bank.machine,
    )
    if job.external_id:
        return store.add(_inherited(attempt, job.external_id, job.created_at))
    decided = _observed if job.billing is Billing.OBSERVED else _enforced
    return store.add(decided(site, attempt, request))


def _with_billing(job: Job, site: Site) -> Job:
    request = job.request.under(site.config)
    is_waived = request.free_because and job.billing is Billing.CHARGED
    return replace(job, request=request, billing=Billing.FREE if is_waived else job.billing)


def _continues(last: Attempt, job: Job) -> bool:
    if last.generation != job.generation or last.outcome in NEVER_SUBMITTED:
        return False
    if last.state not in UNSENT_STATES:
        return True
    # After a wait the portal chooses the destination again. A restart makes it forget a resubmission's.
    before = last.destination, last.request["native_spec"], last.billing, last.unix_uid
    same_destination = before == (job.destination, job.request.native_spec, job.billing, job.unix_uid)
    return not job.external_id and (same_destination or job.request.resubmission)


def _inherited(attempt: Attempt, external_id: str, job_created_at: float) -> Attempt:
    cluster = split_external_id(external_id)[1]
    return replace(
        attempt,
        state=State.SUBMITTED,
        billing=Billing.INHERITED,
        # The backend's records are searched from this time on.
        created_at=job_created_at,
        external_id=external_id,
        clusters=(cluster,) if cluster else (),
    )


def _decide(site: Site, attempt: Attempt, request: Request) -> Decision:
    """Raises Refusal."""
    needs_project = attempt.billing is not Billing.FREE
    return decide(request, site.config, site.cluster.view(), needs_project=needs_project)


def _with_decision(attempt: Attempt, decision: Decision) -> Attempt:
    return replace(attempt, reasons=decision.reasons, **decided_fields(decision))


def _enforced(site: Site, attempt: Attempt, request: Request) -> Attempt:
    try:
        return _with_decision(attempt, _decide(site, attempt, request))
    except Refusal as refusal:
        refused = replace(attempt, state=State.ENDED, **ending(Outcome.REFUSED, UsageSource.NOT_RUN, ()))
        return _with_refusal(site, refused, request, refusal)


def _with_refusal(site: Site, attempt: Attempt, request: Request, refusal: Refusal) -> Attempt:
    project = "" if attempt.billing is Billing.FREE else paying_project(request, site.config)
    return replace(attempt, project=project, refusal_cause=refusal.cause, message=str(refusal))


def _with_funding(site: Site, attempt: Attempt, decision: Decision) -> Attempt:
    """What the bank would say, holding nothing."""
    payer = attempt.payer
    try:
        balance = site.bank.balance(payer)
        chosen = affordable(decision, balance, lambda run: site.bank.quote(run, payer))
        attempt = replace(_with_decision(attempt, chosen), budget=balance.available_without_holds)
        funding = check_funds(site, attempt, chosen, balance)
    except Denied as denial:
        refusal = refusal_for(denial, attempt.project)
        return replace(attempt, refusal_cause=refusal.cause, message=str(refusal))
    cause = "low_balance" if funding.action == "refuse" else ""
    return replace(attempt, price=funding.price, message=funding.message, refusal_cause=cause)


def _observed(site: Site, attempt: Attempt, request: Request) -> Attempt:
    """Records what enforcing would have done, and goes on whatever that is."""
    try:
        decision = _decide(site, attempt, request)
        attempt = _with_decision(attempt, decision)
        if not attempt.is_free:
            attempt = _with_funding(site, attempt, decision)
    except Refusal as refusal:
        attempt = _with_refusal(site, attempt, request, refusal)
    # Read from the text, since a line that the policy cannot parse is submitted too.
    named = _CLUSTERS_OPTION.findall(request.native_spec)
    return replace(attempt, partitions=(), clusters=tuple(named[-1].split(",")) if named else ())
