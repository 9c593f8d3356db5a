"""The default visual scorer: whether each camera shows what it showed when the demonstrations were at this pose."""

from safety_gate import sight
from safety_gate.layout import Pixels
from safety_gate.pose_pools import Indices
from safety_gate.scorers.base import Arrays
from safety_gate.scorers.camera import CameraScorer, Look


class View(CameraScorer):
    name = "view"
    findings = (
        "the {} camera is far darker or brighter than in the demonstrations; check the lights and its lens",
        "the {} camera does not show what it did from this pose; check that it is the right one and has not moved",
        "the {} camera has lost what it always showed; check that it is the right one and has not moved",
        "the {} camera shows something out of place; clear the workspace and check the camera's aim",
        "the {} camera shows a colour that the demonstrations did not; clear the workspace, or check which it is",
    )

    @classmethod
    def learn(cls, pictures: Pixels, pools: Indices) -> Arrays:
        return sight.learn(pictures, pools)

    def look(self, arrays: Arrays) -> Look:
        return sight.Sight(arrays).measure
