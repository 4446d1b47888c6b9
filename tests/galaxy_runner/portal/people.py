from accounting.bank import Payer, Resources, Run
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.page import answer
from galaxy_runner.portal.user_view import UserView
from tests.accounting.harness import account

ANN = Viewer(account(1, "Ann@example.org"))
BOB = Viewer(account(2, "bob@example.org"))
ADMIN = Viewer(account(3, "admin@example.org"), is_admin=True)


def ask(site, viewer, view="overview", **params):
    return answer(UserView(site, viewer), {"view": view, **params})


def projects(site, viewer):
    return {project["name"]: project for project in ask(site, viewer)["projects"]}


def payer(site, viewer, project):
    return Payer(site.books.people.invite(viewer.email).id, project, site.config.bank.machine)


def spend(site, key, viewer, project, credits, bank=None):
    run, bank = Run(Resources(1), credits), bank or site.bank
    bank.hold(key, payer(site, viewer, project), run)
    bank.charge(key, [run])
