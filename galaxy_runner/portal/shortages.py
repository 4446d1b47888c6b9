"""News that cannot wait for the next check of the balances: running jobs are short of hours, or were stopped.

Each person hears of each at most once in a quiet period for a project, unless hours were added meanwhile.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from galaxy_runner.attempts import turns
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.thresholds import Notice

QUIET_SECONDS = 6 * 3600
_IS_STOPPABLE = (attempts.c.most_price > 0) & (attempts.c.sure_seconds < attempts.c.seconds)


class Shortage(NamedTuple):
    """What befell one running job, and when."""

    project: str
    was_stopped: bool
    at: float
    user_id: int
    # None of them if it is only at its user's cap.
    accounts: tuple[int, ...]
    is_at_cap: bool = False


def shortages_since(site: Site, moment: float) -> set[Shortage]:
    """One read by index. A shortage that is over is left out, as is a job that had not started."""
    found = site.store.short_or_stopped(moment)
    return {
        Shortage(
            each.project, bool(each.outcome), at, each.payer.user_id, each.short_accounts, each.is_at_cap
        )
        for each in found
        if each.closed_at or (each.short_since or 0) >= moment
        if (at := each.stopped_at or each.short_since) and not each.was_stopped_unstarted
    }


def news_in(site: Site, found: set[Shortage], told: set[Shortage]) -> set[Shortage]:
    """Those not told yet. When accounts run dry, that befalls every job on them that can be stopped.

    The newest jobs are stopped first, even within their holds, so their users must not wait to be short.
    """
    news = found - told
    known = {(each.project, each.accounts) for each in told if not each.was_stopped}
    by_purse = {(each.project, each.accounts): each for each in sorted(news) if not each.was_stopped}
    for (project, accounts), short in by_purse.items():
        if (project, accounts) not in known and not short.is_at_cap:
            holds = site.store.open_holds(attempts.c.project == project, _IS_STOPPABLE)
            news.update(
                short._replace(user_id=each.user_id, accounts=each.accounts)
                for each in holds
                if set(each.accounts).issubset(accounts)
            )
    return news


def tell(
    site: Site, viewer: Viewer, shortages: Collection[Shortage], send: Callable[[Notice], None], now: float
) -> None:
    """Of these, which are all in one project, the viewer hears of their own. A manager hears of all."""
    if viewer.email is None:
        return
    reports, user_id = site.bank.reports, site.books.people.identify(viewer.account).id
    (project,) = {each.project for each in shortages}
    if project not in reports.managed_by(user_id):
        shortages = [each for each in shortages if each.user_id == user_id]
    by_kind = defaultdict(list)
    for each in shortages:
        whose_cap = "" if not each.is_at_cap else "your" if each.user_id == user_id else "a member's"
        by_kind[each.was_stopped, whose_cap].append(each)
    for (was_stopped, whose_cap), alike in sorted(by_kind.items()):
        task = f"tell user {user_id} of {'stopped' if was_stopped else 'short'} jobs in {project}"
        task += f" at {whose_cap} cap" if whose_cap else ""
        told_at = turns.taken_at(site.books.database, task)
        # Noted first, so that two handlers never both send; taken back if Galaxy fails, to be tried again.
        if _is_news(site, alike, user_id, told_at) and turns.swap(site.books.database, task, told_at, now):
            try:
                send(_stopped(site, project, whose_cap) if was_stopped else _short(project, whose_cap))
            except Exception:
                turns.swap(site.books.database, task, now, told_at or 0)
                raise


def _is_news(site: Site, shortages: list[Shortage], user_id: int, told_at: float | None) -> bool:
    if told_at is None or any(each.at >= told_at + QUIET_SECONDS for each in shortages):
        return True
    later, reports = [each for each in shortages if each.at > told_at], site.bank.reports
    if not later:
        return False
    # Not the personal accounts of others, or a manager would hear of each newcomer's allowance.
    accounts = reports.shared({account for each in later for account in each.accounts})
    accounts.update(account for each in later if each.user_id == user_id for account in each.accounts)
    return reports.were_topped_up_since(accounts, int(told_at))


def _short(project: str, whose_cap: str) -> Notice:
    if whose_cap:
        return Notice(
            f"Running jobs of project {project} have reached {whose_cap} cap",
            f"In project `{project}`, {whose_cap} cap has no hours free for some running jobs to go on with. "
            "They run on for a while. Then the newest are stopped, unless the cap is raised. The jobs of "
            "other members are not affected.",
        )
    return Notice(
        f"Running jobs of project {project} need more hours",
        f"Project `{project}` has no hours free for some running jobs to go on with. Ask now for more. "
        "The jobs run on for a while. Then the newest are stopped, unless hours are added or other jobs "
        "leave some.",
    )


def _stopped(site: Site, project: str, whose_cap: str) -> Notice:
    again = "resume them" if site.settings.when_short_of_funds == "pause" else "run them again"
    if whose_cap:
        return Notice(
            f"Jobs of project {project} were stopped at {whose_cap} cap",
            f"In project `{project}`, {whose_cap} cap ran out, so one or more running jobs were stopped. "
            f"They pay for the time that they ran. Have the cap raised, and then {again}.",
        )
    return Notice(
        f"Jobs of project {project} were stopped",
        f"Project `{project}` ran out of hours, so one or more running jobs were stopped. They pay for the "
        f"time that they ran, and their outputs say why they ended. Ask for more hours, and then {again}.",
    )
