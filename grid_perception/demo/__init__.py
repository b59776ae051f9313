"""`make demo`: publishes images to the real nodes over DDS, and prints the resulting alarms."""
