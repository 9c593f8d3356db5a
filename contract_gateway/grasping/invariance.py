"""Which changes to an object leave its outcomes as they are: the outcome Jacobian's null space, and a check of it."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import subspace_angles

from contract_gateway.grasping import corpus, sight
from contract_gateway.grasping.objects import SHAPES, Item, draw
from contract_gateway.grasping.scene import GraspScene
from safety_gate.errors import Refusal
from safety_gate.layout import Floats
from safety_gate.outcome.grasp import placed, relative
from safety_gate.outcome.model import OutcomeModel

COORDINATES = ("x", "y", "yaw", "size", "height", "friction", "mass")
METRE = 0.02  # one unit of x or y. Yaw is in radians, and the rest are logarithms.
STEP = 0.2  # contacts and pixels are not smooth, so a slope is taken over a real distance
NULL = 0.05  # of the largest singular value
PROBES = 32


@dataclass(frozen=True)
class Invariances:
    """Each space is (dimensions, 7) orthonormal rows over COORDINATES."""

    predicted: Floats  # what the model's outcomes ignore
    measured: Floats  # what the simulator's outcomes ignore
    degrees: Floats  # the principal angles between them, largest first
    overlooked: float  # the simulator's strongest response within `predicted`, as a share of its strongest of all


def compare(model: OutcomeModel, shape: str, seed: int = 0, probes: int = PROBES) -> Invariances:
    """For one object of this shape, with success and margin stacked over the same grasps on both sides."""
    sight.check_model(model)
    if shape not in (shapes := (*SHAPES["familiar"], *SHAPES["unseen"])):
        raise Refusal(f"There is no shape {shape!r}. The shapes are {', '.join(shapes)}.")
    random = np.random.default_rng(seed)
    item = replace(draw(random), shape=shape, width=0.032)  # one that fits the jaws, or nothing would matter
    with closing(GraspScene()) as scene:
        scene.show(item)
        start, _ = corpus.observe(scene)
        grasps = placed(start, corpus.SPREAD * random.uniform(-1, 1, (probes, 3)))

        def predicted(change: Floats) -> Floats:
            scene.show(moved(item, change))
            anchor, _ = corpus.observe(scene)
            if abs(anchor[2] - start[2]) > 2 * STEP:  # it wrapped, or the object is round and any direction will do
                anchor[2] = start[2]
            seen = [sight.describe(view, scene.render(view), anchor) for view in sight.VIEWS[:2]]
            belief, actions = model.believe(dict(enumerate(seen))), np.array([relative(anchor, g) for g in grasps])
            margin = model.outputs(belief, actions)[..., 1].mean(axis=0) * model.arrays["outcome_scale"][0]
            return np.append(model.chances(belief, actions).mean(axis=0), margin)

        def measured(change: Floats) -> Floats:
            scene.show(moved(item, change))
            return np.array([scene.attempt(grasp)[:2] for grasp in grasps]).ravel()

        ours, physics = null_space(jacobian(predicted)), jacobian(measured)
    theirs = null_space(physics)
    angles = subspace_angles(ours.T, theirs.T) if len(ours) and len(theirs) else np.zeros(0)
    overlooked = np.linalg.svd(physics @ ours.T, compute_uv=False).max(initial=0) / (np.linalg.norm(physics, 2) or 1)
    return Invariances(ours, theirs, np.degrees(angles), float(overlooked))


def moved(item: Item, change: Floats) -> Item:
    size, height, friction, mass = np.exp(change[3:])
    return replace(
        item,
        x=item.x + METRE * change[0],
        y=item.y + METRE * change[1],
        yaw=item.yaw + change[2],
        length=item.length * size,
        width=item.width * size,
        height=item.height * height,
        friction=item.friction * friction,
        mass=item.mass * mass,
    )


def jacobian(outcomes: Callable[[Floats], Floats]) -> Floats:
    """(outcomes, 7) central differences."""
    steps = STEP * np.eye(len(COORDINATES))
    return np.transpose([(outcomes(step) - outcomes(-step)) / (2 * STEP) for step in steps])


def null_space(matrix: Floats) -> Floats:
    _, values, directions = np.linalg.svd(matrix)
    return np.asarray(directions[(values > NULL * values[0]).sum() :])
