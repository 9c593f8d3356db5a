"""The console node. It subscribes to nothing, so it sleeps until a browser asks."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from contract_gateway.config import Config
from contract_gateway.console.monitor import Monitor, address_file
from contract_gateway.console.server import ConsoleServer
from contract_gateway.link.security import local
from contract_gateway.nodes.operator import call
from contract_gateway.nodes.shell import Shell, main


def run(shell: Shell, config: Config) -> None:
    # One thread calls the services, so that orders reach the gate as they were pressed.
    with closing(Monitor(local(config.link))) as monitor, ThreadPoolExecutor(1) as operator:

        def press(order: str) -> tuple[bool, str]:
            return operator.submit(call, shell, order).result()

        try:
            server = ConsoleServer(config.console.port, monitor, press)
        except OSError as error:
            shell.log.warning(f"port {config.console.port}: {error.strerror}. Taking a free one.")
            server = ConsoleServer(0, monitor, press)
        with server:
            with suppress(OSError):  # a full disk must not end the run
                address_file().write_text(server.address)
            # Not through the ROS log, whose topic and files others can read.
            print(f"Console: {server.address}", file=sys.stderr, flush=True)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            shell.stop.wait()
            address_file().unlink(missing_ok=True)
            server.shutdown()


if __name__ == "__main__":
    main("console", run)
