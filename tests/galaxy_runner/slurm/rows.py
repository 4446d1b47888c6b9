"""Lines as `sacct` and `squeue` print them for a job."""

import os

from cluster_state.slurm.records import FIELD_SEPARATOR

START, END = "1767222000", "1767225600"


def row(job, state, elapsed="0:10", cpus=1, name=None, directory=None, restarts=None, job_id=None):
    job_id = job_id or job.attempt.external_id
    fields = [job_id, "cluster", os.getuid(), state, elapsed, f"cpu={cpus},mem=100M,node=1"]
    fields += [
        "normal",
        "normal",
        "node1",
        directory or job.directory,
        name or f"g::alpha::{job.attempt.key}",
    ]
    fields += [START, END] if restarts is None else [restarts, "N/A"]
    return FIELD_SEPARATOR.join(map(str, fields)) + "\n"


def queue_row(job, state, restarts=0, **fields):
    return row(job, state, restarts=restarts, **fields)
