"""What Galaxy's configuration must name, which `check` must know without Galaxy."""

from pathlib import Path

WEBHOOK = "compute_hours"
WEBHOOKS_DIRECTORY = Path(__file__).with_name("webhooks")
WORKFLOW_MAPPER = "galaxy_runner.portal.form:workflow_fields"

# Galaxy's webhooks take only GET requests, so choices are saved as Galaxy's own preferences.
PREFERENCES_FILE = Path(__file__).with_name("user_preferences.yml")
PREFERENCE_SECTION = "bursar"
PREFERENCE = f"{PREFERENCE_SECTION}|default_project"
HISTORY_PREFERENCE = f"{PREFERENCE_SECTION}|history_projects"


def drop_down(field: str) -> str:
    """The `dynamic_options` of the form's field of this name."""
    arguments = "__trans__, locals()" + ("" if field == "project" else f", '{field}'")
    return f"__import__('galaxy_runner.portal.form', fromlist=['_']).project_options({arguments})"


def offers_preference(extra_preferences: object, preference: str) -> bool:
    """Of the content of `user_preferences_extra_conf_path`. Galaxy's own form drops those that it lacks."""
    try:
        inputs = extra_preferences["preferences"][PREFERENCE_SECTION]["inputs"]  # type: ignore[index]
        return any(f"{PREFERENCE_SECTION}|{each['name']}" == preference for each in inputs)
    except (KeyError, TypeError):
        return False
