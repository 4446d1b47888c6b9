"""The plan of the part `hosts`: which links are cut, in turn, and what is going on as they are."""

import random
from dataclasses import dataclass, field

from tests.faults.plan import NODE_LOST, UNTIMED, USERS, Plan, PlannedJob

# The portal has Galaxy's web process and database, `reconcile`, and the campaign itself.
PORTAL, CONTROLLER, POOL, BOOKS = "portal", "controller", "pgbouncer", "postgres"
HANDLERS = ("handler0", "handler1")
NODES = ("node1", "node2", "node3")
HOSTS = (PORTAL, *HANDLERS, CONTROLLER, *NODES, POOL, BOOKS)
# A job of this size has a node to itself, so that the loss of that node hits no other.
NODE_CPUS = 16
LOCK_LEFT = "lock_left_behind"
# Longer than a handler counts as alive after its last word to the books.
_LONG_SECONDS = 65
# Longer than a handler waits for a reply of the books.
_REPLY_SECONDS = 50
_SHORT_SECONDS = 10
_NO_SLURM, _NO_BOOKS = "The cluster gave no answer", "unreachable"


@dataclass(frozen=True)
class Cut:
    name: str
    # Each is a sender, and the hosts that no longer hear it.
    losses: tuple[tuple[str, tuple[str, ...]], ...]
    # The cut lasts until `reconcile` has taken this waiting job from its handler.
    abandoned: PlannedJob | None = None
    # Or until this handler has logged these words. With neither, it must keep all new jobs out of the books.
    complaint: tuple[int, str] | None = None


@dataclass
class Scene:
    """Jobs arrive in the order of these fields, and the links are cut after the trigger."""

    name: str
    seconds: float
    cuts: list[Cut] = field(default_factory=list)
    running: list[PlannedJob] = field(default_factory=list)
    waiting: list[PlannedJob] = field(default_factory=list)
    # Its handler is in the middle of its hold, or of its submission if it has a fault.
    trigger: PlannedJob | None = None
    arriving: list[PlannedJob] = field(default_factory=list)

    @property
    def cut_gate(self):
        return f"{self.name}-cut"

    @property
    def mended_gate(self):
        return f"{self.name}-mended"


def both_ways(host, others):
    return ((host, tuple(others)), *((other, (host,)) for other in others))


def isolating(host):
    return both_ways(host, [each for each in HOSTS if each != host])


def make_scenes(seed):
    """The plan, with every job in its order of arrival, and its scenes."""
    cast = _Cast(random.Random(seed))
    first, second = cast.chance.sample(range(len(HANDLERS)), 2)
    scenes = [
        _without_books_or_slurm(cast, first, second),
        _without_anything(cast, second, first),
        _one_way(cast, first, second),
        _behind_the_pool(cast),
    ]
    plan = Plan(
        seed,
        len(HANDLERS),
        cast.jobs,
        kills=[],
        outages=[],
        own_hours=cast.hours_by_project,
        other_faults=(LOCK_LEFT, *(cut.name for scene in scenes for cut in scene.cuts)),
    )
    return plan, scenes


def _without_books_or_slurm(cast, bookless, slurmless):
    scene = Scene("apart", _LONG_SECONDS)
    projects = {handler: cast.project(hours=1.5) for handler in (bookless, slurmless)}
    locked = cast.project(hours=10)
    for handler, project in projects.items():
        scene.running += cast.running_into(scene, handler, project)
    scene.waiting = [cast.job(handler, project) for handler, project in projects.items()]
    scene.trigger = cast.job(bookless, locked)
    scene.arriving = [cast.job(slurmless, locked), cast.job(slurmless, projects[bookless]), *cast.arrivals()]
    scene.cuts = [
        Cut("cut_from_books", both_ways(HANDLERS[bookless], [POOL]), abandoned=scene.waiting[0]),
        Cut("cut_from_slurm", both_ways(HANDLERS[slurmless], [CONTROLLER]), complaint=(slurmless, _NO_SLURM)),
    ]
    return scene


def _without_anything(cast, handler, other):
    scene, project = Scene("alone", _LONG_SECONDS), cast.project(hours=1.5)
    scene.running = [
        cast.job(handler, cpus=NODE_CPUS, fault=NODE_LOST, seconds=2),
        *cast.running_into(scene, handler, project),
    ]
    scene.waiting = [cast.job(handler, project)]
    scene.trigger = cast.job(handler, fault="late_request")
    scene.arriving = [cast.job(other, project), *cast.arrivals()]
    scene.cuts = [Cut("cut_from_everything", isolating(HANDLERS[handler]), abandoned=scene.waiting[0])]
    return scene


def _one_way(cast, bookless, slurmless):
    scene = Scene("one_way", _REPLY_SECONDS)
    scene.running = [cast.job(handler, runs_until=scene.cut_gate) for handler in (bookless, slurmless)]
    scene.arriving = cast.arrivals()
    scene.cuts = [
        Cut("replies_of_books_lost", ((POOL, (HANDLERS[bookless],)),), complaint=(bookless, _NO_BOOKS)),
        Cut(
            "requests_to_slurm_lost",
            ((HANDLERS[slurmless], (CONTROLLER,)),),
            complaint=(slurmless, _NO_SLURM),
        ),
    ]
    return scene


def _behind_the_pool(cast):
    scene = Scene("behind_the_pool", _SHORT_SECONDS)
    scene.running = [cast.job(handler, runs_until=scene.cut_gate) for handler in range(len(HANDLERS))]
    scene.arriving = cast.arrivals()
    sender, receiver = cast.chance.sample((POOL, BOOKS), 2)
    scene.cuts = [Cut(f"{sender}_unheard_by_{receiver}", ((sender, (receiver,)),))]
    return scene


class _Cast:
    """Numbers the jobs as they are made."""

    def __init__(self, chance):
        self.chance, self.jobs, self.hours_by_project = chance, [], {}

    def project(self, hours):
        name = f"own{len(self.hours_by_project)}"
        self.hours_by_project[name] = hours
        return name

    def job(self, handler, project="ample", **choices):
        usual = {
            "arrives_at": 0,
            "user": self.chance.choice(USERS),
            "cpus": 1,
            "seconds": self.chance.choice((0, 1, 2)),
            "exit_code": 3 if self.chance.random() < 0.1 else 0,
            "fault": None,
            "fault_after_seconds": 0,
        }
        self.jobs.append(PlannedJob(len(self.jobs) + 1, handler=handler, project=project, **usual | choices))
        return self.jobs[-1]

    def running_into(self, scene, handler, project):
        """One ends in the cut and frees its project's hours, one outlives its hold, and one is deleted."""
        return [
            self.job(handler, project, runs_until=scene.cut_gate),
            self.job(handler, tool=UNTIMED, runs_until=scene.mended_gate),
            self.job(handler, fault="deleted_while_running"),
        ]

    def arrivals(self):
        return [self.job(handler, cpus=self.chance.choice((1, 2))) for handler in range(len(HANDLERS))]
