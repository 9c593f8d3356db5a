"""Writing a standard rosbag2 MCAP bag that survives a kill, a power cut and a full disk."""

import errno
import fcntl
import io
import os
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mcap.data_stream import RecordBuilder
from mcap.records import Channel, DataEnd, Footer, Header, McapRecord, Schema, Statistics

from contract_gateway.recordings import bag_folder, cdr
from contract_gateway.recordings.bag_index import Topic
from contract_gateway.recordings.bag_mcap import MAGIC, MESSAGE, MESSAGE_HEAD, RECORD
from safety_gate.errors import Refusal

SYNC_PERIOD = 0.5  # s; leaves the disk as long again before a power cut costs a second
FILE_BYTES = 64 << 20
MIN_BUDGET = 1 << 16


class BagWriter:
    """A context manager for one thread. `lost` counts the messages that the disk refused, and `error` says why.

    `on_new_file(time_ns)` is called before the first message of each file, to `write` what every file must hold.

    With a `budget` in bytes, the folder's parent is a root of runs: before each file is begun, the oldest files that
    writers with a budget left there are removed until the new one will fit. Renaming a run's folder keeps it.
    """

    def __init__(
        self,
        folder: str | Path,
        budget: int | None = None,
        file_bytes: int = FILE_BYTES,
        on_new_file: Callable[[int], object] = lambda time_ns: None,
    ) -> None:
        self.folder = Path(os.path.abspath(Path(folder).expanduser()))  # noqa: PTH100 (resolve would follow links)
        if budget is not None and budget < MIN_BUDGET:
            raise Refusal(f"A disk budget of {budget} bytes holds no recording. Give at least {MIN_BUDGET}.")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if any(self.folder.iterdir()):
                raise Refusal(f"{self.folder} is not empty, and nothing is overwritten. Name a new folder.")
            if not os.access(self.folder, os.W_OK):
                raise Refusal(f"{self.folder} is not writable. Name another folder.")
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise Refusal(f"Cannot record to {self.folder}: {error.strerror}. Name another folder.") from error
        self.lost = 0
        self.error = ""
        self._budget, self._on_new_file = budget, on_new_file
        self._file_bytes = file_bytes if budget is None else min(file_bytes, budget // 4)
        self._file: _File | None = None
        self._number = 0
        self._has_room = self._introduced = self._introducing = self._closed = False

    def __enter__(self) -> "BagWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, topic: str, kind: str, time_ns: int, raw: bytes) -> bool:
        """Append a CDR message of a standard type. False if the disk refused it."""
        if self._closed:
            raise ValueError("the bag is closed")
        if not 0 <= time_ns < 1 << 63:
            raise Refusal(f"{time_ns} is not a time in nanoseconds that a bag can hold.")
        if self._introducing and self._file:
            self._file.append((topic, kind), time_ns, raw)  # an OSError ends the callback, which is tried again
            return True
        try:
            if self._file and self._introduced and self._file.size + len(raw) > self._file_bytes:
                self._finish_file()
            file = self._file = self._file or self._begin_file()
            if not self._introduced:
                self._introduce(time_ns)
            file.append((topic, kind), time_ns, raw)
        except OSError as error:
            self.lost += 1
            self._report(error)
            return False
        return True

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._finish_file()
            try:
                bag_folder.write_metadata(self.folder)
            except OSError as error:
                self._report(error)

    def _report(self, error: OSError) -> None:
        self.error = f"{self.folder}: {error.strerror}"

    def _introduce(self, time_ns: int) -> None:
        self._introducing = True
        try:
            self._on_new_file(time_ns)
        finally:
            self._introducing = False
        self._introduced = True

    def _begin_file(self) -> "_File":
        if self._budget is not None and not self._has_room:
            bag_folder.prune(self.folder.parent, self._budget - self._file_bytes)
            self._has_room = True
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{self.folder.name}_{self._number}.mcap"
        library = bag_folder.LIBRARY if self._budget is None else bag_folder.expendable_mark(path)
        file = _File(path, library, self._report)
        self._number += 1
        self._has_room = self._introduced = False
        return file

    def _finish_file(self) -> None:
        if self._file:
            file, self._file = self._file, None
            file.close()


class _File:
    """One MCAP file. It has no chunks, so each message is with the kernel, whole, when `append` returns."""

    def __init__(self, path: Path, library: str, report: Callable[[OSError], None]) -> None:
        self.size = 0
        self._report = report
        self._stream = io.FileIO(path, "x")
        try:
            fcntl.flock(self._stream, fcntl.LOCK_EX)  # tells another recorder's budget that this file is live
            self._put(MAGIC + _serialize(Header("ros2", library)))
        except OSError:
            self._stream.close()
            path.unlink()
            raise
        self._schemas: dict[str, Schema] = {}
        self._channels: dict[Topic, Channel] = {}
        self._counts: Counter[int] = Counter()
        self._first, self._last = 1 << 63, 0
        self._done = threading.Event()
        self._syncer = threading.Thread(target=self._sync, args=(path.parent,), daemon=True)
        self._syncer.start()

    def append(self, topic: Topic, time_ns: int, raw: bytes) -> None:
        key = (self._channels.get(topic) or self._declare(topic)).id
        length = MESSAGE_HEAD.size - RECORD.size + len(raw)
        self._put(MESSAGE_HEAD.pack(MESSAGE, length, key, 0, time_ns, time_ns) + raw)
        self._counts[key] += 1
        self._first, self._last = min(self._first, time_ns), max(self._last, time_ns)

    def close(self) -> None:
        statistics = Statistics(
            attachment_count=0,
            channel_count=len(self._channels),
            channel_message_counts=self._counts,
            chunk_count=0,
            message_count=self._counts.total(),
            message_end_time=self._last,
            message_start_time=min(self._first, self._last),
            metadata_count=0,
            schema_count=len(self._schemas),
        )
        end = _serialize(DataEnd(0))
        footer = Footer(summary_start=self.size + len(end), summary_offset_start=0, summary_crc=0)
        try:
            with self._stream:
                try:
                    self._put(
                        end + _serialize(*self._schemas.values(), *self._channels.values(), statistics, footer) + MAGIC
                    )
                finally:
                    self._done.set()
                    self._syncer.join()
                    os.fsync(self._stream)
        except OSError as error:
            self._report(error)

    def _declare(self, topic: Topic) -> Channel:
        name, kind = topic
        if kind not in self._schemas:
            text = cdr.definition(kind).encode()
            schema = Schema(id=len(self._schemas) + 1, data=text, encoding="ros2msg", name=kind)
            self._put(_serialize(schema))
            self._schemas[kind] = schema
        channel = Channel(
            id=len(self._channels) + 1,
            topic=name,
            message_encoding="cdr",
            metadata={"offered_qos_profiles": ""},
            schema_id=self._schemas[kind].id,
        )
        self._put(_serialize(channel))
        self._channels[topic] = channel
        return channel

    def _put(self, data: bytes) -> None:
        """All or nothing: half a record would hide every one after it."""
        done = 0
        try:
            while done < len(data):
                done += os.pwrite(self._stream.fileno(), data[done:], self.size + done)
        except OSError:
            self._stream.truncate(self.size)
            raise
        self.size += done

    def _sync(self, folder: Path) -> None:
        """In a thread, so that a slow disk does not hold up `append`, and the last message needs none after it."""
        for parent in (folder, folder.parent):  # without its name, a synced file is lost all the same
            with suppress(OSError):  # not every file system can sync a folder
                descriptor = os.open(parent, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
        while not self._done.wait(SYNC_PERIOD):
            try:
                os.fsync(self._stream)
            except OSError as error:
                self._report(error)


def _serialize(*records: McapRecord) -> bytes:
    builder = RecordBuilder()
    for record in records:
        record.write(builder)
    return bytes(builder.end())
