"""The ZeroMQ link between the gateway and its consumer."""
