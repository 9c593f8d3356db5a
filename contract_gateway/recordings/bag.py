"""Reading any ROS 2 bag with no ROS installed."""

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

import yaml
import zstandard

from contract_gateway.recordings import bag_mcap, bag_sqlite
from contract_gateway.recordings.bag_index import Block, Index, Message, in_time_order
from contract_gateway.recordings.files import absence, reading
from safety_gate.errors import Refusal

METADATA = "metadata.yaml"
SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
ZSTD = b"\x28\xb5\x2f\xfd"  # no CDR message starts like this


class Bag:
    """A bag's folder or one of its files. What is in the files counts; metadata.yaml is often absent or wrong.

    `notes` tells of cuts, damage and missing files. Damage inside a chunk can be added while `messages` runs.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = _place(path)
        self.notes: list[str] = []
        self._blocks: list[Block] = []
        self._topics: dict[str, tuple[str, int]] = {}
        with reading(self.path, "Pass a bag's folder, or an .mcap or .db3 file."):
            self.files = self._list_files() if self.path.is_dir() else [self.path]
        if not self.files or not self.path.exists():
            raise Refusal(_not_a_bag(self.path))
        indexes = [index for file in self.files if (index := self._index(file))]
        if not indexes:
            raise Refusal(f"Nothing in {self.path} can be read. {' '.join(self.notes)} Pass a whole ROS 2 bag.")
        for index in indexes:
            self._blocks += index.blocks
            for (name, kind), count in index.counts.items():
                first, before = self._topics.get(name, (kind, 0))
                self._topics[name] = (first, before + count)
                if kind != first:
                    self.note(f"{name} carries both {first} and {kind}.")

    def topics(self) -> dict[str, tuple[str, int]]:
        """Each topic's type and number of messages."""
        return dict(self._topics)

    def messages(self, topics: Iterable[str] | None = None, as_recorded: bool = False) -> Iterator[Message]:
        """(topic, type, log time in ns, CDR bytes) by log time, or `as_recorded`, in the order of writing."""
        wanted = None if topics is None else frozenset(topics)
        recorded = (message for block in self._blocks for message in block.read(wanted))
        with reading(self.path, "It changed while it was read. Read a copy."):
            for message in recorded if as_recorded else in_time_order(self._blocks, wanted):
                if not message[3].startswith(ZSTD):
                    yield message
                elif (raw := _unpack(message[3])) is not None:
                    yield *message[:3], raw
                else:
                    self.note(f"{message[0]} has damaged compressed messages, which are left out.")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _list_files(self) -> list[Path]:
        # A file beside its own .zstd is the original, or what `ros2 bag play` unpacked.
        found = {file.name.removesuffix(".zstd"): file for file in sorted(_bag_files(self.path), reverse=True)}
        listed = self._listed()
        for name in listed:
            if name not in found:
                self.note(f"{name} is listed in {METADATA} but missing.")
        if any(name in found for name in listed):
            series = {_series(name) for name in listed}
            for name in [name for name in found if _series(name) not in series]:
                self.note(f"{found.pop(name).name} is not part of the bag in {METADATA}, and is not read.")
        return [found[name] for name in sorted(found, key=natural)]

    def _listed(self) -> list[str]:
        with suppress(OSError, ValueError, TypeError, KeyError, yaml.YAMLError):
            paths = yaml.safe_load((self.path / METADATA).read_bytes())["rosbag2_bagfile_information"]
            return [Path(path).name.removesuffix(".zstd") for path in paths["relative_file_paths"]]
        return []

    def _index(self, file: Path) -> Index | None:
        notes = self.notes  # not `self`: a cycle would keep the scratch folder until the next garbage collection

        def note(text: str) -> None:
            if (line := f"{file.name} {text}.") not in notes:
                notes.append(line)

        if reason := absence(file):
            note(f"is {reason}")
            return None
        try:
            source = file
            if _start(file).startswith(ZSTD):
                source = Path(self._scratch.name, file.name)
                if not _unpack_file(file, source):
                    note("is cut off or damaged in its compression")
            start = _start(source)
            if start.startswith(bag_mcap.MAGIC):
                return bag_mcap.McapFile(source, note).index()
            if start == bag_sqlite.MAGIC:
                if journals := [path for end in ("-wal", "-journal") if not absence(path := Path(f"{file}{end}"))]:
                    note("was not closed; its journal is read with it")
                    source = Path(self._scratch.name, file.name)
                    for path in (file, *journals):
                        shutil.copyfile(path, source.with_name(path.name))
                return bag_sqlite.SqliteFile(source, note, private=bool(journals)).index()
            ros1 = start.startswith(b"#ROSBAG")
            note("is a ROS 1 bag; convert it with `rosbags-convert`" if ros1 else "is neither MCAP nor SQLite")
        except sqlite3.DatabaseError as error:
            note(f"has no readable table of topics ({error})")
        except OSError as error:
            raise Refusal(f"Cannot read {file}: {error}. If it needs room to unpack, set TMPDIR.") from error
        return None

    @cached_property
    def _scratch(self) -> "tempfile.TemporaryDirectory[str]":
        """For unpacked files. It goes when the bag does."""
        return tempfile.TemporaryDirectory(prefix="contract_gateway-")


def is_bag(path: str | Path) -> bool:
    """Whether the path is meant as a bag, so that `Bag` either reads it or says what is wrong with it."""
    place = _place(path)
    with suppress(OSError):
        if place.is_dir():
            return any(_bag_files(place)) or (place / METADATA).is_file()
        named = place.name.endswith((*SUFFIXES, ".bag"))
        return place.is_file() and (named or _start(place).startswith((bag_mcap.MAGIC, bag_sqlite.MAGIC)))
    return False


def natural(name: str) -> list[str | int]:
    """A sort key that puts `_10` after `_9`."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", name))]


def _place(path: str | Path) -> Path:
    place = Path(path).expanduser().absolute()
    return place.parent if place.name == METADATA else place


def _bag_files(folder: Path) -> Iterator[Path]:
    return (
        file for file in folder.iterdir() if file.name.endswith(SUFFIXES) and file.name[0] != "." and not file.is_dir()
    )


def _series(name: str) -> str:
    return re.sub(r"\d+(?=\.\w+$)", "", name)


def _start(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(len(bag_sqlite.MAGIC))


def _not_a_bag(path: Path) -> str:
    if not path.exists():
        return f"{path} does not exist. Pass a bag's folder, or an .mcap or .db3 file."
    inside = [str(folder) for folder in islice(filter(is_bag, sorted(path.iterdir(), reverse=True)), 5)]
    return f"{path} has no .mcap or .db3 file. Pass {' or '.join(inside) or 'the folder that holds them'}."


def _unpack(packed: bytes) -> bytes | None:
    unpacker = zstandard.ZstdDecompressor().decompressobj()
    with suppress(zstandard.ZstdError):
        raw = unpacker.decompress(packed)
        return raw if unpacker.eof else None
    return None


def _unpack_file(packed: Path, target: Path) -> bool:
    """False on damage. A cut shows in the file that comes out."""
    with packed.open("rb") as source, target.open("wb") as sink, suppress(zstandard.ZstdError):
        zstandard.ZstdDecompressor().copy_stream(source, sink)
        return True
    return False
