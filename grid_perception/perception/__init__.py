"""Conversion of frames to observations: scheduling, frame status and tracking."""
