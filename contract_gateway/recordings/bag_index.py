"""A bag file as blocks of messages that are read when their time comes, so that memory stays flat."""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter

Message = tuple[str, str, int, bytes]  # topic, type, log time in ns, serialized message
Topic = tuple[str, str]  # name, type
Wanted = Collection[str] | None

BLOCK_BYTES = 1 << 20
DAY = 86_400 * 10**9
_time = itemgetter(2)


@dataclass(frozen=True)
class Block:
    start: int  # no message in it is earlier
    read: Callable[[Wanted], list[Message]]  # those on the wanted topics, as recorded


@dataclass
class Index:
    blocks: list[Block] = field(default_factory=list)
    counts: Counter[Topic] = field(default_factory=Counter)


def gather(entries: Iterable[tuple[int, int, int]]) -> Iterator[tuple[int, int, int]]:
    """Group consecutive (place, log time, bytes) into (earliest time, first place, last place) of a block's size."""
    start = first = last = size = 0
    for last, time, length in entries:
        if not size:
            start, first = time, last
        elif time < start:
            start = time
        size += length + 200  # with what Python needs to hold a message
        if size >= BLOCK_BYTES:
            yield start, first, last
            size = 0
    if size:
        yield start, first, last


def in_time_order(blocks: list[Block], wanted: Wanted) -> Iterator[Message]:
    """Only blocks that overlap in time are in memory together."""
    queue = [(block.start, number, False) for number, block in enumerate(blocks)]
    heapq.heapify(queue)
    pending: list[Message] = []
    while queue:
        start, number, again = heapq.heappop(queue)
        messages = sorted(blocks[number].read(wanted), key=_time)
        if again:
            del messages[: bisect_left(messages, start, key=_time)]
        elif messages and _time(messages[-1]) > start + DAY:
            # A zero among epoch stamps brings a block forward. The rest of it is read again in its turn.
            rest = bisect_left(messages, start + DAY, key=_time)
            heapq.heappush(queue, (_time(messages[rest]), number, True))
            del messages[rest:]
        pending += messages
        pending.sort(key=_time)
        due = bisect_left(pending, queue[0][0] + 1, key=_time) if queue else len(pending)
        yield from pending[:due]
        del pending[:due]
