"""What must be true at any moment, looked at every few seconds: the debt, the line and its index."""

import itertools
import json
from collections import Counter, defaultdict

from accounting.bank import UNOPENED, cap_id
from tests.simulator.funds import PROJECTS, SHARED, USERS
from tests.simulator.trace import job_id_in

# A job may outrun the grace for a round until it is found short, two of warning, and one until it is stopped.
_ROUNDS_TO_STOP = 4
# Longer than a handler leaves room for another's job.
_MOST_IDLE_ROUNDS = 16
_GROUPS = [users for size in range(len(USERS)) for users in itertools.combinations(USERS, size + 1)]
_OPEN_ATTEMPTS = """
    SELECT key, state, handler, user_id, project, message, price, claimed_at, short_since, stopped_at, lacks,
        accounts, awaited_accounts, awaits_share, awaited_partitions
    FROM bursar_attempts WHERE closed_at IS NULL"""


class Inspection:
    def __init__(self, world):
        self._world = world
        self._looked_at = 0
        # By project and group of users: the most that a disturbance has left them bound to overspend.
        self._excused = Counter()
        # By project.
        self._idle_since, self._most_cpus = {}, Counter()

    def look(self):
        world = self._world
        is_calm = world.faults.calm_since < self._looked_at
        attempts = world.database.query(_OPEN_ATTEMPTS)
        world.problems += self._debts(is_calm)
        world.problems += self._stalled_lines(attempts, is_calm)
        world.problems += _wrong_waits(attempts, world.database.query("SELECT * FROM bursar_waits"))
        self._looked_at = world.timeline.now

    def _debts(self, is_calm):
        """No users run up more than their accounts or their cap give, the grace, and what a stop takes."""
        world, funds = self._world, self._world.funds
        used, promised, in_stopping = defaultdict(Counter), defaultdict(Counter), Counter()
        may_owe, running_cpus, overruns = set(), Counter(), defaultdict(dict)
        for key, held in funds.most_held.items():
            job, cpus = world.galaxy.rows[job_id_in(key)], world.witness.cpus[key]
            # A job that is requeued can run for longer than its time limit, which no hold allows for.
            cost = cpus * min(world.runs_of(key).paid_seconds(key), world.sizing.limits[key])
            cost *= key not in world.sizing.waived_keys
            # What nobody witnessed of a wrapped job is free.
            cost = min(cost, cpus * world.witness.timed_seconds.get(key, job.limit_seconds))
            used[job.project][job.user] += cost
            promised[job.project][job.user] += max(cost, funds.held_credits[key])
            in_stopping[job.project] += min(max(cost - held, 0), cpus * self._seconds_to_stop)
            overruns[job.project][key] = cost - held
            running_cpus[job.project] += cpus * world.runs_of(key).is_running(key)
            if not job.holds_whole_limit:
                may_owe.add(job.project)
        self._most_cpus |= running_cpus
        for project, users, given, most, is_cap in self._limits(used):
            debt = sum(used[project][user] for user in users) - given
            if project not in may_owe:
                if debt > 0:
                    yield f"overdraft: whole holds alone have left {project} {debt:.0f} credits in debt"
            elif not is_calm:
                bound_to_owe = sum(promised[project][user] for user in users) - given
                self._excused[project, users, is_cap] = max(
                    self._excused[project, users, is_cap], bound_to_owe
                )
            elif debt > 0:
                world.trace.counts["Funds"]["debt checked against its bound"] += users == USERS
                grace = most * world.config.holds.grace_percent / 100
                bound = max(grace, self._excused[project, users, is_cap])
                bound += min(in_stopping[project], self._most_cpus[project] * self._seconds_to_stop)
                if debt > bound:
                    worst = max(overruns[project], key=overruns[project].get)
                    kind = "excess over a cap" if is_cap else "excess debt"
                    yield f"{kind}: users {users} of {project} owe over {bound:.0f}, most for {worst}"

    def _limits(self, projects):
        """Each project and users, what they may spend, what their grace is a share of, and if it is a cap."""
        funds = self._world.funds
        for project in projects:
            deposits = funds.deposits[project]
            for users in _GROUPS:
                given = deposits[SHARED] + sum(deposits[user] for user in users)
                yield project, users, given, deposits.total(), False
            for user, cap in funds.caps_in(project).items():
                yield project, (user,), cap, cap, True

    @property
    def _seconds_to_stop(self):
        # A round also takes time.
        return _ROUNDS_TO_STOP * (self._world.round_seconds + 1)

    def _stalled_lines(self, attempts, is_calm):
        """With nothing held in its project, a job that waits for credits can be paid now or never."""
        now = self._world.timeline.now
        for project in PROJECTS:
            own = [each for each in attempts if each["project"] == project]
            is_idle = all(each["state"] == "waiting" and each["awaited_accounts"] != "[]" for each in own)
            if not (own and is_idle and is_calm):
                self._idle_since.pop(project, None)
            elif (
                now - self._idle_since.setdefault(project, now)
                > _MOST_IDLE_ROUNDS * self._world.round_seconds
            ):
                yield f"stalled line: {own[0]['key']} waits for credits that nobody holds"


def _wrong_waits(attempts, waits):
    implied = {wait for attempt in attempts for wait in _waits_of(attempt)}
    columns = ("key", "awaited", "handler", "user_id", "price", "claimed_at")
    stored = {tuple(row[name] for name in columns) for row in waits}
    for wait in sorted(implied ^ stored, key=str):
        yield f"wrong index: bursar_waits {'lacks' if wait in implied else 'has'} {wait}"


def _waits_of(attempt):
    names, price, claimed_at = [], attempt["price"], attempt["claimed_at"]
    if attempt["state"] == "waiting" and attempt["message"]:
        whose = f" of user {attempt['user_id']}" * attempt["awaits_share"]
        opened = [each for each in json.loads(attempt["awaited_accounts"]) if each != UNOPENED]
        names = (
            [f"account {each}{whose}" for each in opened]
            or [f"partition {each} of " for each in json.loads(attempt["awaited_partitions"])]
            or ["portal"]
        )
    elif attempt["state"] == "submitted" and attempt["short_since"] and not attempt["stopped_at"]:
        price, claimed_at, user_id = 0, 0, attempt["user_id"]
        if attempt["lacks"] != "cap":
            names += [f"account {each}" for each in json.loads(attempt["accounts"])]
            names.append(f"hours of user {user_id} in {attempt['project']}")
        if attempt["lacks"] != "hours":
            names.append(f"account {cap_id(attempt['project'], user_id)} of user {user_id}")
    return [
        (attempt["key"], name, attempt["handler"], attempt["user_id"], price, claimed_at) for name in names
    ]
