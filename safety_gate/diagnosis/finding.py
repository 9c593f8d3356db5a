"""A verdict in words: what was seen, and the setting that would fix it."""

import msgspec
import numpy as np

from safety_gate.diagnosis.naming import Verdict
from safety_gate.layout import Layout


class Finding(msgspec.Struct, frozen=True):
    kind: str  # scale, swap, sign, units, gripper_polarity, offset, delay, hold, reversed, stuck or unknown
    joints: tuple[str, ...]
    start: int  # about the step from which it shows
    detail: str
    fix: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail} {self.fix}"


FIXES = {
    "scale": "Check the action statistics that the policy unnormalises with, and that `units:` is its training data's.",
    "swap": "Give the actions in the order of `joints:` in the config, which must be the controller's.",
    "sign": "Flip the joint's direction: `drive_mode` in the arm's calibration, or its sign in the driver.",
    "units": "Set `units:` in the config, and `fit --units`, to the units that the policy acts in.",
    "gripper_polarity": "Exchange open and closed: the gripper's `drive_mode`, or the policy's convention.",
    "offset": "Load the calibration that the demonstrations were recorded with (`homing_offset`), and check the load.",
    "delay": "Check the driver's buffering and smoothing, and that states and actions are stamped on one clock.",
    "hold": "Run the policy at the config's `rate:`, or let it return chunks that last until its next answer.",
    "reversed": "Send each chunk's rows in the order of time, the earliest first.",
    "stuck": "Check the servo's cable, power and overload state, and that nothing blocks the joint.",
    "unknown": "Look for a collision, a changed load or a second publisher of commands.",
    "copied": "Record the commands that are sent, as teleoperation with a leader arm does.",
}


def describe(layout: Layout, verdict: Verdict) -> Finding:
    columns = np.flatnonzero(verdict.joints)
    joints, figures = tuple(layout.joints[at] for at in columns), verdict.figures[columns]
    names, figure = ", ".join(joints), float(figures[0])
    match verdict.kind:
        case "scale":
            each = ", ".join(f"{joint} {factor:.2g}" for joint, factor in zip(joints, figures, strict=True))
            detail = f"the commands are a multiple of where the arm goes: {each}"
        case "swap":
            pairs = zip(joints, figures, strict=True)
            detail = ", ".join(f"{joint} follows the command for {layout.joints[int(at)]}" for joint, at in pairs)
        case "sign" | "gripper_polarity":
            detail = f"the motion of {names} is opposite to the command"
        case "units":
            sent, taken = ("radians", "degrees") if figure < 1 else ("degrees", "radians")
            detail = f"the commands for {names} are in {sent}, and the arm is in {taken}"
        case "offset":
            sizes = zip(joints, figures * np.take(layout.degree, columns), strict=True)
            detail = ", ".join(
                f"{joint} sits {size:+.2g} from where its command should put it" for joint, size in sizes
            )
        case "delay":
            way, seconds = "later" if figure > 0 else "sooner", abs(figure) / layout.rate
            detail = f"the arm answers {abs(figure):g} steps ({seconds * 1e3:.0f} ms) {way} than in the good runs"
        case "hold":
            detail = f"about {figure:.0%} of the commands in mid-motion only repeat the last"
        case "reversed":
            detail = f"each {figure:g} commands run backwards"
        case "stuck":
            detail = f"there is no motion of {names}, whatever the command"
        case "copied":
            detail = "the actions are copies of the state, as in hand-guided data, so they show nothing of their effect"
        case _:
            detail = f"the motion of {names} does not match the command, in no way that has a name"
    kind = "unknown" if verdict.kind == "copied" else verdict.kind
    return Finding(kind, joints, verdict.start, f"{detail}.", FIXES[verdict.kind])
