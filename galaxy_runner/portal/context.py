"""What the portal takes from a running Galaxy: where the books are, and who is logged in."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from sqlalchemy.orm import Session, object_session

from accounting.people import GalaxyAccount
from accounting.users import GalaxyGroup
from galaxy_runner.attempts.site import Site
from galaxy_runner.galaxy_accounts import read_accounts, vouching_of
from galaxy_runner.galaxy_groups import read_groups
from galaxy_runner.parameters import CONFIG_PARAM, config_path
from galaxy_runner.portal.hooks import PREFERENCE


@dataclass(frozen=True)
class Viewer:
    """The logged-in person, as Galaxy knows them."""

    account: GalaxyAccount
    is_admin: bool = False
    chosen_project: str | None = None

    @property
    def galaxy_user_id(self) -> int:
        return self.account.id

    @property
    def email(self) -> str | None:
        return self.account.email


def viewer_of(app: Any, user: Any) -> Viewer:
    account = account_of(app, object_session(user) if isinstance(user, app.model.User) else None, user.id)
    return Viewer(account, app.config.is_admin_user(user), chosen_project(user.extra_preferences))


def account_of(app: Any, session: Session | None, user_id: int) -> GalaxyAccount:
    found = read_accounts(session.connection(), [user_id], vouching_of(app.config)) if session else {}
    if not (session and found):
        # Galaxy's bootstrap key has a user, but no row.
        return GalaxyAccount(0, 0, None, 0, is_verified=False)
    return replace(
        found[user_id], read_groups=partial(_groups_of, app, user_id, session, threading.get_ident())
    )


def _groups_of(app: Any, galaxy_user_id: int, session: Session, thread_id: int) -> set[GalaxyGroup]:
    """By the session's connection while that is ours to use, since taking a second could exhaust the pool."""
    if threading.get_ident() == thread_id and session.in_transaction():
        return read_groups(session.connection(), galaxy_user_id)
    with app.model.engine.connect() as connection:
        return read_groups(connection, galaxy_user_id)


def chosen_project(preferences: Mapping[str, Any]) -> str | None:
    return str(preferences.get(PREFERENCE) or "").strip() or None


def our_runners(app: Any) -> list[dict[str, Any]]:
    return [runner for runner in app.job_config.runner_plugins if runner["load"].startswith("galaxy_runner.")]


def site_of(app: Any) -> Site:
    """That of the runner in the job configuration, which a web process reads but does not load."""
    named = next((runner.get("kwds", {}).get(CONFIG_PARAM) for runner in our_runners(app)), None)
    return _open(config_path(named))


@cache
def _open(path: Path) -> Site:
    return Site(path.absolute())
