"""Demonstrations and a gate for the simulator, made on first use, so that its config runs with no other argument."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import safety_gate
from contract_gateway import host
from contract_gateway.progress import console

DEMONSTRATIONS, GATE = "demonstrations", "pick.gate"
SIMULATOR = ("arm", "demonstrations", "expert", "rig", "world")  # the modules that decide what is demonstrated


def cached_starter() -> Path:
    """A folder with DEMONSTRATIONS and GATE in it."""
    simulator = [Path(__file__).with_name(f"{name}.py") for name in SIMULATOR]
    demonstrations = _cached("demonstrations", simulator, _record)

    def fit(folder: Path) -> None:
        from contract_gateway.fitting import fit_gate

        folder.mkdir()
        (folder / DEMONSTRATIONS).symlink_to(Path("..", demonstrations.name))
        fit_gate([demonstrations], folder / GATE, units="degrees")

    return _cached("gate", [*simulator, *sorted(Path(safety_gate.__file__).parent.rglob("*.py"))], fit)


def _record(folder: Path) -> None:
    from contract_gateway.sim.demonstrations import record  # MuJoCo, which a start from the cache can do without

    record(folder)


def _cached(name: str, sources: Iterable[Path], make: Callable[[Path], None]) -> Path:
    """Made again whenever its source code changes."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    folder = host.cache_folder() / f"sim-{name}-{digest}"
    if not folder.is_dir():
        console.print(f"First run of the simulator: making its {name}.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            make(Path(scratch, name))
            if not folder.is_dir():
                Path(scratch, name).rename(folder)
    return folder
