"""Shared data types and utilities: frames, detections, boxes, clocks and the class taxonomy."""
