import shutil
import sqlite3
import tracemalloc
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import zstandard
from mcap.reader import NonSeekingReader
from mcap.writer import CompressionType, Writer

from contract_gateway.recordings import cdr
from contract_gateway.recordings.bag import Bag, is_bag
from safety_gate.errors import Refusal

EPOCH = 1_800_000_000 * 10**9
STORAGES = ["plain", "none", "zstd", "lz4", "db3"]


def stream(count, size=40, start=0):
    rng = np.random.default_rng(start)
    return [
        (f"/t{n % 2}", "vendor_msgs/msg/Unknown", EPOCH + n * 10**7, b"\0\1\0\0" + rng.bytes(size) + b"!")
        for n in range(start, start + count)
    ]


def open_db3(path):
    database = sqlite3.connect(path)
    database.executescript(
        "CREATE TABLE topics(id INTEGER PRIMARY KEY, name TEXT, type TEXT, serialization_format TEXT);"
        "CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id INTEGER, timestamp INTEGER, data BLOB);"
        "CREATE INDEX timestamp_idx ON messages (timestamp);"
        "INSERT INTO topics VALUES (1, '/t0', 'vendor_msgs/msg/Unknown', 'cdr'),"
        " (2, '/t1', 'vendor_msgs/msg/Unknown', 'cdr');"
    )
    return database


def insert(database, messages):
    with database:
        rows = [(int(topic[-1]) + 1, time, raw) for topic, _, time, raw in messages]
        database.executemany("INSERT INTO messages VALUES (NULL, ?, ?, ?)", rows)


def store(stem, storage, messages, chunk=1 << 14):
    """Write with the mcap library or sqlite3, which share no code with the reader."""
    path = stem.with_name(stem.name + (".db3" if storage == "db3" else ".mcap"))
    path.parent.mkdir(exist_ok=True)
    if storage == "db3":
        with closing(open_db3(path)) as database:
            insert(database, messages)
        return path
    compression = CompressionType.__members__.get(storage.upper(), CompressionType.NONE)
    writer = Writer(str(path), chunk, compression, use_chunking=storage != "plain")
    writer.start("ros2")
    schema = writer.register_schema("vendor_msgs/msg/Unknown", "ros2idl", b"not parsed")
    channels = {topic: writer.register_channel(topic, "cdr", schema) for topic in ("/t0", "/t1")}
    for topic, _, time, raw in messages:
        writer.add_message(channels[topic], time, raw, time)
    writer.finish()
    return path


def read_with_libraries(folder, scratch):
    for path in folder.iterdir():
        if path.suffix == ".mcap":
            with path.open("rb") as file:
                for schema, channel, message in NonSeekingReader(file).iter_messages():
                    yield channel.topic, schema.name, message.log_time, message.data
        elif ".db3" in path.suffixes:
            copy = scratch / f"{folder.parent.name}-{folder.name}-{path.name}"
            with (zstandard.open if path.suffix == ".zstd" else open)(path, "rb") as file:
                copy.write_bytes(file.read())
            with closing(sqlite3.connect(copy)) as database:
                query = "SELECT name, type, timestamp, data FROM messages JOIN topics ON topics.id = topic_id"
                for *head, raw in database.execute(query):
                    yield *head, zstandard.decompress(raw) if folder.name == "message_compression" else raw


def test_every_public_bag_gives_every_message(data, tmp_path):
    folders = {path.parent for pattern in ("*.mcap", "*.db3*") for path in data.rglob(pattern)}
    assert len(folders) >= 17
    before = set(data.glob("bags*/**/*"))
    for folder in folders:
        truth, bag = list(read_with_libraries(folder, tmp_path)), Bag(folder)
        found = list(bag.messages())
        assert is_bag(folder) and not bag.notes, folder
        assert sorted(found) == sorted(truth), folder
        assert [time for _, _, time, _ in found] == sorted(time for _, _, time, _ in truth)
        counts = Counter({(name, kind): count for name, (kind, count) in bag.topics().items()})
        assert counts == Counter(message[:2] for message in truth)
    assert set(data.glob("bags*/**/*")) == before


def test_public_joint_states_and_images_decode(data):
    for folder, kind in [("bags-abitobot/rosbag", "JointState"), ("bags-image-tiny/images.bag", "Image")]:
        _, name, _, raw = next(message for message in Bag(data / folder).messages() if message[1].endswith(kind))
        message = cdr.decode(name, raw)
        if kind == "Image":
            assert len(message.data) == message.step * message.height > 0
        else:
            assert len(message.position) == len(message.name) > 0


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("metadata", [None, "", "{[", "rosbag2_bagfile_information: 3"])
def test_a_split_bag_is_read_in_order_whatever_its_metadata(tmp_path, storage, metadata):
    folder, messages = tmp_path / "x.bag", stream(36)
    for part in range(12):
        store(folder / f"x.bag_{part}", storage, messages[3 * part : 3 * part + 3])
    if metadata is not None:
        (folder / "metadata.yaml").write_text(metadata)
    bag = Bag(folder)
    assert list(bag.messages()) == list(bag.messages(as_recorded=True)) == messages
    assert list(bag.messages(["/t1"])) == messages[1::2]
    assert bag.topics() == dict.fromkeys(["/t0", "/t1"], ("vendor_msgs/msg/Unknown", 18))
    assert list(Bag(bag.files[11]).messages()) == messages[33:]


@pytest.mark.parametrize("storage", ["none", "db3"])
def test_zstd_by_file_or_by_message_needs_no_metadata(tmp_path, storage):
    messages = stream(20)
    path = store(tmp_path / "file" / "a", storage, messages)
    path.with_name(path.name + ".zstd").write_bytes(zstandard.compress(path.read_bytes()))
    assert list(Bag(path.parent).messages()) == messages  # not twice
    path.unlink()
    assert list(Bag(path.parent).messages()) == messages
    packed = [(*head, zstandard.compress(raw)) for *head, raw in messages]
    assert list(Bag(store(tmp_path / "b", storage, packed)).messages()) == messages


@pytest.mark.parametrize("storage", STORAGES)
def test_shuffled_messages_come_in_time_order(tmp_path, storage):
    messages = stream(900, 4000)
    shuffled = [messages[n] for n in np.random.default_rng(0).permutation(900)]
    bag = Bag(store(tmp_path / "a", storage, shuffled))
    assert list(bag.messages()) == messages
    assert list(bag.messages(as_recorded=True)) == shuffled


@pytest.mark.parametrize("storage", STORAGES)
def test_zero_stamps_and_a_cut_leave_memory_flat(tmp_path, storage):
    messages = stream(3000, 10_000)
    messages[50::100] = [(topic, kind, 0, raw) for topic, kind, _, raw in messages[50::100]]
    path = store(tmp_path / "a", storage, messages, 1 << 20)
    path.write_bytes(path.read_bytes()[:-100_000])
    tracemalloc.start()
    times = [time for _, _, time, _ in Bag(path).messages()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert times == sorted(times) and times.count(0) >= 29 and len(times) > 2950
    assert peak < path.stat().st_size / 3


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("size", [40, 9000])
def test_a_power_cut_leaves_the_complete_messages_and_a_note(tmp_path, storage, size):
    messages = stream(1500 if size < 100 else 60, size)
    path = store(tmp_path / "a", storage, messages)
    whole = path.read_bytes()
    for cut in np.random.default_rng(1).integers(20_000, len(whole), 8):
        sector = cut // 4096 * 4096
        for left in (whole[:cut], whole[:sector], whole[:sector] + bytes(len(whole) + 4096 - sector)):
            path.write_bytes(left)
            bag = Bag(path)
            found = list(bag.messages())
            assert set(found) <= set(messages) and len(set(found)) == len(found)
            assert sum(count for _, count in bag.topics().values()) == len(found)
            assert "cut off" in bag.notes[0]
            if storage in ("plain", "none") or (storage == "db3" and size < 100):
                assert found == [message for message in messages if message[3] in left]
            else:  # a compressed block or a chain of pages is whole or lost
                assert len(found) >= len(messages) * (sector - 40_000) / len(whole)


def test_rows_still_in_the_write_ahead_log_are_read(tmp_path):
    (tmp_path / "live").mkdir()
    with closing(open_db3(tmp_path / "live/a.db3")) as database:
        database.execute("PRAGMA journal_mode = WAL")
        insert(database, stream(30))
        killed = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    before = {path: path.read_bytes() for path in killed.iterdir()}
    assert list(Bag(killed).messages()) == stream(30)
    assert {path: path.read_bytes() for path in killed.iterdir()} == before


def test_a_damaged_chunk_costs_only_itself(tmp_path):
    messages = stream(1000)
    path = store(tmp_path / "a", "none", messages)
    path.write_bytes(path.read_bytes().replace(messages[500][3], bytes(45)))
    bag = Bag(path)
    found = list(bag.messages())
    assert found[-1] == messages[-1] and 700 < len(found) < 1000 and set(found) < set(messages)
    assert "damaged chunk" in bag.notes[0]


def test_missing_empty_and_foreign_files_are_named(tmp_path):
    store(tmp_path / "a_0", "zstd", stream(4))
    store(tmp_path / "converted", "db3", stream(4))
    (tmp_path / "a_2.mcap").touch()
    (tmp_path / "metadata.yaml").write_text("rosbag2_bagfile_information: {relative_file_paths: [a_0.mcap, a_1.mcap]}")
    bag = Bag(tmp_path / "metadata.yaml")
    assert list(bag.messages()) == stream(4)
    assert sorted(note.split()[0] for note in bag.notes) == ["a_1.mcap", "a_2.mcap", "converted.db3"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"#ROSBAG V2.0\n", "rosbags-convert"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"hello", "neither"),
        (b"SQLite format 3\0" + bytes(99), "table of topics"),
    ],
)
def test_what_is_no_bag_is_refused_not_read_as_empty(tmp_path, content, cause):
    (tmp_path / "a.db3").write_bytes(content)
    with pytest.raises(Refusal, match=cause):
        Bag(tmp_path)


def test_a_folder_of_runs_is_refused_with_a_run_to_pass(tmp_path):
    store(tmp_path / "monday" / "a", "plain", [])
    assert not is_bag(tmp_path) and not is_bag(tmp_path / "absent")
    with pytest.raises(Refusal, match=r"Pass .*monday"):
        Bag(tmp_path)
    with pytest.raises(Refusal, match="does not exist"):
        Bag(tmp_path / "absent")


HEADER = {"stamp": {"sec": 3, "nanosec": 4}, "frame_id": "é"}
MESSAGES = {
    "sensor_msgs/msg/JointState": {"header": HEADER, "name": ["a", "bc"], "position": [1.5, -2.0]},
    "sensor_msgs/msg/Image": {"height": 1, "width": 1, "encoding": "rgb8", "step": 3, "data": b"abc"},
    "sensor_msgs/msg/CompressedImage": {"header": HEADER, "format": "jpeg", "data": b"abcde"},
    "std_msgs/msg/Float64MultiArray": {"data": [0.25, 7.0]},
    "std_msgs/msg/UInt8MultiArray": {"layout": {"dim": [{"label": "x", "size": 2}]}, "data": b"ab"},
    "std_msgs/msg/String": {"data": "grüß"},
    "trajectory_msgs/msg/JointTrajectory": {"joint_names": ["a"], "points": [{"positions": [2.0]}]},
}


def holds(message, fields):
    if isinstance(fields, dict):
        return all(holds(getattr(message, name), value) for name, value in fields.items())
    if isinstance(fields, list | bytes):
        return len(message) == len(fields) and all(map(holds, message, fields))
    return message == fields


@pytest.mark.parametrize("kind", MESSAGES)
def test_messages_agree_with_rclpy(kind):
    serialization = pytest.importorskip("rclpy.serialization")
    package, _, name = kind.split("/")
    theirs = serialization.deserialize_message(
        cdr.encode(kind, MESSAGES[kind]), getattr(pytest.importorskip(f"{package}.msg"), name)
    )
    assert holds(theirs, MESSAGES[kind])
    raw = serialization.serialize_message(theirs)
    assert holds(cdr.decode(kind, cdr.encode(kind, cdr.decode(kind, raw))), MESSAGES[kind])
    for cut in range(len(cdr.encode(kind, MESSAGES[kind]))):
        with pytest.raises(Refusal):
            cdr.decode(kind, raw[:cut])


def test_byte_arrays_take_a_short_cut_to_the_same_bytes():
    for payload in (b"", b"a", b"abcde"):
        raw = cdr.encode_bytes(payload)
        assert raw == cdr.encode(cdr.BYTES, {"data": payload})
        assert cdr.decode_bytes(raw) == cdr.decode_bytes(raw + b"\0\0") == payload
        with pytest.raises(Refusal):
            cdr.decode_bytes(raw[:-1])
    assert cdr.decode_bytes(cdr.encode(cdr.BYTES, MESSAGES[cdr.BYTES])) == b"ab"
    with pytest.raises(Refusal, match="not a standard"):
        cdr.decode("vendor_msgs/msg/Unknown", raw)
