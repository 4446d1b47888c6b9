"""`bursar explain`."""

from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Annotated

import typer

from accounting.bank import Denied, Payer, Run
from cluster_state.model import BatchSystem
from galaxy_bursar.cli.cluster_source import ClusterSource, JobsFileOption, NodesFileOption, QueuesFileOption
from galaxy_bursar.cli.cluster_view import LiveOption, cluster_view
from galaxy_bursar.cli.common import (
    DEFAULT_CONFIG,
    CommandError,
    ConfigOption,
    ExitStatus,
    JsonOption,
    hours,
    print_json,
    read_config,
    say,
)

if TYPE_CHECKING:
    from galaxy_runner.config import Config
    from galaxy_runner.policy import ClusterView, Decision, Request


@dataclass(frozen=True)
class Explanation:
    """The figures are None for a job that was refused before it had any."""

    decision: str
    message: str
    cause: str | None = None
    reasons: tuple[str, ...] = ()
    native_spec: str | None = None
    project: str | None = None
    partition: str | None = None
    nodes: int | None = None
    cpus: int | None = None
    gpus: float | None = None
    memory_mb_per_node: int | None = None
    seconds: int | None = None
    price: int | None = None
    available: int | None = None


def explain(
    spec: Annotated[
        str, typer.Option(metavar="OPTIONS", help="The destination's native specification.")
    ] = "",
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A field of the form; can be repeated.")
    ] = None,
    invocation_param: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A value for the whole workflow invocation."),
    ] = None,
    user: Annotated[
        str | None, typer.Option("-u", "--user", metavar="USER", help="Also check this user's funds.")
    ] = None,
    project: Annotated[
        str | None, typer.Option("-p", "--project", metavar="NAME", help="As if chosen on the form.")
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
    live: LiveOption = None,
    nodes_file: NodesFileOption = None,
    jobs_file: JobsFileOption = None,
    queues_file: QueuesFileOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Decide and price one job, changing nothing."""
    from galaxy_runner.policy import Refusal, Request
    from galaxy_runner.spec.values import shown

    settings = read_config(config)
    form, invocation = _fields("--param", param), _fields("--invocation-param", invocation_param)
    if project is not None:
        form[_project_field(settings)] = project
    request = Request(
        spec,
        form,
        invocation,
        resubmission=resubmission,
        resources_final=resources_final,
        offered=None if tool_fields is None else {name.strip(): () for name in tool_fields.split(",")},
        history_project=history_project,
    )
    request = replace(request, housekeeping=housekeeping).under(settings)
    if jobs_file and not nodes_file:
        raise CommandError("--jobs-file needs --nodes-file.")
    source = ClusterSource(
        settings.cluster, BatchSystem.SLURM, None, nodes_file, jobs_file, queues_file or ()
    )
    view, notes = cluster_view(source, live)
    try:
        if user is None:
            explanation = _without_funds(request, settings, view)
        else:
            explanation = _with_funds(request, settings, view, user)
    except Refusal as refusal:
        explanation = Explanation("refuse", str(refusal), refusal.cause)
    notes += [
        f"the field {shown(name)} maps to nothing" for name in form | invocation if name not in settings.form
    ]
    if settings.dispatch.observe:
        notes.append(
            "dispatch.observe is on, so this would only be recorded, and the job submitted unchanged"
        )
    explanation = replace(explanation, reasons=(*explanation.reasons, *notes))
    if as_json:
        print_json(asdict(explanation))
    else:
        _print(explanation)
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


def _project_field(settings: "Config") -> str:
    for name, field in settings.form.items():
        if field.means == "project":
            return name
    raise CommandError(
        f"--project has no effect, since no field under `form` in {settings.path} means project."
    )


def _describe(decision: "Decision", price: int) -> Explanation:
    spec, resources = decision.spec, decision.resources
    return Explanation(
        decision="submit",
        message="This job is within the site's limits. Funds were not checked; -u does that.",
        reasons=decision.reasons,
        native_spec=spec.render(),
        project=decision.project,
        partition=spec.partition,
        nodes=resources.nodes,
        cpus=resources.cpus,
        gpus=resources.gpus,
        memory_mb_per_node=decision.memory_mb_per_node or None,
        seconds=decision.seconds,
        price=price,
    )


def _describe_free(decision: "Decision") -> Explanation:
    action = "wait" if decision.wait_message else "submit"
    message = decision.wait_message or "This job is within the site's limits, and is free."
    return replace(_describe(decision, price=0), decision=action, message=message, project=None)


def _without_funds(request: "Request", settings: "Config", view: "ClusterView") -> Explanation:
    from galaxy_runner.policy import affordable, decide

    def quote(run: Run) -> int:
        if settings.gold is None:
            return settings.rates.price([run])
        from galaxy_runner.books import open_books

        return open_books(settings).bank.quote(run)

    decision = decide(request, settings, view)
    if request.free_because:
        return _describe_free(decision)
    decision = affordable(decision, None, quote)
    return _describe(decision, quote(Run(decision.resources, decision.seconds)))


def _with_funds(request: "Request", settings: "Config", view: "ClusterView", who: str) -> Explanation:
    from accounting.people import ANONYMOUS_USER_ID
    from galaxy_runner.attempts.admission import Tally
    from galaxy_runner.attempts.store import AttemptStore
    from galaxy_runner.books import open_books
    from galaxy_runner.policy import affordable, decide, fit_to_funds, refusal_for

    books = open_books(settings)
    with closing(books.database):
        user = books.people.look_up(who)
        if user:
            is_anonymous = user.id == ANONYMOUS_USER_ID
            request = replace(request, user_default_project=user.preferred_project, anonymous=is_anonymous)
        decision = decide(request, settings, view)
        if decision.depends_on_traffic:
            tally = Tally(AttemptStore(books.database), view.snapshot)
            traffic = tally.traffic(user.id if user else None, decision.spec.clusters)
            decision = decide(request, settings, replace(view, traffic=traffic))
        if request.free_because:
            return _describe_free(decision)
        payer = Payer(
            user.id if user else books.bank.newcomer_id(who), decision.project, settings.bank.machine
        )
        try:
            balance = books.bank.balance(payer)
        except Denied as denial:
            refusal = refusal_for(denial, decision.project)
            described = _describe(decision, books.bank.quote(Run(decision.resources, decision.seconds)))
            return replace(described, decision="refuse", message=str(refusal), cause=refusal.cause)
        decision = affordable(decision, balance, lambda run: books.bank.quote(run, payer))
        funding = fit_to_funds(
            decision,
            balance,
            lambda seconds: books.bank.quote(Run(decision.resources, seconds), payer),
            settings.dispatch.min_cut_minutes * 60,
        )
    if user is None and not settings.gold:
        decision = replace(decision, reasons=(*decision.reasons, "the user is new to the bank"))
    if decision.wait_message and funding.action != "refuse":
        funding = replace(funding, action="wait", message=decision.wait_message)
    return replace(
        _describe(replace(decision, spec=decision.spec.with_seconds(funding.seconds)), funding.price),
        decision=funding.action,
        message=funding.message or "This job is within the site's limits, and its project can pay for it.",
        cause="low_balance" if funding.action == "refuse" else None,
        available=balance.available,
    )


def _print(explanation: Explanation) -> None:
    from galaxy_runner.policy.wording import duration, size

    def credit(amount: int | None) -> str | None:
        return None if amount is None else f"{hours(amount)} hours ({amount:,} credits)"

    memory_mb, seconds = explanation.memory_mb_per_node, explanation.seconds
    rows = {
        "Specification": explanation.native_spec,
        "Project": explanation.project,
        "Partition": explanation.partition,
        "Nodes": explanation.nodes,
        "CPUs": explanation.cpus,
        "GPUs": explanation.gpus,
        "Memory per node": memory_mb and size(memory_mb),
        "Time limit": seconds and duration(seconds),
        "Price": credit(explanation.price),
        "Available": credit(explanation.available),
    }
    say(f"{explanation.decision}: {explanation.message}")
    for label, value in rows.items():
        if value:
            say(f"  {label:<17}{value}")
    if explanation.reasons:
        say("Why:")
    for reason in explanation.reasons:
        say(f"  - {reason}")
