"""The gate's tick with every default check, on the messages of simulated runs, from bytes in to bytes out."""

import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

import msgspec
from link import percentiles

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.contract.messages import Contract, Proposal
from contract_gateway.fitting import fit_gate
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.runner import Runner
from contract_gateway.sim.closed_loop import drive
from contract_gateway.sim.starter import DEMONSTRATIONS, cached_starter
from contract_gateway.sim.world import World
from contract_gateway.terms import Terms

RUNS = 10


def ticks(terms: Terms, policy: DemonstrationPolicy) -> list[float]:
    encode = msgspec.msgpack.Encoder().encode
    contracts, proposals = msgspec.msgpack.Decoder(Contract), msgspec.msgpack.Decoder(Proposal)
    seconds = []
    with closing(World()) as world:
        for scene in range(RUNS):
            world.reset(scene)
            sent = [(encode(contract), [*map(encode, new)]) for contract, new, _ in drive(world, terms, policy, 7)]
            runner = Runner(terms)
            for contract, new in sent:
                start = time.perf_counter()
                decoded = contracts.decode(contract)
                step = runner.step(decoded.time, decoded, [*map(proposals.decode, new)])
                encode(step)
                if step.decision.scores:  # a tick that is held before any scorer runs would flatter the figure
                    seconds.append(time.perf_counter() - start)
    return seconds


def measure() -> dict[str, object]:
    data, found = cached_starter() / DEMONSTRATIONS, {}
    policy = DemonstrationPolicy(data)
    with tempfile.TemporaryDirectory() as scratch:
        for cameras in ((), ("top",), ("top", "wrist")):
            gate = fit_gate([data], Path(scratch, f"{len(cameras)}.gate"), cameras=cameras, units="degrees").path
            terms = Terms.from_config(load_config(CONFIGS / "sim.yaml", gate=gate))
            found[f"{len(cameras)}_cameras"] = percentiles(ticks(terms, policy))
    return found


if __name__ == "__main__":
    print(json.dumps(measure()))
