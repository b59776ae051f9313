"""Replay of recordings through the detectors and the alarm engine."""
