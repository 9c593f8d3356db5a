"""A user's scorer in a process of its own, so that a hang or a crash is a hold on time."""

import signal
import socket
import subprocess
import sys
import time
from multiprocessing.connection import Connection

import numpy as np
import safetensors.numpy

from contract_gateway.host import die_with_parent
from contract_gateway.recordings.gate_file import GateFile, read_gate, under
from safety_gate.judge import ScorerFailure
from safety_gate.layout import Floats
from safety_gate.steps import Steps

GIVE_UP = 2.0  # seconds after which a scorer that still has not answered, or that died, is started again
MAX_ANSWER = 1 << 16
_SCORES, _ERROR = b"S", b"E"


class ScorerProcess:
    _owes: bool  # it has yet to send its greeting, or its last answer

    def __init__(self, gate: GateFile, name: str) -> None:
        self._arguments = [str(gate.path), gate.digest, name]
        self._start()

    def score(self, steps: Steps, seconds: float) -> Floats | None:
        """The scorer's answer, or None if it does not come within `seconds`."""
        try:
            if self._owes and self._pipe.poll():
                self._pipe.recv_bytes(MAX_ANSWER)  # its greeting, or an answer that came too late
                self._owes, self._ready = False, True
            if self._owes:
                if not self._ready:
                    raise ScorerFailure("is not ready")
                self._restart_if_due()
                return None
            self._pipe.send_bytes(_pack(steps))
            self._owes, self._since = True, time.monotonic()
            if not self._pipe.poll(max(0.0, seconds)):
                return None
            answer = self._pipe.recv_bytes(MAX_ANSWER)
        except (EOFError, OSError):
            self._restart_if_due()
            raise ScorerFailure("crashed") from None
        self._owes = False
        if answer[:1] == _ERROR:
            raise ScorerFailure(answer[1:].decode())
        return safetensors.numpy.load(answer[1:])["scores"]

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-m", __name__, str(theirs.fileno()), *self._arguments]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self._pipe = Connection(ours.detach())
        self._owes, self._ready, self._since = True, False, time.monotonic()

    def _restart_if_due(self) -> None:
        if time.monotonic() - self._since > GIVE_UP:
            self.close()
            self._start()


def _pack(steps: Steps) -> bytes:
    arrays = {"states": steps.states, "actions": steps.actions, "sent": steps.sent, "ahead": steps.ahead}
    arrays |= dict(zip(("new", "old"), steps.seams.get(0, ()), strict=False))
    arrays |= {f"feature/{name}": values for name, values in steps.features.items()}
    named = {name: np.ascontiguousarray(array) for name, array in arrays.items() if array is not None}
    return safetensors.numpy.save(named | {f"view/{name}": view for name, view in steps.views.items()})


def _unpack(data: bytes) -> Steps:
    arrays = safetensors.numpy.load(data)
    views, features = under("view/", arrays), under("feature/", arrays)
    seams = {0: (arrays["new"], arrays["old"])} if "new" in arrays else {}
    return Steps(arrays["states"], arrays["actions"], arrays["sent"], 1, views, arrays.get("ahead"), seams, features)


def _serve(descriptor: str, path: str, digest: str, name: str) -> None:
    die_with_parent(signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the gate ends this process
    gate, pipe = read_gate(path), Connection(int(descriptor))
    if gate.digest != digest:
        sys.exit(f"{path} is no longer the gate file that the gate started with")
    scorer = next(scorer for scorer in gate.model.scorers if scorer.name == name)
    pipe.send_bytes(b"")
    while True:
        steps = _unpack(pipe.recv_bytes())
        try:
            answer = _SCORES + safetensors.numpy.save({"scores": np.array(scorer.score(steps), np.float64, order="C")})
        except Exception as error:
            answer = _ERROR + f"raised {error!r}"[:1000].encode(errors="replace")
        pipe.send_bytes(answer)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
