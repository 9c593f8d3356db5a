"""An estimate in another frame or unit, covariances and all. What cannot be converted is refused."""

from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from safety_gate.errors import Refusal
from safety_gate.estimate import BASE, UNITS, Contact, Estimate, Frame, Hypothesis, Reading
from safety_gate.layout import Floats

Valued = TypeVar("Valued", Estimate, Hypothesis, Reading)


def express(estimate: Estimate, frame: Frame = BASE, unit: str = "") -> Estimate:
    """The same belief in `frame` and `unit`, which is by default the SI one.

    A wrench's moment moves to the frame's origin by the transport rule: t2 = t1 + (p1 - p2) x f.
    """
    source = estimate.frame
    if source is None or estimate.unit not in UNITS:
        raise Refusal(f"An estimate can be converted only if it states its frame, and a unit among {list(UNITS)}.")
    quantity, factors = UNITS[estimate.unit]
    alike = [name for name in UNITS if UNITS[name][0] == quantity]
    unit = unit or alike[0]
    if unit not in alike:
        raise Refusal(f"An estimate in {estimate.unit} cannot be given in {unit}. Ask for one of {alike}.")
    if (source, estimate.unit) == (frame, unit):
        return estimate
    turn, shift = _between(source, frame, quantity in ("point", "wrench") or bool(estimate.contacts))
    sign = 1.0 if source.convention == frame.convention else -1.0
    matrix = np.block([[turn, np.zeros((3, 3))], [_cross(shift) @ turn, turn]]) if quantity == "wrench" else turn
    wanted = np.array(UNITS[unit][1])
    matrix = matrix * factors / wanted[:, None] * (sign if quantity in ("force", "wrench") else 1.0)
    offset = shift / wanted if quantity == "point" else 0.0

    def moved(part: Valued, **rest: object) -> Valued:
        spread = matrix @ square(part.covariance) @ matrix.T if part.covariance else np.zeros(0)
        return replace(part, values=flat(matrix @ part.values + offset), covariance=flat(spread), **rest)

    def placed(contact: Contact) -> Contact:
        return replace(
            contact,
            position=flat(turn @ contact.position + shift),
            normal=flat(turn @ contact.normal),
            force=flat(sign * turn @ contact.force),
            moment=flat(sign * turn @ contact.moment),
        )

    hypotheses = tuple(moved(each, readings=tuple(map(moved, each.readings))) for each in estimate.hypotheses)
    return moved(
        estimate, hypotheses=hypotheses, contacts=tuple(map(placed, estimate.contacts)), frame=frame, unit=unit
    )


def flat(array: Floats) -> Any:
    """An array as the tuple that an estimate holds."""
    return tuple(np.ravel(array).tolist())


def square(covariance: tuple[float, ...]) -> Floats:
    return np.reshape(covariance, (round(len(covariance) ** 0.5),) * 2)


def _between(source: Frame, target: Frame, with_origin: bool) -> tuple[Floats, Floats]:
    """The rotation from the source's axes to the target's, and the source's origin in the target."""
    if replace(source, convention=target.convention) == target:
        return np.eye(3), np.zeros(3)
    back = axes(target).T
    return back @ axes(source), back @ (_origin(source) - _origin(target)) if with_origin else np.zeros(3)


def axes(frame: Frame) -> Floats:
    """(3, 3), one axis a column."""
    if frame.rotation is None:
        raise Refusal(f"The frame {frame.name!r} has no rotation, so nothing can be converted to or from it. Give one.")
    w, *axis = np.divide(frame.rotation, np.linalg.norm(frame.rotation))
    cross = _cross(np.array(axis))
    return np.asarray(np.eye(3) + 2 * (w * cross + cross @ cross))


def _origin(frame: Frame) -> Floats:
    if frame.origin is None:
        raise Refusal(f"The frame {frame.name!r} has no origin, which a point or a moment needs. Give one.")
    return np.array(frame.origin)


def _cross(vector: Floats) -> Floats:
    x, y, z = vector
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
