"""DAM's Guardrail with position and velocity limits and its default novelty detector, the normalising flow.

dam_gate.py fit STEPS.npy EPOCHS, or step STEPS.npy CAMERAS. The file has (2, T, 6) states and actions in degrees.
A camera goes through DAM's default small network, not through its optional and heavier pretrained ones.
"""

import json
import sys
import time
from pathlib import Path

import dam
import numpy as np
from dam.guard.builtin.ood import OODGuard
from dam.types.observation import Observation
from turn import frames, take_turns


def fit(states: np.ndarray, cameras: list[str], epochs: int, model: Path) -> None:
    guard = OODGuard(backend="normalizing_flow")
    seen = [
        Observation(n / 30, np.radians(state), images={name: frames(n)[name] for name in cameras} or None)
        for n, state in enumerate(states)
    ]
    guard.train(seen, flow_epochs=epochs)
    guard.save(str(model), str(model.with_suffix(".npy")))


def guardrail(model: Path) -> dam.Guardrail:
    """The limits are wide, so that DAM is not charged for its solver."""
    checks = {
        "ood_detector": ("L0", {"ood_model_path": str(model)}),
        "joint_position_limits": ("L1", {"lower": [-3.2] * 6, "upper": [3.2] * 6}),
        "joint_velocity_limit": ("L1", {"max_velocities": [1000.0] * 6}),
    }
    boundaries = {
        name: {"layer": layer, "type": "single", "nodes": [{"callback": name, "params": params}]}
        for name, (layer, params) in checks.items()
    }
    stack = {"version": "1", "guards": [{"L0": "ood"}, {"L1": "motion"}], "boundaries": boundaries}
    file = model.with_suffix(".yaml")
    file.write_text(json.dumps(stack | {"tasks": {"run": {"boundaries": list(checks)}}}))
    rail = dam.Guardrail(str(file), joint_names=list("abcdef"), degrees_mode=True, quiet=True)
    rail._required_obs.discard("ood_context")  # 0.7.0 asks its caller for this, though its own runtime supplies it
    return rail


def step(states: np.ndarray, actions: np.ndarray, cameras: list[str], model: Path) -> None:
    fit(states[:: max(1, len(states) // 200)], cameras, 2, model)  # a step takes as long after any amount of training
    rail = guardrail(model)

    def check(turn: int, pictures: dict) -> None:
        turn %= len(states)
        rail({"joints": states[turn], "action": actions[turn], "images": {name: pictures[name] for name in cameras}})

    check(0, frames(0))
    print(rail.last_results, file=sys.stderr)
    take_turns(check)


if __name__ == "__main__":
    job, path, number = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    if job == "fit":
        start = time.perf_counter()
        fit(np.load(path)[0], [], number, path.with_name("dam.pt"))
        print(time.perf_counter() - start)
    else:
        step(*np.load(path), list(frames(0))[:number], path.with_name(f"dam{number}.pt"))
