"""Runs as Gold's job properties, on which its charge rates work."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from accounting.bank import Payer, Resources, Run
from accounting.gold.client import GoldClient
from accounting.gold.wire import Request, made_safe
from accounting.ledger.bookings import checked_price
from accounting.settings import Rates

Properties = dict[str, str | int]


def check_runs(runs: Sequence[Run]) -> None:
    checked_price(Rates(), runs)


def identity(payer: Payer, gold_user: str) -> Properties:
    return {"UserId": gold_user, "ProjectId": payer.project, "MachineName": payer.machine}


class GoldPricing:
    """Gold's quotes for one payer: a rate can depend on the user, the project or the machine in `who`."""

    def __init__(self, client: GoldClient, who: Properties) -> None:
        self._client = client
        self._who = who

    def price(self, runs: Sequence[Run]) -> int:
        return sum(map(self._price, _merged(runs)))

    def quote(self, job: Properties) -> int:
        return self._client.call(Request("Job", "Quote", options={"CostOnly": "True"}, job=job)).count or 0

    def job(self, runs: Sequence[Run]) -> Properties:
        """One job for Gold to price. That of runs on different resources, or part of a GPU, is given."""
        merged = _merged(runs)
        job = self._properties(merged[-1])
        if len(merged) > 1 or merged[0].resources.gpus % 1:
            job |= {"WallDuration": sum(run.seconds for run in runs), "Charge": self.price(runs)}
        return job

    def _price(self, run: Run) -> int:
        """Gold counts whole GPUs, so a share's price lies between two of its quotes."""
        rounded_up = self.quote(self._properties(run))
        whole, share = divmod(run.resources.gpus, 1)
        if not share:
            return rounded_up
        rounded_down = self.quote(self._properties(Run(replace(run.resources, gpus=whole), run.seconds)))
        return round(rounded_down + share * (rounded_up - rounded_down))

    def _properties(self, run: Run) -> Properties:
        used = run.resources
        if used.partition and "," in used.partition:
            choices = (Run(replace(used, partition=name), run.seconds) for name in used.partition.split(","))
            return max(map(self._properties, choices), key=self.quote)
        optional: dict[str, str | int | None] = {
            "Nodes": used.nodes,
            "Memory": used.memory_mb,
            "GPUs": math.ceil(used.gpus),
            "Queue": used.partition,
            "QualityOfService": used.qos,
            "Type": used.destination and made_safe(used.destination),
        }
        given = {name: value for name, value in optional.items() if value}
        return self._who | {"Processors": used.cpus, "WallDuration": run.seconds} | given


def _merged(runs: Sequence[Run]) -> list[Run]:
    """So that a requeued job pays a fee once, and is rounded once."""
    seconds: Counter[Resources] = Counter()
    for run in runs:
        seconds[run.resources] += run.seconds
    return [Run(resources, total) for resources, total in seconds.items()]
