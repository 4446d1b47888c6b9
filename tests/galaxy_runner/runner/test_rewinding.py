"""What is left of a job's files when a run is thrown away, with Galaxy's own model and object stores."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from galaxy import model
from galaxy.objectstore import ConcreteObjectStore, DiskObjectStore
from galaxy.objectstore._caching_base import CachingConcreteObjectStore
from sqlalchemy import create_engine, insert
from sqlalchemy.orm import Session

from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome
from galaxy_runner.attempts.states import State
from galaxy_runner.runner.endings import end_job
from galaxy_runner.runner.rewinding import _renew


class RemoteStore(CachingConcreteObjectStore):
    """Galaxy's code for S3 and its like, with a dictionary at the far end."""

    cache_updated_data = True

    def __init__(self, config, staging_path):
        ConcreteObjectStore.__init__(self, config, {})
        self.staging_path, self.remote = str(staging_path), {}

    def _exists_remotely(self, rel_path):
        return any(key.startswith(rel_path) for key in self.remote)

    def _push_string_to_path(self, rel_path, from_string):
        self.remote[rel_path] = from_string

    def _push_file_to_path(self, rel_path, target_file):
        self.remote[rel_path] = Path(target_file).read_text()

    def _delete_remote_all(self, rel_path):
        self.remote = {key: text for key, text in self.remote.items() if not key.startswith(rel_path)}

    _delete_existing_remote = _delete_remote_all


@pytest.fixture
def config(tmp_path):
    paths = dict.fromkeys(("jobs_directory", "new_file_path"), str(tmp_path))
    return SimpleNamespace(
        **paths, umask=0o022, gid=None, object_store_check_old_style=False, enable_quotas=False
    )


@pytest.fixture
def store(config, tmp_path):
    return DiskObjectStore(config, {"files_dir": str(tmp_path / "files")})


@pytest.fixture
def file(store, monkeypatch):
    monkeypatch.setattr(model.Dataset, "object_store", store)
    file = model.Dataset(id=1)
    store.create(file)
    return file


def link_to_nothing(_given, output):
    output.symlink_to("gone")


def read_only_copy(given, output):
    shutil.copy(given, output)
    output.chmod(0o444)


@pytest.mark.parametrize("put", [os.symlink, os.link, link_to_nothing, read_only_copy, lambda *_: None])
def test_whatever_the_tool_put_in_its_outputs_place_goes_and_its_input_stays(store, file, tmp_path, put):
    given, output = tmp_path / "input" / "reads", Path(store.get_filename(file))
    given.parent.mkdir()
    given.write_text("reads")
    extra_files, mode = output.with_name("dataset_1_files"), output.stat().st_mode
    extra_files.symlink_to(given.parent)
    output.unlink()
    put(given, output)
    _renew(store, file)
    assert (given.read_text(), output.read_text(), output.lstat().st_mode) == ("reads", "", mode)
    assert list(output.parent.iterdir()) == [output]


def test_a_purged_output_stays_away(store, file):
    file.purged = True
    _renew(store, file)
    assert not store.exists(file)


def test_what_the_job_sent_to_a_remote_store_goes_too(config, file, tmp_path):
    store = RemoteStore(config, tmp_path / "cache")
    other = {"000/dataset_10.dat": "kept", "000/dataset_10_files/index": "kept"}
    store.remote = other | {"000/dataset_1.dat": "half", "000/dataset_1_files/index": "half"}
    _renew(store, file)
    assert store.remote == other | {"000/dataset_1.dat": ""}


@pytest.mark.parametrize("stalls", ["as it judges", "as it waives"])
def test_a_handler_that_wakes_leaves_alone_what_another_has_finished(store, file, tmp_path, mocker, stalls):
    engine = create_engine("sqlite://")
    model.Base.metadata.create_all(engine)
    session, job = Session(engine, expire_on_commit=False), model.Job()
    job.add_output_dataset("output", model.HistoryDatasetAssociation(dataset=file, sa_session=session))
    job.set_state("running")
    session.add(job)
    session.commit()
    output = Path(store.get_filename(file))

    def another_handler_finishes_it(*_):
        output.write_text("result")
        session.execute(insert(model.JobStateHistory).values(job_id=job.id, state="ok"))
        session.commit()

    wrapper = mocker.Mock(sa_session=session, object_store=store, is_task=False, job_id=job.id)
    wrapper.working_directory = tmp_path / "job"
    wrapper.get_job.return_value, wrapper.get_state.return_value = job, "running"
    attempt = Attempt("job", 1, State.ENDED, Billing.CHARGED, "handler", 0, "", 0)
    attempt = replace(attempt, outcome=Outcome.COMPLETED, site_memory_mb=8000)
    watch = SimpleNamespace(attempt=attempt, job_wrapper=wrapper, is_over_limit=False)
    runner = mocker.Mock()
    note_waiver = runner._site.spool.note_waiver
    # It finds no streams, if the other has cleaned up.
    mocker.patch("galaxy_runner.runner.endings.tools_outcome", return_value=Outcome.FAILED)
    stalling = wrapper.reclaim_ownership if stalls == "as it judges" else note_waiver
    stalling.side_effect = another_handler_finishes_it
    end_job(runner, watch, pause_if_unfunded=False)
    assert (output.read_text(), job.state) == ("result", "running")
    assert note_waiver.called == (stalls == "as it waives")
