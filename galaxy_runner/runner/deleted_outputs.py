"""Jobs whose outputs have all been deleted, in ways that Galaxy does not pass on to the job."""

from collections.abc import Collection
from functools import cache

from galaxy.model import History, Job, JobToOutputLibraryDatasetAssociation
from galaxy.model import HistoryDatasetAssociation as Dataset
from galaxy.model import HistoryDatasetCollectionAssociation as DatasetCollection
from galaxy.model import JobToOutputDatasetAssociation as Output
from galaxy.model import JobToOutputDatasetCollectionAssociation as CollectionOutput
from galaxy.structured_app import MinimalManagerApp
from sqlalchemy import ColumnElement, Select, bindparam, exists, select
from sqlalchemy.orm import aliased

from accounting.database import in_batches
from galaxy_runner.attempts.attempt import Attempt, Billing
from galaxy_runner.galaxy_tables import GalaxyJob


def delete_jobs_without_outputs(app: MinimalManagerApp, attempts: Collection[Attempt]) -> None:
    """Delete paying jobs whose results nobody can get any more, for which a project would pay in vain.

    Galaxy does so when the last output is deleted by itself, but not in bulk, with its collection or with its
    history. A job that has only the id of an attempt's job, as after a restore of Galaxy, is left alone.
    """
    session = app.model.context
    paying = [each for each in attempts if each.billing is Billing.CHARGED]
    for batch in in_batches(each.galaxy_job_id for each in paying):
        for job in session.scalars(_jobs_without_outputs(), {"ids": batch}).all():
            found = GalaxyJob(job.id, job.state, job.job_runner_name, job.create_time)
            if not any(each.galaxy_job_id == found.id and found.is_job_of(each) for each in paying):
                continue
            # Asked in the query, this makes PostgreSQL read both tables whole for every batch.
            if not job.output_datasets and not job.output_dataset_collection_instances:
                continue
            session.refresh(job, ["state"], with_for_update=True)
            job.mark_deleted(app.config.track_jobs_in_database)
            session.commit()


@cache
def _jobs_without_outputs() -> Select[tuple[Job]]:
    original, original_collection = aliased(Dataset), aliased(DatasetCollection)
    # A copy in any history keeps a job, since to move a dataset is to copy it and delete the original.
    keeps_dataset = exists().where(
        Output.job_id == Job.id,
        original.id == Output.dataset_id,
        Dataset.dataset_id == original.dataset_id,
        _is_kept(Dataset),
    )
    # Mapped over a collection, a job has each output twice: as its dataset, and as the whole collection.
    is_also_dataset = exists().where(
        Output.job_id == CollectionOutput.job_id, Output.name == CollectionOutput.name
    )
    keeps_collection = exists().where(
        CollectionOutput.job_id == Job.id,
        ~is_also_dataset,
        original_collection.id == CollectionOutput.dataset_collection_id,
        DatasetCollection.collection_id == original_collection.collection_id,
        _is_kept(DatasetCollection),
    )
    fills_library = exists().where(JobToOutputLibraryDatasetAssociation.job_id == Job.id)
    # Galaxy keeps the rows of the jobs that it is deleting locked until the last of them is killed.
    unfinished = select(Job).where(Job.id.in_(bindparam("ids")), Job.state.not_in(Job.finished_states))
    return unfinished.where(~keeps_dataset, ~keeps_collection, ~fills_library)


def _is_kept(item: type[Dataset] | type[DatasetCollection]) -> ColumnElement[bool]:
    return item.deleted.is_not(True) & ~exists().where(
        History.id == item.history_id, History.deleted.is_(True)
    )
