"""One look and one grasp in the simulator, through the real stamper, handshake and gate."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.grasping.model_file import certifier_of
from contract_gateway.grasping.scene import GraspScene
from contract_gateway.grasping.sender import Sender
from contract_gateway.policies.base import Policy
from contract_gateway.recordings.gate_file import GateFile
from contract_gateway.robot import Robot
from contract_gateway.sim.closed_loop import drive
from contract_gateway.terms import Terms
from safety_gate.decision import Decision
from safety_gate.estimate import Estimate
from safety_gate.outcome.certifier import CHANNEL


class Trial:
    """The example's robot. The cameras are the belief's alone here, so they are drawn only when it looks."""

    def __init__(self, gate: GateFile) -> None:
        config = load_config(CONFIGS / "grasp.yaml")
        self._terms, self._model = Terms(Robot.from_config(replace(config, cameras={})), gate), certifier_of(gate).model
        self._ticks = round(config.rate / config.estimates[CHANNEL].rate)

    def run(
        self, scene: GraspScene, policy: Policy, seconds: float, lost: Callable[[float], bool]
    ) -> Iterator[Decision]:
        """`lost` says whether the packet sent at this time is lost."""
        sender, rate = Sender(self._model), self._terms.robot.schema.rate

        def estimate(now: float, _: object) -> dict[str, Estimate]:
            if round(now * rate) % self._ticks:
                return {}
            sent = sender.estimate(now, scene.positions, scene.render)
            return {} if lost(now) else {CHANNEL: sent}

        for _, _, step in drive(scene, self._terms, policy, seconds, estimate=estimate):
            yield step.decision
