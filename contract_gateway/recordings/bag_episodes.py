"""A bag as a dataset: its episodes, with only the steps in which the arm was driven."""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np

from contract_gateway.config import Config
from contract_gateway.contract import images
from contract_gateway.contract.declaration import Schema
from contract_gateway.contract.messages import Contract
from contract_gateway.recordings.bag import Bag
from contract_gateway.recordings.flight_reader import Flight, is_flight
from contract_gateway.recordings.moment import Moment
from contract_gateway.recordings.names import spans
from contract_gateway.recordings.plain import Plain
from safety_gate.channels import channel_fault, default_max_age, first_fault
from safety_gate.errors import Refusal
from safety_gate.events import Proposed
from safety_gate.layout import THUMBNAIL, Floats, Pixels
from safety_gate.schedule import MAX_ROWS
from safety_gate.steps import Episode

Recording = Flight | Plain  # the bag's `notes` grow while either is read
Driven = tuple[Moment, Contract, Floats]  # with its contract and its command


def open_recording(path: Path, config: Config | None = None, wanted: Schema | None = None) -> Recording:
    """Our own recordings carry their config. `config`, or else `wanted`, maps the topics of any other bag."""
    bag = Bag(path)
    if not is_flight(bag):
        return Plain(bag, config, wanted)
    if config:
        bag.note("A flight recording carries its own config, so --config is not used for it.")
    return Flight(bag)


def driven(moments: Iterable[Moment], cameras: Collection[str]) -> Iterator[Driven]:
    """Leaves out holds and errands, or, where no gate ran, the steps that a sensor's fault would have held."""
    for moment in moments:
        contract, decision = moment.contract, moment.recorded
        if contract is None or contract.session is None or moment.followed is None:
            continue
        if decision is None:
            held = first_fault(contract.channels, contract.session.max_age) is not None
        else:
            held = decision.outcome == "hold" or decision.proposal is None
        if not held and all(name in contract.thumbnails for name in cameras):
            yield moment, contract, moment.followed


def full_frames(moment: Moment, schema: Schema) -> dict[str, Pixels]:
    """At the size at which a policy gets them."""
    return {name: images.resize(frame, schema.cameras[name]) for name, frame in moment.frames.items()}


def estimated(contract: Contract, schema: Schema) -> dict[str, Sequence[float]]:
    """Each estimate's values, or NaN where it is no evidence."""
    limits = contract.session.max_age if contract.session else {}
    values: dict[str, Sequence[float]] = {}
    for name, size in schema.estimates.items():
        fault = channel_fault(name, contract.channels.get(name), limits.get(name, default_max_age(name, schema.rate)))
        values[name] = [math.nan] * size if fault else contract.estimates[name].values
    return values


def require_episodes(path: Path, wanted: Iterable[int], found: Sequence[int]) -> None:
    if not found:
        raise Refusal(f"{path} has no step in which the arm was driven. `contract-gateway inspect` lists what it has.")
    if unknown := set(wanted) - set(found):
        raise Refusal(f"{path} has no episode {spans(unknown)}. Pick from --episodes {spans(found)}.")


def require_cameras(recording: Recording, cameras: Iterable[str]) -> None:
    offered = recording.schema.cameras
    if unknown := [name for name in cameras if name not in offered]:
        ways = f"--cameras {','.join(offered)} or " if offered else ""
        raise Refusal(f"{recording.bag.path} has no camera {unknown[0]!r}. Go on with {ways}--cameras none.")


class BagEpisodes:
    """Has the parts of `Dataset` that fitting reads. Episodes asked for in rising order cost one pass in all."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.root, self.schema, self.notes = recording.bag.path, recording.schema, recording.bag.notes
        self._cursor: Iterator[tuple[int, Iterator[Moment]]] = iter(())
        self._reading: tuple[tuple[str, ...], bool] | None = None
        self._index = -1

    @property
    def indices(self) -> tuple[int, ...]:
        return tuple(self._lengths)

    def length(self, index: int) -> int:
        """Steps that a camera's fault takes out count until the episode has been read."""
        return self._lengths[index]

    def require(self, indices: Iterable[int], cameras: Iterable[str]) -> None:
        require_cameras(self._recording, cameras)
        require_episodes(self.root, indices, self.indices)

    def episode(self, index: int, cameras: Iterable[str] = ()) -> Episode:
        pixels = {name: bytearray() for name in cameras}
        states, actions, seams = list[object](), [], _Seams()
        features: dict[str, list[Sequence[float]]] = {name: [] for name in self.schema.estimates}
        for moment, contract, command in driven(seams.watch(self._moments(index, tuple(pixels), False)), pixels):
            seams.take(len(states), moment, contract.time)
            states.append(contract.joints)
            actions.append(command)
            for name, data in pixels.items():
                data += contract.thumbnails[name]
            for name, values in estimated(contract, self.schema).items():
                features[name].append(values)
        if not states:
            raise Refusal(f"Episode {index} of {self.root} has no step with every camera. Use --episodes or --cameras.")
        self._lengths[index] = len(states)
        views = {name: np.frombuffer(data, np.uint8).reshape(-1, *THUMBNAIL) for name, data in pixels.items()}
        return Episode(
            np.array(states),
            np.array(actions),
            views,
            seams.found,
            {name: np.array(rows) for name, rows in features.items()},
        )

    def frames(self, index: int, camera: str) -> Iterator[Pixels]:
        steps = driven(self._moments(index, (camera,), True), (camera,))
        return (full_frames(moment, self.schema)[camera] for moment, _, _ in steps if moment.frames)

    @cached_property
    def _lengths(self) -> Counter[int]:
        lengths, total = Counter[int](), 0
        for moment in self._recording.moments(()):
            total += 1
            lengths.update(moment.episode for _ in driven([moment], ()))
        if held := total - lengths.total():
            self._recording.bag.note(f"{held} of {total} steps were held, and are left out. `replay` says why.")
        return lengths

    def _moments(self, index: int, cameras: tuple[str, ...], frames: bool) -> Iterable[Moment]:
        if self._reading != (cameras, frames) or index <= self._index:
            self._cursor = groupby(self._recording.moments(cameras, frames), attrgetter("episode"))
        self._reading, self._index = (cameras, frames), index
        return next((moments for number, moments in self._cursor if number == index), ())


class _Seams:
    """Follows which row of which chunk each recorded step ran, to find what the gate compared at each new chunk."""

    def __init__(self) -> None:
        self.found: dict[int, tuple[Floats, Floats]] = {}
        self._chunk: Proposed | None = None
        self._row = 0
        self._ran: deque[float] = deque(maxlen=MAX_ROWS)

    def watch(self, moments: Iterable[Moment]) -> Iterator[Moment]:
        """A hold forgets the chunk, so the one after it makes no seam."""
        for moment in moments:
            if moment.after_gap or (moment.recorded and moment.recorded.outcome == "hold"):
                self._chunk = None
            yield moment

    def take(self, step: int, moment: Moment, tick: float) -> None:
        if (decision := moment.recorded) is None or decision.proposed is None:
            return
        old, unused = self._chunk, self._row + 1
        new = next((each for each in moment.proposals if each.number == decision.proposal), None)
        self._chunk = new or (old if old and old.number == decision.proposal else None)
        if self._chunk:
            expected = sum(ran >= new.basis for ran in self._ran) if new else unused
            misses = np.abs(self._chunk.actions - decision.proposed).max(axis=1)
            rows = np.flatnonzero(misses == misses.min())  # an arm at rest repeats its rows
            self._row = int(rows[np.abs(rows - expected).argmin()])
            if new and old and unused < len(old.actions):
                self.found[step] = new.actions[self._row :], old.actions[unused:]
        self._ran.append(tick)
