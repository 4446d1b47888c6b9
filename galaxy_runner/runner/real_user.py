"""The accounts and the scripts of a site whose jobs run as the real user."""

import os
import pwd

from galaxy import model
from galaxy.jobs import MinimalJobWrapper
from galaxy.structured_app import MinimalManagerApp
from galaxy.util import asbool
from galaxy.util.path import external_chown

from galaxy_runner.attempts.attempt import Attempt


class NoRealUser(Exception):
    """The destination submits as the real user, and this job's user has no Unix account."""


def real_user_script(wrapper: MinimalJobWrapper) -> str | None:
    script: str | None = wrapper.get_destination_configuration("drmaa_external_runjob_script", None)
    return script or None


def unix_uid_of(wrapper: MinimalJobWrapper) -> int:
    if real_user_script(wrapper) is None:
        return os.getuid()
    if wrapper.get_job().user and (account := wrapper.user_system_pwent):
        return int(account[2])
    if asbool(wrapper.job_destination.params.get("allow_guests", False)):
        return os.getuid()
    raise NoRealUser(
        "Ask the portal's administrators for an account on the cluster. "
        "This tool runs under your own, and no such account was found for you."
    )


def kill_script(app: MinimalManagerApp, attempt: Attempt) -> str | None:
    return _script(app, attempt, "drmaa_external_killjob_script")


def chown(app: MinimalManagerApp, attempt: Attempt, uid: int) -> None:
    if script := _script(app, attempt, "external_chown_script"):
        external_chown(attempt.directory, pwd.getpwuid(uid), script, description="working directory")


def _script(app: MinimalManagerApp, attempt: Attempt, setting: str) -> str | None:
    job = app.model.context.get(model.Job, attempt.galaxy_job_id)
    script: str | None = job.get_destination_configuration({}, app.config, setting) if job else None
    return script
