"""Persistent storage of alarms, events, evidence and operator commands."""
