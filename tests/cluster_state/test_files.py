import errno
import stat
import subprocess
import sys

import pytest

from cluster_state.files import replacing


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_a_reader_finds_the_old_file_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "state"
    path.write_bytes(b"old")
    with replacing(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert contents(tmp_path) == {"state": b"new"}


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path, mocker):
    path = tmp_path / "state"
    path.write_bytes(b"old")
    mocker.patch("os.fsync", side_effect=OSError(28, "No space left on device"))
    with pytest.raises(OSError, match="No space"), replacing(path) as file:
        file.write(b"new")
    assert contents(tmp_path) == {"state": b"old"}


def test_a_sole_writer_clears_the_draft_of_one_that_was_killed(tmp_path):
    dies = (
        "import os, pathlib, sys; from cluster_state.files import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1]), is_sole_writer=True): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", dies, tmp_path / "state"], check=True)
    assert len(contents(tmp_path)) == 1
    with replacing(tmp_path / "state", is_sole_writer=True) as file:
        file.write(b"new")
    assert contents(tmp_path) == {"state": b"new"}


def test_a_file_system_that_flushes_no_directory_still_takes_the_file(tmp_path, mocker):
    mocker.patch("os.fsync", side_effect=[None, OSError(errno.EINVAL, "Invalid argument")])
    with replacing(tmp_path / "state") as file:
        file.write(b"new")
    assert contents(tmp_path) == {"state": b"new"}


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with replacing(tmp_path / "state") as slow:
        slow.write(b"slow")
        with replacing(tmp_path / "state") as quick:
            quick.write(b"quick, and longer")
    assert contents(tmp_path) == {"state": b"slow"}


def test_the_mode_is_for_a_new_file_and_an_old_one_keeps_its_own(tmp_path):
    path = tmp_path / "state"
    for mode in (0o600, 0o666):
        with replacing(path, mode):
            pass
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
