"""One action for each observation, over the link, through whatever goes wrong. It needs no LeRobot."""

import logging
import time
from collections.abc import Sequence

from msgspec.structs import replace

from contract_gateway.config import Link
from contract_gateway.contract.declaration import Declaration
from contract_gateway.contract.messages import Contract
from contract_gateway.lerobot_plugin.evidence import Frame
from contract_gateway.link.client import LinkClient, LinkDown
from safety_gate.channels import channel_fault, first_fault
from safety_gate.decision import Cause
from safety_gate.errors import Refusal
from safety_gate.events import JOINTS
from safety_gate.layout import Pixels

START_UP = 20.0  # seconds for which sensors may still be starting
DROPPED = Cause("late", "policy", "unknown", "the gateway dropped the action, which came too late.")

log = logging.getLogger(__name__)


class Driver:
    """LeRobot needs every value at every step, and an exception would end its episode unsaved.

    So `state` and `pictures` keep the last usable values through a fault, and the step's Frame says that they did.
    """

    def __init__(self, link: Link, declaration: Declaration, jpeg: int | None = None) -> None:
        self.state: tuple[float, ...] = ()
        self.pictures: dict[str, Pixels] = {}
        self._link, self._declaration, self._jpeg = link, declaration, jpeg
        self._client: LinkClient | None = None
        self._contract: Contract | None = None  # the last observed, while the link is up
        self._fault: Cause | None = None
        self._answered = False
        self._command: tuple[float, ...] | None = None
        self._said = ""

    def start(self) -> None:
        """Shake hands, and wait until every sensor is evidence."""
        give_up = time.monotonic() + START_UP
        try:
            self._shake_hands()
            self.observe()
            while self._fault:
                if time.monotonic() > give_up:
                    raise Refusal(f"The robot is not ready after {START_UP:.0f} s: {self._fault.detail}")
                self.observe()
        except BaseException:
            self.pause()
            raise

    def pause(self) -> None:
        """End the episode and give up control, so that the wait is no fault. The next step takes control again."""
        if self._client:
            self._client.close()
        self._client = self._contract = None

    def new_episode(self) -> None:
        if self._client:
            self._client.new_episode()

    def observe(self, pictures: bool = True) -> None:
        """Wait for a tick that has not been observed yet."""
        cameras = tuple(self._declaration.schema.cameras) if pictures else ()
        self._answered = False
        try:
            client, after = self._client or self._shake_hands(), self._contract.tick if self._contract else -1
            tick = client.observe(cameras, after=after)[-1]
            if tick.contract.session != client.session:  # the first answer may be from just before the handshake
                tick = client.observe(cameras, after=tick.contract.tick)[-1]
            contract, session = tick.contract, client.session
            if session is None or contract.session != session:
                raise LinkDown("the gateway ended the session")
        except (LinkDown, Refusal) as error:
            self._lose(error)
            return
        self._contract, self._fault = contract, first_fault(contract.channels, session.max_age)
        if contract.joints and not channel_fault(JOINTS, contract.channels.get(JOINTS), session.max_age[JOINTS]):
            self.state = contract.joints
        self.pictures |= {name: frame.copy() for name, frame in tick.frames.items()}  # torch wants to own its arrays

    def act(self, targets: Sequence[float]) -> Frame:
        """Propose (J,) targets, and wait for what the gate makes of them."""
        if self._answered:  # LeRobot's moves to a pose send without observing
            self.observe(pictures=False)
        self._answered = True
        contract, decision = self._contract, None
        try:
            if self._client and contract:
                decision = self._client.decide(contract.tick, [targets])
                self._command = decision.command
        except Refusal:
            pass
        except LinkDown as error:
            self._lose(error)
        frame = Frame(
            contract.tick if contract else None,
            contract.time if contract else 0.0,
            contract.channels if contract else {},
            self.state,
            tuple(targets),
            self._command or self.state,  # before its first command the gate sends nothing, and the arm stays put
            "hold",
            self._fault or DROPPED,
            self._fault,
        )
        if decision:
            frame = replace(frame, outcome=decision.outcome, cause=decision.cause)
        self._tell(frame, bool(decision and decision.latched))
        return frame

    def _shake_hands(self) -> LinkClient:
        client = LinkClient(self._link, self._jpeg)
        try:
            client.hello(self._declaration)
        except BaseException:
            client.close()
            raise
        self._client = client
        return client

    def _lose(self, error: Exception) -> None:
        if self._client:
            self._client.close(on_purpose=False)
        self._client = self._contract = None
        self._fault = Cause("link_down", "gate", "unknown", f"{str(error).rstrip('.')}.")

    def _tell(self, frame: Frame, latched: bool) -> None:
        cause = frame.cause if frame.outcome == "hold" and frame.cause and frame.cause.kind != "waiting" else None
        news = f"{cause.kind} {cause.channel} {latched}" if cause else ""
        if cause and news != self._said:
            log.warning("HOLD%s  %s", " (latched)" * latched, cause.detail)
        self._said = news
