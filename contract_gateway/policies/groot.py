"""A policy on an Isaac GR00T server: MessagePack over ZeroMQ, in either of its two encodings of arrays."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec
import numpy as np
import zmq
from msgspec.structs import replace
from numpy.typing import NDArray

from contract_gateway.config import PolicySection
from contract_gateway.contract.declaration import Declaration
from contract_gateway.policies import served
from contract_gateway.policies.base import Observation, Policy, PolicyUnavailable
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.dataset_info import CAMERA_PREFIX
from contract_gateway.recordings.files import reading
from safety_gate.errors import Refusal

NPY_MARKER = "__ModalityConfig_class__"  # only servers that send arrays as .npy files describe themselves with this


class _Modality(msgspec.Struct):
    modality_keys: list[str]
    delta_indices: Annotated[list[int], msgspec.Meta(min_length=1)]  # ticks from now


class _Span(msgspec.Struct):
    start: int
    end: int


class _Video(msgspec.Struct):
    original_key: str = ""


class _Grouping(msgspec.Struct):
    """A dataset's meta/modality.json, which GR00T trains from."""

    state: dict[str, _Span]
    action: dict[str, _Span]
    video: dict[str, _Video] = {}


class GrootPolicy(Policy):
    """The server must be up, since it says which cameras and how much history it reads."""

    def __init__(self, section: PolicySection) -> None:
        self._name, self._timeout = f"GR00T at {section.source}", section.timeout
        self._endpoint = "tcp://" + (section.source or "").partition("://")[2]
        dataset, self._task = served.training_data(section)
        self._socket: zmq.Socket[bytes] | None = None
        try:
            with self._asking():
                self._modalities = self._describe()
        except PolicyUnavailable as error:
            raise Refusal(f"{error}. Start the server first, and write its address as groot://HOST:PORT.") from None
        video, state, action = (self._modalities[kind] for kind in ("video", "state", "action"))
        offered, grouping = dataset.schema, _grouping(dataset)
        self._states = _spans("state", state, grouping.state, len(offered.joints))
        self._actions = _spans("action", action, grouping.action, len(offered.joints))
        if action.delta_indices != list(range(len(action.delta_indices))):
            raise Refusal(f"{self._name} acts at steps {action.delta_indices}, and the gate needs 0, 1, 2 and so on.")
        steps = video.delta_indices + state.delta_indices
        if max(steps) > 0:
            raise Refusal(f"{self._name} reads step {max(steps)}, which is in the future.")

        named = {key: each.original_key.removeprefix(CAMERA_PREFIX) for key, each in grouping.video.items()}
        named |= {key: camera for camera, key in section.inputs.items()}
        self._cameras = {key: named.get(key) or key for key in video.modality_keys}
        if absent := [key for key, camera in self._cameras.items() if camera not in offered.cameras]:
            raise Refusal(
                f"{self._name} reads the camera {absent[0]}, but the dataset has {', '.join(offered.cameras)}. "
                f"Say which it is with `policy: inputs: {{CAMERA: {absent[0]}}}`."
            )
        read = {camera: offered.cameras[camera] for camera in self._cameras.values()}
        self.declaration = Declaration(
            self._name,
            "policy",
            replace(offered, cameras=read),
            dropped=tuple(camera for camera in offered.cameras if camera not in read),
            history=1 - min(steps),
            statistics=dataset.statistics,
        )
        self._starts_episode = False

    def reset(self) -> None:
        self._starts_episode = True

    def act(self, observation: Observation) -> NDArray[Any]:
        seen, modalities = (*observation.earlier, observation), self._modalities
        pictures, poses = ([seen[step - 1] for step in modalities[kind].delta_indices] for kind in ("video", "state"))
        joints = np.array([[pose.joints for pose in poses]], np.float32)
        with self._asking():
            if self._socket is None and self._describe() != modalities:
                raise Refusal(f"{self._name} now serves another model than at the handshake. Start the policy again.")
            if self._starts_episode:
                self._call("reset", {"options": None})
                self._starts_episode = False
            inputs = {
                "video": {k: self._pack(np.array([[p.frames[c] for p in pictures]])) for k, c in self._cameras.items()},
                "state": {key: self._pack(joints[..., span]) for key, span in self._states.items()},
                "language": {
                    key: [[self._task] * len(modalities["language"].delta_indices)]
                    for key in modalities["language"].modality_keys
                },
            }
            reply = self._call("get_action", {"observation": inputs, "options": None})[0]
            parts = [self._unpack(reply[key]) for key in self._actions]
            for part, (key, span) in zip(parts, self._actions.items(), strict=True):
                if part.ndim != 3 or (len(part), part.shape[2]) != (1, span.stop - span.start):
                    raise ValueError(f"{key} has the shape {part.shape}")
            chunk: NDArray[Any] = np.concatenate(parts, axis=2)[0]
            return chunk

    def close(self) -> None:
        if self._socket:
            self._socket.context.destroy(linger=0)
        self._socket = None

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except Refusal:
            self.close()
            raise
        except (zmq.ZMQError, msgspec.MsgspecError, *served.MALFORMED) as error:
            self.close()  # a REQ socket that missed its reply can send no more
            problem = f"no answer in {self._timeout:g} s" if isinstance(error, zmq.Again) else f"{error!r:.300}"
            raise PolicyUnavailable(f"{self._name} failed: {problem}") from None

    def _describe(self) -> dict[str, _Modality]:
        """Connect, and learn the encoding, which a restarted server may have changed."""
        self._socket = zmq.Context().socket(zmq.REQ)
        self._socket.rcvtimeo = self._socket.sndtimeo = round(self._timeout * 1e3)
        self._socket.maxmsgsize = served.MAX_REPLY
        self._socket.connect(self._endpoint)
        reply = self._call("get_modality_config")
        self._npy = NPY_MARKER in reply["action"]
        kinds = ("video", "state", "action", "language")
        return {kind: msgspec.convert(reply[kind]["as_json"], _Modality) for kind in kinds}

    def _call(self, endpoint: str, data: object = None) -> Any:
        assert self._socket
        request = {"endpoint": endpoint, "data": data, "api_token": served.api_key()}
        self._socket.send(msgspec.msgpack.encode({key: value for key, value in request.items() if value is not None}))
        raw = self._socket.recv()
        reply = {"error": "see its log"} if raw == b"ERROR" else msgspec.msgpack.decode(raw)
        if isinstance(reply, dict) and "error" in reply:
            raise ValueError(f"the server's error: {reply['error']}")
        return reply

    def _pack(self, array: NDArray[Any]) -> object:
        if self._npy:
            np.save(file := io.BytesIO(), array, allow_pickle=False)
            return {"__ndarray_class__": True, "as_npy": file.getvalue()}
        return {b"nd": True, b"type": array.dtype.str, b"kind": b"", b"shape": array.shape, b"data": array.tobytes()}

    def _unpack(self, packed: Any) -> NDArray[Any]:
        if self._npy:
            array = np.lib.format.read_array(io.BytesIO(packed["as_npy"]), allow_pickle=False)
            return served.numbers(array.tobytes(), array.dtype.str, list(array.shape))
        return served.numbers(packed[b"data"], packed[b"type"], packed[b"shape"])


def _grouping(dataset: Dataset) -> _Grouping:
    path = dataset.root / "meta" / "modality.json"
    if not path.exists():  # GR00T's own SO-101 example
        groups = {"single_arm": _Span(0, 5), "gripper": _Span(5, 6)}
        return _Grouping(groups, groups)
    with reading(path, "Put back the file that GR00T was trained with.", msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=_Grouping)


def _spans(kind: str, modality: _Modality, groups: dict[str, _Span], width: int) -> dict[str, slice]:
    """The server's groups of joints, in the order of the joints. An action must cover each joint once."""
    known = sorted((groups[key].start, groups[key].end, key) for key in modality.modality_keys if key in groups)
    columns = [column for start, end, _ in known for column in range(max(start, -1), min(end, width + 1))]
    fits = columns == list(range(width)) if kind == "action" else set(columns) <= set(range(width))
    if len(known) < len(modality.modality_keys) or not fits:
        raise Refusal(
            f"The server's {kind} is {', '.join(modality.modality_keys)}, and the dataset does not say which of its "
            f"{width} joints those are. Put the modality.json that GR00T was trained with into its meta folder."
        )
    return {key: slice(start, end) for start, end, key in known}
