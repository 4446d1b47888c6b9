"""Asks a schedd through HTCondor's bindings. A program of its own, since such a call cannot be timed out."""

import importlib
import sys
from typing import Any


def main(
    collector: str, name: str, attributes: str, action: str, constraint: str, most: str = "", since: str = ""
) -> None:
    htcondor = importlib.import_module("htcondor2")
    schedd = _located(htcondor, collector, name)
    if action == "remove":
        schedd.act(htcondor.JobAction.Remove, constraint)
        return
    if action == "queue":
        ads = schedd.query(constraint, attributes.split(","))
    else:
        ads = schedd.history(constraint, attributes.split(","), match=int(most), since=since)
    print(f"[{','.join(ad.printJson() for ad in ads)}]")


def _located(htcondor: Any, collector: str, name: str) -> Any:
    """The one that Galaxy's runner submits to."""
    if not (collector or name):
        return htcondor.Schedd()
    pool, kind = htcondor.Collector(collector or None), htcondor.DaemonType.Schedd
    found = pool.locate(kind, name) if name else next(iter(pool.locateAll(kind)), None)
    if not found:
        raise LookupError(f"the collector knows no schedd {name}")
    return htcondor.Schedd(found)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        sys.exit(str(error))
