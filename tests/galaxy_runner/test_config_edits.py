"""An edit of bursar.yml counts once it is whole."""

import os
import time
from types import SimpleNamespace

import pytest

from galaxy_runner import config, config_file
from galaxy_runner.config import ConfigError, LiveConfig, load_config

# Valid by itself, with a hundredth of the rate and no limit.
FIRST_HALF = "defaults: {time: 1h}\nrates:\n  cpu: 1"
WHOLE = f"{FIRST_HALF}00\nlimits: {{max_nodes: 1}}\n"


@pytest.fixture
def clock(monkeypatch):
    """Stands still at the moment of the last write, except while the code under test sleeps."""
    clock = SimpleNamespace(waited=0.0, written_at=0.0, while_asleep=lambda: None)

    def sleep(seconds):
        clock.waited += seconds
        clock.while_asleep()

    fake = SimpleNamespace(time=lambda: clock.written_at, monotonic=lambda: clock.waited, sleep=sleep)
    for module in (config, config_file):
        monkeypatch.setattr(module, "time", fake)
    monkeypatch.setattr(config_file, "SETTLE_SECONDS", 2)
    monkeypatch.setattr(config_file, "UNFINISHED_LINE_SECONDS", 60)
    monkeypatch.setattr(config_file, "SETTLE_AT_START_SECONDS", 1)
    return clock


@pytest.fixture
def path(tmp_path, clock):
    path = tmp_path / "bursar.yml"
    path.write_text(WHOLE)
    return path


def test_a_handler_never_takes_half_of_a_save(path, clock):
    live = LiveConfig(path)
    path.write_text(FIRST_HALF)
    assert live.current().rates.cpu == 100
    clock.waited += 1.5
    assert live.current().limits.max_nodes == 1
    path.write_text(WHOLE.replace("100", "200"))
    assert live.current().rates.cpu == 100
    clock.waited += 2.5
    assert live.current().rates.cpu == 200


def test_an_edit_of_a_while_ago_counts_at_the_first_look(path, clock):
    live = LiveConfig(path)
    path.write_text(f"{FIRST_HALF}\n")
    clock.written_at = path.stat().st_mtime + 3
    assert live.current().rates.cpu == 1


def test_a_file_that_is_renamed_into_place_counts_at_once(path):
    live, draft = LiveConfig(path), path.with_name("draft")
    draft.write_text(FIRST_HALF)
    written_at = time.time() - 0.1
    os.utime(draft, (written_at, written_at))
    draft.replace(path)
    assert live.current().rates.cpu == 1


@pytest.mark.parametrize("start", [load_config, lambda path: LiveConfig(path).current()])
def test_a_process_that_starts_during_a_save_waits_for_its_end(path, clock, start):
    path.write_text(FIRST_HALF)
    clock.while_asleep = lambda: 0.5 < clock.waited < 0.6 and path.write_text(WHOLE)
    assert start(path).rates.cpu == 100


def test_a_file_that_never_stops_changing_is_named(path, clock):
    clock.while_asleep = lambda: path.write_text(f"{WHOLE}# {clock.waited}")
    with pytest.raises(ConfigError, match="kept changing"):
        load_config(path)


def test_changed_rates_and_limits_are_logged(path, caplog):
    live = LiveConfig(path)
    path.write_text(f"{FIRST_HALF}\npartitions: [{{name: big, max_nodes: 4}}]\n")
    config_file.mark_as_saved(path)
    live.current()
    [message] = caplog.messages
    assert "rates.cpu from 100 to 1" in message
    assert "limits.max_nodes from 1 to none" in message
    assert "partitions.big.max_nodes from none to 4" in message


def test_a_save_that_stalls_within_a_line_is_given_longer(path, clock):
    live = LiveConfig(path)
    path.write_text(FIRST_HALF)
    live.current()
    clock.waited += 50
    assert live.current().rates.cpu == 100
    clock.waited += 11
    assert live.current().rates.cpu == 1
