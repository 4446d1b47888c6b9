"""The figures that are published, and whose jobs they count."""

import pytest

from cluster_state.glue import (
    ENDLESS_WAIT_SECONDS,
    NO_LIMIT,
    ObjectClass,
    Target,
    dynamic_entries,
    glue1_targets,
    glue2_targets,
    job_matcher,
)
from cluster_state.model import BatchSystem, Job, JobState, Needs, Node, NodeState, Queue
from cluster_state.settings import GlueSettings, GlueVo
from cluster_state.snapshot import Snapshot

NOW = 1_800_000_000
HOUR = 3600
TARGETS = [
    Target("ce", ObjectClass.COMPUTING_ELEMENT, "main"),
    Target("share", ObjectClass.SHARE, "main", ("VO:atlas",)),
]
MAIN = Queue("main", max_seconds=36 * HOUR + 59, default_seconds=2 * HOUR)


def running(vo, slots):
    return Job(vo, JobState.RUNNING, Needs(slots), queues=("main",), started_at=NOW - HOUR, vo=vo)


def publish(queue=MAIN, jobs=(), state=NodeState.UP, **settings):
    """Of one node with 8 slots. Returns the computing element and atlas's share, without their prefixes."""
    used = sum(job.slots for job in jobs if job.state is JobState.RUNNING)
    node = Node("a", 8, used, memory_mb=16_000, queues=(queue.name,), state=state)
    snapshot = Snapshot(BatchSystem.SLURM, NOW, (node,), (queue,), tuple(jobs))
    entries = dynamic_entries(snapshot, TARGETS, GlueSettings(**settings), NOW)
    return [
        {name.removeprefix(prefix): value for name, value in entries[dn].items()}
        for dn, prefix in (("ce", "GlueCE"), ("share", "GLUE2ComputingShare"))
    ]


def test_glue1_has_minutes_and_glue2_seconds():
    element, share = publish()
    assert (element["PolicyMaxWallClockTime"], element["PolicyMaxCPUTime"]) == (2160, 2160)
    assert (share["MaxWallTime"], share["DefaultWallTime"], share["MaxCPUTime"]) == (129_659, 7200, 129_659)
    assert (share["MaxMainMemory"], share["MaxSlotsPerJob"], share["MaxRunningJobs"]) == (16_000, 8, 8)
    assert share["GLUE2EntityCreationTime"] == "2027-01-15T08:00:00Z"


def test_no_limit_is_not_converted():
    element, share = publish(Queue("main"))
    assert element["PolicyMaxWallClockTime"] == share["MaxWallTime"] == share["MaxTotalJobs"] == NO_LIMIT


def test_the_tightest_limit_is_published():
    element, share = publish(
        limits={"max_wall_hours": 48, "max_waiting_jobs": 100},
        queues={"main": {"max_memory_mb": 4000}},
        vos={"atlas": {"max_wall_hours": 1.5}},
    )
    assert (element["PolicyMaxWallClockTime"], element["PolicyMaxTotalJobs"]) == (2160, 108)
    assert (share["MaxWallTime"], share["DefaultWallTime"], share["MaxMainMemory"]) == (5400, 5400, 4000)


def test_a_vos_limits_hold_for_its_roles():
    snapshot = Snapshot(BatchSystem.SLURM, NOW, (), (MAIN,), ())
    pilots = Target("pilots", ObjectClass.SHARE, "main", ("VOMS:/atlas/Role=pilot",))
    entries = dynamic_entries(snapshot, [pilots], GlueSettings(vos={"atlas": {"max_wall_hours": 1}}), NOW)
    assert entries["pilots"]["GLUE2ComputingShareMaxWallTime"] == HOUR


def test_a_vos_cap_limits_its_own_free_slots():
    element, share = publish(
        jobs=[running("atlas", 2), running("cms", 1)], vos={"atlas": {"max_running_jobs": 2}}
    )
    assert (element["StateRunningJobs"], element["StateFreeJobSlots"]) == (2, 5)
    assert (share["RunningJobs"], share["UsedSlots"], share["FreeSlots"]) == (1, 2, 1)


@pytest.mark.parametrize(
    ("arguments", "serving"),
    [
        ({"queue": Queue("main", starts_jobs=False)}, "queueing"),
        ({"queue": Queue("main", accepts_jobs=False)}, "draining"),
        ({"queue": Queue("main", accepts_jobs=False, starts_jobs=False)}, "closed"),
        ({"queue": Queue("other")}, "closed"),
        ({"state": NodeState.CLOSED, "jobs": [running("cms", 1)]}, "draining"),
        ({"state": NodeState.DOWN}, "closed"),
    ],
)
def test_a_queue_out_of_production_attracts_no_jobs(arguments, serving):
    element, share = publish(**arguments)
    assert (element["StateStatus"], share["ServingState"]) == (serving.capitalize(), serving)
    assert (element["StateFreeCPUs"], share["FreeSlots"]) == (0, 0)
    assert element["StateEstimatedResponseTime"] == ENDLESS_WAIT_SECONDS


def test_a_queue_may_have_another_name_in_the_scheduler():
    assert publish(Queue("main.q"), queues={"main": {"queue": "main.q"}})[1]["ServingState"] == "production"


def test_waiting_times_are_seconds_in_both():
    assert publish()[1]["EstimatedAverageWaitingTime"] == 0
    # With 15 slots ahead of it, a job waits for two turns of 8 slots. A job an hour old lasts two.
    element, share = publish(jobs=[running("cms", 8), Job("array", JobState.WAITING, copies=15)])
    assert element["StateEstimatedResponseTime"] == share["EstimatedAverageWaitingTime"] == 4 * HOUR
    assert element["StateWorstResponseTime"] == share["EstimatedWorstWaitingTime"] == 2 * MAIN.max_seconds


@pytest.mark.parametrize(
    ("rules", "owner", "counts"),
    [
        ([], {}, True),
        (["VO:atlas"], {}, False),
        (["VO:atlas"], {"vo": "ATLAS"}, True),
        (["VO:atlas"], {"vo": "cms", "account": "atlas"}, False),
        (["VO:atlas"], {"account": "group_atlas.prod"}, True),
        (["VO:atlas"], {"unix_group": "atlas"}, True),
        (["VO:cms"], {"account": "uscms01"}, True),
        (["VOMS:/atlas/Role=pilot"], {"vo": "atlas", "fqan": "/atlas/Role=pilot/Capability=NULL"}, True),
        (["VOMS:/atlas/Role=pilot"], {"vo": "atlas"}, False),
        (["VO:atlas", "DENY:/atlas/Role=pilot"], {"vo": "atlas", "fqan": "/atlas/Role=pilot"}, False),
        (["VO:atlas", "DENY:/atlas/Role=pilot"], {"vo": "atlas", "fqan": "/atlas/Role=NULL"}, True),
    ],
)
def test_whose_job_it_is(rules, owner, counts):
    assert (
        job_matcher(rules, {"cms": GlueVo(groups=("uscms*",))})(Job("1", JobState.RUNNING, **owner)) == counts
    )


def test_static_files_as_sites_have_them():
    element = "GlueCEUniqueID=ce.example.org:8443/cream-pbs-very-long,o=grid"
    text = f"# folded, and with no empty lines\ndn: {element[:30]}\n {element[30:]}\nobjectclass: GlueCE\n"
    text += f"dn: gluevoviewlocalid=cms,{element}\nglueceaccesscontrolbaserule: VO:cms"
    assert glue1_targets(text) == [
        Target(element, ObjectClass.COMPUTING_ELEMENT, "very-long"),
        Target(f"gluevoviewlocalid=cms,{element}", ObjectClass.VO_VIEW, "very-long", ("VO:cms",)),
    ]


def test_storage_shares_are_left_alone():
    text = "dn: GLUE2ShareID=disk\nobjectClass: GLUE2StorageShare\n\n"
    text += "dn: GLUE2ShareID=cpu\nobjectClass: GLUE2Share\n"
    assert [target.dn for target in glue2_targets(text)] == ["GLUE2ShareID=cpu"]
