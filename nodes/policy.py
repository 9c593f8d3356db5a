"""The policy node: the consumer loop, as a member of the ROS graph."""

from contract_gateway.config import Config
from contract_gateway.link.security import local
from contract_gateway.nodes.shell import Shell, main
from contract_gateway.policies.consumer import consume
from contract_gateway.policies.loading import load_policy


def run(shell: Shell, config: Config) -> None:
    shell.spin_in_background()
    consume(load_policy(config.policy), local(config.link), shell.stop)


if __name__ == "__main__":
    main("policy", run)
