"""The manual against the product: its links, its reference, and the messages that it quotes."""

import ast
import re
from pathlib import Path
from typing import get_args

import pytest
from typer.main import get_group

from galaxy_bursar.cli import app
from galaxy_runner.config import Config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
PACKAGES = ("accounting", "cluster_state", "galaxy_bursar", "galaxy_runner", "replica_exchange")
SETTINGS = (ROOT / "docs/reference/settings.md").read_text()
COMMANDS = (ROOT / "docs/reference/commands.md").read_text()


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r'(?:\]\(|src=")([^)"]+)', prose(page)):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield ((page.parent / name).resolve() if name else page), anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{page.relative_to(ROOT)}: {file}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {file for file, _ in links(readme)} == {readme}


def keys_in(annotation):
    fields = getattr(annotation, "model_fields", {})
    inner = [*get_args(annotation), *(field.annotation for field in fields.values())]
    return {field.alias or name for name, field in fields.items()}.union(*map(keys_in, inner))


def test_every_setting_is_in_the_reference():
    code = " ".join(re.findall(r"`[^`]+`", SETTINGS))
    assert keys_in(Config) - {"path"} - set(re.findall(r"\w+", code)) == set()


def test_every_setting_in_the_reference_exists():
    tables = re.findall(r"(?m)^\| Key \|.*\n((?:\|.*\n)+)", SETTINGS)
    places = [*re.findall(r"(?m)^\|([^|]*)", "".join(tables)), *re.findall(r"(?m)^## .*", SETTINGS)]
    named = set(re.findall(r"`(\w+)`", " ".join(places)))
    assert {"gold", "max_nodes", "spool_directory"} <= named <= keys_in(Config)


def commands_in(group):
    for name, command in group.commands.items():
        is_group = hasattr(command, "commands")
        if is_group:
            yield from (f"{name} {inner}" for inner in commands_in(command))
        if not is_group or command.invoke_without_command:
            yield name


def test_the_reference_lists_exactly_the_commands():
    [listing] = re.findall(r"(?s)## All commands\n(.*?)\n## ", COMMANDS)
    first_cells = " ".join(re.findall(r"(?m)^\|([^|]*)", listing))
    assert set(re.findall(r"`([^`]+)`", first_cells)) == set(commands_in(get_group(app)))


@pytest.fixture(scope="module")
def source_strings():
    """Every string in the source but the docstrings. An f-string gives its fixed parts."""
    strings = []
    for package in PACKAGES:
        for file in (ROOT / package).rglob("*.py"):
            nodes = list(ast.walk(ast.parse(file.read_text())))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            strings += [
                str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings
            ]
    return "\n".join(strings)


@pytest.mark.parametrize("name", ["troubleshooting.md", "for-users.md"])
def test_quoted_messages_are_in_the_source(name, source_strings):
    """They are in the first column of the tables, with an ellipsis for each part that varies."""
    first_cells = " ".join(re.findall(r'(?m)^\| ("[^|]*)', (ROOT / "docs" / name).read_text()))
    parts = [part.strip() for quote in re.findall(r'"([^"]+)"', first_cells) for part in quote.split("…")]
    assert parts
    assert [part for part in parts if part not in source_strings] == []
