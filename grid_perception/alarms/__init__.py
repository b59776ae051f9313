"""Turns observations into alarms and inspection results. This package does not depend on ROS."""
