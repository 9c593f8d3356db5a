"""The SO-101's servos and its cameras, without ROS."""
