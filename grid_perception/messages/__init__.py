"""ROS-free builders for every published message."""
