"""What `contract-gateway doctor` concludes from a config and from what it saw. No ROS, and nothing is ever sent."""
