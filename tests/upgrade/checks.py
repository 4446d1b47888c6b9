"""What must hold after an upgrade. Each function yields the problems that it finds."""

import copy
from collections import defaultdict


def changes(old, new, place):
    """Where `new` no longer says what `old` did. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            yield from changes(value, new.get(name, "<absent>"), f"{place} / {name}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from changes(*pair, f"{place} / {number}")
    elif old != new:
        yield f"{place} was {old!r}, and is {new!r}"


def changes_by_the_upgrade(old, new):
    """Only a waiting job's message may differ: it is cleared, so that a handler assesses the job anew."""
    old = copy.deepcopy(old)
    for listed in old["jobs --all"]["jobs"]:
        if listed["state"] == "waiting":
            del listed["message"], old[f"jobs {listed['key']}"]["message"]
    return changes(old, new, "after init")


def changes_of_the_past(old, new):
    """After more jobs have run, the old lines of the statement and the closed attempts still stand."""
    lines = old["statement"]["lines"]
    yield from changes(lines, new["statement"]["lines"][: len(lines)], "at the end: statement")
    attempts = {each["key"]: each for each in new["jobs --all"]["jobs"]}
    for attempt in old["jobs --all"]["jobs"]:
        if attempt["state"] in ("settled", "released"):
            yield from changes(attempt, attempts.get(attempt["key"]), f"at the end: jobs {attempt['key']}")


def changed_limits(old, new, limit_seconds_by_slurm_id):
    """What 0.1.0 had held for runs under the limit that it held for, even if that was cut."""
    for listed in old["jobs --all"]["jobs"]:
        if listed["state"] in ("held", "submitted") and listed["billing"] == "charged":
            command = f"jobs {listed['key']}"
            held, limit = old[command]["seconds"], limit_seconds_by_slurm_id.get(new[command]["slurm_job_id"])
            if limit != held:
                yield f"{listed['key']} held for {held} s, and Slurm's limit was {limit}"


def wrong_charges(expected, figures):
    """`expected` has the project and the credits of each Slurm job."""
    slurm_ids = {each["key"]: each["slurm_job_id"] for each in figures["jobs --all"]["jobs"]}
    charges = defaultdict(list)
    for line in figures["statement"]["lines"]:
        if line["kind"] in ("charge", "correction") and line["key"] in slurm_ids:
            charges[slurm_ids[line["key"]]].append((line["project"], -line["credits"]))
    for slurm_id in expected.keys() | charges.keys():
        if charges[slurm_id] != [expected.get(slurm_id)]:
            yield f"Slurm job {slurm_id} should pay {expected.get(slurm_id)}, and paid {charges[slurm_id]}"
    yield from (f"{hold['key']} is still held" for hold in figures["holds"]["holds"])
