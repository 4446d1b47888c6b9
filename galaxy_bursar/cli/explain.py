"""`bursar explain`."""

import re
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accounting.bank import Unreachable
from accounting.units import describe_credits
from cluster_state.model import BatchSystem
from galaxy_bursar.cli import options
from galaxy_bursar.cli.cluster_source import ClusterSource, cluster_view
from galaxy_bursar.cli.common import CommandError, ExitStatus, Invocation
from galaxy_bursar.cli.groups import follow_groups
from galaxy_bursar.cli.named_destination import find_destination
from galaxy_bursar.cli.output import say
from galaxy_bursar.cli.project_cap import cap_facts

if TYPE_CHECKING:
    from galaxy_runner.config import Config
    from galaxy_runner.policy import ClusterView, Request
    from galaxy_runner.pricing import Assessment


@dataclass(frozen=True)
class Explanation:
    """An assessment as the command prints it. A job that is refused before it has a size has no figures."""

    decision: str
    message: str
    cause: str | None = None
    reasons: tuple[str, ...] = ()
    destination: str | None = None
    # The kind of wrapped runner, whose jobs have no specification.
    runner: str | None = None
    native_spec: str | None = None
    project: str | None = None
    partition: str | None = None
    nodes: int | None = None
    cpus: int | None = None
    gpus: float | None = None
    memory_mb_per_node: int | None = None
    # Neither this nor `most_price` is set for a job with no time limit.
    seconds: int | None = None
    # The first hold.
    price: int | None = None
    available: int | None = None
    # What the user may still hold of a project that is open to all.
    share_available: int | None = None
    # Where the user stands against any cap.
    cap: dict[str, Any] | None = None
    held_seconds: int | None = None
    most_price: int | None = None
    # The fields of its `HoldTerms`.
    hold: dict[str, Any] | None = None
    # What the site would give, and a rerun gets. Each is None unless the job gets less.
    site_memory_mb: int | None = None
    site_seconds: int | None = None


def explain(
    call: Invocation,
    spec: Annotated[
        str, typer.Option(metavar="OPTIONS", help="The destination's native specification.")
    ] = "",
    destination: Annotated[
        str, typer.Option(metavar="ID", help="Galaxy's or TPV's, for its rate, and to find it in --job-conf.")
    ] = "",
    job_conf: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read the destination and its runner from this file.")
    ] = None,
    runner: Annotated[
        str,
        typer.Option(metavar="KIND", help="As on a wrapped runner: local, pulsar, htcondor or kubernetes."),
    ] = "",
    destination_param: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A parameter of the destination; can be repeated."),
    ] = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A field of the form; can be repeated.")
    ] = None,
    invocation_param: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A value for the whole workflow invocation."),
    ] = None,
    user: Annotated[
        str | None,
        typer.Option("-u", "--user", metavar="USER", help="Also check this user's funds, and the line."),
    ] = None,
    project: Annotated[
        str | None, typer.Option("-p", "--project", metavar="NAME", help="As if chosen on the form.")
    ] = None,
    tool: Annotated[
        str, typer.Option(metavar="ID", help="The tool, whose past runs say what the job is likely to cost.")
    ] = "",
    input_size: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Of the job's inputs together, such as 2G, for its learned size."),
    ] = None,
    tool_version: Annotated[
        str | None, typer.Option(metavar="VERSION", help="By default, that of the tool's latest job.")
    ] = None,
    whole_holds: Annotated[
        bool | None,
        typer.Option("--whole-holds/--no-whole-holds", help="As with bursar_whole_holds true or false."),
    ] = None,
    resubmission: Annotated[bool, typer.Option("--resubmission", help="As a resubmitted job.")] = False,
    resources_final: Annotated[
        bool,
        typer.Option("--resources-final", help="As on TPV's destinations, or with bursar_resources_final."),
    ] = False,
    tool_fields: Annotated[
        str | None,
        typer.Option(metavar="NAMES", help="The fields that the tool offers, with commas. By default, all."),
    ] = None,
    history_project: Annotated[
        str | None, typer.Option(metavar="NAME", help="As in a history that has this project.")
    ] = None,
    housekeeping: Annotated[
        bool, typer.Option("--housekeeping", help="As an upload, or other housekeeping of Galaxy's.")
    ] = False,
    live: options.Live = None,
    nodes_file: options.NodesFile = None,
    jobs_file: options.JobsFile = None,
    queues_file: options.QueuesFile = None,
    galaxy_database: options.GalaxyDatabase = None,
) -> None:
    """Decide and price one job, changing nothing."""
    from galaxy_runner.policy import ClusterView
    from galaxy_runner.spec.values import shown

    settings = call.settings
    form, invocation = _fields("--param", param), _fields("--invocation-param", invocation_param)
    if project is not None:
        if (field := settings.field_for("project")) is None:
            raise CommandError(
                f"--project has no effect, since no field under `form` in {settings.path} means project."
            )
        form[field] = project
    params = _fields("--destination-param", destination_param)
    place = find_destination(destination, job_conf, runner, spec, params)
    blank = place.request
    request = replace(
        blank,
        form=form,
        invocation=invocation,
        resubmission=resubmission,
        resources_final=resources_final or blank.resources_final,
        offered=None if tool_fields is None else {name.strip(): () for name in tool_fields.split(",")},
        history_project=history_project,
        housekeeping=housekeeping,
        tool=tool if tool.isprintable() else "",
        whole_hold=blank.whole_hold if whole_holds is None else whole_holds,
    ).under(settings)
    if jobs_file and not nodes_file:
        raise CommandError("--jobs-file needs --nodes-file.")
    source = ClusterSource(
        settings.cluster, BatchSystem.SLURM, None, nodes_file, jobs_file, queues_file or ()
    )
    view, notes = (ClusterView(), []) if request.runner else cluster_view(source, live)
    notes += place.notes
    if user is not None:
        follow_groups(call, galaxy_database, project)
    input_bytes = None if input_size is None else _bytes_in(input_size)
    request = _with_learned_size(call, request, view, user, tool_version, input_bytes, notes)
    explanation = _without_user(call, request, view) if user is None else _for_user(call, request, view, user)
    notes += [
        f"the field {shown(name)} maps to nothing" for name in form | invocation if name not in settings.form
    ]
    if place.is_observed:
        notes.append("the destination is only observed, so this would be recorded, and the job run unchanged")
    elif settings.dispatch.observe and place.is_observed is None:
        notes.append(
            "dispatch.observe is on, so this would only be recorded, and the job submitted unchanged"
        )
    explanation = replace(explanation, reasons=(*explanation.reasons, *notes))
    call.show(asdict(explanation), lambda: _print(explanation))
    if explanation.decision == "refuse":
        raise typer.Exit(ExitStatus.REFUSED)


def _fields(option: str, pairs: list[str] | None) -> dict[str, str]:
    fields = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise CommandError(f"{option} takes NAME=VALUE, such as memory=8, not {pair!r}.")
        fields[name] = value
    return fields


def _bytes_in(text: str) -> int:
    if not (
        match := re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]{1,9})?) *([KMGT]?)(?:I?B)?", text.strip().upper())
    ):
        raise CommandError(f"--input-size takes bytes, or a size such as 500M or 2G, not {text!r}.")
    return round(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " ")))


def _with_learned_size(
    call: Invocation,
    request: "Request",
    view: "ClusterView",
    who: str | None,
    tool_version: str | None,
    input_bytes: int | None,
    notes: list[str],
) -> "Request":
    from galaxy_runner.attempts.learning import as_it_would_come
    from galaxy_runner.policy.learned import is_sized

    if not is_sized(request, call.settings):
        if input_bytes is not None or tool_version is not None:
            notes.append(
                "no size is learned: that takes the Slurm runner, and a --tool that `sizing` applies to"
            )
        return request
    try:
        with closing(call.books.database) as database:
            user = None if who is None else call.books.people.look_up(who)
            user_id = user.id if user else None
            return as_it_would_come(
                request, call.settings, view, database, user_id, tool_version, input_bytes
            )
    except Unreachable as outage:
        notes.append(f"no size could be learned: {outage}")
        return request


def _without_user(call: Invocation, request: "Request", view: "ClusterView") -> Explanation:
    """Needs no database, and no bank unless Gold sets the prices."""
    from galaxy_runner.attempts.past_runs import PastRuns
    from galaxy_runner.attempts.store import AttemptStore
    from galaxy_runner.pricing import Funds, assess

    settings, run_times, notes = call.settings, None, []
    if request.tool:
        try:
            with closing(call.books.database) as database:
                run_times = PastRuns(AttemptStore(database)).run_times(request.tool)
        except Unreachable as outage:
            notes.append(f"the tool's past runs could not be read: {outage}")
    funds = Funds(
        call.books.bank.quote if settings.bank_sets_prices else lambda run, _: settings.rates.price([run]),
        balance=lambda _: None,
        run_times=lambda _: run_times,
    )
    unchecked = ". Funds were not checked, nor the jobs ahead of it; -u does that"
    explanation = _describe(request, settings, assess(request, settings, view, funds=funds), unchecked)
    return replace(explanation, reasons=(*explanation.reasons, *notes))


def _for_user(call: Invocation, request: "Request", view: "ClusterView", who: str) -> Explanation:
    from accounting.people import ANONYMOUS_USER_ID
    from galaxy_runner.attempts.jobs_ahead import assess_newcomer
    from galaxy_runner.attempts.past_runs import PastRuns
    from galaxy_runner.attempts.store import AttemptStore
    from galaxy_runner.pricing import Funds, assess

    books = call.books
    with closing(books.database):
        user = books.people.look_up(who)
        if user:
            is_anonymous = user.id == ANONYMOUS_USER_ID
            request = replace(request, user_default_project=user.preferred_project, anonymous=is_anonymous)
        user_id = user.id if user else books.bank.newcomer_id(who)
        answer = assess_newcomer(request, call.settings, view, books, user_id)
        if answer.decision and answer.project and not answer.balance:
            # The bank turned the payer away, so this is the price for anyone.
            funds = Funds(books.bank.quote, lambda _: None, PastRuns(AttemptStore(books.database)).run_times)
            anyones = assess(request, call.settings, view, funds=funds)
            answer = replace(
                anyones, action="refuse", message=answer.message, refusal_cause=answer.refusal_cause
            )
    explanation = _describe(request, call.settings, answer, ", and its project can pay for its hold")
    if answer.balance and user is None and not books.bank.has_own_users:
        return replace(explanation, reasons=(*explanation.reasons, "the user is new to the bank"))
    return explanation


def _describe(request: "Request", config: "Config", answer: "Assessment", about_funds: str) -> Explanation:
    from galaxy_runner.policy.hold_terms import hold_terms

    decision, cause = answer.decision, answer.refusal_cause or None
    if decision is None:
        return Explanation(answer.action, answer.message, cause)
    all_is_well = f"This job is within the site's limits{about_funds if answer.project else ', and is free'}."
    return Explanation(
        decision=answer.action,
        message=answer.message or all_is_well,
        cause=cause,
        reasons=decision.reasons,
        destination=request.destination or None,
        runner=request.runner or None,
        native_spec=None if decision.is_wrapped else decision.spec.render(),
        project=answer.project or None,
        partition=decision.spec.partition,
        nodes=decision.resources.nodes,
        cpus=decision.resources.cpus,
        gpus=decision.resources.gpus,
        memory_mb_per_node=decision.memory_mb_per_node or None,
        seconds=answer.seconds if decision.has_time_limit else None,
        price=answer.price,
        available=answer.balance.spendable if answer.balance else None,
        share_available=answer.share_available,
        cap=cap_facts(answer.cap),
        held_seconds=answer.held_seconds,
        site_memory_mb=decision.site_memory_mb,
        site_seconds=decision.site_seconds,
        most_price=answer.most_cost if decision.has_time_limit else None,
        hold=hold_terms(request, config, decision, answer.held_seconds, answer.run_times)._asdict()
        if answer.held_seconds
        else None,
    )


def _print(explanation: Explanation) -> None:
    from galaxy_runner.policy.wording import duration, size

    def credit(amount: int | None) -> str | None:
        return None if amount is None else describe_credits(amount)

    memory_mb, seconds = explanation.memory_mb_per_node, explanation.seconds
    rows = {
        "Destination": explanation.destination,
        "Runner": explanation.runner,
        "Specification": explanation.native_spec,
        "Project": explanation.project,
        "Partition": explanation.partition,
        "Nodes": explanation.nodes,
        "CPUs": explanation.cpus,
        "GPUs": explanation.gpus,
        "Memory per node": memory_mb and size(memory_mb),
        "Time limit": duration(seconds) if seconds else explanation.runner and "none",
        "Held at first": credit(explanation.price),
        "Costs at most": credit(explanation.most_price),
        "Available": credit(explanation.available),
        "Left of the cap": explanation.cap and credit(explanation.cap["available"]),
        "Share available": credit(explanation.share_available),
    }
    say(f"{explanation.decision}: {explanation.message}")
    for label, value in rows.items():
        if value:
            say(f"  {label:<17}{value}")
    if hold := explanation.hold:
        say(f"{hold['why']}\n{hold['advice']}")
    if explanation.reasons:
        say("Why:")
    for reason in explanation.reasons:
        say(f"  - {reason}")
