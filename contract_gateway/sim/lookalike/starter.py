"""The scene's gate file, made on first use, so that its config runs with no other argument."""

import hashlib
from contextlib import suppress
from pathlib import Path

import safety_gate
from contract_gateway import host
from contract_gateway.recordings.gate_file import write_gate
from contract_gateway.sim.lookalike.gate import scene_gate


def cached_gate() -> Path:
    """Made again whenever the simulator or the gate's code changes."""
    folders = Path(__file__).parents[1], Path(safety_gate.__file__).parent
    code = b"".join(path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))
    path = host.cache_folder() / f"lookalike-{hashlib.sha256(code).hexdigest()[:12]}.gate"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        made = scene_gate()
        with suppress(FileExistsError):  # another process was as quick
            if not path.exists():
                write_gate(path, *made)
    return path
