"""Prints a pool's ads as JSON. A program of its own, because a call into the bindings cannot be timed out."""

import contextlib
import importlib
import itertools
import json
import sys
import time
from collections import defaultdict
from typing import Any

_SLOT_ATTRIBUTES = (
    *("Name", "Machine", "MyType", "SlotType", "BackfillSlot", "State", "Activity", "EnteredCurrentActivity"),
    *("Cpus", "Memory", "GPUs", "TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs", "Arch", "OpSysAndVer"),
    *("Draining", "DrainReason", "Offline", "Absent", "CondorVersion", "JobId", "RemoteOwner"),
)
_JOB_ATTRIBUTES = (
    *("ClusterId", "ProcId", "GlobalJobId", "JobStatus", "JobUniverse", "JobPrio", "Owner", "AcctGroup"),
    *("x509UserProxyVOName", "x509UserProxyFirstFQAN", "QDate", "JobCurrentStartDate", "HoldReason"),
    *("RequestCpus", "RequestMemory", "RequestGPUs", "CpusProvisioned", "MemoryProvisioned", "MinHosts"),
    *("RemoteHost", "RemoteHosts", "AllowedExecuteDuration", "AllowedJobDuration", "MaxRuntime"),
    *("TotalSubmitProcs", "JobMaterializeNextProcId", "JobMaterializePaused"),
    *("DeferralTime", "DeferralPrepTime"),
    # The usual RequestMemory is an expression of these.
    *("MemoryUsage", "ResidentSetSize", "ImageSize"),
)
_SCHEDD_ATTRIBUTES = ("Name", "Machine", "MyType", "MyAddress", "CondorVersion", "MaxJobsRunning")
_IDLE = 1
# After this the rest get the benefit of the doubt, since an answer in time matters more.
_MOST_MATCHING_SECONDS = 10


def main(address: str) -> None:
    try:
        htcondor = importlib.import_module("htcondor2")
    except ImportError:
        sys.exit("HTCondor's Python bindings are missing: pip install 'galaxy-bursar[htcondor]'")
    try:
        collector = htcondor.Collector()
        known = collector.query(htcondor.AdType.Schedd, projection=list(_SCHEDD_ATTRIBUTES))
        schedds = [ad for ad in known if not address or _is_at(ad, address)]
        if not schedds:
            names = ", ".join(sorted(ad["Name"] for ad in known)) or "none"
            sys.exit(f"the collector knows no schedd {address}".rstrip() + f"; it knows {names}")
        # Cluster ads show the jobs that a factory has yet to make.
        jobs = [
            (schedd["Name"], ad)
            for schedd in schedds
            for ad in htcondor.Schedd(schedd).query(
                projection=[*_JOB_ATTRIBUTES, "Requirements"], opts=htcondor.QueryOpt.IncludeClusterAd
            )
        ]
        matching = _Matching([ad for _, ad in jobs])
        slots = collector.query(htcondor.AdType.Startd, projection=[*_SLOT_ATTRIBUTES, *matching.attributes])
    except (htcondor.HTCondorException, OSError) as error:
        sys.exit(str(error))
    print(json.dumps([_plain(ad, _SLOT_ATTRIBUTES) for ad in slots]))
    unmatched = matching.unmatched(slots)
    more = ({"ScheddName": name, "MatchesNoSlot": id(ad) in unmatched} for name, ad in jobs)
    print(json.dumps([_plain(ad, _JOB_ATTRIBUTES) | own for (_, ad), own in zip(jobs, more, strict=True)]))
    print(json.dumps([_plain(ad, _SCHEDD_ATTRIBUTES) for ad in schedds]))


class _Matching:
    """Finds the jobs whose Requirements no slot would meet, even if it were empty."""

    def __init__(self, jobs: list[Any]) -> None:
        # With a job's own values filled in, most Requirements are the same as many others.
        self._alike: dict[str, list[Any]] = defaultdict(list)
        for job in jobs:
            if job.get("JobStatus", _IDLE) == _IDLE and "Requirements" in job:
                with contextlib.suppress(UnicodeDecodeError):
                    self._alike[str(job.flatten(job.lookup("Requirements")))].append(job)
        self._referenced = {
            name.rpartition(".")[2]
            for job, *_ in self._alike.values()
            for name in job.externalRefs(job.lookup("Requirements"))
            if name
        }
        self.attributes = [*self._referenced, *(f"TotalSlot{name}" for name in self._referenced)]

    def unmatched(self, slots: list[Any]) -> set[int]:
        """By each ad's `id`. It empties the slots."""
        wholes = [slot for slot in slots if slot.get("SlotType") != "Dynamic"]
        for slot, name in itertools.product(wholes, self._referenced):
            # A partitionable slot shows only what is left of it.
            if f"TotalSlot{name}" in slot:
                slot[name] = slot.eval(f"TotalSlot{name}")
        deadline = time.monotonic() + _MOST_MATCHING_SECONDS
        return {
            id(job)
            for jobs in self._alike.values()
            if time.monotonic() < deadline and not any(slot.matches(jobs[0]) for slot in wholes)
            for job in jobs
        }


def _is_at(ad: Any, address: str) -> bool:
    def endpoint(text: str) -> str:
        return text.strip("<>").partition("?")[0].lower()

    return endpoint(address) in {endpoint(ad.get(name, "")) for name in ("Name", "Machine", "MyAddress")}


def _plain(ad: Any, attributes: tuple[str, ...]) -> dict[str, object]:
    values = ((name, _value(ad, name)) for name in attributes)
    # Not isinstance: the bindings' Undefined and Error are integers too.
    return {name: value for name, value in values if type(value) in (bool, int, float, str)}


def _value(ad: Any, name: str) -> object:
    try:
        return ad.eval(name) if name in ad else None
    except UnicodeDecodeError as error:
        # A hold reason quotes the user's file names, in whatever encoding they have.
        return error.object.decode(errors="replace")


if __name__ == "__main__":
    main(sys.argv[1])
