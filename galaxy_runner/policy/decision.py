"""The decision on a request: the job that Slurm gets and the project that pays."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from accounting.bank import Resources
from accounting.names import PROJECT_NAME_RULE, is_project_name
from galaxy_runner.config import Config
from galaxy_runner.policy.applying import apply_answers, apply_defaults
from galaxy_runner.policy.choice import Choice, choose
from galaxy_runner.policy.learned import is_sized, lowered, what_is_kept
from galaxy_runner.policy.limits import enforce_site_limits, spread_within
from galaxy_runner.policy.pool import off_the_pool, with_lent_nodes, with_pool, without_dearer_pool
from galaxy_runner.policy.refusals import Refusal
from galaxy_runner.policy.request import Answers, Given, Learned, Request, Size
from galaxy_runner.policy.routing import Fit, lay_out, route
from galaxy_runner.policy.view import ClusterView
from galaxy_runner.policy.wording import counted, duration, size
from galaxy_runner.settings import Defaults, Limits
from galaxy_runner.spec import Footprint, NodeSize, Spec, SpecError, UnknownNodeSize, parse_spec
from galaxy_runner.spec.values import MAX_SECONDS, divide_up, shown

NO_TIME_LIMIT = MAX_SECONDS
_NO_CLUSTER = ClusterView()
_SLURMS_DEFAULT_QOS = "normal"
_NODE_SIZE_IS_AWAITED = (
    "Waiting: this job takes whole nodes or may need several. It starts once the cluster has told their size."
)


@dataclass(frozen=True)
class Decision:
    """The job as the scheduler would get it, and the project that would pay, before funds are looked at."""

    spec: Spec
    # Empty for a free destination.
    project: str
    # Unlike `spec`, these know the size of a whole node.
    resources: Resources
    reasons: tuple[str, ...]
    time_chosen_by_user: bool
    memory_mb_per_node: int = 0
    resources_final: bool = False
    # For this long it is never stopped for funds: its whole limit, or else any time that its user asked for.
    sure_seconds: int = 0
    # If there is one, the job must wait, holding nothing, and be decided again.
    wait_message: str = ""
    # Those whose caps it waits for.
    awaited_partitions: tuple[str, ...] = ()
    # If not, the decision is the same whatever the view's traffic, which nobody then needs to count.
    depends_on_traffic: bool = False
    # If its partition may cost more than the one that it was routed to: what to do if that is too much.
    fallback: "Decision | None" = None
    # If so, the site allows the higher price, provided that the project can pay it now.
    is_overflow: bool = False
    # If so, `spec` has only the time limit, and goes to no scheduler.
    is_wrapped: bool = False
    # If it has a learned size: what it would get if it had to run again.
    at_sites_size: "Decision | None" = None

    @property
    def site_memory_mb(self) -> int | None:
        """None unless it gets less."""
        site = self.at_sites_size
        return site.memory_mb_per_node if site and site.spec.memory != self.spec.memory else None

    @property
    def site_seconds(self) -> int | None:
        """Likewise."""
        site = self.at_sites_size
        return site.seconds if site and site.seconds > self.seconds else None

    @property
    def seconds(self) -> int:
        """Its time limit, which is NO_TIME_LIMIT for a wrapped runner's job that has none."""
        assert self.spec.seconds is not None
        return self.spec.seconds

    @property
    def has_time_limit(self) -> bool:
        return self.seconds < NO_TIME_LIMIT

    @property
    def holds_whole_limit(self) -> bool:
        return self.sure_seconds >= self.seconds


def decide(request: Request, config: Config, view: ClusterView = _NO_CLUSTER) -> Decision:
    """Size the job, route it and name its project. Raises Refusal.

    The site's size is decided first, so that no job is let in whose rerun would be refused.
    """
    return with_what_was_learned(_decide(request, config, view), request, config, view)


def with_what_was_learned(site: Decision, request: Request, config: Config, view: ClusterView) -> Decision:
    """The decision on a request, given the one at the site's size."""
    if not (request.learned and is_sized(request, config)):
        return site
    kept = what_is_kept(request, config, site.spec, site.resources.nodes, site.memory_mb_per_node)
    learned = Learned(
        None if kept.memory else request.learned.memory_mb,
        None if kept.time else request.learned.seconds,
        (*kept.in_words(), *(each[0].lower() + each[1:].rstrip(".") for each in request.learned.reasons)),
    )
    reasons = list(learned.reasons)
    if lowered(site.spec, learned, site.memory_mb_per_node) != site.spec:
        with suppress(Refusal):
            smaller = _decide(request, config, view, (site, learned))
            price_of = config.rates.per_second
            is_no_dearer = config.bank_sets_prices or price_of(smaller.resources) <= price_of(site.resources)
            # A shorter time may lead to a partition with other nodes, or another default memory.
            has_memory_as_meant = (
                smaller.site_memory_mb or smaller.memory_mb_per_node == site.memory_mb_per_node
            )
            if is_no_dearer and has_memory_as_meant:
                return smaller
        reasons.append(
            "the site's size stands, as the learned one would be refused, cost more or lead to unlike nodes"
        )
    return replace(site, reasons=(*site.reasons, *reasons))


def _decide(
    request: Request, config: Config, view: ClusterView, smaller: tuple[Decision, Learned] | None = None
) -> Decision:
    try:
        spec = parse_spec(request.native_spec)
    except SpecError as error:
        raise _bad_destination(str(error)) from None
    reasons = list(spec.warnings)
    if request.free_because == "housekeeping":
        request = replace(request, form={}, invocation={})
        reasons.append("uploads and Galaxy's housekeeping are free, and take nothing from a form")
    answers = Answers(request, config.form)

    project = ""
    if not request.free_because:
        given = _project(request, answers, spec, config.defaults)
        project = given.value
        reasons.append(f"project {project}, from {given.source}")
        if not config.bank_sets_prices and (name := _rated(request, config)):
            reasons.append(f"destination {name} costs {config.rates.destinations[name]:f} times the rates")
    if request.size:
        return _as_its_destination_has_it(request, request.size, answers, project, config, reasons)
    if account := config.slurm_accounts.get(project):
        spec = replace(spec, account=account)
        reasons.append(f"Slurm account {account}, to which the project is mapped")

    spec = _sized(replace(spec, project=project or None), request, answers, reasons)
    spec = apply_defaults(spec, config.defaults, reasons)
    sure_seconds, time_chosen_by_user = 0, answers.gives("time")
    if request.resources_final:
        sure_seconds = _time_passed_over(answers)
        # Final resources may well hold the form's time.
        time_chosen_by_user = sure_seconds >= (spec.seconds or 0)
    if smaller:
        site, learned = smaller
        reasons += learned.reasons
        spec = lowered(spec, learned, site.memory_mb_per_node)
    if time_chosen_by_user or _holds_whole_limit(request, config):
        sure_seconds = spec.seconds or 0
    # Before routing, so that a refusal names the limit that no partition could lift.
    if not spec.whole_nodes:
        enforce_site_limits(spec.known_footprint(), spec.seconds or 0, config.limits)
    if (view.is_stale or view.is_awaited) and not spec.clusters:
        reasons.append("there is no recent picture of the cluster, so the configured limits alone decide")
    pool = config.cluster.pool
    fit = Fit(off_the_pool(spec, pool, reasons), config.partitions, with_lent_nodes(view, pool), request)
    routed = route(fit, reasons)

    def placed(too_dear: tuple[str, ...]) -> Decision:
        choice = choose(fit, routed, config, view.traffic, too_dear)
        fallback = placed((*too_dear, *choice.partitions)) if choice.may_be_dearer else None
        offered = with_pool(choice, fit, config, view)
        if config.bank_sets_prices and offered.partitions != choice.partitions:
            fallback = decided(without_dearer_pool(choice), fallback)
        return decided(offered, fallback)

    def decided(choice: Choice, fallback: Decision | None) -> Decision:
        enforce_site_limits(fit.limited_footprint(choice.partitions), fit.spec.seconds or 0, config.limits)
        limits: dict[str, Limits] = {"this portal": config.limits}
        limits |= {f"partition {name}": fit.listed[name] for name in choice.partitions if name in fit.listed}
        asked, on_fewest = (
            spread_within(replace(each, partitions=choice.partitions), limits)
            for each in (fit.spec, fit.laid_out(choice.partitions))
        )
        node = fit.node_size(choice.partitions)
        priced, final, lacks_size = lay_out(
            asked, on_fewest, node, limits.values(), config, fit.must_name_its_nodes(choice.partitions)
        )
        footprint = priced.known_footprint(node)
        waits_for_size = not request.free_because and _awaits_node_size(final, node, view)
        waits_for_size |= lacks_size and view.is_awaited and not spec.clusters
        is_widened = any(map(fit.is_widened_in, choice.partitions))
        return Decision(
            final,
            project,
            _to_price(final.resources_of(footprint), request, fit, config),
            (*reasons, *choice.reasons, *_on_the_nodes(fit.spec, final, priced, node), *_risks(fit, final)),
            time_chosen_by_user=time_chosen_by_user,
            resources_final=request.resources_final,
            # Nobody asked for a job that wide, so its project must be able to pay for all of it.
            sure_seconds=(final.seconds or 0) if is_widened else sure_seconds,
            memory_mb_per_node=footprint.memory_mb_per_node,
            wait_message=_NODE_SIZE_IS_AWAITED if waits_for_size else choice.wait_message,
            awaited_partitions=choice.awaited,
            depends_on_traffic=choice.depends_on_traffic,
            fallback=fallback,
            is_overflow=choice.is_overflow,
            at_sites_size=smaller[0] if smaller else None,
        )

    return placed(too_dear=())


def _holds_whole_limit(request: Request, config: Config) -> bool:
    return config.holds.whole if request.whole_hold is None else request.whole_hold


def _as_its_destination_has_it(
    request: Request, given: Size, answers: Answers, project: str, config: Config, reasons: list[str]
) -> Decision:
    """A wrapped runner's job keeps its size, and belongs to no partition."""
    if given.problem:
        raise _bad_destination(given.problem)
    reasons += given.sources
    memory_mb = given.memory_mb or given.cpus * (config.defaults.memory_mb_per_cpu or 0)
    if memory_mb and not given.memory_mb:
        reasons.append(f"priced at {size(memory_mb)} of memory, from the defaults")
    entered_seconds, is_whole = _time_passed_over(answers), _holds_whole_limit(request, config)
    most_seconds = config.limits.max_seconds or NO_TIME_LIMIT
    seconds = given.seconds or most_seconds
    if is_whole and not (given.seconds or request.free_because):
        seconds = min(max(config.defaults.seconds, entered_seconds), most_seconds)
    if not (given.seconds or request.free_because) and seconds != NO_TIME_LIMIT:
        reasons.append(f"a time limit of {duration(seconds)}, from the portal's settings")
    cpus, megabytes, gpus = (
        divide_up(each, given.nodes) for each in (given.cpus, given.memory_mb, given.gpus)
    )
    footprint = Footprint(given.nodes, given.cpus, cpus, given.memory_mb, megabytes, given.gpus, gpus)
    enforce_site_limits(footprint, seconds, config.limits)
    if request.free_because and (given.is_limit_ours or not given.seconds):
        seconds = NO_TIME_LIMIT  # We stop only jobs that pay.
    return Decision(
        Spec(seconds=seconds),
        project,
        Resources(given.cpus, given.nodes, memory_mb, given.gpus, destination=_rated(request, config)),
        tuple(reasons),
        time_chosen_by_user=entered_seconds >= seconds,
        memory_mb_per_node=megabytes,
        resources_final=True,
        sure_seconds=seconds if is_whole else min(entered_seconds, seconds),
        is_wrapped=True,
    )


def _rated(request: Request, config: Config) -> str | None:
    """Its destination, if a rate may go by that."""
    has_rate = config.bank_sets_prices or request.destination in config.rates.destinations
    return request.destination if has_rate and request.destination else None


def _to_price(resources: Resources, request: Request, fit: Fit, config: Config) -> Resources:
    """The charge has the multipliers of the partition and QoS that Slurm fills in, so the hold needs them."""
    if resources.partition is None and (config.bank_sets_prices or config.rates.partitions):
        resources = replace(resources, partition=",".join(fit.slurms_choice()) or None)
    if not resources.qos and (config.bank_sets_prices or config.rates.qos):
        usual = fit.usual_qos(resources.partition.split(",") if resources.partition else ()) or {None}
        names = sorted(name or _SLURMS_DEFAULT_QOS for name in usual)
        dearest = max(names, key=lambda name: config.rates.qos.get(name, 1))
        if config.bank_sets_prices or dearest in config.rates.qos:
            resources = replace(resources, qos=dearest)
    return replace(resources, destination=_rated(request, config))


def _risks(fit: Fit, final: Spec) -> Iterator[str]:
    for name in final.partitions:
        if fit.hardware and fit.hardware.is_preemptible(name):
            yield f"Slurm may preempt it in partition {name}"


def _on_the_nodes(asked: Spec, final: Spec, priced: Spec, node: NodeSize) -> Iterator[str]:
    footprint = priced.known_footprint(node)
    if asked.nodes is None and final.nodes:
        yield f"it is kept to {counted(footprint.nodes, 'node')}, as more could cost more or exceed a limit"
    elif footprint.nodes > asked.node_range[1]:
        yield f"Slurm gives it at least {counted(footprint.nodes, 'node')} there"
    if final.ntasks_per_node != asked.ntasks_per_node:
        yield f"{counted(final.ntasks_per_node or 0, 'task')} per node, so that no node exceeds a limit"
    if (final.whole_nodes or node.always_whole) and node.cpus:
        yield f"it takes whole nodes, of up to {counted(node.cpus, 'CPU')}"
        return
    cpus_for_gpus = priced.known_footprint(NodeSize(default_cpus_per_gpu=node.default_cpus_per_gpu)).cpus
    if cpus_for_gpus > priced.known_footprint().cpus:
        yield f"Slurm gives {counted(node.default_cpus_per_gpu, 'CPU')} with each GPU there"
    cpus_for_memory = priced.known_footprint(replace(node, cpus_per_core=1, cpus_per_socket=1)).cpus
    if node.max_memory_mb_per_cpu and cpus_for_memory > cpus_for_gpus:
        yield (
            f"Slurm allows {size(node.max_memory_mb_per_cpu)} per CPU there, "
            f"so it allocates up to {counted(cpus_for_memory, 'CPU')} for this memory"
        )
    if footprint.cpus > cpus_for_memory:
        unit, cpus = (
            ("sockets", node.cpus_per_socket) if node.cpus_per_socket > 1 else ("cores", node.cpus_per_core)
        )
        yield (
            f"Slurm hands out whole {unit} of {counted(cpus, 'CPU')} there, "
            f"so it allocates up to {counted(footprint.cpus, 'CPU')}"
        )


def _awaits_node_size(spec: Spec, node: NodeSize, view: ClusterView) -> bool:
    """Raises Refusal if the job is priced by a size that nobody is going to tell."""
    try:
        spec.footprint(node)
    except UnknownNodeSize as error:
        if view.is_awaited and not spec.clusters:
            return True
        where = f"partition {spec.partition}" if spec.partition else "its partition"
        raise _bad_destination(
            f"{error.option} is priced by the size of a node, which the cluster has not told, so {where} "
            f"needs `{error.key}` under `partitions` in bursar.yml",
            cause="unknown_node_size",
        ) from None
    return False


def _sized(spec: Spec, request: Request, answers: Answers, reasons: list[str]) -> Spec:
    if request.resources_final:
        reasons.append("the destination's resources are final, so the form does not size the job")
        return spec
    reasons += [
        f"the field {shown(name)} does not count, as the tool does not offer it"
        for name in answers.passed_over
    ]
    try:
        return apply_answers(spec, answers, request.resubmission, reasons)
    except SpecError as error:
        raise Refusal(
            "cpus", f"Ask for fewer CPUs and run it again. This job asks for too many CPUs: {error}."
        ) from None


def _time_passed_over(answers: Answers) -> int:
    """In seconds. A value that does not count is no reason to refuse the job."""
    try:
        given = answers.number("time")
    except Refusal:
        return 0
    return given.value if given else 0


def paying_project(request: Request, config: Config) -> str:
    """Also of a request that `decide` refuses. Empty if that is for its project or its specification."""
    if request.free_because:
        return ""
    try:
        spec = parse_spec(request.native_spec)
        return _project(request, Answers(request, config.form), spec, config.defaults).value
    except (Refusal, SpecError):
        return ""


def _project(request: Request, answers: Answers, spec: Spec, defaults: Defaults) -> Given[str]:
    if request.rerun_project:
        return Given(request.rerun_project, "its first run")
    chosen = answers.name("project")
    if request.anonymous:
        return _anonymous_project(chosen, defaults)
    if chosen:
        return chosen
    for preference, whose, source in (
        (request.history_project, "this history's project", "the history"),
        (request.user_default_project, "your default project", "the user's default"),
    ):
        if preferred := (preference or "").strip():
            if not is_project_name(preferred):
                raise Refusal(
                    "invalid_value",
                    f"Correct {whose}, or choose a project on the form, and run the job again. "
                    f"{whose.capitalize()} is {shown(preferred)}, "
                    f"but a project's name is {PROJECT_NAME_RULE}.",
                )
            return Given(preferred, source)
    if spec.project is None:
        return Given(defaults.project, "the defaults")
    if not is_project_name(spec.project):
        raise _bad_destination(
            f"--project is {shown(spec.project)}, but a project's name is {PROJECT_NAME_RULE}"
        )
    return Given(spec.project, "the destination")


def _anonymous_project(chosen: Given[str] | None, defaults: Defaults) -> Given[str]:
    if defaults.anonymous_project is None:
        raise Refusal(
            "anonymous",
            "Log in and run it again. This job uses compute hours, which are open only to registered users.",
        )
    if chosen and chosen.value != defaults.anonymous_project:
        raise Refusal(
            "anonymous",
            "Log in, or leave the project blank, and run it again. "
            f"This job was to be paid from project '{chosen.value}', which is open only to its members.",
        )
    return Given(defaults.anonymous_project, "the defaults for anonymous users")


def _bad_destination(problem: str, cause: str = "bad_specification") -> Refusal:
    return Refusal(
        cause,
        f"Tell the portal's administrators. This job's settings cannot be used: {problem}.",
    )
