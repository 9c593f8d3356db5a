"""The `contract-gateway` command."""
