"""Standard ROS 2 messages to and from their CDR bytes, with no ROS installed."""

import struct
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from safety_gate.errors import Refusal

BYTES = "std_msgs/msg/UInt8MultiArray"
_BARE_ARRAY = b"\0\1\0\0" + bytes(8)  # little-endian CDR, no dimensions, no offset; the length comes next
_PAYLOAD = len(_BARE_ARRAY) + 4


def decode(kind: str, raw: bytes) -> Any:
    """The message of a type such as `sensor_msgs/msg/JointState`. Arrays of numbers are numpy arrays."""
    layout = _store().get_msgdef(_known(kind))
    # The store's own `deserialize_cdr` rejects the spare bytes that Fast DDS leaves for each empty array of doubles.
    parse = layout.deserialize_cdr_le if raw[:2] == b"\0\1" else layout.deserialize_cdr_be
    try:
        if raw[:2] not in (b"\0\0", b"\0\1"):
            raise ValueError("not CDR")
        message, used = parse(raw[4:], 0, layout.cls, _store())
        if 4 + used > len(raw):
            raise ValueError("cut short")
    except (SerdeError, struct.error, AssertionError, IndexError, ValueError) as error:
        raise Refusal(f"{len(raw)} bytes are not a {kind} ({error}). Check the topic's type.") from error
    return message


def encode(kind: str, message: Any) -> bytes:
    """The bytes of a message from `decode`, or of a nested dict of its fields, in which those left out are zero."""
    return bytes(_store().serialize_cdr(_build(_known(kind), message), kind))


def encode_bytes(payload: bytes) -> bytes:
    """`encode` for a UInt8MultiArray, at the cost of one copy."""
    return b"".join((_BARE_ARRAY, len(payload).to_bytes(4, "little"), payload))


def decode_bytes(raw: bytes) -> bytes:
    """The data of a UInt8MultiArray, at the cost of one copy."""
    end = _PAYLOAD + int.from_bytes(raw[len(_BARE_ARRAY) : _PAYLOAD], "little")
    if raw.startswith(_BARE_ARRAY) and 0 <= len(raw) - end < 4:
        return raw[_PAYLOAD:end]
    return bytes(decode(BYTES, raw).data)


def definition(kind: str) -> str:
    """The type's .msg text with that of the types inside it, as a bag stores it."""
    return _store().generate_msgdef(_known(kind), ros_version=2)[0]


@cache
def _store() -> Typestore:
    return get_typestore(Stores.ROS2_JAZZY)


def _known(kind: str) -> str:
    if kind not in _store().fielddefs:
        raise Refusal(f"{kind} is not a standard ROS 2 type, such as sensor_msgs/msg/JointState. Use another topic.")
    return kind


def _build(kind: str, message: Any) -> Any:
    if not isinstance(message, Mapping):
        return message
    fields: dict[str, Any] = dict(_store().fielddefs[kind][1])
    if unknown := message.keys() - fields.keys():
        raise Refusal(f"{kind} has no {', '.join(sorted(unknown))}, only {', '.join(fields)}.")
    return _store().types[kind](**{name: _field(node, of, message.get(name)) for name, (node, of) in fields.items()})


def _field(node: Nodetype, detail: Any, value: Any) -> Any:
    if node == Nodetype.NAME:
        return _build(detail, {} if value is None else value)
    if node == Nodetype.BASE:
        return value if value is not None else "" if detail[0] == "string" else 0
    (item_node, item), length = detail
    if value is None:
        value = [_field(item_node, item, None)] * (length if node == Nodetype.ARRAY else 0)
    if item_node == Nodetype.NAME or item[0] == "string":
        return [_field(item_node, item, entry) for entry in value]
    return np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.ravel(np.asarray(value, item[0]))
