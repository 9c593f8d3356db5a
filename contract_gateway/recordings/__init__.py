"""Files: LeRobot datasets, bags and the gate file."""
