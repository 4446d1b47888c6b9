import time
from contextlib import closing
from pathlib import Path

import pytest

from accounting.database import Database
from accounting.people import People
from tests.accounting.gold.commands import bursar, configure, facts
from tests.accounting.harness import account

PI = "pi@example.org"


@pytest.fixture
def people(tmp_path, monkeypatch):
    """Its connection stays open, like a handler's, so that the write-ahead log outlives each command."""
    monkeypatch.chdir(tmp_path)
    configure(bank={"starter_hours": 1})
    bursar("init")
    with closing(Database(tmp_path / "bursar.sqlite")) as database:
        yield People(database)


def states():
    return {each["address"]: each["state"] for each in facts("user pending")["pending"]}


@pytest.mark.parametrize("whom", [PI, "--all"])
def test_a_pending_invitation_is_listed_and_confirmed_with_one_command(people, whom):
    bursar(f"project add alpha --manager {PI} --member absent@example.org")
    registered = account(7, PI, since=time.time())
    user = people.identify(registered)
    assert states() == {PI: "awaits confirmation", "absent@example.org": "not seen in Galaxy yet"}
    for line in ("user pending", "project show alpha", f"project member add alpha {PI}"):
        assert "awaits confirmation" in bursar(line)
    assert f"bursar user confirm {user.id}" in bursar(f"balance -p alpha -u {user.id}")

    assert facts(f"user confirm {whom}")["confirmed"] == [PI]
    assert states()[PI] == "confirmed"
    people.identify(registered)
    assert list(states()) == ["absent@example.org"]
    [member] = [each for each in facts("project show alpha")["members"] if each["user"] == PI]
    assert (member["id"], member["manager"]) == (user.id, True)


def test_an_import_invites_an_account_that_exists_and_none_that_comes_later(people):
    before = account(7, "before@example.org", since=time.time())
    Path("term.csv").write_text(f"project,member,hours,start,end\nalpha,{before.email} {PI},1,,\n")
    bursar("project import term.csv")
    for each in (before, account(8, PI, since=time.time())):
        people.identify(each)
    assert states() == {PI: "awaits confirmation"}
    assert f"{PI} awaits confirmation" in bursar("project import term.csv")


def test_confirming_needs_somebody_to_confirm(people):
    people.identify(account(7, PI))
    assert "in no need of it" in bursar(f"user confirm {PI}")
    assert "no pending invitation" in bursar("user confirm anonymous", status=1)
    assert "Nobody has the address" in bursar("user confirm typo@example.org", status=1)
    assert "either addresses or --all" in bursar("user confirm", status=2)
    assert "Nobody awaits" in bursar("user confirm --all")


def test_a_member_added_by_an_address_that_has_moved_on_is_its_new_holder(people):
    people.identify(account(7, PI))
    holder = account(8, PI, since=time.time())
    bursar(f"project add alpha --member {PI}")
    user = people.identify(holder)
    assert [member["id"] for member in facts("project show alpha")["members"]] == [user.id]


def test_an_erased_user_stays_disabled_and_leaves_no_trace_in_the_files(people):
    people.identify(account(7, "earlier.address@example.org"))
    theirs = account(7, "erase.me@example.org", since=1)
    user = people.identify(theirs)
    bursar(f"project add alpha --member {theirs.email} --description 'Ask {theirs.email}'")
    bursar(f"reserve job -p gx_default -u {user.id} --cpus 1 --seconds 60")
    bursar(f"user disable {theirs.email}")
    bursar(f"user erase {theirs.email}")

    assert people.identify(theirs).id == user.id
    assert "disabled" in facts(f"balance -p gx_default -u {user.id}")["message"]
    files = {path.name: path.read_bytes() for path in Path().glob("bursar.sqlite*")}
    assert "bursar.sqlite-wal" in files
    assert [name for name, content in files.items() if b"@example.org" in content] == []

    bursar(f"user enable {user.id}")
    assert people.identify(theirs).email == theirs.email
    assert facts(f"balance -p gx_default -u {user.id}")["available"] == 3600 - 60


def test_erasing_an_unconfirmed_account_leaves_the_invitation_and_says_so(people):
    bursar(f"project add alpha --member {PI} --description 'Ask {PI}'")
    user = people.identify(account(7, PI, since=time.time()))
    assert f"bursar user erase {PI}" in bursar(f"user erase {user.id}")
    assert facts("project show alpha")["description"] == f"Ask {PI}"
    bursar(f"user erase {PI}")
    assert b"@example.org" not in b"".join(path.read_bytes() for path in Path().glob("bursar.sqlite*"))


def test_an_erased_user_stays_disabled_when_everyone_is_bound_afresh(people):
    theirs = account(7, PI)
    user = people.identify(theirs)
    bursar(f"user erase {PI}")
    bursar("user rebind --all")
    assert (people.identify(theirs).id, people.identify(theirs).active) == (user.id, False)
    assert people.identify(account(7, "new@example.org", created_at=time.time())).active
