"""Shows a policy made-up ticks through the real consumer, and compares what it does."""

import random
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from contract_gateway.contract import images
from contract_gateway.contract.declaration import CONTRACT_VERSION
from contract_gateway.contract.degradations import Slot, fresh
from contract_gateway.contract.messages import Contract, Tick
from contract_gateway.evaluation.audit.situations import View
from contract_gateway.policies.base import Policy, PolicyUnavailable
from contract_gateway.policies.consumer import Consumer
from safety_gate.events import JOINTS, Session
from safety_gate.layout import Floats, Layout

TOLERANCE = 3.0  # degrees within which two chunks are one action: about a centimetre at the gripper
DRAWS = 5  # for a policy that samples


@dataclass(frozen=True)
class Shown:
    """A view, with some of its channels replaced. `before` is what the policy acted on one tick earlier."""

    view: View
    slots: Mapping[str, Slot] = field(default_factory=dict)
    before: "Shown | None" = None


@dataclass(frozen=True)
class Response:
    """One chunk a draw, in degrees. None is a fallback: the arm stays where it is."""

    chunks: list[Floats | None]
    code: Floats  # the policy's `representation` if it keeps one, and otherwise its first chunk
    withheld: bool  # the consumer did not ask the policy, so the gate holds

    @property
    def fallback(self) -> float:
        return sum(chunk is None for chunk in self.chunks) / len(self.chunks)


class Subject:
    def __init__(self, policy: Policy, layout: Layout, max_age: Mapping[str, float]) -> None:
        declared = policy.declaration
        limits = {name: min(age, declared.max_age.get(name, age)) for name, age in max_age.items()}
        self.session = Session("audit", "policy", limits, declared.optional)
        self.policy, self.draws, self._layout = policy, 1, layout
        self.errors: dict[str, int] = {}  # what the policy raised, and how often

    def find_draws(self, shown: Shown) -> None:
        first, second = (self._ask(shown, seed)[0] for seed in (0, 1))
        self.draws = 1 if np.array_equal(first, second) else DRAWS

    def respond(self, shown: Shown) -> Response:
        """Every call draws the same random numbers, so that only the intervention differs."""
        answers = [self._ask(shown, seed) for seed in range(self.draws)]
        rest, arm = shown.view.joints / self._layout.degree, ~self._layout.grippers
        moves = [
            chunk if len(chunk) and np.abs(chunk - rest)[:, arm].max() > TOLERANCE else None for chunk, *_ in answers
        ]
        return Response(moves, *answers[0][1:])

    def _ask(self, shown: Shown, seed: int) -> tuple[Floats, Floats, bool]:
        seed_all(seed)
        consumer, history = Consumer(self.policy, self.session), self.policy.declaration.history
        moments = [shown.before or shown] * (history - 1) + [shown.before] * bool(shown.before) + [shown]
        ticks = [self._tick(moment, number) for number, moment in enumerate(moments) if moment]
        width = len(self._layout.joints)
        try:
            for end in range(history, len(ticks) + 1):
                answer = consumer.respond(ticks[end - history : end])
            chunk = np.zeros((0, width)) if answer is None else np.array(answer, float)
            if chunk.shape[1:] != (width,) or not np.isfinite(chunk).all():
                raise ValueError(f"its chunk is not rows of {width} finite numbers")
        except PolicyUnavailable:
            raise
        except Exception as error:  # the policy's own, which would end its process
            text = f"{type(error).__name__}: {error}"
            self.errors[text] = self.errors.get(text, 0) + 1
            return np.zeros((0, width)), np.zeros(0), False
        chunk = chunk / self._layout.degree
        return chunk, np.array(getattr(self.policy, "representation", chunk), float).ravel(), answer is None

    def _tick(self, shown: Shown, number: int) -> Tick:
        view, rate = shown.view, self._layout.rate
        slots = {name: fresh(view.estimates.get(name), rate, name in view.frames) for name in self.session.max_age}
        slots |= shown.slots
        frames = {name: frame for name, frame in view.frames.items() if slots[name].channel.available}
        contract = Contract(
            CONTRACT_VERSION,
            number,
            number / rate,
            {name: slot.channel for name, slot in slots.items()},
            tuple(view.joints.tolist()),
            {name: images.thumbnail(frame).tobytes() for name, frame in frames.items()},
            self.session,
            estimates={name: slot.estimate for name, slot in slots.items() if slot.estimate and name != JOINTS},
        )
        return Tick(contract, frames)


def seed_all(seed: int) -> None:
    """The global generators that a policy may sample from."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def distance(first: Response, second: Response) -> float:
    """Total variation between their draws, over classes of actions that are the same to within TOLERANCE."""
    shares = _shares([first, second])
    return float(np.abs(shares[0] - shares[1]).sum() / 2)


def entropy(response: Response) -> float:
    """In bits, over the same classes."""
    shares = _shares([response])[0]
    return float(shares @ np.log2(1 / shares))


def same_code(first: Response, second: Response) -> bool:
    return first.code.shape == second.code.shape and np.allclose(first.code, second.code, 1e-5, 1e-7)


def _shares(responses: Sequence[Response]) -> Floats:
    leaders: list[Floats | None] = []
    counts = np.zeros((len(responses), sum(len(response.chunks) for response in responses)))
    for row, response in zip(counts, responses, strict=True):
        for chunk in response.chunks:
            number = next((n for n, leader in enumerate(leaders) if _alike(chunk, leader)), len(leaders))
            leaders += [chunk] * (number == len(leaders))
            row[number] += 1 / len(response.chunks)
    return counts[:, : len(leaders)]


def _alike(first: Floats | None, second: Floats | None) -> bool:
    if first is None or second is None:
        return first is second
    rows = np.arange(max(len(first), len(second)))
    return bool(np.abs(first.take(rows, 0, mode="clip") - second.take(rows, 0, mode="clip")).max() <= TOLERANCE)
