"""The page's actions, sent by HTTP as a browser or a script would."""

import base64
import json

import requests

from tests.services.waiting import PATIENCE_SECONDS

PATH = "/api/webhooks/compute_hours/data"


def encoded(action):
    return base64.b64encode(json.dumps(action, ensure_ascii=False).encode()).decode()


class Visitor:
    """With an API key, a login's cookie, or neither."""

    def __init__(self, url, api_key=None):
        self.url = url
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.headers["Connection"] = "close"
        if api_key:
            self.session.headers["x-api-key"] = api_key

    @classmethod
    def of(cls, client):
        return cls(client.url, client.api_key)

    def log_in(self, email, password):
        self.session.get(self.url + "/history/current_history_json", timeout=PATIENCE_SECONDS)
        token = self.session.get(self.url + "/context", timeout=PATIENCE_SECONDS).json()["session_csrf_token"]
        login = {"login": email, "password": password, "session_csrf_token": token}
        self.session.post(self.url + "/user/login", json=login, timeout=PATIENCE_SECONDS).raise_for_status()
        return self

    def get(self, headers=None, **params):
        return self.session.get(self.url + PATH, params=params, headers=headers, timeout=PATIENCE_SECONDS)

    def view(self, view, **params):
        return _answer(self.get(view=view, **params))

    def headers_for(self, action, **values):
        ticket = self.get(view="ticket").json().get("ticket", "none")
        return {"X-Bursar-Ticket": ticket, "X-Bursar-Action": encoded({"action": action, **values})}

    def attempt(self, action, **values):
        return self.get(self.headers_for(action, **values))

    def act(self, action, **values):
        return _answer(self.attempt(action, **values))


def _answer(response):
    assert response.status_code == 200, response.text
    return response.json()
