"""`make demo`: jobs through a private Galaxy and Slurm, each checked against what should happen."""

import json
import signal
import sys
import textwrap
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from accounting.bank import CREDITS_PER_HOUR
from galaxy_bursar.sandbox import site
from galaxy_bursar.sandbox.errors import SandboxError
from galaxy_bursar.sandbox.host import scratch_directory
from galaxy_bursar.sandbox.processes import wait_until
from galaxy_bursar.sandbox.site import MEMBER_EMAIL, Sandbox
from galaxy_runner.policy.wording import credit_hours
from galaxy_runner.slurm.queries import key_in

PROJECT = "genomics"
JOB_SECONDS = 3
# A job whose user chose the time holds the price of all of it. The project can do so for one such job.
LARGE_FORM = {"ntasks-per-node": 8, "time": 400, "project": PROJECT}
# With no time, the limit is the site's 24 hours. The project could not hold all of that for this job.
SMALL_PROJECT, SMALL_PROJECT_HOURS = "course", 10
UNTIMED_FORM = {"ntasks-per-node": 4, "project": SMALL_PROJECT}
# The steps of a workflow, by tool: where each runs, and for how many seconds.
STEPS = {"work": ("Slurm", 3), "work_pulsar": ("Pulsar", 5), "work_local": ("the local runner", 4)}
# How far a wrapped runner's charge may be from the job's own time.
WITHIN_SECONDS = 10


@dataclass(frozen=True)
class Scene:
    title: str
    form: Mapping[str, object]
    email: str = MEMBER_EMAIL
    # A job that should run names what Slurm must grant it, and any other the words of its refusal.
    granted: Mapping[str, str] = field(default_factory=dict)
    refusal: Sequence[str] = ()


SCENES = (
    Scene(
        "An ordinary job gets the CPUs and memory from its form",
        {"ntasks-per-node": 4, "memory": 8, "time": 2, "project": PROJECT},
        granted={"partition": "normal", "cpus": "4", "memory_mb_per_node": "8192", "time_limit": "2:00:00"},
    ),
    Scene(
        "A 200 GB job goes to hugemem",
        {"ntasks-per-node": 2, "memory": 200, "time": 1, "project": PROJECT},
        granted={"partition": "hugemem", "cpus": "2", "memory_mb_per_node": "204800"},
    ),
    Scene("1 TB is refused", {"memory": 1024, "project": PROJECT}, refusal=["at most 900 GB"]),
    Scene(
        "6 CPUs on hugemem are refused",
        {"ntasks-per-node": 6, "memory": 200, "project": PROJECT},
        refusal=["hugemem", "at most 5 CPUs"],
    ),
    Scene(
        "Someone outside the project is refused",
        {"project": PROJECT},
        email="outsider@example.org",
        refusal=[PROJECT, "not a member"],
    ),
    Scene("A project with no hours left is refused", {"project": "spent"}, refusal=["'spent'", "short"]),
)


def play(sandbox: Sandbox, scene: Scene) -> list[str]:
    """Runs the scene's job, shows what became of it, and returns what was not as expected."""
    _heading(scene.title)
    _show("User", scene.email)
    _show("Form", _pairs(scene.form))
    user = sandbox.galaxy.user(scene.email)
    job_id = user.run_tool("resources", {"seconds": JOB_SECONDS}, scene.form)
    state = user.wait(job_id)
    if state == "ok":
        granted = user.granted(job_id)
        shown = ("partition", "cpus", "memory_mb_per_node", "time_limit")
        _show("Slurm", _pairs({name: granted.get(name) for name in shown}))
        if scene.granted and scene.granted.items() <= granted.items():
            return []
    else:
        message = wait_until(lambda: user.message(job_id), "the job's message", 15)
        _show("Galaxy", message)
        if scene.refusal and state == "error" and all(words in message for words in scene.refusal):
            return []
    expected = _pairs(scene.granted) or f"a refusal saying {' and '.join(scene.refusal)}"
    return [f"{scene.title}: expected {expected}."]


def play_likely_hold(sandbox: Sandbox) -> list[str]:
    """A job with no time of its own starts on a small part of what its limit would cost."""
    _heading("A job that names no time holds only what it is likely to cost")
    sandbox.bursar("project", "add", SMALL_PROJECT, "--member", MEMBER_EMAIL)
    sandbox.bursar("deposit", "-p", SMALL_PROJECT, "--hours", str(SMALL_PROJECT_HOURS))
    _show("Form", f"{_pairs(UNTIMED_FORM)}, which has {SMALL_PROJECT_HOURS} hours")
    user = sandbox.galaxy.user(MEMBER_EMAIL)
    job_id = user.run_tool("work", {"seconds": 300}, UNTIMED_FORM)
    if user.wait(job_id, "running") != "running":
        return [f"A job that names no time did not run: {user.message(job_id)}"]
    held = json.loads(sandbox.bursar("balance", "-p", SMALL_PROJECT, "--json"))["reserved"]
    limit = sandbox.slurm.run("squeue", "-h", "-t", "running", "-o", "%l").stdout.strip()
    _show("Slurm", f"time_limit={limit}")
    _show(
        "Bank",
        f"It holds {credit_hours(held)} of the 96 that its limit would cost. The hold grows as it runs.",
    )
    time.sleep(JOB_SECONDS)
    user.cancel(job_id)
    if (limit, held) == ("1-00:00:00", CREDITS_PER_HOUR):
        return []
    return [f"No time: expected a limit of a day and a hold of an hour, and saw {limit} and {held} credits."]


def play_waiting(sandbox: Sandbox) -> list[str]:
    """One job holds most of the project's hours until the next is seen to wait for them."""
    _heading("A job whose user chose the time holds all of it, so the next waits, and then runs")
    _show("Form", f"{_pairs(LARGE_FORM)}, twice")
    user = sandbox.galaxy.user(MEMBER_EMAIL)
    first = user.run_tool("resources", {"seconds": 300}, LARGE_FORM)
    states = [user.wait(first, "running")]
    second = user.run_tool("resources", {"seconds": JOB_SECONDS}, LARGE_FORM)
    states.append(user.wait(second, "waiting"))
    _show("Galaxy", user.message(second))
    # So that it has used something by the time that it is deleted.
    time.sleep(JOB_SECONDS)
    user.cancel(first)
    states.append(user.wait(second))
    _show("Then", f"The first job is deleted, and the second ends as: {states[-1]}")
    expected = ["running", "waiting", "ok"]
    return [] if states == expected else [f"Waiting: expected the states {expected}, and saw {states}."]


def play_workflow(sandbox: Sandbox) -> list[str]:
    """Its cost must be the sum of the charges in the bank's own statement."""
    _heading("A workflow with steps on Slurm, Pulsar and the local runner has one cost")
    user = sandbox.galaxy.user(MEMBER_EMAIL)
    earlier = _charges(sandbox)
    steps = [{"tool_id": tool, "state": {"seconds": seconds}} for tool, (_, seconds) in STEPS.items()]
    run_id = user.invoke(steps, {"project": PROJECT})

    def all_jobs() -> list[Any]:
        jobs = user.get("/api/jobs", invocation_id=run_id)
        return jobs if len(jobs) == len(STEPS) else []

    states = [user.wait(job["id"]) for job in wait_until(all_jobs, "the workflow's jobs")]
    if set(states) != {"ok"}:
        return [f"The workflow's jobs ended as {states}."]
    charges = [credits for key, credits in _charges(sandbox).items() if key not in earlier]
    _show("Command", f"bursar usage --invocation {run_id}")
    print(textwrap.indent(sandbox.bursar("usage", "--invocation", run_id).rstrip(), "  "))
    run = json.loads(sandbox.bursar("usage", "--invocation", run_id, "--json"))
    used = {step["tool"]: step["used"] for step in run["usage"]}
    _show("Credits", _pairs(used))
    _show("Bank", f"Its charges are {' + '.join(map(str, charges))} credits, and its cost is {run['used']}.")
    faults = [
        f"The step on {where} ran for {seconds} seconds, and cost {used.get(tool)} credits."
        for tool, (where, seconds) in STEPS.items()
        if not used.get(tool) or abs(used[tool] - seconds) > WITHIN_SECONDS
    ]
    if len(charges) != len(STEPS) or sum(charges) != run["used"]:
        faults.append(f"The workflow cost {run['used']} credits, and its charges are {charges}.")
    return faults


def compare_books(sandbox: Sandbox) -> list[str]:
    """Shows the statement beside Slurm's own accounting, and returns the differences."""
    charges = _charges(sandbox)
    for each in json.loads(sandbox.bursar("jobs", "--json"))["jobs"]:
        if each["tool"] in ("work_pulsar", "work_local"):
            del charges[each["key"]]
    jobs = wait_until(lambda: _ended_jobs(sandbox), "sacct to catch up")

    _heading(f"bursar statement -p {PROJECT}")
    print(textwrap.indent(sandbox.bursar("statement", "-p", PROJECT).rstrip(), "  "))

    _heading("The charges of Slurm's jobs beside sacct")
    faults = []
    print(f"  {'Slurm job':>9}  {'CPUs':>4}  {'Seconds':>7}  {'CPU-seconds':>11}  {'Credits charged':>15}")
    for job_id, name, cpus, seconds, cpu_seconds in jobs:
        charged = charges.pop(key_in(name), 0)
        print(f"  {job_id:>9}  {cpus:>4}  {seconds:>7}  {cpu_seconds:>11}  {charged:>15}")
        if charged != int(cpu_seconds) or not charged:
            faults.append(f"Slurm job {job_id} used {cpu_seconds} CPU-seconds and was charged {charged}.")
    faults += [f"The charge {key} has no job in sacct." for key in charges]
    expected_count = sum(1 for scene in SCENES if scene.granted) + 4  # and those of the other plays
    if len(jobs) != expected_count:
        faults.append(f"{len(jobs)} jobs reached Slurm, and {expected_count} should have.")
    return faults


def _charges(sandbox: Sandbox) -> dict[str, int]:
    """By key, once nothing is held."""
    wait_until(lambda: not json.loads(sandbox.bursar("holds", "--json"))["holds"], "the last charge")
    lines = json.loads(sandbox.bursar("statement", "--json"))["lines"]
    return {line["key"]: -line["credits"] for line in lines if line["kind"] == "charge"}


def _ended_jobs(sandbox: Sandbox) -> list[list[str]] | None:
    """Every job that Slurm was given, or None until sacct has the end of each."""
    columns = "End,JobID,JobName,AllocCPUS,ElapsedRaw,CPUTimeRAW"
    report = sandbox.slurm.run("sacct", "-nXP", "--starttime=now-1days", f"--format={columns}").stdout
    rows = [line.split("|") for line in report.splitlines()]
    known_to_controller = set(sandbox.slurm.run("squeue", "-h", "-t", "all", "-o", "%i").stdout.split())
    ended = {job_id for end, job_id, *_ in rows if end != "Unknown"}
    return [row[1:] for row in rows] if known_to_controller <= ended else None


def _heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def _show(label: str, text: str) -> None:
    print(textwrap.fill(text, 100, initial_indent=f"  {label:<8}", subsequent_indent=" " * 10), flush=True)


def _pairs(values: Mapping[str, object]) -> str:
    return "  ".join(f"{name}={value}" for name, value in values.items())


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = scratch_directory("demo")
    faults: list[str] = []
    try:
        sandbox = site.start(directory, report=lambda step: print(f"{step} ...", flush=True))
        for scene in SCENES:
            faults += play(sandbox, scene)
        faults += play_likely_hold(sandbox)
        faults += play_waiting(sandbox)
        faults += play_workflow(sandbox)
        faults += compare_books(sandbox)
    except SandboxError as error:
        faults.append(str(error))
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        site.remove(directory, keep_files=bool(faults))
    if faults:
        print("\nThe demo FAILED.", *faults, f"Its logs are in {directory}.", sep="\n", file=sys.stderr)
        return 1
    _heading(
        "All as expected. Slurm and Galaxy are stopped; to look around, run `.venv/bin/bursar sandbox up`."
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
