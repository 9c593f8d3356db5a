"""Training that needs torch. Nothing on the robot imports it."""
