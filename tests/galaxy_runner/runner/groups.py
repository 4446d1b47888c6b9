"""A group in a real Galaxy, changed as an administrator does."""


class Group:
    def __init__(self, portal, name, *clients):
        self._admin = portal.galaxy.admin()
        [made] = self._admin.post("/api/groups", {"name": name})
        self.id, self.path = made["id"], f"/api/groups/{made['id']}"
        for client in clients:
            self.set(client, "PUT")

    def set(self, client, method):
        self._admin.request(method, f"{self.path}/users/{id_of(client)}")

    def delete(self):
        self._admin.request("DELETE", self.path)


def id_of(client):
    return client.get("/api/users/current")["id"]
