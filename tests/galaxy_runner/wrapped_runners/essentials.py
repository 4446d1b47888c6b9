"""The scenarios that depend on a runner's own ways. The others need not be played on a slow scheduler."""

from tests.galaxy_runner.wrapped_runners import scenarios

_ESSENTIAL = (
    scenarios.failed,
    scenarios.deleted,
    scenarios.stopped_for_funds,
    scenarios.resubmitted_at_our_limit,
    scenarios.paused_and_resumed,
    scenarios.ends_as_the_outage_begins,
    scenarios.fails_late_in_the_outage,
    scenarios.outlives_the_outage,
    scenarios.deleted_during_the_outage,
    scenarios.ended_and_deleted_during_the_outage,
    scenarios.runs_dry_during_the_outage,
    scenarios.resubmitted_after_the_outage,
    scenarios.is_being_stopped_at_the_crash,
    scenarios.has_no_id_at_the_crash,
)


def essential_cases(acts, runner_names):
    """With those that another module has added for these runners."""

    def is_wanted(act, scenario, runner_name):
        return scenario in _ESSENTIAL or scenario.__module__ != scenarios.__name__

    return [case for act in acts for case in act.cases(runner_names) if is_wanted(*case.values[0])]
