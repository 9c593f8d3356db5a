"""Commands as a user waits for them, imports included: `fit`, `--help`, and `run` up to its first command."""

import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np
import peers
import speed_rig
from link import child
from replay import FILMED, JOINTS_ONLY
from speed_live import write_robot

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.fitting import fit_gate
from contract_gateway.nodes.shell import shell
from contract_gateway.nodes.watcher import Watcher
from contract_gateway.processes import Process
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.sim.starter import DEMONSTRATIONS, cached_starter
from contract_gateway.supervisor import Supervisor

CLI = str(Path(sys.executable).with_name("contract-gateway"))


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return round(time.perf_counter() - start, 3)


def cli(*arguments: object) -> float:
    return timed(lambda: subprocess.run([CLI, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL))


def fit(data: Path | None, epochs: int) -> dict[str, object]:
    """Without `data`, the simulator's demonstrations stand in. DAM trains for 50 epochs by default."""
    plain, filmed = (data / name if data else cached_starter() / DEMONSTRATIONS for name in (JOINTS_ONLY, FILMED))
    with tempfile.TemporaryDirectory() as scratch:
        folder, dataset = Path(scratch), Dataset(plain)
        episodes = [*map(dataset.episode, dataset.indices)]
        np.save(folder / "steps.npy", np.hstack([(episode.states, episode.actions) for episode in episodes]))
        subprocess.check_output(peers.command("dam_gate", "fit", folder / "steps.npy", 0))  # compiles its imports
        command, said = peers.command("dam_gate", "fit", folder / "steps.npy", epochs), []
        dam = timed(lambda: said.append(subprocess.check_output(command)))
        ours = statistics.median(cli("fit", plain, "--cameras", "none", "-o", folder / f"{n}.gate") for n in range(3))
        return {
            "fit": {"data": "real" if data else "simulated", "episodes": len(episodes), "seconds": ours},
            "dam_fit": {"seconds": dam, "without_start_up": round(float(said[0]), 3)},
            "fit_vs_dam": round(dam / ours, 2),
            "fit_video": _video(filmed, folder),
        }


def _video(path: Path, folder: Path) -> dict[str, float]:
    """Both in this process. Bare decoding turns no frame into RGB."""
    dataset = Dataset(path)
    cameras = [name for name in dataset.schema.cameras if name not in dataset.missing_videos()]
    frames = 0

    def decode() -> None:
        nonlocal frames
        for name in cameras:
            for file in path.glob(f"videos/**/*.{name}/**/*.mp4"):
                with av.open(str(file)) as video:
                    frames += sum(1 for _ in video.decode(video=0))

    bare, ours = timed(decode), timed(lambda: fit_gate([path], folder / "filmed.gate", cameras=cameras))
    return {"frames": frames, "seconds": ours, "bare_decoding": bare, "over_bare_decoding": round(ours / bare, 2)}


def _launch(config: Path) -> float:
    """With every default process."""
    with shell("speed", threading.Event()) as node:
        watcher, begun = Watcher(node, load_config(config).arms[0]), time.monotonic()
        with Supervisor([Process("run", (CLI, "run", str(config)))]):
            if not watcher.until(lambda: watcher.commands, 90):
                raise RuntimeError("the arm never moved")
        return round(watcher.commands[0][0] - begun, 3)


def start(repeats: int) -> dict[str, object]:
    cached_starter()
    with tempfile.TemporaryDirectory() as scratch:
        (config := Path(scratch, "sim.yaml")).write_text((CONFIGS / "sim.yaml").read_text() + "console: {port: 0}\n")
        found = {
            "help_seconds": statistics.median(cli("--help") for _ in range(3 * repeats)),
            "launch_simulator_seconds": statistics.median(_launch(config) for _ in range(repeats)),
        }
        config = write_robot(Path(scratch), 0, 30, 1, 2)
        with ExitStack() as stack:  # the drivers and the policy are already up
            for part in (speed_rig.arms, speed_rig.cameras, speed_rig.policy):
                stack.enter_context(child(part, load_config(config)))
            time.sleep(3)
            return found | {"launch_seconds": statistics.median(_launch(config) for _ in range(repeats))}
