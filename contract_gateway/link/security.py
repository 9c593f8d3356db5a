"""Who can reach the link: this user over ipc, or whoever has the key over TCP."""

import os
from pathlib import Path

import zmq
import zmq.auth
from zmq.auth.thread import ThreadAuthenticator

from contract_gateway import host
from contract_gateway.config import Link
from safety_gate.errors import Refusal

ROBOT, CLIENT = "robot", "client"


def endpoint_of(link: Link) -> str:
    if link.endpoint is None:
        return f"ipc://{host.runtime_folder()}/link-{host.domain()}"
    if not link.endpoint.startswith(("ipc:///", "tcp://")):
        raise Refusal(f"The link's endpoint {link.endpoint!r} must be tcp://HOST:PORT or ipc:///PATH.")
    if link.endpoint.startswith("tcp://") and link.keys is None:
        raise Refusal(f"A link on {link.endpoint} needs keys on both sides. `contract-gateway keys DIR` makes them.")
    return link.endpoint


def make_keys(folder: Path) -> None:
    """Two folders, one for each machine. Each has its own secret and the other's public key."""
    if any((folder / side).exists() for side in (ROBOT, CLIENT)):
        raise Refusal(f"{folder} already has keys, and they are never overwritten. Choose another folder.")
    for side in (ROBOT, CLIENT):
        (folder / side).mkdir(mode=0o700, parents=True)
    for side, other in ((ROBOT, CLIENT), (CLIENT, ROBOT)):
        public, secret = zmq.auth.create_certificates(folder / side, side)
        Path(secret).chmod(0o600)
        Path(public).rename(folder / other / f"{side}.key")


def guard_server(socket: zmq.Socket[bytes], keys: Path) -> ThreadAuthenticator:
    """Admit only the clients whose public keys are in the folder."""
    socket.curve_publickey, socket.curve_secretkey = _read(keys / f"{ROBOT}.key_secret")
    socket.curve_server = True
    authenticator = ThreadAuthenticator(socket.context)
    authenticator.start()
    authenticator.configure_curve(location=os.fspath(keys))
    return authenticator


def guard_client(socket: zmq.Socket[bytes], keys: Path) -> None:
    socket.curve_publickey, socket.curve_secretkey = _read(keys / f"{CLIENT}.key_secret")
    socket.curve_serverkey = _read(keys / f"{ROBOT}.key")[0]


def _read(path: Path) -> tuple[bytes, bytes]:
    try:
        public, secret = zmq.auth.load_certificate(path)
    except (OSError, ValueError) as error:
        raise Refusal(f"Cannot read the key {path}: {error}. `contract-gateway keys DIR` makes it.") from None
    return public, secret or b""


def local(link: Link) -> Link:
    """A gateway that serves with keys also serves this user on its own host, without them."""
    return Link() if link.keys else link
