"""The migration of spool entries, each of which is an attempt as the release that wrote it had them."""

from typing import Any


def upgrade_spool_entry(entry: Any) -> Any:
    """Does for an entry of release 0.1.0 what migration 0002 does for a row."""
    if not isinstance(entry, dict) or "slurm_job_id" not in entry:
        return entry
    measuring = {"state": "measuring", "usage_source": None} if entry.get("usage_source") == "pending" else {}
    return entry | measuring | {"external_id": entry["slurm_job_id"]}
