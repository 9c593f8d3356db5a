"""`contract-gateway replay`."""

from typing import Annotated

from typer import Exit, Option

from contract_gateway.cli.options import Cameras, Data, Episodes, GatePath, Json, print_json


def replay(
    data: Data,
    gate: GatePath,
    episodes: Episodes = None,
    cameras: Cameras = None,
    expect_clean: Annotated[bool, Option("--expect-clean", help="Exit with 1 if anything is blocked.")] = False,
    json: Json = False,
) -> None:
    """Run a recording through a gate, and show what it blocks and why."""
    from msgspec.structs import replace

    from contract_gateway.evaluation import replay as replaying
    from contract_gateway.progress import bars
    from contract_gateway.recordings.gate_file import read_gate
    from contract_gateway.recordings.selection import Selection, parse_cameras, parse_episodes
    from safety_gate.errors import Refusal

    file = read_gate(gate)
    schema, chosen = file.provenance.schema, parse_cameras(cameras)
    if chosen is not None:
        if unknown := set(chosen) - set(schema.cameras):
            raise Refusal(f"The gate has no camera {min(unknown)}. It has {', '.join(schema.cameras) or 'none'}.")
        schema = replace(schema, cameras={name: schema.cameras[name] for name in chosen})
    selection = Selection.matching(data, parse_episodes(episodes), schema, "the gate file")
    results = []
    with bars() as progress:
        for index in progress.track(selection.indices, description="Replaying"):
            views = {name: selection.dataset.views(index, name) for name in schema.cameras}
            steps = replaying.replay(file.model, selection.episode(index, views=False), views)
            results.append(replaying.summarise(index, (decision for _, decision in steps)))

    blocked = sum(bool(result.blocks) for result in results)
    if json:
        print_json({"episodes": results, "gate": file.digest, "shadow": file.model.shadow})
    else:
        for result in results:
            verdict = f"{result.blocked_steps} held" if result.blocks else "clean"
            print(f"episode {result.index}: {result.steps} steps, {verdict}")
            for block in result.blocks:
                print(f"  HOLD  steps {block.start}-{block.end - 1}  {block.detail}")
        note = " (shadow gate: learned scores do not veto)" if file.model.shadow else ""
        print(f"{blocked} of {len(results)} episodes saw a block{note}")
    if expect_clean and blocked:
        raise Exit(1)
