"""A scripted demonstrator. It knows where the target is, lines the rod up with it, and pushes it through."""

import numpy as np

from contract_gateway.jenga.geometry import LENGTH, rod_end
from contract_gateway.jenga.scene import RATE, Scene
from safety_gate.layout import Floats

SPEED = 0.055  # m/s, of the push
CLEAR = 0.014  # m in front of the target, where the push starts
THROUGH = 0.01  # m past the far side of the tower, where it ends


def plan(scene: Scene, seed: int) -> Floats:
    """(T, 6) commands in radians, one per tick. A rod that starts against the wrong block backs off first."""
    random = np.random.default_rng([seed, 2])
    axis = np.array([np.cos(scene.tower.twist), np.sin(scene.tower.twist), 0])
    start, face = rod_end(scene.positions), scene.face()
    ready = face - CLEAR * axis + random.normal(0, 0.001, 3)  # a slightly poor start shows how to put it right
    stops = [(0.0, start)]
    if scene.tower.nudge:
        stops.append((0.3, start - CLEAR * axis))
    stops += [(0.7, ready), (CLEAR / SPEED, face), ((LENGTH + THROUGH) / SPEED, face + (LENGTH + THROUGH) * axis)]
    times, points = np.cumsum([seconds for seconds, _ in stops]), np.array([point for _, point in stops])
    ticks = np.arange(1 / RATE, times[-1] + 0.3, 1 / RATE)
    path = np.transpose([np.interp(ticks, times, column) for column in points.T])
    return np.array([scene.aim(point) for point in path])
