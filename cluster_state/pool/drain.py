"""How soon a node would have room for a job, if it took no other."""

import math
from typing import NamedTuple

from cluster_state.model import Needs, Node, Power, Shape
from cluster_state.snapshot import Snapshot

# A node is about to fit a job if time limits promise it within this time, or if one slot is missing.
SOON_SECONDS = 900
_UNLIMITED_SECONDS = 86_400
_SHORTEST_SECONDS = 60
_WAKING_SECONDS = 300


class Shares(NamedTuple):
    """A job as equal shares on separate nodes. One that may spread is given as few as will do."""

    needs: Needs
    width: int
    nodes: int
    asks_only_slots: bool

    @classmethod
    def of(cls, needs: Needs, snapshot: Snapshot) -> "Shares":
        nodes = needs.nodes
        if needs.spreads:
            largest = max(needs.slots_within(node.sizes()[0]) for node in snapshot.nodes)
            nodes = max(nodes, -(-needs.slots // max(largest, 1)))
        memory_mb = needs.memory_mb_per_node or needs.memory_mb_per_slot
        asks_more = memory_mb or needs.gpus_per_node or needs.whole_nodes or needs.is_choosy
        return cls(needs, max(needs.min_slots_per_node, -(-needs.slots // nodes)), nodes, not asks_more)

    def fit(self, node: Node) -> bool:
        """Whether the node, once empty, could hold one share."""
        if self.asks_only_slots:
            return node.slots >= self.width
        size = Shape(node.slots, node.memory_mb, node.gpus)
        return self.needs.slots_within(size) >= self.width and node.is_wanted_by(self.needs)

    def missing_slots(self, node: Node, copies: int = 1) -> int:
        """How many must still come free there. Memory and GPUs are taken to come free in step with them."""
        missing = self.width * copies - node.slots + node.used_slots
        if self.asks_only_slots:
            return missing if missing > 0 else 0
        needs = self.needs
        if needs.whole_nodes:
            return node.used_slots + node.slots * (copies - 1)
        memory_mb = max(needs.memory_mb_per_node, needs.memory_mb_per_slot * self.width) * copies
        for wanted, total, used in (
            (memory_mb, node.memory_mb, node.used_memory_mb),
            (needs.gpus_per_node * copies, node.gpus, node.used_gpus),
        ):
            if wanted and total is not None and wanted > total - used:
                missing = max(missing, 1, math.ceil(node.used_slots * (wanted - total + used) / max(used, 1)))
        return max(0, missing)


class Drain:
    """Most jobs end well before their limits, so each is taken to end at any moment up to its own."""

    def __init__(self, node: Node, snapshot: Snapshot) -> None:
        self._is_on = node.power is Power.ON
        name, now = node.name, snapshot.taken_at
        endings: list[tuple[float, int]] = []
        unseen, rate = node.used_slots, 0.0
        for job in snapshot.jobs_on(name):
            limit, started_at, placement = job.needs.seconds, job.started_at, job.placement
            slots = placement[0][1] if len(placement) == 1 else dict(placement)[name]
            left = _UNLIMITED_SECONDS if limit is None or started_at is None else started_at + limit - now
            if left < _SHORTEST_SECONDS:
                # One that has long overrun its limit is evidently not held to it.
                left = max(_SHORTEST_SECONDS, -left)
            endings.append((left, slots))
            unseen -= slots
            rate += slots / left
        if unseen > 0:
            endings.append((_UNLIMITED_SECONDS, unseen))
            rate += unseen / _UNLIMITED_SECONDS
        endings.sort()
        self._endings, self._slots_per_second = endings, rate

    def expected_seconds(self, missing_slots: int) -> float:
        if not missing_slots:
            return 0 if self._is_on else _WAKING_SECONDS
        rate, seconds = self._slots_per_second, 0.0
        for seconds, slots in self._endings:
            if rate * seconds >= missing_slots:
                return missing_slots / rate
            missing_slots -= slots
            rate -= slots / seconds
        return seconds

    def slots_free_soon(self) -> int:
        """Those that come free even if every job runs to its limit."""
        return sum([slots for seconds, slots in self._endings if seconds <= SOON_SECONDS])
