"""What a set of nodes can hold, indexed so that asking costs the same for three nodes as for ten thousand."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple

from cluster_state.model import Needs, Node, Shape


class ShapeCount(NamedTuple):
    """How many nodes have one size."""

    shape: Shape
    nodes: int
    # Sleeping nodes are among these.
    in_service: int
    idle: int
    free_slots: int


class Capacity:
    """The nodes as one queue sees them. Features and host names are the caller's to filter by."""

    def __init__(self, nodes: Sequence[Node], queue: str | None = None) -> None:
        self._nodes = nodes
        self._queue = queue
        tallies: defaultdict[Shape, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        for node in nodes:
            in_service = node.is_in_service(queue)
            free_slots = sum(vacancy.slots for vacancy in node.vacancies(queue))
            for index, size in enumerate(node.sizes(queue)):
                free = node.parts[index].vacancy.slots if node.parts and free_slots else free_slots
                tally = tallies[size]
                tally[0] += 1
                tally[1] += in_service
                tally[2] += bool(free) and node.is_empty
                tally[3] += free
        largest_first = sorted(tallies, key=lambda shape: (_memory(shape), shape.slots, shape.gpus))[::-1]
        self.shapes = tuple(ShapeCount(shape, *tallies[shape]) for shape in largest_first)

    def as_if(self, resize: Callable[[Shape], Shape]) -> "Capacity":
        """With each node at another size. Only what goes by the shapes may be asked of it."""
        other = copy(self)
        other.shapes = tuple(count._replace(shape=resize(count.shape)) for count in self.shapes)
        return other

    @cached_property
    def kinds(self) -> tuple[tuple[Node, int], ...]:
        """One node of each size and each set of devices, and how many are like it."""
        alike = defaultdict(list)
        for node in self._nodes:
            alike[node.slots, node.memory_mb, node.gpus, node.gres].append(node)
        return tuple((nodes[0], len(nodes)) for nodes in alike.values())

    def could_ever_hold(self, needs: Needs) -> bool:
        """Counting nodes that are down or closed, since those come back."""
        return _can_lay_out(needs, ((count.shape, count.nodes) for count in self.shapes))

    def can_hold(self, needs: Needs) -> bool:
        """On the nodes in service, once they are awake and their jobs have ended."""
        return _can_lay_out(needs, ((count.shape, count.in_service) for count in self.shapes))

    def fewest_nodes(self, needs: Needs) -> int:
        """That could ever hold the job's slots between them; 0 if all of them could not."""
        nodes, left = 0, needs.slots
        widths = ((needs.slots_within(count.shape), count.nodes) for count in self.shapes)
        for width, count in sorted(widths, reverse=True):
            if width and left <= width * count:
                return nodes + -(-left // width)
            nodes, left = nodes + count, left - width * count
        return 0

    def room_for(self, needs: Needs, at_most: int | None = None) -> int:
        """How many such jobs would fit now. Exact for jobs of one node; wider ones are laid out evenly."""
        slots = needs.slots_per_node
        shares = max(needs.nodes, -(-needs.slots // slots)) if needs.spreads else needs.nodes
        limit = math.inf if at_most is None else at_most
        if needs.whole_nodes:
            return int(min(limit, self._idle_room(needs)))
        memory_mb = max(needs.memory_mb_per_node, needs.memory_mb_per_slot * slots)
        found = more = self.vacancies.count(slots, memory_mb, needs.gpus_per_node)
        if found < needs.nodes:
            return 0
        # A node that holds the share twice is counted again, and so on.
        times = 1
        while more and found < limit * shares:
            times += 1
            more = self.vacancies.count(slots * times, memory_mb * times, needs.gpus_per_node * times)
            found += more
        return int(min(limit, found // shares))

    @cached_property
    def vacancies(self) -> "Vacancies":
        return Vacancies([vacancy for node in self._nodes for vacancy in node.vacancies(self._queue)])

    def _idle_room(self, needs: Needs) -> int:
        widths = [(needs.slots_within(count.shape), count.idle) for count in self.shapes]
        usable = [(width, idle) for width, idle in widths if width >= needs.slots_per_node]
        by_nodes = sum(idle for _, idle in usable) // needs.nodes
        return min(by_nodes, sum(width * idle for width, idle in usable) // needs.slots)


class Vacancies:
    """An index of gaps, which counts those of at least a given size with three binary searches."""

    def __init__(self, gaps: Sequence[Shape]) -> None:
        self._gpu_levels = sorted({gap.gpus for gap in gaps})
        self._tables = [
            _memory_by_slots(gap for gap in gaps if gap.gpus >= gpus) for gpus in self._gpu_levels
        ]

    def count(self, slots: int, memory_mb: int, gpus: int) -> int:
        table = bisect_left(self._gpu_levels, gpus)
        if table == len(self._tables):
            return 0
        slot_levels, rows = self._tables[table]
        row = bisect_left(slot_levels, slots)
        return len(rows[row]) - bisect_left(rows[row], memory_mb) if row < len(rows) else 0


def _memory_by_slots(gaps: Iterable[Shape]) -> tuple[list[int], list[list[float]]]:
    """For each number of slots, the sorted memory of every gap with at least that many."""
    exactly: defaultdict[int, list[float]] = defaultdict(list)
    for gap in gaps:
        exactly[gap.slots].append(_memory(gap))
    levels = sorted(exactly)
    rows: list[list[float]] = []
    for slots in reversed(levels):
        rows.append(sorted((rows[-1] if rows else []) + exactly[slots]))
    return levels, rows[::-1]


def _memory(shape: Shape) -> float:
    return math.inf if shape.memory_mb is None else shape.memory_mb


def _can_lay_out(needs: Needs, stock: Iterable[tuple[Shape, int]]) -> bool:
    if needs.nodes == 1 and not needs.spreads:
        return any(count and needs.slots_within(shape) >= needs.slots for shape, count in stock)
    nodes = slots = 0
    for width, count in sorted(((needs.slots_within(shape), count) for shape, count in stock), reverse=True):
        if width:
            taken = count if needs.spreads else min(count, needs.nodes - nodes)
            nodes += taken
            slots += taken * width
    return nodes >= needs.nodes and slots >= needs.slots
