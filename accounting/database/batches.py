"""Long lists of values for `IN`, of which SQLite before 3.32 takes only 999 in a statement."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

BATCH_SIZE = 500

T = TypeVar("T")


def in_batches(values: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(values)
    while batch := list(islice(remaining, BATCH_SIZE)):
        yield batch
