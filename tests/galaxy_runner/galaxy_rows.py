"""Jobs written into Galaxy's own tables, with no Galaxy running."""

from datetime import datetime, timezone

from galaxy import model
from sqlalchemy import MetaData, create_engine, insert

MB = 2**20
_NAMES = (
    *("job", "job_state_history", "job_metric_numeric", "job_metric_text", "dataset", "job_to_input_dataset"),
    *("history_dataset_association", "job_to_input_library_dataset", "library_dataset_dataset_association"),
)


class GalaxyRows:
    def __init__(self, url="sqlite://"):
        self.engine = create_engine(url)
        tables = MetaData()
        for name in _NAMES:
            table = model.Base.metadata.tables[name].to_metadata(tables)
            table.constraints -= table.foreign_key_constraints
            table.foreign_keys.clear()
        tables.create_all(self.engine)

    def add(self, table, **values):
        with self.engine.begin() as connection:
            added = connection.execute(insert(model.Base.metadata.tables[table]).values(values))
            return added.inserted_primary_key[0]

    def add_job(self, job_id, created_at, states=("ok",), **values):
        made = datetime.fromtimestamp(created_at, timezone.utc).replace(tzinfo=None)
        self.add("job", id=job_id, state=states[-1], create_time=made, **values)
        for state in states:
            self.add("job_state_history", job_id=job_id, state=state)

    def add_input(self, job_id, times=1, state="ok", **sizes):
        file = self.add("dataset", state=state, **sizes)
        for _ in range(times):
            copy = self.add("history_dataset_association", dataset_id=file)
            self.add("job_to_input_dataset", job_id=job_id, dataset_id=copy)

    def add_metrics(self, job_id, cgroup=None, **core):
        for plugin, values in [("core", core), ("cgroup", cgroup or {})]:
            for name, value in values.items():
                table = "job_metric_text" if isinstance(value, str) else "job_metric_numeric"
                self.add(table, job_id=job_id, plugin=plugin, metric_name=name, metric_value=value)
