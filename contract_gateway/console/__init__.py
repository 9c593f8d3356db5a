"""A running robot's state, in a browser and in a terminal."""
