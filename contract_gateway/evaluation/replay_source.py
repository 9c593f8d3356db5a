"""Opens data of any kind for replay, with a player for each gate."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from contract_gateway.config import Config
from contract_gateway.contract.declaration import Schema
from contract_gateway.evaluation import player
from contract_gateway.evaluation.injection import Injection, Response
from contract_gateway.evaluation.replay import EpisodeResult, moments
from contract_gateway.recordings.bag import is_bag
from contract_gateway.recordings.bag_episodes import Recording, open_recording, require_cameras, require_episodes
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.flight import Header
from contract_gateway.recordings.flight_reader import Flight
from contract_gateway.recordings.gate_file import GateFile
from contract_gateway.recordings.moment import Moment
from contract_gateway.recordings.selection import Selection, require_match
from safety_gate.decision import Decision
from safety_gate.errors import Refusal

NEEDS_GATE = "Without a gate file, only a flight recording can be shown, and only as it ran. Pass --gate FILE."


@dataclass(frozen=True)
class SourceEpisode:
    index: int
    moments: Iterable[Moment]
    score: Callable[[EpisodeResult], Response] | None = None  # of the answer to its injected fault


class Source:
    """A fault goes into whole episodes, so with an `injection` a bag is read as `fit` reads it, as a dataset."""

    def __init__(
        self,
        path: Path,
        gates: Sequence[GateFile],
        config: Config | None,
        picked: Sequence[int] | None,
        cameras: Sequence[str] | None,
        injection: Injection | None,
    ) -> None:
        self.header: Header | None = None  # of a flight recording
        self._gates, self._picked = gates, picked
        wanted = _wanted(gates, cameras) if gates else None
        if wanted:
            known = {name: None for gate in gates for name in gate.model.layout.cameras}
            self.layout = replace(gates[0].model.layout, cameras=tuple(known), estimates=wanted.estimates)
        if is_bag(path) and not injection:
            recording = open_recording(path, config, wanted)
            self.notes, self.episodes = recording.bag.notes, partial(self._of_bag, recording)
            self._take_bag(recording, wanted, cameras)
        elif wanted:
            if unknown := set(cameras or ()) - set(self.layout.cameras):
                raise Refusal(
                    f"The gate has no camera {min(unknown)}. It has {', '.join(self.layout.cameras) or 'none'}."
                )
            selection = Selection.matching(path, picked, wanted, "the gate file", config)
            self.notes, self.episodes = selection.dataset.notes, partial(self._of_selection, selection, injection)
            self.players = [player.for_model(gate) for gate in gates]
        else:
            raise Refusal(NEEDS_GATE if path.exists() else f"{path} does not exist. Pass a bag, a dataset or last_run.")

    def decide(self, moment: Moment) -> list[Decision]:
        """Each gate's decision, and then the recorded one."""
        decisions = [each.step(moment) for each in self.players]
        return [*decisions, moment.recorded] if moment.recorded else decisions

    def _take_bag(self, recording: Recording, wanted: Schema | None, cameras: Sequence[str] | None) -> None:
        require_cameras(recording, cameras or ())
        offered, gates = recording.schema, self._gates
        if wanted:
            require_match(recording.bag.path, offered, wanted, "the gate file")
        elif isinstance(recording, Flight):
            self.layout = recording.robot.layout()
        else:
            raise Refusal(NEEDS_GATE)
        present = offered.cameras if isinstance(recording, Flight) else recording.recorded_cameras()
        every = tuple(dict.fromkeys([*self.layout.cameras, *present]))
        self._cameras = every if cameras is None else tuple(cameras)
        self.layout = replace(self.layout, cameras=self._cameras)
        left_out = [name for name in every if name not in self._cameras]
        if isinstance(recording, Flight):
            header = self.header = recording.header
            ran = header.gate.digest if header.gate and not left_out else None
            self.players = [
                player.for_robot(header.robot, g, left_out, g.digest == ran, header.agreement) for g in gates
            ]
            if not gates and header.gate is None:  # teleoperation's gate follows from the robot alone
                self.players = [player.for_robot(header.robot, None, (), True, header.agreement)]
        elif robot := recording.robot:
            self.players = [player.for_robot(replace(robot, mode="policy"), gate, left_out) for gate in gates]
        else:
            self.players = [player.for_model(gate, left_out) for gate in gates]

    def _of_bag(self, recording: Recording) -> Iterator[SourceEpisode]:
        wanted, found = None if self._picked is None else set(self._picked), []
        for index, steps in groupby(recording.moments(self._cameras), attrgetter("episode")):
            found.append(index)
            if wanted is None or index in wanted:
                yield SourceEpisode(index, steps)
            elif self.header:  # the gate's state carries over
                for moment in steps:
                    self.decide(moment)
        require_episodes(recording.bag.path, wanted or (), found)

    def _of_selection(self, selection: Selection, injection: Injection | None) -> Iterator[SourceEpisode]:
        layout, dataset = self.layout, selection.dataset
        for index in selection.indices:
            if injection:
                episode = selection.episode(index)
                faulty = injection.moments(self._gates[0].model, layout, episode, index)
                yield SourceEpisode(index, faulty, partial(injection.score, layout, episode))
            elif isinstance(dataset, Dataset):
                views = {name: dataset.views(index, name) for name in selection.schema.cameras}
                yield SourceEpisode(index, moments(layout, selection.episode(index, views=False), views, index=index))


def _wanted(gates: Sequence[GateFile], cameras: Sequence[str] | None) -> Schema:
    """What the data must offer to all of these gates."""
    schema = gates[0].provenance.schema
    for other in gates[1:]:
        theirs = other.provenance.schema
        schema = replace(schema, cameras=theirs.cameras | schema.cameras, estimates=theirs.estimates | schema.estimates)
        require_match(other.path, replace(theirs, cameras=schema.cameras, estimates=schema.estimates), schema, "--gate")
    read = {name: size for name, size in schema.cameras.items() if cameras is None or name in cameras}
    radians = min(gates[0].model.layout.degree) < 0.5
    return replace(schema, cameras=read, units=schema.units or ("radians" if radians else None))
