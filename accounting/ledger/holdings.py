"""All members' and recent spenders' balances, from a few statements and the arithmetic of one balance."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Row, select

from accounting.allocations import Allocation
from accounting.allowances import Allowance, Offer, next_renewal
from accounting.bank import Payer
from accounting.daily_use import spenders_since
from accounting.ledger.access import Access, reach_of
from accounting.ledger.allowances import offers_by_payer, read_allowances
from accounting.ledger.caps import has_cap, read_cap_balances
from accounting.ledger.entitlement import Entitlement
from accounting.ledger.posting import read_all_allocations
from accounting.names import personal_account_name, starter_key
from accounting.reports import Holding, funded_accounts, open_to_several
from accounting.tables import (
    ANY_PROJECT,
    ANYONE,
    MEMBERS,
    accounts,
    grants,
    machines,
    members,
    operations,
    projects,
    users,
)
from accounting.users import ANONYMOUS_USER_ID

_RULES = (
    select(grants.c.project, *accounts.c["id", "name"], *grants.c["user_id", "allowed"])
    .add_columns(*machines.c["machine", "allowed"])
    .join_from(grants, accounts)
    .outerjoin(machines)
)
_STARTER_PREFIX = starter_key(0).removesuffix("0")


def read_holdings(
    connection: Connection, access: Access, first_day: int, machine: str, now: int
) -> dict[Payer, Holding]:
    """Whoever `hold` would deny, funds aside, is left out."""
    pairs = select(*members.c["project", "user_id"]).union(spenders_since(first_day)).subquery()
    is_member = select(members).filter_by(project=pairs.c.project, user_id=pairs.c.user_id).exists()
    in_good_standing = (
        select(pairs, is_member, has_cap(pairs.c.project, pairs.c.user_id))
        .join_from(pairs, users, users.c.id == pairs.c.user_id)
        .join(projects, projects.c.name == pairs.c.project)
        .where(users.c.active, projects.c.active, users.c.id != ANONYMOUS_USER_ID)
    )
    rules: dict[tuple[str, int], list[Sequence[Any]]] = defaultdict(list)
    rows: list[Row[Any]] = list(connection.execute(_RULES))
    for row in rows:
        rules[row[0], row[3]].append(row[1:])
    shared = open_to_several(((row[1], row[3]) for row in rows if row[4]), {ANYONE, MEMBERS})
    account_ids = dict(connection.execute(select(accounts.c.name, accounts.c.id)).tuples().all())
    stored: dict[int, list[Allocation]] = defaultdict(list)
    for allocation in read_all_allocations(connection, now):
        stored[allocation.account_id].append(allocation)
    renewing: dict[int | None, list[Allowance]] = defaultdict(list)
    for allowance in read_allowances(connection, now):
        renewing[allowance.account_id].append(allowance)
    offers = offers_by_payer(connection, now, pairs) if renewing.get(None) else {}
    starters = select(operations.c.key).where(operations.c.key.startswith(_STARTER_PREFIX))
    had_starter = set(connection.scalars(starters)) if access.starter_credits else set()

    standings = connection.execute(in_good_standing).all()
    capped = [Payer(user_id, project, machine) for project, user_id, _, is_capped in standings if is_capped]
    caps = read_cap_balances(connection, capped, now)

    found = {}
    for project, user_id, member, _ in standings:
        payer, whom = Payer(user_id, project, machine), (user_id, ANYONE, *[MEMBERS] * member)
        own_rules = (
            rule for name in (project, ANY_PROJECT) for who in whom for rule in rules.get((name, who), ())
        )
        reach = reach_of(sorted(own_rules, key=lambda rule: rule[0]), payer, member)
        starter = starter_key(user_id) not in had_starter and access.starter_for(payer)
        own_offers = [*([Offer(starter)] if starter else []), *offers.get((project, user_id), ())]
        own_id = account_ids.get(personal_account_name(project, user_id))
        is_closed = own_id is not None and own_id not in reach.names
        entitlement = Entitlement(connection, project, user_id, [] if is_closed else own_offers)
        if not (member or reach.names or entitlement.offers):
            continue
        allocations = [each for id_ in reach.names for each in stored.get(id_, ())]
        # Working out a draw changes the allocations of the user's own account.
        drafted = [replace(each) if each.account_id == own_id else each for each in allocations]
        balance = entitlement.shown_in(now, reach.names, drafted, reach.open_to_all)
        if feeding := (
            *(each for id_ in reach.names for each in renewing.get(id_, ())),
            *entitlement.allowances,
        ):
            balance = replace(balance, allowances=feeding, renews_at=next_renewal(feeding, now))
        if payer in caps:
            balance = replace(balance, cap=caps[payer])
        is_personal = shared.isdisjoint(funded_accounts(balance, allocations))
        found[payer] = Holding(balance, [*allocations, *balance.undrawn], is_personal)
    return found
