"""Servers on loopback that speak openpi's and GR00T's protocols, with the msgpack library that those use."""

import io
import json
import shutil
import threading
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest
import zmq
from checkpoints import write_demonstrations
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from contract_gateway.config import PolicySection
from contract_gateway.policies import openpi
from contract_gateway.policies.base import Observation, PolicyUnavailable
from contract_gateway.policies.loading import load_policy
from contract_gateway.recordings.dataset_info import SO_JOINTS
from safety_gate.errors import Refusal

RAMP = np.arange(8, dtype="f")[:, None]
ENCODINGS = ["npy", "msgpack-numpy"]


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    return write_demonstrations(tmp_path_factory.mktemp("data") / "demos", episodes=1)


def seen(level, earlier=()):
    frames = {"top": np.full((48, 64, 3), level, np.uint8), "wrist": np.full((48, 64, 3), level + 100, np.uint8)}
    return Observation(np.arange(6.0) + level, frames, None, earlier)


def load(server, data, **settings):
    return closing(load_policy(PolicySection(source=server.address, data=data, **{"timeout": 20, **settings})))


def openpi_array(array):
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


@contextmanager
def openpi_server():
    """Each step of its chunk adds 1 to the state. `next` replaces one reply; an Event delays it."""
    state = SimpleNamespace(requests=[], next=None, keys=[])

    def decode(item):
        return np.ndarray(item[b"shape"], item[b"dtype"], item[b"data"]) if b"__ndarray__" in item else item

    def talk(connection):
        state.keys.append(connection.request.headers.get("Authorization"))
        with suppress(ConnectionClosed):
            connection.send(msgpack.packb({}))
            for message in connection:
                state.requests.append(request := msgpack.unpackb(message, object_hook=decode))
                reply, state.next = state.next, None
                if isinstance(reply, threading.Event):
                    reply = reply.wait(30) and None
                chunk = request["observation/state"] + RAMP
                connection.send(reply or msgpack.packb({"actions": chunk, "server_timing": {}}, default=openpi_array))

    with serve(talk, "127.0.0.1", 0, compression=None, max_size=None) as server:
        state.address = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        threading.Thread(target=server.serve_forever).start()
        yield state


def test_openpi_gets_padded_pictures_the_state_and_the_task(demonstrations, monkeypatch):
    monkeypatch.setenv("CONTRACT_GATEWAY_SERVER_KEY", "made-up")
    with openpi_server() as server, load(server, demonstrations) as policy:
        assert np.array_equal(policy.act(seen(7)), seen(7).joints + RAMP)
    assert (policy.declaration.schema.joints, policy.declaration.schema.rate) == (SO_JOINTS, 30)
    assert len(policy.declaration.statistics.mean) == 6
    request = server.requests[0]
    assert (request["prompt"], server.keys) == ("pick up the cube", ["Api-Key made-up"])
    assert request["observation/image"][:, 0, 0].tolist() == [0] * 28 + [7] * 168 + [0] * 28
    assert request["observation/wrist_image"][112, :, 0].tolist() == [107] * 224


def test_openpi_keys_follow_the_config(demonstrations):
    with openpi_server() as server:
        with load(server, demonstrations, inputs={"top": "base"}, dropped=("wrist",), task="stack") as policy:
            policy.act(Observation(np.zeros(6), {"top": seen(1).frames["top"]}, None))
        assert set(server.requests[0]) == {"base", "observation/state", "prompt"}
        assert server.requests[0]["prompt"] == "stack"
        for inputs in ({"side": "x"}, {"wrist": "observation/image"}):
            with pytest.raises(Refusal, match="inputs"):
                load(server, demonstrations, inputs=inputs)
        with pytest.raises(Refusal, match="--data"):
            load(server, None)


def test_a_late_openpi_reply_is_never_taken_for_the_next_one(demonstrations):
    with openpi_server() as server, load(server, demonstrations, timeout=1) as policy:
        server.next = late = threading.Event()
        with pytest.raises(PolicyUnavailable, match="Timeout"):
            policy.act(seen(1))
        late.set()
        assert policy.act(seen(50))[0, 0] == 50


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("Traceback:\n  ...\nKeyError: 'observation/image'\n", "KeyError"),
        (b"\xc1", "DecodeError"),
        (msgpack.packb({"state": 1}), "actions"),
        (msgpack.packb({"actions": {b"data": bytes(8), b"dtype": "|O", b"shape": [1]}}), "no number's"),
        (msgpack.packb({"actions": {b"data": bytes(8), b"dtype": "<f4", b"shape": [10**9, 6]}}), "reshape"),
    ],
)
def test_a_bad_openpi_reply_gives_no_chunk_and_the_next_one_does(demonstrations, reply, why):
    with openpi_server() as server, load(server, demonstrations) as policy:
        server.next = reply
        with pytest.raises(PolicyUnavailable, match=why):
            policy.act(seen(1))
        assert policy.act(seen(2)).shape == (8, 6)


def test_arrays_cross_the_codec_of_openpis_own_client():
    codec = pytest.importorskip("openpi_client.msgpack_numpy")
    from msgspec.msgpack import decode, encode

    for array in (seen(3).frames["top"], RAMP, np.arange(12.0).reshape(3, 4).T):
        assert encode(openpi.pack(array)) == codec.packb(array)
        assert np.array_equal(openpi.unpack(decode(codec.packb(array))), array)


@contextmanager
def groot_server(encoding, video=("top", "wrist"), steps=(0,)):
    """Each step of its chunk adds 1 to the state. `next` replaces one `get_action` reply, and b"" drops it."""
    state = SimpleNamespace(requests=[], next=None, encoding=encoding, video=video)
    stop = threading.Event()

    def encode(array):
        if state.encoding == "npy":
            np.save(file := io.BytesIO(), array)
            return {"__ndarray_class__": True, "as_npy": file.getvalue()}
        return {b"nd": True, b"type": array.dtype.str, b"kind": b"", b"shape": array.shape, b"data": array.tobytes()}

    def decode(item):
        if state.encoding == "npy":
            return np.load(io.BytesIO(item["as_npy"])) if "__ndarray_class__" in item else item
        return np.ndarray(item[b"shape"], item[b"type"], item[b"data"]) if b"nd" in item else item

    def modality(keys, deltas):
        marker = "__ModalityConfig_class__" if state.encoding == "npy" else "__ModalityConfig__"
        return {marker: True, "as_json": {"modality_keys": keys, "delta_indices": list(deltas), "action_configs": None}}

    def answer(request):
        if request["endpoint"] == "get_modality_config":
            return {
                "video": modality(state.video, steps),
                "state": modality(["single_arm", "gripper"], [0]),
                "action": modality(["gripper", "single_arm"], range(8)),
                "language": modality(["annotation.human.task_description"], [0]),
            }
        if request["endpoint"] == "reset":
            return {}
        if state.next is not None:
            reply, state.next = state.next, None
            return reply
        return [{key: part + RAMP for key, part in request["data"]["observation"]["state"].items()}, {}]

    def run():
        while not stop.is_set():
            if socket.poll(20):
                *envelope, body = socket.recv_multipart()
                state.requests.append(request := msgpack.unpackb(body, object_hook=decode))
                if (reply := answer(request)) != b"":
                    data = reply if isinstance(reply, bytes) else msgpack.packb(reply, default=encode)
                    socket.send_multipart([*envelope, data])

    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.linger = 0
        state.address = f"groot://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}"
        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield state
        finally:
            stop.set()
            thread.join()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_groot_gets_its_groups_and_history_and_its_chunk_is_in_joint_order(demonstrations, encoding):
    with groot_server(encoding, ["wrist"], steps=(-2, 0)) as server, load(server, demonstrations) as policy:
        policy.reset()
        assert np.array_equal(policy.act(seen(3, (seen(1), seen(2)))), seen(3).joints + RAMP)
    assert (policy.declaration.history, policy.declaration.dropped) == (3, ("top",))
    assert [request["endpoint"] for request in server.requests] == ["get_modality_config", "reset", "get_action"]
    sent = server.requests[-1]["data"]["observation"]
    assert sent["video"]["wrist"].shape == (1, 2, 48, 64, 3)
    assert sent["video"]["wrist"][0, :, 0, 0, 0].tolist() == [101, 103]
    assert (sent["state"]["gripper"].dtype, sent["state"]["gripper"].tolist()) == (np.float32, [[[8]]])
    assert sent["language"] == {"annotation.human.task_description": [["pick up the cube"]]}


def test_groot_is_asked_again_after_a_timeout_in_the_encoding_that_it_now_has(demonstrations):
    with groot_server("npy") as server, load(server, demonstrations, timeout=1) as policy:
        server.next = b""
        with pytest.raises(PolicyUnavailable, match="no answer in 1 s"):
            policy.act(seen(1))
        server.encoding = "msgpack-numpy"
        assert policy.act(seen(50))[0, 0] == 50
        server.next, server.video = b"ERROR", ["top"]
        with pytest.raises(PolicyUnavailable):
            policy.act(seen(1))
        with pytest.raises(Refusal, match="another model"):
            policy.act(seen(1))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ({"error": "out of memory"}, "out of memory"),
        ([{"single_arm": np.zeros((1, 8, 4)), "gripper": np.zeros((1, 8, 2))}, {}], "shape"),
        ([{"single_arm": np.zeros((1, 8, 5), object), "gripper": np.zeros((1, 8, 1))}, {}], "pickle|no number's"),
    ],
)
def test_a_bad_groot_reply_gives_no_chunk_and_the_next_one_does(demonstrations, encoding, reply, why):
    with groot_server(encoding) as server, load(server, demonstrations) as policy:
        server.next = reply
        with pytest.raises(PolicyUnavailable, match=why):
            policy.act(seen(1))
        assert policy.act(seen(2)).shape == (8, 6)


def test_groots_cameras_are_matched_by_name_or_by_the_file_that_it_trained_with(demonstrations, tmp_path):
    with groot_server("npy", ["front"]) as server:
        with pytest.raises(Refusal, match="reads the camera front"):
            load(server, demonstrations)
        with load(server, demonstrations, inputs={"top": "front"}) as policy:
            assert list(policy.declaration.schema.cameras) == ["top"]
        data = shutil.copytree(demonstrations, tmp_path / "data")
        groups = {"gripper": {"start": 0, "end": 1}, "single_arm": {"start": 1, "end": 6}}
        video = {"front": {"original_key": "observation.images.wrist"}}
        (data / "meta/modality.json").write_text(json.dumps({"state": groups, "action": groups, "video": video}))
        with load(server, data) as policy:
            assert np.array_equal(policy.act(seen(3)), seen(3).joints + RAMP)
        sent = server.requests[-1]["data"]["observation"]
        assert (sent["video"]["front"].max(), sent["state"]["gripper"].item()) == (103, 3)
