"""The projects' accounts: what is put into them and when, and what the journal had in them at each moment."""

import math
import random
from bisect import bisect_left
from collections import Counter, defaultdict
from typing import NamedTuple

from accounting.ledger import AccountRef
from accounting.tables import ANYONE
from tests.galaxy_runner.attempts.harness import TESTER, email_of, fund

USERS = (1, 2, 3)
AMPLE, SCARCE, SCANT, OPEN = PROJECTS = ("ample", "scarce", "scant", "open")
# The owner of a project's shared account.
SHARED = None
EACH_MEMBER = None
_MOST_TOP_UPS = 3
_SHARE_OF_WORLDS_WITH_CAPS = 1 / 3
_SHARE_OF_WORLDS_WITH_ALLOWANCES = 1 / 3


class Figures(NamedTuple):
    """Of one project's accounts, by owner, and of its members."""

    since: float
    amounts: Counter
    held: Counter
    # By user, whichever account paid.
    caps: dict
    spent_by: Counter
    held_by: Counter

    def amount_of(self, user):
        return self.amounts[SHARED] + self.amounts[user]

    def available_to(self, user):
        return self.amount_of(user) - self.held[SHARED] - self.held[user]

    def cap_budget_of(self, user):
        return self.caps.get(user, math.inf) - self.spent_by[user]

    def left_of_cap(self, user):
        return self.cap_budget_of(user) - self.held_by[user]

    def copy(self, since):
        return Figures(since, *(each.copy() for each in self[1:]))


class Funds:
    def __init__(self, world):
        self._world, chance = world, world.chance
        # By project, then by owner. The dearest whole hold is 480 credits, and a job uses 70 on average.
        self.deposits = {
            AMPLE: Counter({SHARED: 1_000_000}),
            SCARCE: Counter({SHARED: chance.randint(700, 2200)}),
            SCANT: Counter({SHARED: chance.randint(300, 1200)}),
            OPEN: Counter({SHARED: chance.randint(500, 1800)}),
        }
        for project in (SCARCE, OPEN):
            for user in chance.sample(USERS, chance.choice((0, 0, 1, 2))):
                self.deposits[project][user] = chance.randint(50, 600)
        self._top_ups_left = {project: chance.randint(0, _MOST_TOP_UPS) for project in PROJECTS}
        self.top_ups_on_their_way = 0
        # Its own, so that caps change nothing in the worlds that have none.
        self._cap_chance = random.Random(f"caps {world.seed}")
        # By project, then by user or EACH_MEMBER.
        self._caps = {project: self._choose_caps() for project in PROJECTS}
        if self._cap_chance.random() > _SHARE_OF_WORLDS_WITH_CAPS:
            self._caps = {project: {} for project in PROJECTS}
        # By project, then by user: the hours for each member that the journal does not have yet.
        self.undrawn = self._choose_allowances()
        self._history = {
            project: [Figures(0, undrawn.copy(), Counter(), self.caps_in(project), Counter(), Counter())]
            for project, undrawn in self.undrawn.items()
        }
        self._owners = {}
        # By key, as the journal has it at this moment: what is on hold, what was at first, and the most.
        self.held_credits, self.first_holds, self.most_held = defaultdict(int), {}, {}

    def open_accounts(self):
        books = self._world.books
        self._users = {books.people.invite(email_of(user)).id: user for user in USERS}
        for project, deposits in self.deposits.items():
            fund(books, project, 0, map(email_of, USERS))
            for owner, credits in deposits.items():
                self._deposit(project, owner, credits)
            if undrawn := self.undrawn[project]:
                books.admin.allowances.add(AccountRef(project), undrawn[USERS[0]], TESTER, each_member=True)
                deposits.update(undrawn)
            self._store_caps(project)
        books.admin.accounts.set_access(AccountRef(OPEN), OPEN, ANYONE, True, TESTER)

    def caps_in(self, project):
        """By user, for those who have one."""
        caps = self._caps[project]
        return {user: cap for user in USERS if (cap := caps.get(user, caps.get(EACH_MEMBER)))}

    def ask_for_more(self, project):
        """As a user does who hears that hours have run out. They come within the grace, later or never."""
        chance = self._world.chance
        if self._top_ups_left[project] and chance.random() < 0.4:
            self._top_ups_left[project] -= 1
            self.top_ups_on_their_way += 1
            self._world.timeline.after(chance.choice((15, 100)) * chance.random(), self._top_up, project)

    def figures_since(self, project, moment):
        """All that the project's accounts have gone through since then, with how they stood then."""
        history = self._history[project]
        return history[bisect_left(history, moment, key=lambda each: each.since) - 1 :]

    def follow(self, entries):
        """The journal's entries of one transaction."""
        world, changed = self._world, {}
        for entry in entries:
            if key := entry["booking_key"]:
                self.held_credits[key] += entry["reserved"]
                if entry["kind"] == "hold":
                    self.first_holds[key] = self.held_credits[key]
                if entry["reserved"] > 0:
                    self.most_held[key] = self.held_credits[key]
            if entry["allocation_id"]:
                project, owner = self._owner_of(entry["allocation_id"])
                if entry["allowance_id"]:
                    # The figures have had it from the start.
                    if self.undrawn[project].pop(owner, 0) != entry["amount"]:
                        world.problems.append(f"difference: user {owner} drew {project}'s allowance wrongly")
                    world.trace.counts["Funds"]["allowance drawn"] += 1
                    continue
                last = self._history[project][-1]
                figures = changed.setdefault(project, last.copy(world.timeline.now))
                figures.amounts[owner] += entry["amount"]
                figures.held[owner] += entry["reserved"]
                if key:
                    user = self._users[entry["user_id"]]
                    figures.spent_by[user] -= entry["amount"]
                    figures.held_by[user] += entry["reserved"]
                    if entry["reserved"] > 0 and (left := figures.left_of_cap(user)) < 0:
                        world.problems.append(f"exceeded member cap: {key} holds {-left} credits too many")
        for project, figures in changed.items():
            self._history[project].append(figures)

    def _top_up(self, project):
        world = self._world
        owner = world.chance.choice((SHARED, *self.deposits[project]))
        credits = world.chance.randint(50, 1200)
        self.deposits[project][owner] += credits
        self.top_ups_on_their_way -= 1
        world.trace.note(None, f"{project} gets {credits} credits{f' for user {owner}' if owner else ''}")
        world.witness.see_deposit(project)
        self._deposit(project, owner, credits)
        if self._caps[project]:
            self._raise_a_cap(project)
        world.galaxy.resume_jobs_of(project)

    def _choose_allowances(self):
        chance, undrawn = random.Random(f"allowances {self._world.seed}"), {}
        has_any = chance.random() < _SHARE_OF_WORLDS_WITH_ALLOWANCES
        for project in PROJECTS:
            is_given = has_any and project in (SCARCE, OPEN)
            undrawn[project] = Counter(dict.fromkeys(USERS * is_given, chance.randint(50, 400)))
        return undrawn

    def _choose_caps(self):
        chance = self._cap_chance
        capped = chance.sample((EACH_MEMBER, *USERS), chance.randint(0, 2))
        return {who: chance.randint(100, 700) for who in capped}

    def _raise_a_cap(self, project):
        world, caps = self._world, self._caps[project]
        who = self._cap_chance.choice(list(caps))
        caps[who] += self._cap_chance.randint(50, 500)
        world.trace.note(None, f"the cap of {f'user {who}' if who else 'each'} in {project} is {caps[who]}")
        figures = self._history[project][-1].copy(world.timeline.now)
        self._history[project].append(figures._replace(caps=self.caps_in(project)))
        self._store_caps(project)

    def _store_caps(self, project):
        for who, credits in self._caps[project].items():
            self._world.books.admin.caps.set(project, who and email_of(who), credits, None, TESTER)

    def _deposit(self, project, owner, credits):
        account = AccountRef(project, owner and email_of(owner))
        self._world.books.admin.treasury.deposit(account, credits, TESTER)

    def _owner_of(self, allocation_id):
        if allocation_id not in self._owners:
            (account,) = self._world.database.query(
                "SELECT name FROM bursar_accounts JOIN bursar_allocations"
                f" ON account_id = bursar_accounts.id WHERE bursar_allocations.id = {allocation_id}"
            )
            project, _, user_id = account["name"].partition("/user-")
            self._owners[allocation_id] = project, self._users[int(user_id)] if user_id else SHARED
        return self._owners[allocation_id]
