"""A policy on an openpi server: MessagePack over a WebSocket, one request at a time."""

import socket
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

import cv2
import msgspec
from msgspec.structs import replace
from numpy.typing import NDArray
from websockets.exceptions import InvalidURI, WebSocketException
from websockets.sync.client import ClientConnection, connect
from websockets.uri import parse_uri

from contract_gateway.config import PolicySection
from contract_gateway.contract import images
from contract_gateway.contract.declaration import Declaration
from contract_gateway.policies import served
from contract_gateway.policies.base import Observation, Policy, PolicyUnavailable
from safety_gate.errors import Refusal
from safety_gate.events import JOINTS
from safety_gate.layout import Pixels

SIDE = 224  # pixels. The server would scale to this itself, so sending more only costs time.
TASK = "task"


class OpenpiPolicy(Policy):
    def __init__(self, section: PolicySection) -> None:
        self._address, self._timeout = section.source or "", section.timeout
        try:
            parse_uri(self._address)
        except (InvalidURI, ValueError) as error:
            raise Refusal(f"Write an openpi server's address as ws://HOST:PORT: {error}.") from None
        dataset, self._task = served.training_data(section)
        cameras = {name: size for name, size in dataset.schema.cameras.items() if name not in section.dropped}
        self._keys = _keys(list(cameras), section.inputs)
        schema = replace(dataset.schema, cameras=cameras)
        self.declaration = Declaration(f"openpi at {self._address}", "policy", schema, statistics=dataset.statistics)
        self._connection: ClientConnection | None = None
        self._open = ExitStack()

    def act(self, observation: Observation) -> NDArray[Any]:
        keys = self._keys
        request: dict[str, object] = {keys[JOINTS]: pack(observation.joints.astype("<f4")), keys[TASK]: self._task}
        request |= {keys[camera]: pack(_padded(frame)) for camera, frame in observation.frames.items()}
        try:
            reply = self._exchange(msgspec.msgpack.encode(request))
            if isinstance(reply, str):  # its traceback
                raise ValueError(f"it failed with {reply.strip().splitlines()[-1][:300]}")
            return unpack(msgspec.msgpack.decode(reply)["actions"])
        except (OSError, WebSocketException, msgspec.MsgspecError, *served.MALFORMED) as error:
            self.close()  # replies carry no number, so a late one would pass for the next one's
            raise PolicyUnavailable(f"{self.declaration.name} gave no chunk: {error!r}") from None

    def close(self) -> None:
        if self._connection:
            _cut(self._connection)
        self._open.close()
        self._connection = None

    def _exchange(self, request: bytes) -> bytes | str:
        if self._connection is None:
            key = served.api_key()
            opening = connect(
                self._address,
                additional_headers={"Authorization": f"Api-Key {key}"} if key else None,
                compression=None,
                proxy=None,
                open_timeout=self._timeout,
                close_timeout=0,
                max_size=served.MAX_REPLY,
            )
            self._connection = self._open.enter_context(opening)
            self._connection.recv(self._timeout)  # its metadata, which has no fixed fields
        watchdog = threading.Timer(self._timeout, _cut, [self._connection])  # sending has no timeout of its own
        watchdog.start()
        try:
            self._connection.send(request)
        finally:
            watchdog.cancel()
        return self._connection.recv(self._timeout)


def pack(array: NDArray[Any]) -> dict[bytes, object]:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def unpack(packed: Any) -> NDArray[Any]:
    return served.numbers(packed[b"data"], packed[b"dtype"], packed[b"shape"])


def _cut(connection: ClientConnection) -> None:
    with suppress(OSError):
        connection.socket.shutdown(socket.SHUT_RDWR)


def _keys(cameras: list[str], given: Mapping[str, str]) -> dict[str, str]:
    """The server's key for each of our inputs. The defaults are those of openpi's own example."""
    keys = {JOINTS: "observation/state", TASK: "prompt"}
    keys |= {name: "observation/wrist_image" if "wrist" in name else "observation/image" for name in cameras}
    if unknown := given.keys() - keys.keys():
        raise Refusal(f"`policy: inputs:` names {', '.join(sorted(unknown))}, but the inputs are {', '.join(keys)}.")
    keys |= given
    if len(set(keys.values())) < len(keys):
        raise Refusal(f"Two inputs would have one key on the server: {keys}. Give each its own in `policy: inputs:`.")
    return keys


def _padded(frame: Pixels) -> NDArray[Any]:
    """Scaled to fit the square, and centred on black."""
    shrink = max(frame.shape[:2]) / SIDE
    height, width = (max(1, int(side / shrink)) for side in frame.shape[:2])
    top, left = (SIDE - height) // 2, (SIDE - width) // 2
    margins = top, SIDE - height - top, left, SIDE - width - left
    return cv2.copyMakeBorder(images.resize(frame, (width, height)), *margins, cv2.BORDER_CONSTANT)
