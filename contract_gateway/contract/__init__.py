"""What the robot publishes, what a consumer declares, and how they agree."""
