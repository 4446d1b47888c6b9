"""Projects, members and hours from a spreadsheet."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest

from accounting.administration import sheet_hours, spreadsheet
from accounting.administration.roster import RosterOptions
from accounting.administration.spreadsheet import InvalidSheet, read_sheet
from accounting.bank import NotAMember
from accounting.groups import GroupRule
from accounting.ledger import Scope
from accounting.periods import Every
from accounting.users import GalaxyGroup
from tests.accounting.gold.commands import bursar, configure, facts
from tests.accounting.gold.conftest import _own_directory, sqlite  # noqa: F401
from tests.accounting.harness import ADMIN, DAY, account, statements

HOUR = 3600
HEADER = "project,member,hours,start,end\n"
CLEAN = HEADER + (
    "alpha,lead@example.org,1500.5,2020-01-15,2999-06-30\n"
    "alpha,zoë@example.org,1500.5,2020-01-15,2999-06-30\n"
    "beta,lead@example.org,20,,\n"
)


def saved(text, encoding="utf-8"):
    Path("term.csv").write_bytes(text.encode(encoding))
    return Path("term.csv")


def meaning(text, encoding="utf-8"):
    return [
        (project.name, project.members, {period: listed.credits for period, listed in project.hours.items()})
        for project in read_sheet(saved(text, encoding), encoding).projects
    ]


def load(site, text, **options):
    return site.admin.roster.load(read_sheet(saved(text)), ADMIN, RosterOptions(**options))


def amounts(site, project="alpha"):
    return [amount / HOUR for amount in site.amounts(project)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("1500.5", "1.500,50"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("2020-01-15", "15.01.2020"),
        CLEAN.replace(",", "\t").replace("2999-06-30", "6/30/2999 0:00"),
        CLEAN.replace("1500.5", ' "1,500.5" ').replace("lead@", "\u200bLead@").replace(",20,", ",20\xa0,"),
        '"Spring term; projects, members",,\n,,\n' + CLEAN.replace("\n", "\n\n,,,,\n") + "Total,,3021,,\n",
        CLEAN.replace(HEADER, " PROJECT ,E-mail,Hours,Start date,End_Date,Notes\n").replace("20,,", "20"),
        CLEAN.replace("1500.5,2020-01-15,2999-06-30", ",,", 1) + CLEAN.replace("2020-01-15", "15-Jan-2020"),
    ],
)
def test_a_file_as_people_save_it_means_the_same(text):
    assert meaning(text) == meaning(CLEAN)


def test_another_encoding_is_asked_for_and_not_guessed():
    assert meaning(CLEAN, "cp1252") == meaning(CLEAN, "utf-16") == meaning(CLEAN)
    with pytest.raises(InvalidSheet, match=r"Line 3 .* --encoding"):
        read_sheet(saved(CLEAN, "cp1252"))


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("a,,1,03/04/2027,", "start '03/04/2027' could be 2027-03-04 or 2027-04-03"),
        ("a,,1,,31/12/27", "is not a date"),
        ("a,,1,,2027-02-30", "is not a date"),
        ("a,,1,,46387", "is not a date"),
        ("a,,1,2027-02-01,2027-01-31", "before the start"),
        ('a,,"1,500",,', "could be 1.5 or 1500"),
        ("a,,1.000,,", "could be 1 or 1000"),
        ("a,,-5,,", "is not a number"),
        ("a,,1.23E+06,,", "may have been rounded"),
        ("a,,9999999999999999,,", "the most that can be booked"),
        ("a,,1,5,2027-01-01,2027-12-31", "more cells than the header"),
        ("a,Some Name,1,,", "is not an e-mail address"),
        ("a,one@example.org.,1,,", "is not an e-mail address"),
        ("a,mailto:one@example.org,1,,", "is not an e-mail address"),
        ("a,(one@example.org),1,,", "is not an e-mail address"),
        (",one@example.org,,,", "names no project"),
        ("#REF!,,1,,", "cannot be a project's name"),
        ("=1+1,,1,,", "cannot be a project's name"),
        ("First,,1,,", "is written first in row 2"),
        ("first,,2,,", "row 2 gives it 1.00 hours"),
        ("Confidential", "neither a member nor hours"),
        ('a,"one@example.org,1,,', "not valid CSV"),
    ],
)
def test_a_doubtful_row_is_named_with_its_cause(row, words):
    with pytest.raises(InvalidSheet, match=r"^Row 4") as refusal:
        meaning(f"{HEADER}first,,1,,\n\n{row}\nlast,,1,,\n")
    assert words in str(refusal.value)


def test_a_doubtful_file_is_refused(mocker):
    for text, words in [
        ("", "is a header such as"),
        (HEADER, "no rows"),
        (CLEAN.replace(",end", ",expires"), "has 'expires' but no end"),
        (CLEAN.replace(",start", ",Hours"), "more than one column for hours"),
        (CLEAN.replace(",end", ","), "Row 2: .* without a heading"),
        (CLEAN[:-4], "Row 4: the file ends in the middle"),
        (HEADER + "a,,x,,\n" * 25, "(?s)Row 21: .*There are 5 more"),
    ]:
        with pytest.raises(InvalidSheet, match=words):
            meaning(text)
    for module, limit, words in (
        (spreadsheet, "MAX_ROWS", "more than 2 rows"),
        (spreadsheet, "MAX_BYTES", "larger than"),
    ):
        mocker.patch.object(module, limit, 2)
        with pytest.raises(InvalidSheet, match=words):
            meaning(CLEAN)


def test_what_settles_a_doubt():
    assert spreadsheet.decimal_mark_of(["1.500", "2,5", "7"]) == ","
    assert spreadsheet.decimal_mark_of(["1.500", "2,5", "2.5"]) is None
    assert [spreadsheet.read_credits("1.500", mark) / HOUR for mark in ".,"] == [1.5, 1500]
    assert [spreadsheet.read_day("03/04/2027", first) for first in (True, False)] == [
        date(2027, 4, 3),
        date(2027, 3, 4),
    ]


@pytest.mark.parametrize(
    "text",
    [
        *("Sept. 30, 2031", "30 SEPT 2031", "September 30, 2031 at 5:00 PM", "Sept. 30, 2031, 11:59 p.m."),
        *("Sept. 30, 2031, noon", "Sept. 30, 2031, 5 p.m.", "9/30/2031 23:59", "30.09.2031 23:59:59"),
        *("2031-09-30T23:59:59.999Z", "2031-09-30 23:59:59+02", "2031-09-30T08:00:00-05:00"),
    ],
)
def test_a_day_is_read_as_it_is_written_whatever_time_follows(text):
    assert spreadsheet.read_day(text, None) == date(2031, 9, 30)


def test_rival_imports_and_a_longer_list_double_nothing(site):
    listed = read_sheet(saved(CLEAN))
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: site.admin.roster.load(listed, ADMIN, RosterOptions()), range(3)))
    assert sorted(run[0].hours[0].deposited / HOUR for run in runs) == [0, 0, 1500.5]
    alpha, _ = load(site, CLEAN + "alpha,late@example.org,1500.5,2020-01-15,2999-06-30\n")
    assert (alpha.joined, amounts(site), amounts(site, "beta")) == (["late@example.org"], [1500.5], [20])


def test_a_dry_run_a_bad_row_and_a_crash_all_leave_nothing(site, mocker):
    assert load(site, CLEAN, dry_run=True)[1].hours[0].deposited == 20 * HOUR
    site.admin.accounts.add("GAMMA", ADMIN)
    with pytest.raises(InvalidSheet, match=r"Row 5: .* already an account GAMMA"):
        load(site, CLEAN + "gamma,,1,,\n")
    with pytest.raises(InvalidSheet, match=r"Row 5: project beta\. is nearly the same as beta"):
        load(site, CLEAN + "beta.,,20,,\n")
    mocker.patch.object(sheet_hours.HoursLoader, "_remember", side_effect=[None, KeyboardInterrupt])
    with pytest.raises(KeyboardInterrupt):
        load(site, CLEAN)
    assert (site.admin.projects.all(), site.people.find("lead@example.org")) == ([], None)
    assert site.bank.reports.balance(Scope()).amount == 0


@pytest.mark.parametrize("empty_url", ["sqlite"], indirect=True)
def test_an_edited_row_is_never_taken_for_more_hours(site):
    load(site, HEADER + "alpha,member@example.org,100,,2999-01-01\n")
    site.spend("job", site.payer(), 30 * HOUR)
    with pytest.raises(InvalidSheet, match=r"Row 2: .* got 100\.00 hours .* --adjust"):
        load(site, HEADER + "alpha,,120,,2999-01-01\n")
    with pytest.raises(InvalidSheet, match="same hours until 2999-01-01"):
        load(site, HEADER + "alpha,,100,,2999-01-31\n")
    with pytest.raises(InvalidSheet, match="cannot be lowered that far"):
        load(site, HEADER + "alpha,,20,,2999-01-01\n", adjust=True)
    for hours in (120, 120, 100):
        load(site, HEADER + f"alpha,,{hours},,2999-01-01\n", adjust=True)
        assert amounts(site) == [hours - 30]
    load(site, HEADER + "alpha,,100,,2999-01-31\n", additional=True)
    load(site, HEADER + "alpha,,0,,2999-01-31\nalpha,,100,,2999-02-28\n", adjust=True, additional=True)
    assert amounts(site) == [70, 0, 100]


WIDE = "project,member,manager,hours,member hours,every,cap,cap every,start,end\n"
COURSE = WIDE + (
    "course,,,100,5,monthly,20,quarter,,\n"
    "course,lead@example.org,yes,,,,,,,\n"
    "course,member@example.org,,,2.5,,8,,,2999-01-01\n"
    "course,tutor@example.org,,,3,year,,,,\n"
)


def hours_of(site, name):
    return site.bank.balance(site.payer("course", name)).available / HOUR


def members_of(site, project="course"):
    ids = [each.user_id for each in site.admin.projects.members(project)]
    return sorted(label.partition("@")[0] for label in site.people.labels(ids).values())


def test_hours_per_member_renewals_and_caps_are_given_once(site):
    load(site, COURSE)
    with statements() as sent:
        [again] = load(site, COURSE)
    assert [each for each in sent if not each.startswith("SELECT")] == []
    assert (again.capped, {each.deposited for each in again.hours}) == ([], {0})
    assert [hours_of(site, name) for name in ("lead", "member", "tutor")] == [105, 107.5, 108]
    caps = [(cap.user_id, cap.credits / HOUR, cap.every) for cap in site.admin.caps.of("course")]
    assert caps == [(None, 20, Every.QUARTER), (site.payer().user_id, 8, None)]
    site.spend("job", site.payer("course", "lead"), 15 * HOUR)
    site.clock.now += 31 * DAY
    assert hours_of(site, "lead") == 105


def test_an_unchanged_list_takes_no_statement_for_each_member(site):
    def count(size):
        text = WIDE + "".join(f"c{size},m{number}@example.org,,,5,,8,,,\n" for number in range(size))
        load(site, text)
        with statements() as sent:
            load(site, text, remove_missing=True)
        return len(sent)

    assert count(2) == count(20)


@pytest.mark.parametrize("empty_url", ["sqlite"], indirect=True)
def test_an_edited_allowance_is_changed_only_if_asked_and_an_ended_one_stays_ended(site):
    load(site, COURSE)
    for old, new, words in [
        (",100,5,", ",100,6,", "each member of project course has allowance 2, .* --adjust"),
        (",2.5,", ",4,", "member@example.org of project course got 2.50 hours .* --adjust"),
        ("quarter,,", "quarter,,2999-01-01", "allowance change"),
    ]:
        with pytest.raises(InvalidSheet, match=words):
            load(site, COURSE.replace(old, new))
    edited = COURSE.replace(",100,5,", ",100,6,").replace(",2.5,", ",2,")
    load(site, edited, adjust=True)
    assert hours_of(site, "member") == 108
    site.admin.allowances.end(2, ADMIN)
    assert "was ended" in load(site, edited)[0].notes[0]
    load(site, edited.replace(",100,6,", ",0,,"), adjust=True)
    site.clock.now += 31 * DAY
    assert hours_of(site, "member") == 2


def test_an_allowance_that_has_run_out_is_not_given_again(site):
    course, free_tier = WIDE + "course,,,,50,,,,,2027-01-31\n", WIDE + "course,,,,5,month,,,,\n"
    for text in (course, free_tier, WIDE + "course,member@example.org,,,,,,,,\n"):
        load(site, text)
    site.admin.allowances.change(2, ADMIN, ends_at=site.clock.now + DAY)
    site.clock.now += 31 * DAY
    assert "was ended" in load(site, free_tier)[0].notes[0]
    prolonged = course.replace("01-31", "06-30")
    with pytest.raises(InvalidSheet, match="allowance change 1"):
        load(site, prolonged)
    assert hours_of(site, "member") == 0
    load(site, prolonged, additional=True)
    assert hours_of(site, "member") == 50


def test_a_row_in_place_of_an_ended_allowance_gives_its_hours_again_only_if_asked(site):
    course, monthly = "course,,,,50,,,,,2027-01-31\n", "course,,,100,,month,,,,\n"
    load(site, WIDE + course + monthly + "course,member@example.org,,,,,,,,\n")
    site.spend("job", site.payer("course"), HOUR)
    with pytest.raises(InvalidSheet, match="allowance change 2"):
        load(site, WIDE + course.replace("50", "0") + course.replace("01-31", "06-30"), adjust=True)
    site.admin.allowances.end(1, ADMIN)
    other = WIDE + "course,,,120,,month,,,,2027-06-30\n"
    with pytest.raises(InvalidSheet, match=r"Row 2: .* this period's hours from allowance 1"):
        load(site, other)
    assert hours_of(site, "member") == 149
    load(site, other, additional=True)
    assert hours_of(site, "member") == 269


def test_an_imported_cap_is_fixed_even_if_a_manager_had_set_the_same(site):
    site.add_project("course")
    site.admin.caps.set("course", None, 8 * HOUR, None, ADMIN, delegated=True)
    load(site, WIDE + "course,,,,,,8,,,\n")
    assert [cap.is_fixed for cap in site.admin.caps.of("course")] == [True]


@pytest.mark.parametrize("has_own_account", [False, True])
def test_a_members_hours_are_not_given_again_once_their_invitation_is_merged(site, has_own_account):
    site.people.identify(account(7, "first@example.org"))
    text = WIDE + "course,member@example.org,,,5,,,,,\ncourse,member@example.org,,,1,month,,,,\n"
    load(site, text + "course,first@example.org,,,2,,,,,2999-01-01\n" * has_own_account)
    site.clock.now += 60
    site.people.identify(account(7, "member@example.org", since=site.clock.now, verified=True))
    load(site, text)
    assert hours_of(site, "member") == 6 + 2 * has_own_account


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("a,,,1,,weekly,,,,", "every 'weekly' is none of month"),
        ("a,,,1,,month,5,,,", "Say under `cap every`"),
        ("a,,,,,,lots,,,", "cap 'lots' is not a number"),
        ("first,,,,,,6,,,", "another cap than row 2"),
        ("first,,,,3,,,,,", "row 2 gives them 2.00 hours"),
        ("first,,,1,,month,,,,", "same hours as row 2, but its `every` differs"),
    ],
)
def test_a_doubtful_allowance_or_cap_is_named_with_its_cause(row, words):
    with pytest.raises(InvalidSheet, match=r"^Row 3") as refusal:
        meaning(f"{WIDE}first,,,1,2,,5,,,\n{row}\n")
    assert words in str(refusal.value)


def test_members_who_are_not_in_the_file_are_removed_only_if_asked(site):
    load(site, COURSE + "other,member@example.org,,,,,,,,\n")
    students = HEADER + "course,tutor@example.org,,,\n"
    assert load(site, students)[0].removed == []
    assert load(site, students, remove_missing=True, dry_run=True)[0].removed == ["member@example.org"]
    assert members_of(site) == ["lead", "member", "tutor"]
    assert "lead@example.org stays a manager" in load(site, students, remove_missing=True)[0].notes[0]
    assert (members_of(site), members_of(site, "other")) == (["lead", "tutor"], ["member"])
    with pytest.raises(NotAMember):
        hours_of(site, "member")
    with pytest.raises(InvalidSheet, match="would empty it"):
        load(site, HEADER + "course,,7,,\n", remove_missing=True)
    load(site, WIDE + "course,tutor@example.org,yes,,,,,,,\n", remove_missing=True)
    assert members_of(site) == ["tutor"]
    load(site, COURSE, remove_missing=True)
    assert hours_of(site, "member") == 107.5


def test_removal_spares_members_from_groups_and_those_listed_by_a_former_address(site):
    load(site, COURSE)
    site.admin.groups.add([GroupRule("course", "group", "training")], ADMIN)
    site.people.identify(
        replace(account(7, "trainee@example.org"), read_groups=lambda: [GalaxyGroup("group", "training")])
    )
    site.people.identify(account(8, "member@example.org"))
    site.people.identify(account(8, "renamed@example.org", since=site.clock.now))
    [course] = load(site, HEADER + "course,member@example.org,,,\n", remove_missing=True)
    assert course.removed == ["tutor@example.org"]
    assert members_of(site) == ["lead", "member", "renamed", "trainee"]


@pytest.mark.usefixtures("sqlite")
def test_the_command_names_whom_it_removes():
    configure()
    saved(COURSE)
    assert "and set 3 allowances, and set 2 caps." in bursar("project import term.csv")
    saved(HEADER + "course,tutor@example.org,,,\n")
    command = "project import term.csv --remove-missing"
    assert "To be removed from course: member@example.org." in bursar(f"{command} --dry-run")
    assert [facts(command)["members_removed"] for _ in range(2)] == [1, 0]


@pytest.mark.usefixtures("sqlite")
def test_the_command():
    configure()
    saved("project;member;manager;hours;start;end\nalpha;lead@example.org;Yes;1.500;03/04/2020;\n")
    assert "Row 2: hours '1.500' could be" in facts("project import term.csv", status=2)["message"]
    command = "project import term.csv --decimal-mark comma --date-order dmy"
    assert "Would add 1 project, 1 member and 1,500.00 hours" in bursar(f"{command} --dry-run")
    assert facts(command)["projects"][0]["allocations"][0]["start"] == "2020-04-03"
    assert "in the books already" in bursar(command)
    assert facts("balance -p alpha -u lead@example.org")["available"] == 1500 * HOUR
    assert facts("project show alpha")["members"][0]["manager"]
    assert facts("statement -p alpha")["lines"][0]["reason"] == "imported from term.csv"
    configure(gold={"address": "localhost", "key_file": "gold.key", "actor": "root", "machine": "hpc"})
    assert "gmkproject" in bursar(command, status=2)
