"""The robot types that LeRobot's own commands load: `robot` speaks to a running gateway, and `gated` brings its own."""
