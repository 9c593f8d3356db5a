"""`status`: the console's view, in a terminal."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from contract_gateway.cli.options import Json, print_json

EVERY = 0.25  # seconds


def status(
    json: Json = False,
    watch: Annotated[bool, Option("--watch", help="Until Ctrl-C. With --json, one document a line.")] = False,
    config: Annotated[Path | None, Option(metavar="FILE", help="The robot's config, if it sets a `link`.")] = None,
) -> None:
    """Show what a running gate is doing, and why. Exits with 1 if the gate or the gateway is silent."""
    import sys
    from contextlib import ExitStack, closing

    from msgspec.structs import asdict
    from rich.console import Console
    from rich.live import Live

    from contract_gateway.config import Link, load_config
    from contract_gateway.console.monitor import Monitor, address_file
    from contract_gateway.console.terminal import render
    from contract_gateway.host import stop_flag
    from contract_gateway.link.security import local

    stopping, terminal = stop_flag(), Console()
    with ExitStack() as stack:
        monitor = stack.enter_context(closing(Monitor(local(load_config(config).link) if config else Link())))
        redraws = watch and terminal.is_terminal and not json
        show = stack.enter_context(Live(console=terminal)).update if redraws else terminal.print
        while True:
            seen, _ = monitor.look()
            running = seen.state != "gateway_quiet" and address_file().exists()
            address = address_file().read_text() if running else None
            if json:
                print_json(asdict(seen) | {"console": address})
            else:
                show(render(seen, address))
            sys.stdout.flush()
            if not watch or stopping.wait(EVERY):
                raise Exit(int(seen.quiet and not watch))
