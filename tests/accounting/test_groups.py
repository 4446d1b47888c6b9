"""Members that Galaxy's groups and roles give, beside those given by hand."""

from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import product
from types import SimpleNamespace

import pytest

from accounting.administration import AccountRef, groups
from accounting.bank import Actor, BankError, InvalidRequest, NotAMember, Payer
from accounting.groups import GroupRule, RuleBook
from accounting.users import GalaxyGroup
from tests.accounting.harness import ADMIN, account, run, statements

ANN = "ann@example.org"
STUDENTS, STAFF = GroupRule("course", "group", "training-*"), GroupRule("course", "role", "staff", True)


def in_groups(*names, galaxy_account=None):
    held = {GalaxyGroup("role" if name == "staff" else "group", name) for name in names}
    return replace(galaxy_account or account(7, ANN), read_groups=lambda: held)


def roles(site):
    return {
        each.user_id: "manager" if each.manager else "member"
        for each in site.admin.projects.members("course")
    }


@pytest.fixture
def site(site):
    site.admin.projects.add("course", ADMIN)
    site.deposit("course", 100)
    site.admin.groups.add([STUDENTS, STAFF], ADMIN)
    return site


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        ("training-*", "training-", True),
        ("training-*", "Training-1", False),
        ("training-*", "pre-training-1", False),
        ("*-2027-*", "bio-2027-a", True),
        ("lab [a].?", "lab [a].?", True),
        ("lab [a].*", "lab ax", False),
    ],
)
def test_only_a_star_is_special_in_a_pattern(pattern, name, matches):
    assert GroupRule("course", "group", pattern).matches(GalaxyGroup("group", name)) is matches
    assert not GroupRule("course", "role", pattern).matches(GalaxyGroup("group", name))


def test_short_patterns_match_as_a_shells_do():
    def words(letters):
        return ["".join(each) for length in range(6) for each in product(letters, repeat=length)]

    patterns = words("ab*")
    book = RuleBook(GroupRule("course", "group", each) for each in patterns)
    for name in words("ab"):
        found = {rule.pattern for rule in book.matching(GalaxyGroup("group", name))}
        assert found == {each for each in patterns if fnmatchcase(name, each)}


def test_a_group_is_not_tried_against_the_patterns_of_all_other_projects(monkeypatch):
    tried, matches = [], GroupRule.matches
    monkeypatch.setattr(GroupRule, "matches", lambda rule, group: tried.append(rule) or matches(rule, group))
    book = RuleBook(GroupRule(f"lab{number}", "group", f"lab-{number}-*") for number in range(100))
    assert list(book.places([GalaxyGroup("group", "lab-7-staff")])) == ["lab7"]
    assert len(tried) == 1


def test_joining_and_leaving_count_when_the_user_is_next_met_and_are_recorded(site):
    user = site.people.identify(in_groups("training-1", "other"))
    payer = Payer(user.id, "course", "cluster")
    site.admin.treasury.deposit(AccountRef("course", user.id), 5, ADMIN)
    site.bank.hold("running", payer, run(10))
    site.people.identify(in_groups("training-1", "staff"))
    assert roles(site) == {user.id: "manager"}
    site.people.identify(in_groups("other"))
    with pytest.raises(NotAMember):
        site.bank.hold("next", payer, run(1))
    site.bank.charge("running", [run(2)])
    site.people.identify(in_groups("training-2"))
    assert site.bank.balance(payer).available == 103
    assert [(each.action, each.actor, each.reason) for each in site.people.history(user.id) if each.project][
        :3
    ] == [
        ("member added by group", "galaxy", "in group training-1"),
        ("manager added by group", "galaxy", "in role staff"),
        ("member removed by group", "galaxy", "in none of its groups"),
    ]


def test_a_place_given_by_hand_and_one_from_a_group_outlast_each_other(site):
    user = site.people.identify(in_groups("staff"))
    for remove in (site.admin.projects.remove_members, site.admin.projects.remove_managers):
        with pytest.raises(BankError, match=r"through Galaxy's role staff.*takes them out of it in Galaxy"):
            remove("course", [ANN], ADMIN)
    site.admin.projects.add_members("course", [ANN], ADMIN)
    site.people.identify(in_groups())
    assert roles(site) == {user.id: "member"}
    site.people.identify(in_groups("training-1"))
    assert site.admin.projects.remove_members("course", [ANN], ADMIN) == [ANN]
    assert "group training-1" in site.admin.projects.kept_by_groups("course", [ANN])[ANN]
    site.people.identify(in_groups())
    assert roles(site) == {}


def test_a_changed_or_dropped_rule_counts_at_once(site):
    user = site.people.identify(in_groups("training-1", "staff"))
    site.admin.groups.add([replace(STAFF, manager=False)], ADMIN)
    assert roles(site) == {user.id: "member"}
    site.admin.groups.remove([STUDENTS], ADMIN)
    assert [each.groups for each in site.admin.projects.members("course")] == [("role staff",)]
    assert site.admin.groups.remove([STUDENTS, STAFF], ADMIN) == [STAFF]
    assert roles(site) == {}


def test_jobs_go_on_while_a_large_rule_is_dropped_and_an_interruption_leaves_nobody_in(site, monkeypatch):
    def hold_and_interrupt(_seconds):
        site.bank.hold("meanwhile", payer, run(1))
        raise KeyboardInterrupt

    site.admin.groups.remove([STAFF], ADMIN)
    site.admin.projects.add_members("course", [ANN], ADMIN)
    payer = Payer(site.people.get(ANN).id, "course", "cluster")
    accounts = [account(number, f"student{number}@example.org") for number in range(10, 15)]
    students = [in_groups("training-1", galaxy_account=each) for each in accounts]
    ids = [site.people.identify(each).id for each in students]
    monkeypatch.setattr(groups, "_MEMBERS_AT_ONCE", 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(groups, "time", SimpleNamespace(sleep=hold_and_interrupt))
        site.admin.groups.remove([STUDENTS], ADMIN)
    assert (site.admin.groups.rules(), set(roles(site))) == ([], {payer.user_id, *ids[2:]})

    site.people.identify(students[2])
    assert set(roles(site)) == {payer.user_id, *ids[3:]}
    site.admin.groups.remove([STUDENTS], ADMIN)
    assert (set(roles(site)), site.people.has_group_rules()) == ({payer.user_id}, False)


def test_looking_creates_only_a_newcomer_whom_a_rule_takes(site):
    assert site.people.recognise(in_groups("other")) is None
    user = site.people.recognise(in_groups("training-1"))
    assert roles(site) == {user.id: "member"}


def test_whoever_gets_a_lost_accounts_address_does_not_get_its_groups_places(site):
    site.people.identify(in_groups("staff"))
    other = site.people.identify(in_groups(galaxy_account=account(8, "bob@example.org")))
    site.admin.users.rebind(ANN, None, ADMIN)
    assert site.people.identify(account(8, ANN, verified=True)).id == other.id
    assert other.id not in roles(site)


def test_an_erased_user_leaves_and_is_not_taken_again(site):
    user = site.people.identify(in_groups("staff"))
    site.admin.users.erase(user.id, ADMIN)
    site.people.identify(in_groups("staff"))
    assert roles(site) == {}


def test_a_manager_from_a_group_has_a_managers_authority(site):
    user = site.people.identify(in_groups("staff"))
    assert site.admin.projects.add_members("course", ["new@example.org"], Actor.user(user.id))


def test_without_rules_galaxy_is_not_asked_and_meeting_a_user_is_one_statement(site):
    site.admin.groups.remove([STUDENTS, STAFF], ADMIN)
    unasked = replace(account(7, ANN), read_groups=lambda: pytest.fail("Galaxy was asked"))
    site.people.identify(unasked)
    with statements() as sent:
        site.people.identify(unasked)
        assert not site.people.had_group_rules()
    assert len(sent) == 1


@pytest.mark.parametrize("pattern", ["", " ", "a\nb", "x" * 256, ANN])
def test_a_name_that_cannot_be_a_groups_is_refused_with_the_rest(site, pattern):
    with pytest.raises(InvalidRequest):
        site.admin.groups.add([GroupRule("course", "group", name) for name in ("good", pattern)], ADMIN)
    assert site.admin.groups.rules() == [STUDENTS, STAFF]
