"""Lays waiting jobs out on the nodes, to find the fewest that must be awake."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from cluster_state.model import Needs, Node, Shape


@dataclass(slots=True)
class Room:
    """What is left of a node in service, once it is awake."""

    node: Node
    slots: int
    memory_mb: int | None
    gpus: int
    is_empty: bool
    # Grid Engine's caps, by queue.
    queue_slots: dict[str, int]

    @classmethod
    def of(cls, node: Node, is_on: bool) -> "Room":
        blocked = node.blocked_slots if is_on else 0
        caps = {cap.queue: (cap.free if is_on else cap.total) * cap.is_open for cap in node.queue_slots}
        slots = node.slots - node.used_slots - blocked
        return cls(node, slots, node.free_memory_mb, node.gpus - node.used_gpus, node.is_empty, caps)

    def slots_for(self, needs: Needs, queue: str) -> int:
        node = self.node
        if queue not in node.queues or (needs.whole_nodes and not self.is_empty):
            return 0
        if needs.is_choosy and not node.is_wanted_by(needs):
            return 0
        slots = min(self.slots, self.queue_slots.get(queue, self.slots))
        return needs.slots_within(Shape(slots, self.memory_mb, self.gpus))

    def take(self, needs: Needs, queue: str, slots: int) -> None:
        self.slots -= self.slots if needs.whole_nodes else slots
        self.gpus -= needs.gpus_per_node
        self.is_empty = False
        if self.memory_mb is not None:
            self.memory_mb -= max(needs.memory_mb_per_node, needs.memory_mb_per_slot * slots)
        if queue in self.queue_slots:
            self.queue_slots[queue] -= slots


def lay_out(needs: Needs, queues: Collection[str], rooms: Iterable[Room]) -> Sequence[Room]:
    """Takes room for one job, from the earliest rooms that will do in any one queue. Empty if it cannot."""
    least = needs.slots_per_node
    chosen: dict[str, list[tuple[Room, int]]] = {queue: [] for queue in queues}
    missing = dict.fromkeys(queues, needs.slots)
    for room in rooms:
        if room.slots < least:
            continue
        for queue, shares in chosen.items():
            slots = room.slots_for(needs, queue)
            if slots < least:
                continue
            if needs.spreads:
                # One share is left for each node that is still to come, and shares are whole.
                later = max(0, needs.nodes - len(shares) - 1) * least
                slots = max(least, min(slots, missing[queue] - later) // least * least)
            else:
                slots = least
            shares.append((room, slots))
            missing[queue] -= slots
            if missing[queue] <= 0 and len(shares) >= needs.nodes:
                for taken, share in shares:
                    taken.take(needs, queue, share)
                return [taken for taken, _ in shares]
    return ()
