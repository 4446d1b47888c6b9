"""Each table has one owner, and code outside `accounting` does not ask which bank it has."""

import ast
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import galaxy_runner.attempts.tables  # noqa: F401
from accounting.database import metadata
from accounting.gold import tables as _gold_tables  # noqa: F401

ROOT = Path(__file__).parents[2]
PACKAGES = ("accounting", "cluster_state", "galaxy_runner", "replica_exchange", "galaxy_bursar")

# The module or package that alone may write each table. Migrations, and a move of the books, write them all.
OWNERS = {
    "accounting.users": "users members",
    "accounting.people": "vouching",
    "accounting.groups": "group_rules",
    "accounting.requests": "requests",
    "accounting.tickets": "tickets",
    "accounting.changes": "changes",
    "accounting.operations": "operations",
    "accounting.daily_use": "daily_use",
    "accounting.ledger": (
        "projects accounts grants machines caps allocations bookings journal allowances draws"
    ),
    "accounting.gold": "gold_namespace gold_addresses gold_bookings gold_steps gold_imports",
    "accounting.database": "custody",
    "galaxy_runner.attempts.store": "attempts handlers installation",
    "galaxy_runner.attempts.waits": "waits",
    "galaxy_runner.attempts.turns": "turns",
    "galaxy_runner.attempts.imported_jobs": "imported_jobs imported_accounts",
    "galaxy_runner.portal.warnings": "warnings",
}
OWNER_OF = {f"bursar_{table}": owner for owner, tables in OWNERS.items() for table in tables.split()}

READING_CALLS = {
    "select",
    "correlate_except",
    "select_from",
    "join",
    "outerjoin",
    "join_from",
    "outerjoin_from",
}
READING_ATTRIBUTES = {"c", "columns", "name", "join", "outerjoin", "alias"}
WRITING_SQL = re.compile(r"(?:INSERT INTO|UPDATE|DELETE FROM)\s+(bursar_\w+)", re.IGNORECASE)

BANKS = ("accounting.ledger", "accounting.gold", "accounting.tables")
# These read the `gold` section, check it, or import Gold's books.
ABOUT_GOLD = ("galaxy_runner.config", "galaxy_runner.check", "galaxy_bursar.cli.import_gold")


@cache
def sources():
    paths = (path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text()) for path in paths
    }


def is_within(module, *packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def imports(tree):
    """Each local name, with the dotted path that it stands for."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((each.asname or each.name, prefix + each.name) for each in node.names)


@cache
def declared_tables():
    """Their names in the database, by dotted path."""
    return {
        f"{module}.{node.targets[0].id}": node.value.args[0].value
        for module, tree in sources().items()
        for node in tree.body
        if isinstance(node, ast.Assign) and ast.unparse(node.value).startswith("Table('bursar_")
    }


def uses(parent, shadowed=frozenset()):
    """Each dotted name that is not local to a function, with the node that it stands in."""
    if isinstance(parent, ast.FunctionDef):
        inside = list(ast.walk(parent))
        shadowed |= {node.arg for node in inside if isinstance(node, ast.arg)}
        shadowed |= {
            node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            first, dot, rest = ast.unparse(node).partition(".")
            if first not in shadowed:
                yield first, dot + rest, parent
        yield from uses(node, shadowed)


def is_reading(node):
    if isinstance(node, ast.Call):
        return ast.unparse(node.func).rpartition(".")[2] in READING_CALLS
    return isinstance(node, ast.Attribute) and node.attr in READING_ATTRIBUTES


def tables_written(tree):
    """Any use of a table that is not plainly a reading counts, such as handing it to a function."""
    paths = dict(imports(tree))
    used = {f"{paths.get(first)}{rest}" for first, rest, parent in uses(tree) if not is_reading(parent)}
    return {name for path, name in declared_tables().items() if path in used} | set(
        WRITING_SQL.findall(ast.unparse(tree))
    )


def imports_a_bank(tree):
    return any(is_within(path, *BANKS) for _, path in imports(tree))


def looks_at_gold_section(tree):
    """Other than to hand it to `open_bank`."""
    return any(
        isinstance(node, ast.Attribute) and node.attr == "gold"
        for parent in ast.walk(tree)
        if not (isinstance(parent, ast.Call) and getattr(parent.func, "id", None) == "open_bank")
        for node in ast.iter_child_nodes(parent)
    )


def test_people_can_be_imported_before_the_ledger():
    """Groups and the ledger import each other."""
    assert subprocess.run([sys.executable, "-c", "import accounting.people"], cwd=ROOT).returncode == 0


def test_every_table_has_an_owner():
    assert set(OWNER_OF) == set(declared_tables().values()) == set(metadata.tables)


def test_only_its_owner_writes_a_table():
    assert [
        f"{module} writes {table}"
        for module, tree in sources().items()
        if not is_within(module, "accounting.migrations")
        for table in tables_written(tree)
        if not is_within(module, OWNER_OF[table])
    ] == []


@pytest.mark.parametrize("asks", [imports_a_bank, looks_at_gold_section])
def test_code_outside_accounting_does_not_ask_which_bank_it_has(asks):
    outside = {
        module: tree for module, tree in sources().items() if not is_within(module, "accounting", *ABOUT_GOLD)
    }
    assert [module for module, tree in outside.items() if asks(tree)] == []


@pytest.mark.parametrize(
    ("code", "is_seen"),
    [
        ("from accounting.tables import users; users.delete()", True),
        ("from accounting.tables import users as rows; update(rows)", True),
        ("from accounting import tables; insert_if_absent(connection, tables.users)", True),
        ("from accounting.tables import users\ndef f(users): users.update()", False),
        ("text('DELETE FROM bursar_users')", True),
        ("from accounting.tables import users; select(users).where(users.c.active)", False),
    ],
)
def test_the_search_tells_writing_from_reading(code, is_seen):
    assert tables_written(ast.parse(code)) == ({"bursar_users"} if is_seen else set())


def test_the_search_sees_a_question_about_the_bank():
    assert imports_a_bank(ast.parse("def f():\n from accounting.ledger import Ledger"))
    assert imports_a_bank(ast.parse("from accounting import gold"))
    assert looks_at_gold_section(ast.parse("price = 1 if site.config.gold else 2"))
