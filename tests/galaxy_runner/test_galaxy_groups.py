"""Reading many users' groups, from a few of Galaxy's tables. `runner/test_groups.py` has a real Galaxy."""

import pytest
from sqlalchemy import create_engine

from accounting.groups import GroupRule
from accounting.people import Vouching
from galaxy_runner.galaxy_groups import follow_everyone, follow_users, is_galaxy_of
from tests.accounting.conftest import database, empty_url, reused_postgresql_url, site, sqlite_template  # noqa: F401
from tests.accounting.harness import ADMIN, statements

USERS = 12
TABLES = [
    "galaxy_user (id INTEGER PRIMARY KEY, email, create_time, update_time, "
    "activation_token, active, purged, deleted)",
    "galaxy_group (id, name, deleted)",
    "role (id, name, type, description, create_time, update_time, deleted)",
    "user_group_association (user_id, group_id, UNIQUE (user_id, group_id))",
    "user_role_association (user_id, role_id)",
    "group_role_association (group_id, role_id)",
]


@pytest.fixture
def galaxy(site):  # noqa: F811
    """All its users are in the group `class`, and so members of `course`."""
    site.admin.projects.add("course", ADMIN)
    site.admin.groups.add([GroupRule("course", "group", "class")], ADMIN)
    with create_engine("sqlite://", isolation_level="AUTOCOMMIT").connect() as connection:
        for table in TABLES:
            connection.exec_driver_sql(f"CREATE TABLE {table}")
        connection.exec_driver_sql(
            "INSERT INTO galaxy_user (email, create_time) VALUES (?, '2020-01-01 00:00:00')",
            [(f"student{number}@example.org",) for number in range(USERS)],
        )
        connection.exec_driver_sql("INSERT INTO galaxy_group VALUES (1, 'class', false)")
        connection.exec_driver_sql("INSERT INTO user_group_association SELECT id, 1 FROM galaxy_user")
        follow_everyone(site.people, connection, Vouching())
        yield connection


def test_where_nothing_has_changed_no_statement_is_for_one_user(site, galaxy):  # noqa: F811
    members = site.bank.reports.member_ids("course")
    assert len(members) == USERS
    with statements() as sent:
        follow_everyone(site.people, galaxy, Vouching())
        follow_users(site.people, galaxy, members)
    assert len(sent) < USERS
    assert all(each.startswith("SELECT") for each in sent)


def test_those_who_left_were_deleted_or_are_gone_after_a_restore_lose_their_places(site, galaxy):  # noqa: F811
    galaxy.exec_driver_sql("DELETE FROM user_group_association WHERE user_id = 1")
    galaxy.exec_driver_sql("UPDATE galaxy_user SET deleted = true WHERE id = 2")
    galaxy.exec_driver_sql("DELETE FROM galaxy_user WHERE id = 3")
    follow_everyone(site.people, galaxy, Vouching())
    left = site.people.galaxy_ids(site.bank.reports.member_ids("course"))
    assert set(left.values()) == set(range(4, USERS + 1))


def test_another_galaxy_with_the_same_ids_is_told_apart(site, galaxy):  # noqa: F811
    assert is_galaxy_of(site.people, galaxy)
    galaxy.exec_driver_sql("UPDATE galaxy_user SET create_time = '2021-01-01 00:00:00'")
    assert not is_galaxy_of(site.people, galaxy)
