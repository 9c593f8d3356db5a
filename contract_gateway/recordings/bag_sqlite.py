"""Indexing a rosbag2 SQLite file, whole or cut off. The file itself is never written to."""

import sqlite3
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO

from contract_gateway.recordings.bag_index import Block, Index, Message, Wanted, gather
from contract_gateway.recordings.files import data_end

MAGIC = b"SQLite format 3\0"
TABLE_LEAF = 13


class SqliteFile:
    """`private` says that the file is our own copy, into which SQLite may replay a journal that lies beside it."""

    def __init__(self, path: Path, note: Callable[[str], None], private: bool) -> None:
        self._path, self._note = path, note
        self._address = path.as_uri() + ("" if private else "?immutable=1")
        with closing(self._connect()) as database:
            database.execute("PRAGMA writable_schema = ON")  # lets SQLite read a file shorter than its header says
            self._page: int = database.execute("PRAGMA page_size").fetchone()[0]
            rows = database.execute("SELECT id, name, type FROM topics")
            self._topics = {key: (str(name), str(kind)) for key, name, kind in rows}
        self._counts: Counter[int] = Counter()
        with path.open("rb") as file:
            self._end = data_end(file)

    def index(self) -> Index:
        try:
            with closing(self._connect()) as database:
                if self._path.stat().st_size % self._page:
                    raise sqlite3.DatabaseError("part of a page is missing")
                rows = database.execute("SELECT id, topic_id, timestamp, length(data) FROM messages ORDER BY id")
                runs, read = list(gather(self._count(rows))), self._read_rows
        except sqlite3.DatabaseError:
            self._note("is cut off or damaged; the complete messages that are left in it are read")
            self._counts.clear()
            runs, read = list(gather(self._by_page())), self._read_pages
        index = Index([Block(start, partial(read, first, last)) for start, first, last in runs])
        for key, topic in self._topics.items():
            index.counts[topic] += self._counts.pop(key, 0)
        if self._counts:
            self._note(f"has {self._counts.total()} messages whose topic was lost")
        return index

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._address, uri=True)

    def _count(self, rows: Iterator[tuple[int, int, int, int]]) -> Iterator[tuple[int, int, int]]:
        for place, key, time, length in rows:
            if not isinstance(time, int) or length is None:
                raise sqlite3.DatabaseError("a row is not a message")
            self._counts[key] += 1
            yield place, time, length

    def _select(self, rows: Iterator[tuple[int, int, int, bytes]], wanted: Wanted) -> list[Message]:
        topics = {key: topic for key, topic in self._topics.items() if wanted is None or topic[0] in wanted}
        return [(*topics[key], time, data) for _, key, time, data in rows if key in topics]

    def _read_rows(self, first: int, last: int, wanted: Wanted) -> list[Message]:
        keys = ",".join(str(int(key)) for key, (name, _) in self._topics.items() if wanted is None or name in wanted)
        query = f"SELECT id, topic_id, timestamp, data FROM messages WHERE id BETWEEN ? AND ? AND topic_id IN ({keys})"
        try:
            with closing(self._connect()) as database:
                return self._select(database.execute(query + " ORDER BY id", (first, last)), wanted)
        except sqlite3.DatabaseError:
            self._note(f"is damaged in rows {first} to {last}, which are left out")
            return []

    def _read_pages(self, first: int, last: int, wanted: Wanted) -> list[Message]:
        return self._select(self._salvage(first, last), wanted)

    def _by_page(self) -> Iterator[tuple[int, int, int]]:
        """The (number, earliest time, bytes) of each page that holds messages."""
        found = self._salvage(1, self._end // self._page + 1)
        rows = self._count((page, key, time, len(data)) for page, key, time, data in found)
        for page, group in groupby(rows, itemgetter(0)):
            _, times, lengths = zip(*group, strict=True)
            yield page, min(times), sum(lengths)

    def _salvage(self, first: int, last: int) -> Iterator[tuple[int, int, int, bytes]]:
        """(page, topic, time, data) straight from the leaf pages: SQLite finds none whose parent page was lost.

        The layout is that of https://sqlite.org/fileformat2.html.
        """
        with self._path.open("rb") as file:
            for number in range(first, last + 1):
                page = self._read_page(file, number)
                if len(page) < 8 or page[0] != TABLE_LEAF:
                    continue
                for cell in range(min(int.from_bytes(page[3:5], "big"), self._page // 4)):
                    with suppress(IndexError, struct.error):  # the cell, or the rest of its data, is past the cut
                        (offset,) = struct.unpack_from(">H", page, 8 + 2 * cell)
                        if row := _message(self._payload(file, page, offset)):
                            yield number, *row

    def _read_page(self, file: BinaryIO, number: int) -> bytes:
        start = file.seek(min((number - 1) * self._page, self._end))
        return file.read(min(self._page, self._end - start))

    def _payload(self, file: BinaryIO, page: bytes, offset: int) -> bytes:
        size, offset = _varint(page, offset)
        _, offset = _varint(page, offset)
        if size <= self._page - 35:
            return page[offset : offset + size]
        least = (self._page - 12) * 32 // 255 - 23
        local = least + (size - least) % (self._page - 4)
        local = local if local <= self._page - 35 else least
        payload = bytearray(page[offset : offset + local])
        (following,) = struct.unpack_from(">I", page, offset + local)
        seen = {0}
        while following not in seen and len(payload) < size:
            seen.add(following)
            overflow = self._read_page(file, following)
            (following,) = struct.unpack_from(">I", overflow)
            payload += overflow[4:]
        return bytes(payload[:size])


def _message(record: bytes) -> tuple[int, int, bytes] | None:
    """(topic, time, data), if this is a complete row of the messages table: a null, two integers and a blob."""
    header, null, *integers = record[0], record[1], record[2], record[3]
    blob, offset = _varint(record, 4)
    if null or offset != header or blob < 12 or blob % 2:
        return None
    values = []
    for serial in integers:
        if serial not in (1, 2, 3, 4, 5, 6, 8, 9):
            return None
        width = {5: 6, 6: 8, 8: 0, 9: 0}.get(serial, serial)
        values.append(int.from_bytes(record[offset : offset + width], "big", signed=True) if width else serial - 8)
        offset += width
    return (values[0], values[1], record[offset:]) if len(record) - offset == (blob - 12) // 2 else None


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    value = 0
    for at in range(offset, offset + 8):
        value = value << 7 | data[at] & 127
        if data[at] < 128:
            return value, at + 1
    return value << 8 | data[offset + 8], offset + 9
