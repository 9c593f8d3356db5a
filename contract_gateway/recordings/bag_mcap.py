"""Indexing an MCAP file, whole or cut off.

The mcap library needs the footer to read in time order without holding the whole file, and gives up on a chunk that
is cut, so the records are walked here. The layout is that of https://mcap.dev/spec.
"""

import io
import struct
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import lz4.frame
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.reader import SeekingReader
from mcap.records import Channel, Schema

from contract_gateway.recordings.bag_index import Block, Index, Message, Topic, Wanted, gather
from contract_gateway.recordings.files import data_end

MAGIC = b"\x89MCAP0\r\n"
FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK, DATA_END = 2, 3, 4, 5, 6, 15
RECORD = struct.Struct("<BQ")  # opcode, length of the rest
MESSAGE_HEAD = struct.Struct("<BQHIQQ")  # as RECORD, then channel, sequence, log time, publish time
CHUNK_HEAD = struct.Struct("<QQQII")  # start time, end time, unpacked size, CRC, length of the compression's name
DAMAGE = (McapError, struct.error, ValueError, OverflowError, RuntimeError, zstandard.ZstdError)


class McapFile:
    """`note` is told of any damage, which inside a chunk of a closed file shows only when it is read."""

    def __init__(self, path: Path, note: Callable[[str], None]) -> None:
        self._path, self._note = path, note
        self._types: dict[int, str] = {}
        self._topics: dict[int, Topic] = {}
        self._counts: Counter[int] = Counter()
        self._blocks: list[tuple[int, Block]] = []

    def index(self) -> Index:
        with self._path.open("rb") as file:
            stated = self._read_summary(file)
            for start, first, last in gather(self._walk(file, count_chunks=stated is None)):
                self._blocks.append((first, Block(start, partial(self._read_run, first, last))))
        index = Index([block for _, block in sorted(self._blocks, key=lambda pair: pair[0])])
        counts = self._counts if stated is None else stated
        for channel, topic in self._topics.items():
            index.counts[topic] += counts.get(channel, 0)
        if orphans := sum(count for channel, count in counts.items() if channel not in self._topics):
            self._note(f"has {orphans} messages whose topic was lost")
        return index

    def _read_summary(self, file: BinaryIO) -> dict[int, int] | None:
        """Learn the topics from a closed file's summary. Returns its counts by channel, if it has them all."""
        file.seek(-len(MAGIC), io.SEEK_END)
        if file.read() != MAGIC:
            return None
        file.seek(0)
        with suppress(OSError, *DAMAGE):
            if summary := SeekingReader(file).get_summary():
                self._types = {key: schema.name for key, schema in summary.schemas.items()}
                for channel in summary.channels.values():
                    self._learn(channel)
                if (figures := summary.statistics) and self._topics and self._types:
                    counts = figures.channel_message_counts
                    known = sum(counts.get(channel, 0) for channel in self._topics)
                    return counts if known == figures.message_count > 0 else None
        return None

    def _walk(self, file: BinaryIO, count_chunks: bool) -> Iterator[tuple[int, int, int]]:
        """Note the chunks, and yield the (offset, log time, length) of each message outside one."""
        size = file.seek(0, io.SEEK_END)
        written = data_end(file)
        offset = len(MAGIC)
        with suppress(*DAMAGE):
            while True:
                file.seek(offset)
                head = file.read(MESSAGE_HEAD.size)
                opcode, length = RECORD.unpack_from(head)
                body = offset + RECORD.size
                if opcode in (DATA_END, FOOTER):
                    file.seek(size - len(MAGIC))
                    if file.read() != MAGIC:
                        self._note("is cut off after its last message")
                    return
                if opcode == CHUNK:
                    file.seek(body)
                    start = CHUNK_HEAD.unpack(file.read(CHUNK_HEAD.size))[0]
                    end = min(body + length, written)
                    self._blocks.append((offset, Block(start, partial(self._read_chunk, body, end, length))))
                    if count_chunks:
                        self._counts.update(key for key, _, _ in self._parse(self._unpack(body, end, length)))
                if not opcode or body + length > written:
                    break
                if opcode == MESSAGE:
                    _, _, channel, _, time, _ = MESSAGE_HEAD.unpack(head)
                    self._counts[channel] += 1
                    yield offset, time, length
                elif opcode in (SCHEMA, CHANNEL):
                    file.seek(body)
                    self._define(opcode, file.read(length))
                offset = body + length
        self._note(
            f"is cut off in the record at byte {offset} of {size}; the complete messages before the cut are read"
        )

    def _read_run(self, first: int, last: int, wanted: Wanted) -> list[Message]:
        with self._path.open("rb") as file:
            file.seek(last)
            end = last + RECORD.size + RECORD.unpack(file.read(RECORD.size))[1]
            file.seek(first)
            return self._select(file.read(end - first), wanted)

    def _read_chunk(self, body: int, end: int, length: int, wanted: Wanted) -> list[Message]:
        return self._select(self._unpack(body, end, length), wanted)

    def _select(self, records: bytes, wanted: Wanted) -> list[Message]:
        found = list(self._parse(records))  # first, since the records may define a topic
        topics = {key: topic for key, topic in self._topics.items() if wanted is None or topic[0] in wanted}
        return [(*topics[channel], time, records[span]) for channel, time, span in found if channel in topics]

    def _unpack(self, body: int, end: int, length: int) -> bytes:
        """A chunk's records, or as much of them as lies before a cut."""
        with self._path.open("rb") as file:
            file.seek(body)
            chunk = file.read(max(end - body, 0))
        whole = len(chunk) == length
        with suppress(*DAMAGE):
            _, _, size, crc, name_length = CHUNK_HEAD.unpack_from(chunk)
            after_name = CHUNK_HEAD.size + name_length
            compression = chunk[CHUNK_HEAD.size : after_name]
            (packed,) = struct.unpack_from("<Q", chunk, after_name)
            records = chunk[after_name + 8 : after_name + 8 + packed]
            if compression == b"zstd":
                records = zstandard.ZstdDecompressor().decompressobj().decompress(records)
            elif compression == b"lz4":
                records = lz4.frame.LZ4FrameDecompressor().decompress(records)
            elif compression:
                raise ValueError(compression)
            if not whole or (len(records) == size and (not crc or crc == zlib.crc32(records))):
                return records
        if whole:
            self._note(f"has a damaged chunk at byte {body - RECORD.size}, whose messages are left out")
        return b""

    def _parse(self, records: bytes) -> Iterator[tuple[int, int, slice]]:
        """The channel, log time and payload of each complete message."""
        offset, size = 0, len(records)
        try:
            while offset + RECORD.size <= size:
                opcode, length = RECORD.unpack_from(records, offset)
                end = offset + RECORD.size + length
                if end > size or not opcode:
                    return
                if opcode == MESSAGE:
                    _, _, channel, _, time, _ = MESSAGE_HEAD.unpack_from(records, offset)
                    yield channel, time, slice(offset + MESSAGE_HEAD.size, end)
                elif opcode in (SCHEMA, CHANNEL):
                    self._define(opcode, records[offset + RECORD.size : end])
                offset = end
        except DAMAGE:
            self._note("has a damaged record, and the messages after it in its chunk are left out")

    def _define(self, opcode: int, body: bytes) -> None:
        stream = ReadDataStream(io.BytesIO(body))
        if opcode == SCHEMA:
            schema = Schema.read(stream)
            self._types[schema.id] = schema.name
        else:
            self._learn(Channel.read(stream))

    def _learn(self, channel: Channel) -> None:
        self._topics[channel.id] = (channel.topic, self._types.get(channel.schema_id, "unknown"))
