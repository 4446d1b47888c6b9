"""What Galaxy's API gives one user of the form and the page."""

import json

from tests.services.waiting import wait_until


def page_data(client, **params):
    return client.get("/api/webhooks/compute_hours/data", **params)


def own_projects(client):
    return {project["name"]: project for project in page_data(client)["projects"]}


def drop_down(client):
    """The labels on a tool's form, which waits only a few seconds for the bank."""

    def probe():
        labels = drop_down_at_once(client)
        return not any("just now" in label or " left on " in label for label in labels) and labels

    return wait_until(probe, "the bank to answer the form")


def drop_down_at_once(client):
    inputs = client.get("/api/tools/resources/build", history_id=client.history_id)["inputs"]
    [group] = [each for each in inputs if each["name"] == "__job_resource"]
    [field] = [each for case in group["cases"] for each in case["inputs"] if each["name"] == "project"]
    return [label for label, *_ in field["options"]]


def save_preferences(client, changed):
    """Beside those that the user has."""
    user = client.get("/api/users/current")
    kept = json.loads(user["preferences"].get("extra_user_preferences", "{}"))
    client.request("PUT", f"/api/users/{user['id']}/information/inputs", kept | changed)


def choose_for_history(client, project):
    """As the page does."""
    save_preferences(client, page_data(client, view="choice", history_id=client.history_id, project=project))


def notifications(client):
    return [each["content"] for each in client.get("/api/notifications")]
