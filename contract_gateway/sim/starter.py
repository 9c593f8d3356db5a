"""Demonstrations and a gate for the simulator, made on first use, so that its config runs with no other argument."""

import hashlib
import tempfile
from pathlib import Path

import safety_gate
from contract_gateway import host
from contract_gateway.fitting import fit_gate
from contract_gateway.progress import console
from contract_gateway.sim.demonstrations import record

DEMONSTRATIONS, GATE = "demonstrations", "pick.gate"


def cached_starter() -> Path:
    """A folder with DEMONSTRATIONS and GATE in it, made again whenever the simulator or the gate's code changes."""
    sources = sorted([*Path(__file__).parent.glob("*.py"), *Path(safety_gate.__file__).parent.rglob("*.py")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    folder = host.cache_folder() / f"sim-{digest}"
    if not folder.is_dir():
        console.print("First run of the simulator: recording demonstrations and fitting a gate.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            made = Path(scratch, "starter")
            record(made / DEMONSTRATIONS)
            fit_gate([made / DEMONSTRATIONS], made / GATE, units="degrees")
            if not folder.is_dir():
                made.rename(folder)
    return folder
