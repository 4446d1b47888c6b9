"""What Galaxy's API gives one user of the form and the page."""

import json


def page_data(client, **params):
    return client.get("/api/webhooks/compute_hours/data", **params)


def own_projects(client):
    return {project["name"]: project for project in page_data(client)["projects"]}


def drop_down(client, tool="resources"):
    """The labels on a tool's form."""
    inputs = client.get(f"/api/tools/{tool}/build", history_id=client.history_id)["inputs"]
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
