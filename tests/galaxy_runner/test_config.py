import logging
import os
import re
from pathlib import Path

import pytest

from galaxy_runner.config import ConfigError, LiveConfig, load_cluster_settings, load_config

ROOT = Path(__file__).parents[2]
MINIMAL = "defaults: {time: 24h}\n"
ALIAS_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{level + 1}: &a{level + 1} {{<<: [{', '.join([f'*a{level}'] * 12)}]}}\n" for level in range(9)
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bursar.yml"


def load(path, text):
    path.write_text(text)
    return load_config(path)


def test_the_sample():
    config = load_config(ROOT / "bursar.yml.sample")
    assert (config.defaults.seconds, config.defaults.project) == (86_400, "gx_default")
    limits = [
        (entry.name, entry.max_memory_mb_per_node, entry.max_cpus_per_node) for entry in config.partitions
    ]
    assert limits == [("normal", 61 * 1024, None), ("hugemem", 900 * 1024, 5)]


def test_the_samples_commented_settings_are_valid(path):
    sample = (ROOT / "bursar.yml.sample").read_text()
    # Gold and starter hours exclude each other.
    for left_out in ("gold", "bank"):
        config = load(path, re.sub(rf"(?m)^( *)# ( *(?!{left_out}:)[a-z_]+:( |$))", r"\1\2", sample))
        assert (config.gold is None) == (left_out == "gold")
    assert config.defaults.anonymous_project == "guests"
    assert config.form["walltime"].scale == 60
    assert config.dispatch.observe


@pytest.mark.parametrize(
    ("time", "minutes"),
    [
        ("24:00:00", 1440),
        ("1:30:00", 90),
        ("7-00", 10_080),
        ("90m", 90),
        ("1.5h", 90),
        ("1d 2h", 1560),
        ("30s", 1),
    ],
)
def test_times(path, time, minutes):
    assert load(path, f"defaults:\n  time: {time}").defaults.seconds == minutes * 60


@pytest.mark.parametrize(
    ("size", "memory_mb"), [("61G", 62_464), ("61 GB", 62_464), ("1.5t", 1_572_864), ("5MiB", 5)]
)
def test_sizes(path, size, memory_mb):
    config = load(path, f"{MINIMAL}limits: {{max_memory_per_node: {size}}}")
    assert config.limits.max_memory_mb_per_node == memory_mb


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "defaults.time: this key is required"),
        ("defaults:", "defaults.time: this key is required"),
        ("- a", "expected keys with values"),
        *[
            (f"defaults:\n  time: {time}", "defaults.time: write a time")
            for time in ("24", "24:00", "0h", "true")
        ],
        ("defaults: {tme: 1h}", "defaults.tme: unknown key; did you mean time?"),
        ("defaults: {time: 1h, project: a b}", "defaults.project: a project's name is"),
        (MINIMAL + "limits: {max_mem: 1G}", "limits.max_mem: unknown key; did you mean max_memory_"),
        (MINIMAL + 'database: "a\\0b"', "line 2: it holds an invisible"),
        (MINIMAL + "rates: {partitions: {\u200bhugemem: 2}}", "line 2: it holds an invisible"),
        (MINIMAL + "database: \u201cbooks.db\u201d", "line 2: use straight quotes"),
        (MINIMAL + "rates: {cpu: 1,5}", "line 2: in braces, write `key: value`"),
        ("defaults:\n\ttime: 1h", "line 2: indent with spaces"),
        ("defaults: {time: 1h, project: 2026.10}", "defaults.project: it should be text: put it in quotes"),
        (
            MINIMAL + "cluster: {pool: {candidates: [{host: a}]}}",
            "cluster.pool.candidates[0].host: unknown key; did you mean hosts?",
        ),
        ("defaults: &a {time: *a}", "line 1: more than 500,000 values"),
        pytest.param(ALIAS_BOMB, "line 6: more than 500,000 values", id="aliases"),
        pytest.param("[" * 2000, "line 1: nested more than", id="nesting"),
        (MINIMAL + "partitons: []", "partitons: unknown key; did you mean partitions?"),
        (MINIMAL + "path: /x", "path: unknown key"),
        (
            MINIMAL + "partitions: [{name: a, max_memory: 1G}]",
            "partitions[0].max_memory: unknown key; did you mean max_",
        ),
        (MINIMAL + "partitions: [{name: a}, {name: a}]", "partitions: a is listed twice"),
        (MINIMAL + "partitions: {name: a}", "partitions: expected a list"),
        (MINIMAL + "limits: {max_memory_per_node: 61}", "limits.max_memory_per_node: write a size"),
        *[
            (MINIMAL + f"limits: {{max_nodes: {count}}}", "limits.max_nodes: it")
            for count in ("010", "true", "0")
        ],
        (MINIMAL + "form: {x: {means: time, units: days}}", "form.x.units: unknown key; did you mean unit?"),
        (MINIMAL + "form: {x: {means: time, unit: GB}}", "form.x: `unit` is one of"),
        (MINIMAL + "form: {x: partition}", "form.x: `choices`"),
        (MINIMAL + "form: {x: speed}", "form.x.means: it should be"),
        (MINIMAL + "slurm_accounts: {alpha: a b}", "slurm_accounts.alpha: write one name"),
        (MINIMAL + "rates: {cpu: -1}", "rates.cpu: it should be"),
        (MINIMAL + "rates: {qos: {High: 2, high: 3}}", "rates: the QoS high is listed twice"),
        (MINIMAL + "dispatch: {poll_seconds: 1:30}", "dispatch.poll_seconds: it should be"),
        (MINIMAL + "database:", "database: it has no value"),
        (MINIMAL + "database: 'sqlite://'", "database: write the path"),
        (MINIMAL + "database: what?/books.db", "database: the path of an SQLite file cannot"),
        (MINIMAL + "limits: !!bool maybe", "not valid YAML"),
        (MINIMAL + MINIMAL, "line 2: the key `defaults` is given twice"),
        (MINIMAL + "limits: {max_nodes: 1\n", "line 3: not valid YAML"),
        (MINIMAL + "? [a]\n: 1", "line 2: a key must be a plain name"),
    ],
)
def test_a_mistake_gets_one_line_naming_file_and_key(path, text, complaint):
    with pytest.raises(ConfigError) as error:
        load(path, text)
    assert str(error.value).startswith(f"{path}: {complaint}")
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "line",
    [
        "database: mysql://u:hunter2@h/d",
        "database: postgresql:/u:hunter2@h/d",
        "database: host=h password=hunter2",
        "database: 'postgresql://u:hunter2@h/d",
        "database: [postgresql://u:hunter2@h/d]",
        "database:postgresql://u:hunter2@h/d: x",
        "databse: postgresql://u:hunter2@h/d",
        "database: *hunter2",
        "database: !a'hunter2 x",
        "database:postgresql://h/d?password=hunter2: x",
        "gold: {key:hunter2}",
        "gold:\n  key=hunter2: a\n  key=hunter2: b",
        "limits: {database: postgresql://u:a,hunter2@h/d}",
    ],
)
def test_passwords_stay_out_of_messages(path, line):
    with pytest.raises(ConfigError) as error:
        load(path, MINIMAL + line)
    assert "hunter2" not in str(error.value)
    assert error.value.__context__ is None


@pytest.mark.parametrize(
    ("line", "url"),
    [
        ("", "sqlite:///{}/bursar.sqlite"),
        ("database: data/books.db", "sqlite:///{}/data/books.db"),
        ("database: sqlite:///books.db", "sqlite:///{}/books.db"),
        ("database: sqlite:////srv/books.db", "sqlite:////srv/books.db"),
        ("database: postgres://u:hunter2@h/d", "postgresql://u:hunter2@h/d"),
    ],
)
def test_the_database_is_found_from_the_file(path, line, url):
    config = load(path, MINIMAL + line)
    assert config.database_url == url.format(path.parent)
    assert "hunter2" not in repr(config)


def test_yaml_takes_names_as_written_and_allows_anchors(path):
    config = load(path, MINIMAL + "partitions: [&a {name: no, max_nodes: 2}, {<<: *a, name: 010}]\nlimits:\n")
    assert [(entry.name, entry.max_nodes) for entry in config.partitions] == [("no", 2), ("010", 2)]


@pytest.mark.parametrize("name", ["yes", "off", "010", "0x10", "0o7", "1e3", "1_000", "2026-10-01"])
def test_a_name_that_some_yaml_takes_for_another_type_stays_as_written(path, name):
    config = load(path, f"defaults: {{time: 1h, project: {name}}}\nrates: {{partitions: {{{name}: 2}}}}")
    assert (config.defaults.project, list(config.rates.partitions)) == (name, [name])


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(lambda text: "\ufeff" + text.replace("\n", "\r\n"), id="Windows"),
        pytest.param(lambda text: text.replace(" ", "\xa0"), id="pasted from a web page"),
        pytest.param(lambda text: text.replace(": 2", "\xa0: 2"), id="French spacing"),
        pytest.param(lambda text: text.replace(": ", ":\t").replace("\n", "\t\n\t\n"), id="tabs"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(path, saved):
    text = "database: données.db\ndefaults:\n  time: 1 h\nrates:\n  partitions:\n    hugemem: 2\n"
    path.write_bytes(text.encode())
    clean = load_config(path)
    path.write_bytes(saved(text).encode())
    assert load_config(path) == clean


@pytest.mark.parametrize("url", ["postgresql://u:hunter2@h/d", "postgresql://h/d?user=u&password=hunter2"])
def test_a_password_that_everyone_can_read_is_refused(open_tmp_path, url):
    path = open_tmp_path / "bursar.yml"
    path.touch()
    path.chmod(0o644)
    load(path, f"{MINIMAL}database: postgresql://u@h:5432/d")
    live = LiveConfig(path)
    with pytest.raises(ConfigError, match="chmod o-r") as error:
        load(path, f"{MINIMAL}database: {url}")
    assert "hunter2" not in str(error.value)
    assert live.current().database_url != url
    path.chmod(0o640)
    assert live.current().database_url == url


def test_the_cluster_section_alone_needs_no_defaults(path):
    path.write_text("cluster: {pool: {candidates: 'node[1-2]'}}")
    assert load_cluster_settings(path).state_directory == path.parent


def test_unreadable_files(path):
    with pytest.raises(ConfigError, match="bursar init"):
        load_config(path)
    with pytest.raises(ConfigError, match="cannot be read"):
        load_config(path.parent)
    for encoding in ("latin-1", "utf-16", "utf-16-le"):
        path.write_bytes(f"{MINIMAL}# café".encode(encoding))
        with pytest.raises(ConfigError, match=r"line [12]: .*UTF-8"):
            load_config(path)
    with pytest.raises(ConfigError, match="larger than 1 MB"):
        load_config("/dev/zero")


def test_an_edit_is_seen_even_with_the_same_size_and_time_stamp(path):
    path.write_text("defaults: {time: 1h}")
    live, stamp = LiveConfig(path), path.stat().st_mtime_ns
    assert live.current() is live.current()
    path.write_text("defaults: {time: 2h}")
    os.utime(path, ns=(stamp, stamp))
    assert live.current().defaults.seconds == 7200


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("defaults: {time: soon}")])
def test_a_broken_edit_is_logged_once_and_the_last_good_one_stays(path, caplog, damage):
    path.write_text(MINIMAL)
    live = LiveConfig(path)
    good = live.current()
    damage(path)
    assert [live.current() for _ in range(3)] == [good] * 3
    assert [record.levelno for record in caplog.records].count(logging.ERROR) == 1
    path.write_text("defaults: {time: 2h}")
    assert live.current().defaults.seconds == 7200


def test_a_setting_that_has_no_effect_is_logged_once(tmp_path, caplog):
    path = tmp_path / "bursar.yml"
    path.write_text("defaults: {time: 1h}\ndispatch: {min_cut_minutes: 60}\n")
    for _ in range(2):
        LiveConfig(path).current()
    [message] = caplog.messages
    assert "dispatch.min_cut_minutes: it has no effect, so remove it" in message
