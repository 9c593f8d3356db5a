import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader

from contract_gateway.recordings import cdr
from contract_gateway.recordings.bag import Bag
from contract_gateway.recordings.bag_writer import BagWriter
from safety_gate.errors import Refusal

BUDGET = 1 << 16


def message(number, size=1000):
    return "/data", cdr.BYTES, 10**18 + number, cdr.encode_bytes(bytes([1 + number % 255]) * size)


def record(folder, count, **options):
    with BagWriter(folder, **options) as writer:
        for number in range(count):
            assert writer.write(*message(number))
    return folder


def with_config(folder, **options):
    def introduce(time):
        writer.write("/config", "std_msgs/msg/String", time, cdr.encode("std_msgs/msg/String", {"data": "arm"}))

    writer = BagWriter(folder, on_new_file=introduce, **options)
    return writer


def read_with_rosbags(folder):
    with AnyReader([folder]) as reader:  # given no types, it has to use the bag's own definitions
        found = [(link.topic, time, reader.deserialize(raw, link.msgtype)) for link, time, raw in reader.messages()]
        assert reader.message_count == len(found)
    return found


@contextmanager
def disk_with_room_for(size):
    """The kernel writes what fits and then fails, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_other_readers_take_a_rolled_bag_and_each_file_has_the_config(tmp_path):
    with with_config(tmp_path / "run", file_bytes=4000) as writer:
        for number in range(40):
            writer.write(*message(number))
    found = read_with_rosbags(tmp_path / "run")
    assert [bytes(body.data) for topic, _, body in found if topic == "/data"] == [
        cdr.decode_bytes(message(number)[3]) for number in range(40)
    ]
    bag = Bag(tmp_path / "run")
    assert len(bag.files) > 10 and not bag.notes
    assert list(bag.messages(["/data"])) == [message(number) for number in range(40)]
    for path in bag.files:
        with path.open("rb") as file:
            reader = make_reader(file, validate_crcs=True)
            assert reader.get_header().profile == "ros2"
            rows = list(reader.iter_messages())
            assert reader.get_summary().statistics.message_count == len(rows)
        assert (rows[0][0].encoding, rows[0][1].topic) == ("ros2msg", "/config")


def test_a_kill_loses_nothing_that_was_written(tmp_path):
    script = f"""
import itertools, time
from contract_gateway.recordings import cdr
from contract_gateway.recordings.bag_writer import BagWriter
writer = BagWriter({str(tmp_path)!r}, file_bytes=20_000)
for number in itertools.count():
    writer.write("/data", cdr.BYTES, number, cdr.encode_bytes(b"x" * 100))
    print(number, flush=True)
    time.sleep(0.0002)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
        written = [child.stdout.readline() for _ in range(500)]
        child.kill()
        written += child.stdout.readlines()
    assert child.returncode == -signal.SIGKILL
    times = [time for _, _, time, _ in Bag(tmp_path).messages()]
    assert times == list(range(len(times))) and len(times) >= len(written)


def test_a_cut_at_any_byte_leaves_every_complete_message(tmp_path):
    messages = [message(number, 9) for number in range(6)]
    with BagWriter(tmp_path / "run") as writer:
        for entry in messages:
            writer.write(*entry)
    whole = (tmp_path / "run/run_0.mcap").read_bytes()
    for cut in range(8, len(whole)):
        (tmp_path / "cut.mcap").write_bytes(whole[:cut])
        bag = Bag(tmp_path / "cut.mcap")
        assert list(bag.messages()) == [entry for entry in messages if entry[3] in whole[:cut]]
        assert "cut off" in bag.notes[0]


def test_the_last_message_is_synced_unasked_and_a_slow_disk_does_not_block(tmp_path, monkeypatch):
    syncing, release = threading.Event(), threading.Event()

    def slow_fsync(file):
        if not isinstance(file, int):  # the bag's file, not a folder
            syncing.set()
            assert release.wait(20)

    monkeypatch.setattr(os, "fsync", slow_fsync)
    with BagWriter(tmp_path) as writer:
        writer.write(*message(0))
        assert syncing.wait(20)
        assert writer.write(*message(1))
        assert len(list(Bag(tmp_path).messages())) == 2
        release.set()


@pytest.mark.parametrize("room", [0, 30, 100, 5000])
def test_a_full_disk_is_counted_and_recording_goes_on(tmp_path, room):
    with with_config(tmp_path / "run") as writer:
        with disk_with_room_for(room):
            kept = [number for number in range(20) if writer.write(*message(number))]
        assert writer.lost == 20 - len(kept) > 10 and "run" in writer.error
        assert writer.write(*message(20))
    found = read_with_rosbags(tmp_path / "run")
    assert found[0][0] == "/config"
    assert [time - 10**18 for topic, time, _ in found if topic == "/data"] == [*kept, 20]


def test_closing_on_a_full_disk_keeps_the_messages(tmp_path):
    writer = BagWriter(tmp_path)
    writer.write(*message(0))
    with disk_with_room_for(10):
        writer.close()
    assert writer.error and len(list(tmp_path.iterdir())) == 1
    assert list(Bag(tmp_path).messages()) == [message(0)]


def test_the_budget_removes_the_oldest_files_and_leaves_whole_bags(tmp_path):
    for run in ("a", "b", "c"):
        with BagWriter(tmp_path / run, BUDGET) as writer:
            for number in range(40):
                writer.write(*message(number))
                assert sum(path.stat().st_size for path in tmp_path.rglob("*.mcap")) <= BUDGET
    assert not (tmp_path / "a").exists()
    assert len(read_with_rosbags(tmp_path / "c")) == 40
    left = [time - 10**18 for _, time, _ in read_with_rosbags(tmp_path / "b")]
    assert left[0] > 0 and left == list(range(left[0], 40))


def test_the_budget_touches_nothing_but_its_own_closed_files(tmp_path):
    root = tmp_path / "runs"
    elsewhere = record(tmp_path / "linked", 5, budget=BUDGET)
    record(root / "export", 5)
    old = record(root / "old", 5, budget=BUDGET)
    shutil.copytree(old, root / "kept")
    (root / "linked").symlink_to(elsewhere)
    (old / "old_7.mcap").symlink_to(elsewhere / "linked_0.mcap")
    (old / "old_8.mcap").write_bytes((root / "export/export_0.mcap").read_bytes())
    (old / "notes.txt").write_text("the cube slipped")
    with BagWriter(root / "live", BUDGET) as live:
        live.write(*message(0))
        before = set(tmp_path.rglob("*"))
        record(root / "new", 200, budget=BUDGET)
        assert before - set(tmp_path.rglob("*")) == {old / "old_0.mcap"}


def test_an_existing_recording_is_never_overwritten(tmp_path):
    with pytest.raises(Refusal, match="not empty"):
        BagWriter(record(tmp_path, 1))
    with pytest.raises(Refusal, match="Cannot record"):
        BagWriter(tmp_path / "metadata.yaml")
    assert list(Bag(tmp_path).messages()) == [message(0)]
