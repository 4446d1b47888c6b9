"""The database of a portal that ran without bursar: Galaxy's own tables and indexes, filled by hand."""

import itertools
from datetime import datetime, timedelta
from functools import cache

from galaxy import model
from sqlalchemy import MetaData, create_engine, event

MB = 2**20
FIRST_DAY = datetime(2025, 3, 1)  # noqa: DTZ001
SPEC = "--ntasks=4 --mem=8000 --time=10:00:00"
_NAMES = (
    *("job", "job_state_history", "job_metric_numeric", "job_metric_text", "task", "dataset"),
    *("job_to_input_dataset", "job_to_input_library_dataset", "library_dataset_dataset_association"),
    *("history_dataset_association", "galaxy_user", "galaxy_group", "role", "user_group_association"),
    *("user_role_association", "group_role_association"),
    *("job_to_output_dataset", "implicitly_converted_dataset_association"),
)


@cache
def _tables():
    tables = MetaData()
    for name in _NAMES:
        table = model.Base.metadata.tables[name].to_metadata(tables)
        table.constraints -= table.foreign_key_constraints
        table.foreign_keys.clear()
    return tables


class OldPortal:
    def __init__(self, url):
        self.url, self.engine = url, create_engine(url)
        self._tables, self._job_ids = _tables(), itertools.count(1)
        if self.engine.name == "sqlite":
            event.listen(self.engine, "connect", lambda each, _: each.execute("PRAGMA synchronous = OFF"))
        self._tables.create_all(self.engine)

    def add(self, table, *rows):
        with self.engine.begin() as connection:
            for row in rows:
                connection.execute(self._tables.tables[table].insert(), row)

    def change(self, table, row_id, **values):
        with self.engine.begin() as connection:
            connection.execute(self._tables.tables[table].update().filter_by(id=row_id).values(values))

    def execute(self, statement):
        with self.engine.begin() as connection:
            connection.exec_driver_sql(statement)

    def user(self, user_id, name, created=FIRST_DAY):
        made = {"create_time": created, "update_time": created, "password": "x", "active": True}
        self.add("galaxy_user", {"id": user_id, "email": f"{name}@example.org", **made})

    def group(self, group_id, name, *user_ids):
        self.add("galaxy_group", {"id": group_id, "name": name})
        self.add("user_group_association", *({"user_id": each, "group_id": group_id} for each in user_ids))

    def job(self, seconds=3600, user_id=1, day=0, params=SPEC, states=None, metrics=None, **values):
        """`states` pairs each with its seconds after the job's creation. By default it has `core` metrics."""
        job_id, made = values.pop("id", None) or next(self._job_ids), FIRST_DAY + timedelta(day)
        states = states or [("queued", 1), ("running", 10), ("ok", 20 + seconds)]
        row = {
            "id": job_id,
            "user_id": user_id,
            "create_time": made,
            "update_time": made + timedelta(seconds=states[-1][1]),
            "state": states[-1][0],
            "tool_id": "bwa",
            "job_runner_name": "slurm",
            "destination_id": "cluster",
            "destination_params": {"nativeSpecification": params} if isinstance(params, str) else params,
        }
        self.add("job", row | values)
        self.enter(job_id, states, day)
        self.measure(job_id, {"runtime_seconds": seconds} if metrics is None else metrics)
        return job_id

    def enter(self, job_id, states, day=0):
        entries = [
            {"job_id": job_id, "state": state, "create_time": FIRST_DAY + timedelta(day, seconds)}
            for state, seconds in states
        ]
        self.add("job_state_history", *entries)

    def measure(self, job_id, metrics):
        rows = [
            {"job_id": job_id, "plugin": "cgroup" if "." in name else "core"}
            | {"metric_name": name, "metric_value": value}
            for name, value in metrics.items()
        ]
        self.add("job_metric_numeric", *rows)

    def read_by(self, job_id, size):
        self.add("dataset", {"id": job_id, "state": "ok", "file_size": size})
        self.add("history_dataset_association", {"id": job_id, "dataset_id": job_id})
        self.add("job_to_input_dataset", {"job_id": job_id, "dataset_id": job_id})
